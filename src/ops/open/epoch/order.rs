//! The order of an epoch's patches, and from which batch to which each chunk is needed.
//!
//! Blocks enter the window in a random order, whenever there is room, and stay for a random while. Each patch gets a
//! random moment while its layer is there, and the patches are sorted by those moments.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use fastrand::Rng;
use itertools::Itertools;
use ndarray::ArrayView2;

use super::BatchOptions;
use super::blocks::{Blocking, Outline};
use super::member::Member;

/// How long a layer is in the window on average, in the units of moments.
const LAYER_TIME: u64 = 1 << 32;

pub(super) struct Order {
    /// Rows of the origins.
    pub patches: Vec<u32>,
    /// For each array, in the order of their first batches.
    pub stays: Vec<Vec<Stay>>,
}

/// A stretch of batches during which a chunk is needed.
pub(super) struct Stay {
    pub chunk: u64,
    pub first: usize,
    pub last: usize,
    pub patches: usize,
}

/// A row of the origins, and where that patch starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Filed {
    block: u64,
    layer: u64,
    row: u32,
}

fn blocks(filed: &[Filed]) -> impl Iterator<Item = &[Filed]> {
    filed.chunk_by(|first, second| first.block == second.block)
}

/// The rows of each.
fn layers(filed: &[Filed]) -> impl Iterator<Item = Vec<u32>> {
    let layers = filed.chunk_by(|first, second| (first.block, first.layer) == (second.block, second.layer));
    layers.map(|layer| layer.iter().map(|patch| patch.row).collect())
}

/// Sorted by block and layer.
fn file(first: &Member, origins: ArrayView2<'_, i64>, rows: Range<usize>, blocking: &Blocking) -> Vec<Filed> {
    let counts = first.array.source.chunks.counts();
    let mut filed = Vec::with_capacity(rows.len());
    for row in rows {
        let mut patch = Filed { block: 0, layer: 0, row: row as u32 };
        for (axis, &start) in origins.row(row).iter().enumerate() {
            let home = first.home_along(axis, start);
            patch.block = patch.block * counts[axis] + home / blocking.homes[axis];
            if blocking.layers_along == Some(axis) {
                patch.layer = home;
            }
        }
        filed.push(patch);
    }
    filed.sort_unstable();
    filed
}

/// One worker's positions among so many. No two shares differ by more than one.
fn share(count: usize, options: &BatchOptions) -> Range<usize> {
    let start_of = |worker: usize| (count as u128 * worker as u128 / options.workers as u128) as usize;
    start_of(options.worker)..start_of(options.worker + 1)
}

impl Order {
    pub fn new(members: &[Member], origins: ArrayView2<'_, i64>, options: &BatchOptions) -> Self {
        let count = origins.nrows();
        let own = share(count, options);
        let (filed, mut patches) = match options.seed {
            None => {
                let blocking = Blocking::of_single_homes(origins.ncols());
                (file(&members[0], origins, own.clone(), &blocking), own.map(|row| row as u32).collect())
            }
            Some(seed) => {
                let outline = Outline::new(members, origins, options.size);
                let all = file(&members[0], origins, 0..count, &outline.best_blocking());
                let mut rng = Rng::with_seed(seed);
                let mut shuffled = blocks(&all).collect_vec();
                rng.shuffle(&mut shuffled);
                // A share is a run of blocks, so that workers seldom need the same chunk.
                let filed = shuffled.into_iter().flatten().skip(own.start).take(own.len()).copied().collect_vec();
                let mut rng = Rng::with_seed(rng.u64(..) ^ options.worker as u64);
                let times = times_in_window(members, origins, &outline, &filed, &mut rng);
                let patches = by_moment(&filed, &times, &mut rng);
                (filed, patches)
            }
        };
        if options.drop_last {
            patches.truncate(patches.len() - patches.len() % options.size);
        }
        let mut batch_of = vec![None; count];
        for (position, &row) in patches.iter().enumerate() {
            batch_of[row as usize] = Some((position / options.size) as u32);
        }
        let stays = members.iter().map(|member| stays(member, origins, &filed, &batch_of)).collect();
        Self { patches, stays }
    }
}

/// When each block is in the window.
fn times_in_window(
    members: &[Member],
    origins: ArrayView2<'_, i64>,
    outline: &Outline<'_>,
    filed: &[Filed],
    rng: &mut Rng,
) -> Vec<Range<u64>> {
    let (limited, mut rooms): (Vec<&Member>, Vec<i64>) =
        members.iter().filter_map(|member| Some((member, outline.window(member)? as i64))).unzip();
    let mut times: Vec<Range<u64>> = Vec::new();
    let mut present = BinaryHeap::<Reverse<(u64, usize, Vec<i64>)>>::new();
    let mut now = 0;
    for block in blocks(filed) {
        let most_chunks = |member: &&Member| layers(block).map(|rows| member.needs(origins, &rows).len() as i64).max();
        let takes = limited.iter().filter_map(most_chunks).collect_vec();
        while rooms.iter().zip(&takes).any(|(room, chunks)| room < chunks)
            && let Some(Reverse((end, _, took))) = present.pop()
        {
            now = end;
            for (room, chunks) in rooms.iter_mut().zip(took) {
                *room += chunks;
            }
        }
        for (room, chunks) in rooms.iter_mut().zip(&takes) {
            *room -= chunks;
        }
        // With equal times all would leave at once, and the caller would wait for a whole window.
        let end = now + layers(block).count() as u64 * rng.u64(LAYER_TIME / 2..LAYER_TIME * 3 / 2);
        present.push(Reverse((end, times.len(), takes)));
        times.push(now..end);
    }
    // The last ones leave together, so that the last batch is mixed too.
    let end = times.iter().map(|time| time.end).max().unwrap_or(0);
    for Reverse((_, block, _)) in present {
        times[block].end = end;
    }
    times
}

fn by_moment(filed: &[Filed], times: &[Range<u64>], rng: &mut Rng) -> Vec<u32> {
    let mut moments = Vec::with_capacity(filed.len());
    for (block, time) in blocks(filed).zip(times) {
        let each = (time.end - time.start) / layers(block).count() as u64;
        for (rows, position) in layers(block).zip(0..) {
            for row in rows {
                moments.push((time.start + position * each + rng.u64(..each), row));
            }
        }
    }
    moments.sort_unstable();
    moments.into_iter().map(|(_, row)| row).collect()
}

/// `batch_of` has the batch of each row that is in the epoch.
fn stays(member: &Member, origins: ArrayView2<'_, i64>, filed: &[Filed], batch_of: &[Option<u32>]) -> Vec<Stay> {
    let mut of_layers = Vec::new();
    for rows in layers(filed) {
        let batches = rows.iter().filter_map(|&row| batch_of[row as usize]).map(|batch| batch as usize);
        let Some((first, last)) = batches.minmax().into_option() else { continue };
        for (chunk, patches) in member.needs(origins, &rows) {
            of_layers.push(Stay { chunk, first, last, patches });
        }
    }
    of_layers.sort_by_key(|stay| (stay.first, Reverse(stay.last)));

    // A chunk stays on if another layer needs it by the next batch.
    let mut stays: Vec<Stay> = Vec::new();
    let mut latest = HashMap::<u64, usize>::new();
    for stay in of_layers {
        match latest.get(&stay.chunk).map(|&position| &mut stays[position]) {
            Some(earlier) if stay.first <= earlier.last + 1 => {
                earlier.last = earlier.last.max(stay.last);
                earlier.patches += stay.patches;
            }
            _ => {
                latest.insert(stay.chunk, stays.len());
                stays.push(stay);
            }
        }
    }
    stays
}
