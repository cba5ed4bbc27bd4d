//! Folding verdicts into a report. Absent chunks enter by arithmetic, never one by one.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::survey::Verdict;
use super::{ArrayReport, ScanOptions};
use crate::element::{Depth, Judge, Scalar, Summary};
use crate::geometry::{ChunkGrid, Region};
use crate::ops::share::Partial;

/// The numbers of the stored chunks, by what they hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Stored {
    pub data: Vec<u64>,
    pub prunable: Vec<u64>,
    /// Empty, but not prunable.
    pub kept: Vec<u64>,
}

impl Stored {
    fn all(&self) -> impl Iterator<Item = u64> {
        itertools::chain!(&self.data, &self.prunable, &self.kept).copied()
    }
}

/// What is known of some stored chunks of one array.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::ops) struct Tally {
    stored: Stored,
    stored_cells: u64,
    objects: u64,
    stored_bytes: u64,
    prunable_objects: u64,
    prunable_bytes: u64,
    pub(super) summary: Summary,
}

impl Partial for Tally {
    fn merge(&mut self, other: Self) {
        self.stored.data.extend(other.stored.data);
        self.stored.prunable.extend(other.stored.prunable);
        self.stored.kept.extend(other.stored.kept);
        self.stored_cells += other.stored_cells;
        self.objects += other.objects;
        self.stored_bytes += other.stored_bytes;
        self.prunable_objects += other.prunable_objects;
        self.prunable_bytes += other.prunable_bytes;
        self.summary.merge(other.summary);
    }
}

impl Tally {
    pub(super) fn of_object(grid: &ChunkGrid, verdicts: Vec<Verdict>, bytes: u64) -> Self {
        let mut tally = Self { objects: 1, stored_bytes: bytes, ..Self::default() };
        for Verdict { chunk, encoded_bytes, summary, .. } in verdicts {
            tally.add(chunk, grid.region_of(chunk).cells(), encoded_bytes, summary);
        }
        let Stored { data, prunable, kept } = &tally.stored;
        tally.prunable_objects = (data.is_empty() && kept.is_empty() && !prunable.is_empty()).into();
        tally
    }

    /// Takes in a chunk of an array in memory. The summary's bounds count from the chunk.
    pub fn add_in_memory(&mut self, chunk: u64, region: &Region, judge: &Judge, summary: Summary) {
        let bytes = region.cells() * judge.data_type.size() as u64;
        self.stored_bytes += bytes;
        self.add(chunk, region.cells(), bytes, summary.reframed(|bounds| bounds.shifted(&region.start())));
    }

    fn add(&mut self, chunk: u64, cells: u64, bytes: u64, summary: Summary) {
        match (summary.has_data, summary.all_fill) {
            (true, _) => self.stored.data.push(chunk),
            (false, false) => self.stored.kept.push(chunk),
            (false, true) => {
                self.stored.prunable.push(chunk);
                self.prunable_bytes += bytes;
            }
        }
        self.stored_cells += cells;
        self.summary.merge(summary);
    }

    /// The report of an array with no name, once every stored chunk is in.
    pub fn into_report(mut self, grid: &ChunkGrid, judge: &Judge, options: &ScanOptions) -> ArrayReport {
        [&mut self.stored.data, &mut self.stored.prunable, &mut self.stored.kept]
            .into_iter()
            .for_each(|numbers| numbers.sort_unstable());
        let (depth, data_type) = (options.depth, judge.data_type);
        let stored = (self.stored.data.len() + self.stored.prunable.len() + self.stored.kept.len()) as u64;
        let absent_is_data = judge.is_valid(judge.background());
        if absent_is_data && stored < grid.len() && depth >= Depth::Domain {
            self.summary.merge(Summary::uniform(
                judge,
                judge.background(),
                grid.cells() - self.stored_cells,
                Some(absent_hull(grid, &self.stored)),
            ));
        }
        let with_data = self.stored.data.len() as u64 + if absent_is_data { grid.len() - stored } else { 0 };
        let extremes = self.summary.extremes.filter(|_| depth == Depth::Stats);
        let value = |key| Scalar::from_bits(data_type.bits_of_key(key), data_type);
        ArrayReport {
            path: String::new(),
            shape: grid.shape().to_vec(),
            chunk_shape: grid.longest_edges(),
            shard_shape: None,
            data_type,
            dimension_names: None,
            is_coordinate: false,
            missing: judge.missing(),
            chunks: grid.len(),
            stored,
            empty: grid.len() - with_data,
            prunable: self.stored.prunable.len() as u64,
            prunable_bytes: self.prunable_bytes,
            objects: self.objects,
            prunable_objects: self.prunable_objects,
            stored_bytes: self.stored_bytes,
            depth,
            domain: self.summary.bounds,
            domain_coordinates: Vec::new(),
            valid: (depth == Depth::Stats).then_some(self.summary.valid),
            min: extremes.map(|(least, _)| value(least)),
            max: extremes.map(|(_, greatest)| value(greatest)),
            counts: grid.counts().to_vec(),
            numbers: self.stored.into(),
            absent_is_data,
            list: options.list,
        }
    }
}

/// The hull of the absent chunks, of which there is at least one. On each axis it leaves out the outer layers that are fully stored.
fn absent_hull(grid: &ChunkGrid, stored: &Stored) -> Region {
    let mut layers = vec![HashMap::<u64, u64>::new(); grid.counts().len()];
    for number in stored.all() {
        layers
            .iter_mut()
            .zip(grid.index(number))
            .for_each(|(layers, position)| *layers.entry(position).or_default() += 1);
    }
    Region::new(itertools::izip!(grid.axes(), grid.counts(), layers).map(|(axis, &count, layers)| {
        let has_absent = |position: &u64| layers.get(position).is_none_or(|&stored| stored < grid.len() / count);
        let (first, last) = ((0..count).find(has_absent).unwrap_or(0), (0..count).rfind(has_absent).unwrap_or(0));
        axis.range(first).start..axis.range(last).end
    }))
}
