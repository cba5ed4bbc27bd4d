//! What the device is asked to do with one chunk, or with a pair.

use std::borrow::Cow;
use std::sync::Arc;

use crate::decode_plan::{DecodePlan, EncodedBytes};
use crate::error::Result;
use crate::geometry::Strided;
use crate::gpu::commands::{Commands, Results};
use crate::gpu::decode::Load;
use crate::gpu::kernel::Kernel;
use crate::gpu::memory::DeviceBytes;

/// What is done with cells once they are on the device. Orders that share one task share its dispatches.
pub(crate) trait Task: Send + Sync + 'static {
    /// What each order says besides its inputs.
    type Detail: Send;
    /// What is needed to read the results.
    type Recorded: Send;
    type Answer: Send;

    /// In the input with this number.
    fn cell_bytes(&self, input: usize) -> usize;

    /// Those that are worth compiling before they are needed.
    fn kernels(&self) -> Vec<Kernel>;

    /// Whether it mixes the cells of its orders, so that one input that does not decode spoils all their answers.
    fn pools_orders(&self) -> bool {
        false
    }

    fn record(
        &self,
        commands: &mut Commands<'_>,
        cells: &DeviceBytes,
        orders: &[Placed<'_, Self::Detail>],
    ) -> Self::Recorded;

    /// One for each order.
    fn answers(&self, recorded: Self::Recorded, results: &Results) -> Result<Vec<Self::Answer>>;
}

/// An order whose cells are on the device.
pub(crate) struct Placed<'a, Detail> {
    /// Where those of each input are.
    pub views: Vec<Strided>,
    pub detail: &'a Detail,
}

pub(crate) enum Input<'a> {
    /// Only the cells of the view go up.
    Cells { bytes: Cow<'a, [u8]>, view: Strided },
    /// The view is into what the bytes decode to.
    Encoded { bytes: &'a dyn EncodedBytes, plan: DecodePlan, view: Strided },
}

pub(crate) struct Order<'a, K: Task, T> {
    pub task: Arc<K>,
    pub inputs: Vec<Input<'a>>,
    pub detail: K::Detail,
    /// The caller's, which comes back with the answer.
    pub tag: T,
}

impl<K: Task, T> Order<'_, K, T> {
    pub fn load(&self) -> Load {
        self.inputs.iter().enumerate().map(|(number, input)| input.load(self.task.cell_bytes(number))).sum()
    }
}

/// Whether a view shows one cell at every position.
fn is_repeated(view: &Strided) -> bool {
    view.strides.iter().all(|&stride| stride == 0)
}

impl Input<'_> {
    pub fn plan(&self) -> Option<&DecodePlan> {
        match self {
            Self::Cells { .. } => None,
            Self::Encoded { plan, .. } => Some(plan),
        }
    }

    pub(super) fn uploaded_bytes(&self, cell_bytes: usize) -> usize {
        match self {
            Self::Cells { view, .. } if is_repeated(view) => cell_bytes,
            Self::Cells { view, .. } => view.cells() * cell_bytes,
            Self::Encoded { bytes, .. } => bytes.length(),
        }
    }

    pub fn load(&self, cell_bytes: usize) -> Load {
        Load::of(self.uploaded_bytes(cell_bytes), self.plan())
    }

    /// Fills `target`, which is [`Self::uploaded_bytes`] long, and never reads it.
    pub(super) fn write(&self, cell_bytes: usize, target: &mut [u8]) -> Result<()> {
        match self {
            Self::Encoded { bytes, .. } => return bytes.read(0, target),
            Self::Cells { bytes, view } if is_repeated(view) => {
                target.copy_from_slice(&bytes[view.offset * cell_bytes..][..cell_bytes]);
            }
            Self::Cells { bytes, view } => {
                let (run_cells, starts) = view.rows().0.runs();
                for (start, run) in starts.zip(target.chunks_exact_mut(run_cells * cell_bytes)) {
                    run.copy_from_slice(&bytes[start * cell_bytes..][..run.len()]);
                }
            }
        }
        Ok(())
    }

    /// Where its cells will be among its own bytes, and its plan.
    pub(super) fn into_sent(self) -> (Strided, Option<DecodePlan>) {
        match self {
            Self::Cells { view, .. } if is_repeated(&view) => (Strided::repeated(&view.shape), None),
            Self::Cells { view, .. } => (view.packed(), None),
            Self::Encoded { plan, view, .. } => (view, Some(plan)),
        }
    }
}
