//! The host's side of `shaders/shared/vectors.wgsl`.

use super::commands::Commands;
use super::device::Purpose;
use super::kernel::Kernel;
use super::memory::{DeviceBytes, Window};
use super::table::{Origin, Parameters, Table, Tables, cut};
use crate::geometry::{CopyAxis, Strided};

/// Adds the walks of a box whose last axis is contiguous.
pub(super) fn add_rows(
    tables: &mut Tables<Origin>,
    memory: &DeviceBytes,
    cell_bytes: usize,
    owner: usize,
    rows: &Strided,
) {
    let axes = rows.shape.iter().zip(&rows.strides);
    let mut axes: Vec<_> = axes.map(|(&length, &from)| CopyAxis { length: length as usize, from, to: 0 }).collect();
    cut(rows.offset, 0, &mut axes, [memory.window_bytes as usize / cell_bytes; 2], &mut |cut| {
        let walk = cut.walk.in_units(16 / cell_bytes as u32, cut.walk.input, cut.walk.input_strides);
        tables.push(cut.windows, walk, Origin::new(owner, &cut));
    });
}

/// Where no box is to be found, contiguous axes can be one, and short rows then waste no loads.
pub(super) fn longest_rows(view: &Strided) -> Strided {
    let rows = view.rows().0;
    crate::geometry::Transfer::between(&rows, &rows).target().rows().0
}

impl Commands<'_> {
    /// `others` are the kernel's bindings from 4 on.
    pub(super) fn dispatch_vectors(
        &mut self,
        kernel: Kernel,
        mut parameters: Parameters,
        table: &Table<Origin>,
        words: &Window,
        others: &[&Window],
    ) {
        parameters.whole_vectors = (words.bytes / 16) as u32;
        // A binding must hold one element, even if it is never read.
        let vectors = if parameters.whole_vectors > 0 { words.clone() } else { self.borrow(Purpose::Storage, 16) };
        self.dispatch(kernel, &parameters, &table.walks, &[&[&vectors, words], others].concat());
    }
}
