//! The wgpu backend. It knows bytes and geometry, not Zarr.

mod adapter;
mod answer;
mod capacity;
mod clock;
mod commands;
mod compare;
mod copy;
mod count;
mod decode;
mod device;
mod digest;
mod feeder;
mod fold;
mod kernel;
mod memory;
mod moments;
mod nearness;
mod pass;
mod pipelines;
mod reduce;
mod steps;
mod table;
mod transfer;
mod tuning;
mod vector_pass;

#[cfg(feature = "cli")]
pub use adapter::has_loaded_drivers;
pub use adapter::{Adapter, AdapterKind, adapters};
pub(crate) use answer::bytes_per_step;
pub(crate) use compare::Compare;
pub(crate) use copy::Place;
pub(crate) use decode::Load;
#[cfg(feature = "cli")]
pub(crate) use device::Account;
pub(crate) use device::Gpu;
pub(crate) use feeder::{Delivery, Feeder, IdleFeeders, Inbox, Input, Order, Task, Timing};
#[cfg(feature = "cli")]
pub use kernel::{KernelSource, usual_kernels};
pub(crate) use memory::DeviceBytes;
pub use tuning::Tuning;
