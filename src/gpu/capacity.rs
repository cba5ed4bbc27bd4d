//! How much memory a device has, which wgpu does not tell.

use super::adapter::AdapterKind;

/// Where the driver cannot be asked. Few cards have less.
const ASSUMED_BYTES: u64 = 4 << 30;

pub(super) fn memory_bytes(device: &wgpu::Device, kind: AdapterKind) -> u64 {
    // Metal lets one buffer take about half of the memory.
    let largest_buffer =
        if device.adapter_info().backend == wgpu::Backend::Metal { device.limits().max_buffer_size } else { 0 };
    largest_heap(device, kind).unwrap_or(ASSUMED_BYTES.max(largest_buffer.saturating_mul(2)))
}

#[cfg(any(windows, target_os = "linux"))]
fn largest_heap(device: &wgpu::Device, kind: AdapterKind) -> Option<u64> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the handles are only asked for their properties, while `device` keeps them alive.
    let properties = unsafe {
        let vulkan = device.as_hal::<wgpu::hal::api::Vulkan>()?;
        vulkan.shared_instance().raw_instance().get_physical_device_memory_properties(vulkan.raw_physical_device())
    };
    // An integrated card works as well in the host's memory.
    let heaps = properties.memory_heaps_as_slice().iter();
    heaps
        .filter(|heap| kind != AdapterKind::Discrete || heap.flags.as_raw() & DEVICE_LOCAL != 0)
        .map(|heap| heap.size)
        .max()
}

#[cfg(not(any(windows, target_os = "linux")))]
fn largest_heap(_: &wgpu::Device, _: AdapterKind) -> Option<u64> {
    None
}
