//! The work in each loop of each kernel, without a card: `cargo bench --bench counts`. It needs `spirv-opt`.
//!
//! These are counts of optimised SPIR-V, where an operation on a vector counts once for each component. They show what a
//! change to a shader costs, and are no speeds. The files stay behind, for a vendor's own compiler.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use chunkscan::internal::{KernelSource, usual_kernels};
use naga::back::{pipeline_constants::process_overrides, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rspirv::dr::{Block, Instruction, Module, Operand};
use rspirv::spirv::{Op, StorageClass, Word};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// They only name values, or steer.
const FREE: [Op; 9] = [
    Op::Phi,
    Op::Bitcast,
    Op::CompositeConstruct,
    Op::CompositeExtract,
    Op::CompositeInsert,
    Op::VectorShuffle,
    Op::SelectionMerge,
    Op::LoopMerge,
    Op::Branch,
];

fn optimised(kernel: &KernelSource, path: &Path) -> Result<Module> {
    let module = naga::front::wgsl::parse_str(&kernel.wgsl)?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)?;
    let constants = kernel.constants.iter().map(|&(name, value)| (name.to_owned(), value)).collect();
    let (module, info) = process_overrides(&module, &info, None, &constants)?;
    let options = spv::Options { lang_version: (1, 3), fake_missing_bindings: true, ..Default::default() };
    std::fs::write(path, bytemuck::cast_slice(&spv::write_vec(&module, &info, &options, None)?))?;
    if !Command::new("spirv-opt").arg("-O").arg(path).arg("-o").arg(path).status()?.success() {
        return Err(format!("spirv-opt refused {}", kernel.name).into());
    }
    Ok(rspirv::dr::load_bytes(std::fs::read(path)?)?)
}

/// Each instruction by the number of its result.
struct Definitions<'a>(HashMap<Word, &'a Instruction>);

impl<'a> Definitions<'a> {
    fn of(module: &'a Module) -> Self {
        Self(module.all_inst_iter().filter_map(|instruction| Some((instruction.result_id?, instruction))).collect())
    }

    fn operations(&self, instruction: &Instruction) -> u32 {
        match instruction.result_type.map(|id| self.0[&id]) {
            _ if FREE.contains(&instruction.class.opcode) => 0,
            Some(kind) if kind.class.opcode == Op::TypeVector => kind.operands[1].unwrap_literal_bit32(),
            _ => 1,
        }
    }

    fn loads_from_storage(&self, instruction: &Instruction) -> bool {
        if instruction.class.opcode != Op::Load {
            return false;
        }
        let pointer = self.0[&instruction.operands[0].unwrap_id_ref()];
        let in_storage = Operand::StorageClass(StorageClass::StorageBuffer);
        pointer.result_type.is_some_and(|id| self.0[&id].operands.contains(&in_storage))
    }

    fn operations_in(&self, block: &Block) -> u32 {
        block.instructions.iter().map(|instruction| self.operations(instruction)).sum()
    }

    /// Of the shortest way from a loop's first block to its last.
    fn fewest_operations(&self, body: &[Block]) -> u32 {
        let mut before = HashMap::from([(body[0].label_id(), 0)]);
        let mut after = 0;
        for block in body {
            let Some(so_far) = before.get(&block.label_id()) else { continue };
            after = so_far + self.operations_in(block);
            let branch = block.instructions.last().map_or(&[][..], |last| &last.operands);
            for target in branch.iter().filter_map(Operand::id_ref_any) {
                let known = before.entry(Some(target)).or_insert(after);
                *known = after.min(*known);
            }
        }
        after
    }
}

/// The blocks of the loop that the first of these starts, if it starts one.
fn loop_at(blocks: &[Block]) -> Option<&[Block]> {
    blocks[0].instructions.iter().find(|instruction| instruction.class.opcode == Op::LoopMerge)?;
    let header = Operand::IdRef(blocks[0].label_id()?);
    let goes_back = |block: &Block| block.instructions.last().is_some_and(|last| last.operands.contains(&header));
    Some(&blocks[..=blocks.iter().rposition(goes_back)?])
}

fn main() -> Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    println!("{:<16} {:>4} {:>14} {:>14} {:>13}", "kernel", "loop", "shortest pass", "every branch", "storage loads");
    for kernel in usual_kernels() {
        let module = optimised(&kernel, &folder.join(format!("{}.spv", kernel.name)))?;
        let definitions = Definitions::of(&module);
        let blocks: Vec<Block> = module.functions.iter().flat_map(|function| function.blocks.clone()).collect();
        for (number, body) in (0..blocks.len()).filter_map(|start| loop_at(&blocks[start..])).enumerate() {
            let all: u32 = body.iter().map(|block| definitions.operations_in(block)).sum();
            let instructions = body.iter().flat_map(|block| &block.instructions);
            let loads = instructions.filter(|instruction| definitions.loads_from_storage(instruction)).count();
            println!(
                "{:<16} {number:>4} {:>14} {all:>14} {loads:>13}",
                kernel.name,
                definitions.fewest_operations(body)
            );
        }
    }
    println!("The SPIR-V is in {}.", folder.display());
    Ok(())
}
