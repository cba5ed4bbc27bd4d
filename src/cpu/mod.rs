//! The reference backend: vector instructions chosen at run time. Callers bring the threads.

mod answer;
mod compare;
mod copy;
mod count;
mod digest;
mod fold;
mod moments;
mod nearness;
mod portions;
mod reduce;

pub(crate) use answer::answer;
pub(crate) use compare::compare;
pub(crate) use copy::{SharedTarget, copy, merge, overlay};
pub(crate) use fold::{KeyLists, fold, fold_planes, list_keys};
pub(crate) use reduce::reduce;
