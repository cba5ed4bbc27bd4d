//! Chunks that go up together, encoded or not, to be compared or put in their places.

use super::decode::{Decoding, Encoded, Load};
use super::device::Purpose;
use super::{Commands, DeviceBytes, Gpu};
use crate::decode_plan::DecodePlan;
use crate::error::Result;
use crate::geometry::Transfer;

/// Cells, or with a plan the bytes that decode to them.
pub(crate) struct Operand {
    pub bytes: Vec<u8>,
    pub plan: Option<DecodePlan>,
}

impl Operand {
    pub fn load(&self) -> Load {
        Load::of(self.bytes.len(), self.plan.as_ref())
    }
}

/// The cells of some operands, in one range of addresses.
pub(super) struct Gathered {
    pub cells: DeviceBytes,
    /// The byte at which each operand's cells start.
    pub starts: Vec<usize>,
    decoding: Decoding,
    is_encoded: Vec<bool>,
}

impl Gathered {
    /// For each operand, whether the device vouches for its cells.
    pub fn sound(&self, results: &super::commands::Results) -> Vec<bool> {
        let mut decoded = self.decoding.sound(results).into_iter();
        self.is_encoded.iter().map(|&is_encoded| !is_encoded || decoded.next() == Some(true)).collect()
    }
}

impl Commands<'_> {
    /// The encoded ones together must fit a batch.
    pub(super) fn gather(&mut self, operands: &[&Operand]) -> Result<Gathered> {
        let (mut encoded, mut load, mut starts) = (Vec::new(), Load::default(), vec![0; operands.len()]);
        for (start, operand) in starts.iter_mut().zip(operands) {
            if let Some(plan) = &operand.plan {
                encoded.push(Encoded { plan, from: load.uploaded, to: load.decoded });
                (*start, load) = (load.decoded, load.and(operand.load()));
            }
        }
        let mut end = load.decoded;
        for (start, operand) in starts.iter_mut().zip(operands).filter(|(_, operand)| operand.plan.is_none()) {
            (*start, end) = (end, end + operand.load().uploaded);
        }
        let padded = |is_encoded: bool| {
            let own = operands.iter().filter(|operand| operand.plan.is_some() == is_encoded);
            own.flat_map(|it| [&it.bytes[..], &[0; 16][..it.load().uploaded - it.bytes.len()]]).collect::<Vec<_>>()
        };
        let (cells, input) = (self.scratch(end), self.borrow(Purpose::Storage, load.uploaded.max(4) as u64));
        self.write(&cells, load.decoded as u64, &padded(false))?;
        self.write(&DeviceBytes { windows: vec![input.clone()], window_bytes: cells.window_bytes }, 0, &padded(true))?;
        let decoding = self.decode(&input, &encoded, &cells);
        Ok(Gathered { cells, starts, decoding, is_encoded: operands.iter().map(|it| it.plan.is_some()).collect() })
    }
}

impl Gpu {
    /// Copies each operand's cells to `target`, and says of each whether the device vouches for them.
    pub fn place(&self, cell_bytes: usize, chunks: &[(Operand, Transfer)], target: &DeviceBytes) -> Result<Vec<bool>> {
        let (gathered, results) = self.run(|commands| {
            let gathered = commands.gather(&chunks.iter().map(|(operand, _)| operand).collect::<Vec<_>>())?;
            let moved = |((_, transfer), start): (&(Operand, Transfer), &usize)| Transfer {
                from: transfer.from + start / cell_bytes,
                ..transfer.clone()
            };
            let transfers: Vec<_> = chunks.iter().zip(&gathered.starts).map(moved).collect();
            commands.copy(cell_bytes, &gathered.cells, &transfers, None, target);
            Ok(gathered)
        })?;
        Ok(gathered.sound(&results))
    }
}
