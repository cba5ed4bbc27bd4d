//! The host's share of a scan, in processor time. No figure here depends on how fast the device is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use serde::Serialize;

use super::stopwatch::median;
use crate::backend::Backend;
use crate::buffer::{Buffer, Lender};
use crate::element::{EmptyRule, Measures, Question};
use crate::engine::Scanner;
use crate::engine::executor::Share;
use crate::engine::job::{Hooks, Job};
use crate::engine::survey::{Shortcuts, Subject, Survey, survey};
use crate::error::Result;
use crate::geometry::Region;
use crate::source::Source;
use crate::store::Location;

/// GB of decoded bytes for each second of processor time that chunkscan's own threads take.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct HostShare {
    /// Only reading the stored chunks.
    pub read_gb_per_s: f64,
    /// All that feeding the device takes: reading, planning, recording and taking in the results.
    pub feed_gb_per_s: f64,
    /// Reading, decoding and reducing on the CPU.
    pub decode_gb_per_s: f64,
}

type Work = fn(&Job<'_>, &[Arc<dyn Source>]) -> Result<()>;

/// `None` if the store has no stored chunk of numbers.
pub(super) fn measure(on_device: &Scanner, store: &Location, patience: Duration) -> Result<Option<HostShare>> {
    // One thread, since a pool's idle threads spin, and that would count as work.
    let feeding = on_device.tuned(|tuning| tuning.timestamps = false)?.with_threads(1);
    let decoding = Scanner::new(Backend::Cpu)?.with_threads(1);
    let job = Job::new(&decoding, &Hooks::default());
    let dataset = job.open(store, &[])?;
    let mut arrays = Vec::new();
    for variable in dataset.arrays.iter().filter(|variable| variable.is_numeric()) {
        arrays.extend(dataset.format.open(variable).ok());
    }
    reduce_all(&job, &arrays)?;
    let decoded_bytes = job.meter.bytes_decoded.get() as f64;
    if decoded_bytes == 0.0 {
        return Ok(None);
    }

    // They take turns. Repeated alone, reading would find a small store in the processor's cache, as no scan does.
    let turns: [(&Scanner, Work); 3] = [(&feeding, reduce_all), (&decoding, read_all), (&decoding, reduce_all)];
    let mut seconds = [Vec::new(), Vec::new(), Vec::new()];
    // The first run compiles the kernels and makes the buffers.
    processor_seconds(&feeding, &arrays, reduce_all)?;
    let started = Instant::now();
    while seconds[0].len() < 3 || started.elapsed() < patience {
        for ((scanner, work), own) in turns.into_iter().zip(&mut seconds) {
            own.push(processor_seconds(scanner, &arrays, work)?);
        }
    }
    let [feed_gb_per_s, read_gb_per_s, decode_gb_per_s] = seconds.map(|own| decoded_bytes / median(own) / 1e9);
    Ok(Some(HostShare { read_gb_per_s, feed_gb_per_s, decode_gb_per_s }))
}

/// Of the scanner's one thread, and of the threads that drive its device.
fn processor_seconds(scanner: &Scanner, arrays: &[Arc<dyn Source>], work: Work) -> Result<f64> {
    let driving = || scanner.backends.open_device().map_or(Duration::ZERO, |gpu| gpu.account.lock().feeding);
    let driving_before = driving();
    let job = Job::new(scanner, &Hooks::default());
    let own = job.on_threads(|| {
        let started = ThreadTime::try_now()?;
        work(&job, arrays)?;
        Ok(started.try_elapsed()?)
    })?;
    Ok((own + driving() - driving_before).as_secs_f64())
}

fn read_all(_: &Job<'_>, arrays: &[Arc<dyn Source>]) -> Result<()> {
    let buffers = Lender::<Buffer>::default();
    for array in arrays {
        array.list(&Region::whole(array.objects.counts()), &|listed| {
            let Some(object) = array.open_listed(&listed)? else { return Ok(()) };
            for chunk in object.chunks {
                buffers.lend(|buffer| chunk.span.read(0, buffer.reset(chunk.span.len() as usize)?))?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// What `--stats --no-shortcuts` does.
fn reduce_all(job: &Job<'_>, arrays: &[Arc<dyn Source>]) -> Result<()> {
    let mut surveys = Vec::new();
    for array in arrays {
        surveys.push(Survey {
            subject: Subject::Stored(array.clone()),
            question: Arc::new(Question::new(array.masking().judge(EmptyRule::Auto)?, Measures::STATS)),
            region: Region::whole(array.shape()),
            shortcuts: Shortcuts::None,
        });
    }
    survey(job, &surveys, Share::ALL, &|_, judged| judged.all_readable().map(drop))?.into_iter().collect()
}
