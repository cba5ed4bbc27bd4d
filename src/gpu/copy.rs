//! The host's side of `shaders/copy_vectors.wgsl` and `shaders/copy_cells.wgsl`.

use bytemuck::Zeroable;

use super::commands::{Commands, Results};
use super::device::Gpu;
use super::feeder::{Placed, Task};
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use super::table::{Parameters, Tables, Walk, cut};
use crate::element::Judge;
use crate::error::Result;
use crate::geometry::{CopyAxis, Strided, Transfer};

/// Copying the input of each order to its place in memory that stays on the device.
pub(crate) struct Place {
    pub cell_bytes: usize,
    pub target: DeviceBytes,
}

impl Task for Place {
    /// Where the cells go in the target.
    type Detail = Strided;
    /// The number of orders.
    type Recorded = usize;
    type Answer = ();

    fn cell_bytes(&self, _: usize) -> usize {
        self.cell_bytes
    }

    fn kernels(&self) -> Vec<Kernel> {
        vec![Kernel::CopyVectors, Kernel::CopyCells { cells: CellKind::opaque(self.cell_bytes), overlay: false }]
    }

    fn record(&self, commands: &mut Commands<'_>, cells: &DeviceBytes, orders: &[Placed<'_, Strided>]) -> usize {
        let transfers: Vec<_> = orders.iter().map(|order| Transfer::between(&order.views[0], order.detail)).collect();
        commands.copy(self.cell_bytes, cells, &transfers, None, &self.target);
        orders.len()
    }

    fn answers(&self, orders: usize, _: &Results) -> Result<Vec<()>> {
        Ok(vec![(); orders])
    }
}

impl Gpu {
    /// Does [`Commands::copy`] alone, and waits for it.
    pub fn copy(
        &self,
        cell_bytes: usize,
        source: &DeviceBytes,
        transfers: &[Transfer],
        only_valid: Option<&Judge>,
        target: &DeviceBytes,
    ) -> Result<()> {
        let copy = self.run(|commands| {
            commands.copy(cell_bytes, source, transfers, only_valid, target);
            Ok(())
        });
        copy.map(drop)
    }
}

impl Commands<'_> {
    /// Writes one cell to all the targets of `transfers`.
    pub fn repeat(&mut self, cell: &[u8], transfers: &[Transfer], target: &DeviceBytes) -> Result<()> {
        let source = self.scratch(cell.len());
        self.write(&source, 0, cell)?;
        self.copy(cell.len(), &source, transfers, None, target);
        Ok(())
    }

    /// Carries out `transfers`, which have no negative stride and do not overlap in the target.
    ///
    /// With `only_valid`, a missing cell leaves the target as it is.
    pub fn copy(
        &mut self,
        cell_bytes: usize,
        source: &DeviceBytes,
        transfers: &[Transfer],
        only_valid: Option<&Judge>,
        target: &DeviceBytes,
    ) {
        let window_bytes = source.window_bytes as usize;
        let mut vectors = Tables::new(self);
        let mut cells = Tables::new(self);
        for transfer in transfers {
            if let Some(Transfer { from, to, mut steps }) = in_vectors(transfer, 16 / cell_bytes)
                && only_valid.is_none()
            {
                cut(from, to, &mut steps, [window_bytes / 16; 2], &mut |cut| vectors.push(cut.windows, cut.walk, ()));
                continue;
            }
            let mut steps = transfer.steps.clone();
            if steps.last().is_none_or(|row| row.to != 1) {
                steps.push(CopyAxis { length: 1, from: 1, to: 1 });
            }
            cut(transfer.from, transfer.to, &mut steps, [window_bytes / cell_bytes; 2], &mut |cut| {
                cells.push(cut.windows, in_words(cut.walk, cell_bytes as u32), ());
            });
        }

        let (kind, parameters) = match only_valid {
            Some(judge) => (CellKind::judged(judge).with_any_markers(), Parameters::judging(judge)),
            None => (CellKind::opaque(cell_bytes), Parameters::zeroed()),
        };
        for (kernel, tables) in
            [(Kernel::CopyVectors, vectors), (Kernel::CopyCells { cells: kind, overlay: only_valid.is_some() }, cells)]
        {
            for ((input, output), table, parameters) in tables.finish(parameters) {
                self.dispatch(kernel, &parameters, &table.walks, &[&source.windows[input], &target.windows[output]]);
            }
        }
    }
}

/// The same copy with 16-byte vectors as its cells, if every row is whole vectors on both sides.
fn in_vectors(transfer: &Transfer, per_vector: usize) -> Option<Transfer> {
    let whole = |cells: usize| cells.is_multiple_of(per_vector).then_some(cells / per_vector);
    let (row, outer) = transfer.steps.split_last().filter(|(row, _)| row.from == 1 && row.to == 1)?;
    let scaled = |step: &CopyAxis| {
        Some(CopyAxis {
            length: step.length,
            from: whole(step.from as usize)? as isize,
            to: whole(step.to as usize)? as isize,
        })
    };
    let mut steps: Vec<_> = outer.iter().map(scaled).collect::<Option<_>>()?;
    steps.push(CopyAxis { length: whole(row.length)?, ..*row });
    Some(Transfer { from: whole(transfer.from)?, to: whole(transfer.to)?, steps })
}

/// Makes the items of a row the words of the output that it touches.
fn in_words(mut walk: Walk, cell_bytes: u32) -> Walk {
    if cell_bytes < 4 {
        return walk.in_units(4 / cell_bytes, walk.output, walk.output_strides);
    }
    walk.shape[3] *= cell_bytes / 4;
    walk
}
