//! Compiling each kernel once, and keeping the driver's work on disk for the next run.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::kernel::Kernel;
use super::tuning::Tuning;

/// Names another folder for the cache. If it is empty, nothing is kept.
const FOLDER_VARIABLE: &str = "CHUNKSCAN_CACHE_DIR";

#[derive(Default)]
pub(super) struct Pipelines {
    compiled: Mutex<HashMap<Kernel, Arc<OnceLock<wgpu::ComputePipeline>>>>,
    pub kept: Option<Arc<KeptPipelines>>,
}

impl Pipelines {
    /// Threads that want the same kernel wait for the first. Different kernels compile side by side.
    pub fn get(&self, device: &wgpu::Device, tuning: &Tuning, kernel: Kernel) -> wgpu::ComputePipeline {
        let slot = self.compiled.lock().entry(kernel).or_default().clone();
        slot.get_or_init(|| self.compile(device, tuning, kernel)).clone()
    }

    /// Whether any thread has begun to compile it.
    pub fn has(&self, kernel: Kernel) -> bool {
        self.compiled.lock().contains_key(&kernel)
    }

    fn compile(&self, device: &wgpu::Device, tuning: &Tuning, kernel: Kernel) -> wgpu::ComputePipeline {
        let source = kernel.source(tuning.subgroups, tuning.coherent);
        #[cfg(test)]
        let source = tuning.sabotage.map_or(source.clone(), |(right, wrong)| source.replace(right, wrong));
        let label = Some(kernel.name());
        let module = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
        let constants = kernel.constants(tuning);
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &device.create_shader_module(module),
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions { constants: &constants, ..Default::default() },
            cache: self.kept.as_ref().map(|kept| &kept.cache),
        });
        if let Some(kept) = &self.kept {
            kept.may_have_grown.store(true, Relaxed);
        }
        pipeline
    }
}

/// The driver's cache and its file, which ends in a CRC-32. A cache that cannot be read or written only costs time.
pub(super) struct KeptPipelines {
    cache: wgpu::PipelineCache,
    path: PathBuf,
    loaded: Option<Vec<u8>>,
    may_have_grown: AtomicBool,
}

impl KeptPipelines {
    pub fn usual_folder() -> Option<PathBuf> {
        if let Some(folder) = std::env::var_os(FOLDER_VARIABLE) {
            return (!folder.is_empty()).then(|| folder.into());
        }
        let caches = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        Some(caches.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("chunkscan"))
    }

    /// `None` where the driver has no such cache.
    pub fn open(device: &wgpu::Device, folder: PathBuf) -> Option<Self> {
        if !device.features().contains(wgpu::Features::PIPELINE_CACHE) {
            return None;
        }
        let path = folder.join(wgpu::util::pipeline_cache_key(&device.adapter_info())?);
        let loaded = std::fs::read(&path).ok().and_then(checked);
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data: loaded.as_deref(), fallback: true };
        // SAFETY: the data are what `get_data` gave for an adapter with this key, and their checksum matches.
        let cache = unsafe { device.create_pipeline_cache(&descriptor) };
        Some(Self { cache, path, loaded, may_have_grown: AtomicBool::new(false) })
    }

    /// Replaces the file in one step, since other processes may be reading it.
    fn save(&self) -> Option<()> {
        let data = self.cache.get_data().filter(|data| Some(data) != self.loaded.as_ref())?;
        let folder = self.path.parent()?;
        std::fs::create_dir_all(folder).ok()?;
        let mut file = tempfile::NamedTempFile::new_in(folder).ok()?;
        file.write_all(&data).ok()?;
        file.write_all(&crc32fast::hash(&data).to_le_bytes()).ok()?;
        file.persist(&self.path).ok()?;
        Some(())
    }

    pub fn save_if_grown(&self) {
        if self.may_have_grown.swap(false, Relaxed) {
            self.save();
        }
    }
}

impl Drop for KeptPipelines {
    fn drop(&mut self) {
        self.save_if_grown();
    }
}

fn checked(mut file: Vec<u8>) -> Option<Vec<u8>> {
    let (data, sum) = file.split_last_chunk::<4>()?;
    if crc32fast::hash(data).to_le_bytes() != *sum {
        return None;
    }
    file.truncate(file.len() - 4);
    Some(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Gpu;

    #[test]
    fn pipelines_are_kept_and_a_damaged_file_never_reaches_the_driver() {
        let Some(gpu) = crate::tests::new_device() else { return };
        let folder = tempfile::tempdir().unwrap();
        let reopen = |gpu: &Gpu| KeptPipelines::open(&gpu.device, folder.path().join("new"));
        let Some(kept) = reopen(&gpu) else { return };
        let path = kept.path.clone();
        let pipelines = Pipelines { kept: Some(Arc::new(kept)), ..Pipelines::default() };
        pipelines.get(&gpu.device, &gpu.tuning, Kernel::CopyVectors);
        drop(pipelines);
        assert!(reopen(&gpu).unwrap().loaded.is_some());

        let mut bytes = std::fs::read(&path).unwrap();
        bytes[40] ^= 1;
        std::fs::write(&path, bytes).unwrap();
        assert!(reopen(&gpu).unwrap().loaded.is_none());
    }
}
