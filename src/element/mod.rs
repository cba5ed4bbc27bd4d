//! Cell types, the emptiness rule, and what a reduction finds. No I/O.

mod bracket;
mod conversion;
mod counting;
mod data_type;
mod difference;
mod digest;
mod exact;
mod moments;
mod planes;
mod question;
mod results;
mod rule;
mod scalar;
mod statistic;
mod steps;
mod summary;
mod tolerance;

pub(crate) use conversion::{Conversion, Forbidden, Values};
pub(crate) use counting::{Bins, Counting, Stretch};
pub(crate) use data_type::{Bits, Class, FloatForm, new_cells, require_element};
pub use data_type::{DataType, Element};
pub(crate) use difference::{Difference, Equality, Sameness};
pub(crate) use digest::{BoxKeys, Digest, Digesting, keys};
pub(crate) use moments::{Moments, Spread};
pub(crate) use planes::{Addition, Planes, Scheme, Term};
pub(crate) use question::Question;
pub(crate) use results::{Form, Outcome, Totals};
pub use rule::EmptyRule;
pub(crate) use rule::{BACKGROUND, Judge, Masking, exact_bits};
pub use scalar::Scalar;
pub(crate) use statistic::Between;
pub use statistic::Statistic;
pub(crate) use steps::{Step, Steps};
pub use summary::Depth;
pub(crate) use summary::{Measures, Summary};
pub(crate) use tolerance::{Errors, Gap, Physical, Tolerance};
