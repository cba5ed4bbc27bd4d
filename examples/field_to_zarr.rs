//! A compute shader makes a field, chunkscan finds its empty chunks on the device, and only the others come back
//! and are written as Zarr: `cargo run --example field_to_zarr -- plume.zarr`.

use std::error::Error;
use std::sync::Arc;

use chunkscan::zarrs::array::{ArrayBuilder, data_type};
use chunkscan::{ChunkSet, DataType, Grid, Region, ScanOptions, Scanner, wgpu};
use zarrs_filesystem::FilesystemStore;

/// The shader has this length too. Chunks divide it, so each is whole.
const SIDE: u64 = 2048;
const EDGE: u64 = 256;

/// A plume that widens downwind, and NaN outside it.
const PLUME: &str = "
@group(0) @binding(0) var<storage, read_write> field: array<u32>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let at = vec2<f32>(id.xy) / 2048.0 - vec2(0.1, 0.5);
    let spread = 0.2 * at.x;
    // Written as bits, because a shader compiler may assume that no float is NaN.
    field[id.y * 2048u + id.x] = select(0x7fc00000u, bitcast<u32>(1.0 - abs(at.y) / spread), abs(at.y) < spread);
}";

fn simulate(device: &wgpu::Device, queue: &wgpu::Queue) -> wgpu::Buffer {
    let field = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4 * SIDE * SIDE,
        usage: wgpu::BufferUsages::STORAGE,
        mapped_at_creation: false,
    });
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(PLUME.into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let entries = [wgpu::BindGroupEntry { binding: 0, resource: field.as_entire_binding() }];
    let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &entries,
    });

    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &bindings, &[]);
    pass.dispatch_workgroups(SIDE as u32 / 16, SIDE as u32 / 16, 1);
    drop(pass);
    queue.submit([encoder.finish()]);
    field
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("name the Zarr store to write")?;
    std::fs::create_dir(&path)?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let field = simulate(&device, &queue);

    let resident = Scanner::on_device(device, queue).wrap_buffer(&field, DataType::Float32, &[SIDE, SIDE])?;
    let report = resident.scan(&Grid::regular([EDGE, EDGE]), &ScanOptions::default())?;
    let found = &report.arrays[0];

    let array = ArrayBuilder::new([SIDE, SIDE], [EDGE, EDGE], data_type::float32(), f32::NAN)
        .build(Arc::new(FilesystemStore::new(&path)?), "/")?;
    for index in found.indices(ChunkSet::Data) {
        let region = Region::new(index.iter().map(|position| position * EDGE..(position + 1) * EDGE));
        array.store_chunk(&index, resident.read::<f32>(&region)?)?;
    }
    array.store_metadata()?;
    println!("Read back and wrote {} of {} chunks.", found.chunks - found.empty, found.chunks);
    Ok(())
}
