//! An epoch: each of some patches once, in batches, from one array or several.
//!
//! A patch's *home* is the chunk of the first array in which it starts. A *block* is a box of homes, which is gone through
//! in *layers* along one axis. The *window* is the chunks of the layers whose patches are being drawn.

mod batches;
mod blocks;
mod member;
mod order;
mod window;

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, s};

pub use self::batches::{Batch, Batches, Gathered};
use self::member::Member;
use self::order::Order;
use super::OpenArray;
use crate::buffer::require_available;
use crate::element::Scalar;
use crate::error::{Result, bail};
use crate::limits;
use crate::ops::Resident;
use crate::setters::setters;

/// What a patch takes while the order is worked out, besides its origin.
const ORDERING_BYTES: u64 = 48;

/// How to cut an epoch into batches.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchOptions {
    /// The patches in a batch.
    pub size: usize,
    /// Without one the order is as given.
    pub seed: Option<u64>,
    /// Which of the shares to take, from 0.
    pub worker: usize,
    /// How many shares there are. They do not overlap, if all workers have the same other arguments and caches.
    pub workers: usize,
    /// Whether to leave out a last batch that is short.
    pub drop_last: bool,
    /// As in [`OpenArray::gather`].
    pub pad: Option<Scalar>,
}

impl BatchOptions {
    /// All the patches in their order, so many at a time.
    pub fn new(size: usize) -> Self {
        Self { size, seed: None, worker: 0, workers: 1, drop_last: false, pad: None }
    }
}

setters!(BatchOptions {
    size: (usize),
    seed: some(u64),
    worker: (usize),
    workers: (usize),
    drop_last: (bool),
    pad: some(impl Into<Scalar>),
});

/// The order of some patches, and how to read them so that each chunk is decoded about once. Making it reads nothing.
///
/// ```no_run
/// use chunkscan::{Backend, BatchOptions, Epoch, ReadOptions, Scanner};
///
/// let sst = Scanner::new(Backend::Auto)?.open("cube.zarr", &ReadOptions::default().array("sst"), 256 << 20)?;
/// let origins = sst.patches(&[1, 64, 64], None, 0.8)?;
/// for batch in Epoch::new(&[&sst], origins.view(), &[1, 64, 64], &BatchOptions::new(256).seed(0))?.batches() {
///     println!("{}", batch?.cells[0].view::<f32>()?.sum());
/// }
/// # Ok::<(), chunkscan::Error>(())
/// ```
#[derive(Clone)]
pub struct Epoch(Arc<Plan>);

struct Plan {
    members: Vec<Member>,
    origins: Array2<i64>,
    order: Order,
    options: BatchOptions,
}

impl Epoch {
    /// `origins` and `shape` are those of the first array, and the others are matched by the names of their dimensions.
    ///
    /// A dimension that an array lacks is left out, and one that only it has is taken whole.
    ///
    /// # Errors
    /// If the size is 0, there is no such worker, the origins or the shape have another rank, a dimension has two
    /// lengths, or a batch is past a limit.
    pub fn new(
        arrays: &[&OpenArray],
        origins: ArrayView2<'_, i64>,
        shape: &[u64],
        options: &BatchOptions,
    ) -> Result<Self> {
        let &BatchOptions { size, worker, workers, .. } = options;
        let Some(first) = arrays.first() else { bail!(InvalidArgument, "batches need at least one array") };
        if size == 0 {
            bail!(InvalidArgument, "the size of a batch must be above zero");
        }
        if worker >= workers {
            bail!(InvalidArgument, "there is no worker {worker} of {workers}: they count from 0");
        }
        let count = limits::PATCHES.check(origins.nrows() as u64)?;
        require_available(count * (ORDERING_BYTES + 8 * origins.ncols() as u64))?;

        let one_batch = origins.slice(s![..size.min(origins.nrows()), ..]);
        first.batch(one_batch, shape, options.pad)?;
        let mut members = Vec::new();
        for array in arrays {
            let member = Member::new(array, first, shape)?;
            member.wanted(one_batch, options.pad)?;
            members.push(member);
        }
        let order = Order::new(&members, origins, options);
        Ok(Self(Arc::new(Plan { members, origins: origins.to_owned(), order, options: options.clone() })))
    }

    /// The number of batches.
    pub fn len(&self) -> usize {
        self.0.order.patches.len().div_ceil(self.0.options.size)
    }

    /// Whether there is no batch.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Starts a thread that makes the batches, a few ahead of the caller.
    pub fn batches(&self) -> Batches<Gathered> {
        Batches::start(self)
    }

    /// Like [`Self::batches`], but they are put together on the device, and stay there.
    pub fn resident_batches(&self) -> Batches<Resident> {
        Batches::start(self)
    }
}

impl std::fmt::Debug for Epoch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Epoch({} batches)", self.len())
    }
}
