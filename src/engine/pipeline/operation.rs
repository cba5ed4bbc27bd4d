//! What can be done with a piece. The device's half of each operation is its [`Task`].

use crate::cpu;
use crate::element::{Difference, Question, Summary};
use crate::geometry::{Region, Strided};
use crate::gpu::{Compare, Place, Task, bytes_per_step};
use crate::source::Decoded;
use crate::work::{Counter, Meter};

pub(crate) trait Operation: Task<Detail: Clone, Answer: Default> {
    /// `inputs` each hold the piece. `None` if only the device can do it.
    fn on_host(&self, inputs: &[Decoded<'_>], piece: &Region) -> Option<Self::Answer>;

    /// False where the device would be slower however fast it is.
    fn suits_device(&self, _piece: &Region) -> bool {
        true
    }

    /// A piece that is too large for the device goes in slabs. `slab` counts from the piece's start.
    fn detail_of_slab(detail: &Self::Detail, slab: &Region) -> Self::Detail;

    fn add_slab(whole: &mut Self::Answer, answer: Self::Answer, slab: &Region);

    /// Where the pieces are counted that the device has done.
    fn counter(meter: &Meter) -> &Counter;
}

impl Operation for Question {
    fn on_host(&self, inputs: &[Decoded<'_>], piece: &Region) -> Option<Summary> {
        Some(cpu::answer(&inputs[0].bytes, &inputs[0].window(piece), &piece.start(), self))
    }

    /// Steps of a few cells each would bring back more than went up, and a single row has a key for every cell.
    fn suits_device(&self, piece: &Region) -> bool {
        let bytes = piece.cells() as usize * self.judge.data_type.size();
        let steps = self.measures.steps.map_or(0, |axis| piece.shape()[axis] as usize);
        let key_bytes = if self.digesting.is_some() { 8 * piece.shape().iter().sum::<u64>() as usize } else { 0 };
        let has_few_steps =
            steps * bytes_per_step(self) <= bytes.max(if self.has_own_passes() { 32 << 10 } else { 4 << 10 });
        has_few_steps && key_bytes <= (bytes / 16).max(8 << 10)
    }

    fn detail_of_slab(origin: &Vec<u64>, slab: &Region) -> Vec<u64> {
        slab.shifted(origin).start()
    }

    fn add_slab(whole: &mut Summary, answer: Summary, slab: &Region) {
        whole.merge(answer.shifted(&slab.start()));
    }

    fn counter(meter: &Meter) -> &Counter {
        &meter.chunks_reduced_on_gpu
    }
}

impl Operation for Compare {
    fn on_host(&self, inputs: &[Decoded<'_>], piece: &Region) -> Option<Difference> {
        let [first, second] = inputs else { return None };
        Some(cpu::compare(&self.sameness, (&first.bytes, &first.window(piece)), (&second.bytes, &second.window(piece))))
    }

    fn suits_device(&self, _: &Region) -> bool {
        self.has_a_kernel()
    }

    fn detail_of_slab((): &(), _: &Region) {}

    fn add_slab(whole: &mut Difference, answer: Difference, slab: &Region) {
        whole.merge(answer, &slab.start());
    }

    fn counter(meter: &Meter) -> &Counter {
        &meter.chunks_reduced_on_gpu
    }
}

impl Operation for Place {
    fn on_host(&self, _: &[Decoded<'_>], _: &Region) -> Option<()> {
        None
    }

    fn detail_of_slab(place: &Strided, slab: &Region) -> Strided {
        place.window(slab)
    }

    fn add_slab((): &mut (), (): (), _: &Region) {}

    fn counter(meter: &Meter) -> &Counter {
        &meter.chunks_repacked_on_gpu
    }
}
