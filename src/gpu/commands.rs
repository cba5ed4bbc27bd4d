//! Recording work, submitting it, and getting its results back.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::bytes::Window;
use super::device::Purpose;
use super::{DeviceBytes, Gpu};
use crate::error::{Error, Result, bail, error};

/// Submissions are bounded in size, so one that takes this long will never end.
const PATIENCE: Duration = Duration::from_secs(600);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// Work being recorded. Use it only inside [`Gpu::guarded`].
pub(crate) struct Commands<'g> {
    pub(super) gpu: &'g Gpu,
    pub(super) encoder: wgpu::CommandEncoder,
    borrowed: Vec<(Purpose, wgpu::Buffer)>,
    uploads: Vec<wgpu::Buffer>,
    reads: Vec<Window>,
    clock: Option<wgpu::QuerySet>,
}

/// Names bytes that will be in the [`Results`].
#[derive(Clone, Copy)]
pub(super) struct Read(usize);

/// Work that the device has been given.
pub(super) struct Submitted {
    uploads: Vec<wgpu::Buffer>,
    reads: Vec<Window>,
    timestamps: Option<Read>,
    mapped: Mapped,
}

type Mapped = mpsc::Receiver<Result<(), wgpu::BufferAsyncError>>;

/// What finished work read back.
pub(crate) struct Results(Vec<Vec<u32>>);

impl Results {
    pub(super) fn words(&self, read: Read) -> &[u32] {
        &self.0[read.0]
    }

    pub(super) fn bytes(&self, read: Read) -> &[u8] {
        bytemuck::cast_slice(self.words(read))
    }
}

pub(super) fn lost(cause: impl std::fmt::Display) -> Error {
    error!(Gpu, "the device failed or was lost: {cause}")
}

impl Gpu {
    /// Records work, submits it and waits for it.
    pub fn run<T>(&self, record: impl FnOnce(&mut Commands<'_>) -> Result<T>) -> Result<(T, Results)> {
        let (value, submitted) = self.start(record)?;
        Ok((value, self.wait(submitted)?))
    }

    /// Records work and submits it.
    pub(super) fn start<T>(&self, record: impl FnOnce(&mut Commands<'_>) -> Result<T>) -> Result<(T, Submitted)> {
        self.guarded(|| {
            let mut commands = Commands::new(self);
            let value = record(&mut commands)?;
            Ok((value, commands.submit()?))
        })
    }

    /// Waits for `pending` calls of `map_async`. It polls, since a blocking wait would have to hold [`Self::mappings`].
    pub(super) fn await_mappings(&self, mapped: &Mapped, mut pending: usize) -> Result<()> {
        let started = Instant::now();
        while pending > 0 {
            // Short work is seen to end at once, and long work costs few polls.
            match mapped.recv_timeout((started.elapsed() / 16).min(LONGEST_PAUSE)) {
                Ok(outcome) => pending -= outcome.map(|()| 1).map_err(lost)?,
                Err(mpsc::RecvTimeoutError::Timeout) if started.elapsed() < PATIENCE => self.poll().map_err(lost)?,
                Err(cause) => return Err(lost(cause)),
            }
        }
        Ok(())
    }

    /// Copies bytes to where `offset` is in an upload buffer.
    pub(super) fn fill<'b>(
        &self,
        upload: &wgpu::Buffer,
        offset: u64,
        bytes: usize,
        runs: impl Iterator<Item = &'b [u8]>,
    ) -> Result<()> {
        let _in_use = self.mappings.read();
        let mut target =
            upload.get_mapped_range_mut(offset..offset + bytes.next_multiple_of(4) as u64).map_err(lost)?;
        let mut position = 0;
        for run in runs {
            target.slice(position..position + run.len()).copy_from_slice(run);
            position += run.len();
        }
        Ok(())
    }

    pub(super) fn wait(&self, submitted: Submitted) -> Result<Results> {
        let Submitted { uploads, reads, timestamps, mapped } = submitted;
        self.guarded(|| {
            self.await_mappings(&mapped, uploads.len() + reads.len())?;
            uploads.into_iter().for_each(|buffer| self.give_back(Purpose::Upload, buffer));
            let mut results = Results(Vec::new());
            for Window { buffer, bytes, .. } in reads {
                let _in_use = self.mappings.read();
                results.0.push(bytemuck::pod_collect_to_vec(&buffer.get_mapped_range(..bytes).map_err(lost)?));
                buffer.unmap();
                self.give_back(Purpose::Readback, buffer);
                self.bytes_read_back.fetch_add(bytes, Relaxed);
            }
            if let Some(read) = timestamps {
                let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(results.bytes(read));
                let nanoseconds = end.saturating_sub(start) as f64 * f64::from(self.queue.get_timestamp_period());
                self.busy_nanoseconds.fetch_add(nanoseconds as u64, Relaxed);
            }
            Ok(results)
        })
    }
}

impl<'g> Commands<'g> {
    fn new(gpu: &'g Gpu) -> Self {
        let encoder = gpu.device.create_command_encoder(&Default::default());
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let clock = gpu.tuning.timestamps.then(|| gpu.device.create_query_set(&descriptor));
        let mut commands = Self { gpu, encoder, borrowed: Vec::new(), uploads: Vec::new(), reads: Vec::new(), clock };
        commands.stamp(0);
        commands
    }

    fn stamp(&mut self, slot: u32) {
        if let Some(query_set) = &self.clock {
            let writes = wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: None,
                end_of_pass_write_index: Some(slot),
            };
            self.encoder
                .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(writes) });
        }
    }

    /// A buffer with stale contents, ours until these commands are submitted.
    pub(super) fn borrow(&mut self, purpose: Purpose, bytes: u64) -> Window {
        let buffer = self.gpu.take(purpose, bytes);
        self.borrowed.push((purpose, buffer.clone()));
        Window::of(&buffer, bytes)
    }

    /// Cleared, so that marks left by earlier work cannot vouch for this work.
    pub(super) fn zeros(&mut self, bytes: u64) -> Window {
        let window = self.borrow(Purpose::Storage, bytes);
        self.encoder.clear_buffer(&window.buffer, 0, Some(window.bytes));
        window
    }

    /// For small tables only: large writes through the queue are several times slower than [`Self::write`].
    pub(super) fn table(&mut self, purpose: Purpose, bytes: &[u8]) -> Window {
        let window = self.borrow(purpose, bytes.len() as u64);
        self.gpu.queue.write_buffer(&window.buffer, 0, bytes);
        window
    }

    /// DeviceBytes with stale contents, ours until these commands are submitted.
    pub fn scratch(&mut self, bytes: usize) -> DeviceBytes {
        DeviceBytes::assemble(self.gpu, bytes as u64, |length| self.borrow(Purpose::Storage, length).buffer)
    }

    /// Puts `runs` one after another from `start` on, which is a multiple of 4.
    pub fn write(&mut self, memory: &DeviceBytes, start: u64, runs: &[&[u8]]) -> Result<()> {
        let bytes = runs.iter().map(|run| run.len() as u64).sum::<u64>();
        for (window, offset, range) in memory.parts(start..start + bytes).filter(|(.., range)| !range.is_empty()) {
            let within = runs.iter().scan(start, |position, run| {
                let own = std::mem::replace(position, *position + run.len() as u64);
                let [from, to] = [range.start, range.end].map(|bound| (bound.clamp(own, *position) - own) as usize);
                Some(&run[from..to])
            });
            let padded = (range.end - range.start).next_multiple_of(4);
            let upload = self.gpu.take(Purpose::Upload, padded);
            self.gpu.fill(&upload, 0, padded as usize, within)?;
            self.encoder.copy_buffer_to_buffer(&upload, 0, &window.buffer, offset, padded);
            self.hand_over(upload);
        }
        Ok(())
    }

    /// Takes a filled upload buffer from the host. It is mapped again and spare once the work is done.
    pub(super) fn hand_over(&mut self, upload: wgpu::Buffer) {
        upload.unmap();
        self.uploads.push(upload);
    }

    pub(super) fn read(&mut self, buffer: &wgpu::Buffer, offset: u64, bytes: u64) -> Read {
        let readback = self.gpu.take(Purpose::Readback, bytes);
        self.encoder.copy_buffer_to_buffer(buffer, offset, &readback, 0, bytes);
        self.reads.push(Window::of(&readback, bytes));
        Read(self.reads.len() - 1)
    }

    fn submit(mut self) -> Result<Submitted> {
        self.stamp(1);
        let timestamps = self.clock.take().map(|clock| {
            let resolved = self.borrow(Purpose::Timestamps, 16);
            self.encoder.resolve_query_set(&clock, 0..2, &resolved.buffer, 0);
            self.read(&resolved.buffer, 0, 16)
        });
        if self.reads.is_empty() {
            // After a loss `poll` still succeeds, so only a mapping shows that the work was done.
            let word = self.zeros(4);
            self.read(&word.buffer, 0, 4);
        }
        let Self { gpu, encoder, borrowed, uploads, reads, .. } = self;
        let (recorded, alone) = (encoder.finish(), gpu.mappings.write());
        gpu.queue.submit([recorded]).ok_or_else(|| lost("the queue refused a submission"))?;
        drop(alone);
        // The one queue runs submissions in order, so later ones can use these at once.
        borrowed.into_iter().for_each(|(purpose, buffer)| gpu.give_back(purpose, buffer));

        let (sender, mapped) = mpsc::channel();
        let writable = uploads.iter().map(|buffer| (buffer, wgpu::MapMode::Write));
        for (buffer, mode) in writable.chain(reads.iter().map(|read| (&read.buffer, wgpu::MapMode::Read))) {
            let sender = sender.clone();
            buffer.map_async(mode, .., move |outcome| _ = sender.send(outcome));
        }
        Ok(Submitted { uploads, reads, timestamps, mapped })
    }
}

/// Fails unless a kernel reported all the work that it was given.
pub(super) fn require_complete(seen: u64, expected: u64) -> Result<()> {
    if seen != expected {
        bail!(Gpu, "the device failed or was lost: a shader saw {seen} of {expected} items");
    }
    Ok(())
}
