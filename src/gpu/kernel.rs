//! The shader variants: the source and the constants of each.

use super::pass::Pass;
use super::tuning::Tuning;
use crate::element::{Class, Judge};

/// What `shaders/shared/cells.wgsl` is specialised on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CellKind {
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
pub(crate) enum Kernel {
    Reduce {
        cells: CellKind,
        measure: bool,
    },
    CopyCells {
        cells: CellKind,
        overlay: bool,
    },
    ReduceSteps {
        cells: CellKind,
        low_words: bool,
    },
    Compare {
        cells: CellKind,
    },
    CompareValues,
    /// A reduction that measures, and sums too.
    Moments {
        cells: CellKind,
        exponent_bits: u8,
    },
    Digest {
        cells: CellKind,
    },
    Count {
        cells: CellKind,
    },
    Fold {
        cells: CellKind,
    },
    CopyVectors,
    Decode(Pass),
}

/// The words of each sum in a record of `shaders/shared/moments.wgsl`: one for each band, and room for the last one's limbs.
pub(super) fn sum_words(exponent_bits: u8) -> usize {
    (1 << exponent_bits) / 8 + 9
}

macro_rules! shader {
    ($name:literal) => {
        include_str!(concat!("../../shaders/", $name, ".wgsl"))
    };
}

impl Kernel {
    /// Each shader, for cells of four bytes without a marker.
    #[cfg(any(test, feature = "cli"))]
    pub fn usual() -> Vec<Self> {
        let cells = CellKind::opaque(4);
        let mut kernels = vec![
            Self::Reduce { cells, measure: true },
            Self::CopyCells { cells, overlay: true },
            Self::CopyVectors,
            Self::ReduceSteps { cells, low_words: true },
            Self::Compare { cells },
            Self::CompareValues,
            Self::Moments { cells, exponent_bits: 8 },
            Self::Digest { cells },
            Self::Count { cells },
            Self::Fold { cells },
        ];
        kernels.extend(Pass::ALL.map(Self::Decode));
        kernels
    }

    pub fn source(self, subgroups: bool, coherent: bool) -> String {
        let sharing = if coherent { shader!("shared/coherent") } else { shader!("shared/no_coherent") };
        let lanes = if subgroups { shader!("shared/subgroup") } else { shader!("shared/no_subgroup") };
        let vectors = shader!("shared/vectors");
        let wide = shader!("shared/wide");
        let parts: &[&str] = match self {
            Self::Reduce { .. } => {
                &[shader!("shared/cells"), vectors, lanes, shader!("shared/no_moments"), shader!("reduce")]
            }
            Self::CopyCells { .. } => &[shader!("shared/cells"), shader!("copy_cells")],
            Self::ReduceSteps { .. } => &[shader!("shared/cells"), shader!("shared/load"), shader!("reduce_steps")],
            Self::Compare { .. } => {
                &[shader!("shared/cells"), shader!("shared/load"), shader!("compare/bits"), shader!("compare")]
            }
            Self::CompareValues => &[
                shader!("shared/cells"),
                wide,
                shader!("shared/float64"),
                shader!("shared/moments"),
                shader!("compare/values"),
                shader!("compare"),
            ],
            Self::Moments { .. } => {
                &[shader!("shared/cells"), vectors, lanes, wide, shader!("shared/moments"), shader!("reduce")]
            }
            Self::Digest { .. } => &[shader!("shared/cells"), shader!("shared/load"), wide, shader!("digest")],
            Self::Count { .. } => &[shader!("shared/cells"), vectors, shader!("count")],
            Self::Fold { .. } => &[shader!("shared/cells"), shader!("shared/load"), shader!("fold")],
            Self::CopyVectors => &[shader!("copy_vectors")],
            Self::Decode(Pass::Expand) => return [sharing, Pass::Expand.source()].concat(),
            Self::Decode(pass) => return pass.source().to_owned(),
        };
        shader!("shared/walk").to_owned() + &parts.concat()
    }

    /// That of its shader's file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reduce { .. } => "reduce",
            Self::CopyCells { .. } => "copy_cells",
            Self::ReduceSteps { .. } => "reduce_steps",
            Self::Compare { .. } => "compare",
            Self::CompareValues => "compare_values",
            Self::Moments { .. } => "moments",
            Self::Digest { .. } => "digest",
            Self::Count { .. } => "count",
            Self::Fold { .. } => "fold",
            Self::CopyVectors => "copy_vectors",
            Self::Decode(pass) => pass.name(),
        }
    }

    /// Those of the type whose moments it takes.
    fn summed_exponent_bits(self) -> Option<u8> {
        match self {
            Self::Moments { exponent_bits, .. } => Some(exponent_bits),
            Self::CompareValues => Some(super::moments::exponent_bits(super::nearness::ERROR_TYPE)),
            _ => None,
        }
    }

    pub fn constants(self, tuning: &Tuning) -> Vec<(&'static str, f64)> {
        let (cells, switch) = match self {
            Self::Reduce { cells, measure } => (Some(cells), Some(("MEASURE", measure))),
            Self::CopyCells { cells, overlay } => (Some(cells), Some(("OVERLAY", overlay))),
            Self::ReduceSteps { cells, low_words } => (Some(cells), Some(("LOW_WORDS", low_words))),
            Self::Moments { cells, .. } => (Some(cells), Some(("MEASURE", true))),
            Self::Compare { cells } | Self::Digest { cells } | Self::Count { cells } | Self::Fold { cells } => {
                (Some(cells), None)
            }
            Self::CompareValues => (Some(CellKind::opaque(8)), None),
            Self::CopyVectors | Self::Decode(_) => (None, None),
        };
        let lanes = if let Self::Decode(pass) = self { pass.workgroup_size(tuning) } else { tuning.workgroup_size };
        let mut constants = vec![("WORKGROUP_SIZE", f64::from(lanes))];
        constants.extend(cells.into_iter().flat_map(CellKind::constants));
        constants.extend(switch.map(|(name, is_on)| (name, is_on.into())));
        if let Some(exponent_bits) = self.summed_exponent_bits() {
            constants.extend([("EXPONENT_BITS", exponent_bits.into()), ("SUM_WORDS", sum_words(exponent_bits) as f64)]);
        }
        constants
    }
}

/// A kernel as a discrete card is given it.
#[cfg(feature = "cli")]
#[allow(missing_docs)]
pub struct KernelSource {
    pub name: &'static str,
    pub wgsl: String,
    pub constants: Vec<(&'static str, f64)>,
}

/// For counting their work.
#[cfg(feature = "cli")]
pub fn usual_kernels() -> Vec<KernelSource> {
    let tuning = Tuning::for_adapter(super::AdapterKind::Discrete, 8 << 30);
    let source = |kernel: Kernel| KernelSource {
        name: kernel.name(),
        wgsl: kernel.source(true, true),
        constants: kernel.constants(&tuning),
    };
    Kernel::usual().into_iter().map(source).collect()
}

#[cfg(test)]
mod tests {
    use wgpu::naga::valid::{Capabilities, GlobalUse, ModuleInfo, ValidationFlags, Validator};
    use wgpu::naga::{AddressSpace, MemoryDecorations, Module, TypeInner};

    use super::*;

    fn validated(source: &str, capabilities: Capabilities) -> Result<(Module, ModuleInfo), String> {
        let module = wgpu::naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
        let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
        Ok((module, info.map_err(|error| error.emit_to_string(source))?))
    }

    #[test]
    fn only_the_optional_variants_need_an_optional_capability() {
        let needs_none = |source: &str| validated(source, Capabilities::empty()).map(drop);
        for kernel in Kernel::usual() {
            assert_eq!(needs_none(&kernel.source(false, false)), Ok(()), "{kernel:?}");
        }
        let with_subgroups = Kernel::usual()[0].source(true, false);
        assert_eq!(validated(&with_subgroups, Capabilities::SUBGROUP).map(drop), Ok(()));
        assert!(needs_none(&with_subgroups).is_err());
        assert!(needs_none(&Kernel::Decode(Pass::Expand).source(false, true)).is_err());
    }

    /// Those two are not run here, so this is all that shows that their drivers can be given every kernel.
    #[test]
    fn every_kernel_translates_to_metal_and_hlsl() {
        use naga::back::{hlsl, msl, pipeline_constants::process_overrides};

        let tuning = Tuning::for_adapter(crate::AdapterKind::Discrete, 8 << 30);
        for (kernel, is_optional) in itertools::iproduct!(Kernel::usual(), [false, true]) {
            let (module, info) = validated(&kernel.source(is_optional, is_optional), Capabilities::all()).unwrap();
            let constants = kernel.constants(&tuning).into_iter().map(|(name, value)| (name.to_owned(), value));
            let entry = Some((naga::ShaderStage::Compute, "main"));
            let (module, info) = process_overrides(&module, &info, entry, &constants.collect()).unwrap();

            let options = msl::Options { lang_version: (3, 2), ..Default::default() };
            let (metal, entries) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
            assert!(entries.entry_point_names[0].is_ok() && metal.contains("kernel void"), "{kernel:?}");

            let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() };
            let mut text = String::new();
            let entries =
                hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None).unwrap();
            assert!(entries.entry_point_names[0].is_ok() && text.contains("[numthreads("), "{kernel:?}");
        }
    }

    #[test]
    fn every_kernel_fits_the_least_workgroup_memory_of_webgpu() {
        for kernel in Kernel::usual() {
            let (module, _) = validated(&kernel.source(true, true), Capabilities::all()).unwrap();
            let shared = module.global_variables.iter().filter(|(_, global)| global.space == AddressSpace::WorkGroup);
            let sizes = shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()));
            let bytes: u32 = sizes.map(|size| size.next_multiple_of(16)).sum();
            assert!(bytes <= wgpu::Limits::default().max_compute_workgroup_storage_size, "{kernel:?} takes {bytes}");
        }
    }

    /// The buffers that a shader both reads and writes, and that are neither coherent nor atomic.
    fn unshared_buffers(source: &str) -> Vec<String> {
        let (module, info) = validated(source, Capabilities::all()).unwrap();
        let mut names = Vec::new();
        for (handle, global) in module.global_variables.iter() {
            let TypeInner::Array { base, .. } = module.types[global.ty].inner else { continue };
            let is_atomic = |part| matches!(module.types[part].inner, TypeInner::Atomic(_));
            let is_shared = is_atomic(base)
                || matches!(&module.types[base].inner, TypeInner::Struct { members, .. } if members.iter().all(|it| is_atomic(it.ty)))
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
        for kernel in Kernel::usual() {
            // In these, a word is read only by the lane that writes it, or was written by an earlier dispatch.
            let with_one_owner: &[&str] = match kernel {
                Kernel::Decode(Pass::Lz4Sequences | Pass::ZstdSequences) => &["parsed"],
                Kernel::Decode(Pass::Inflate) => &["states"],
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
