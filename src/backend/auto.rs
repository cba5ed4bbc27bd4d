//! When the GPU is worth it under `auto`. The rates are estimates: no hardware has been measured.

/// Opening a device and compiling the shaders.
const START_SECONDS: f64 = 0.5;
/// Decoded bytes per second, for Blosc-LZ4 and the reduction together.
const RATE_PER_THREAD: f64 = 1.5e9;
const DEVICE_RATE: f64 = 25e9;
/// Smaller chunks have too few streams each, and the host's work per chunk takes over.
const SMALLEST_CHUNK_BYTES: u64 = 256 << 10;

/// What is known of a reduction before it starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload {
    /// The decoded size if every chunk is stored.
    pub most_bytes: u64,
    pub chunk_bytes: u64,
    /// Whether every stored chunk is decoded in full, in a format that the device decodes.
    pub decodes_on_device: bool,
    pub threads: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Choice {
    /// Stay on the CPU for good, for this reason.
    Host(&'static str),
    NotYet,
    Device,
}

impl Workload {
    /// Listing streams, so the size of a sparse array is unknown until the end. The CPU therefore works for as long as
    /// the device would take to start. Switching then can at most double the time, however little is left.
    pub(super) fn choose(&self, done_bytes: u64, device_is_open: bool) -> Choice {
        let host_rate = RATE_PER_THREAD * self.threads as f64;
        let start = if device_is_open { 0.01 } else { START_SECONDS };
        let left = self.most_bytes.saturating_sub(done_bytes) as f64;
        if !self.decodes_on_device {
            Choice::Host("the CPU reduces these cells faster than they could be uploaded")
        } else if self.chunk_bytes < SMALLEST_CHUNK_BYTES {
            Choice::Host("the chunks are too small to keep a device busy")
        } else if host_rate >= DEVICE_RATE {
            Choice::Host("this many threads decode as fast as a device")
        } else if left / host_rate - left / DEVICE_RATE < start {
            Choice::Host("the job is too small to repay starting a device")
        } else if (done_bytes as f64) < start * host_rate {
            Choice::NotYet
        } else {
            Choice::Device
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weighs_codec_bytes_and_start_up() {
        let large = Workload { most_bytes: 100 << 30, chunk_bytes: 4 << 20, decodes_on_device: true, threads: 2 };
        assert_eq!(large.choose(0, false), Choice::NotYet);
        assert_eq!(large.choose(1 << 29, false), Choice::NotYet);
        assert_eq!(large.choose(1 << 30, true), Choice::Device);
        assert_eq!(large.choose(3 << 30, false), Choice::Device);
        for hopeless in [
            Workload { decodes_on_device: false, ..large },
            Workload { chunk_bytes: 16 << 10, ..large },
            Workload { threads: 64, ..large },
            Workload { most_bytes: 4 << 30, ..large },
        ] {
            assert!(matches!(hopeless.choose(3 << 30, false), Choice::Host(_)), "{hopeless:?}");
        }
    }
}
