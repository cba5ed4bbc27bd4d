//! Parts that lie side by side, and are read as one. Thousands of daily files then cost what one array of that size does.

use crate::element::{Bits, Judge};
use crate::geometry::{Region, hull};
use crate::source::Part;

/// Its parts fill a box without overlapping, and their absent chunks read alike.
pub(super) struct Layer<'a> {
    /// None is empty, and there is at least one.
    pub parts: Vec<&'a Part>,
    pub window: Region,
}

impl<'a> Layer<'a> {
    /// Oldest first.
    pub fn all(parts: &'a [Part]) -> Vec<Self> {
        let mut layers: Vec<Self> = Vec::new();
        for part in parts.iter().filter(|part| !part.cut.is_empty()) {
            if !layers.last_mut().is_some_and(|layer| layer.takes(part)) {
                layers.push(Self { parts: vec![part], window: part.window() });
            }
        }
        layers
    }

    /// Adds a part, if it is still a layer then.
    fn takes(&mut self, part: &'a Part) -> bool {
        let window = part.window();
        let Some(both) = hull(Some(self.window.clone()), Some(window.clone())) else { return false };
        let abuts = self.window.intersection(&window).is_none() && both.cells() - window.cells() == self.window.cells();
        let is_alike =
            self.only_valid().is_none() && part.only_valid.is_none() && part.array.background() == self.background();
        if abuts && is_alike {
            self.parts.push(part);
            self.window = both;
        }
        abuts && is_alike
    }

    pub fn background(&self) -> Bits {
        self.parts[0].array.background()
    }

    /// A sparse layer has this, and only one part.
    pub fn only_valid(&self) -> Option<&'a Judge> {
        self.parts[0].only_valid.as_ref()
    }

    /// The same cells, counted so that the first part's chunks start at multiples of their edges.
    pub fn to_own(&self, region: &Region) -> Region {
        region.relative_to(&self.window.start()).shifted(&self.parts[0].cut.start())
    }

    /// The inverse of [`Self::to_own`], for the cells that lie in the layer.
    pub fn to_whole(&self, region: &Region) -> Option<Region> {
        let shared = region.intersection(&self.to_own(&self.window))?;
        Some(shared.relative_to(&self.parts[0].cut.start()).shifted(&self.window.start()))
    }

    /// How far its own cells reach on each axis.
    pub fn own_shape(&self) -> Vec<u64> {
        self.to_own(&self.window).ranges().iter().map(|range| range.end).collect()
    }

    /// The longest edge of any part's chunks on each axis.
    pub fn longest_edges(&self) -> Vec<u64> {
        let mut longest = self.parts[0].array.chunks.longest_edges();
        for part in &self.parts[1..] {
            for (longest, edge) in longest.iter_mut().zip(part.array.chunks.longest_edges()) {
                *longest = edge.max(*longest);
            }
        }
        longest
    }
}
