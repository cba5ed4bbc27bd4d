//! What is surveyed, and what is asked about it.

use std::sync::Arc;

use crate::buffer::require_available;
use crate::convention::Packing;
use crate::element::{DataType, Question};
use crate::engine::host_cells::HostCells;
use crate::error::Result;
use crate::geometry::{ChunkGrid, Region, Strided};
use crate::gpu::{DeviceBytes, Gpu};
use crate::limits;
use crate::source::Source;

/// Where an array's cells are.
#[derive(Clone)]
pub(crate) enum Subject<'a> {
    Stored(Arc<dyn Source>),
    Host(&'a HostCells<'a>, ChunkGrid),
    Device(&'a Gpu, &'a DeviceBytes, &'a Strided, ChunkGrid, DataType),
}

impl Subject<'_> {
    pub fn grid(&self) -> &ChunkGrid {
        match self {
            Self::Stored(source) => &source.chunks,
            Self::Host(_, grid) | Self::Device(.., grid, _) => grid,
        }
    }

    pub fn source(&self) -> Option<&Arc<dyn Source>> {
        if let Self::Stored(source) = self { Some(source) } else { None }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Stored(source) => source.data_type,
            Self::Host(cells, _) => cells.data_type,
            Self::Device(.., data_type) => *data_type,
        }
    }

    pub fn path(&self) -> &str {
        self.source().map_or("", |source| &source.variable.path)
    }
}

/// What to find out about one array.
#[derive(Clone)]
pub(crate) struct Survey<'a> {
    pub subject: Subject<'a>,
    pub question: Arc<Question>,
    /// Only the chunks that overlap it are read, and only their cells inside it are judged.
    pub region: Region,
    pub shortcuts: Shortcuts,
}

/// How a chunk may be judged without decoding all of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shortcuts {
    /// By its likeness to another, by a probe, or from the piece that is asked for.
    All,
    /// Only by its likeness to another, so that no damage is missed.
    Likeness,
    None,
}

impl Shortcuts {
    pub fn unless(no_shortcuts: bool) -> Self {
        if no_shortcuts { Self::None } else { Self::All }
    }
}

impl Survey<'_> {
    /// The cells of a chunk that are judged.
    pub fn clip(&self, chunk: u64) -> Region {
        let whole = self.subject.grid().region_of(chunk);
        whole.intersection(&self.region).unwrap_or(whole)
    }

    /// Refuses more steps than a report can tell one by one, or than this process has the memory for.
    pub fn require_room_for_steps(&self) -> Result<()> {
        /// While it is tallied and in the report, without a mean and what that adds.
        const STEP_BYTES: u64 = 128;
        const MEAN_BYTES: u64 = 192;
        let measures = self.question.measures;
        let Some(axis) = measures.steps else { return Ok(()) };
        let selected = self.region.shape()[axis];
        let edge = self.subject.grid().longest_edges()[axis];
        let steps = limits::STEPS.check(if measures.needs_every_cell() { selected } else { selected.min(edge) })?;
        require_available(steps * (STEP_BYTES + if self.question.wants_moments { MEAN_BYTES } else { 0 }))
    }

    pub fn packing(&self) -> Option<Packing> {
        self.subject.source()?.variable.packing()
    }

    pub(super) fn most_bytes(&self) -> u64 {
        let Subject::Stored(source) = &self.subject else {
            return self.region.cells().saturating_mul(self.question.judge.data_type.size() as u64);
        };
        source.chunks.touching(&self.region).cells().saturating_mul(source.chunk_bytes())
    }

    pub(super) fn may_probe(&self) -> bool {
        self.shortcuts == Shortcuts::All && !self.question.needs_every_cell()
    }
}
