//! Cell types, the emptiness rule, and what a reduction finds. No I/O.

mod data_type;
mod rule;
mod scalar;

mod steps;
mod summary;

pub(crate) use data_type::{Bits, Class, new_cells, require_element};
pub use data_type::{DataType, Element};
pub use rule::EmptyRule;
pub(crate) use rule::{Judge, Masking, exact_bits};
pub use scalar::Scalar;

pub(crate) use steps::{Step, Steps};
pub use summary::Depth;
pub(crate) use summary::{Difference, Measures, Question, Summary};
