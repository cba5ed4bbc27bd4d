//! Finds the data in large chunked arrays.
#![allow(dead_code, unused_imports)]

mod buffer;
mod cache;
mod element;
mod error;
mod geometry;
mod limits;
mod work;

pub use error::Error;
