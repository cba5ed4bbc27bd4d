//! The cells that a read wants, chunk by chunk, and their places in its result. No two pieces share a place.

use std::collections::HashMap;
use std::ops::Range;

use itertools::{Either, Itertools, izip};

use crate::element::Bits;
use crate::geometry::{ChunkGrid, Region, Strided, unravel};
use crate::source::Description;

/// Indices a step apart along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The first, which is the highest if the step is negative.
    pub start: u64,
    /// Not zero.
    pub step: i64,
    /// How many there are.
    pub count: u64,
}

/// Boxes of one shape, which are padded where they reach outside a region of the array.
pub(crate) struct Patches {
    shape: Vec<u64>,
    pad: Bits,
    insides: Vec<Inside>,
}

/// The part of a patch that lies in the array.
struct Inside {
    cells: Region,
    /// Where the first of them lies in the patch.
    lead: Vec<u64>,
}

pub(crate) enum Wanted {
    /// One for each axis, within the array.
    Slices(Vec<Slice>),
    Patches(Patches),
}

/// What one chunk gives.
pub(super) struct ChunkPieces {
    pub chunk: u64,
    pub pieces: Vec<Region>,
    /// For each piece, where it goes. One that is shorter than its piece takes cells at even steps, from end to end.
    pub places: Vec<Strided>,
}

/// What one chunk gives to a slice.
struct Stretch {
    chunk: u64,
    cells: Range<u64>,
    /// How many indices of the slice there are in lower chunks, and in this one.
    before: u64,
    count: u64,
}

impl Slice {
    fn lowest(self) -> u64 {
        if self.step > 0 { self.start } else { self.start - (self.count - 1) * self.step.unsigned_abs() }
    }

    /// Rising, and in a list for each shard.
    fn stretches(self, array: &Description, axis: usize) -> Vec<Vec<Stretch>> {
        let [chunks, objects] = [&array.chunks, &array.objects].map(|grid| &grid.axes()[axis]);
        let step = self.step.unsigned_abs();
        let mut stretches = Vec::new();
        let mut before = 0;
        while before < self.count {
            let first = self.lowest() + before * step;
            let chunk = chunks.chunk_at(first);
            let count = (chunks.range(chunk).end - first).div_ceil(step).min(self.count - before);
            stretches.push(Stretch { chunk, cells: first..first + (count - 1) * step + 1, before, count });
            before += count;
        }
        let by_object = stretches.into_iter().chunk_by(|stretch| objects.chunk_at(stretch.cells.start));
        by_object.into_iter().map(|(_, within)| within.collect()).collect()
    }
}

impl Patches {
    /// `origins` count from the start of `region`, and may lie outside it.
    pub fn new(region: &Region, origins: impl Iterator<Item: Iterator<Item = i64>>, shape: &[u64], pad: Bits) -> Self {
        let mut insides = Vec::new();
        for origin in origins {
            let mut ranges = Vec::new();
            let mut lead = Vec::new();
            for (start, &edge, selected) in izip!(origin, shape, region.ranges()) {
                let length = i128::from(selected.end - selected.start);
                let place = |index: i128| selected.start + index.clamp(0, length) as u64;
                ranges.push(place(start.into())..place(i128::from(start) + i128::from(edge)));
                lead.push(start.min(0).unsigned_abs());
            }
            insides.push(Inside { cells: Region::new(ranges), lead });
        }
        Self { shape: shape.to_vec(), pad, insides }
    }

    fn place_of(&self, patch: usize) -> Strided {
        let dense = Strided::dense(&self.shape);
        let before = patch * dense.cells();
        dense.at(before)
    }

    /// Each chunk with the patches that need it, in the order in which one first does.
    fn by_chunk(&self, grid: &ChunkGrid) -> Vec<(u64, Vec<usize>)> {
        let mut all: Vec<(u64, Vec<usize>)> = Vec::new();
        let mut positions = HashMap::new();
        for (patch, inside) in self.insides.iter().enumerate() {
            for index in grid.touching(&inside.cells).indices() {
                let chunk = grid.number(&index);
                let position = *positions.entry(chunk).or_insert(all.len());
                if position == all.len() {
                    all.push((chunk, Vec::new()));
                }
                all[position].1.push(patch);
            }
        }
        all
    }

    fn pieces_of(&self, grid: &ChunkGrid, chunk: u64, patches: &[usize]) -> ChunkPieces {
        let region = grid.region_of(chunk);
        let mut own = ChunkPieces { chunk, pieces: Vec::new(), places: Vec::new() };
        for &patch in patches {
            let Inside { cells, lead } = &self.insides[patch];
            let Some(piece) = region.intersection(cells) else { continue };
            let mut place = self.place_of(patch);
            for (axis, range) in piece.ranges().iter().enumerate() {
                let before = range.start - cells.ranges()[axis].start + lead[axis];
                place.offset += before as usize * place.strides[axis] as usize;
                place.shape[axis] = range.end - range.start;
            }
            own.places.push(place);
            own.pieces.push(piece);
        }
        own
    }
}

impl Wanted {
    pub fn region(region: &Region) -> Self {
        let slice = |range: &Range<u64>| Slice { start: range.start, step: 1, count: range.end - range.start };
        Self::Slices(region.ranges().iter().map(slice).collect())
    }

    /// That of the result.
    pub fn shape(&self) -> Vec<u64> {
        match self {
            Self::Slices(slices) => slices.iter().map(|slice| slice.count).collect(),
            Self::Patches(patches) => [&[patches.insides.len() as u64], &patches.shape[..]].concat(),
        }
    }

    /// Whether each piece is taken whole and in its own order, as a device takes it.
    pub fn is_plain(&self) -> bool {
        match self {
            Self::Slices(slices) => slices.iter().all(|slice| slice.step == 1),
            Self::Patches(_) => true,
        }
    }

    /// A cell, and the places that must hold it before the pieces come.
    pub(super) fn padding(&self) -> (Bits, Vec<Strided>) {
        let Self::Patches(patches) = self else { return (0, Vec::new()) };
        let cells = Region::whole(&patches.shape).cells();
        let padded = patches.insides.iter().positions(|inside| inside.cells.cells() < cells);
        (patches.pad, padded.map(|patch| patches.place_of(patch)).collect())
    }

    /// How many chunks give something, and what each does. Those of one shard come together.
    ///
    /// Slices go through so many `lanes` of the result in turn.
    pub(super) fn chunks<'a>(
        &'a self,
        array: &'a Description,
        lanes: u64,
    ) -> (u64, impl Iterator<Item = ChunkPieces> + Send + use<'a>) {
        let slices = match self {
            Self::Slices(slices) => slices,
            Self::Patches(patches) => {
                let all = patches.by_chunk(&array.chunks);
                let pieces_of = |(chunk, needing): (u64, Vec<usize>)| patches.pieces_of(&array.chunks, chunk, &needing);
                return (all.len() as u64, Either::Left(all.into_iter().map(pieces_of)));
            }
        };
        let mut rising = Strided::dense(&self.shape());
        for (slice, stride) in slices.iter().zip(&mut rising.strides).filter(|(slice, _)| slice.step < 0) {
            rising.offset += slice.count.saturating_sub(1) as usize * *stride as usize;
            *stride = -*stride;
        }
        let axes = slices.iter().enumerate().map(|(axis, slice)| slice.stretches(array, axis)).collect_vec();
        let count = axes.iter().map(|objects| objects.iter().map(Vec::len).sum::<usize>() as u64).product();
        let objects = in_lanes(axes.iter().map(|objects| objects.len() as u64).collect(), lanes);
        let in_object = move |object: Vec<u64>| {
            let within = axes.iter().zip(object).map(|(objects, position)| &objects[position as usize]).collect_vec();
            let mut all = Vec::new();
            for positions in Region::new(within.iter().map(|stretches| 0..stretches.len() as u64)).indices() {
                let own = || within.iter().zip(&positions).map(|(stretches, &position)| &stretches[position as usize]);
                all.push(ChunkPieces {
                    chunk: array.chunks.number(&own().map(|stretch| stretch.chunk).collect_vec()),
                    pieces: vec![Region::new(own().map(|stretch| stretch.cells.clone()))],
                    places: vec![rising.window(&Region::new(own().map(|it| it.before..it.before + it.count)))],
                });
            }
            all
        };
        (count, Either::Right(objects.flat_map(in_object)))
    }
}

/// Every index of a shape: its C order is cut into lanes, which take turns.
fn in_lanes(shape: Vec<u64>, lanes: u64) -> impl Iterator<Item = Vec<u64>> + Send {
    let count = Region::whole(&shape).cells();
    let lane_length = count.div_ceil(lanes);
    let numbers = (0..lane_length).flat_map(move |step| (step..count).step_by(lane_length as usize));
    numbers.map(move |number| unravel(number, &shape))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convention::Declaration;
    use crate::element::DataType;

    #[test]
    fn slices_give_each_place_once_and_the_right_cell() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..200 {
            let shape = (0..rng.usize(..4)).map(|_| rng.u64(1..12)).collect_vec();
            let edges = shape.iter().map(|_| rng.u64(1..5)).collect_vec();
            let mut array = Description::plain(
                Declaration::default().into(),
                DataType::UInt8,
                None,
                ChunkGrid::regular(&shape, &edges).unwrap(),
            );
            array.objects = array.chunks.with_edges(&edges.iter().map(|edge| 2 * edge).collect_vec());
            let mut slices = Vec::new();
            for &length in &shape {
                let (start, step) = (rng.u64(..length), rng.choice([-5, -1, 1, 1, 2, 7]).unwrap());
                let room = if step > 0 { length - 1 - start } else { start };
                slices.push(Slice { start, step, count: rng.u64(0..=room / i64::unsigned_abs(step)) + 1 });
            }
            let wanted = Wanted::Slices(slices.clone());
            let mut found = vec![Vec::new(); Region::whole(&wanted.shape()).cells() as usize];
            let (count, chunks) = wanted.chunks(&array, rng.u64(1..5));
            let chunks = chunks.collect_vec();
            assert!(chunks.len() as u64 == count && chunks.iter().map(|it| it.chunk).all_unique());
            for ChunkPieces { chunk, pieces, places } in chunks {
                assert!(array.chunks.region_of(chunk).contains(&pieces[0]));
                for (index, place) in Region::whole(&places[0].shape).indices().zip(places[0].offsets()) {
                    let cell = izip!(index, pieces[0].start(), &slices)
                        .map(|(n, start, it)| start + n * it.step.unsigned_abs());
                    found[place].push(cell.collect_vec());
                }
            }
            for (index, cells) in Region::whole(&wanted.shape()).indices().zip(found) {
                let expected = index.iter().zip(&slices).map(|(&n, it)| it.start.strict_add_signed(n as i64 * it.step));
                assert_eq!(cells, [expected.collect_vec()]);
            }
        }
    }
}
