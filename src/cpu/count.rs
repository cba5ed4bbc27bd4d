//! Counting cells by their sort keys on the CPU. Its twin is `shaders/count.wgsl`.

use super::pieces::{Pieces, Word, vectorised};
use crate::element::{Class, Counting, Judge, Stretch};
use crate::geometry::Strided;

/// Up to so many, a pass with vectors for each is quicker than a search for each cell.
const FEW_STRETCHES: usize = 12;

/// Adds the valid cells of a view to the counts.
pub(super) fn count(bytes: &[u8], view: &Strided, judge: &Judge, counting: &Counting) {
    let is_wide = judge.data_type.size() == 8;
    counting.with_counts(|counts| {
        vectorised(
            #[inline(always)]
            || match is_wide {
                true => count_words::<u64>(bytes, view, judge, counting, counts),
                false => count_words::<u32>(bytes, view, judge, counting, counts),
            },
        );
    });
}

#[inline(always)]
fn count_words<W: Word>(bytes: &[u8], view: &Strided, judge: &Judge, counting: &Counting, counts: &mut [u64]) {
    let data_type = judge.data_type;
    let sign_bit = W::of_bits(data_type.sign_bit());
    let flip = if data_type.class() == Class::Unsigned { W::zero() } else { sign_bit };
    let flip_negative = if data_type.class() == Class::Float { sign_bit - W::one() } else { W::zero() };
    let first = W::of(counting.bins.stretches[0].start);
    let span = W::of(counting.bins.last_key) - first;

    let mut pieces = Pieces::<W>::new(bytes, view, data_type.size());
    while let Some(words) = pieces.next_piece() {
        // The keys of NaNs and infinities lie outside all bins.
        let mut any_counts = false;
        for word in words.iter_mut() {
            let key = *word ^ flip ^ (W::mask(*word & sign_bit != W::zero()) & flip_negative);
            *word = key.wrapping_sub(&first);
            any_counts |= *word <= span;
        }
        if !any_counts {
            continue;
        }
        // Taking markers out apart keeps a test for them out of the other loops.
        for key in judge.markers.iter().filter_map(|&marker| data_type.sort_key(marker)) {
            if let Some(bin) = counting.bins.bin_of(key) {
                let marker = W::of(key).wrapping_sub(&first);
                counts[bin] = counts[bin].wrapping_sub(count_within(words, marker, W::zero()));
            }
        }
        match counting.bins.stretches[..] {
            [only] => add_to_only(words, span, only, counts),
            ref few if few.len() <= FEW_STRETCHES => add_stretch_by_stretch(words, span, few, counts),
            _ => add_keys(words, span, counting, counts),
        }
    }
}

/// How many offsets lie from `start` to `span` beyond it.
#[inline(always)]
fn count_within<W: Word>(offsets: &[W], start: W, span: W) -> u64 {
    let mut count = 0u32;
    for offset in offsets {
        count = count.wrapping_add(u32::from(offset.wrapping_sub(&start) <= span));
    }
    count.into()
}

#[inline(always)]
fn add(count: &mut u64, more: u64) {
    // It may be below zero for a moment, once its markers have been taken out.
    *count = count.wrapping_add(more);
}

/// Finds all bins with vectors, so that only the counting goes cell by cell.
#[inline(always)]
fn add_to_only<W: Word>(offsets: &mut [W], span: W, stretch: Stretch, counts: &mut [u64]) {
    let last_bin = W::of(stretch.last_bin.into());
    let shift = stretch.shift.min(W::BITS - 1) as usize;
    for offset in offsets.iter_mut() {
        *offset = (*offset >> shift).min(last_bin) | W::mask(*offset > span);
    }
    for bin in offsets {
        if let Some(count) = counts.get_mut(bin.as_() as usize) {
            add(count, 1);
        }
    }
}

/// Narrowing down some quantiles gives a few thin stretches, which most runs of cells miss.
#[inline(always)]
fn add_stretch_by_stretch<W: Word>(offsets: &[W], span: W, stretches: &[Stretch], counts: &mut [u64]) {
    let first = stretches[0].start;
    for (position, stretch) in stretches.iter().enumerate() {
        let last = match stretches.get(position + 1) {
            Some(next) if next.start == stretch.start => continue,
            Some(next) => span.as_().min(next.start - 1 - first),
            None => span.as_(),
        };
        let Some(width) = last.checked_sub(stretch.start - first) else { continue };
        let start = W::of(stretch.start - first);
        let width = W::of(width);
        if stretch.first_bin == stretch.last_bin {
            add(&mut counts[stretch.first_bin as usize], count_within(offsets, start, width));
            continue;
        }
        let (runs, rest) = offsets.as_chunks::<32>();
        for run in runs {
            if count_within(run, start, width) > 0 {
                add_those_within(run, start, width, stretch, counts);
            }
        }
        add_those_within(rest, start, width, stretch, counts);
    }
}

#[inline(always)]
fn add_those_within<W: Word>(offsets: &[W], start: W, width: W, stretch: &Stretch, counts: &mut [u64]) {
    for offset in offsets {
        let along = offset.wrapping_sub(&start);
        if along <= width {
            add(&mut counts[stretch.bin_of(stretch.start + along.as_())], 1);
        }
    }
}

/// `offsets` count from the first key that has a bin, and those up to `span` have one.
#[inline(always)]
fn add_keys<W: Word>(offsets: &[W], span: W, counting: &Counting, counts: &mut [u64]) {
    let Counting { bins, guide, guide_shift, .. } = counting;
    let first = bins.stretches[0].start;
    let within = offsets.iter().filter(|&&offset| offset <= span).map(|offset| offset.as_());
    for offset in within {
        let run = (offset >> guide_shift) as usize;
        let mut stretch = guide[run] as usize;
        let last = guide[run + 1] as usize;
        if stretch < last {
            stretch += bins.stretches[stretch + 1..=last].partition_point(|next| next.start <= first + offset);
        }
        add(&mut counts[bins.stretches[stretch].bin_of(first + offset)], 1);
    }
}
