//! Bytes on the device, of any length.

use std::num::NonZeroU64;
use std::ops::Range;

use rayon::prelude::*;

use super::Gpu;
use super::device::Purpose;
use crate::error::{Result, bail};

/// As much of a buffer as one binding can hold.
#[derive(Clone, Debug)]
pub(super) struct Window {
    pub buffer: wgpu::Buffer,
    pub offset: u64,
    pub bytes: u64,
}

impl Window {
    /// The first `bytes` of a buffer, rounded up to a word.
    pub fn of(buffer: &wgpu::Buffer, bytes: u64) -> Self {
        Self { buffer: buffer.clone(), offset: 0, bytes: bytes.next_multiple_of(4) }
    }

    pub fn binding(&self) -> wgpu::BindingResource<'_> {
        let size = NonZeroU64::new(self.bytes);
        wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &self.buffer, offset: self.offset, size })
    }
}

/// One range of addresses, seen through windows of `window_bytes` each.
#[derive(Clone, Debug)]
pub(crate) struct DeviceBytes {
    pub(super) windows: Vec<Window>,
    pub(super) window_bytes: u64,
}

impl DeviceBytes {
    /// `buffer` is asked for the buffer behind each window, with its length.
    pub(super) fn assemble(gpu: &Gpu, bytes: u64, mut buffer: impl FnMut(u64) -> wgpu::Buffer) -> Self {
        let window_bytes = gpu.tuning.window_bytes;
        let lengths = (0..bytes).step_by(window_bytes as usize).map(|start| window_bytes.min(bytes - start));
        Self { windows: lengths.map(|length| Window::of(&buffer(length), length)).collect(), window_bytes }
    }

    /// The first `bytes` of a buffer that may be larger than any binding.
    pub fn wrap(gpu: &Gpu, buffer: &wgpu::Buffer, bytes: u64) -> Result<Self> {
        if !buffer.usage().contains(wgpu::BufferUsages::STORAGE) {
            bail!(InvalidArgument, "the buffer lacks the STORAGE usage");
        }
        if buffer.size() < bytes.next_multiple_of(4) {
            bail!(
                InvalidArgument,
                "the buffer has {} bytes, but the array needs {}",
                buffer.size(),
                bytes.next_multiple_of(4)
            );
        }
        let mut memory = Self::assemble(gpu, bytes, |_| buffer.clone());
        for (number, window) in (0..).zip(&mut memory.windows) {
            window.offset = number * memory.window_bytes;
        }
        Ok(memory)
    }

    /// Cuts a range of addresses at the windows: each part's window, offset in its buffer, and addresses.
    pub(super) fn parts(&self, range: Range<u64>) -> impl Iterator<Item = (&Window, u64, Range<u64>)> {
        (range.start / self.window_bytes..range.end.div_ceil(self.window_bytes)).map(move |number| {
            let (window, base) = (&self.windows[number as usize], number * self.window_bytes);
            let part = range.start.max(base)..range.end.min(base + self.window_bytes);
            (window, window.offset + part.start - base, part)
        })
    }

    /// The buffers that hold the bytes in turn.
    pub fn buffers(&self) -> impl Iterator<Item = &wgpu::Buffer> {
        self.windows.iter().map(|window| &window.buffer)
    }
}

/// Large enough to keep the bus busy, and small enough that every thread has one on its way.
const TRANSFER_BYTES: usize = 8 << 20;

impl Gpu {
    /// New memory of zeros that lives until it is dropped.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceBytes> {
        let create = |length: u64| self.create(Purpose::Storage, length.next_multiple_of(16));
        let allocate = || self.guarded(|| Ok(DeviceBytes::assemble(self, bytes as u64, create)));
        allocate().or_else(|_| {
            self.free_spare_buffers();
            allocate()
        })
    }

    /// Fills the start of `memory`, on the threads of the current pool.
    pub fn write(&self, memory: &DeviceBytes, bytes: &[u8]) -> Result<()> {
        bytes.par_chunks(TRANSFER_BYTES).enumerate().try_for_each(|(number, part)| {
            self.run(|commands| commands.write(memory, (number * TRANSFER_BYTES) as u64, &[part])).map(drop)
        })
    }

    /// Reads from the start of `memory`.
    pub fn read(&self, memory: &DeviceBytes, bytes: &mut [u8]) -> Result<()> {
        bytes.chunks_mut(TRANSFER_BYTES).enumerate().try_for_each(|(number, part)| {
            let start = (number * TRANSFER_BYTES) as u64;
            let length = part.len();
            let (reads, results) = self.run(|commands| {
                let parts = memory.parts(start..start + length.next_multiple_of(4) as u64);
                Ok(parts
                    .map(|(window, offset, range)| commands.read(&window.buffer, offset, range.end - range.start))
                    .collect::<Vec<_>>())
            })?;
            for (read, target) in reads.into_iter().zip(part.chunks_mut(memory.window_bytes as usize)) {
                target.copy_from_slice(&results.bytes(read)[..target.len()]);
            }
            Ok(())
        })
    }

    /// Copies whole memories of one length with the adapter's own copy command.
    pub fn duplicate(&self, source: &DeviceBytes, target: &DeviceBytes) -> Result<()> {
        let copy = self.run(|commands| {
            for (from, to) in source.windows.iter().zip(&target.windows) {
                commands.encoder.copy_buffer_to_buffer(&from.buffer, from.offset, &to.buffer, to.offset, from.bytes);
            }
            Ok(())
        });
        copy.map(drop)
    }
}
