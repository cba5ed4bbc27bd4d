//! The host's side of `shaders/shared/moments.wgsl`.

use num_bigint::BigInt;

use super::kernel::sum_words;
use crate::element::{DataType, Moments};

const INFINITE: usize = 0;
const SUM: usize = 1;

pub(super) fn exponent_bits(data_type: DataType) -> u8 {
    data_type.float_form().map_or(0, |form| form.exponent_bits as u8)
}

pub(super) fn record_words(data_type: DataType) -> usize {
    SUM + 2 * sum_words(exponent_bits(data_type))
}

pub(super) fn add_records<'a>(moments: &mut Moments, records: impl Iterator<Item = &'a [u32]>, data_type: DataType) {
    let words = sum_words(exponent_bits(data_type));
    let mut sums = vec![0i64; words];
    let mut squares = vec![0i64; words];
    for record in records {
        moments.infinite += u64::from(record[INFINITE]);
        for word in 0..words {
            sums[word] += i64::from(record[SUM + word] as i32);
            squares[word] += i64::from(record[SUM + words + word]);
        }
    }
    let least_exponent = data_type.float_form().map_or(0, |form| form.least_exponent);
    moments.add(joined(&sums, 8), joined(&squares, 16), least_exponent);
}

/// The number whose digits these are, least first, though they may be too large for their places.
fn joined(digits: &[i64], bits: usize) -> BigInt {
    let mut number = BigInt::ZERO;
    for (place, &digit) in digits.iter().enumerate().filter(|&(_, &digit)| digit != 0) {
        number += BigInt::from(digit) << (bits * place);
    }
    number
}
