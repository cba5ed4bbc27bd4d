//! Cells in the caller's memory, with their Rust type and their strides out of the way.

use ndarray::{ArrayView, ArrayViewD, ArrayViewMutD, Dimension, Slice};

use crate::element::{DataType, Element};
use crate::error::{Result, bail};
use crate::geometry::{Region, Strided};

/// Copies a region's cells out in C order.
type Gather<'a> = Box<dyn Fn(&Region) -> Result<Box<dyn AsRef<[u8]>>> + Send + Sync + 'a>;

enum Source<'a> {
    /// One stretch of memory, in any order of axes and directions.
    Contiguous(&'a [u8], Strided),
    /// Gaps between the cells may be borrowed by someone else, so no slice can span them.
    Scattered(Gather<'a>),
}

pub(crate) struct HostCells<'a> {
    pub data_type: DataType,
    pub shape: Vec<u64>,
    /// Whether it shows the same memory at several positions, and so can be larger than any memory.
    pub is_broadcast: bool,
    source: Source<'a>,
}

impl<'a> HostCells<'a> {
    pub fn new<T: Element, D: Dimension>(view: ArrayView<'a, T, D>) -> Self {
        let view: ArrayViewD<'a, T> = view.into_dyn();
        let shape: Vec<u64> = view.shape().iter().map(|&length| length as u64).collect();
        if let Some(cells) = view.to_slice_memory_order() {
            let strides = view.strides().to_vec();
            let offset = view
                .shape()
                .iter()
                .zip(&strides)
                .map(|(length, stride)| length.saturating_sub(1) * stride.min(&0).unsigned_abs())
                .sum();
            return Self::contiguous(T::DATA_TYPE, bytemuck::cast_slice(cells), Strided { offset, shape, strides });
        }
        let span = view
            .shape()
            .iter()
            .zip(view.strides())
            .map(|(length, stride)| length.saturating_sub(1) * stride.unsigned_abs());
        let is_broadcast = span.sum::<usize>() + 1 < view.len();
        let gather = move |region: &Region| {
            let part = view.slice_each_axis(|axis| {
                let range = &region.ranges()[axis.axis.index()];
                Slice::from(range.start as usize..range.end as usize)
            });
            let mut cells = crate::buffer::zeroed::<T>(part.len())?;
            if let Ok(mut dense) = ArrayViewMutD::from_shape(part.raw_dim(), &mut cells) {
                dense.assign(&part);
            }
            Ok(Box::new(Gathered(cells)) as Box<dyn AsRef<[u8]>>)
        };
        Self { data_type: T::DATA_TYPE, shape, is_broadcast, source: Source::Scattered(Box::new(gather)) }
    }

    pub fn contiguous(data_type: DataType, bytes: &'a [u8], cells: Strided) -> Self {
        Self { data_type, shape: cells.shape.clone(), is_broadcast: false, source: Source::Contiguous(bytes, cells) }
    }

    /// The same bytes as cells of another type.
    pub fn read_as(self, data_type: DataType) -> Result<Self> {
        if data_type.size() != self.data_type.size() {
            bail!(InvalidArgument, "{} cells cannot be read as {data_type}", self.data_type);
        }
        Ok(Self { data_type, ..self })
    }

    /// Shows the cells of `region` to `visit`: in place if they are contiguous, and otherwise as a copy.
    pub fn with_region<R>(&self, region: &Region, visit: impl FnOnce(&[u8], &Strided) -> Result<R>) -> Result<R> {
        match &self.source {
            Source::Contiguous(bytes, cells) => visit(bytes, &cells.window(region)),
            Source::Scattered(gather) => visit((*gather(region)?).as_ref(), &Strided::dense(&region.shape())),
        }
    }
}

struct Gathered<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Gathered<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}
