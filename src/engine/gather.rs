//! Bringing a region of a stored array into one dense buffer on the host.

use std::sync::Arc;

use ndarray::{ArrayViewD, ArrayViewMutD, Axis, ShapeBuilder, Zip};

use super::job::{Job, Ticker};
use crate::buffer::{Buffer, Lender};
use crate::codec::Scratch;
use crate::error::{Result, error};
use crate::geometry::Region;
use crate::source::{ChunkReader, OpenShards, Source};

/// A listing would cost more than asking for this many objects.
const FEW_OBJECTS: u64 = 2;

pub(super) fn reader_for(job: &Job<'_>, source: &Arc<dyn Source>, region: &Region) -> Result<ChunkReader> {
    if source.objects.touching(region).cells() <= FEW_OBJECTS {
        return Ok(ChunkReader::on_demand(source));
    }
    ChunkReader::listed(
        source,
        region,
        &OpenShards::for_workers(rayon::current_num_threads(), [source]),
        &job.opener.stop,
    )
}

/// Fills `target`, which is all zeros, with the cells of `region` in C order.
pub(crate) fn to_host(job: &Job<'_>, source: &Arc<dyn Source>, region: &Region, target: &mut [u8]) -> Result<()> {
    if region.is_empty() {
        return Ok(());
    }
    let gathered = job.on_workers(job.workers_for([source.access], source.working_bytes()), || {
        let ticker = job.ticker(&source.variable.path, source.chunks.touching(region).cells());
        let gather = HostGather { job, reader: reader_for(job, source, region)?, buffers: Lender::default(), ticker };
        match source.data_type.size() {
            1 => gather.all::<1>(region, target),
            2 => gather.all::<2>(region, target),
            4 => gather.all::<4>(region, target),
            8 => gather.all::<8>(region, target),
            _ => gather.all::<16>(region, target),
        }
    });
    gathered.map_err(|error| error.in_array(&source.variable.path))
}

struct HostGather<'a> {
    job: &'a Job<'a>,
    reader: ChunkReader,
    buffers: Lender<(Buffer, Scratch)>,
    ticker: Ticker<'a>,
}

fn lengths(shape: &[u64]) -> Vec<usize> {
    shape.iter().map(|&length| length as usize).collect()
}

fn past_ndarray(cause: ndarray::ShapeError) -> crate::Error {
    error!(Limit, "the shape is past ndarray's limit: {cause}")
}

impl HostGather<'_> {
    fn all<const N: usize>(&self, region: &Region, target: &mut [u8]) -> Result<()> {
        let cells = ArrayViewMutD::from_shape(lengths(&region.shape()), target.as_chunks_mut::<N>().0);
        self.part(region.clone(), cells.map_err(past_ndarray)?)
    }

    /// Halves the region between chunks, which gives each thread cells of its own.
    fn part<const N: usize>(&self, region: Region, mut target: ArrayViewMutD<'_, [u8; N]>) -> Result<()> {
        let array = &self.reader.array;
        let chunks = array.chunks.touching(&region);
        // Between shards first, so that few are open at once.
        let split = [&array.objects, &array.chunks].into_iter().find_map(|grid| {
            let touching = grid.touching(&region);
            let (axis, range) = touching.ranges().iter().enumerate().find(|(_, range)| range.end - range.start > 1)?;
            Some((axis, grid.axes()[axis].range(u64::midpoint(range.start, range.end)).start))
        });
        if let Some((axis, middle)) = split {
            let mut low = region.ranges().to_vec();
            let mut high = low.clone();
            low[axis].end = middle;
            high[axis].start = middle;
            let (first, second) = target.split_at(Axis(axis), (middle - low[axis].start) as usize);
            let (first, second) =
                rayon::join(|| self.part(Region::new(low), first), || self.part(Region::new(high), second));
            return first.and(second);
        }
        self.ticker.advance(1)?;
        self.buffers.lend(|(encoded, scratch)| {
            let Some(decoded) =
                self.reader.read(array.chunks.number(&chunks.start()), encoded, scratch, &self.job.meter)?
            else {
                if array.absent_value() != 0 {
                    target.fill(std::array::from_fn(|byte| array.absent_value().to_le_bytes()[byte]));
                }
                return Ok(());
            };
            let view = decoded.window(&region);
            let layout = lengths(&view.shape).strides(view.strides.iter().map(|&stride| stride as usize).collect());
            let cells = ArrayViewD::from_shape(layout, &decoded.bytes.as_chunks::<N>().0[view.offset..])
                .map_err(past_ndarray)?;
            let Some(last) = cells.ndim().checked_sub(1).map(Axis) else {
                target.assign(&cells);
                return Ok(());
            };
            Zip::from(target.lanes_mut(last)).and(cells.lanes(last)).for_each(|mut row, cells| {
                match (row.as_slice_mut(), cells.as_slice()) {
                    (Some(row), Some(cells)) => row.copy_from_slice(cells),
                    _ => row.assign(&cells),
                }
            });
            Ok(())
        })
    }
}
