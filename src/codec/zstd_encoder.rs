//! Compressing with zstd, whose default level leaves the choice of a match finder to us.

use std::cell::RefCell;

use zstd::zstd_safe::{self, CCtx, CParameter, ResetDirective, SafeResult, Strategy};

use crate::error::{Result, error};

/// Level 2 as the library sets it for large inputs, spelled out so that a sample is searched alike. On noisy rounded
/// floats it is both faster and smaller than level 3, whose short matches do not pay there. Elsewhere it can be 10% larger.
const LEVEL_TWO: [CParameter; 4] = [
    CParameter::Strategy(Strategy::ZSTD_fast),
    CParameter::MinMatch(6),
    CParameter::HashLog(16),
    CParameter::WindowLog(20),
];
/// A sample flatters level 2, whose smaller table only tells on the whole chunk. So it must win by this much.
const MARGIN: f64 = 1.02;
const SAMPLE_BYTES: usize = 32 << 10;
/// Below this, compressing the sample twice would cost too much of what it can save.
const LEAST_SAMPLED_BYTES: usize = 1 << 20;

/// Returns the length of the frame. It depends on the bytes alone, and not on what the thread encoded before.
pub(super) fn encode(bytes: &[u8], level: i32, checksum: bool, frame: &mut [u8]) -> Result<usize> {
    thread_local!(static ENCODER: RefCell<CCtx<'static>> = RefCell::default());
    let written = ENCODER.with_borrow_mut(|encoder| {
        let mut compress = |bytes: &[u8], tuning: &[CParameter]| -> SafeResult {
            encoder.reset(ResetDirective::SessionAndParameters)?;
            for &parameter in
                [CParameter::CompressionLevel(level), CParameter::ChecksumFlag(checksum)].iter().chain(tuning)
            {
                encoder.set_parameter(parameter)?;
            }
            encoder.compress2(frame, bytes)
        };
        let level_two_wins = level == 0 && bytes.len() >= LEAST_SAMPLED_BYTES && {
            let sample = &bytes[bytes.len() / 2..][..SAMPLE_BYTES];
            compress(sample, &LEVEL_TWO)? as f64 * MARGIN < compress(sample, &[])? as f64
        };
        compress(bytes, if level_two_wins { &LEVEL_TWO } else { &[] })
    });
    written.map_err(|code| error!(Io, "cannot encode zstd: {}", zstd_safe::get_error_name(code)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some hundred values around 285, in steps of 0.01.
    fn rounded<T: bytemuck::Pod>(cell: impl Fn(f64) -> T) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = || (0..4).map(|_| random.i32(-26..=26)).sum::<i32>();
        let cells: Vec<T> = (0..1 << 19).map(|n| cell(f64::from(28_500 + n % 32 + noise()) / 100.0)).collect();
        bytemuck::cast_slice(&cells).to_vec()
    }

    fn frame(bytes: &[u8], level: i32) -> Vec<u8> {
        let mut frame = vec![0; bytes.len() + 1024];
        let length = encode(bytes, level, false, &mut frame).unwrap();
        frame.truncate(length);
        assert!(zstd::bulk::decompress(&frame, bytes.len()).unwrap() == bytes);
        frame
    }

    #[test]
    fn the_default_level_is_tuned_only_where_that_is_smaller_and_a_named_level_never() {
        let singles = rounded(|value| value as f32);
        let doubles = rounded(|value| value);
        let plain = |bytes| zstd::bulk::compress(bytes, 3).unwrap();
        assert!(frame(&singles, 0).len() < plain(&singles).len());
        assert!(frame(&doubles, 0) == plain(&doubles));
        assert!(frame(&singles, 3) == plain(&singles));
    }
}
