//! Arrays as plain lists of bits, and the right answers from one loop over them.

use chunkscan::DataType::{self, *};
use chunkscan::half::{bf16, f16};
use chunkscan::ndarray::ArrayD;
use chunkscan::{ArrayReport, ChunkSet, Depth, Region, Scalar};
use fastrand::Rng;

use super::pick;

/// The types that Rust can hold, and then the two that it holds as `i64`.
pub const TYPES: [DataType; 17] = [
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float16,
    BFloat16,
    Float32,
    Float64,
    Complex64,
    Complex128,
    DateTime64,
    TimeDelta64,
];
pub const RUST_TYPES: &[DataType] = TYPES.split_at(15).0;

pub fn scalar(data_type: DataType, bits: u128) -> Scalar {
    match data_type {
        Bool | UInt8 | UInt16 | UInt32 | UInt64 => Scalar::Int(bits as i128),
        Int8 => Scalar::Int((bits as i8).into()),
        Int16 => Scalar::Int((bits as i16).into()),
        Int32 => Scalar::Int((bits as i32).into()),
        DateTime64 | TimeDelta64 if bits as i64 == i64::MIN => Scalar::NaT,
        Int64 | DateTime64 | TimeDelta64 => Scalar::Int((bits as i64).into()),
        Float16 => Scalar::Float(f16::from_bits(bits as u16).into()),
        BFloat16 => Scalar::Float(bf16::from_bits(bits as u16).into()),
        Float32 => Scalar::Float(f32::from_bits(bits as u32).into()),
        Float64 => Scalar::Float(f64::from_bits(bits as u64)),
        Complex64 => Scalar::Complex(f32::from_bits(bits as u32).into(), f32::from_bits((bits >> 32) as u32).into()),
        _ => Scalar::Complex(f64::from_bits(bits as u64), f64::from_bits((bits >> 64) as u64)),
    }
}

pub fn is_nan(data_type: DataType, bits: u128) -> bool {
    match scalar(data_type, bits) {
        Scalar::Complex(real, imaginary) => real.is_nan() || imaginary.is_nan(),
        other => other.as_f64().is_nan(),
    }
}

/// The ordinary NaN or NaT, where the type has one.
pub fn nan(data_type: DataType) -> Option<u128> {
    match data_type {
        Float16 => Some(f16::NAN.to_bits().into()),
        BFloat16 => Some(bf16::NAN.to_bits().into()),
        Float32 | Complex64 => Some(f32::NAN.to_bits().into()),
        Float64 | Complex128 => Some(f64::NAN.to_bits().into()),
        DateTime64 | TimeDelta64 => Some(1 << 63),
        _ => None,
    }
}

/// Any bits, and often those next to zero, the sign, the infinities and the NaNs.
pub fn any_bits(rng: &mut Rng, data_type: DataType) -> u128 {
    let width = 8 * data_type.size();
    let all = if data_type == Bool { 1 } else { u128::MAX >> (128 - width) };
    let infinity = nan(data_type).map_or(all >> 1, |nan| nan & (nan - 1));
    let edge = pick(
        rng,
        &[0, 1, all, infinity, infinity + 1, infinity.wrapping_sub(1), infinity << (width / 2) | 1 << (width / 2)],
    );
    all & if rng.bool() { rng.u128(..) } else { edge ^ u128::from(rng.bool()) << (width - 1) }
}

pub fn any_number(rng: &mut Rng, data_type: DataType) -> u128 {
    std::iter::repeat_with(|| any_bits(rng, data_type)).find(|&bits| !is_nan(data_type, bits)).unwrap()
}

pub fn any_shape(rng: &mut Rng, most_cells: u64) -> Vec<u64> {
    let rank = pick(rng, &[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 7]);
    let longest = (most_cells as f64).powf(1.0 / f64::from(rank.max(1))).max(2.0) as u64;
    (0..rank).map(|_| if rng.u8(..40) == 0 { 0 } else { rng.u64(1..=longest) }).collect()
}

/// An edge for each axis, at times longer than the axis.
pub fn any_edges(rng: &mut Rng, shape: &[u64]) -> Vec<u64> {
    shape.iter().map(|length| rng.u64(1 + length / 8..=length + 2)).collect()
}

pub fn any_region(rng: &mut Rng, shape: &[u64]) -> Region {
    Region::new(shape.iter().map(|&length| {
        let start = rng.u64(..length.max(1));
        start..rng.u64(start + 1..=length.max(1)).min(length)
    }))
}

/// Every index of a region, in C order.
pub fn indices(region: &Region) -> Vec<Vec<u64>> {
    let extend = |heads: Vec<Vec<u64>>, range: &std::ops::Range<u64>| {
        heads.iter().flat_map(|head| range.clone().map(move |position| [&head[..], &[position]].concat())).collect()
    };
    region.ranges().iter().fold(vec![Vec::new()], extend)
}

pub fn whole(shape: &[u64]) -> Region {
    Region::new(shape.iter().map(|&length| 0..length))
}

pub fn hull(indices: impl IntoIterator<Item = Vec<u64>>) -> Option<Region> {
    let cells = indices.into_iter().map(|index| Region::new(index.into_iter().map(|position| position..position + 1)));
    cells.reduce(|a, b| {
        Region::new(a.ranges().iter().zip(b.ranges()).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)))
    })
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub data_type: DataType,
    pub shape: Vec<u64>,
    pub cells: Vec<u128>,
}

impl Model {
    pub fn filled(data_type: DataType, shape: &[u64], bits: u128) -> Self {
        Self { data_type, shape: shape.to_vec(), cells: vec![bits; shape.iter().product::<u64>() as usize] }
    }

    /// Mostly `background`, with a few boxes of `others`, of arbitrary cells and of lone ones.
    pub fn patchy(rng: &mut Rng, data_type: DataType, shape: &[u64], background: u128, others: &[u128]) -> Self {
        let mut model = Self::filled(data_type, shape, background);
        for _ in 0..rng.u8(..5) {
            let cells = indices(&any_region(rng, shape));
            let style = rng.u8(..4);
            let other = pick(rng, &[others, &[background]].concat());
            for index in cells.iter().step_by(if style == 0 { 1 + cells.len() / 2 } else { 1 }) {
                model[index] = if style < 2 { any_bits(rng, data_type) } else { other };
            }
        }
        model
    }

    pub fn bytes(&self, region: &Region) -> Vec<u8> {
        indices(region)
            .iter()
            .flat_map(|index| self[index].to_le_bytes().into_iter().take(self.data_type.size()))
            .collect()
    }

    pub fn to_ndarray<T: bytemuck::CheckedBitPattern>(&self) -> ArrayD<T> {
        let cells =
            self.cells.iter().map(|bits| bytemuck::checked::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<T>()]));
        ArrayD::from_shape_vec(self.shape.iter().map(|&length| length as usize).collect::<Vec<_>>(), cells.collect())
            .unwrap()
    }

    pub fn is_valid(&self, index: &[u64], markers: &[u128]) -> bool {
        !is_nan(self.data_type, self[index]) && !markers.contains(&self[index])
    }

    /// What a scan must find. Each chunk comes with its region and whether it is stored.
    pub fn answer(&self, chunks: &[(Vec<u64>, Region, bool)], markers: &[u128], fill: Option<u128>) -> Answer {
        let mut answer = Answer::default();
        let mut valid = Vec::new();
        for (chunk, region, is_stored) in chunks {
            let cells = indices(region);
            let before = valid.len();
            valid.extend(cells.iter().filter(|index| self.is_valid(index, markers)).cloned());
            if valid.len() > before { &mut answer.data } else { &mut answer.empty }.push(chunk.clone());
            if *is_stored && valid.len() == before && cells.iter().all(|index| Some(self[index]) == fill) {
                answer.prunable.push(chunk.clone());
            }
            answer.stored += u64::from(*is_stored);
        }
        let values = valid
            .iter()
            .map(|index| scalar(self.data_type, self[index]))
            .filter(|value| !matches!(value, Scalar::Complex(..)));
        let order = |a: &Scalar, b: &Scalar| match (a, b) {
            (Scalar::Int(a), Scalar::Int(b)) => a.cmp(b),
            _ => a.as_f64().total_cmp(&b.as_f64()),
        };
        answer.stats = Some(format!("{:?}", (Some(valid.len()), values.clone().min_by(order), values.max_by(order))));
        Answer { domain: hull(valid), ..answer }
    }

    fn position(&self, index: &[u64]) -> usize {
        index.iter().zip(&self.shape).fold(0, |number, (position, length)| number * length + position) as usize
    }
}

impl<I: AsRef<[u64]> + ?Sized> std::ops::Index<&I> for Model {
    type Output = u128;

    fn index(&self, index: &I) -> &u128 {
        &self.cells[self.position(index.as_ref())]
    }
}

impl<I: AsRef<[u64]> + ?Sized> std::ops::IndexMut<&I> for Model {
    fn index_mut(&mut self, index: &I) -> &mut u128 {
        let position = self.position(index.as_ref());
        &mut self.cells[position]
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub stored: u64,
    pub data: Vec<Vec<u64>>,
    pub empty: Vec<Vec<u64>>,
    pub prunable: Vec<Vec<u64>>,
    pub domain: Option<Region>,
    /// As text, which tells -0.0 from 0.0.
    stats: Option<String>,
}

pub const DEPTHS: [Depth; 3] = [Depth::Emptiness, Depth::Domain, Depth::Stats];

impl Answer {
    /// What `auto` finds where nothing is declared, from the answer for each list of markers.
    pub fn by_default(fill: Option<u128>, with_markers: impl Fn(&[u128]) -> Self) -> Self {
        let answer = with_markers(fill.as_slice());
        // Background is no data, but it is valid.
        if fill == Some(0) { Self { stats: with_markers(&[]).stats, ..answer } } else { answer }
    }

    #[track_caller]
    pub fn check(&self, report: &ArrayReport, context: impl std::fmt::Debug) {
        let [data, empty, prunable] =
            [ChunkSet::Data, ChunkSet::Empty, ChunkSet::Prunable].map(|set| report.indices(set).collect::<Vec<_>>());
        assert_eq!(
            [report.chunks, report.empty, report.prunable],
            [data.len() + empty.len(), empty.len(), prunable.len()].map(|count| count as u64)
        );
        let stats = report.valid.map(|_| format!("{:?}", (report.valid, report.min, report.max)));
        let expected = Self {
            domain: self.domain.clone().filter(|_| report.depth >= Depth::Domain),
            stats: self.stats.clone().filter(|_| report.depth == Depth::Stats),
            ..self.clone()
        };
        let found = Self { stored: report.stored, data, empty, prunable, domain: report.domain.clone(), stats };
        assert_eq!(found, expected, "{context:?} at {:?}", report.depth);
    }
}
