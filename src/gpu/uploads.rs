//! Reducing a stream of chunks from many threads: they fill one batch while the device works on others.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::commands::{Submitted, lost};
use super::decode::{Decoding, Encoded};
use super::device::Purpose;
use super::memory::Window;
use super::reduce::Reduction;
use super::{Commands, Gpu, Memory};
use crate::element::{Depth, Judge, Lz4Layout, Summary};
use crate::error::{Error, Result};
use crate::geometry::{Reorder, Strided, slabs};

const BATCHES_IN_FLIGHT: usize = 3;
/// How much larger than its upload a batch may grow on the device. Decoding needs thousands of streams at once.
const EXPANSION: u64 = 4;

/// A chunk's tag and its summary. `None` means that the device could not vouch for it, so the host must judge it.
pub(crate) type Reduced<T> = (T, Option<Summary>);

/// Shared by the parts of one chunk. Whoever lets go of it last delivers it.
type Ticket<T> = Arc<Mutex<Reduced<T>>>;

enum Content {
    /// A part of a chunk's rows, which starts at `origin` in them.
    Cells {
        origin: Vec<u64>,
        reorder: Reorder,
    },
    Lz4 {
        layout: Lz4Layout,
        from: usize,
        to: usize,
    },
}

struct Item<T> {
    ticket: Ticket<T>,
    /// Into the upload for cells, and into the decoded bytes for streams.
    view: Strided,
    content: Content,
}

/// Shared by the threads that write into it. Whoever lets go of it last submits it.
struct Batch<T> {
    upload: wgpu::Buffer,
    items: Mutex<Vec<Item<T>>>,
    /// The bytes promised so far, in the upload and once decoded.
    used: Mutex<(usize, usize)>,
}

struct Flight<T> {
    submitted: Submitted,
    plain: (Vec<Item<T>>, Reduction),
    encoded: (Vec<Item<T>>, Option<(Decoding, Reduction)>),
}

pub(crate) struct Uploads<'a, T> {
    gpu: &'a Gpu,
    judge: &'a Judge,
    depth: Depth,
    upload_capacity: usize,
    decoded_capacity: usize,
    open: Mutex<Option<Arc<Batch<T>>>>,
    flying: Mutex<VecDeque<Flight<T>>>,
    delivered: Mutex<Vec<Reduced<T>>>,
    failure: OnceLock<Error>,
}

impl<'a, T> Uploads<'a, T> {
    /// `most_bytes` bounds what will be pushed, so that a small array gets small buffers.
    pub fn new(gpu: &'a Gpu, judge: &'a Judge, depth: Depth, most_bytes: u64) -> Self {
        let upload_capacity = gpu.tuning.batch_bytes.min(most_bytes.saturating_mul(2).max(1 << 16)).next_power_of_two();
        Self {
            gpu,
            judge,
            depth,
            upload_capacity: upload_capacity as usize,
            decoded_capacity: (EXPANSION * gpu.tuning.batch_bytes).min(gpu.tuning.window_bytes) as usize,
            open: Mutex::default(),
            flying: Mutex::default(),
            delivered: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    /// Why the device cannot go on. Every chunk is still delivered, without a summary.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// The chunks that are done since the last call.
    pub fn take_delivered(&self) -> Vec<Reduced<T>> {
        std::mem::take(&mut self.delivered.lock())
    }

    /// Sends the cells of `view`, split if they are more than a batch holds. Overhang stays behind.
    pub fn push_cells(&self, tag: T, bytes: &[u8], view: &Strided) {
        let cell_bytes = self.judge.data_type.size();
        let ticket = Arc::new(Mutex::new((tag, Some(Summary::NOTHING))));
        let (rows, reorder) = view.rows();
        for slab in slabs(&rows.shape, (self.upload_capacity / cell_bytes) as u64) {
            let part = rows.window(&slab);
            self.push(&ticket, part.cells() * cell_bytes, 0, |mut target, from, _| {
                let (run_cells, runs) = part.runs();
                let run_bytes = run_cells * cell_bytes;
                for (number, start) in runs.enumerate() {
                    target
                        .slice(number * run_bytes..(number + 1) * run_bytes)
                        .copy_from_slice(&bytes[start * cell_bytes..][..run_bytes]);
                }
                (
                    Strided::dense(&part.shape).at(from / cell_bytes),
                    Content::Cells { origin: slab.start(), reorder: reorder.clone() },
                )
            });
        }
        self.release(ticket);
    }

    /// Whether a chunk can go to [`Self::push_lz4`].
    pub fn can_decode(&self, encoded_bytes: usize, layout: &Lz4Layout) -> bool {
        let blocks_start_at_words = layout.block_bytes.is_multiple_of(4) || layout.block_bytes >= layout.decoded_bytes;
        // Tiny streams would cost more in tables than they hold.
        let has_few_streams = layout.streams.len() <= layout.decoded_bytes / 100 + 32;
        self.gpu.tuning.decodes
            && has_few_streams
            && blocks_start_at_words
            && encoded_bytes <= self.upload_capacity
            && layout.decoded_bytes <= self.decoded_capacity
    }

    /// Sends compressed bytes. `view` is into what they decode to.
    pub fn push_lz4(&self, tag: T, encoded: &[u8], layout: Lz4Layout, view: &Strided) {
        let ticket = Arc::new(Mutex::new((tag, Some(Summary::NOTHING))));
        self.push(&ticket, encoded.len(), layout.decoded_bytes, |mut target, from, to| {
            target.slice(..encoded.len()).copy_from_slice(encoded);
            (view.clone().at(to / self.judge.data_type.size()), Content::Lz4 { layout, from, to })
        });
        self.release(ticket);
    }

    /// Waits for everything. No other thread may be pushing.
    pub fn finish(&self) {
        if let Some(batch) = self.open.lock().take() {
            self.submit_if_last(batch);
        }
        self.land_until(0);
    }

    fn push(
        &self,
        ticket: &Ticket<T>,
        uploaded: usize,
        decoded: usize,
        write: impl FnOnce(wgpu::BufferViewMut, usize, usize) -> (Strided, Content),
    ) {
        let (uploaded, decoded) = (uploaded.next_multiple_of(16), decoded.next_multiple_of(16));
        let written = self.reserve(uploaded, decoded).and_then(|(batch, from, to)| {
            let mapped = self
                .gpu
                .guarded(|| batch.upload.get_mapped_range_mut(from as u64..(from + uploaded) as u64).map_err(lost));
            let written = mapped.map(|target| {
                let (view, content) = write(target, from, to);
                batch.items.lock().push(Item { ticket: ticket.clone(), view, content });
            });
            self.submit_if_last(batch);
            written
        });
        if let Err(error) = written {
            _ = self.failure.set(error);
            ticket.lock().1 = None;
        }
    }

    /// Finds room in the open batch, or opens another. Waiting with the lock held is what bounds the memory.
    fn reserve(&self, uploaded: usize, decoded: usize) -> Result<(Arc<Batch<T>>, usize, usize)> {
        let mut open = self.open.lock();
        let full = |batch: &mut Arc<Batch<T>>| {
            let (from, to) = *batch.used.lock();
            let crowded = batch.items.lock().len() >= self.gpu.tuning.pieces_per_dispatch;
            crowded || from + uploaded > self.upload_capacity || to + decoded > self.decoded_capacity
        };
        if let Some(batch) = open.take_if(full) {
            self.submit_if_last(batch);
            self.land_until(BATCHES_IN_FLIGHT);
        }
        let batch = match &*open {
            Some(batch) => batch.clone(),
            None => {
                let upload = self.gpu.guarded(|| Ok(self.gpu.take(Purpose::Upload, self.upload_capacity as u64)))?;
                open.insert(Arc::new(Batch { upload, items: Mutex::default(), used: Mutex::default() })).clone()
            }
        };
        let (from, to) = *batch.used.lock();
        *batch.used.lock() = (from + uploaded, to + decoded);
        Ok((batch, from, to))
    }

    fn submit_if_last(&self, batch: Arc<Batch<T>>) {
        let Some(Batch { upload, items, used }) = Arc::into_inner(batch) else { return };
        let (plain, encoded): (Vec<_>, Vec<_>) =
            items.into_inner().into_iter().partition(|item| matches!(item.content, Content::Cells { .. }));
        let (uploaded, decoded) = used.into_inner();
        let started = self.gpu.start(|commands| {
            let input = self.on_device(commands, upload, uploaded as u64);
            let memory = Memory { windows: vec![input.clone()], window_bytes: self.gpu.tuning.window_bytes };
            let reduction = commands.reduce(&memory, &views(&plain), self.judge, self.depth);
            Ok((reduction, (!encoded.is_empty()).then(|| self.decode_and_reduce(commands, &input, &encoded, decoded))))
        });
        match started {
            Ok(((reduction, decoding), submitted)) => {
                self.flying.lock().push_back(Flight {
                    submitted,
                    plain: (plain, reduction),
                    encoded: (encoded, decoding),
                });
            }
            Err(error) => self.fail(error, plain.into_iter().chain(encoded)),
        }
    }

    fn on_device(&self, commands: &mut Commands<'_>, upload: wgpu::Buffer, bytes: u64) -> Window {
        commands.hand_over(upload.clone());
        if self.gpu.tuning.direct_upload {
            return Window::of(&upload, bytes);
        }
        let copy = commands.borrow(Purpose::Storage, bytes);
        commands.encoder.copy_buffer_to_buffer(&upload, 0, &copy.buffer, 0, bytes);
        copy
    }

    fn decode_and_reduce(
        &self,
        commands: &mut Commands<'_>,
        input: &Window,
        items: &[Item<T>],
        bytes: usize,
    ) -> (Decoding, Reduction) {
        let chunks = items.iter().filter_map(|item| match &item.content {
            Content::Lz4 { layout, from, to } => Some(Encoded { layout, from: *from, to: *to }),
            Content::Cells { .. } => None,
        });
        let cells = commands.scratch(bytes);
        let decoding = commands.decode(input, &chunks.collect::<Vec<_>>(), &cells);
        (decoding, commands.reduce(&cells, &views(items), self.judge, self.depth))
    }

    fn land_until(&self, in_flight: usize) {
        loop {
            let mut flying = self.flying.lock();
            let Some(flight) = (flying.len() > in_flight).then(|| flying.pop_front()).flatten() else { return };
            drop(flying);
            let Flight { submitted, plain: (plain, reduction), encoded: (encoded, decoding) } = flight;
            let summaries = self.gpu.wait(submitted).and_then(|results| {
                let mut summaries: Vec<_> = reduction.summaries(&results, self.judge)?.into_iter().map(Some).collect();
                if let Some((decoding, reduction)) = decoding {
                    let vouched = reduction.summaries(&results, self.judge)?.into_iter().zip(decoding.sound(&results));
                    summaries.extend(vouched.map(|(summary, sound)| sound.then_some(summary)));
                }
                Ok(summaries)
            });
            let items = plain.into_iter().chain(encoded);
            match summaries {
                Ok(summaries) => items.zip(summaries).for_each(|(item, summary)| self.settle(item, summary)),
                Err(error) => self.fail(error, items),
            }
        }
    }

    fn fail(&self, error: Error, items: impl Iterator<Item = Item<T>>) {
        _ = self.failure.set(error);
        items.for_each(|item| self.settle(item, None));
    }

    fn settle(&self, item: Item<T>, part: Option<Summary>) {
        let part = part.map(|summary| match &item.content {
            Content::Cells { origin, reorder } => summary.reframed(|bounds| reorder.restore(&bounds.shifted(origin))),
            Content::Lz4 { .. } => summary,
        });
        {
            let whole = &mut item.ticket.lock().1;
            *whole = [whole.take(), part].into_iter().collect();
        }
        self.release(item.ticket);
    }

    fn release(&self, ticket: Ticket<T>) {
        if let Some(reduced) = Arc::into_inner(ticket) {
            self.delivered.lock().push(reduced.into_inner());
        }
    }
}

fn views<T>(items: &[Item<T>]) -> Vec<Strided> {
    items.iter().map(|item| item.view.clone()).collect()
}
