//! The wgpu backend. It knows bytes and geometry, not Zarr.

mod adapter;
mod commands;
mod copy;
mod decode;
mod device;
mod kernel;
mod memory;
mod reduce;
mod table;
mod uploads;

pub use adapter::{Adapter, AdapterKind, adapters};
use commands::Commands;
pub(crate) use device::Gpu;
pub use device::Tuning;
pub(crate) use memory::Memory;
pub(crate) use uploads::{Reduced, Uploads};
