//! numcodecs' filters that change the numbers or their type, with NumPy's arithmetic.

use super::value::ValueCodec;
use crate::buffer::Buffer;
use crate::element::{Bits, Class, DataType, Scalar};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operation {
    Cast,
    Delta,
    ScaleOffset { scale: f64, offset: f64 },
    Value(ValueCodec),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Filter {
    operation: Operation,
    decoded: DataType,
    pub encoded: DataType,
}

/// NumPy's `astype`: integers wrap, and floats are cut toward zero.
fn cast(value: Scalar, to: DataType) -> Bits {
    let integer = match (value, to.class()) {
        (_, Class::Float) => return value.to_nearest_bits(to).unwrap_or(0),
        (Scalar::Int(value), _) => value,
        (Scalar::NaT, _) => i64::MIN.into(),
        (float, _) => float.as_f64() as i128,
    };
    integer as Bits & to.all_bits()
}

/// A float operation is done in the type of its array.
fn rounded(value: f64, within: DataType) -> f64 {
    if within.class() == Class::Float { Scalar::from_bits(cast(value.into(), within), within).as_f64() } else { value }
}

/// The type in which NumPy combines two real types.
fn promoted(a: DataType, b: DataType) -> DataType {
    let class = match (a.class(), b.class()) {
        (a, b) if a == b => a,
        (Class::Float, _) | (_, Class::Float) => Class::Float,
        _ => Class::Signed,
    };
    // A type of another class needs twice the size to be held exactly.
    let needed = |kind: DataType| if kind.class() == class { kind.size() } else { 2 * kind.size() };
    DataType::sized(class, needed(a).max(needed(b))).unwrap_or(DataType::Float64)
}

fn add(a: Scalar, sign: i8, b: Scalar, within: DataType) -> Scalar {
    let sum = match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(a + i128::from(sign) * b),
        _ => Scalar::Float(a.as_f64() + f64::from(sign) * b.as_f64()),
    };
    Scalar::from_bits(cast(sum, within), within)
}

impl Filter {
    pub(super) fn name(&self) -> &'static str {
        match self.operation {
            Operation::Cast => "astype",
            Operation::Delta => "delta",
            Operation::ScaleOffset { .. } => "fixedscaleoffset",
            Operation::Value(_) => "filter",
        }
    }

    /// Whether both are known to give the same bits. An offset of -0 equals one of 0, but keeps the sign of a zero.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let has_negative_offset = |filter: &Self| match filter.operation {
            Operation::ScaleOffset { offset, .. } => offset.is_sign_negative(),
            Operation::Value(ValueCodec::ScaleOffset { offset, .. }) => offset.as_f64().is_sign_negative(),
            _ => false,
        };
        self == other && has_negative_offset(self) == has_negative_offset(other)
    }

    /// `None` unless it can turn `decoded` cells, which its settings call `given`, into `encoded` ones.
    pub fn new(operation: Operation, decoded: DataType, given: DataType, encoded: DataType) -> Option<Self> {
        // Times are integers to a filter, and the arithmetic must not treat NaT apart.
        let [decoded, given, encoded] =
            [decoded, given, encoded].map(|kind| if kind.class() == Class::Time { DataType::Int64 } else { kind });
        let is_real = |kind: &DataType| kind.class() != Class::Complex && *kind != DataType::Bool;
        (given == decoded && [decoded, encoded].iter().all(is_real)).then_some(Self { operation, decoded, encoded })
    }

    pub fn is_lossless(&self) -> bool {
        matches!(self.operation, Operation::Delta)
            && self.encoded == self.decoded
            && self.decoded.class() != Class::Float
    }

    pub fn decode(&self, encoded: &[u8], decoded: &mut Buffer) -> Result<()> {
        let from = self.encoded;
        let to = self.decoded;
        match self.operation {
            Operation::Delta if self.is_lossless() => {
                wrapping(encoded, from, decoded, |sum, step| [sum.wrapping_add(step); 2])
            }
            Operation::Value(ref codec) => codec.decode(encoded, from, decoded, to),
            Operation::Cast => map(encoded, from, decoded, to, |value| value),
            Operation::Delta => {
                let within = promoted(from, to);
                let mut sum = None;
                map(encoded, from, decoded, to, |step| *sum.insert(sum.map_or(step, |sum| add(sum, 1, step, within))))
            }
            Operation::ScaleOffset { scale, offset } => {
                let scale = rounded(scale, from);
                let offset = rounded(offset, from);
                map(encoded, from, decoded, to, |value| {
                    rounded(rounded(value.as_f64() / scale, from) + offset, from).into()
                })
            }
        }
    }

    pub fn encode(&self, decoded: &[u8], encoded: &mut Buffer) -> Result<()> {
        let from = self.decoded;
        let to = self.encoded;
        match self.operation {
            Operation::Delta if self.is_lossless() => {
                wrapping(decoded, from, encoded, |last, value| [value, value.wrapping_sub(last)])
            }
            Operation::Value(ref codec) => codec.encode(decoded, from, encoded, to),
            Operation::Cast => map(decoded, from, encoded, to, |value| value),
            Operation::Delta => {
                let mut last = None;
                map(decoded, from, encoded, to, |value| {
                    last.replace(value).map_or(value, |last| add(value, -1, last, from))
                })
            }
            Operation::ScaleOffset { scale, offset } => {
                map(decoded, from, encoded, to, |value| ((value.as_f64() - offset) * scale).round_ties_even().into())
            }
        }
    }
}

fn map(
    source: &[u8],
    from: DataType,
    target: &mut Buffer,
    to: DataType,
    mut convert: impl FnMut(Scalar) -> Scalar,
) -> Result<()> {
    let target = target.reset(source.len() / from.size() * to.size())?;
    for (source, target) in source.chunks_exact(from.size()).zip(target.chunks_exact_mut(to.size())) {
        let bits = cast(convert(Scalar::from_bits(DataType::bits_in(source), from)), to);
        target.copy_from_slice(&bits.to_le_bytes()[..to.size()]);
    }
    Ok(())
}

/// The common integer delta, at the speed of memory. `step` gives the next state and the output.
fn wrapping(
    source: &[u8],
    data_type: DataType,
    target: &mut Buffer,
    step: impl Fn(u64, u64) -> [u64; 2],
) -> Result<()> {
    fn run<const N: usize>(source: &[u8], target: &mut [u8], step: impl Fn(u64, u64) -> [u64; 2]) {
        let mut state = 0;
        for (source, target) in source.as_chunks::<N>().0.iter().zip(target.as_chunks_mut::<N>().0) {
            let [next, output] = step(state, DataType::bits_in(source) as u64);
            state = next;
            target.copy_from_slice(&output.to_le_bytes()[..N]);
        }
    }
    let target = target.reset(source.len())?;
    match data_type.size() {
        1 => run::<1>(source, target, step),
        2 => run::<2>(source, target, step),
        4 => run::<4>(source, target, step),
        _ => run::<8>(source, target, step),
    }
    Ok(())
}
