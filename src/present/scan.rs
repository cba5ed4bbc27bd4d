//! The report of a scan, as tables and sentences.

use std::fmt::{self, Formatter};
use std::io;

use itertools::Itertools;

use super::table::{Table, printable};
use super::text::left_out;
use super::values::{count, counted, name, shape, size};
use crate::{ArrayReport, ChunkSet, Depth, ScanReport};

pub(super) fn write(f: &mut Formatter<'_>, report: &ScanReport) -> fmt::Result {
    let arrays = in_reading_order(report);
    let headings = [
        "array",
        "shape",
        "type",
        "chunk",
        "shard",
        "codec",
        ">size",
        ">chunks",
        ">stored",
        ">empty",
        ">prunable",
        "missing",
    ];
    write!(f, "{}", Table::new(headings, arrays.iter().copied().map(chunk_counts)))?;
    // The statistics of coordinates would only crowd out the others. The JSON has them.
    let has_data_arrays = arrays.iter().any(|array| !array.is_supporting);
    let measured = arrays.iter().copied().filter(|array| !array.is_supporting || !has_data_arrays);
    if arrays.iter().any(|array| array.depth > Depth::Emptiness) {
        let headings = ["array", ">valid", ">min", ">max", "domain", "coordinates"];
        write!(f, "\n{}", Table::new(headings, measured.clone().map(findings)))?;
    }
    super::statistics::write(f, measured)?;
    profiles(f, &arrays)?;
    writeln!(f)?;
    what_a_prune_frees(f, &arrays)?;
    for array in &arrays {
        for kept in &array.kept {
            let chunks = counted(kept.chunks, "empty chunk");
            writeln!(f, "{chunks} of {} would stay: {}.", printable(name(&array.path)), kept.advice)?;
        }
    }
    left_out(f, "Skipped", &report.skipped)
}

/// One line per chunk. There can be any number, so they are written as they are made.
pub(crate) fn list(out: &mut impl io::Write, report: &ScanReport, set: ChunkSet) -> io::Result<()> {
    writeln!(out, "\n{set:?} chunks:")?;
    for array in in_reading_order(report) {
        let name = printable(name(&array.path));
        for index in array.indices(set) {
            writeln!(out, "{name}\t{}", index.iter().format(","))?;
        }
    }
    Ok(())
}

/// Data variables first, then scalars, then coordinates and their like.
fn in_reading_order(report: &ScanReport) -> Vec<&ArrayReport> {
    report.arrays.iter().sorted_by_key(|array| (array.is_supporting, array.shape.is_empty())).collect()
}

fn chunk_counts(array: &ArrayReport) -> [String; 12] {
    let mut markers = array.missing.iter().map(|&marker| marker.text_as(array.data_type)).join(", ");
    if markers.is_empty() {
        markers.push('-');
    }
    if let Some(background) = array.background {
        markers += &format!(" (background {})", background.text_as(array.data_type));
    }
    [
        name(&array.path).into(),
        shape(&array.shape),
        array.data_type.to_string(),
        shape(&array.chunk_shape),
        array.shard_shape.as_deref().map(shape).unwrap_or_default(),
        array.codec.clone(),
        size(array.stored_bytes),
        count(array.chunks),
        count(array.stored),
        count(array.empty),
        count(array.prunable),
        markers,
    ]
}

fn findings(array: &ArrayReport) -> [String; 6] {
    let extremes = if array.is_packed {
        [array.unpacked_min, array.unpacked_max].map(|extreme| Some(extreme?.unpacked_text(array.data_type)))
    } else {
        [array.min, array.max].map(|extreme| Some(extreme?.text_as(array.data_type)))
    };
    let [min, max] = extremes.map(Option::unwrap_or_default);
    let valid = array.valid.map(count).unwrap_or_default();
    let domain = array.domain.as_ref().map_or("none".into(), ToString::to_string);
    let place = array.domain_coordinates.iter().map(|range| &range.in_words).join(", ");
    [name(&array.path).into(), valid, min, max, domain, place]
}

fn profiles(f: &mut Formatter<'_>, arrays: &[&ArrayReport]) -> fmt::Result {
    let has_several = arrays.iter().filter(|array| array.profile.is_some()).count() > 1;
    for array in arrays {
        let Some(profile) = &array.profile else { continue };
        let only_repeats_the_others = has_several && array.is_supporting && profile.gaps.is_empty();
        if !only_repeats_the_others {
            super::profile::write(f, name(&array.path), profile)?;
            super::statistics::of_steps(f, array, profile)?;
        }
    }
    Ok(())
}

fn what_a_prune_frees(f: &mut Formatter<'_>, arrays: &[&ArrayReport]) -> fmt::Result {
    let total = |field: fn(&ArrayReport) -> u64| arrays.iter().copied().map(field).sum::<u64>();
    let chunks = total(|array| array.prunable);
    if chunks == 0 {
        return Ok(());
    }
    let bytes = size(total(|array| array.prunable_bytes));
    if arrays.iter().any(|array| array.objects > 0 && !array.can_be_pruned) {
        let freed = format!("{} ({bytes})", counted(chunks, "empty chunk"));
        return writeln!(f, "This cannot be pruned in place; `chunkscan rechunk` writes a copy without its {freed}.");
    }
    write!(f, "A prune would free {}: ", counted(chunks, "chunk"))?;
    // An array in memory has no objects.
    let objects = total(|array| array.objects);
    if objects > 0 {
        write!(f, "{} of {}, ", count(total(|array| array.prunable_objects)), counted(objects, "object"))?;
    }
    writeln!(f, "{bytes} of {}.", size(total(|array| array.stored_bytes)))
}
