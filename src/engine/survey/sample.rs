//! A few objects from all over some arrays, which show what a survey will be like before it starts.

use std::sync::Arc;

use super::subject::Survey;
use crate::engine::pipeline::BLANK_RATIO;
use crate::geometry::{Region, unravel};
use crate::source::{Listed, Source, StoredChunk};

const SAMPLES: u64 = 16;

/// The objects that some surveys touch, of the arrays that are local.
pub(super) struct Population<'a> {
    arrays: Vec<(&'a Arc<dyn Source>, Region)>,
    pub objects: u64,
}

impl<'a> Population<'a> {
    pub fn of(surveys: impl Iterator<Item = &'a Survey<'a>>) -> Self {
        let mut arrays = Vec::new();
        for survey in surveys {
            if let Some(source) = survey.subject.source().filter(|source| source.access.is_local) {
                arrays.push((source, source.objects.touching(&survey.region)));
            }
        }
        let objects = arrays.iter().map(|(_, objects)| objects.cells()).fold(0, u64::saturating_add);
        Self { arrays, objects }
    }

    /// The chunks of each sampled object that is stored.
    pub fn sample(&self) -> impl Iterator<Item = (&'a Arc<dyn Source>, Vec<StoredChunk>)> {
        (1..=SAMPLES).filter_map(|sample| {
            // Multiples of the golden ratio spread evenly, and fall in with no pattern of the grid.
            let share = u128::from(sample.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let (source, index) = self.nth_object(((share * u128::from(self.objects)) >> 64) as u64)?;
            Some((source, source.open(&Listed::new(index, None)).ok()??.chunks))
        })
    }

    /// What all of them are likely to decode to, without the blank chunks, which take no time.
    pub fn likely_bytes(&self) -> u64 {
        let mut sampled_bytes = 0u64;
        for (source, chunks) in self.sample() {
            let with_data = chunks.iter().filter(|chunk| chunk.span.len() * BLANK_RATIO > source.chunk_bytes());
            sampled_bytes = sampled_bytes.saturating_add(with_data.count() as u64 * source.chunk_bytes());
        }
        (sampled_bytes / SAMPLES).saturating_mul(self.objects)
    }

    /// Counts through the objects of one array after another.
    fn nth_object(&self, mut number: u64) -> Option<(&'a Arc<dyn Source>, Vec<u64>)> {
        for (source, objects) in &self.arrays {
            if number < objects.cells() {
                let from_the_start = unravel(number, &objects.shape());
                let index = from_the_start.iter().zip(objects.start()).map(|(along, start)| start + along);
                return Some((source, index.collect()));
            }
            number -= objects.cells();
        }
        None
    }
}
