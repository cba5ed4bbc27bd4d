//! The application's own device and buffers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use chunkscan::ndarray::Array1;
use chunkscan::wgpu::util::DeviceExt;
use chunkscan::{
    Backend, BlockLayout, ChunkSet, DataType, Depth, ErrorKind, Grid, Region, RepackOptions, ScanOptions, Scanner, wgpu,
};

use crate::reduce::{any_case, restrided};
use crate::support::model::{DEPTHS, any_region};
use crate::support::{adapter, backends, cpu, for_seeds, gpu, with_type};

/// A device with WebGPU's default limits and no feature, but for the size of a binding.
fn plain_device(binding_bytes: u64) -> Option<(wgpu::Device, wgpu::Queue)> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = adapter::or_left_out(pollster::block_on(instance.request_adapter(&Default::default())))?;
    let required_limits = wgpu::Limits { max_storage_buffer_binding_size: binding_bytes, ..Default::default() };
    Some(
        pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor { required_limits, ..Default::default() }))
            .unwrap(),
    )
}

fn buffer(device: &wgpu::Device, contents: &[u8], usage: wgpu::BufferUsages) -> wgpu::Buffer {
    device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
}

#[test]
fn an_uploaded_array_agrees_with_a_naive_loop() {
    let devices = backends().split_off(1);
    for_seeds(100, |rng| {
        let (model, grid, mut options, answer) = any_case(rng);
        let region = any_region(rng, &model.shape);
        with_type!(model.data_type, T => for scanner in &devices {
            let resident = scanner.upload(restrided(rng, &model.to_ndarray::<T>()).view()).unwrap();
            for depth in DEPTHS {
                options.depth = depth;
                answer.check(&resident.scan(&grid, &options).unwrap().arrays[0], (model.data_type, &grid));
            }
            assert!(bytemuck::cast_slice::<T, u8>(resident.read::<T>(&region).unwrap().as_slice().unwrap()) == model.bytes(&region));
        });
    });
}

#[test]
fn a_callers_buffer_may_be_larger_than_a_binding_and_end_within_a_vector() {
    let Some((device, queue)) = plain_device(1 << 16) else { return };
    let scanner = Scanner::on_device(device.clone(), queue.clone());
    for length in [1, 3, 16_385, 50_003] {
        let mut cells = vec![f32::NAN; length];
        cells[length - 1] = 4.5;
        let held =
            buffer(&device, bytemuck::cast_slice(&cells), wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST);
        let length = length as u64;
        let grid = Grid::regular([20_000]);
        let resident = scanner.wrap_buffer(&held, DataType::Float32, &[length]).unwrap();
        let report = resident.scan(&grid, &ScanOptions::with_depth(Depth::Stats)).unwrap();
        assert_eq!((report.run.backend, report.arrays[0].max), (Backend::Gpu, Some(4.5.into())));
        assert_eq!(report.arrays[0].domain, Some(Region::new(std::iter::once(length - 1..length))));

        let layout = BlockLayout::new(&[length], &[20_000], &[3000]).unwrap();
        let blocks = resident.repack(&layout, &RepackOptions::default()).unwrap();
        let expected = cpu().repack(Array1::from(cells).view(), &layout, &RepackOptions::default()).unwrap();
        assert!(
            bytemuck::cast_slice::<f32, u32>(&blocks.read().unwrap())
                == bytemuck::cast_slice::<f32, u32>(&expected.cells)
        );
        assert_eq!(blocks.buffers().map(wgpu::Buffer::size).sum::<u64>(), size_of_val(&expected.cells[..]) as u64);

        queue.write_buffer(&held, 0, &1f32.to_le_bytes());
        assert_eq!(
            resident.scan(&grid, &ScanOptions::default()).unwrap().arrays[0].indices(ChunkSet::Data).next(),
            Some(vec![0]),
            "the scan sees later writes"
        );
    }
}

#[test]
fn the_applications_callbacks_stay_its_own() {
    let Some((device, queue)) = plain_device(128 << 20) else { return };
    let errors = Arc::new(AtomicU32::new(0));
    let losses = Arc::new(AtomicU32::new(0));
    let count_error = errors.clone();
    let count_loss = losses.clone();
    device.on_uncaptured_error(Arc::new(move |_| _ = count_error.fetch_add(1, Relaxed)));
    device.set_device_lost_callback(move |_, _| _ = count_loss.fetch_add(1, Relaxed));
    let scanner = Scanner::on_device(device.clone(), queue);
    let scan = |held: &wgpu::Buffer| {
        scanner.wrap_buffer(held, DataType::UInt8, &[64])?.scan(&Grid::regular([8]), &ScanOptions::default())
    };

    let [sound, destroyed] = [0, 1].map(|_| buffer(&device, &[1; 64], wgpu::BufferUsages::STORAGE));
    destroyed.destroy();
    assert_eq!(scan(&destroyed).unwrap_err().kind(), ErrorKind::Gpu);
    assert_eq!(scan(&sound).unwrap().arrays[0].empty, 0);
    assert_eq!(errors.load(Relaxed), 0, "chunkscan's own error reached the application");
    _ = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4,
        usage: wgpu::BufferUsages::empty(),
        mapped_at_creation: false,
    });
    assert_eq!(errors.load(Relaxed), 1, "the application's own error did not");

    device.destroy();
    assert_eq!(scan(&sound).unwrap_err().kind(), ErrorKind::Gpu);
    _ = device.poll(wgpu::PollType::Poll);
    assert_eq!(losses.load(Relaxed), 1);
}

#[test]
fn misuse_is_an_error() {
    assert_eq!(cpu().upload(Array1::<u8>::zeros(4).view()).unwrap_err().kind(), ErrorKind::Gpu);
    let (Some((device, queue)), Some(gpu)) = (plain_device(128 << 20), gpu()) else { return };
    let scanner = Scanner::on_device(device.clone(), queue);
    let wrap = |usage, length| {
        scanner.wrap_buffer(&buffer(&device, &[0; 16], usage), DataType::Float32, &[length]).unwrap_err().to_string()
    };
    assert!(wrap(wgpu::BufferUsages::COPY_SRC, 4).contains("STORAGE"));
    assert!(wrap(wgpu::BufferUsages::STORAGE, 5).contains("needs 20"));
    let resident = gpu.upload(Array1::<u8>::zeros(4).view()).unwrap();
    assert_eq!(
        resident.read::<i8>(&Region::new(std::iter::once(0..4))).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    assert_eq!(
        resident.read::<u8>(&Region::new(std::iter::once(0..5))).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
}
