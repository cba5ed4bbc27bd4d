//! The pieces that an array is made of. One that is stored has a single part, and a view may have many.

use std::sync::Arc;

use super::Source;
use crate::element::Judge;
use crate::geometry::Region;

/// A box of a stored array, with its own grid, codecs and fill value, at its place in the whole.
#[derive(Clone)]
pub(crate) struct Part {
    pub array: Arc<dyn Source>,
    /// The cells of `array` that are taken.
    pub cut: Region,
    /// Where the first of them lies in the whole.
    pub offset: Vec<u64>,
    /// With a judge, only its valid cells cover those of earlier parts.
    pub only_valid: Option<Judge>,
    /// The name of the input that it comes from, where there are several.
    pub input: Option<Arc<str>>,
}

impl Part {
    /// At the origin of the whole.
    pub fn new(array: &Arc<dyn Source>, cut: Region) -> Self {
        Self { array: array.clone(), offset: vec![0; cut.ranges().len()], cut, only_valid: None, input: None }
    }

    pub fn whole(array: &Arc<dyn Source>) -> Self {
        Self::new(array, Region::whole(array.shape()))
    }

    pub fn at(self, offset: Vec<u64>) -> Self {
        Self { offset, ..self }
    }

    /// The cells of the whole that it covers.
    pub fn window(&self) -> Region {
        Region::whole(&self.cut.shape()).shifted(&self.offset)
    }

    /// Where those cells of a region of `array` that are taken lie in the whole.
    pub fn to_whole(&self, region: &Region) -> Option<Region> {
        Some(region.intersection(&self.cut)?.relative_to(&self.cut.start()).shifted(&self.offset))
    }

    /// Where a region within its window lies in `array`.
    pub fn to_source(&self, region: &Region) -> Region {
        region.relative_to(&self.offset).shifted(&self.cut.start())
    }

    /// What is left of it when the whole is cut to `region`, which then starts at the origin.
    pub fn within(&self, region: &Region) -> Option<Self> {
        let shared = self.window().intersection(region)?;
        Some(Self { cut: self.to_source(&shared), offset: shared.relative_to(&region.start()).start(), ..self.clone() })
    }
}
