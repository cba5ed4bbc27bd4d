//! Operations on NumPy arrays, in place. Python passes them as unsigned integers or complex128, with their real type by name.

use chunkscan::internal::{self, Cells, Outcome};
use chunkscan::{BlockLayout, DataType, Grid, RepackOptions, Result};
use numpy::{Complex64, PyReadonlyArray1, PyReadonlyArrayDyn, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::{Call, Report, exception, interruptible};

/// An array with any strides, by the width of its cells.
#[derive(FromPyObject)]
enum Words<'py> {
    One(PyReadonlyArrayDyn<'py, u8>),
    Two(PyReadonlyArrayDyn<'py, u16>),
    Four(PyReadonlyArrayDyn<'py, u32>),
    Eight(PyReadonlyArrayDyn<'py, u64>),
    Sixteen(PyReadonlyArrayDyn<'py, Complex64>),
}

impl Words<'_> {
    fn as_cells(&self, dtype: &str) -> Result<Cells<'_>> {
        let data_type = dtype.parse()?;
        match self {
            Self::One(array) => Cells::new(array.as_array(), data_type),
            Self::Two(array) => Cells::new(array.as_array(), data_type),
            Self::Four(array) => Cells::new(array.as_array(), data_type),
            Self::Eight(array) => Cells::new(array.as_array(), data_type),
            Self::Sixteen(array) => Cells::new(array.as_array(), data_type),
        }
    }
}

#[derive(FromPyObject)]
enum Chunks {
    Regular(Vec<u64>),
    Irregular(Vec<Vec<u64>>),
}

/// The shape of the array, of its chunks and of their blocks.
type Shapes = [Vec<u64>; 3];

fn layout([shape, chunks, blocks]: &Shapes) -> PyResult<BlockLayout> {
    BlockLayout::new(shape, chunks, blocks).map_err(exception)
}

fn parsed<T: std::str::FromStr<Err = chunkscan::Error>>(text: Option<&str>) -> PyResult<Option<T>> {
    text.map(str::parse).transpose().map_err(exception)
}

/// A backend and its threads, kept between calls.
#[pyclass(frozen, module = "chunkscan._native")]
pub struct Scanner(pub chunkscan::Scanner);

#[pymethods]
impl Scanner {
    #[new]
    fn new(py: Python<'_>, backend: &str, adapter: Option<&str>) -> PyResult<Self> {
        let backend = backend.parse().map_err(exception)?;
        let open = || match adapter {
            Some(adapter) => chunkscan::Scanner::on_adapter(backend, adapter),
            None => chunkscan::Scanner::new(backend),
        };
        py.detach(open).map(Self).map_err(exception)
    }

    /// On the same device.
    fn with_threads(&self, threads: usize) -> Self {
        Self(self.0.clone().with_threads(threads))
    }

    fn scan(&self, py: Python<'_>, words: Words<'_>, dtype: &str, chunks: Chunks, call: Call<'_>) -> PyResult<Report> {
        let options = call.scan_options()?;
        let grid = match chunks {
            Chunks::Regular(shape) => Grid::regular(shape),
            Chunks::Irregular(edges) => Grid::irregular(edges),
        };
        let cells = words.as_cells(dtype).map_err(exception)?;
        let report = interruptible(py, None, |hooks, _| cells.scan(&self.0, &grid, &options.hooks(hooks)));
        report.map(|report| Report(Outcome::Scan(report)))
    }

    /// Checks the shapes, and returns the number of chunks and of blocks in each.
    #[staticmethod]
    fn count_blocks(shapes: Shapes) -> PyResult<(u64, u64)> {
        layout(&shapes).map(|layout| (layout.chunks(), layout.blocks_per_chunk()))
    }

    /// Fills `target`, and returns one byte per block, 1 where it is empty, if there is a rule.
    #[pyo3(signature = (words, dtype, shapes, target, *, pad, empty))]
    #[expect(clippy::too_many_arguments)]
    fn repack(
        &self,
        py: Python<'_>,
        words: Words<'_>,
        dtype: &str,
        shapes: Shapes,
        mut target: PyReadwriteArray1<'_, u8>,
        pad: Option<&str>,
        empty: Option<&str>,
    ) -> PyResult<Option<Vec<u8>>> {
        let mut options = RepackOptions::default();
        options.pad = parsed(pad)?;
        options.empty = parsed(empty)?;
        let cells = words.as_cells(dtype).map_err(exception)?;
        let layout = layout(&shapes)?;
        let target = target.as_slice_mut()?;
        let flags = py.detach(|| cells.repack_into(&self.0, &layout, &options, target)).map_err(exception)?;
        Ok(flags.map(|flags| flags.into_iter().map(u8::from).collect()))
    }

    fn unpack(
        &self,
        py: Python<'_>,
        blocks: PyReadonlyArray1<'_, u8>,
        dtype: &str,
        shapes: Shapes,
        mut target: PyReadwriteArray1<'_, u8>,
    ) -> PyResult<()> {
        let data_type = dtype.parse::<DataType>().map_err(exception)?;
        let layout = layout(&shapes)?;
        let blocks = blocks.as_slice()?;
        let target = target.as_slice_mut()?;
        py.detach(|| internal::unpack_into(&self.0, data_type, blocks, &layout, target)).map_err(exception)
    }
}
