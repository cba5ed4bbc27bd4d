//! Exact sums on the CPU. Its twin is `shaders/shared/moments.wgsl`.
//!
//! Floats whose exponents lie in one narrow band are whole multiples of one power of two, and sum as integers.
//! Most portions span one band or two, and each is a pass without branches. The others are sorted into buckets.

mod band;
mod buckets;
mod floats;

use self::band::{Band, Signed};
use self::floats::Floats;
use super::portions::{Portions, Word, replace, vectorised};
use crate::element::{Class, Judge, Moments};
use crate::geometry::Strided;

/// Of the valid cells of a view. They are real numbers.
pub(super) fn moments(bytes: &[u8], view: &Strided, judge: &Judge) -> Moments {
    let is_wide = judge.data_type.size() == 8;
    vectorised(
        #[inline(always)]
        || if is_wide { sum_words::<u64>(bytes, view, judge) } else { sum_words::<u32>(bytes, view, judge) },
    )
}

#[inline(always)]
fn sum_words<W: Word>(bytes: &[u8], view: &Strided, judge: &Judge) -> Moments {
    let data_type = judge.data_type;
    let mut floats = data_type.float_form().map(|form| Floats::<W>::new(form, data_type.size()));
    let mut integers = Band::default();
    let sign_bit = if data_type.class() == Class::Signed { W::of_bits(data_type.sign_bit()) } else { W::zero() };
    let mut portions = Portions::<W>::new(bytes, view, data_type.size());
    // Missing cells become zeros, which add nothing to either sum.
    let (nan_mask, nans_above) = data_type.nan_test();
    let [nan_mask, nans_above] = [nan_mask, nans_above].map(W::of_bits);
    while let Some(words) = portions.next_portion(
        #[inline(always)]
        |word| word & W::mask(word & nan_mask <= nans_above),
    ) {
        for &marker in &judge.markers {
            replace(words, W::of_bits(marker), W::zero());
        }
        match &mut floats {
            Some(floats) => floats.add(words),
            None => integers.add(
                words,
                #[inline(always)]
                |word| signed_magnitude(word, sign_bit),
            ),
        }
    }
    let mut moments = Moments::default();
    match floats {
        Some(floats) => floats.add_to(&mut moments),
        None => integers.add_to(&mut moments, 0),
    }
    moments
}

#[inline(always)]
fn signed_magnitude<W: Word>(word: W, sign_bit: W) -> Signed<W> {
    let extended = (word ^ sign_bit).wrapping_sub(&sign_bit);
    let negative = W::mask(word & sign_bit != W::zero());
    Signed { magnitude: (extended ^ negative).wrapping_sub(&negative), negative }
}

#[cfg(test)]
mod tests {
    use num_rational::BigRational;
    use num_traits::ToPrimitive;

    use super::*;
    use crate::element::{Bits, DataType, Scalar};

    fn exact(bits: Bits, data_type: DataType) -> Option<BigRational> {
        match Scalar::from_bits(bits, data_type) {
            Scalar::Int(value) => Some(BigRational::from_integer(value.into())),
            other => BigRational::from_float(other.as_f64()),
        }
    }

    #[test]
    fn float32_sums_are_exact_at_every_level_and_width_of_a_band() {
        let data_type = DataType::Float32;
        let judge = Judge::new(data_type, [], None).unwrap();
        for (exponent, more) in itertools::iproduct!(0..247, [0, 7, 8]) {
            let greatest: Bits = ((exponent + more + 1) << 23) - 1;
            let sign = (exponent % 2) << 31;
            let mut cells = vec![greatest | sign; 2045];
            cells.extend([(exponent << 23) + 1, 0]);
            let bytes: Vec<u8> = cells.iter().flat_map(|&bits| data_type.bytes_of(bits)).collect();
            let mut expected = Moments::of_repeated(data_type, cells[0], 2045);
            expected.merge(Moments::of_repeated(data_type, cells[2045], 1));
            assert_eq!(moments(&bytes, &Strided::dense(&[2047]), &judge), expected, "{exponent} and {more} more");
        }
    }

    #[test]
    fn buckets_that_fill_up_lose_nothing() {
        for data_type in [DataType::Float32, DataType::Float64, DataType::BFloat16] {
            let judge = Judge::new(data_type, [], None).unwrap();
            let greatest = data_type.sign_bit() - 1 - (1 << data_type.float_form().unwrap().mantissa_bits);
            let mut cells = vec![greatest; 1000];
            cells.extend([1, data_type.sign_bit() | (greatest / 2)]);
            let bytes: Vec<u8> = cells.iter().flat_map(|&bits| data_type.bytes_of(bits)).collect();
            let mut expected = Moments::default();
            for (bits, count) in [(greatest, 400_000), (cells[1000], 400), (cells[1001], 400)] {
                expected.merge(Moments::of_repeated(data_type, bits, count));
            }
            assert_eq!(moments(&bytes.repeat(400), &Strided::dense(&[400_800]), &judge), expected, "{data_type}");
        }
    }

    #[test]
    fn sums_are_those_of_rational_arithmetic_for_every_type() {
        let mut rng = fastrand::Rng::with_seed(1);
        for data_type in DataType::all().filter(|it| it.finite_keys().is_some()).cycle().take(130) {
            // Few bits vary in some runs, so that they span one band, several, or all.
            let varying = data_type.all_bits() >> rng.usize(..10) | data_type.sign_bit();
            let base = rng.u128(..);
            let count = rng.usize(1..if data_type.size() == 8 { 150 } else { 2500 });
            let cells: Vec<Bits> =
                (0..count).map(|_| (base ^ (rng.u128(..) & varying)) & data_type.all_bits()).collect();
            let judge = Judge::new(data_type, [cells[0]], None).unwrap();
            let bytes: Vec<u8> = cells.iter().flat_map(|&bits| data_type.bytes_of(bits)).collect();
            let found = moments(&bytes, &Strided::dense(&[count as u64]), &judge);

            let valid: Vec<Bits> = cells.into_iter().filter(|&bits| judge.is_valid(bits)).collect();
            let mut one_by_one = Moments::default();
            for &bits in &valid {
                one_by_one.merge(Moments::of_repeated(data_type, bits, 1));
            }
            assert_eq!(found, one_by_one, "{data_type}");

            let values: Vec<_> = valid.iter().filter_map(|&bits| exact(bits, data_type)).collect();
            let Some(spread) = found.spread(valid.len() as u64, 1.0, 0.0) else {
                assert!(values.is_empty());
                continue;
            };
            let length = BigRational::from_integer(values.len().into());
            let mean = values.iter().sum::<BigRational>() / &length;
            assert_eq!(Some(spread.mean), mean.to_f64(), "{data_type}");
            let variance = values.iter().map(|value| value * value).sum::<BigRational>() / length - &mean * &mean;
            let squared = |std: f64| BigRational::from_float(std.max(0.0)).unwrap().pow(2);
            assert!(
                (squared(spread.std.next_down())..=squared(spread.std.next_up())).contains(&variance),
                "{data_type}"
            );
        }
    }
}
