//! Copying the parts of an array into other chunks, and dropping those that are empty.
//!
//! The output is made one *tile* of chunks at a time. A *task* is the tiles that go to one sink, and tasks are independent.
//! A *layer* is parts that lie side by side. One whose chunks cut across many tiles is first *staged*: sorted into the
//! tiles through temporary files.

mod assemble;
mod feed;
mod job;
mod layer;
mod run;
mod schedule;
mod spill;
mod stage;
mod tiling;

pub(crate) use job::{DEFAULT_MAX_MEM, Retile, Sink};
