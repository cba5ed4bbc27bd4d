//! Finds the data in large chunked arrays.
#![allow(dead_code, unused_imports)]

mod backend;
mod blosc;
mod buffer;
mod cache;
mod cpu;
mod element;
mod error;
mod geometry;
mod gpu;
mod limits;
mod store;
mod work;
mod zarr;

pub use error::Error;
