//! Handing work to the device, and what is kept of it meanwhile. No open file is, since thousands of chunks may be there.

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::{Answered, Assignment, Operation, Pipeline};
use crate::backend::Admission;
use crate::buffer::Lender;
use crate::cpu;
use crate::decode_plan::DecodePlan;
use crate::error::{Result, error};
use crate::geometry::{Region, Strided, Transfer, slabs};
use crate::gpu::{Input, Load, Order};
use crate::source::{Buffers, Chunk, ChunkReader, Decoded, Source};
use crate::work::Meter;

pub(super) enum Sent<K: Operation, T> {
    /// The device decodes an input, and so may give up.
    Encoded(Box<Again<K, T>>),
    Slab(Slab<K, T>),
}

/// All that it takes to do some work on the host after all.
pub(super) struct Again<K: Operation, T> {
    pub work: Assignment<K, T>,
    pub inputs: Vec<Remembered>,
}

pub(super) enum Remembered {
    Stored { array: Arc<dyn Source>, chunk: u64 },
    Cells(Decoded<'static>),
}

/// A part of a piece whose cells the host has decoded.
pub(super) struct Slab<K: Operation, T> {
    /// From the piece's start.
    cells: Region,
    /// The last of its slabs to come back hands it on.
    whole: Arc<Mutex<Answered<K, T>>>,
}

impl<K: Operation, T> Slab<K, T> {
    pub fn complete(self, answer: Option<K::Answer>) -> Option<Answered<K, T>> {
        match (&mut self.whole.lock().answer, answer) {
            (Ok(whole), Some(answer)) => K::add_slab(whole, answer, &self.cells),
            (whole, _) => *whole = Err(error!(Gpu, "the device did not answer for every chunk")),
        }
        Arc::into_inner(self.whole).map(Mutex::into_inner)
    }
}

impl Remembered {
    fn of(chunk: &Chunk<'_>, piece: &Region, cell_bytes: usize) -> Self {
        match chunk {
            Chunk::Decoded(decoded) => Self::Cells(copy_of(decoded, piece, cell_bytes)),
            Chunk::Encoded(encoded) => Self::Stored { array: encoded.array.clone(), chunk: encoded.number },
        }
    }

    /// All of a stored chunk is decoded, since the device has found fault with some part of it.
    pub fn decode(self, piece: &Region, buffers: &Lender<Buffers>, meter: &Meter) -> Result<Decoded<'static>> {
        match self {
            Self::Cells(decoded) => Ok(decoded),
            Self::Stored { array, chunk } => buffers.lend(|buffers| {
                let reader = ChunkReader::on_demand(&array);
                Ok(copy_of(&reader.open_stored(chunk, buffers)?.decode_all(meter)?, piece, array.data_type.size()))
            }),
        }
    }
}

fn copy_of(decoded: &Decoded<'_>, piece: &Region, cell_bytes: usize) -> Decoded<'static> {
    if decoded.bytes.len() == cell_bytes {
        return decoded.borrowed().into_owned();
    }
    let cells = Strided::dense(&piece.shape());
    let mut bytes = vec![0; cells.cells() * cell_bytes];
    cpu::copy(cell_bytes, &decoded.bytes, &[Transfer::between(&decoded.window(piece), &cells)], &mut bytes);
    Decoded { bytes: bytes.into(), region: piece.clone(), cells }
}

/// What an input takes of a batch.
fn load(chunk: &Chunk<'_>, plan: Option<&DecodePlan>, piece: &Region, cell_bytes: usize) -> Load {
    match (chunk, plan) {
        (Chunk::Encoded(encoded), Some(_)) => Load::of(encoded.bytes.len() as usize, plan),
        _ if is_one_cell(chunk, cell_bytes) => Load::of(cell_bytes, None),
        _ => Load::of(piece.cells() as usize * cell_bytes, None),
    }
}

fn is_one_cell(chunk: &Chunk<'_>, cell_bytes: usize) -> bool {
    matches!(chunk, Chunk::Decoded(decoded) if decoded.bytes.len() == cell_bytes)
}

/// The work, unless the device has taken it. An input that cannot be read is an answer already.
type Declined<K, T> = Result<Option<Assignment<K, T>>, Answered<K, T>>;

impl<K: Operation, T: Send + 'static> Pipeline<'_, K, T> {
    pub(super) fn send(
        &self,
        inputs: &mut [Chunk<'_>],
        decodable_bytes: u64,
        work: Assignment<K, T>,
    ) -> Declined<K, T> {
        let may_pay = (decodable_bytes > 0 || self.takes_cells()) && work.operation.suits_device(&work.piece);
        let Some(admission) = may_pay.then(|| self.device.admit(decodable_bytes)).flatten() else {
            return Ok(Some(work));
        };
        let plans = match self.plans(&admission, inputs, &work) {
            Ok(plans) => plans,
            Err(error) => return Err(Answered { tag: work.tag, answer: Err(error) }),
        };
        if plans.iter().any(Option::is_some) {
            return self.send_encoded(&admission, inputs, plans, work);
        }
        if self.takes_cells() { self.send_cells(&admission, inputs, work) } else { Ok(Some(work)) }
    }

    /// How the device would decode each input. There is no plan if they would not fit, or not spare the host enough.
    fn plans(
        &self,
        admission: &Admission<'_, K, Sent<K, T>>,
        inputs: &mut [Chunk<'_>],
        work: &Assignment<K, T>,
    ) -> Result<Vec<Option<DecodePlan>>> {
        let mut plans = Vec::new();
        for chunk in inputs.iter_mut() {
            plans.push(if let Chunk::Encoded(encoded) = chunk { encoded.plan()? } else { None });
        }
        let mut total = Load::default();
        let mut spares_the_host = true;
        for (number, (chunk, plan)) in inputs.iter().zip(&plans).enumerate() {
            let cell_bytes = work.operation.cell_bytes(number);
            total = total + load(chunk, plan.as_ref(), &work.piece, cell_bytes);
            spares_the_host &= plan.is_some() || is_one_cell(chunk, cell_bytes);
        }
        let fits = admission.feeder.fits(total);
        if !fits || !(spares_the_host || self.takes_cells()) {
            plans.fill(None);
        }
        Ok(plans)
    }

    fn send_encoded(
        &self,
        admission: &Admission<'_, K, Sent<K, T>>,
        chunks: &mut [Chunk<'_>],
        plans: Vec<Option<DecodePlan>>,
        work: Assignment<K, T>,
    ) -> Declined<K, T> {
        let meter = &self.job.meter;
        let piece = work.piece.clone();
        let remember = |(number, chunk)| Remembered::of(chunk, &piece, work.operation.cell_bytes(number));
        let remembered = chunks.iter().enumerate().map(remember).collect();
        let mut inputs = Vec::new();
        for (chunk, plan) in chunks.iter_mut().zip(plans) {
            match (chunk, plan) {
                (Chunk::Encoded(encoded), Some(plan)) => {
                    meter.bytes_decoded.add(encoded.decoded_bytes());
                    inputs.push(Input::Encoded { bytes: &encoded.bytes, plan, view: encoded.window(&piece) });
                }
                (chunk, _) => match chunk.decode(std::slice::from_ref(&piece), meter) {
                    Ok(decoded) => inputs.push(Input::Cells { view: decoded.window(&piece), bytes: decoded.bytes }),
                    Err(error) => return Err(Answered { tag: work.tag, answer: Err(error) }),
                },
            }
        }
        let task = work.operation.clone();
        let detail = work.detail.clone();
        let tag = Sent::Encoded(Box::new(Again { work, inputs: remembered }));
        admission.send(&self.inbox, Order { task, inputs, detail, tag });
        Ok(None)
    }

    fn send_cells(
        &self,
        admission: &Admission<'_, K, Sent<K, T>>,
        chunks: &mut [Chunk<'_>],
        Assignment { operation, piece, detail, tag }: Assignment<K, T>,
    ) -> Declined<K, T> {
        let decoded = match self.decode(chunks, &piece) {
            Ok(decoded) => decoded,
            Err(error) => return Err(Answered { tag, answer: Err(error) }),
        };
        let widest = (0..decoded.len()).map(|input| operation.cell_bytes(input)).max().unwrap_or(1);
        let most_cells = admission.feeder.most_cells(decoded.len(), widest);
        let slabs = slabs(&piece.shape(), most_cells).collect_vec();
        let whole = Arc::new(Mutex::new(Answered { tag, answer: Ok(K::Answer::default()) }));
        let shares = itertools::repeat_n(whole, slabs.len()).collect_vec();
        for (cells, whole) in slabs.into_iter().zip(shares) {
            let mut inputs = Vec::new();
            for input in &decoded {
                inputs.push(Input::Cells { bytes: (&*input.bytes).into(), view: input.window(&piece).window(&cells) });
            }
            let detail = K::detail_of_slab(&detail, &cells);
            let tag = Sent::Slab(Slab { cells, whole });
            admission.send(&self.inbox, Order { task: operation.clone(), inputs, detail, tag });
        }
        Ok(None)
    }
}
