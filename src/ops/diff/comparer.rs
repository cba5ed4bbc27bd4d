//! Comparing one box of two arrays at a time, on either backend.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Admission, Offload};
use crate::buffer::{Buffer, Lender};
use crate::codec::Scratch;
use crate::cpu;
use crate::decode_plan::DecodePlan;
use crate::element::{Difference, Equality};
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::geometry::{Region, Strided, Transfer, slabs};
use crate::gpu::{Compare, Delivery, Inbox, Input, Load, Order};
use crate::source::{ChunkReader, StoredChunk};
use crate::store::SpanReader;

/// Where one array's cells in a box come from.
#[derive(Clone)]
pub(super) enum Side<'a> {
    Fill,
    Chunk(StoredChunk),
    Cells { bytes: &'a [u8], cells: Strided, origin: Vec<u64> },
}

/// What is kept of a box while the device has it. No open file is.
pub(super) struct Note {
    cells: Region,
    /// A large box goes in several parts, and counts once.
    is_first_part: bool,
    /// How to compare it on the host, if the device decodes a side and so may give up.
    again: Option<[Kept; 2]>,
}

enum Kept {
    Fill,
    Chunk(u64),
    Cells { bytes: Vec<u8>, cells: Strided, origin: Vec<u64> },
}

pub(super) type Device<'a> = Offload<'a, Compare, Note>;

/// One side of a box that is being compared.
struct Operand<'a> {
    reader: &'a ChunkReader,
    side: &'a Side<'a>,
    /// Where the box lies in the side's cells.
    view: Strided,
    fill: &'a [u8],
    /// The stored bytes of a chunk.
    stored: Option<SpanReader<'a>>,
    scratch: &'a mut Scratch,
}

impl Operand<'_> {
    fn stored_bytes(&mut self) -> Result<Option<&[u8]>> {
        let (Side::Chunk(chunk), Some(stored)) = (self.side, &mut self.stored) else { return Ok(None) };
        stored.all().map(Some).map_err(|error| self.reader.array.blame(chunk.number, error))
    }

    /// What a device could decode of it.
    fn decodable_bytes(&self) -> u64 {
        let array = &self.reader.array;
        if self.stored.is_some() && array.chain.may_have_plan() { array.chunk_bytes() } else { 0 }
    }

    fn plan(&mut self) -> Result<Option<DecodePlan>> {
        let (Side::Chunk(chunk), Some(stored)) = (self.side, &mut self.stored) else { return Ok(None) };
        self.reader.plan(chunk, stored)
    }

    fn load(&self, plan: Option<&DecodePlan>) -> Load {
        let cells = if let Side::Fill = self.side { 1 } else { self.view.cells() };
        match (plan, &self.stored) {
            (Some(plan), Some(stored)) => Load::of(stored.len() as usize, Some(plan)),
            _ => Load::of(cells * self.reader.array.data_type.size(), None),
        }
    }

    /// The bytes that `view` is into, decoded on the host if they are a chunk's.
    fn cells(&mut self, job: &Job<'_>) -> Result<&[u8]> {
        match (self.side, &mut self.stored) {
            (Side::Chunk(chunk), Some(stored)) => {
                let encoded = stored.all().map_err(|error| self.reader.array.blame(chunk.number, error))?;
                Ok(self.reader.decode(chunk, encoded, self.scratch, &job.meter)?.bytes)
            }
            (Side::Cells { bytes, .. }, _) => Ok(bytes),
            _ => Ok(self.fill),
        }
    }

    fn input(&mut self, job: &Job<'_>, plan: Option<DecodePlan>) -> Result<Input<'_>> {
        let view = self.view.clone();
        let Some(plan) = plan else { return Ok(Input::Cells { bytes: self.cells(job)?, view }) };
        let (Side::Chunk(chunk), Some(bytes)) = (self.side, &self.stored) else {
            unreachable!("only a chunk has a plan")
        };
        job.meter.bytes_decoded.add(self.reader.array.stored_bytes(chunk.number));
        Ok(Input::Encoded { bytes, plan, view })
    }

    fn kept(&self, cells: &Region) -> Kept {
        match self.side {
            Side::Fill => Kept::Fill,
            Side::Chunk(chunk) => Kept::Chunk(chunk.number),
            Side::Cells { bytes: all, .. } => {
                let cell_bytes = self.reader.array.data_type.size();
                let dense = Strided::dense(&self.view.shape);
                let mut bytes = vec![0; dense.cells() * cell_bytes];
                cpu::copy(cell_bytes, all, &[Transfer::between(&self.view, &dense)], &mut bytes);
                Kept::Cells { bytes, cells: dense, origin: cells.start() }
            }
        }
    }
}

/// What the threads that compare one pair of arrays share.
pub(super) struct Comparison<'a> {
    job: &'a Job<'a>,
    device: &'a Device<'a>,
    task: Arc<Compare>,
    inbox: Inbox<Difference, Note>,
    pub readers: [ChunkReader; 2],
    equality: &'a Equality,
    fills: [Vec<u8>; 2],
    /// Whether equal stored bytes mean equal cells.
    decodes_alike: bool,
    buffers: Lender<[(Buffer, Scratch); 2]>,
    difference: Mutex<Difference>,
}

impl<'a> Comparison<'a> {
    pub fn new(
        job: &'a Job<'a>,
        device: &'a Device<'a>,
        readers: [ChunkReader; 2],
        equality: &'a Equality,
    ) -> Result<Self> {
        let [first, second] = readers.each_ref().map(|reader| &reader.array);
        Ok(Self {
            job,
            device,
            task: Arc::new(Compare::new(equality)?),
            inbox: Inbox::default(),
            equality,
            fills: [first, second].map(|array| array.data_type.bytes_of(array.absent_value())),
            decodes_alike: equality.one_sided.is_empty()
                && first.chunks.lines_up_with(&second.chunks)
                && first.chain.decodes_like(&second.chain),
            readers,
            buffers: Lender::default(),
            difference: Mutex::default(),
        })
    }

    pub fn side(&self, side: usize, chunk: u64) -> Result<Side<'static>> {
        Ok(self.readers[side].find(chunk)?.map_or(Side::Fill, Side::Chunk))
    }

    /// Compares a box now, or has the device do it later.
    pub fn compare(&self, sides: [&Side<'_>; 2], cells: &Region) -> Result<()> {
        self.with_operands(sides, cells, |operands| {
            if self.have_the_same_bytes(operands)? || self.send(operands, cells)? {
                return Ok(());
            }
            self.on_host(operands, cells)
        })?;
        self.take_in(self.device.collect(&self.inbox)?)
    }

    /// Waits for the device.
    pub fn finish(self) -> Result<Difference> {
        self.take_in(self.device.finish(&self.inbox)?)?;
        Ok(self.difference.into_inner())
    }

    fn with_operands(
        &self,
        sides: [&Side<'_>; 2],
        cells: &Region,
        work: impl FnOnce(&mut [Operand<'_>; 2]) -> Result<()>,
    ) -> Result<()> {
        self.buffers.lend(|[first, second]| {
            work(&mut [self.operand(0, sides[0], cells, first)?, self.operand(1, sides[1], cells, second)?])
        })
    }

    fn operand<'o>(
        &'o self,
        number: usize,
        side: &'o Side<'o>,
        cells: &Region,
        (encoded, scratch): &'o mut (Buffer, Scratch),
    ) -> Result<Operand<'o>> {
        let reader = &self.readers[number];
        let view = match side {
            Side::Fill => Strided::repeated(&cells.shape()),
            Side::Chunk(chunk) => reader.array.view_in(chunk.number, cells),
            Side::Cells { cells: layout, origin, .. } => layout.window(&cells.relative_to(origin)),
        };
        let stored = if let Side::Chunk(chunk) = side { Some(reader.begin(chunk, encoded)?) } else { None };
        Ok(Operand { reader, side, view, fill: &self.fills[number], stored, scratch })
    }

    /// Whether two chunks are known to be the same without decoding them.
    fn have_the_same_bytes(&self, [first, second]: &mut [Operand<'_>; 2]) -> Result<bool> {
        let (Side::Chunk(ours), Side::Chunk(theirs)) = (first.side, second.side) else { return Ok(false) };
        let use_the_arrays_codecs = ours.own_chain.is_none() && theirs.own_chain.is_none();
        let may_have = self.decodes_alike && use_the_arrays_codecs && ours.span.len() == theirs.span.len();
        Ok(may_have && first.stored_bytes()? == second.stored_bytes()?)
    }

    fn on_host(&self, [first, second]: &mut [Operand<'_>; 2], cells: &Region) -> Result<()> {
        let views = [first.view.clone(), second.view.clone()];
        let difference = self.device.balancer.on_host(first.decodable_bytes() + second.decodable_bytes(), || {
            let ours = (first.cells(self.job)?, &views[0]);
            let theirs = (second.cells(self.job)?, &views[1]);
            Result::<_>::Ok(cpu::compare(self.equality, ours, theirs))
        })?;
        self.difference.lock().merge(difference, &cells.start());
        Ok(())
    }

    /// True if the device has taken the box.
    fn send(&self, operands: &mut [Operand<'_>; 2], cells: &Region) -> Result<bool> {
        let [first, second] = operands;
        let Some(admission) = self.device.admit(first.decodable_bytes() + second.decodable_bytes()) else {
            return Ok(false);
        };
        let mut plans = [first.plan()?, second.plan()?];
        if !admission.feeder.fits(first.load(plans[0].as_ref()) + second.load(plans[1].as_ref())) {
            plans = [None, None];
        }
        let decodes_any = plans.iter().any(Option::is_some);
        let uploads_cells =
            |operand: &Operand<'_>, plan: &Option<_>| plan.is_none() && !matches!(operand.side, Side::Fill);
        let spares_the_host = decodes_any && !uploads_cells(first, &plans[0]) && !uploads_cells(second, &plans[1]);
        if !spares_the_host && !self.device.takes_cells() {
            return Ok(false);
        }
        if !decodes_any {
            self.send_cells(&admission, operands, cells)?;
            return Ok(true);
        }
        let tag =
            Note { cells: cells.clone(), is_first_part: true, again: Some([first.kept(cells), second.kept(cells)]) };
        let [first_plan, second_plan] = plans;
        let inputs = vec![first.input(self.job, first_plan)?, second.input(self.job, second_plan)?];
        // The host finds out which side cannot be read, and says so.
        Ok(admission.send(&self.inbox, Order { task: self.task.clone(), inputs, detail: (), tag }).is_ok())
    }

    fn send_cells(
        &self,
        admission: &Admission<'_, Compare, Note>,
        [first, second]: &mut [Operand<'_>; 2],
        cells: &Region,
    ) -> Result<()> {
        let most_cells = admission.feeder.most_cells(2, first.reader.array.data_type.size());
        let views = [first.view.clone(), second.view.clone()];
        let bytes = [first.cells(self.job)?, second.cells(self.job)?];
        for (number, slab) in slabs(&cells.shape(), most_cells).enumerate() {
            let inputs = [0, 1].map(|side| Input::Cells { bytes: bytes[side], view: views[side].window(&slab) });
            let tag = Note { cells: slab.shifted(&cells.start()), is_first_part: number == 0, again: None };
            admission.send(&self.inbox, Order { task: self.task.clone(), inputs: inputs.into(), detail: (), tag })?;
        }
        Ok(())
    }

    fn take_in(&self, deliveries: Vec<Delivery<Difference, Note>>) -> Result<()> {
        for Delivery { tag: note, answer, .. } in deliveries {
            match (answer, &note.again) {
                (Some(difference), _) => {
                    self.job.meter.chunks_reduced_on_gpu.add(note.is_first_part.into());
                    self.difference.lock().merge(difference, &note.cells.start());
                }
                // The host's decoder has the last word.
                (None, Some([first, second])) => {
                    let sides = [&self.restore(0, first)?, &self.restore(1, second)?];
                    self.with_operands(sides, &note.cells, |operands| self.on_host(operands, &note.cells))?;
                }
                (None, None) => bail!(Gpu, "the device did not compare every chunk"),
            }
        }
        Ok(())
    }

    fn restore<'k>(&self, side: usize, kept: &'k Kept) -> Result<Side<'k>> {
        Ok(match kept {
            Kept::Fill => Side::Fill,
            Kept::Chunk(chunk) => Side::Chunk(self.readers[side].find_stored(*chunk)?),
            Kept::Cells { bytes, cells, origin } => Side::Cells { bytes, cells: cells.clone(), origin: origin.clone() },
        })
    }
}
