//! The block proxy: right, lazy, bounded, and honest about errors.

use std::error::Error;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chunkscan::{BlockLayout, BlockProxy, DataType, ErrorKind, Grid, Region};

use crate::geometry::any_layout;
use crate::reduce::restrided;
use crate::repack::{bytes_of, naive_blocks};
use crate::support::model::{RUST_TYPES, any_edges, any_shape};
use crate::support::stores::{Spec, open, zstd};
use crate::support::{for_seeds, pick, with_type};

#[test]
fn blocks_and_chunks_of_any_source_match_a_naive_loop() {
    for_seeds(60, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let shape = any_shape(rng, 600);
        let data_type = pick(rng, RUST_TYPES);
        let chunks = any_edges(rng, &shape);
        let layout = any_layout(rng, &shape);
        let model = Spec::any_like(rng, data_type, &shape, &chunks).write_any(rng, folder.path(), &[]).model;
        let expected = bytes_of(&model, &naive_blocks(&model, &layout), 0);
        with_type!(data_type, T => {
            let array = restrided(rng, &model.to_ndarray::<T>());
            let stored = BlockProxy::<T>::from_array(&open(folder.path()), layout.clone()).unwrap().with_cache_bytes(rng.usize(..5000));
            for proxy in [stored, BlockProxy::from_view(array.view(), layout.clone()).unwrap()] {
                let blocks = itertools::iproduct!(0..layout.chunks(), 0..layout.blocks_per_chunk()).flat_map(|(chunk, block)| proxy.block(chunk, block).unwrap());
                let chunks = (0..layout.chunks()).flat_map(|chunk| proxy.chunk(chunk).unwrap());
                for found in [blocks.collect::<Vec<T>>(), chunks.collect()] {
                    assert!(bytemuck::cast_slice::<T, u8>(&found) == expected, "{layout:?}");
                }
            }
        });
    });
}

/// 20 x 20 cells in four source chunks, seen as chunks of 16 x 16 in blocks of 4 x 4.
fn counting(reads: &AtomicU64) -> BlockProxy<'_, u32> {
    let read = |region: &Region| {
        reads.fetch_add(1, Relaxed);
        Ok::<_, io::Error>(vec![1; region.cells() as usize])
    };
    BlockProxy::from_fn(BlockLayout::new(&[20, 20], &[16, 16], &[4, 4]).unwrap(), &Grid::regular([10, 10]), read)
        .unwrap()
}

#[test]
fn reads_only_on_demand_and_each_source_chunk_once() {
    let reads = AtomicU64::new(0);
    let proxy = counting(&reads).with_pad(7);
    assert_eq!(
        (proxy.block(3, 15).unwrap(), reads.load(Relaxed)),
        (vec![7; 16], 0),
        "a block of padding reads nothing"
    );
    assert_eq!((proxy.block(0, 0).unwrap(), reads.load(Relaxed)), (vec![1; 16], 1));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                itertools::iproduct!(0..4, 0..16).for_each(|(chunk, block)| _ = proxy.block(chunk, block).unwrap())
            });
        }
    });
    assert_eq!(reads.load(Relaxed), 4);
}

#[test]
fn the_cache_is_bounded() {
    let reads = AtomicU64::new(0);
    let proxy = counting(&reads).with_cache_bytes(0);
    let reads_after = |chunk, block| proxy.block(chunk, block).map(|_| reads.load(Relaxed)).unwrap();
    assert_eq!([reads_after(0, 0), reads_after(0, 1), reads_after(3, 0), reads_after(0, 0)], [1, 1, 2, 3]);
}

#[test]
fn errors_of_the_source_reach_the_caller_and_are_not_cached() {
    let layout = BlockLayout::new(&[4], &[4], &[2]).unwrap();
    let calls = AtomicU64::new(0);
    let read = |_: &Region| match calls.fetch_add(1, Relaxed) {
        0 => Err(io::Error::from(io::ErrorKind::TimedOut)),
        call => Ok(vec![5u8; 2 + call as usize]),
    };
    let proxy = BlockProxy::from_fn(layout.clone(), &Grid::regular([4]), read).unwrap();
    let error = proxy.block(0, 0).unwrap_err();
    assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
    assert!(proxy.block(0, 0).unwrap_err().to_string().contains("gave 3 cells"));
    assert_eq!(proxy.block(0, 0).unwrap(), [5, 5]);
    assert_eq!(proxy.block(0, 2).unwrap_err().kind(), ErrorKind::InvalidArgument);

    let folder = tempfile::tempdir().unwrap();
    Spec::plain(DataType::UInt8, &[4], &[4], &[zstd()]).write_any(&mut fastrand::Rng::with_seed(0), folder.path(), &[]);
    std::fs::create_dir_all(folder.path().join("c")).unwrap();
    std::fs::write(folder.path().join("c/0"), "damaged").unwrap();
    let error = BlockProxy::<u8>::from_array(&open(folder.path()), layout.clone()).unwrap().block(0, 0).unwrap_err();
    assert_eq!((error.kind(), error.key()), (ErrorKind::Damaged, Some("c/0")));
    assert_eq!(
        BlockProxy::<f32>::from_array(&open(folder.path()), layout).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
}

#[test]
fn a_source_that_asks_the_proxy_from_rayon_does_not_deadlock() {
    // What work stealing can bring about: a load runs another task that wants the same source chunk.
    static PROXY: OnceLock<BlockProxy<'static, u8>> = OnceLock::new();
    let calls = AtomicU64::new(0);
    let read = move |_: &Region| {
        if calls.fetch_add(1, Relaxed) == 0 {
            PROXY.get().unwrap().block(0, 1)?;
        }
        chunkscan::Result::<_>::Ok(vec![5; 4])
    };
    let proxy = PROXY.get_or_init(|| {
        BlockProxy::from_fn(BlockLayout::new(&[4], &[4], &[2]).unwrap(), &Grid::regular([4]), read).unwrap()
    });
    assert_eq!(rayon::scope(|_| proxy.block(0, 0)).unwrap(), [5, 5]);
}
