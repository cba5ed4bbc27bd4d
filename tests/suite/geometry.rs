//! The laws of grids and block layouts.

use chunkscan::{BlockLayout, ErrorKind, Grid, Region};
use fastrand::Rng;

use crate::support::for_seeds;
use crate::support::model::{any_edges, any_shape, indices, whole};

/// Regular, or with edges that differ.
pub fn any_grid(rng: &mut Rng, shape: &[u64]) -> Grid {
    if rng.bool() {
        return Grid::regular(any_edges(rng, shape));
    }
    Grid::irregular(shape.iter().map(|&length| {
        let mut edges = Vec::new();
        while edges.iter().sum::<u64>() < length {
            edges.extend(any_edges(rng, &[length / 2]));
        }
        edges
    }))
}

pub fn any_layout(rng: &mut Rng, shape: &[u64]) -> BlockLayout {
    let chunks: Vec<u64> = any_edges(rng, shape)
        .iter()
        .zip(shape)
        .map(|(&edge, &length)| edge.min(length + u64::from(shape.len() < 4)).max(1))
        .collect();
    let blocks: Vec<u64> = chunks.iter().map(|&edge| rng.u64(1 + edge / 6..=edge)).collect();
    BlockLayout::new(shape, &chunks, &blocks).unwrap()
}

#[test]
fn chunks_come_in_c_order_and_hold_each_cell_once() {
    for_seeds(300, |rng| {
        let shape = any_shape(rng, 500);
        let (order, regions): (Vec<_>, Vec<_>) = any_grid(rng, &shape).chunks(&shape).unwrap().unzip();
        assert!(order.is_sorted_by(|a, b| a < b));
        assert!(regions.iter().all(|region| region.cells() > 0));
        let mut cells: Vec<_> = regions.iter().flat_map(indices).collect();
        cells.sort();
        assert_eq!(cells, indices(&whole(&shape)));
    });
}

#[test]
fn blocks_hold_each_cell_once_and_their_numbers_go_both_ways() {
    for_seeds(200, |rng| {
        let shape = any_shape(rng, 500);
        let layout = any_layout(rng, &shape);
        let mut cells = Vec::new();
        for (chunk, block) in itertools::iproduct!(0..layout.chunks(), 0..layout.blocks_per_chunk()) {
            assert_eq!(layout.chunk_number(&layout.chunk_index(chunk).unwrap()), Some(chunk));
            assert_eq!(layout.block_number(&layout.block_index(block).unwrap()), Some(block));
            cells.extend(layout.block_region(chunk, block).unwrap().iter().flat_map(indices));
        }
        cells.sort();
        assert_eq!(cells, indices(&whole(&shape)));
        assert_eq!((layout.chunk_index(layout.chunks()), layout.block_index(layout.blocks_per_chunk())), (None, None));
    });
}

#[test]
fn shapes_are_extended_to_whole_chunks_and_blocks() {
    let layout = BlockLayout::new(&[10, 7], &[6, 5], &[4, 3]).unwrap();
    assert_eq!((layout.extended_shape(), layout.extended_chunk_shape()), (vec![12, 10], vec![8, 6]));
    assert_eq!(layout.block_region(1, 2).unwrap(), Some(Region::new([4..6, 5..7])));
}

#[test]
fn a_huge_grid_is_walked_lazily() {
    let mut chunks = Grid::regular([1; 32]).chunks(&[3; 32]).unwrap();
    assert_eq!(chunks.nth(4).unwrap().0[30..], [1, 1]);
}

#[test]
fn bad_shapes_are_errors() {
    let kind = |grid: Grid, shape: &[u64]| grid.chunks(shape).err().unwrap().kind();
    assert_eq!(kind(Grid::regular([0]), &[4]), ErrorKind::InvalidArgument);
    assert_eq!(kind(Grid::regular([2]), &[4, 4]), ErrorKind::InvalidArgument);
    assert_eq!(kind(Grid::irregular([[2, 1]]), &[4]), ErrorKind::InvalidArgument);
    assert_eq!(kind(Grid::regular([1; 33]), &[1; 33]), ErrorKind::Limit);
    assert_eq!(kind(Grid::regular([1; 2]), &[u64::MAX; 2]), ErrorKind::Limit);
    for (chunks, blocks) in [(&[4][..], &[5][..]), (&[4], &[0]), (&[4], &[2, 2]), (&[u64::MAX], &[u64::MAX - 1])] {
        assert!(BlockLayout::new(&[9], chunks, blocks).is_err(), "{chunks:?} {blocks:?}");
    }
}
