//! The reference backend: vector instructions chosen at run time. Callers bring the threads.

mod compare;
mod copy;
mod reduce;

pub(crate) use compare::compare;
pub(crate) use copy::{copy, merge, overlay};
pub(crate) use reduce::reduce;
