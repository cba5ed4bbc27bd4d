//! A buffer that is put together from strided copies, on either backend.

use super::choice::Backends;
use crate::buffer::zeroed;
use crate::cpu;
use crate::element::{Judge, Measures, Summary};
use crate::error::{Result, error};
use crate::geometry::{Strided, Transfer};
use crate::gpu::{DeviceBytes, Gpu};

/// Sources wait on the host until there is this much to send together.
const PENDING_BYTES: usize = 4 << 20;
/// Metal loses the device at some thousands of passes that are not yet submitted.
const PENDING_PASSES: usize = 16;

/// Later passes overwrite earlier ones. Bytes that no copy writes are unspecified.
pub(crate) struct Canvas<'a> {
    cell_bytes: usize,
    host: &'a mut [u8],
    device: Option<OnDevice<'a>>,
    /// For each cell, whether a layer has written it. Only a canvas that keeps missing values has these.
    written: Option<Vec<bool>>,
}

struct OnDevice<'a> {
    gpu: &'a Gpu,
    memory: DeviceBytes,
    sources: Vec<u8>,
    copies: Vec<(Vec<Transfer>, Option<&'a Judge>)>,
}

impl<'a> Canvas<'a> {
    /// The result ends up in `host`.
    pub fn new(backends: &'a Backends, cell_bytes: usize, host: &'a mut [u8]) -> Result<Self> {
        let on_device = |gpu: &'a Gpu| {
            gpu.allocate(host.len()).map(|memory| OnDevice { gpu, memory, sources: Vec::new(), copies: Vec::new() })
        };
        let device = backends.copier().map(|gpu| on_device(gpu)).transpose()?;
        Ok(Self { cell_bytes, host, device, written: None })
    }

    /// One on the host, where [`Self::layer`] keeps a cell's oldest missing value until a valid one comes.
    pub fn keeping_missing(cell_bytes: usize, host: &'a mut [u8]) -> Result<Self> {
        Ok(Self { cell_bytes, written: Some(zeroed(host.len() / cell_bytes)?), host, device: None })
    }

    /// Like [`Self::copy`], for the cells of a source and not of its absent chunks.
    pub fn layer(&mut self, source: &[u8], transfers: Vec<Transfer>, only_valid: Option<&'a Judge>) -> Result<()> {
        let Some(written) = &mut self.written else { return self.copy(source, transfers, only_valid) };
        match only_valid.zip(cpu::merge(only_valid, self.cell_bytes, source, &transfers, self.host, written)) {
            Some((judge, old)) => {
                let fill = judge.value(judge.absent_value());
                let old = judge.value(old);
                let error = error!(
                    Refused,
                    "a sparse copy holds its fill value {fill} where an older fragment has {old}, and that may be data \
                     or may be unwritten; an offset makes the fragment a dense write"
                );

                Err(error.suggest("empty", Some("fill"), "takes it as unwritten"))
            }
            None => Ok(()),
        }
    }

    /// Within a pass no targets overlap, and `only_valid` is the same. With `only_valid`, missing cells are left out.
    pub fn copy(&mut self, source: &[u8], mut transfers: Vec<Transfer>, only_valid: Option<&'a Judge>) -> Result<()> {
        match (&mut self.device, only_valid) {
            _ if transfers.is_empty() => {}
            (None, None) => cpu::copy(self.cell_bytes, source, &transfers, self.host),
            (None, Some(judge)) => cpu::overlay(judge, source, &transfers, self.host),
            (Some(device), _) if source.len() >= PENDING_BYTES => {
                device.flush(self.cell_bytes)?;
                send(device.gpu, self.cell_bytes, source, &[(transfers, only_valid)], &device.memory)?;
            }
            (Some(device), _) => {
                for transfer in &mut transfers {
                    transfer.from += device.sources.len() / self.cell_bytes;
                }
                device.sources.extend_from_slice(source);
                device.sources.resize(device.sources.len().next_multiple_of(16), 0);
                match device.copies.last_mut() {
                    Some(pass) => {
                        pass.0.append(&mut transfers);
                        pass.1 = only_valid;
                    }
                    None => device.copies.push((transfers, only_valid)),
                }
                if device.sources.len() >= PENDING_BYTES {
                    device.flush(self.cell_bytes)?;
                }
            }
        }
        Ok(())
    }

    /// Lets the copies from here on overwrite those so far.
    pub fn next_pass(&mut self) -> Result<()> {
        match &mut self.device {
            Some(device) if device.copies.len() >= PENDING_PASSES => device.flush(self.cell_bytes)?,
            Some(device) if device.copies.last().is_some_and(|pass| !pass.0.is_empty()) => {
                device.copies.push((Vec::new(), None))
            }
            _ => {}
        }
        Ok(())
    }

    /// The emptiness of each of `views`, found where the cells are.
    pub fn reduce(&mut self, views: &[Strided], judge: &Judge) -> Result<Vec<Summary>> {
        let Some(device) = &mut self.device else {
            return Ok(views.iter().map(|view| cpu::reduce(self.host, view, judge, Measures::FLAGS)).collect());
        };
        device.flush(self.cell_bytes)?;
        device.gpu.reduce(&device.memory, views, judge, Measures::FLAGS)
    }

    /// Brings the bytes to the host.
    pub fn finish(self) -> Result<()> {
        let Some(mut device) = self.device else { return Ok(()) };
        device.flush(self.cell_bytes)?;
        device.gpu.read(&device.memory, self.host)
    }
}

impl OnDevice<'_> {
    fn flush(&mut self, cell_bytes: usize) -> Result<()> {
        if !self.copies.is_empty() {
            send(self.gpu, cell_bytes, &self.sources, &self.copies, &self.memory)?;
            self.sources.clear();
            self.copies.clear();
        }
        Ok(())
    }
}

fn send(
    gpu: &Gpu,
    cell_bytes: usize,
    sources: &[u8],
    copies: &[(Vec<Transfer>, Option<&Judge>)],
    target: &DeviceBytes,
) -> Result<()> {
    gpu.run(|commands| {
        let source = commands.scratch(sources.len());
        commands.write(&source, 0, sources)?;
        for (transfers, only_valid) in copies {
            commands.copy(cell_bytes, &source, transfers, *only_valid, target);
        }
        Ok(())
    })?;
    Ok(())
}
