//! Byte codecs in a row, and the memory that they work in.

use super::stage::Stage;
use crate::buffer::Buffer;
use crate::error::Result;

/// Working memory for decoding or encoding one chunk.
#[derive(Default)]
pub(crate) struct Scratch {
    pub result: Buffer,
    pub spare: Buffer,
    pub planes: Buffer,
}

impl Scratch {
    /// Runs `step` from the bytes so far, which are `first` until a step has run, to new ones.
    pub(super) fn apply(
        &mut self,
        first: &mut Option<&[u8]>,
        step: impl FnOnce(&[u8], &mut Buffer, &mut Buffer) -> Result<()>,
    ) -> Result<()> {
        match first.take() {
            Some(first) => step(first, &mut self.result, &mut self.planes),
            None => {
                std::mem::swap(&mut self.result, &mut self.spare);
                step(&self.spare, &mut self.result, &mut self.planes)
            }
        }
    }
}

/// Byte codecs, in the order of encoding.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stages(pub Vec<Stage>);

impl Stages {
    /// More than any sane writer makes of `decoded` bytes.
    pub fn most_encoded(&self, decoded: usize) -> usize {
        if self.0.is_empty() { decoded } else { decoded + decoded / 2 + (1 << 20) }
    }

    pub(super) fn undo(&self, bytes: &mut Option<&[u8]>, most_decoded: usize, scratch: &mut Scratch) -> Result<()> {
        for (position, stage) in self.0.iter().enumerate().rev() {
            // The stored bytes need no copy to lose their checksum.
            if let (Stage::Checksum(checksum), Some(stored)) = (stage, *bytes) {
                *bytes = Some(&stored[checksum.checked(stored)?]);
                continue;
            }
            let most = if position == 0 { most_decoded } else { self.most_encoded(most_decoded) };
            scratch.apply(bytes, |encoded, decoded, planes| stage.decode(encoded, most, decoded, planes))?;
        }
        Ok(())
    }

    pub(super) fn run(&self, bytes: &mut Option<&[u8]>, scratch: &mut Scratch) -> Result<()> {
        for stage in &self.0 {
            scratch.apply(bytes, |decoded, encoded, _| stage.encode(decoded, encoded))?;
        }
        Ok(())
    }

    /// Whether `is_like` holds for each stage and the other's at its place.
    pub(super) fn are_like(&self, other: &Self, is_like: fn(&Stage, &Stage) -> bool) -> bool {
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(|(ours, theirs)| is_like(ours, theirs))
    }

    pub fn encode_like(&self, other: &Self) -> bool {
        self.are_like(other, Stage::encodes_like)
    }

    pub fn has_checksum(&self) -> bool {
        self.0.iter().any(Stage::has_checksum)
    }

    pub fn decode<'a>(&self, encoded: &'a [u8], most_decoded: usize, scratch: &'a mut Scratch) -> Result<&'a [u8]> {
        let mut bytes = Some(encoded);
        self.undo(&mut bytes, most_decoded, scratch)?;
        Ok(bytes.unwrap_or(&scratch.result))
    }

    pub fn encode<'a>(&self, decoded: &'a [u8], scratch: &'a mut Scratch) -> Result<&'a [u8]> {
        let mut bytes = Some(decoded);
        self.run(&mut bytes, scratch)?;
        Ok(bytes.unwrap_or(&scratch.result))
    }
}
