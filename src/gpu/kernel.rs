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
    pub fn source(self, subgroups: bool) -> String {
        let lanes = if subgroups { shader!("shared/subgroup") } else { shader!("shared/no_subgroup") };
        let parts: &[&str] = match self {
            Self::Reduce { .. } => &[shader!("shared/cells"), lanes, shader!("reduce")],
            Self::CopyCells { .. } => &[shader!("shared/cells"), shader!("copy_cells")],
            Self::ReduceSteps { .. } => &[shader!("shared/cells"), shader!("shared/load"), shader!("reduce_steps")],
            Self::Compare { .. } => &[shader!("shared/cells"), shader!("shared/load"), shader!("compare")],
            Self::CopyVectors => &[shader!("copy_vectors")],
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
        let source = kernel.source(self.tuning.subgroups);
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
    use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};

    use super::*;

    #[test]
    fn only_the_subgroup_variant_needs_an_optional_capability() {
        let cells = CellKind::opaque(4);
        let reduce = Kernel::Reduce { cells, measure: true };
        let valid = |kernel: Kernel, subgroups, capabilities| {
            let source = kernel.source(subgroups);
            let module =
                wgpu::naga::front::wgsl::parse_str(&source).unwrap_or_else(|e| panic!("{}", e.emit_to_string(&source)));
            Validator::new(ValidationFlags::all(), capabilities)
                .validate(&module)
                .map(drop)
                .map_err(|e| e.emit_to_string(&source))
        };
        for kernel in [
            reduce,
            Kernel::CopyCells { cells, overlay: true },
            Kernel::CopyVectors,
            Kernel::ReduceSteps { cells, low_words: true },
            Kernel::Compare { cells },
        ]
        .into_iter()
        .chain(Pass::ALL.map(Kernel::Decode))
        {
            assert_eq!(valid(kernel, false, Capabilities::empty()), Ok(()), "{kernel:?}");
        }
        assert_eq!(valid(reduce, true, Capabilities::SUBGROUP), Ok(()));
        assert!(valid(reduce, true, Capabilities::empty()).is_err());
    }
}
