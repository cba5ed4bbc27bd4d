//! Whether the device is worth it under `auto`, judged by the rates that a job has measured so far.

use std::time::Duration;

use crate::gpu::Timing;

/// Opening a device and compiling the shaders: the one estimate.
const OPEN_SECONDS: f64 = 0.5;
/// What starting costs on a device that an earlier job has opened, as a share of that.
const WARM_SHARE: f64 = 0.05;
/// A device that adds less than this to the host's rate cannot repay the wait for its last batches.
const LEAST_SHARE: f64 = 0.05;
/// A batch should be this much work for the faster side. Longer ones would leave the host idle at the end.
const BATCH_SECONDS: f64 = 0.1;
/// The first batch also compiles the shaders, so it does not count.
const BATCHES_TO_JUDGE: u32 = 3;

/// A device that was let go is tried again after so many seconds of the host's, and then after twice as many.
const FIRST_PAUSE_SECONDS: f64 = 1.0;
/// Trying it may take so much of the time at most.
const MOST_TRIAL_SHARE: f64 = 0.1;
/// The host's rate is known after this long.
const MEASURING_SECONDS: f64 = 0.005;

/// What is known beforehand of the decoded bytes in a job that the device could decode.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Decodable {
    pub most: u64,
    /// By a sample of the stored chunks. Zero where none was taken.
    pub likely: u64,
}

/// Seconds for each decoded byte, which a test puts in place of the clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Injected {
    pub host: f64,
    pub feeding: f64,
    pub device: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Effort {
    bytes: f64,
    seconds: f64,
}

impl Effort {
    fn add(&mut self, bytes: u64, time: Duration, injected: Option<f64>) {
        self.bytes += bytes as f64;
        self.seconds += injected.map_or(time.as_secs_f64(), |per_byte| per_byte * bytes as f64);
    }

    /// Bytes per second.
    fn rate(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.bytes / self.seconds)
    }
}

#[derive(Debug)]
pub(super) struct Balance {
    pub decodable: Decodable,
    threads: f64,
    injected: Option<Injected>,
    /// One thread reading, decoding and reducing.
    host: Effort,
    /// One thread planning, reading and recording for the device.
    feeding: Effort,
    device: Effort,
    batches: u32,
    /// The host's seconds until which the device is left alone.
    paused_until: f64,
    pauses: i32,
}

impl Balance {
    pub fn new(decodable: Decodable, threads: usize, injected: Option<Injected>) -> Self {
        let [host, feeding, mut device] = [Effort::default(); 3];
        // An injected rate is known before any batch has landed, so no test depends on when one does.
        if let Some(costs) = injected {
            device.add(1, Duration::ZERO, Some(costs.device));
        }
        Self {
            decodable,
            paused_until: 0.0,
            pauses: 0,
            threads: threads as f64,
            injected,
            host,
            feeding,
            device,
            batches: 0,
        }
    }

    pub fn did_on_host(&mut self, bytes: u64, time: Duration) {
        self.host.add(bytes, time, self.injected.map(|costs| costs.host));
    }

    pub fn fed(&mut self, bytes: u64, time: Duration) {
        self.feeding.add(bytes, time, self.injected.map(|costs| costs.feeding));
    }

    pub fn waited(&mut self, time: Duration) {
        // The first batch waits for the shaders to compile.
        if self.batches > 1 {
            self.fed(0, time.mul_f64(self.threads));
        }
    }

    pub fn landed(&mut self, Timing { decoded_bytes, host, device }: Timing) {
        if self.is_paused() {
            return;
        }
        self.batches += 1;
        if self.batches > 1 {
            self.fed(0, host);
            self.device.add(decoded_bytes, device, self.injected.map(|costs| costs.device));
        }
    }

    fn host_rate(&self) -> f64 {
        self.host.rate().unwrap_or(0.0) * self.threads
    }

    /// A sparse array may end at any moment. So unless a sample shows a long job, the host works alone for a while first.
    pub fn repays_starting(&self, is_open: bool) -> bool {
        let start = if is_open { WARM_SHARE * OPEN_SECONDS } else { OPEN_SECONDS };
        let is_long = |bytes: u64| (bytes as f64 - self.host.bytes) / self.host_rate() >= 2.0 * start;
        let worked = self.host.seconds / self.threads;
        (worked >= MEASURING_SECONDS && is_long(self.decodable.likely))
            || (worked >= start / 4.0 && is_long(self.decodable.most))
    }

    pub fn is_paused(&self) -> bool {
        self.host.seconds < self.paused_until
    }

    /// Leaves the device alone for a while, and then judges it afresh: what held it back may have passed.
    pub fn pause(&mut self) {
        let trial_seconds = self.device.seconds.max(self.feeding.seconds / self.threads);
        let seconds = (FIRST_PAUSE_SECONDS * 2f64.powi(self.pauses)).max(trial_seconds / MOST_TRIAL_SHARE);
        let paused_until = self.host.seconds + self.threads * seconds;
        let afresh = Self::new(self.decodable, self.threads as usize, self.injected);
        *self = Self { host: self.host, paused_until, pauses: self.pauses + 1, ..afresh };
    }

    pub fn has_a_verdict(&self) -> bool {
        self.batches >= BATCHES_TO_JUDGE
    }

    /// Why the device should be let go, if it should.
    pub fn objection(&self) -> Option<String> {
        let host = self.host.rate()?;
        let feeding = self.feeding.rate()?;
        let device = self.device.rate()?;
        let gb = |rate: f64| format!("{:.2} GB/s", rate / 1e9);
        if !self.has_a_verdict() {
            None
        } else if feeding < host {
            Some(format!("a thread fed the device {}, but decodes {} itself", gb(feeding), gb(host)))
        } else {
            let is_slow = device < LEAST_SHARE * self.host_rate();
            is_slow.then(|| format!("the device did {}, beside the CPU's {}", gb(device), gb(self.host_rate())))
        }
    }

    /// The decoded bytes at which a batch is full.
    pub fn batch_limit(&self) -> usize {
        (self.device.rate().unwrap_or(0.0).max(self.host_rate()) * BATCH_SECONDS) as usize
    }

    /// Whether the device frees a slot sooner than this thread would decode so many bytes.
    pub fn is_worth_waiting(&self, bytes: u64) -> bool {
        // Waiting takes no injected time. Going on would let the real clock decide how many batches land before the end.
        if self.injected.is_some() {
            return true;
        }
        let batch = self.device.bytes / f64::from(self.batches.max(2) - 1);
        self.device.rate().zip(self.host.rate()).is_some_and(|(device, host)| batch / device < bytes as f64 / host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;

    /// Two threads of 1 GB/s each, after one second.
    fn after_a_second(most_bytes: u64) -> Balance {
        let mut balance = Balance::new(Decodable { most: most_bytes, likely: 0 }, 2, None);
        assert!(!balance.repays_starting(true), "nothing is measured yet");
        balance.did_on_host(2 * GB, Duration::from_secs(2));
        balance
    }

    #[test]
    fn a_device_is_started_only_if_enough_is_left() {
        assert!(after_a_second(100 * GB).repays_starting(false));
        assert!(!after_a_second(3 * GB).repays_starting(false));
        assert!(after_a_second(3 * GB).repays_starting(true));
    }

    #[test]
    fn a_sample_that_shows_a_long_job_starts_the_device_at_once() {
        for (likely, starts) in [(100 * GB, true), (GB, false)] {
            let mut balance = Balance::new(Decodable { most: 100 * GB, likely }, 2, None);
            balance.did_on_host(GB / 50, Duration::from_millis(20));
            assert_eq!(balance.repays_starting(false), starts);
        }
    }

    #[test]
    fn a_device_that_was_let_go_is_judged_afresh_after_ever_longer_pauses() {
        let mut balance = after_a_second(100 * GB);
        for seconds in [2, 4, 8] {
            for _ in 0..BATCHES_TO_JUDGE {
                balance.fed(GB / 1000, Duration::from_millis(5));
                balance.landed(Timing { decoded_bytes: GB, host: Duration::ZERO, device: Duration::from_millis(10) });
            }
            assert!(balance.objection().is_some());
            balance.pause();
            for _ in 0..seconds {
                assert!(balance.is_paused());
                balance.did_on_host(GB, Duration::from_secs(1));
            }
            assert!(!balance.is_paused() && balance.objection().is_none());
        }
    }

    #[test]
    fn a_thread_waits_only_for_a_slot_that_is_free_sooner_than_it_would_decode() {
        let mut balance = after_a_second(100 * GB);
        for _ in 0..2 {
            balance.landed(Timing { decoded_bytes: GB, host: Duration::ZERO, device: Duration::from_millis(10) });
        }
        assert!(balance.is_worth_waiting(GB / 50));
        assert!(!balance.is_worth_waiting(GB / 200));
    }

    #[test]
    fn a_device_stays_while_it_yields_more_than_it_takes() {
        for (feeding, device, stays) in [(0.1, 0.05, true), (0.1, 2.0, true), (1.5, 0.05, false), (0.1, 30.0, false)] {
            let mut balance = after_a_second(100 * GB);
            for _ in 0..BATCHES_TO_JUDGE {
                assert_eq!(balance.objection(), None);
                balance.fed(GB, Duration::from_secs_f64(feeding));
                balance.landed(Timing {
                    decoded_bytes: GB,
                    host: Duration::ZERO,
                    device: Duration::from_secs_f64(device),
                });
            }
            assert_eq!(balance.objection().is_none(), stays, "{feeding} s and {device} s for a gigabyte");
        }
    }
}
