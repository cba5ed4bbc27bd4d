//! The host's side of `shaders/digest.wgsl`.

use super::cell_pass::{CellPass, Cells};
use super::commands::{Commands, Results};
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use crate::element::{Digest, Judge};
use crate::error::Result;

pub(super) const RECORD_WORDS: usize = 3;

pub(super) fn kernel(judge: &Judge) -> Kernel {
    Kernel::Digest { cells: CellKind::judged(judge).with_any_markers() }
}

/// The boxes have places, and no negative stride.
pub(super) fn record(commands: &mut Commands<'_>, memory: &DeviceBytes, boxes: &[Cells], judge: &Judge) -> CellPass {
    CellPass::record(commands, kernel(judge), RECORD_WORDS, memory, boxes, judge)
}

/// That of each box.
pub(super) fn read(pass: &CellPass, results: &Results, boxes: usize) -> Result<Vec<Digest>> {
    let mut digests = vec![Digest::default(); boxes];
    pass.visit(results, |number, records| {
        for record in records {
            digests[number].merge(Digest([record[1], record[2]]));
        }
    })?;
    Ok(digests)
}
