//! The Rust tests of the public API and the command, in one binary because each binary links wgpu.
//!
//! Property tests are seeded. `CHUNKSCAN_CASES=n` runs n times as many cases, which is how to fuzz for longer.

mod command;
mod decode;
mod epoch;
mod fuzz;
mod geometry;
#[cfg(feature = "remote")]
mod guest;
mod join;
mod layers;
#[cfg(feature = "remote")]
mod locations;
mod open;
mod pipeline;
mod proxy;
mod prune;
mod questions;
mod reduce;
mod reductions;
mod repack;
mod resident;
mod retile;
mod scan;
mod support;
