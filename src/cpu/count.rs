//! Counting cells by their sort keys on the CPU. Its twin is `shaders/count.wgsl`.

use super::pieces::{Pieces, Word, vectorised};
use crate::element::{Class, Counting, Judge};
use crate::geometry::Strided;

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
        add_keys(words, span, counting, counts);
        // Taking markers out afterwards keeps a test for them out of the loop above.
        for key in judge.markers.iter().filter_map(|&marker| data_type.sort_key(marker)) {
            if let Some(bin) = counting.bins.bin_of(key) {
                let marker = W::of(key).wrapping_sub(&first);
                counts[bin] -= u64::from(words.iter().map(|&word| u32::from(word == marker)).sum::<u32>());
            }
        }
    }
}

/// `offsets` count from the first key that has a bin, and those up to `span` have one.
#[inline(always)]
fn add_keys<W: Word>(offsets: &[W], span: W, counting: &Counting, counts: &mut [u64]) {
    let Counting { bins, guide, guide_shift, .. } = counting;
    let first = bins.stretches[0].start;
    let within = offsets.iter().filter(|&&offset| offset <= span).map(|offset| offset.as_());
    if let [only] = bins.stretches[..] {
        for offset in within {
            counts[only.bin_of(first + offset)] += 1;
        }
        return;
    }
    for offset in within {
        let run = (offset >> guide_shift) as usize;
        let mut stretch = guide[run] as usize;
        let last = guide[run + 1] as usize;
        if stretch < last {
            stretch += bins.stretches[stretch + 1..=last].partition_point(|next| next.start <= first + offset);
        }
        counts[bins.stretches[stretch].bin_of(first + offset)] += 1;
    }
}
