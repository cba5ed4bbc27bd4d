//! What a survey finds, chunk by chunk.

use std::sync::Arc;

use crate::element::Summary;
use crate::error::{Error, Result};
use crate::store::Stamp;

pub(crate) enum Finding {
    /// With its bounds counted from the array's origin. Chunks that are alike share one, since a shard may have millions.
    Measured(Arc<Summary>),
    /// A probe saw a valid cell, and nothing else is known.
    HasData,
    /// It cannot be read or decoded. The operation decides what follows.
    Unreadable(Box<Error>),
}

impl From<Summary> for Finding {
    fn from(summary: Summary) -> Self {
        Self::Measured(Arc::new(summary))
    }
}

pub(crate) struct Verdict {
    pub chunk: u64,
    pub encoded_bytes: u64,
    pub finding: Finding,
}

pub(crate) struct JudgedObject {
    pub index: Vec<u64>,
    pub stamp: Stamp,
}

/// Chunks that are stored together. Those of an array in memory come in batches, with no object.
pub(crate) struct Judged {
    pub object: Option<JudgedObject>,
    /// Whether the object also stores chunks outside the region.
    pub has_others: bool,
    /// In the order of the chunks' numbers, unless the object as a whole is unreadable.
    pub verdicts: Result<Vec<Verdict>>,
}

impl Judged {
    /// A summary like one of the last few shares that one's memory.
    pub(super) fn add(&mut self, mut verdict: Verdict) {
        let Ok(verdicts) = &mut self.verdicts else { return };
        if let Finding::Measured(summary) = &mut verdict.finding {
            for earlier in verdicts.iter().rev().take(16) {
                if let Finding::Measured(same) = &earlier.finding
                    && same == summary
                {
                    *summary = same.clone();
                    break;
                }
            }
        }
        verdicts.push(verdict);
    }

    /// The verdicts, if every chunk was readable.
    pub fn all_readable(&self) -> Result<&[Verdict]> {
        let verdicts = self.verdicts.as_ref().map_err(Clone::clone)?;
        let failure = verdicts
            .iter()
            .find_map(|it| if let Finding::Unreadable(error) = &it.finding { Some(&**error) } else { None });
        failure.cloned().map_or(Ok(verdicts), Err)
    }
}
