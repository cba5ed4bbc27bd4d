//! Repack and unpack on both backends, against a loop over single cells.

use chunkscan::internal::{Cells, unpack_into};
use chunkscan::ndarray::{Array2, Array3};
use chunkscan::{BlockLayout, DataType, EmptyRule, ErrorKind, RepackOptions};

use crate::geometry::any_layout;
use crate::reduce::restrided;
use crate::support::model::{Model, any_bits, any_number, any_shape, indices, nan, scalar, whole};
use crate::support::{backends, cpu, for_seeds, pick, with_type};

const POISON: u8 = 0xa5;

/// Each block's cells in turn, with `None` for padding.
pub fn naive_blocks(model: &Model, layout: &BlockLayout) -> Vec<Vec<Option<Vec<u64>>>> {
    let counts = |outer: &[u64], inner: &[u64]| {
        whole(&outer.iter().zip(inner).map(|(outer, &inner)| outer.div_ceil(inner)).collect::<Vec<_>>())
    };
    let chunk_shape = layout.chunk_shape();
    let block_shape = layout.block_shape();
    let blocks =
        itertools::iproduct!(indices(&counts(&model.shape, chunk_shape)), indices(&counts(chunk_shape, block_shape)));
    let cells = |(chunk, block): (Vec<u64>, Vec<u64>)| {
        let source = |cell: &Vec<u64>| {
            let along = (0..cell.len()).map(|axis| {
                let in_chunk = block[axis] * block_shape[axis] + cell[axis];
                Some(chunk[axis] * chunk_shape[axis] + in_chunk)
                    .filter(|&position| in_chunk < chunk_shape[axis] && position < model.shape[axis])
            });
            along.collect()
        };
        indices(&whole(block_shape)).iter().map(source).collect()
    };
    blocks.map(cells).collect()
}

pub fn bytes_of(model: &Model, blocks: &[Vec<Option<Vec<u64>>>], pad: u128) -> Vec<u8> {
    let cells = blocks.iter().flatten().map(|cell| cell.as_ref().map_or(pad, |index| model[index]));
    cells.flat_map(|bits| bits.to_le_bytes().into_iter().take(model.data_type.size())).collect()
}

#[test]
fn every_backend_writes_every_byte_and_unpack_undoes_it() {
    use DataType::*;
    let backends = backends();
    for_seeds(150, |rng| {
        let data_type = pick(rng, &[UInt8, Float16, Float32, Int64, Complex128]);
        let shape = any_shape(rng, 1500);
        // At times rows of whole vectors, which have a kernel of their own.
        let shape: Vec<u64> = if rng.u8(..4) == 0 {
            shape.iter().take(2).map(|length| length.next_multiple_of(16)).collect()
        } else {
            shape
        };
        let layout = match shape.iter().all(|length| length.is_multiple_of(16)) {
            true => BlockLayout::new(&shape, &vec![48; shape.len()], &vec![32; shape.len()]).unwrap(),
            false => any_layout(rng, &shape),
        };
        let marker = nan(data_type).unwrap_or(0);
        let pad = any_number(rng, data_type);
        let mut model = Model::patchy(rng, data_type, &shape, marker, &[]);
        if rng.bool() {
            model.cells.fill_with(|| any_bits(rng, data_type));
        }
        let mut options = RepackOptions::default();
        (options.pad, options.empty) =
            (Some(scalar(data_type, pad)), Some(EmptyRule::Value(scalar(data_type, marker))));
        let blocks = naive_blocks(&model, &layout);
        let expected = bytes_of(&model, &blocks, pad);
        let dense = model.bytes(&whole(&shape));
        let empty: Vec<bool> =
            blocks.iter().map(|cells| cells.iter().flatten().all(|index| !model.is_valid(index, &[marker]))).collect();

        with_type!(data_type, T => {
            let array = restrided(rng, &model.to_ndarray::<T>());
            for scanner in &backends {
                let (mut found, mut back) = (vec![POISON; expected.len()], vec![POISON; dense.len()]);
                let flags = Cells::new(array.view(), data_type).unwrap().repack_into(scanner, &layout, &options, &mut found).unwrap();
                assert!(found == expected, "{scanner:?} {data_type} {layout:?}");
                assert_eq!(flags.as_ref(), Some(&empty));
                unpack_into(scanner, data_type, &found, &layout, &mut back).unwrap();
                assert!(back == dense, "{scanner:?} {data_type} {layout:?}");
            }
        });
    });
}

#[test]
fn a_large_chunk_is_shared_among_threads_in_layers_of_blocks() {
    let model = Model { data_type: DataType::UInt64, shape: vec![5, 200, 200], cells: (1..=200_000).collect() };
    let layout = BlockLayout::new(&model.shape, &[4, 200, 200], &[1, 64, 70]).unwrap();
    let blocks = cpu().repack(model.to_ndarray::<u64>().view(), &layout, &RepackOptions::default()).unwrap();
    assert!(bytemuck::cast_slice::<_, u8>(&blocks.cells) == bytes_of(&model, &naive_blocks(&model, &layout), 0));
}

#[test]
fn fastest_first_reverses_the_axes() {
    let xyz = Array3::from_shape_fn((7, 5, 3), |(x, y, z)| (x + 10 * y + 100 * z) as i16);
    let layout = BlockLayout::new(&[3, 5, 7], &[2, 5, 4], &[2, 2, 3]).unwrap();
    let mut options = RepackOptions::default();
    options.fastest_first = true;
    for scanner in backends() {
        let blocks = scanner.repack(xyz.view(), &layout, &options).unwrap();
        assert_eq!(blocks.cells[..7], [0, 1, 2, 10, 11, 12, 100]);
        assert_eq!(scanner.unpack(&blocks.cells, &layout).unwrap().reversed_axes(), xyz.clone().into_dyn());
        if let Ok(resident) = scanner.upload(xyz.view()) {
            assert_eq!(resident.repack(&layout, &options).unwrap().read::<i16>().unwrap(), blocks.cells);
        }
    }
}

#[test]
fn what_does_not_fit_the_layout_is_an_error() {
    let array = Array2::from_elem((4, 4), true);
    let layout = BlockLayout::new(&[4, 4], &[3, 3], &[2, 2]).unwrap();
    let mut options = RepackOptions::default();
    assert_eq!(
        cpu().unpack(&cpu().repack(array.view(), &layout, &options).unwrap().cells, &layout).unwrap(),
        array.clone().into_dyn()
    );
    assert_eq!(cpu().repack(array.row(0), &layout, &options).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(cpu().unpack(&[true; 16], &layout).unwrap_err().kind(), ErrorKind::InvalidArgument);
    options.pad = Some(2.into());
    assert_eq!(cpu().repack(array.view(), &layout, &options).unwrap_err().to_string(), "bool cannot hold 2");
    let huge = BlockLayout::new(&[4, 4], &[1 << 25; 2], &[1; 2]).unwrap();
    assert_eq!(cpu().repack(array.view(), &huge, &RepackOptions::default()).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn an_empty_array_has_no_blocks_however_large_they_are() {
    let layout = BlockLayout::new(&[0, 1], &[1 << 62, 1], &[1 << 62, 1]).unwrap();
    assert_eq!(
        cpu().repack(Array2::<f32>::zeros((0, 1)).view(), &layout, &RepackOptions::default()).unwrap().cells,
        [0f32; 0]
    );
}
