//! The reference backend: vector instructions chosen at run time. Callers bring the threads.

mod copy;
mod reduce;

pub(crate) use copy::{copy, merge, overlay};
pub(crate) use reduce::reduce;
