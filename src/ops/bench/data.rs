//! The data that is checked and timed. It is made here, so no input file is needed.

use std::sync::Arc;

use ndarray::Array3;
use rayon::prelude::*;
use zarrs::array::{Array, ArrayMetadata};
use zarrs::storage::store::MemoryStore;
use zarrs::storage::{StoreKey, WritableStorageTraits};

use crate::blosc::Settings;
use crate::buffer::Buffer;
use crate::cpu;
use crate::error::{Error, Result};
use crate::geometry::{ChunkGrid, Strided, Transfer};
use crate::ops::host_cells::HostCells;

/// The same pseudo-random bits for the same position, on any thread.
pub(super) fn noise(position: u64) -> u64 {
    let mixed = (position ^ 0x2545_f491_4f6c_dd1d).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed ^ mixed >> 32
}

/// A noisy temperature field in hundredths of a degree, of which about half is land and so NaN.
pub fn ocean(shape: [usize; 3]) -> Array3<f32> {
    let [_, height, width] = shape;
    let coast: Vec<f32> = (0..width).map(|x| 0.5 + 0.35 * (9.0 * x as f32 / width as f32).sin()).collect();
    Array3::from_shape_fn(shape, |(step, y, x)| {
        let south = y as f32 / height as f32;
        let hundredths = (1500.0 * south) as u64 + noise(((step * height + y) * width + x) as u64) % 100;
        if south < coast[x] { f32::NAN } else { 280.0 + hundredths as f32 / 100.0 }
    })
}

/// Zarr v2's default compressor.
pub(super) fn blosc_lz4(type_size: usize, shuffle: i32, bytes: &[u8]) -> Result<Buffer> {
    let mut encoded = Buffer::default();
    Settings { codec: "lz4".into(), level: 5, shuffle, type_size, block_bytes: 0 }.encode(bytes, &mut encoded)?;
    Ok(encoded)
}

/// A Zarr v2 array in memory, from float32 cells that `chunk_shape` divides.
pub(crate) fn as_blosc_lz4(cells: &HostCells<'_>, chunk_shape: &[u64]) -> Result<Array<MemoryStore>> {
    fn failed(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
        Error::from_caller(cause.into())
    }
    let (store, grid, dense) =
        (Arc::new(MemoryStore::new()), ChunkGrid::regular(&cells.shape, chunk_shape)?, Strided::dense(chunk_shape));
    (0..grid.len()).into_par_iter().try_for_each(|number| {
        cells.with_region(&grid.region_of(number), |bytes, view| {
            let mut chunk = vec![0; 4 * dense.cells()];
            cpu::copy(4, bytes, &[Transfer::between(view, &dense)], &mut chunk);
            let key = StoreKey::new(itertools::join(grid.index(number), ".")).map_err(failed)?;
            store.set(&key, blosc_lz4(4, 1, &chunk)?.to_vec().into()).map_err(failed)
        })
    })?;
    let metadata = serde_json::json!({
        "zarr_format": 2, "shape": cells.shape, "chunks": chunk_shape, "dtype": "<f4", "fill_value": "NaN", "order": "C", "filters": null,
        "compressor": {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0},
    });
    Array::new_with_metadata(store, "/", ArrayMetadata::V2(serde_json::from_value(metadata).map_err(failed)?))
        .map_err(failed)
}
