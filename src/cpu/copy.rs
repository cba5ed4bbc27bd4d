//! Strided copies on the CPU. Their twins are `shaders/copy_vectors.wgsl` and `shaders/copy_cells.wgsl`.

use std::cmp::Reverse;
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::element::{Bits, DataType, Judge};
use crate::geometry::{CopyAxis, Offsets, Transfer};

/// Processors follow a stream of reads by themselves after about this much, but not a jump to another.
const PREFETCH_BYTES: usize = 2048;

/// Carries out `transfers`, in cells of `cell_bytes`.
pub(crate) fn copy(cell_bytes: usize, source: &[u8], transfers: &[Transfer], target: &mut [u8]) {
    by_size(cell_bytes, source, transfers, None, target);
}

/// Bytes that many threads fill at once, each its own.
pub(crate) struct SharedTarget<'a> {
    bytes: NonNull<[u8]>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: its bytes are only reached through `copy`, whose callers keep their threads apart.
unsafe impl Sync for SharedTarget<'_> {}

impl<'a> SharedTarget<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes: bytes.into(), borrow: PhantomData }
    }

    /// # Safety
    /// No other thread may be writing a cell of the transfer's target.
    pub unsafe fn copy(&self, cell_bytes: usize, source: &[u8], transfer: &Transfer, only_valid: Option<&Judge>) {
        let copy = match cell_bytes {
            1 => copy_cells::<1>,
            2 => copy_cells::<2>,
            4 => copy_cells::<4>,
            8 => copy_cells::<8>,
            _ => copy_cells::<16>,
        };
        // SAFETY: as the caller has promised.
        unsafe { copy(source, transfer, only_valid, self) }
    }

    /// # Safety
    /// Nothing else may refer to these cells while the result lives.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller keeps the rows apart")]
    unsafe fn row<const N: usize>(&self, start: usize, length: usize) -> &mut [[u8; N]] {
        let cells = self.bytes.len() / N;
        assert!(start <= cells && length <= cells - start, "a copy reaches past its target");
        // SAFETY: the cells lie within the bytes that were borrowed, and an array of bytes needs no alignment.
        unsafe { std::slice::from_raw_parts_mut(self.bytes.cast::<[u8; N]>().as_ptr().add(start), length) }
    }
}

/// Like [`copy`], but a cell that `judge` calls missing leaves the target as it is.
pub(crate) fn overlay(judge: &Judge, source: &[u8], transfers: &[Transfer], target: &mut [u8]) {
    by_size(judge.data_type.size(), source, transfers, Some(judge), target);
}

/// Like [`overlay`], but a missing cell is kept where nothing is `written` yet. Without a judge, all cells overwrite.
///
/// Returns the first valid value that a valid fill value would have replaced.
pub(crate) fn merge(
    judge: Option<&Judge>,
    cell_bytes: usize,
    source: &[u8],
    transfers: &[Transfer],
    target: &mut [u8],
    written: &mut [bool],
) -> Option<Bits> {
    let mut endangered = None;
    for transfer in transfers {
        each_row(transfer, &transfer.steps, |from, to| {
            let new = &source[from * cell_bytes..][..cell_bytes];
            let old = &mut target[to * cell_bytes..][..cell_bytes];
            if let (Some(judge), true) = (judge, std::mem::replace(&mut written[to], true)) {
                let new = DataType::bits_in(new);
                let old = DataType::bits_in(old);
                if !judge.is_valid(new) {
                    return;
                }
                if new == judge.absent_value() && old != new && judge.is_valid(old) {
                    endangered.get_or_insert(old);
                }
            }
            old.copy_from_slice(new);
        });
    }
    endangered
}

fn by_size(cell_bytes: usize, source: &[u8], transfers: &[Transfer], only_valid: Option<&Judge>, target: &mut [u8]) {
    let target = SharedTarget::new(target);
    for transfer in transfers {
        // SAFETY: no other thread has this target.
        unsafe { target.copy(cell_bytes, source, transfer, only_valid) };
    }
}

/// # Safety
/// As [`SharedTarget::copy`].
unsafe fn copy_cells<const N: usize>(
    source: &[u8],
    transfer: &Transfer,
    only_valid: Option<&Judge>,
    target: &SharedTarget<'_>,
) {
    let source = source.as_chunks::<N>().0;
    // SAFETY: these are cells of the transfer's target, and each row is let go before the next is taken.
    let cells_at = |to: usize, length: usize| unsafe { target.row::<N>(to, length) };
    let Some((&row, outer)) = transfer.steps.split_last() else { return };
    let length = row.length;
    match (row.from, row.to, only_valid) {
        (1, 1, None) => {
            // In the source's order: a load that misses the cache stalls the processor, and a store mostly does not.
            let mut outer = outer.to_vec();
            outer.sort_by_key(|step| Reverse(step.from.unsigned_abs()));
            let ahead =
                outer.iter().map(|step| step.from).rfind(|from| from.unsigned_abs() * N >= PREFETCH_BYTES).unwrap_or(0);
            each_row(transfer, &outer, |from, to| {
                prefetch(
                    source.get(from.wrapping_add_signed(2 * ahead)..).unwrap_or_default().as_flattened(),
                    length * N,
                );
                cells_at(to, length).copy_from_slice(&source[from..][..length]);
            });
        }
        (0, 1, None) => each_row(transfer, outer, |from, to| cells_at(to, length).fill(source[from])),
        (_, _, None) => each_row(transfer, &transfer.steps, |from, to| cells_at(to, 1)[0] = source[from]),
        (_, _, Some(judge)) => each_row(transfer, &transfer.steps, |from, to| {
            if judge.is_valid(DataType::bits_in(&source[from])) {
                cells_at(to, 1)[0] = source[from];
            }
        }),
    }
}

/// Visits the source and target offset of every position along `steps`. The last step is a plain loop.
#[inline(always)]
fn each_row(transfer: &Transfer, steps: &[CopyAxis], mut visit: impl FnMut(usize, usize)) {
    let Some((inner, outer)) = steps.split_last() else { return visit(transfer.from, transfer.to) };
    let sources = Offsets::new(transfer.from, outer.iter().map(|step| (step.length, step.from)));
    let targets = Offsets::new(transfer.to, outer.iter().map(|step| (step.length, step.to)));
    for (mut from, mut to) in sources.zip(targets) {
        for _ in 0..inner.length {
            visit(from, to);
            from = from.wrapping_add_signed(inner.from);
            to = to.wrapping_add_signed(inner.to);
        }
    }
}

/// Asks for the start of a row that will be read soon.
#[inline(always)]
fn prefetch(_row: &[u8], _bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in _row.chunks(64).take(_bytes.min(PREFETCH_BYTES).div_ceil(64)) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
    }
}
