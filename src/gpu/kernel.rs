//! The shader variants, compiled on first use.

use super::Gpu;
use super::decode::Pass;
use crate::element::{Class, Judge};

/// What `shaders/shared/cells.wgsl` is specialised on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct CellKind {
    bytes: u8,
    complex: bool,
    markers: u8,
}

impl CellKind {
    pub fn judged(judge: &Judge) -> Self {
        let complex = judge.data_type.class() == Class::Complex;
        let markers = match judge.markers.len() {
            0 => 0,
            1 | 2 => 2,
            _ => 3,
        };
        Self { bytes: judge.data_type.size() as u8, complex, markers }
    }

    /// One variant for any number of markers, where speed matters less than the number of variants.
    pub fn with_any_markers(self) -> Self {
        Self { markers: 3, ..self }
    }

    pub fn opaque(bytes: usize) -> Self {
        Self { bytes: bytes as u8, complex: false, markers: 0 }
    }

    fn constants(self) -> [(&'static str, f64); 3] {
        [("CELL_BYTES", self.bytes.into()), ("COMPLEX", self.complex.into()), ("MARKERS", self.markers.into())]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    Reduce { cells: CellKind, measure: bool },
    CopyCells { cells: CellKind, overlay: bool },
    ReduceSteps { cells: CellKind, low_words: bool },
    Compare { cells: CellKind },
    CopyVectors,
    Decode(Pass),
}

macro_rules! shader {
    ($name:literal) => {
        include_str!(concat!("../../shaders/", $name, ".wgsl"))
    };
}

impl Kernel {
    pub fn source(self, subgroups: bool, coherent: bool) -> String {
        let sharing = if coherent { shader!("shared/coherent") } else { shader!("shared/no_coherent") };
        let lanes = if subgroups { shader!("shared/subgroup") } else { shader!("shared/no_subgroup") };
        let parts: &[&str] = match self {
            Self::Reduce { .. } => &[shader!("shared/cells"), lanes, shader!("reduce")],
            Self::CopyCells { .. } => &[shader!("shared/cells"), shader!("copy_cells")],
            Self::ReduceSteps { .. } => &[shader!("shared/cells"), shader!("shared/load"), shader!("reduce_steps")],
            Self::Compare { .. } => &[shader!("shared/cells"), shader!("shared/load"), shader!("compare")],
            Self::CopyVectors => &[shader!("copy_vectors")],
            Self::Decode(Pass::Expand) => return [sharing, Pass::Expand.source()].concat(),
            Self::Decode(pass) => return pass.source().to_owned(),
        };
        shader!("shared/walk").to_owned() + &parts.concat()
    }
}

impl Gpu {
    pub(super) fn pipeline(&self, kernel: Kernel) -> wgpu::ComputePipeline {
        let slot = self.pipelines.lock().entry(kernel).or_default().clone();
        slot.get_or_init(|| self.compile(kernel)).clone()
    }

    fn compile(&self, kernel: Kernel) -> wgpu::ComputePipeline {
        let size = if let Kernel::Decode(pass) = kernel {
            pass.workgroup_size(&self.tuning)
        } else {
            self.tuning.workgroup_size
        };
        let mut constants = vec![("WORKGROUP_SIZE", f64::from(size))];
        match kernel {
            Kernel::Reduce { cells, measure } => {
                constants.extend(cells.constants().into_iter().chain([("MEASURE", measure.into())]))
            }
            Kernel::CopyCells { cells, overlay } => {
                constants.extend(cells.constants().into_iter().chain([("OVERLAY", overlay.into())]))
            }
            Kernel::ReduceSteps { cells, low_words } => {
                constants.extend(cells.constants().into_iter().chain([("LOW_WORDS", low_words.into())]))
            }
            Kernel::Compare { cells } => constants.extend(cells.constants()),
            Kernel::CopyVectors | Kernel::Decode(_) => {}
        }
        let source = kernel.source(self.tuning.subgroups, self.tuning.coherent);
        #[cfg(test)]
        let source = self.tuning.sabotage.map_or(source.clone(), |(right, wrong)| source.replace(right, wrong));
        let label = format!("{kernel:?}");
        let descriptor =
            wgpu::ShaderModuleDescriptor { label: Some(&label), source: wgpu::ShaderSource::Wgsl(source.into()) };
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(&label),
            layout: None,
            module: &self.device.create_shader_module(descriptor),
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions { constants: &constants, ..Default::default() },
            cache: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use wgpu::naga::valid::{Capabilities, GlobalUse, ModuleInfo, ValidationFlags, Validator};
    use wgpu::naga::{AddressSpace, MemoryDecorations, Module, TypeInner};

    use super::*;

    fn every_kernel() -> Vec<Kernel> {
        let cells = CellKind::opaque(4);
        let mut kernels = vec![
            Kernel::Reduce { cells, measure: true },
            Kernel::CopyCells { cells, overlay: true },
            Kernel::CopyVectors,
            Kernel::ReduceSteps { cells, low_words: true },
            Kernel::Compare { cells },
        ];
        kernels.extend(Pass::ALL.map(Kernel::Decode));
        kernels
    }

    fn validated(source: &str, capabilities: Capabilities) -> Result<(Module, ModuleInfo), String> {
        let module = wgpu::naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
        let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
        Ok((module, info.map_err(|error| error.emit_to_string(source))?))
    }

    #[test]
    fn only_the_optional_variants_need_an_optional_capability() {
        let needs_none = |source: &str| validated(source, Capabilities::empty()).map(drop);
        for kernel in every_kernel() {
            assert_eq!(needs_none(&kernel.source(false, false)), Ok(()), "{kernel:?}");
        }
        let with_subgroups = every_kernel()[0].source(true, false);
        assert_eq!(validated(&with_subgroups, Capabilities::SUBGROUP).map(drop), Ok(()));
        assert!(needs_none(&with_subgroups).is_err());
        assert!(needs_none(&Kernel::Decode(Pass::Expand).source(false, true)).is_err());
    }

    /// The buffers that a shader both reads and writes, and that are neither coherent nor atomic.
    fn unshared_buffers(source: &str) -> Vec<String> {
        let (module, info) = validated(source, Capabilities::all()).unwrap();
        let mut names = Vec::new();
        for (handle, global) in module.global_variables.iter() {
            let TypeInner::Array { base, .. } = module.types[global.ty].inner else { continue };
            let is_shared = matches!(module.types[base].inner, TypeInner::Atomic(_))
                || global.memory_decorations.contains(MemoryDecorations::COHERENT);
            let is_read_and_written = info.get_entry_point(0)[handle].contains(GlobalUse::READ | GlobalUse::WRITE);
            if matches!(global.space, AddressSpace::Storage { .. }) && is_read_and_written && !is_shared {
                names.extend(global.name.clone());
            }
        }
        names
    }

    /// A software adapter cannot show a stale read, so the shaders themselves are held to the rule.
    #[test]
    fn no_lane_reads_another_lanes_write_from_an_ordinary_buffer() {
        for kernel in every_kernel() {
            // In these, a word is read only by the lane that writes it, or was written by an earlier dispatch.
            let with_one_owner: &[&str] = match kernel {
                Kernel::Decode(Pass::Lz4Sequences) => &["parsed"],
                Kernel::Decode(Pass::Expand) => &["progress"],
                Kernel::Decode(Pass::Checksum) => &["digests"],
                Kernel::Decode(Pass::Unshuffle) => &["cells"],
                _ => &[],
            };
            for coherent in [false, true] {
                assert_eq!(unshared_buffers(&kernel.source(true, coherent)), with_one_owner, "{kernel:?}");
            }
        }
        let undeclared = Kernel::Decode(Pass::Expand).source(true, true).replace("@coherent ", "");
        assert_eq!(unshared_buffers(&undeclared), ["decoded", "progress"]);
    }
}
