//! An open device, its reusable buffers, and the catching of its errors.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use wgpu::{BufferUsages as Usage, Features};

use super::adapter::{self, Adapter, AdapterKind};
use super::kernel::Kernel;
use crate::error::{Result, bail, error};

/// The choices that only measurement can settle, and the limits that tests shrink.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Invocations in a workgroup of the reduce and copy kernels. At least 16.
    pub workgroup_size: u32,
    /// Whether to use subgroup operations where the device has them.
    pub subgroups: bool,
    /// Whether lanes share bytes through a coherent buffer where the device has those, instead of through atomics.
    pub coherent: bool,
    /// Whether shaders read the buffer that the host wrote, where the device allows it, instead of a copy.
    pub direct_upload: bool,
    /// Whether chunks are decoded on the device, where they can be.
    pub decodes: bool,
    /// Whether to time submissions on the device, where it can.
    pub timestamps: bool,
    /// The most bytes in one binding. A power of two, at least 256.
    pub window_bytes: u64,
    /// The most bytes that go up together. A power of two, at least 256.
    pub batch_bytes: u64,
    /// The most boxes in one dispatch.
    pub pieces_per_dispatch: usize,
    /// The most workgroups along one dimension of a dispatch.
    pub groups_per_dimension: u32,
    /// The loop passes that a decoder takes in one dispatch.
    pub decode_steps: u32,
    /// A replacement in every shader's text, to show that checks notice a wrong kernel.
    #[cfg(test)]
    pub sabotage: Option<(&'static str, &'static str)>,
}

impl Tuning {
    fn for_adapter(kind: AdapterKind) -> Self {
        let software = kind == AdapterKind::Software;
        Self {
            workgroup_size: if software { 64 } else { 256 },
            subgroups: true,
            coherent: true,
            direct_upload: matches!(kind, AdapterKind::Integrated | AdapterKind::Software),
            decodes: true,
            timestamps: false,
            // Offsets within a window then fit in 32 bits with room to spare.
            window_bytes: 1 << 30,
            batch_bytes: if kind == AdapterKind::Discrete { 128 << 20 } else { 16 << 20 },
            pieces_per_dispatch: 1 << 16,
            groups_per_dimension: u32::MAX,
            // Half of the 65,535 loop passes after which Mesa's software driver gives up silently.
            decode_steps: 1 << 15,
            #[cfg(test)]
            sabotage: None,
        }
    }

    fn within(mut self, device: &wgpu::Device) -> Self {
        let (limits, features) = (device.limits(), device.features());
        let invocations = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        self.workgroup_size = self.workgroup_size.min(invocations);
        self.subgroups &= features.contains(Features::SUBGROUP);
        self.coherent &= features.contains(Features::MEMORY_DECORATION_COHERENT);
        self.direct_upload &= features.contains(Features::MAPPABLE_PRIMARY_BUFFERS);
        self.timestamps &= features.contains(Features::TIMESTAMP_QUERY);
        let binding = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        self.window_bytes = 1 << self.window_bytes.min(binding).max(256).ilog2();
        self.batch_bytes = self.batch_bytes.min(self.window_bytes);
        self.groups_per_dimension = self.groups_per_dimension.min(limits.max_compute_workgroups_per_dimension).max(1);
        self
    }
}

const FILTERS: [wgpu::ErrorFilter; 3] =
    [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::OutOfMemory];

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Storage,
    Uniform,
    /// Mapped for writing whenever it is not in use.
    Upload,
    Readback,
    Timestamps,
}

/// A device with its compiled kernels and spare buffers.
pub(crate) struct Gpu {
    pub adapter: Adapter,
    pub tuning: Tuning,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// The device's own time in submissions, if `tuning.timestamps` is set.
    pub busy_nanoseconds: AtomicU64,
    pub bytes_read_back: AtomicU64,
    pub(super) pipelines: Mutex<HashMap<Kernel, Arc<OnceLock<wgpu::ComputePipeline>>>>,
    spare: Mutex<Vec<(Purpose, wgpu::Buffer)>>,
    /// Why the device is gone. Only set for a device of our own: a caller's callbacks are theirs.
    loss: Arc<OnceLock<String>>,
    /// Shared while a mapped range is in use, and exclusive in a call that frees every buffer of a lost device.
    /// Nobody waits for the device while holding it.
    pub(super) mappings: Arc<RwLock<()>>,
}

impl Gpu {
    /// Opens the adapter that `wanted` names, or the best one, with the largest limits that it offers.
    pub fn open(wanted: Option<&str>, allow_software: bool) -> Result<Self> {
        let (adapter, handle) = adapter::choose(wanted)?;
        if adapter.kind == AdapterKind::Software && !allow_software {
            bail!(Gpu, "{} is a software adapter", adapter.name);
        }
        let useful = Features::SUBGROUP
            | Features::TIMESTAMP_QUERY
            | Features::MAPPABLE_PRIMARY_BUFFERS
            | Features::MEMORY_DECORATION_COHERENT;
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("chunkscan"),
            required_features: handle.features() & useful,
            required_limits: handle.limits(),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(handle.request_device(&descriptor))
            .map_err(|cause| error!(Gpu, "cannot open the adapter {}: {cause}", adapter.name))?;
        let gpu = Self::on_device(device, queue);
        let (lost, uncaptured) = (gpu.loss.clone(), gpu.loss.clone());
        gpu.device.set_device_lost_callback(move |reason, detail| _ = lost.set(format!("{reason:?} {detail}")));
        gpu.device.on_uncaptured_error(Arc::new(move |cause: wgpu::Error| _ = uncaptured.set(cause.to_string())));
        Ok(gpu)
    }

    pub fn on_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let adapter = Adapter::from(device.adapter_info());
        Self {
            tuning: Tuning::for_adapter(adapter.kind).within(&device),
            adapter,
            device,
            queue,
            busy_nanoseconds: AtomicU64::new(0),
            bytes_read_back: AtomicU64::new(0),
            pipelines: Mutex::default(),
            spare: Mutex::default(),
            loss: Arc::default(),
            mappings: Arc::default(),
        }
    }

    /// The same device with other choices.
    pub fn tuned(&self, change: impl FnOnce(&mut Tuning)) -> Self {
        let mut tuning = self.tuning.clone();
        change(&mut tuning);
        let fresh = Self::on_device(self.device.clone(), self.queue.clone());
        Self { tuning: tuning.within(&self.device), loss: self.loss.clone(), mappings: self.mappings.clone(), ..fresh }
    }

    /// Takes the device away as a driver would: without unmapping memory under a thread that is writing to it.
    #[cfg(test)]
    pub fn lose(&self) {
        let _alone = self.mappings.write();
        self.device.destroy();
    }

    /// Runs the callbacks of finished work, and does not wait for any.
    pub(super) fn poll(&self) -> Result<(), wgpu::PollError> {
        let _alone = self.mappings.write();
        self.device.poll(wgpu::PollType::Poll).map(drop)
    }

    /// Runs device work on this thread. Whatever goes wrong in it comes back as an error, and nowhere else.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let scopes = FILTERS.map(|filter| self.device.push_error_scope(filter));
        // wgpu panics on some uses of a lost device.
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let caught: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        let name = &self.adapter.name;
        match (self.loss.get(), caught.first(), outcome) {
            (Some(reason), ..) => bail!(Gpu, "the device {name} was lost: {}", reason.trim()),
            (_, Some(wgpu::Error::OutOfMemory { .. }), _) => bail!(Gpu, "the device {name} ran out of memory"),
            (_, Some(cause), _) => bail!(Gpu, "the device {name} failed or was lost: {cause}"),
            // A sound device cannot be the cause, so the panic is the host's own.
            (_, _, Err(panic)) if self.responds() => resume_unwind(panic),
            (_, _, Err(_)) => bail!(Gpu, "the device {name} failed or was lost"),
            (None, None, Ok(result)) => result,
        }
    }

    /// Whether a buffer can still be mapped. Nothing else shows the loss of a caller's device.
    fn responds(&self) -> bool {
        let scopes = FILTERS.map(|filter| self.device.push_error_scope(filter));
        let maps = catch_unwind(AssertUnwindSafe(|| {
            let (buffer, (sender, mapped)) = (self.create(Purpose::Readback, 256), std::sync::mpsc::channel());
            buffer.map_async(wgpu::MapMode::Read, .., move |outcome| _ = sender.send(outcome));
            self.await_mappings(&mapped, 1).is_ok()
        }));
        scopes.into_iter().rev().for_each(|scope| _ = pollster::block_on(scope.pop()));
        maps.unwrap_or(false)
    }

    /// A spare buffer of at least `bytes`, or a new one. A fresh buffer costs many times a copy into it.
    pub(super) fn take(&self, purpose: Purpose, bytes: u64) -> wgpu::Buffer {
        let size = bytes.next_power_of_two().max(256);
        let mut spare = self.spare.lock();
        match spare.iter().rposition(|(kind, buffer)| *kind == purpose && buffer.size() == size) {
            Some(position) => spare.remove(position).1,
            None => {
                drop(spare);
                self.create(purpose, size)
            }
        }
    }

    pub(super) fn create(&self, purpose: Purpose, size: u64) -> wgpu::Buffer {
        let usage = match purpose {
            Purpose::Storage => Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST,
            Purpose::Uniform => Usage::UNIFORM | Usage::COPY_DST,
            Purpose::Upload if self.tuning.direct_upload => Usage::MAP_WRITE | Usage::COPY_SRC | Usage::STORAGE,
            Purpose::Upload => Usage::MAP_WRITE | Usage::COPY_SRC,
            Purpose::Readback => Usage::MAP_READ | Usage::COPY_DST,
            Purpose::Timestamps => Usage::QUERY_RESOLVE | Usage::COPY_SRC,
        };
        let mapped_at_creation = purpose == Purpose::Upload;
        self.device.create_buffer(&wgpu::BufferDescriptor { label: Some("chunkscan"), size, usage, mapped_at_creation })
    }

    pub(super) fn free_spare_buffers(&self) {
        self.spare.lock().clear();
        _ = self.guarded(|| Ok(self.poll().is_ok()));
    }

    pub(super) fn give_back(&self, purpose: Purpose, buffer: wgpu::Buffer) {
        const SPARE_BUFFERS: usize = 256;
        let budget = 12 * self.tuning.batch_bytes.max(1 << 20);
        let mut spare = self.spare.lock();
        spare.push((purpose, buffer));
        while spare.len() > SPARE_BUFFERS || spare.iter().map(|(_, buffer)| buffer.size()).sum::<u64>() > budget {
            spare.remove(0);
        }
    }
}
