//! Finds the data in large chunked arrays.
#![allow(dead_code, unused_imports)]

mod backend;
mod buffer;
mod cache;
mod cpu;
mod element;
mod error;
mod geometry;
mod gpu;
mod limits;
mod work;

pub use error::Error;
