//! Datasets one after another along a dimension.

mod arrays;
mod constants;
mod inputs;
mod limits;
mod text;
mod times;
mod warnings;

pub(crate) use inputs::Inputs;
