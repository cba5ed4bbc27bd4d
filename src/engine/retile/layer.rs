//! Parts that lie side by side, and are read as one. Thousands of daily files then cost what one array of that size does.

use crate::element::{Bits, Judge};
use crate::geometry::{Region, hull};
use crate::source::Part;

/// Its parts fill a box without overlapping, their absent chunks read alike, and one part's chunks hold any other's.
pub(super) struct Layer<'a> {
    /// None is empty, and there is at least one.
    pub parts: Vec<&'a Part>,
    pub window: Region,
    /// Those of that part's chunks.
    pub longest_edges: Vec<u64>,
}

impl<'a> Layer<'a> {
    /// Oldest first.
    pub fn all(parts: &'a [Part]) -> Vec<Self> {
        let mut layers: Vec<Self> = Vec::new();
        for part in parts.iter().filter(|part| !part.cut.is_empty()) {
            if !layers.last_mut().is_some_and(|layer| layer.takes(part)) {
                layers.push(Self {
                    parts: vec![part],
                    window: part.window(),
                    longest_edges: part.array.chunks.longest_edges(),
                });
            }
        }
        layers
    }

    /// Adds a part, if it is still a layer then.
    fn takes(&mut self, part: &'a Part) -> bool {
        let window = part.window();
        let Some(both) = hull(Some(self.window.clone()), Some(window.clone())) else { return false };
        let abuts = self.window.intersection(&window).is_none() && both.cells() - window.cells() == self.window.cells();
        let is_alike = self.only_valid().is_none()
            && part.only_valid.is_none()
            && part.array.absent_value() == self.absent_value();
        // Staging reads boxes of the longest edges, and for maps beside series such a box would be the whole cube.
        let edges = part.array.chunks.longest_edges();
        let longest: Vec<u64> = edges.iter().zip(&self.longest_edges).map(|(&own, &others)| own.max(others)).collect();
        let nests = longest == edges || longest == self.longest_edges;
        if !(abuts && is_alike && nests) {
            return false;
        }
        self.parts.push(part);
        self.window = both;
        self.longest_edges = longest;
        true
    }

    pub fn absent_value(&self) -> Bits {
        self.parts[0].array.absent_value()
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
}
