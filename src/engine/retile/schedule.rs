//! Which tiles there are to make, in which tasks, and from which layers.

use std::collections::BTreeSet;

use itertools::{Either, Itertools};

use super::Retile;
use super::feed::Feed;
use crate::geometry::{ChunkGrid, Overlaps, Region};

/// A feed that has something to read for a tile. They sort by task, then by tile, then oldest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Touch {
    task: u64,
    tile: u64,
    feed: usize,
}

pub(super) struct Schedule<'a> {
    feeds: &'a [Feed<'a>],
    own: &'a Region,
    tiles: &'a ChunkGrid,
    /// A task is a tile of whole objects, or one shard that takes several tiles.
    pub tasks: ChunkGrid,
    pub writes_everywhere: bool,
    touches: BTreeSet<Touch>,
    /// The positions of the dense feeds, which also overwrite where they store nothing, and their windows.
    dense: Vec<usize>,
    dense_windows: Overlaps,
}

/// The part of the output that a worker makes at once.
pub(super) struct Tile<'a> {
    pub number: u64,
    pub region: Region,
    /// Oldest first.
    pub feeds: Vec<&'a Feed<'a>>,
}

impl<'a> Schedule<'a> {
    /// For the cells `own` of the output.
    pub fn new(retile: &Retile, tiles: &'a ChunkGrid, feeds: &'a [Feed<'a>], own: &'a Region) -> Self {
        let edges = tiles.longest_edges().into_iter().zip(retile.objects.longest_edges());
        let tasks = tiles.with_edges(&edges.map(|(tile, object)| tile.max(object)).collect_vec());
        let mut touches = BTreeSet::new();
        for (position, feed) in feeds.iter().enumerate() {
            for index in feed.regions().flat_map(|region| tiles.touching(&region).indices()) {
                let task = tasks.number(&tasks.touching(&tiles.region(&index)).start());
                touches.insert(Touch { task, tile: tiles.number(&index), feed: position });
            }
        }
        let dense = feeds.iter().positions(|feed| feed.layer.only_valid().is_none()).collect_vec();
        let dense_windows = Overlaps::new(dense.iter().map(|&position| feeds[position].window.clone()).collect());
        Self { feeds, own, tiles, tasks, writes_everywhere: retile.writes_everywhere(), touches, dense, dense_windows }
    }

    /// Their numbers, rising.
    pub fn task_numbers(&self) -> impl Iterator<Item = u64> + Send {
        match self.writes_everywhere {
            true => Either::Left(self.tasks.touching(self.own).indices().map(|index| self.tasks.number(&index))),
            false => Either::Right(self.touches.iter().map(|touch| touch.task).dedup()),
        }
    }

    pub fn task_count(&self) -> u64 {
        if self.writes_everywhere { self.tasks.touching(self.own).cells() } else { self.task_numbers().count() as u64 }
    }

    fn touches_from(&self, task: u64, tile: u64) -> impl Iterator<Item = &Touch> {
        self.touches.range(Touch { task, tile, feed: 0 }..).take_while(move |touch| touch.task == task)
    }

    pub fn tiles_of(&self, task: u64) -> impl Iterator<Item = Tile<'a>> {
        let numbers = match self.writes_everywhere {
            true => Either::Left(
                self.tiles.touching(&self.tasks.region_of(task)).indices().map(|it| self.tiles.number(&it)),
            ),
            false => Either::Right(self.touches_from(task, 0).map(|touch| touch.tile).dedup()),
        };
        numbers.filter_map(move |number| {
            let region = self.tiles.region_of(number).intersection(self.own)?;
            let reading =
                self.touches_from(task, number).take_while(|touch| touch.tile == number).map(|touch| touch.feed);
            let covering = self.dense_windows.with(&region).map(|position| self.dense[position]);
            let feeds = reading.merge(covering).dedup().map(|position| &self.feeds[position]).collect();
            Some(Tile { number, region, feeds })
        })
    }
}
