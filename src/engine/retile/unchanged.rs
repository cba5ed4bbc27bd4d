//! Chunks that need no change. They are decoded, to find damage and nothing but fill, but not encoded again.

use super::assemble::Workspace;
use super::feed::Feed;
use super::{Retile, Sink};
use crate::codec::Scratch;
use crate::cpu;
use crate::element::{Judge, Measures};
use crate::engine::job::Job;
use crate::error::Result;
use crate::geometry::Region;

/// An output chunk's number, and the feed and the number of the chunk that it is.
type Same<'a> = (u64, &'a Feed<'a>, u64);

impl Retile<'_> {
    /// `None` unless each of these output chunks is one whole chunk of one layer.
    pub(super) fn unchanged<'f>(
        &self,
        job: &Job<'_>,
        feeds: &[&'f Feed<'f>],
        chunks: &[(u64, Region)],
    ) -> Option<Vec<Same<'f>>> {
        let is_plain = |feed: &&Feed<'_>| feed.layer.is_encoded_alike && feed.layer.only_valid.is_none();
        if !feeds.iter().all(is_plain) || job.backends().copier().is_some() {
            return None;
        }
        let same = |(number, region): &(u64, Region)| {
            let feed = *feeds.iter().find(|feed| feed.window.contains(region))?;
            let (grid, cells) = (&feed.layer.array.chunks, feed.layer.to_source(region));
            let index = grid.touching(&cells).start();
            let lines_up = grid.region(&index) == cells && grid.stored_shape(&index) == self.chunks.longest_edges();
            lines_up.then(|| (*number, feed, grid.number(&index)))
        };
        chunks.iter().map(same).collect()
    }

    /// Returns the number of chunks that went to the sink.
    pub(super) fn pass_on(
        &self,
        job: &Job<'_>,
        chunks: Vec<Same<'_>>,
        workspace: &mut Workspace,
        sink: &mut impl Sink,
    ) -> Result<u64> {
        let (judge, mut written) = (Judge::new(self.first().data_type, self.fill, self.fill)?, 0);
        for (number, Feed { reader, .. }, source) in chunks {
            job.proceed()?;
            let stored = reader.find_stored(source)?;
            reader.fetch(&stored, &mut workspace.encoded)?;
            let decoded = reader.decode(&stored, &workspace.encoded, &mut workspace.scratch, &job.meter)?;
            if self.fill.is_none() || !cpu::reduce(decoded.bytes, &decoded.cells, &judge, Measures::FLAGS).all_fill {
                match stored.own_chain {
                    None => sink.put_unchanged(number, decoded.bytes, &workspace.encoded)?,
                    Some(_) => sink.put(number, decoded.bytes, &mut Scratch::default())?,
                }
                written += 1;
            }
        }
        Ok(written)
    }
}
