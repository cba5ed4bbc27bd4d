//! The host's side of `shaders/moments.wgsl`.

use num_bigint::BigInt;

use super::cell_pass::{CellPass, Cells};
use super::commands::{Commands, Results};
use super::kernel::{CellKind, Kernel, sum_words};
use super::memory::DeviceBytes;
use crate::element::{DataType, Judge, Moments};
use crate::error::Result;

const INFINITE: usize = 1;
const SUM: usize = 2;

fn exponent_bits(data_type: DataType) -> u8 {
    data_type.float_form().map_or(0, |form| form.exponent_bits as u8)
}

pub(super) fn kernel(judge: &Judge) -> Kernel {
    Kernel::Moments { cells: CellKind::judged(judge).with_any_markers(), exponent_bits: exponent_bits(judge.data_type) }
}

pub(super) fn record_words(data_type: DataType) -> usize {
    SUM + 2 * sum_words(exponent_bits(data_type))
}

pub(super) fn record(commands: &mut Commands<'_>, memory: &DeviceBytes, boxes: &[Cells], judge: &Judge) -> CellPass {
    CellPass::record(commands, kernel(judge), record_words(judge.data_type), memory, boxes, judge)
}

/// Those of each box.
pub(super) fn read(pass: &CellPass, results: &Results, boxes: usize, data_type: DataType) -> Result<Vec<Moments>> {
    let words = sum_words(exponent_bits(data_type));
    let least_exponent = data_type.float_form().map_or(0, |form| form.least_exponent);
    let mut all = vec![Moments::default(); boxes];
    pass.visit(results, |number, records| {
        let mut sums = vec![0i64; words];
        let mut squares = vec![0i64; words];
        for record in records {
            all[number].infinite += u64::from(record[INFINITE]);
            for word in 0..words {
                sums[word] += i64::from(record[SUM + word] as i32);
                squares[word] += i64::from(record[SUM + words + word]);
            }
        }
        all[number].add(joined(&sums, 8), joined(&squares, 16), least_exponent);
    })?;
    Ok(all)
}

/// The number whose digits these are, least first, though they may be too large for their places.
fn joined(digits: &[i64], bits: usize) -> BigInt {
    let mut number = BigInt::ZERO;
    for (place, &digit) in digits.iter().enumerate().filter(|&(_, &digit)| digit != 0) {
        number += BigInt::from(digit) << (bits * place);
    }
    number
}
