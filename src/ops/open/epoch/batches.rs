//! The batches of an epoch, which a thread makes while the caller works.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use itertools::Itertools;
use ndarray::{Array2, ArrayViewD};

use super::window::{Side, Window};
use super::{Epoch, Plan};
use crate::buffer::{Loan, prefer_huge_pages, zeroed};
use crate::element::{DataType, Element, require_element};
use crate::engine::pipeline::Wanted;
use crate::error::{Result, error};
use crate::geometry::Region;
use crate::ops::Resident;

/// How many finished batches wait for the caller.
const READY: usize = 2;

/// Some patches of each array.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch<C> {
    /// A row for each patch, in the first array's indices.
    pub origins: Array2<i64>,
    /// For each array in turn, its patches along a new first axis.
    pub cells: Vec<C>,
}

/// The patches of one array on the host, whatever its type.
#[derive(Clone, Debug)]
pub struct Gathered {
    data_type: DataType,
    shape: Vec<u64>,
    /// Aligned for any type.
    pub(crate) words: Loan<Vec<u64>>,
}

impl Gathered {
    /// `words` may be those of a batch that the caller has dropped.
    pub(super) fn new(
        mut words: Loan<Vec<u64>>,
        data_type: DataType,
        shape: Vec<u64>,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let bytes = Region::whole(&shape).cells() as usize * data_type.size();
        if words.item.len() != bytes.div_ceil(8) {
            words.item = zeroed(bytes.div_ceil(8))?;
            prefer_huge_pages(bytemuck::cast_slice_mut(&mut words.item));
        }
        fill(&mut bytemuck::cast_slice_mut(&mut words.item)[..bytes])?;
        Ok(Self { data_type, shape, words })
    }

    /// The type of its cells.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The number of patches, and then their shape.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Its cells, without a copy.
    ///
    /// # Errors
    /// If `T` is not their type.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        require_element::<T>(self.data_type)?;
        let shape = self.shape.iter().map(|&length| length as usize).collect_vec();
        let bytes =
            &bytemuck::cast_slice::<_, u8>(&self.words.item)[..shape.iter().product::<usize>() * size_of::<T>()];
        let cells =
            bytemuck::checked::try_cast_slice(bytes).map_err(|_| error!(Damaged, "a bool is neither 0 nor 1"))?;
        ArrayViewD::from_shape(shape, cells).map_err(|cause| error!(Limit, "{cause}"))
    }
}

/// What a batch can hold for each array.
pub(super) trait Cells: Sized + Send + 'static {
    const SIDE: Side;

    fn from(window: &Window<'_>, wanted: &Wanted) -> Result<Self>;
}

impl Cells for Gathered {
    const SIDE: Side = Side::Host;

    fn from(window: &Window<'_>, wanted: &Wanted) -> Result<Self> {
        window.gathered(wanted)
    }
}

impl Cells for Resident {
    const SIDE: Side = Side::Device;

    fn from(window: &Window<'_>, wanted: &Wanted) -> Result<Self> {
        window.resident(wanted)
    }
}

/// The batches of an [`Epoch`]. It ends after an error, and dropping it stops the work.
#[derive(Debug)]
pub struct Batches<C> {
    ready: Option<Receiver<Result<Batch<C>>>>,
    is_dropped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl<C> Batches<C> {
    pub(super) fn start(epoch: &Epoch) -> Self
    where
        C: Cells,
    {
        let (sender, ready) = mpsc::sync_channel(READY);
        let is_dropped = Arc::new(AtomicBool::new(false));
        let plan = epoch.0.clone();
        let stop = is_dropped.clone();
        let thread = std::thread::spawn(move || {
            if let Err(error) = make(&plan, &stop, &sender) {
                _ = sender.send(Err(error));
            }
        });
        Self { ready: Some(ready), is_dropped, thread: Some(thread) }
    }

    /// Like `next`, for a caller that must look for signals meanwhile.
    pub(crate) fn next_within(&mut self, patience: Duration) -> Poll<Option<Result<Batch<C>>>> {
        let Some(ready) = &self.ready else { return Poll::Ready(None) };
        match ready.recv_timeout(patience) {
            Ok(batch) => Poll::Ready(Some(batch)),
            Err(RecvTimeoutError::Timeout) => Poll::Pending,
            Err(RecvTimeoutError::Disconnected) => {
                // A panic must not pass for the end of the epoch.
                if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join) {
                    std::panic::resume_unwind(panic);
                }
                Poll::Ready(None)
            }
        }
    }
}

impl<C> Iterator for Batches<C> {
    type Item = Result<Batch<C>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Poll::Ready(next) = self.next_within(Duration::MAX) {
                return next;
            }
        }
    }
}

impl<C> Drop for Batches<C> {
    fn drop(&mut self) {
        self.is_dropped.store(true, Relaxed);
        self.ready = None;
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

fn make<C: Cells>(plan: &Plan, is_dropped: &Arc<AtomicBool>, ready: &SyncSender<Result<Batch<C>>>) -> Result<()> {
    let mut jobs = Vec::new();
    for member in &plan.members {
        let is_dropped = is_dropped.clone();
        jobs.push(member.array.job(&member.array.hooks.clone().also_cancel_when(move || is_dropped.load(Relaxed))));
    }
    let mut windows = Vec::new();
    for (job, member, stays) in itertools::izip!(&jobs, &plan.members, &plan.order.stays) {
        windows.push(Window::new(job, member, stays, C::SIDE)?);
    }
    for (number, rows) in plan.order.patches.chunks(plan.options.size).enumerate() {
        let index = |(position, axis): (usize, usize)| plan.origins[[rows[position] as usize, axis]];
        let origins = Array2::from_shape_fn((rows.len(), plan.origins.ncols()), index);
        let mut cells = Vec::new();
        for (window, member) in windows.iter_mut().zip(&plan.members) {
            window.advance_to(number)?;
            cells.push(C::from(window, &member.wanted(origins.view(), plan.options.pad)?)?);
        }
        if ready.send(Ok(Batch { origins, cells })).is_err() {
            break;
        }
    }
    Ok(())
}
