//! The backend that was asked for, and the device once it is open.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::auto::Injected;
use crate::error::{Error, Result, bail};
use crate::gpu::{Gpu, IdleFeeders};

/// Where cells are reduced and repacked. The results are the same, bit for bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// The CPU, with a device beside it where that is measured to help, but never a software adapter.
    ///
    /// It finishes on the CPU if the device fails.
    #[default]
    Auto,
    /// Threads and vector instructions.
    Cpu,
    /// Compute shaders on any adapter, or an error.
    Gpu,
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            _ => bail!(InvalidArgument, "{text:?} is no backend: expected auto, cpu or gpu"),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A choice of backend, and the device once it is open.
pub(crate) struct Backends {
    pub backend: Backend,
    adapter: Option<String>,
    pub(super) device: OnceLock<Result<Arc<Gpu>>>,
    /// Set when the device fails under `auto`, which then leaves it alone.
    pub(super) abandoned: AtomicBool,
    pub injected: Option<Injected>,
    pub(super) feeders: IdleFeeders,
}

impl Backends {
    /// Only `gpu` opens the device at once.
    pub fn new(backend: Backend, adapter: Option<&str>) -> Result<Self> {
        let backends = Self::unopened(backend, adapter);
        if backend == Backend::Gpu {
            backends.device()?;
        }
        Ok(backends)
    }

    pub fn with_device(backend: Backend, gpu: Gpu) -> Self {
        Self { device: Ok(Arc::new(gpu)).into(), ..Self::unopened(backend, None) }
    }

    fn unopened(backend: Backend, adapter: Option<&str>) -> Self {
        Self {
            backend,
            adapter: adapter.map(str::to_owned),
            device: OnceLock::new(),
            abandoned: AtomicBool::new(false),
            injected: None,
            feeders: IdleFeeders::default(),
        }
    }

    /// The device, opened on first use.
    pub fn device(&self) -> Result<&Arc<Gpu>> {
        if self.backend == Backend::Cpu {
            bail!(Gpu, "the cpu backend has no device");
        }
        let open = || Gpu::open(self.adapter.as_deref(), self.backend == Backend::Gpu).map(Arc::new);
        self.device.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// The device, if it is open already.
    pub fn open_device(&self) -> Option<&Arc<Gpu>> {
        self.device.get()?.as_ref().ok()
    }

    /// The device for copies of cells that start and end on the host. `auto` never takes it:
    /// the cells would cross the bus twice, and the CPU copies faster than that.
    pub fn copier(&self) -> Option<&Arc<Gpu>> {
        if self.backend == Backend::Gpu { self.open_device() } else { None }
    }
}
