//! The host's side of `shaders/decode`: parse streams to records, expand records to bytes, undo filters, check sums, convert.

mod batch;
mod convert;
mod load;
mod passes;
mod rows;
mod verdict;

pub(super) use self::batch::Encoded;
pub(super) use self::convert::Converting;
pub(crate) use self::load::Load;
pub(super) use self::verdict::Decoding;
