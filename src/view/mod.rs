//! Datasets made of datasets. A view says where each cell of its arrays is, and copies none.

mod attributes;
mod changes;
mod choice;
mod cut;
mod join;
mod overlay;
mod pyramid;
mod text;

pub(crate) use choice::open_chosen;
pub(crate) use cut::cut;
pub(crate) use join::Inputs;
pub(crate) use overlay::Overlay;
