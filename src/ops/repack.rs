//! Repacking an array in memory into padded blocks, and back.

use ndarray::{ArrayD, ArrayView, Dimension};
use rayon::prelude::*;

use super::Scanner;
use crate::cpu;
use crate::element::{Bits, DataType, Element, EmptyRule, Judge, Masking, Measures, Scalar, exact_bits, new_cells};
use crate::engine::host_cells::HostCells;
use crate::engine::job::{Hooks, Job};
use crate::error::{Result, bail, error};
use crate::geometry::{Atlas, BlockLayout, Region, Strided, slabs};
use crate::setters::setters;

/// One thread's share of the output is at least about this long.
const TASK_BYTES: usize = 256 << 10;

/// How to repack.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RepackOptions {
    /// The value of the padding. Without one it is zero.
    pub pad: Option<Scalar>,
    /// Reverses the axes of the source first, for data indexed x, y, z with x fastest. The layout is of the result.
    pub fastest_first: bool,
    /// With a rule, the emptiness of each block is found too. Padding has no part in it. [`EmptyRule::Fill`] is refused.
    pub empty: Option<EmptyRule>,
}

setters!(RepackOptions { pad: some(impl Into<Scalar>), fastest_first: (bool), empty: some(EmptyRule) });

impl RepackOptions {
    /// The padding and the judge for cells of this type and shape, which must be the layout's.
    pub(super) fn resolve(
        &self,
        data_type: DataType,
        shape: &[u64],
        layout: &BlockLayout,
    ) -> Result<(Bits, Option<Judge>)> {
        layout.require_shape(shape)?;
        if self.empty == Some(EmptyRule::Fill) {
            bail!(InvalidArgument, "an array in memory has no fill value, so give the missing value as the rule");
        }
        let pad = self.pad.map_or(Ok(0), |value| exact_bits(value, data_type))?;
        Ok((pad, self.empty.map(|rule| Masking::plain(data_type, None).judge(rule)).transpose()?))
    }
}

/// An array in a [`BlockLayout`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Blocks<T> {
    /// Every block of every chunk in turn, padding included.
    pub cells: Vec<T>,
    /// For each block in the same order, whether it has no valid cell, if [`RepackOptions::empty`] asked.
    pub empty: Option<Vec<bool>>,
}

impl Scanner {
    /// Copies an array with any strides into padded blocks.
    ///
    /// ```
    /// use chunkscan::{Backend, BlockLayout, RepackOptions, Scanner, ndarray::Array2};
    ///
    /// let array = Array2::from_shape_fn((10, 7), |(row, column)| (7 * row + column) as u8);
    /// let layout = BlockLayout::new(&[10, 7], &[6, 5], &[4, 3])?;
    /// let scanner = Scanner::new(Backend::Auto)?;
    /// let blocks = scanner.repack(array.view(), &layout, &RepackOptions::default())?;
    /// assert_eq!(blocks.cells[12..24], [3, 4, 0, 10, 11, 0, 17, 18, 0, 24, 25, 0]);
    /// assert_eq!(scanner.unpack(&blocks.cells, &layout)?, array.into_dyn());
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape is not the layout's, the type cannot hold the padding, memory runs out or the device fails.
    #[tracing::instrument(skip_all)]
    pub fn repack<T: Element, D: Dimension>(
        &self,
        view: ArrayView<'_, T, D>,
        layout: &BlockLayout,
        options: &RepackOptions,
    ) -> Result<Blocks<T>> {
        let source = HostCells::new(if options.fastest_first { view.reversed_axes() } else { view });
        let (cells, empty) = new_cells(layout.bytes(size_of::<T>())? / size_of::<T>(), |target| {
            self.repack_cells(&source, layout, options, target)
        })?;
        Ok(Blocks { cells, empty })
    }

    /// Undoes [`Self::repack`], leaving the padding out. For data that is indexed fastest first, reverse the result's axes.
    ///
    /// # Errors
    /// If `cells` does not have the layout's length, memory runs out or the device fails.
    #[tracing::instrument(skip_all)]
    pub fn unpack<T: Element>(&self, cells: &[T], layout: &BlockLayout) -> Result<ArrayD<T>> {
        require_length("blocks", size_of_val(cells), layout.bytes(size_of::<T>())?)?;
        new_array(layout.shape(), |target| self.unpack_bytes(T::DATA_TYPE, bytemuck::cast_slice(cells), layout, target))
    }

    /// Writes every byte of `target`, and returns the emptiness of the blocks. The source's axes are in the layout's order.
    pub(crate) fn repack_cells(
        &self,
        source: &HostCells<'_>,
        layout: &BlockLayout,
        options: &RepackOptions,
        target: &mut [u8],
    ) -> Result<Option<Vec<bool>>> {
        let (pad, judge) = options.resolve(source.data_type, &source.shape, layout)?;
        require_length("blocks", target.len(), layout.bytes(source.data_type.size())?)?;
        if target.is_empty() {
            return Ok(judge.map(|_| Vec::new()));
        }
        if self.backends.copier().is_some() {
            let blocks = self
                .upload_cells(source)?
                .repack(layout, &RepackOptions { fastest_first: false, ..options.clone() })?;
            blocks.read_bytes(target)?;
            return Ok(blocks.into_empty());
        }
        let cell_bytes = source.data_type.size();
        let (placement, bands) = layout.bands((TASK_BYTES / cell_bytes) as u64);
        let pad = source.data_type.bytes_of(pad);
        let band_bytes = placement.cells() * cell_bytes;
        Job::new(self, &Hooks::default()).on_threads(|| {
            target.par_chunks_mut(band_bytes).with_min_len(TASK_BYTES / band_bytes).enumerate().try_for_each(
                |(number, target)| {
                    let region = layout.band_region(number as u64, bands);
                    let atlas = Atlas::single(region.clone(), placement.clone());
                    if !region.is_empty() {
                        source.with_region(&region, |bytes, cells| {
                            cpu::copy(cell_bytes, bytes, &atlas.placing(cells, &region), target);
                            Ok(())
                        })?;
                    }
                    cpu::copy(cell_bytes, &pad, &atlas.padding(), target);
                    Result::<_>::Ok(())
                },
            )?;
            judge.map(|judge| empty_blocks(source, layout, &judge)).transpose()
        })
    }

    pub(crate) fn unpack_bytes(
        &self,
        data_type: DataType,
        blocks: &[u8],
        layout: &BlockLayout,
        target: &mut [u8],
    ) -> Result<()> {
        require_length("blocks", blocks.len(), layout.bytes(data_type.size())?)?;
        require_length("cells", target.len(), layout.grid().cells() as usize * data_type.size())?;
        if self.backends.copier().is_some() {
            return self
                .upload_blocks(data_type, blocks, layout)?
                .unpack()?
                .read_bytes(&Region::whole(layout.shape()), target);
        }
        let cell_bytes = data_type.size();
        let grid = layout.grid();
        let mut rest = target;
        let tasks: Vec<_> = slabs(layout.shape(), (16 * TASK_BYTES / cell_bytes) as u64)
            .filter_map(|slab| Some((rest.split_off_mut(..slab.cells() as usize * cell_bytes)?, slab)))
            .collect();
        Job::new(self, &Hooks::default()).on_threads(|| {
            tasks.into_par_iter().for_each(|(target, slab)| {
                let dense = Strided::dense(&slab.shape());
                for chunk in grid.touching(&slab).indices().map(|index| grid.number(&index)) {
                    cpu::copy(
                        cell_bytes,
                        blocks,
                        &Atlas::of_chunks(layout, chunk..chunk + 1).taking(&dense, &slab),
                        target,
                    );
                }
            });
            Ok(())
        })
    }
}

fn require_length(what: &str, bytes: usize, expected: usize) -> Result<()> {
    if bytes != expected {
        bail!(InvalidArgument, "the {what} have {bytes} bytes, but the layout needs {expected}");
    }
    Ok(())
}

fn empty_blocks(source: &HostCells<'_>, layout: &BlockLayout, judge: &Judge) -> Result<Vec<bool>> {
    let per_chunk = layout.blocks_per_chunk();
    let is_empty = |number: u64| match layout.block_region(number / per_chunk, number % per_chunk)? {
        Some(region) => {
            source.with_region(&region, |bytes, cells| Ok(!cpu::reduce(bytes, cells, judge, Measures::FLAGS).has_data))
        }
        None => Ok(true),
    };
    (0..layout.chunks() * per_chunk).into_par_iter().map(is_empty).collect()
}

/// A new array in C order, whose bytes `write` fills in.
pub(super) fn new_array<T: Element>(shape: &[u64], write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<ArrayD<T>> {
    let (cells, ()) = new_cells(Region::whole(shape).cells() as usize, write)?;
    let shape: Vec<usize> = shape.iter().map(|&length| length as usize).collect();
    ArrayD::from_shape_vec(shape, cells).map_err(|cause| error!(Limit, "the shape is past ndarray's limit: {cause}"))
}
