//! Timing a submission and each of its kernels by the device's own timestamps.

use std::collections::BTreeMap;

/// The largest set that WebGPU allows. Passes beyond it count toward the whole alone.
const MOST_STAMPS: u32 = 4096;
const START: u32 = 0;
const END: u32 = 1;

/// The device's time, in nanoseconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeviceTime {
    pub busy: u64,
    pub by_kernel: BTreeMap<&'static str, u64>,
}

impl DeviceTime {
    /// `None` on a device without timestamps.
    pub fn busy_seconds(&self) -> Option<f64> {
        (self.busy > 0).then(|| self.busy as f64 / 1e9)
    }
}

/// The stamps of one submission: a pair for the whole, and then a pair for each pass.
pub(super) struct Clock {
    stamps: wgpu::QuerySet,
    kernels: Vec<&'static str>,
}

impl Clock {
    pub fn start(device: &wgpu::Device, encoder: &mut wgpu::CommandEncoder) -> Self {
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: MOST_STAMPS };
        let clock = Self { stamps: device.create_query_set(&descriptor), kernels: Vec::new() };
        clock.stamp(encoder, START);
        clock
    }

    fn stamp(&self, encoder: &mut wgpu::CommandEncoder, index: u32) {
        let writes = wgpu::ComputePassTimestampWrites {
            query_set: &self.stamps,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(index),
        };
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(writes) });
    }

    fn count(&self) -> u32 {
        2 + 2 * self.kernels.len() as u32
    }

    pub fn bytes(&self) -> u64 {
        8 * u64::from(self.count())
    }

    pub fn time_pass(&mut self, kernel: &'static str) -> Option<wgpu::ComputePassTimestampWrites<'_>> {
        let first = self.count();
        if first == MOST_STAMPS {
            return None;
        }
        self.kernels.push(kernel);
        Some(wgpu::ComputePassTimestampWrites {
            query_set: &self.stamps,
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        })
    }

    /// Has the device write [`Self::bytes`] to `target`.
    pub fn stop(&self, encoder: &mut wgpu::CommandEncoder, target: &wgpu::Buffer) {
        self.stamp(encoder, END);
        encoder.resolve_query_set(&self.stamps, 0..self.count(), target, 0);
    }

    pub fn add_to(&self, time: &mut DeviceTime, written: &[u8], tick_nanoseconds: f32) {
        let ticks: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(written);
        let nanoseconds =
            |[start, end]: [u64; 2]| (end.saturating_sub(start) as f64 * f64::from(tick_nanoseconds)) as u64;
        time.busy += nanoseconds(ticks[0]);
        for (&kernel, &pair) in self.kernels.iter().zip(&ticks[1..]) {
            *time.by_kernel.entry(kernel).or_default() += nanoseconds(pair);
        }
    }
}
