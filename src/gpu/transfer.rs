//! Memory that outlives a submission, and bringing whole arrays to it and back.

use rayon::prelude::*;

use super::device::{Gpu, Purpose};
use super::memory::{DeviceBytes, Window};
use crate::error::{Result, bail};

/// Large enough to keep the bus busy, and small enough that every thread has one on its way.
const TRANSFER_BYTES: usize = 8 << 20;

impl Gpu {
    /// New memory of zeros that lives until it is dropped.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceBytes> {
        let create = |length: u64| self.create(Purpose::Storage, length.next_multiple_of(16));
        let allocate = || self.guarded(|| Ok(DeviceBytes::assemble(self.tuning.window_bytes, bytes as u64, create)));
        allocate().or_else(|_| {
            self.free_spare_buffers();
            allocate()
        })
    }

    /// The first `bytes` of a buffer that may be larger than any binding.
    pub fn wrap(&self, buffer: &wgpu::Buffer, bytes: u64) -> Result<DeviceBytes> {
        if !buffer.usage().contains(wgpu::BufferUsages::STORAGE) {
            bail!(InvalidArgument, "the buffer lacks the STORAGE usage");
        }
        let needed = bytes.next_multiple_of(4);
        if buffer.size() < needed {
            bail!(InvalidArgument, "the buffer has {} bytes, but the array needs {needed}", buffer.size());
        }
        let mut memory = DeviceBytes::assemble(self.tuning.window_bytes, bytes, |_| buffer.clone());
        for (number, window) in (0..).zip(&mut memory.windows) {
            window.offset = number * memory.window_bytes;
        }
        Ok(memory)
    }

    /// Fills the start of `memory`, on the threads of the current pool.
    pub fn write(&self, memory: &DeviceBytes, bytes: &[u8]) -> Result<()> {
        bytes.par_chunks(TRANSFER_BYTES).enumerate().try_for_each(|(number, part)| {
            self.run(|commands| commands.write(memory, (number * TRANSFER_BYTES) as u64, part))?;
            Ok(())
        })
    }

    /// Reads from the start of `memory`.
    pub fn read(&self, memory: &DeviceBytes, bytes: &mut [u8]) -> Result<()> {
        for (number, part) in bytes.chunks_mut(TRANSFER_BYTES).enumerate() {
            let start = (number * TRANSFER_BYTES) as u64;
            let end = start + part.len().next_multiple_of(4) as u64;
            let (reads, results) = self.run(|commands| {
                let mut reads = Vec::new();
                for stretch in memory.parts(start..end) {
                    let bytes = stretch.addresses.end - stretch.addresses.start;
                    reads.push(commands.read(&Window {
                        buffer: stretch.buffer.clone(),
                        offset: stretch.offset,
                        bytes,
                    }));
                }
                Ok(reads)
            })?;
            for (read, target) in reads.into_iter().zip(part.chunks_mut(memory.window_bytes as usize)) {
                target.copy_from_slice(&results.bytes(read)[..target.len()]);
            }
        }
        Ok(())
    }

    /// Copies whole memories of one length with the adapter's own copy command.
    pub fn duplicate(&self, source: &DeviceBytes, target: &DeviceBytes) -> Result<()> {
        self.run(|commands| {
            for (from, to) in source.windows.iter().zip(&target.windows) {
                commands.encoder.copy_buffer_to_buffer(&from.buffer, from.offset, &to.buffer, to.offset, from.bytes);
            }
            Ok(())
        })?;
        Ok(())
    }
}
