//! The reference backend: vector instructions chosen at run time. Callers bring the threads.

mod copy;
mod reduce;

pub(crate) use copy::{copy, overlay};
pub(crate) use reduce::reduce;
