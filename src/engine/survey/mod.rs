//! A verdict on every stored chunk of some arrays, wherever their cells are. Whatever asks about chunks stands on it.

mod cold;
mod memory;
mod refine;
mod sample;
mod search;
mod steps;
mod stored;
mod subject;
mod surveyor;
mod verdict;

pub(crate) use refine::refine;
pub(crate) use search::holds_cell;
pub(crate) use steps::{AskedSteps, steps_with_valid_cells};
pub(crate) use subject::{Shortcuts, Subject, Survey};
pub(crate) use surveyor::survey;
pub(crate) use verdict::{Finding, Judged, Verdict};
