//! Trying compressors on a sample of the chunks that a plan would write.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use crate::buffer::zeroed;
use crate::codec::{Chain, Scratch};
use crate::cpu::SharedTarget;
use crate::engine::job::Job;
use crate::engine::pipeline::{Destination, Patches, Supply, Wanted, place};
use crate::error::Result;
use crate::format::Compressor;
use crate::geometry::{ChunkGrid, Region, Runs};
use crate::source::{ChunkReader, OpenShards, Source};
use crate::write::Plan;

/// A sample has about this many bytes, but at least one chunk.
const SAMPLE_BYTES: u64 = 128 << 20;
const MOST_CHUNKS: u64 = 1024;
/// Past this many pairs of a stored chunk and a planned one, the sample is drawn from all chunks.
const MOST_PAIRS: u64 = 1 << 22;

/// What one compressor makes of one array.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// As it was given.
    pub compressor: String,
    /// An estimate for the whole array, without the chunks that hold only the fill value.
    pub stored_bytes: u64,
    /// The decoded gigabytes that one thread of this machine gives in a second. `None` if no sampled chunk has data.
    pub decode_gb_per_s: Option<f64>,
}

struct Sample {
    /// The cells of its chunks, one after another.
    bytes: Vec<u8>,
    /// The planned chunks that each stands for.
    weight: f64,
}

pub(super) fn run(
    job: &Job<'_>,
    array: &Arc<dyn Source>,
    plan: &Plan,
    compressors: &[Compressor],
) -> Result<Vec<Trial>> {
    if compressors.is_empty() {
        return Ok(Vec::new());
    }
    let workers = job.workers_for([array.access], array.working_bytes());
    let sample = job.on_workers(workers, || Sample::of(job, array, plan))?;
    let fill = array.fill.map(|fill| array.data_type.bytes_of(fill));
    let is_blank = |chunk: &[u8]| fill.as_ref().is_some_and(|fill| chunk.chunks(fill.len()).all(|cell| cell == fill));
    let chunks = sample.bytes.chunks(plan.chunk_bytes as usize).filter(|chunk| !is_blank(chunk)).collect_vec();

    let mut trials = Vec::new();
    for compressor in compressors {
        let chain = compressor.chain(array.data_type, plan.chunk_shape.len())?;
        let encode = |scratch: &mut Scratch, cells: &&[u8]| {
            job.proceed()?;
            Ok(chain.encode(cells, &plan.chunk_shape, scratch)?.to_vec())
        };
        let encoded: Vec<Vec<u8>> =
            job.on_threads(|| chunks.par_iter().map_init(Scratch::default, encode).collect())?;
        trials.push(Trial {
            compressor: compressor.to_string(),
            stored_bytes: (encoded.iter().map(Vec::len).sum::<usize>() as f64 * sample.weight).round() as u64,
            decode_gb_per_s: decode_rate(&chain, &encoded, plan)?,
        });
    }
    Ok(trials)
}

impl Sample {
    fn of(job: &Job<'_>, array: &Arc<dyn Source>, plan: &Plan) -> Result<Self> {
        let grid = ChunkGrid::regular(&plan.shape, &plan.chunk_shape)?;
        let candidates = may_have_data(job, array, &grid)?;
        let numbers = spread_over(&candidates, (SAMPLE_BYTES / plan.chunk_bytes).clamp(1, MOST_CHUNKS));
        let mut bytes = zeroed(numbers.len() * plan.chunk_bytes as usize)?;

        let whole = Region::whole(&plan.shape);
        let origins = numbers.iter().map(|&number| grid.region_of(number).start().into_iter().map(|at| at as i64));
        let wanted = Wanted::Patches(Patches::new(&whole, origins, &plan.chunk_shape, array.absent_value()));
        place(
            job,
            &Supply::once(job, array, &whole)?,
            None,
            &wanted,
            &Destination::Host(SharedTarget::new(&mut bytes)),
        )?;
        Ok(Self { bytes, weight: candidates.count() as f64 / numbers.len().max(1) as f64 })
    }
}

/// The numbers of the planned chunks that meet a stored one, so that a sparse array's sample is not all blank.
fn may_have_data(job: &Job<'_>, array: &Arc<dyn Source>, planned: &ChunkGrid) -> Result<Runs> {
    let all = Runs::from_iter(std::iter::once(0..planned.len()));
    if array.fill.is_none() || planned.len() == 0 {
        return Ok(all);
    }
    let whole = Region::whole(array.shape());
    let reader = ChunkReader::listed(array, &whole, &OpenShards::for_workers(1, [array]), &job.opener.stop)?;
    let mut found = Runs::default();
    let mut pairs = 0;
    for chunk in reader.stored_within(&whole)? {
        let met = planned.touching(&array.chunks.region_of(chunk));
        pairs += met.cells();
        if pairs > MOST_PAIRS {
            return Ok(all);
        }
        found.extend(met.indices().map(|index| planned.number(&index)).map(|number| number..number + 1));
    }
    Ok(found)
}

/// Up to `most` of some numbers: one from each of so many equal stretches, at a place that follows no pattern of the grid.
fn spread_over(candidates: &Runs, most: u64) -> Vec<u64> {
    let total = candidates.count();
    let stretches = most.min(total);
    let bound = |stretch: u64| (u128::from(total) * u128::from(stretch) / u128::from(stretches)) as u64;
    let mut rng = fastrand::Rng::with_seed(0);
    let mut ranks = (0..stretches).map(|stretch| rng.u64(bound(stretch)..bound(stretch + 1))).peekable();
    let mut numbers = Vec::new();
    let mut passed = 0;
    for run in candidates.iter() {
        while let Some(rank) = ranks.next_if(|&rank| rank < passed + (run.end - run.start)) {
            numbers.push(run.start + rank - passed);
        }
        passed += run.end - run.start;
    }
    numbers
}

/// The better of two turns. Each chunk is also copied out, which is all that an uncompressed one costs.
fn decode_rate(chain: &Chain, encoded: &[Vec<u8>], plan: &Plan) -> Result<Option<f64>> {
    let mut scratch = Scratch::default();
    let mut cells = zeroed(plan.chunk_bytes as usize)?;
    let mut least = Duration::MAX;
    for _ in 0..2 {
        let start = Instant::now();
        for chunk in encoded {
            cells.copy_from_slice(chain.decode(chunk, &plan.chunk_shape, &mut scratch)?);
            std::hint::black_box(&cells);
        }
        least = least.min(start.elapsed());
    }
    let bytes = (encoded.len() * cells.len()) as f64;
    Ok((!encoded.is_empty()).then(|| bytes / least.as_nanos().max(1) as f64))
}
