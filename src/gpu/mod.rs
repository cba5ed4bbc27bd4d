//! The wgpu backend. It knows bytes and geometry, not Zarr.

mod adapter;
mod clock;
mod commands;
mod compare;
mod copy;
mod decode;
mod device;
mod feeder;
mod kernel;
mod memory;
mod pass;
mod pipelines;
mod reduce;
mod steps;
mod table;
mod transfer;
mod tuning;

pub use adapter::{Adapter, AdapterKind, adapters};
pub(crate) use compare::Compare;
pub(crate) use copy::Place;
pub(crate) use decode::Load;
#[cfg(feature = "cli")]
pub(crate) use device::Account;
pub(crate) use device::Gpu;
pub(crate) use feeder::{Delivery, Feeder, Inbox, Input, Order, Task, Timing};
pub(crate) use memory::DeviceBytes;
pub(crate) use steps::STEP_RECORD_BYTES;
pub use tuning::Tuning;
