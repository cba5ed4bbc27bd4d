//! The percentiles of a block, from all its pieces.

use itertools::Itertools;

use super::Level;
use super::block::StashedPiece;
use crate::buffer::Buffer;
use crate::cpu::{self, KeyLists};
use crate::element::{Bits, Judge, Outcome};
use crate::error::Result;
use crate::geometry::{Groups, Region, Strided, Transfer, slabs};

/// The keys that are sorted at a time, unless one group has more.
const KEYS_AT_ONCE: u64 = 1 << 18;

pub(super) fn working_bytes(level: &Level) -> u64 {
    level.groups.largest().max(2 * KEYS_AT_ONCE).saturating_mul(8)
}

pub(super) struct Ranking<'a> {
    pub judge: &'a Judge,
    pub groups: &'a Groups,
    pub block: &'a Region,
    pub pieces: &'a [StashedPiece],
    /// A valid cell that absent chunks hold, and how many of it each group has.
    pub absent: Option<&'a (Bits, Vec<u64>)>,
}

impl Ranking<'_> {
    /// The cells of each outcome.
    pub fn cells(&self, outcomes: &[&Outcome], lists: &mut KeyLists, buffer: &mut Buffer) -> Result<Vec<Vec<u8>>> {
        let data_type = self.judge.data_type;
        let stored: u64 = self.pieces.iter().map(|piece| self.groups.most_from(&piece.region.shape())).sum();
        let room = self.groups.largest().min(stored).max(1);
        let mut values = vec![Vec::new(); outcomes.len()];
        let mut done = 0;
        for slab in slabs(&self.block.shape(), KEYS_AT_ONCE / room) {
            let slab = slab.shifted(&self.block.start());
            lists.reset(slab.cells() as usize, room as usize);
            for StashedPiece { region, bytes } in self.pieces {
                let folds = self.groups.folds(region, &Strided::dense(&region.shape()), &slab);
                let bytes = bytes.cells(folds.iter().map(Transfer::source), data_type.size(), buffer)?;
                cpu::list_keys(bytes, &folds, self.judge, lists);
            }
            for group in 0..slab.cells() as usize {
                let absent_key = self.absent.and_then(|(bits, _)| data_type.sort_key(*bits)).unwrap_or(0);
                let absent = (absent_key, self.absent.map_or(0, |(_, counts)| counts[done + group]));
                for (outcome, own) in outcomes.iter().zip(&mut values) {
                    own.push(outcome.percentile(lists.of_group(group), absent, data_type));
                }
            }
            done += slab.cells() as usize;
        }
        Ok(outcomes.iter().zip(values).map(|(outcome, values)| outcome.of_floats(&values)).collect_vec())
    }
}
