//! The wgpu backend. It knows bytes and geometry, not Zarr.

mod adapter;
mod bytes;
mod commands;
mod compare;
mod copy;
mod decode;
mod device;
mod kernel;
mod operands;
mod pipeline;
mod reduce;
mod steps;
mod table;

pub use adapter::{Adapter, AdapterKind, adapters};
pub(crate) use bytes::DeviceBytes;
use commands::Commands;
pub(crate) use decode::Load;
pub(crate) use device::Gpu;
pub use device::Tuning;
pub(crate) use operands::Operand;
pub(crate) use pipeline::{Pipeline, Reduced, Timing};
pub(crate) use steps::STEP_RECORD_BYTES;
