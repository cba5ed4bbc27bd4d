//! The host's side of `shaders/decode`: parse streams to records, expand records to bytes, undo filters, check sums.

mod batch;
mod load;
mod passes;
mod rows;
mod verdict;

pub(super) use self::batch::Encoded;
pub(crate) use self::load::Load;
pub(super) use self::verdict::Decoding;
