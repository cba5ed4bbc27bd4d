//! An open device, its reusable buffers, and the catching of its errors.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wgpu::{BufferUsages as Usage, Features};

use super::adapter::{self, Adapter, AdapterKind};
use super::clock::DeviceTime;
use super::kernel::Kernel;
use super::pipelines::{KeptPipelines, Pipelines};
use super::tuning::{MEMORY_PER_BATCH_BYTE, Tuning};
use crate::error::{Error, Reason, Result, bail, error};

/// Submissions are bounded in size, so one that takes this long will never end.
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) type Mapped = mpsc::Receiver<Result<(), wgpu::BufferAsyncError>>;

pub(super) fn lost(cause: impl std::fmt::Display) -> Error {
    error!(Gpu, "the device failed or was lost: {cause}")
}

/// What all work on a device has taken so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Account {
    /// Only counted if `tuning.timestamps` is set.
    pub device: DeviceTime,
    /// The processor time of the feeders' own threads, once those have ended.
    pub feeding: Duration,
    pub bytes_read_back: u64,
    /// Over all deflate streams: their symbols, and the loop passes that had to follow one another.
    pub deflate_symbols: u64,
    pub deflate_chain: u64,
}

const FILTERS: [wgpu::ErrorFilter; 3] =
    [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::OutOfMemory];

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Storage,
    /// What the host writes for kernels to read, as a uniform or as storage.
    Table,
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
    pub account: Mutex<Account>,
    /// How often it has run out of memory.
    halvings: AtomicU32,
    pipelines: Pipelines,
    spare: Mutex<Vec<(Purpose, wgpu::Buffer)>>,
    /// Read while a buffer may be viewed, since wgpu panics in a test that destroys the device meanwhile.
    #[cfg(test)]
    pub(crate) in_use: parking_lot::RwLock<()>,
    /// Why the device is gone. Only set for a device of our own: a caller's callbacks are theirs.
    loss: Arc<OnceLock<String>>,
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
            | Features::MEMORY_DECORATION_COHERENT
            | Features::PIPELINE_CACHE;
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("chunkscan"),
            required_features: handle.features() & useful,
            required_limits: handle.limits(),
            // Buffers are few, large and reused, so room to spare in the allocator would only be lost.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(handle.request_device(&descriptor))
            .map_err(|cause| error!(Gpu, "cannot open the adapter {}: {cause}", adapter.name))?;
        let mut gpu = Self::on_device(device, queue);
        let lost = gpu.loss.clone();
        let uncaptured = gpu.loss.clone();
        gpu.device.set_device_lost_callback(move |reason, detail| _ = lost.set(format!("{reason:?} {detail}")));
        gpu.device.on_uncaptured_error(Arc::new(move |cause: wgpu::Error| _ = uncaptured.set(cause.to_string())));
        if let Some(folder) = KeptPipelines::usual_folder() {
            let kept = gpu.guarded(|| Ok(KeptPipelines::open(&gpu.device, folder)));
            gpu.pipelines.kept = kept.ok().flatten().map(Arc::new);
        }
        Ok(gpu)
    }

    pub fn on_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let adapter = Adapter::from(device.adapter_info());
        Self {
            tuning: Tuning::for_adapter(adapter.kind, super::capacity::memory_bytes(&device, adapter.kind))
                .within(&device),
            adapter,
            device,
            queue,
            account: Mutex::default(),
            halvings: AtomicU32::new(0),
            pipelines: Pipelines::default(),
            spare: Mutex::default(),
            #[cfg(test)]
            in_use: parking_lot::RwLock::default(),
            loss: Arc::default(),
        }
    }

    /// The same device with other choices.
    pub fn tuned(&self, change: impl FnOnce(&mut Tuning)) -> Self {
        let mut tuning = self.tuning.clone();
        change(&mut tuning);
        let mut fresh = Self::on_device(self.device.clone(), self.queue.clone());
        fresh.tuning = tuning.within(&self.device);
        fresh.loss = self.loss.clone();
        fresh.pipelines.kept = self.pipelines.kept.clone();
        fresh
    }

    /// The most bytes that go up together, now.
    pub(super) fn batch_bytes(&self) -> u64 {
        self.tuning.batch_bytes >> self.halvings.load(Relaxed)
    }

    pub(super) fn out_of_memory(&self) -> Error {
        error!(Gpu, "the device {} ran out of memory", self.adapter.name).because(Reason::OutOfDeviceMemory)
    }

    /// Answers the failure of a batch with a slot of so many bytes. Gives the error back if a smaller one cannot help.
    pub(super) fn shrink_batches(&self, error: Error, slot_bytes: u64) -> Result<()> {
        const LEAST_SLOT_BYTES: u64 = 16 << 10;
        if error.reason != Some(Reason::OutOfDeviceMemory) || slot_bytes <= LEAST_SLOT_BYTES {
            return Err(error);
        }
        // Several batches of one size may be on their way, and together they halve it once.
        self.halvings.fetch_max((self.tuning.batch_bytes / (slot_bytes / 2)).max(1).ilog2(), Relaxed);
        self.free_spare_buffers();
        Ok(())
    }

    pub(super) fn pipeline(&self, kernel: Kernel) -> wgpu::ComputePipeline {
        self.pipelines.get(&self.device, &self.tuning, kernel)
    }

    pub(super) fn has_pipeline(&self, kernel: Kernel) -> bool {
        self.pipelines.has(kernel)
    }

    /// A process may end without dropping its device.
    pub(super) fn keep_pipelines(&self) {
        if let Some(kept) = &self.pipelines.kept {
            kept.save_if_grown();
        }
    }

    /// Sleeps until a submission is done, and `pending` calls of `map_async` with it. No reader waits for that.
    pub(super) fn await_mappings(
        &self,
        submission: Option<wgpu::SubmissionIndex>,
        mapped: &Mapped,
        mut pending: usize,
    ) -> Result<()> {
        let started = Instant::now();
        while pending > 0 {
            let wait = wgpu::PollType::Wait { submission_index: submission.clone(), timeout: Some(PATIENCE) };
            self.device.poll(wait).map_err(lost)?;
            // Another thread's poll may have taken the callbacks, and be about to run them.
            match mapped.recv_timeout(Duration::from_millis(1)) {
                Ok(first) => {
                    for outcome in [first].into_iter().chain(mapped.try_iter()) {
                        outcome.map_err(lost)?;
                        pending -= 1;
                    }
                }
                Err(mpsc::RecvTimeoutError::Timeout) if started.elapsed() < PATIENCE => {}
                Err(cause) => return Err(lost(cause)),
            }
        }
        Ok(())
    }

    /// Runs device work on this thread. Whatever goes wrong in it comes back as an error, and nowhere else.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        #[cfg(test)]
        let _in_use = self.in_use.read_recursive();
        let scopes = FILTERS.map(|filter| self.device.push_error_scope(filter));
        // wgpu panics on some uses of a lost device.
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let caught: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        let name = &self.adapter.name;
        match (self.loss.get(), caught.first(), outcome) {
            (Some(reason), ..) => bail!(Gpu, "the device {name} was lost: {}", reason.trim()),
            (_, Some(wgpu::Error::OutOfMemory { .. }), _) => Err(self.out_of_memory()),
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
            let buffer = self.create(Purpose::Readback, 256);
            let (sender, mapped) = mpsc::channel();
            buffer.map_async(wgpu::MapMode::Read, .., move |outcome| _ = sender.send(outcome));
            self.await_mappings(None, &mapped, 1).is_ok()
        }));
        for scope in scopes.into_iter().rev() {
            pollster::block_on(scope.pop());
        }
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
            Purpose::Table => Usage::UNIFORM | Usage::STORAGE | Usage::COPY_DST,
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
        _ = self.guarded(|| Ok(self.device.poll(wgpu::PollType::Poll).is_ok()));
    }

    pub(super) fn give_back(&self, purpose: Purpose, buffer: wgpu::Buffer) {
        const SPARE_BUFFERS: usize = 256;
        let budget = MEMORY_PER_BATCH_BYTE * self.batch_bytes().max(1 << 20);
        let mut spare = self.spare.lock();
        spare.push((purpose, buffer));
        while spare.len() > SPARE_BUFFERS || spare.iter().map(|(_, buffer)| buffer.size()).sum::<u64>() > budget {
            spare.remove(0);
        }
    }
}
