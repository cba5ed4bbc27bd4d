//! Datasets made of datasets. A view says where each cell of its arrays is, and copies none.

mod attributes;
mod changes;
mod choice;
mod cut;
mod join;
mod markers;
mod open;
mod options;
mod overlay;
mod pyramid;
mod reduce;
mod runs;
mod seam;
mod text;
mod unpack;

pub use self::markers::Missing;
pub(crate) use self::unpack::as_floats;
pub(crate) use cut::cut;
pub(crate) use join::{Addition, Grown, Growth, Unfinished, grow};
pub(crate) use open::{Opened, Request, open_both, open_to_ask, open_to_write};
pub use options::{JoinOptions, Overlap};
pub(crate) use overlay::Overlay;
pub(crate) use reduce::{Computed, Halving, levels, reduce};
pub use reduce::{Over, Resampling};
pub(crate) use seam::across_the_seam;
