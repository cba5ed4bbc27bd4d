//! The data that is checked and timed. It is made here, so no input file is needed.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::Array3;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::codec::blosc::Settings;
use crate::codec::{Scratch, Stage, Stages};
use crate::cpu;
use crate::engine::host_cells::HostCells;
use crate::error::Result;
use crate::format::only_array_in;
use crate::geometry::{ChunkGrid, Strided, Transfer};
use crate::source::Source;
use crate::store::MemoryStore;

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

/// Codecs that a device decodes.
pub(crate) struct DeviceCodec {
    /// The name of its row in the report.
    pub row: &'static str,
    stages: Vec<Stage>,
    /// The same in the words of Zarr v2.
    filters: Value,
    compressor: Value,
}

pub(crate) fn device_codecs() -> [DeviceCodec; 5] {
    let alone = |row, stage, compressor| DeviceCodec { row, stages: vec![stage], filters: Value::Null, compressor };
    let blosc = |row, codec: &str| {
        let settings = Settings { codec: codec.into(), level: 5, shuffle: 1, type_size: 4, block_bytes: 0 };
        alone(
            row,
            Stage::Blosc(settings),
            json!({"id": "blosc", "cname": codec, "clevel": 5, "shuffle": 1, "blocksize": 0}),
        )
    };
    let zstd = Stage::Zstd { level: 3, checksum: false };
    [
        blosc("statistics, device decoding", "lz4"),
        alone("statistics, device decoding zstd", zstd, json!({"id": "zstd", "level": 3})),
        blosc("statistics, device decoding blosc-zstd", "zstd"),
        alone("statistics, device decoding lz4", Stage::Lz4, json!({"id": "lz4", "acceleration": 1})),
        // As netCDF-4 has it.
        DeviceCodec {
            row: "statistics, device decoding deflate",
            stages: vec![Stage::Shuffle(4), Stage::Zlib(flate2::Compression::new(4))],
            filters: json!([{"id": "shuffle", "elementsize": 4}]),
            compressor: json!({"id": "zlib", "level": 4}),
        },
    ]
}

/// A Zarr v2 array in memory, from float32 cells that `chunk_shape` divides.
pub(crate) fn stored_with(cells: &HostCells<'_>, chunk_shape: &[u64], codec: &DeviceCodec) -> Result<Arc<dyn Source>> {
    let grid = ChunkGrid::regular(&cells.shape, chunk_shape)?;
    let dense = Strided::dense(chunk_shape);
    let encode = |number| {
        cells.with_region(&grid.region_of(number), |bytes, view| {
            let mut chunk = vec![0; 4 * dense.cells()];
            cpu::copy(4, bytes, &[Transfer::between(view, &dense)], &mut chunk);
            let encoded = Stages(codec.stages.clone()).encode(&chunk, &mut Scratch::default())?.to_vec();
            Ok((itertools::join(grid.index(number), "."), encoded))
        })
    };
    let mut objects: BTreeMap<_, _> = (0..grid.len()).into_par_iter().map(encode).collect::<Result<_>>()?;
    let metadata = json!({
        "zarr_format": 2, "shape": cells.shape, "chunks": chunk_shape, "dtype": "<f4", "fill_value": "NaN", "order": "C",
        "filters": codec.filters, "compressor": codec.compressor,
    });
    objects.insert(".zarray".into(), metadata.to_string().into());
    only_array_in(Arc::new(MemoryStore::new(objects)), &"the sample".into())
}
