//! How work is laid out on a kind of adapter.

use wgpu::Features;

use super::adapter::AdapterKind;

/// The choices that only measurement can settle, and the limits that tests shrink.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Invocations in a workgroup of the reduce and copy kernels. From 16 to 512.
    pub workgroup_size: u32,
    /// Invocations that parse a deflate stream together. From 16 to 256.
    pub inflate_lanes: u32,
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
    /// The most steps of one lane in a batch. A chunk that would take more is decoded by the host.
    pub longest_chain: usize,
    /// The most boxes in one dispatch.
    pub walks_per_dispatch: usize,
    /// The most workgroups along one dimension of a dispatch.
    pub groups_per_dimension: u32,
    /// The loop passes that a decoder takes in one dispatch.
    pub decode_steps: u32,
    /// A replacement in every shader's text, to show that checks notice a wrong kernel.
    #[cfg(test)]
    pub sabotage: Option<(&'static str, &'static str)>,
    /// Larger batches run out of memory.
    #[cfg(test)]
    pub most_slot_bytes: u64,
}

/// The slots and all that a batch works in take up to this many times its upload.
pub(super) const MEMORY_PER_BATCH_BYTE: u64 = 21;

/// As much as keeps chunkscan to a third of the device's memory.
fn batch_bytes_within(memory_bytes: u64) -> u64 {
    1 << (memory_bytes / 3 / MEMORY_PER_BATCH_BYTE).clamp(1 << 20, 128 << 20).ilog2()
}

impl Tuning {
    pub(super) fn for_adapter(kind: AdapterKind, memory_bytes: u64) -> Self {
        let software = kind == AdapterKind::Software;
        Self {
            workgroup_size: if software { 64 } else { 256 },
            inflate_lanes: 256,
            subgroups: true,
            coherent: true,
            direct_upload: matches!(kind, AdapterKind::Integrated | AdapterKind::Software),
            decodes: true,
            timestamps: false,
            // Offsets within a window then fit in 32 bits with room to spare.
            window_bytes: 1 << 30,
            batch_bytes: if software { 16 << 20 } else { batch_bytes_within(memory_bytes) },
            // A software adapter has no watchdog, and is there to check the kernels.
            longest_chain: if software { usize::MAX } else { 50_000 },
            walks_per_dispatch: 1 << 16,
            groups_per_dimension: u32::MAX,
            // Mesa's software driver silently gives up after 65,535 loop passes. A card only has a watchdog of seconds.
            decode_steps: if matches!(kind, AdapterKind::Discrete | AdapterKind::Integrated) {
                1 << 19
            } else {
                1 << 15
            },
            #[cfg(test)]
            sabotage: None,
            #[cfg(test)]
            most_slot_bytes: u64::MAX,
        }
    }

    pub(super) fn within(mut self, device: &wgpu::Device) -> Self {
        let limits = device.limits();
        let features = device.features();
        let invocations = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        // With more, a workgroup's exact sums could overflow.
        self.workgroup_size = self.workgroup_size.min(invocations).min(512);
        self.inflate_lanes = self.inflate_lanes.min(invocations);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_goes_by_the_memory_of_the_card_whatever_its_kind() {
        for kind in [AdapterKind::Discrete, AdapterKind::Integrated] {
            let mebibytes = |gibibytes: u64| Tuning::for_adapter(kind, gibibytes << 30).batch_bytes >> 20;
            assert_eq!([1, 2, 6, 8, 80].map(mebibytes), [16, 32, 64, 128, 128]);
        }
    }
}
