//! Holding every kernel variant of an adapter to the CPU.

use itertools::iproduct;
use rayon::prelude::*;

use super::data::noise;
use crate::codec::{Chain, Scratch, Stage, Stages, blosc};
use crate::cpu;
use crate::element::{Bits, DataType, Depth, Judge, Measures, Scalar};
use crate::error::{Result, bail};
use crate::geometry::{Region, Strided, Transfer};
use crate::gpu::{DeviceBytes, Gpu, Operand};

/// Rows that are no whole number of vectors, and more of them than one workgroup takes.
const SHAPE: [u64; 3] = [5, 61, 77];
/// One type for each way in which a shader reads cells.
const TYPES: [DataType; 6] = [
    DataType::Int8,
    DataType::Float16,
    DataType::Float32,
    DataType::Float64,
    DataType::Complex64,
    DataType::Complex128,
];

#[derive(Clone, Debug)]
enum Check {
    Reduce { data_type: DataType, markers: usize, measures: Measures },
    Copy { data_type: DataType, overlay: bool },
    Compare { data_type: DataType, any_nan: bool },
    Decode(Vec<Stage>),
}

/// Returns the number of comparisons, or an error that names the first to fail.
pub(crate) fn check_kernels(gpu: &Gpu) -> Result<usize> {
    let reduce = iproduct!(TYPES, [0, 2, 3], [Depth::Emptiness, Depth::Stats])
        .map(|(data_type, markers, depth)| Check::Reduce { data_type, markers, measures: depth.into() });
    let steps = iproduct!(TYPES, [0, 2]).map(|(data_type, axis)| Check::Reduce {
        data_type,
        markers: 2,
        measures: Measures { steps: Some(axis), ..Measures::STATS },
    });
    let compare = iproduct!(TYPES, [false, true]).map(|(data_type, any_nan)| Check::Compare { data_type, any_nan });
    let blosc = iproduct!(["lz4", "zstd"], 0..3).map(|(codec, shuffle)| {
        vec![Stage::Blosc(blosc::Settings { codec: codec.into(), level: 5, shuffle, type_size: 4, block_bytes: 0 })]
    });
    let zstd = |level| Stage::Zstd { level, checksum: level > 3 };
    let decode = blosc.chain([vec![Stage::Lz4], vec![zstd(19)], vec![Stage::Shuffle(4), zstd(3)]]).map(Check::Decode);
    let copy = iproduct!(TYPES, [false, true]).map(|(data_type, overlay)| Check::Copy { data_type, overlay });
    let checks: Vec<_> = itertools::chain!(reduce, steps, copy, compare, decode).collect();
    checks.par_iter().with_max_len(1).try_for_each(|check| {
        if !check.passes(gpu)? {
            bail!(Gpu, "mismatch: {} and the CPU disagree on {check:?}", gpu.adapter.name);
        }
        Ok(())
    })?;
    Ok(checks.len())
}

/// Plane 0 is the fill, plane 1 is missing in several ways, and the others have arbitrary bits and infinities among missing cells.
fn sample(data_type: DataType, markers: usize) -> Result<(Judge, Vec<u8>)> {
    let nan = Scalar::Float(f64::NAN).to_bits(data_type);
    let named: Vec<Bits> = (1..=markers as Bits).collect();
    let missing: Vec<Bits> =
        nan.into_iter().chain(named.iter().copied()).chain(nan.map(|_| data_type.all_bits())).collect();
    let missing = if missing.is_empty() { vec![0] } else { missing };
    let infinity = data_type.nan_test().1;
    let cell = |position: u64| match (position / (SHAPE[1] * SHAPE[2]), noise(position)) {
        (0, _) => missing[0],
        (plane, bits) if plane == 1 || bits % (50 * plane) > 3 => missing[(bits >> 20) as usize % missing.len()],
        (_, bits) if bits >> 60 == 0 => infinity | (data_type.sign_bit() * Bits::from(bits >> 59)),
        (_, bits) => (Bits::from(noise(bits)) << 64 | Bits::from(noise(!bits))) & data_type.all_bits(),
    };
    let bytes = (0..SHAPE.iter().product()).flat_map(|position| data_type.bytes_of(cell(position))).collect();
    Ok((Judge::new(data_type, named, Some(missing[0]))?, bytes))
}

fn upload(gpu: &Gpu, bytes: &[u8]) -> Result<DeviceBytes> {
    let memory = gpu.allocate(bytes.len())?;
    gpu.run(|commands| commands.write(&memory, 0, &[bytes]))?;
    Ok(memory)
}

impl Check {
    fn passes(&self, gpu: &Gpu) -> Result<bool> {
        let whole = Strided::dense(&SHAPE);
        let part = whole.window(&Region::new([2..5, 3..58, 5..70]));
        match *self {
            Self::Reduce { data_type, markers, measures } => {
                let (judge, bytes) = sample(data_type, markers)?;
                let plane = |plane| whole.window(&Region::new([plane..plane + 1, 0..SHAPE[1], 0..SHAPE[2]]));
                let views =
                    [plane(0), plane(1), whole.window(&Region::new([3..4, 20..31, 7..30])), part, whole.clone()];
                let found = gpu.reduce(&upload(gpu, &bytes)?, &views, &judge, measures)?;
                Ok(views.iter().map(|view| cpu::reduce(&bytes, view, &judge, measures)).eq(found))
            }
            Self::Copy { data_type, overlay } => {
                let ((judge, bytes), size) = (sample(data_type, 2)?, data_type.size());
                let transposed = Strided::ordered(&part.shape, [2, 0, 1].into_iter()).at(4099);
                let aligned = Strided::dense(&[4096]);
                let transfers =
                    [Transfer::between(&part, &transposed), Transfer::between(&aligned.clone().at(8192), &aligned)];
                let mut expected = vec![0xa5; bytes.len()];
                let (source, target, mut found) = (upload(gpu, &bytes)?, upload(gpu, &expected)?, expected.clone());
                gpu.copy(size, &source, &transfers, overlay.then_some(&judge), &target)?;
                gpu.read(&target, &mut found)?;
                if overlay {
                    cpu::overlay(&judge, &bytes, &transfers, &mut expected)
                } else {
                    cpu::copy(size, &bytes, &transfers, &mut expected)
                }
                Ok(found == expected)
            }
            Self::Compare { data_type, any_nan } => {
                let (bytes, others) = (sample(data_type, 2)?.1, sample(data_type, 0)?.1);
                let pairs = [(&bytes, &part), (&others, &part), (&others, &whole)];
                let cells =
                    |bytes: &[u8], view: &Strided| (Operand { bytes: bytes.to_vec(), plan: None }, view.clone());
                let found = gpu.compare(
                    data_type,
                    any_nan,
                    &pairs.map(|(second, view)| [cells(&bytes, view), cells(second, view)]),
                )?;
                Ok(found
                    == pairs
                        .map(|(second, view)| Some(cpu::compare(data_type, any_nan, (&bytes, view), (second, view)))))
            }
            Self::Decode(ref stages) => {
                // Few steps at a time, so that streams are also resumed.
                let gpu = &gpu.tuned(|tuning| tuning.decode_steps = 500);
                let (data_type, bytes) = (DataType::Float32, sample(DataType::Float32, 2)?.1);
                let chain = Chain::in_c_order(data_type, SHAPE.len(), false, Stages(stages.clone()));
                let encoded = chain.encode(&bytes, &SHAPE, &mut Scratch::default())?.to_vec();
                let Some(plan) = chain.plan(&encoded, &SHAPE) else { return Ok(false) };
                let (target, mut found) = (gpu.allocate(bytes.len())?, vec![0; bytes.len()]);
                let sound = gpu.place(
                    4,
                    &[(Operand { bytes: encoded, plan: Some(plan) }, Transfer::between(&whole, &whole))],
                    &target,
                )?;
                gpu.read(&target, &mut found)?;
                Ok(sound == [true] && found == bytes)
            }
        }
    }
}
