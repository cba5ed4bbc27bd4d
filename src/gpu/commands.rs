//! Recording work for the device, submitting it, and reading back what it found.

use std::sync::mpsc;

use super::clock::Clock;
use super::device::{Gpu, Mapped, Purpose, lost};
use super::kernel::Kernel;
use super::memory::{DeviceBytes, Window};
use crate::error::{Result, bail};

/// Work being recorded. Use it only inside [`Gpu::guarded`].
pub(crate) struct Commands<'g> {
    pub(super) gpu: &'g Gpu,
    pub(super) encoder: wgpu::CommandEncoder,
    borrowed: Vec<(Purpose, wgpu::Buffer)>,
    uploads: Vec<wgpu::Buffer>,
    small_tables: Option<SmallTables>,
    /// What to bring back. Nothing is copied before the end, so it all comes in one buffer.
    reads: Vec<Window>,
    clock: Option<Clock>,
}

/// Tables that go up in one write, since each write costs as much as copying many kilobytes.
struct SmallTables {
    buffer: wgpu::Buffer,
    bytes: Vec<u8>,
}

/// Names bytes that will be in the [`Results`].
#[derive(Clone, Copy)]
pub(super) struct Read(usize);

/// Work that the device has been given.
pub(super) struct Submitted {
    index: wgpu::SubmissionIndex,
    uploads: Vec<wgpu::Buffer>,
    readbacks: Vec<Window>,
    /// Where each [`Read`] starts and ends, in words.
    bounds: Vec<usize>,
    clock: Option<(Clock, Read)>,
    mapped: Mapped,
}

/// What finished work read back.
pub(crate) struct Results {
    words: Vec<u32>,
    bounds: Vec<usize>,
}

impl Results {
    pub(super) fn words(&self, Read(number): Read) -> &[u32] {
        &self.words[self.bounds[number]..self.bounds[number + 1]]
    }

    pub(super) fn bytes(&self, read: Read) -> &[u8] {
        bytemuck::cast_slice(self.words(read))
    }

    pub(super) fn rows<Row: bytemuck::Pod>(&self, read: Read) -> &[Row] {
        bytemuck::cast_slice(self.words(read))
    }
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

    pub(super) fn wait(&self, submitted: Submitted) -> Result<Results> {
        let Submitted { index, uploads, readbacks, bounds, clock, mapped } = submitted;
        self.guarded(|| {
            self.await_mappings(Some(index), &mapped, uploads.len() + readbacks.len())?;
            for buffer in uploads {
                self.give_back(Purpose::Upload, buffer);
            }
            let mut results = Results { words: Vec::new(), bounds };
            for Window { buffer, bytes, .. } in readbacks {
                results.words.extend_from_slice(bytemuck::cast_slice(&buffer.get_mapped_range(..bytes).map_err(lost)?));
                buffer.unmap();
                self.give_back(Purpose::Readback, buffer);
                self.account.lock().bytes_read_back += bytes;
            }
            if let Some((clock, read)) = clock {
                clock.add_to(&mut self.account.lock().device, results.bytes(read), self.queue.get_timestamp_period());
            }
            Ok(results)
        })
    }
}

impl<'g> Commands<'g> {
    fn new(gpu: &'g Gpu) -> Self {
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        let clock = gpu.tuning.timestamps.then(|| Clock::start(&gpu.device, &mut encoder));
        Self { gpu, encoder, borrowed: Vec::new(), uploads: Vec::new(), small_tables: None, reads: Vec::new(), clock }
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

    /// Words that a kernel only reads. Large writes through the queue are several times slower than [`Self::write`].
    pub(super) fn table(&mut self, bytes: &[u8]) -> Window {
        const SMALL_TABLES_BYTES: usize = 256 << 10;
        // No adapter asks more of where a binding starts.
        const ALIGNMENT: usize = 256;
        let has_room = |tables: &SmallTables| tables.bytes.len() + bytes.len() <= tables.buffer.size() as usize;
        let mut tables = match self.small_tables.take_if(|tables| has_room(tables)) {
            Some(tables) => tables,
            None => {
                self.write_small_tables();
                let buffer = self.borrow(Purpose::Table, bytes.len().max(SMALL_TABLES_BYTES) as u64).buffer;
                SmallTables { buffer, bytes: Vec::new() }
            }
        };
        let window = Window { offset: tables.bytes.len() as u64, ..Window::of(&tables.buffer, bytes.len() as u64) };
        tables.bytes.extend_from_slice(bytes);
        tables.bytes.resize(tables.bytes.len().next_multiple_of(ALIGNMENT), 0);
        self.small_tables = Some(tables);
        window
    }

    fn write_small_tables(&mut self) {
        if let Some(SmallTables { buffer, bytes }) = self.small_tables.take() {
            self.gpu.queue.write_buffer(&buffer, 0, &bytes);
        }
    }

    /// Memory with stale contents, ours until these commands are submitted.
    pub fn scratch(&mut self, bytes: usize) -> DeviceBytes {
        let window_bytes = self.gpu.tuning.window_bytes;
        DeviceBytes::assemble(window_bytes, bytes as u64, |length| self.borrow(Purpose::Storage, length).buffer)
    }

    /// Puts `bytes` from `start` on, which is a multiple of 4.
    pub fn write(&mut self, memory: &DeviceBytes, start: u64, bytes: &[u8]) -> Result<()> {
        for part in memory.parts(start..start + bytes.len() as u64) {
            let own = &bytes[(part.addresses.start - start) as usize..(part.addresses.end - start) as usize];
            if own.is_empty() {
                continue;
            }
            let padded = own.len().next_multiple_of(4) as u64;
            let upload = self.gpu.take(Purpose::Upload, padded);
            upload.get_mapped_range_mut(..padded).map_err(lost)?.slice(..own.len()).copy_from_slice(own);
            self.encoder.copy_buffer_to_buffer(&upload, 0, part.buffer, part.offset, padded);
            self.hand_over(upload);
        }
        Ok(())
    }

    /// Takes a filled upload buffer from the host. It is mapped again and spare once the work is done.
    pub(super) fn hand_over(&mut self, upload: wgpu::Buffer) {
        upload.unmap();
        self.uploads.push(upload);
    }

    /// Brings back what a window holds once all these commands have run.
    pub(super) fn read(&mut self, window: &Window) -> Read {
        self.reads.push(window.clone());
        Read(self.reads.len() - 1)
    }

    /// Runs a kernel `rounds` times. `windows` are all its bindings.
    pub(super) fn launch(&mut self, kernel: Kernel, windows: &[&Window], groups: u32, rounds: u64) {
        let mut entries = Vec::new();
        for (binding, window) in (0..).zip(windows) {
            entries.push(wgpu::BindGroupEntry { binding, resource: window.binding() });
        }
        let pipeline = self.gpu.pipeline(kernel);
        let layout = pipeline.get_bind_group_layout(0);
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries };
        let bindings = self.gpu.device.create_bind_group(&descriptor);

        let rows = groups.div_ceil(self.gpu.tuning.groups_per_dimension);
        let timestamp_writes = self.clock.as_mut().and_then(|clock| clock.time_pass(kernel.name()));
        let mut pass = self.encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        for _ in 0..rounds {
            pass.dispatch_workgroups(groups.div_ceil(rows), rows, 1);
        }
    }

    fn stop_clock(&mut self) -> Option<(Clock, Read)> {
        let clock = self.clock.take()?;
        let stamps = self.borrow(Purpose::Timestamps, clock.bytes());
        clock.stop(&mut self.encoder, &stamps.buffer);
        Some((clock, self.read(&stamps)))
    }

    /// Copies all that is to be read into as few buffers as hold it.
    fn copy_reads(&mut self) -> Vec<Window> {
        let mut readbacks = Vec::new();
        let mut rest = &self.reads[..];
        while !rest.is_empty() {
            let mut bytes = rest[0].bytes;
            let mut count = 1;
            while rest.get(count).is_some_and(|next| bytes + next.bytes <= self.gpu.tuning.window_bytes) {
                bytes += rest[count].bytes;
                count += 1;
            }
            let readback = self.gpu.take(Purpose::Readback, bytes);
            let mut position = 0;
            for read in &rest[..count] {
                self.encoder.copy_buffer_to_buffer(&read.buffer, read.offset, &readback, position, read.bytes);
                position += read.bytes;
            }
            readbacks.push(Window::of(&readback, bytes));
            rest = &rest[count..];
        }
        readbacks
    }

    fn submit(mut self) -> Result<Submitted> {
        let clock = self.stop_clock();
        if self.reads.is_empty() {
            // After a loss `poll` still succeeds, so only a mapping shows that the work was done.
            let word = self.zeros(4);
            self.read(&word);
        }
        let readbacks = self.copy_reads();
        self.write_small_tables();
        let Self { gpu, encoder, borrowed, uploads, reads, .. } = self;
        let index = gpu.queue.submit([encoder.finish()]).ok_or_else(|| lost("the queue refused a submission"))?;
        // The one queue runs submissions in order, so later ones can use these at once.
        for (purpose, buffer) in borrowed {
            gpu.give_back(purpose, buffer);
        }

        let (sender, mapped) = mpsc::channel();
        let map = |buffer: &wgpu::Buffer, mode| {
            let sender = sender.clone();
            buffer.map_async(mode, .., move |outcome| _ = sender.send(outcome));
        };
        for buffer in &uploads {
            map(buffer, wgpu::MapMode::Write);
        }
        for readback in &readbacks {
            map(&readback.buffer, wgpu::MapMode::Read);
        }
        let mut bounds = vec![0];
        for read in &reads {
            bounds.push(bounds[bounds.len() - 1] + read.bytes as usize / 4);
        }
        Ok(Submitted { index, uploads, readbacks, bounds, clock, mapped })
    }
}

/// Fails unless a kernel reported all the work that it was given.
pub(super) fn require_complete(seen: u64, expected: u64) -> Result<()> {
    if seen != expected {
        bail!(Gpu, "the device failed or was lost: a shader saw {seen} of {expected} items");
    }
    Ok(())
}
