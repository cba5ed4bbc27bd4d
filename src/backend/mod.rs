//! Deciding between the CPU and the device, and what a job needs to give its work to either.

mod auto;
mod balancer;
mod canvas;
mod choice;
mod offload;

pub(crate) use auto::Decodable;
#[cfg(test)]
pub(crate) use auto::Injected;
pub(crate) use balancer::Balancer;
pub(crate) use canvas::Canvas;
pub use choice::Backend;
pub(crate) use choice::Backends;
pub(crate) use offload::{Admission, Offload};
