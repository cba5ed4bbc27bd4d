//! Finding and choosing adapters.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use itertools::Itertools;
use serde::Serialize;

use crate::error::{Result, bail};

/// A GPU, or a program that stands in for one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Adapter {
    /// The name that its driver gives it.
    pub name: String,
    /// Whether it is hardware, and of what sort.
    pub kind: AdapterKind,
    /// `vulkan`, `metal` or `dx12`.
    pub api: String,
    /// The name and version of its driver.
    pub driver: String,
}

/// The sorts of [`Adapter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AdapterKind {
    // In order of preference.
    /// A card with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A virtual or unknown device.
    Other,
    /// A program on the CPU. It shows correctness only, and `auto` never takes it.
    Software,
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<wgpu::AdapterInfo> for Adapter {
    fn from(info: wgpu::AdapterInfo) -> Self {
        let kind = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
            wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => AdapterKind::Other,
            wgpu::DeviceType::Cpu => AdapterKind::Software,
        };
        let driver = format!("{} {}", info.driver, info.driver_info).trim().to_owned();
        Self { name: info.name, kind, api: info.backend.to_string(), driver }
    }
}

/// The adapters of this machine, best first. The list is empty where there is no driver.
pub fn adapters() -> Vec<Adapter> {
    discover().into_iter().map(|(adapter, _)| adapter).collect()
}

static HAS_LOADED_DRIVERS: AtomicBool = AtomicBool::new(false);

/// Whether this process has looked for adapters.
pub fn has_loaded_drivers() -> bool {
    HAS_LOADED_DRIVERS.load(Relaxed)
}

fn discover() -> Vec<(Adapter, wgpu::Adapter)> {
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Vec::new();
    }
    HAS_LOADED_DRIVERS.store(true, Relaxed);
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    found
        .into_iter()
        .map(|handle| (Adapter::from(handle.get_info()), handle))
        .sorted_by_key(|(adapter, _)| adapter.kind as u8)
        .collect()
}

/// The best adapter, or the one that `wanted` names by its number in [`adapters`] or by a part of its name.
pub(super) fn choose(wanted: Option<&str>) -> Result<(Adapter, wgpu::Adapter)> {
    let mut found = discover();
    if found.is_empty() {
        bail!(Gpu, "no GPU adapter was found: install a Vulkan, Metal or DirectX 12 driver, or use the cpu backend");
    }
    let Some(wanted) = wanted else { return Ok(found.remove(0)) };
    let position = match wanted.parse::<usize>() {
        Ok(number) if number < found.len() => Some(number),
        // Short numbers would match by accident, while "4090" is a name.
        Ok(..100) => None,
        _ => found.iter().position(|(adapter, _)| adapter.name.to_lowercase().contains(&wanted.to_lowercase())),
    };
    match position {
        Some(position) => Ok(found.remove(position)),
        None => {
            let names = found.iter().enumerate().map(|(number, (adapter, _))| format!("{number} ({})", adapter.name));
            bail!(Gpu, "no adapter matches {wanted:?}; the adapters are {}", names.format(", "))
        }
    }
}
