//! Bytes on the device, of any length.

use std::num::NonZeroU64;
use std::ops::Range;

use itertools::Itertools;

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

/// Addresses that lie in one buffer, from `offset` on.
pub(super) struct Stretch<'a> {
    pub buffer: &'a wgpu::Buffer,
    pub offset: u64,
    pub addresses: Range<u64>,
}

impl DeviceBytes {
    /// `buffer` is asked for the buffer behind each window, with its length.
    pub(super) fn assemble(window_bytes: u64, bytes: u64, mut buffer: impl FnMut(u64) -> wgpu::Buffer) -> Self {
        let mut windows = Vec::new();
        for start in (0..bytes).step_by(window_bytes as usize) {
            let length = window_bytes.min(bytes - start);
            windows.push(Window::of(&buffer(length), length));
        }
        Self { windows, window_bytes }
    }

    /// Cuts a range of addresses at the windows.
    pub(super) fn parts(&self, range: Range<u64>) -> impl Iterator<Item = Stretch<'_>> {
        (range.start / self.window_bytes..range.end.div_ceil(self.window_bytes)).map(move |number| {
            let window = &self.windows[number as usize];
            let base = number * self.window_bytes;
            let addresses = range.start.max(base)..range.end.min(base + self.window_bytes);
            Stretch { buffer: &window.buffer, offset: window.offset + addresses.start - base, addresses }
        })
    }

    /// The buffers that hold the bytes in turn.
    pub fn buffers(&self) -> impl Iterator<Item = &wgpu::Buffer> {
        self.windows.iter().map(|window| &window.buffer).dedup()
    }
}
