//! Why empty chunks cannot be pruned, and what would help.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::convention::FillRole;
use crate::element::{Class, Judge, Scalar, Summary};
use crate::engine::job::Job;
use crate::engine::pipeline::only_cell;
use crate::engine::survey::Survey;
use crate::source::{Buffers, ChunkReader, Source};

/// Empty chunks that were kept for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Kept {
    /// The reason.
    pub reason: KeptReason,
    /// How many.
    pub chunks: u64,
    /// The reason in words, and what would free them. The wording may change.
    pub advice: String,
}

/// Why removing an empty chunk was not safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeptReason {
    /// It would read as another value.
    OtherFill,
    /// The array has no fill value, so readers may give anything for an absent chunk.
    NullFill,
    /// It holds NaN with other bits than the fill value's.
    OtherNan,
    /// Its object changed after it was judged.
    Changed,
    /// Its object is a symbolic link, is the target of one, or is reached through one.
    Linked,
    /// Its shard would be larger without it.
    NoGain,
    /// A part of it lies outside the selection, and was not judged.
    PartlySelected,
}

/// Why a chunk without a valid cell must stay, if it must.
pub(super) fn obstacle(survey: &Survey<'_>, chunk: u64, summary: &Summary) -> Option<KeptReason> {
    let Judge { data_type, fill, .. } = survey.question.judge;
    match fill {
        _ if !survey.region.contains(&survey.subject.grid().region_of(chunk)) => Some(KeptReason::PartlySelected),
        _ if summary.all_fill => None,
        None => Some(KeptReason::NullFill),
        Some(fill) if summary.all_nan && data_type.class() == Class::Float && data_type.is_nan(fill) => {
            Some(KeptReason::OtherNan)
        }
        Some(_) => Some(KeptReason::OtherFill),
    }
}

/// The empty chunks of one array that stay.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct KeptCounts {
    by_reason: BTreeMap<KeptReason, u64>,
    /// The first that only another fill value would free.
    example: Option<u64>,
}

impl KeptCounts {
    pub fn add(&mut self, reason: KeptReason, chunks: u64) {
        *self.by_reason.entry(reason).or_default() += chunks;
    }

    pub fn add_chunk(&mut self, reason: KeptReason, chunk: u64) {
        self.add(reason, 1);
        if matches!(reason, KeptReason::OtherFill | KeptReason::NullFill) {
            self.example = Some(self.example.map_or(chunk, |first| first.min(chunk)));
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (reason, chunks) in other.by_reason {
            self.add(reason, chunks);
        }
        self.example = self.example.into_iter().chain(other.example).min();
    }

    pub fn explained(&self, job: &Job<'_>, array: &Arc<dyn Source>) -> Vec<Kept> {
        const COPY: &str = "`chunkscan rechunk` writes a copy without them";
        let remedy = self.example.map(|chunk| remedy(job, array, chunk)).unwrap_or_default();
        let fill = Scalar::from_bits(array.absent_value(), array.masking().data_type).text_as(array.data_type);
        let advice = |reason| match reason {
            KeptReason::OtherFill => format!("they would read as the fill value {fill}; {remedy}"),
            KeptReason::NullFill => format!("the fill value is null, so an absent chunk is undefined; {remedy}"),
            KeptReason::OtherNan => {
                "they hold a NaN with other bits than the fill value's; `chunkscan prune --any-nan` removes them".into()
            }
            KeptReason::Changed => "they changed after they were judged; prune again when nobody is writing".into(),
            KeptReason::Linked => format!("symbolic links share them with other places; {COPY}"),
            KeptReason::NoGain => format!("their shard would grow without them; {COPY}"),
            KeptReason::PartlySelected => "they reach outside the selection, where they may have data".into(),
        };
        self.by_reason.iter().map(|(&reason, &chunks)| Kept { reason, chunks, advice: advice(reason) }).collect()
    }
}

/// The command that frees chunks like `example`, which depends on what they really hold.
fn remedy(job: &Job<'_>, array: &Arc<dyn Source>, example: u64) -> String {
    let data_type = array.data_type;
    let reader = ChunkReader::on_demand(array);
    let mut buffers = Buffers::default();
    let chunk = reader.open_stored(example, &mut buffers);
    let uniform = chunk.and_then(|mut chunk| only_cell(&chunk.decode_all(&job.meter)?, data_type)).ok().flatten();
    let variable = &array.variable;
    let masking = array.masking();
    let convert =
        if matches!(variable.fill_role, FillRole::Mask | FillRole::UndeclaredMask) { "--zarr-format 3 " } else { "" };
    let has_marker = !variable.cf_markers(data_type).is_empty() && !variable.is_coordinate();
    match uniform.map(|bits| (bits, Scalar::from_bits(bits, masking.data_type))) {
        Some((bits, _)) if has_marker && array.own_marker() == Some(bits) => {
            format!("`chunkscan rechunk {convert}--fill-value masked` writes a copy without them")
        }
        Some((bits, value)) if masking.bits(value) == Some(bits) && !data_type.is_odd_nan(bits) => {
            let value = value.to_string().replace(['(', ')'], "");
            format!(
                "`chunkscan rechunk {convert}--fill-value {value}`, with this array as its store, writes a copy without them"
            )
        }
        _ => "no fill value can stand for what they hold".into(),
    }
}
