//! Holding every kernel variant of an adapter to the CPU.

use std::sync::Arc;

use itertools::{Itertools, iproduct};
use rayon::prelude::*;

use super::data::noise;
use crate::codec::checksum::{Algorithm, Checksum};
use crate::codec::{Chain, Scratch, Stage, Stages, blosc};
use crate::cpu;
use crate::element::{
    Bins, Bits, Counting, DataType, Depth, Equality, Judge, Measures, Physical, Planes, Question, Sameness, Scalar,
    Scheme, Term, Tolerance,
};
use crate::error::{Result, bail};
use crate::geometry::{Grouping, Groups, Region, Strided, Transfer};
use crate::gpu::{Compare, DeviceBytes, Feeder, Gpu, Input, Order, Place};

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
    Reduce {
        data_type: DataType,
        markers: usize,
        measures: Measures,
    },
    Copy {
        data_type: DataType,
        overlay: bool,
    },
    Compare {
        data_type: DataType,
        any_nan: bool,
    },
    CompareValues([DataType; 2]),
    /// Moments, digests and counts.
    OwnPasses(DataType),
    Fold(DataType),
    Decode(Vec<Stage>),
}

/// Returns the number of comparisons, or an error that names the first to fail.
pub(crate) fn check_kernels(gpu: &Arc<Gpu>) -> Result<usize> {
    // Few steps at a time, so that streams are also resumed.
    let resuming = Arc::new(gpu.tuned(|tuning| tuning.decode_steps = 500));
    let checks = every_check();
    checks.par_iter().with_max_len(1).try_for_each(|check| {
        if !check.passes(if matches!(check, Check::Decode(_)) { &resuming } else { gpu })? {
            bail!(Gpu, "mismatch: {} and the CPU disagree on {check:?}", gpu.adapter.name);
        }
        Ok(())
    })?;
    Ok(checks.len())
}

fn every_check() -> Vec<Check> {
    let mut checks = Vec::new();
    for (data_type, markers, depth) in iproduct!(TYPES, [0, 2, 3], [Depth::Emptiness, Depth::Stats]) {
        checks.push(Check::Reduce { data_type, markers, measures: depth.into() });
    }
    for (data_type, axis) in iproduct!(TYPES, [0, 2]) {
        checks.push(Check::Reduce {
            data_type,
            markers: 2,
            measures: Measures { steps: Some(axis), ..Measures::STATS },
        });
    }
    checks.extend(iproduct!(TYPES, [false, true]).map(|(data_type, overlay)| Check::Copy { data_type, overlay }));
    checks.extend(iproduct!(TYPES, [false, true]).map(|(data_type, any_nan)| Check::Compare { data_type, any_nan }));
    let others = [DataType::UInt16, DataType::BFloat16, DataType::Int32, DataType::Int64, DataType::UInt64];
    checks.extend(TYPES.into_iter().chain(others).map(Check::OwnPasses));
    checks.extend(TYPES[..4].iter().copied().chain(others).map(Check::Fold));
    let plain = TYPES[..4].iter().chain(&others[..3]).copied().collect_vec();
    checks.extend(
        plain.into_iter().circular_tuple_windows().map(|(first, second)| Check::CompareValues([first, second])),
    );
    checks.extend(every_chain().into_iter().map(Check::Decode));
    checks
}

fn every_chain() -> Vec<Vec<Stage>> {
    let zstd = |level| Stage::Zstd { level, checksum: level > 3 };
    let zlib = |level| Stage::Zlib(flate2::Compression::new(level));
    let sum = |algorithm| Stage::Checksum(Checksum::at_end(algorithm));
    let mut chains = vec![
        vec![Stage::Lz4, sum(Algorithm::Crc32c)],
        vec![zstd(19)],
        vec![Stage::Shuffle(4), zstd(3)],
        vec![zlib(0)],
        vec![Stage::Gzip(flate2::Compression::new(1)), sum(Algorithm::Fletcher32)],
        vec![sum(Algorithm::Fletcher32), Stage::Shuffle(4), zlib(6)],
    ];
    for (codec, shuffle) in iproduct!(["lz4", "zstd"], 0..3) {
        let settings = blosc::Settings { codec: codec.into(), level: 5, shuffle, type_size: 4, block_bytes: 0 };
        chains.push(vec![Stage::Blosc(settings)]);
    }
    chains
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

fn folds_alike(gpu: &Gpu, data_type: DataType) -> Result<bool> {
    let (judge, bytes) = sample(data_type, 2)?;
    let groups = Groups { shape: SHAPE.to_vec(), axes: [5, 20, 3].map(Grouping::Windows).to_vec() };
    let reduced = Region::whole(&groups.reduced_shape());
    let folds = groups.folds(&Region::whole(&SHAPE), &Strided::dense(&SHAPE), &reduced);
    // The squares of arbitrary float64 fall into hundreds of bands, and those of the other types show the same.
    let powers = if data_type == DataType::Float64 { 1 } else { 2 };
    let scheme =
        Scheme::new(judge, vec![Term::Count, Term::Seen, Term::Greatest, Term::Least], powers, groups.largest());
    let cells = reduced.cells() as usize;
    let mut expected = Planes::new(cells);
    cpu::fold(&bytes, &folds, &scheme, &mut expected);
    let found = gpu.fold(&upload(gpu, &bytes)?, &folds, cells, &scheme)?;
    Ok(found.part(0..cells).all == expected.part(0..cells).all)
}

fn upload(gpu: &Gpu, bytes: &[u8]) -> Result<DeviceBytes> {
    let memory = gpu.allocate(bytes.len())?;
    gpu.run(|commands| commands.write(&memory, 0, bytes))?;
    Ok(memory)
}

fn whole() -> Strided {
    Strided::dense(&SHAPE)
}

fn part() -> Strided {
    whole().window(&Region::new([2..5, 3..58, 5..70]))
}

impl Check {
    fn passes(&self, gpu: &Arc<Gpu>) -> Result<bool> {
        match *self {
            Self::Reduce { data_type, markers, measures } => reduces(gpu, data_type, markers, measures),
            Self::Copy { data_type, overlay } => copies(gpu, data_type, overlay),
            Self::Compare { data_type, any_nan } => compares(gpu, data_type, any_nan),
            Self::CompareValues(types) => compares_values(gpu, types),
            Self::OwnPasses(data_type) => does_own_passes(gpu, data_type),
            Self::Fold(data_type) => folds_alike(gpu, data_type),
            Self::Decode(ref stages) => decodes(gpu, stages),
        }
    }
}

fn reduces(gpu: &Gpu, data_type: DataType, markers: usize, measures: Measures) -> Result<bool> {
    let (judge, bytes) = sample(data_type, markers)?;
    let plane = |plane| whole().window(&Region::new([plane..plane + 1, 0..SHAPE[1], 0..SHAPE[2]]));
    let views = [plane(0), plane(1), whole().window(&Region::new([3..4, 20..31, 7..30])), part(), whole()];
    let found = gpu.reduce(&upload(gpu, &bytes)?, &views, &judge, measures)?;
    Ok(views.iter().map(|view| cpu::reduce(&bytes, view, &judge, measures)).eq(found))
}

fn does_own_passes(gpu: &Gpu, data_type: DataType) -> Result<bool> {
    let (judge, bytes) = sample(data_type, 2)?;
    let mut question = Question::new(judge, Measures { steps: Some(0), ..Measures::STATS }).with_digests(vec![0; 3]);
    if let Some(keys) = data_type.finite_keys() {
        let mut bins = Bins::up_to(*keys.end());
        let middle = keys.start().midpoint(*keys.end());
        bins.push_many(&(keys.start() + 9..=middle), 12);
        bins.push_one(middle + 1);
        question.wants_moments = true;
        question.countings = vec![Arc::new(Counting::new(bins))];
    }
    let take_counts = || question.countings.first().map(|counting| counting.take());
    let views = [(whole(), vec![0; 3]), (part(), vec![2, 3, 5])];
    let found = gpu.answer(&upload(gpu, &bytes)?, &views, &question)?;
    let found_counts = take_counts();
    let expected: Vec<_> = views.iter().map(|(view, origin)| cpu::answer(&bytes, view, origin, &question)).collect();
    Ok(found == expected && found_counts == take_counts())
}

fn copies(gpu: &Gpu, data_type: DataType, overlay: bool) -> Result<bool> {
    let (judge, bytes) = sample(data_type, 2)?;
    let transposed = Strided::ordered(&part().shape, [2, 0, 1].into_iter()).at(4099);
    let aligned = Strided::dense(&[4096]);
    let transfers = [Transfer::between(&part(), &transposed), Transfer::between(&aligned.clone().at(8192), &aligned)];
    let mut expected = vec![0xa5; bytes.len()];
    let mut found = expected.clone();
    let target = upload(gpu, &expected)?;
    gpu.copy(data_type.size(), &upload(gpu, &bytes)?, &transfers, overlay.then_some(&judge), &target)?;
    gpu.read(&target, &mut found)?;
    if overlay {
        cpu::overlay(&judge, &bytes, &transfers, &mut expected);
    } else {
        cpu::copy(data_type.size(), &bytes, &transfers, &mut expected);
    }
    Ok(found == expected)
}

fn compares(gpu: &Arc<Gpu>, data_type: DataType, any_nan: bool) -> Result<bool> {
    let (_, bytes) = sample(data_type, 2)?;
    let (_, others) = sample(data_type, 0)?;
    let one_sided =
        Vec::from_iter(Some(DataType::bits_in(&bytes[..data_type.size()])).filter(|&bits| !data_type.is_nan(bits)));
    let sameness = Sameness::Bits(Equality { data_type, any_nan, one_sided });
    Ok(compares_alike(gpu, &sameness, [&bytes, &bytes], &part())?
        && compares_alike(gpu, &sameness, [&bytes, &others], &part())?
        && compares_alike(gpu, &sameness, [&bytes, &others], &whole())?)
}

fn compares_values(gpu: &Arc<Gpu>, types: [DataType; 2]) -> Result<bool> {
    let (first_judge, first) = sample(types[0], 2)?;
    let (second_judge, second) = sample(types[1], 1)?;
    let sides = [
        Physical { judge: first_judge, scale: 1.0, offset: 0.0 },
        Physical { judge: second_judge, scale: -0.01, offset: 273.15 },
    ];
    let sameness = Sameness::Within(Tolerance { absolute: 0.5, relative: 0.999, sides });
    compares_alike(gpu, &sameness, [&first, &second], &part())
}

fn compares_alike(gpu: &Arc<Gpu>, sameness: &Sameness, sides: [&[u8]; 2], view: &Strided) -> Result<bool> {
    let task = Arc::new(Compare::new(sameness)?);
    let inputs = sides.map(|bytes| Input::Cells { bytes: bytes.into(), view: view.clone() });
    let found = Feeder::answer(gpu, Order { task, inputs: inputs.into(), detail: (), tag: () })?;
    Ok(found == Some(cpu::compare(sameness, (sides[0], view), (sides[1], view))))
}

fn decodes(gpu: &Arc<Gpu>, stages: &[Stage]) -> Result<bool> {
    let (_, bytes) = sample(DataType::Float32, 2)?;
    let chain = Chain::in_c_order(DataType::Float32, SHAPE.len(), false, Stages(stages.to_vec()));
    let mut scratch = Scratch::default();
    let encoded = chain.encode(&bytes, &SHAPE, &mut scratch)?;
    let Some(plan) = chain.plan(&encoded, &SHAPE) else { return Ok(false) };
    let task = Arc::new(Place { cell_bytes: 4, target: gpu.allocate(bytes.len())? });
    let inputs = vec![Input::Encoded { bytes: &encoded, plan, view: whole() }];
    let placed = Feeder::answer(gpu, Order { task: task.clone(), inputs, detail: whole(), tag: () })?;
    let mut found = vec![0; bytes.len()];
    gpu.read(&task.target, &mut found)?;
    Ok(placed.is_some() && found == bytes)
}
