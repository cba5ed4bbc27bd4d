//! Counting cells by their sort keys on the CPU. Its twin is `shaders/count.wgsl`.
//!
//! Neighbouring cells are alike, so a portion mostly reaches few bins, and a pass with vectors counts each of those.

use std::ops::RangeInclusive;

use super::portions::{Portions, Word, replace, vectorised};
use crate::element::{Bins, Class, Counting, Judge, Stretch};
use crate::geometry::Strided;

/// Up to so many bins or stretches, a pass with vectors for each is quicker than going cell by cell.
const FEW: usize = 8;
/// The cells that are tested at once for any within a stretch.
const RUN_CELLS: usize = 128;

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
    let bins = &counting.bins;
    let first = bins.stretches[0].start;
    let span = W::of(bins.last_key - first);
    let mut portions = Portions::<W>::new(bytes, view, judge.data_type.size());
    let offset_of = offsets_from(W::of(first), judge);
    while let Some(words) = portions.next_portion(offset_of) {
        take_out_markers(words, judge, bins, counts);
        let portion = Portion { offsets: words, first, span };
        let Some(keys) = portion.reach() else { continue };
        let reached = bins.stretches_reaching(&keys);
        if reached.len() > FEW {
            portion.add_cell_by_cell(counting, counts);
            continue;
        }
        for (position, stretch) in reached.iter().enumerate() {
            let last = match reached.get(position + 1) {
                Some(next) if next.start == stretch.start => continue,
                Some(next) => next.start - 1,
                None => *keys.end(),
            };
            portion.add_stretch(stretch, stretch.start.max(*keys.start())..=last, counts);
        }
    }
}

/// From a cell to its key less `first`. The keys of NaNs and infinities lie outside all bins.
#[inline(always)]
fn offsets_from<W: Word>(first: W, judge: &Judge) -> impl Fn(W) -> W + Copy {
    let class = judge.data_type.class();
    let sign_bit = W::of_bits(judge.data_type.sign_bit());
    let flip = if class == Class::Unsigned { W::zero() } else { sign_bit };
    let flip_negative = if class == Class::Float { sign_bit - W::one() } else { W::zero() };
    #[inline(always)]
    move |word| {
        let key = word ^ flip ^ (W::mask(word & sign_bit != W::zero()) & flip_negative);
        key.wrapping_sub(&first)
    }
}

/// Doing this apart keeps a test for markers out of the other loops.
#[inline(always)]
fn take_out_markers<W: Word>(offsets: &mut [W], judge: &Judge, bins: &Bins, counts: &mut [u64]) {
    let first = bins.stretches[0].start;
    let every_word_has_a_bin = W::of(bins.last_key - first) == W::max_value();
    for key in judge.markers.iter().filter_map(|&marker| judge.data_type.sort_key(marker)) {
        let Some(bin) = bins.bin_of(key) else { continue };
        let marker = W::of(key - first);
        if every_word_has_a_bin {
            // They are about to be counted like the others.
            counts[bin] = counts[bin].wrapping_sub(count_within(offsets, marker, W::zero()));
        } else {
            replace(offsets, marker, W::max_value());
        }
    }
}

/// How many offsets lie from `start` to `width` beyond it.
#[inline(always)]
fn count_within<W: Word>(offsets: &[W], start: W, width: W) -> u64 {
    let mut count = 0u32;
    for offset in offsets {
        count = count.wrapping_add(u32::from(offset.wrapping_sub(&start) <= width));
    }
    count.into()
}

#[inline(always)]
fn add(count: &mut u64, more: u64) {
    // It may be below zero for a moment, once its markers have been taken out.
    *count = count.wrapping_add(more);
}

struct Portion<'a, W> {
    /// They count from the key `first`, and those up to `span` have a bin.
    offsets: &'a [W],
    first: u64,
    span: W,
}

impl<W: Word> Portion<'_, W> {
    /// From the least to the greatest of its keys that have a bin.
    #[inline(always)]
    fn reach(&self) -> Option<RangeInclusive<u64>> {
        let mut least = W::max_value();
        let mut greatest = W::zero();
        for &offset in self.offsets {
            least = least.min(offset);
            greatest = greatest.max(offset & W::mask(offset <= self.span));
        }
        (least <= self.span).then(|| self.first + least.as_()..=self.first + greatest.as_())
    }

    /// `keys` all lie in the stretch.
    #[inline(always)]
    fn add_stretch(&self, stretch: &Stretch, keys: RangeInclusive<u64>, counts: &mut [u64]) {
        let first_bin = stretch.bin_of(*keys.start());
        let last_bin = stretch.bin_of(*keys.end());
        if last_bin - first_bin >= FEW {
            return self.add_those_within(stretch, keys, counts);
        }
        let mut last = *keys.end();
        for bin in (first_bin..=last_bin).rev() {
            let start = stretch.start_of(bin);
            add(&mut counts[bin], count_within(self.offsets, W::of(start - self.first), W::of(last - start)));
            last = start.saturating_sub(1);
        }
    }

    #[inline(always)]
    fn add_those_within(&self, stretch: &Stretch, keys: RangeInclusive<u64>, counts: &mut [u64]) {
        let start = W::of(stretch.start - self.first);
        let width = W::of(keys.end() - stretch.start);
        let shift = stretch.shift.min(W::BITS - 1) as usize;
        let own = &mut counts[stretch.first_bin as usize..=stretch.last_bin as usize];
        let last_bin = W::of(own.len() as u64 - 1);
        let mut gathered = [W::zero(); RUN_CELLS];
        for run in self.offsets.chunks(RUN_CELLS) {
            let within = count_within(run, start, width) as usize;
            if within == run.len() {
                gathered[..within].copy_from_slice(run);
            } else if within > 0 {
                // Without a branch, which the processor could not predict.
                let mut next = 0;
                for &offset in run {
                    gathered[next % RUN_CELLS] = offset;
                    next += usize::from(offset.wrapping_sub(&start) <= width);
                }
            }
            for &offset in &gathered[..within] {
                let bin = ((offset - start) >> shift).min(last_bin);
                add(&mut own[bin.as_() as usize], 1);
            }
        }
    }

    #[inline(always)]
    fn add_cell_by_cell(&self, counting: &Counting, counts: &mut [u64]) {
        let Counting { bins, guide, guide_shift, .. } = counting;
        for offset in self.offsets.iter().filter(|&&offset| offset <= self.span) {
            let key = self.first + offset.as_();
            let run = (offset.as_() >> guide_shift) as usize;
            let mut stretch = guide[run] as usize;
            let last = guide[run + 1] as usize;
            if stretch < last {
                stretch += bins.stretches[stretch + 1..=last].partition_point(|next| next.start <= key);
            }
            add(&mut counts[bins.stretches[stretch].bin_of(key)], 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::element::{Bits, DataType};

    /// Some stretches of one bin and some of many, around these keys. A few start where the next does.
    fn random_bins(rng: &mut fastrand::Rng, keys: &[u64], finite: RangeInclusive<u64>) -> Bins {
        let mut starts: Vec<u64> = (0..rng.usize(1..20)).map(|_| keys[rng.usize(..keys.len())]).collect();
        starts.extend(rng.bool().then_some(*finite.start()));
        starts.extend(rng.bool().then_some(starts[0]));
        starts.sort_unstable();
        let mut bins = Bins::up_to(if rng.bool() { *finite.end() } else { starts[starts.len() - 1] });
        for start in starts {
            if rng.bool() {
                bins.push_one(start);
            } else {
                let end = start.saturating_add(rng.u64(..) >> rng.u32(..64)).min(bins.last_key);
                bins.push_many(&(start..=end), rng.u32(1..8));
            }
        }
        bins
    }

    #[test]
    fn counts_are_those_of_one_cell_after_another_for_every_type() {
        let mut rng = fastrand::Rng::with_seed(1);
        for data_type in DataType::all().filter(|it| it.finite_keys().is_some()).cycle().take(650) {
            let varying = data_type.all_bits() >> rng.usize(..8 * data_type.size());
            let base = if rng.u8(..4) == 0 { 0 } else { rng.u128(..) };
            let length = rng.usize(1..2500);
            let cells: Vec<Bits> =
                (0..length).map(|_| (base ^ (rng.u128(..) & varying)) & data_type.all_bits()).collect();
            let judge = Judge::new(data_type, [cells[0]], None).unwrap();
            let finite = data_type.finite_keys().unwrap();
            let key_of = |&bits: &Bits| data_type.sort_key(bits).filter(|key| finite.contains(key));
            let keys: Vec<u64> = cells.iter().filter_map(key_of).chain([*finite.start()]).collect();
            let counting = Counting::new(random_bins(&mut rng, &keys, finite.clone()));

            let mut expected = vec![0; counting.bins.count()];
            for key in cells.iter().filter(|&&bits| judge.is_valid(bits)).filter_map(key_of) {
                if let Some(bin) = counting.bins.bin_of(key) {
                    expected[bin] += 1;
                }
            }
            let bytes: Vec<u8> = cells.iter().flat_map(|&bits| data_type.bytes_of(bits)).collect();
            count(&bytes, &Strided::dense(&[length as u64]), &judge, &counting);
            assert_eq!(counting.take(), expected, "{data_type}");
        }
    }
}
