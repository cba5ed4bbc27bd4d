//! Random Zarr arrays, written and read back by zarrs, which shares no code with chunkscan's own reading and writing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkscan::zarrs::array::{Array, ArrayBytes, CodecOptions};
use chunkscan::{DataType, Grid, Region};
use fastrand::Rng;
use serde_json::{Value, json};
use zarrs_filesystem::FilesystemStore;

use super::model::{Answer, Model, TYPES, any_edges, any_number, indices, nan, scalar};
use super::pick;

pub fn named(name: &str, configuration: Value) -> Value {
    json!({"name": name, "configuration": configuration})
}

pub fn little_endian() -> Value {
    named("bytes", json!({"endian": "little"}))
}

pub fn zstd() -> Value {
    named("zstd", json!({"level": 1, "checksum": false}))
}

pub fn blosc(codec: &str, shuffle: &str, type_size: usize, block_bytes: usize) -> Value {
    named(
        "blosc",
        json!({"cname": codec, "clevel": 5, "shuffle": shuffle, "typesize": type_size, "blocksize": block_bytes}),
    )
}

pub fn sharding(inner_shape: &[u64], codecs: Vec<Value>, at_start: bool, checksum: bool) -> Value {
    let index_codecs = Vec::from_iter([little_endian()].into_iter().chain(checksum.then(|| json!({"name": "crc32c"}))));
    let location = if at_start { "start" } else { "end" };
    named(
        "sharding_indexed",
        json!({"chunk_shape": inner_shape, "codecs": codecs, "index_codecs": index_codecs, "index_location": location}),
    )
}

fn any_codecs(rng: &mut Rng, data_type: DataType, rank: usize) -> Vec<Value> {
    let mut order: Vec<usize> = (0..rank).collect();
    rng.shuffle(&mut order);
    let transpose = (rank > 1 && rng.u8(..3) == 0).then(|| named("transpose", json!({"order": order})));
    let bytes = if rng.u8(..4) == 0 { named("bytes", json!({"endian": "big"})) } else { little_endian() };
    let codec = pick(rng, &["lz4", "lz4", "lz4hc", "zstd", "blosclz"]);
    let shuffle = pick(rng, &["shuffle", "shuffle", "noshuffle", "bitshuffle"]);
    let blosc =
        blosc(codec, shuffle, pick(rng, &[data_type.size(), data_type.size(), 3, 4]), pick(rng, &[0, 1000, 4096]));
    let gzip = named("gzip", json!({"level": 1}));
    let zlib = named("numcodecs.zlib", json!({"level": 1}));
    let compressors = pick(
        rng,
        &[
            vec![],
            vec![zstd()],
            vec![gzip],
            vec![zlib],
            vec![blosc.clone()],
            vec![blosc],
            vec![zstd(), json!({"name": "crc32c"})],
        ],
    );
    transpose.into_iter().chain([bytes]).chain(compressors).collect()
}

/// An array to write, and what is then true of it.
#[derive(Clone, Debug)]
pub struct Spec {
    pub data_type: DataType,
    pub shape: Vec<u64>,
    pub chunks: Vec<u64>,
    pub objects: Vec<u64>,
    pub codecs: Vec<Value>,
    pub fill: u128,
    /// In a shard, a chunk of nothing but this is absent.
    pub left_out: u128,
    pub attributes: Value,
}

impl Spec {
    pub fn plain(data_type: DataType, shape: &[u64], chunks: &[u64], compressors: &[Value]) -> Self {
        let codecs = [&[little_endian()], compressors].concat();
        let fill = nan(data_type).unwrap_or(0);
        Self {
            data_type,
            shape: shape.to_vec(),
            chunks: chunks.to_vec(),
            objects: chunks.to_vec(),
            codecs,
            fill,
            left_out: 1,
            attributes: json!({}),
        }
    }

    pub fn any(rng: &mut Rng, shape: &[u64]) -> Self {
        let data_type = pick(rng, &TYPES);
        let chunks = any_edges(rng, shape);
        Self::any_like(rng, data_type, shape, &chunks)
    }

    pub fn any_like(rng: &mut Rng, data_type: DataType, shape: &[u64], chunks: &[u64]) -> Self {
        let mut spec =
            Self { codecs: any_codecs(rng, data_type, shape.len()), ..Self::plain(data_type, shape, chunks, &[]) };
        spec.fill = pick(rng, &[spec.fill, spec.fill, 0, any_number(&mut rng.clone(), data_type)]);
        spec.left_out = pick(rng, &[spec.fill, 1, 1]);
        for _ in 0..if (1..4).contains(&shape.len()) { pick(rng, &[0, 0, 0, 1, 1, 2]) } else { 0 } {
            let counts: Vec<u64> = shape
                .iter()
                .zip(&spec.objects)
                .map(|(&length, &edge)| rng.u64(1..=length.div_ceil(edge).clamp(1, 3)))
                .collect();
            spec = spec.sharded(&counts, rng.bool(), rng.bool());
        }
        spec
    }

    pub fn sharded(mut self, counts: &[u64], at_start: bool, checksum: bool) -> Self {
        self.codecs = vec![sharding(&self.objects, self.codecs, at_start, checksum)];
        self.objects.iter_mut().zip(counts).for_each(|(edge, count)| *edge *= count);
        self
    }

    /// The shape with all overhang.
    pub fn padded_shape(&self) -> Vec<u64> {
        self.shape.iter().zip(&self.objects).map(|(length, &edge)| length.next_multiple_of(edge)).collect()
    }

    pub fn metadata(&self, shape: &[u64]) -> Value {
        let data_type = self.data_type;
        let fill = scalar(self.data_type, self.fill);
        let (name, fill) = match data_type {
            DataType::DateTime64 | DataType::TimeDelta64 => {
                (named(&format!("numpy.{data_type}"), json!({"unit": "s", "scale_factor": 1})), json!(fill))
            }
            DataType::Bool => (json!("bool"), json!(self.fill == 1)),
            // As bits, since zarrs rounds twice on its way to 16 bits.
            DataType::Float16 | DataType::BFloat16 => {
                (json!(data_type.to_string()), json!(format!("{:#06x}", self.fill)))
            }
            _ => (json!(data_type.to_string()), json!(fill)),
        };
        json!({
            "zarr_format": 3, "node_type": "array", "shape": shape, "data_type": name, "fill_value": fill, "codecs": self.codecs,
            "chunk_grid": named("regular", json!({"chunk_shape": self.objects})), "chunk_key_encoding": {"name": "default"},
            "attributes": self.attributes,
        })
    }

    /// Writes the objects that `is_stored` accepts from `padded`, whose cells beyond the shape become overhang.
    pub fn write(&self, path: &Path, padded: &Model, mut is_stored: impl FnMut(&[u64]) -> bool) -> Written {
        std::fs::create_dir_all(path).unwrap();
        let metadata =
            serde_json::from_value(Self { fill: self.left_out, ..self.clone() }.metadata(&padded.shape)).unwrap();
        let array = Array::new_with_metadata(Arc::new(FilesystemStore::new(path).unwrap()), "/", metadata).unwrap();
        let mut stored = BTreeMap::new();
        for (index, region) in Grid::regular(self.objects.clone()).chunks(&padded.shape).unwrap() {
            if *stored.entry(index.clone()).or_insert_with(|| is_stored(&index)) {
                array
                    .store_chunk_opt(
                        &index,
                        ArrayBytes::new_flen(padded.bytes(&region)),
                        &CodecOptions::default().with_store_empty_chunks(true),
                    )
                    .unwrap();
            }
        }
        std::fs::write(path.join("zarr.json"), self.metadata(&self.shape).to_string()).unwrap();

        let mut model = Model::filled(self.data_type, &self.shape, self.fill);
        let mut chunks = Vec::new();
        for (index, region) in Grid::regular(self.chunks.clone()).chunks(&self.shape).unwrap() {
            let is_stored = stored[&region
                .ranges()
                .iter()
                .zip(&self.objects)
                .map(|(range, edge)| range.start / edge)
                .collect::<Vec<_>>()];
            let with_overhang = Region::new(
                region.ranges().iter().zip(&self.chunks).map(|(range, edge)| range.start..range.start + edge),
            );
            let is_sharded = self.codecs[0]["name"] == "sharding_indexed";
            let is_stored =
                is_stored && !(is_sharded && indices(&with_overhang).iter().all(|cell| padded[cell] == self.left_out));
            indices(&region).iter().filter(|_| is_stored).for_each(|cell| model[cell] = padded[cell]);
            chunks.push((index, region, is_stored));
        }
        Written { path: path.to_owned(), model, chunks, fill: self.fill }
    }

    /// Patches of data and of `others` on the fill value, with junk in the overhang and some objects absent.
    pub fn write_any(&self, rng: &mut Rng, path: &Path, others: &[u128]) -> Written {
        let others = [others, &[0], nan(self.data_type).as_slice()].concat();
        let background = if rng.u8(..4) == 0 { pick(rng, &others) } else { self.fill };
        let padded = Model::patchy(rng, self.data_type, &self.padded_shape(), background, &others);
        let share = pick(rng, &[3, 8, 10, 10]);
        self.write(path, &padded, |_| rng.u8(..10) < share)
    }
}

pub struct Written {
    pub path: PathBuf,
    pub model: Model,
    pub chunks: Vec<(Vec<u64>, Region, bool)>,
    pub fill: u128,
}

impl Written {
    pub fn answer(&self, markers: &[u128]) -> Answer {
        self.model.answer(&self.chunks, markers, Some(self.fill))
    }
}

pub fn open(path: &Path) -> Array<FilesystemStore> {
    Array::open(Arc::new(FilesystemStore::new(path).unwrap()), "/").unwrap()
}

#[track_caller]
pub fn assert_reads_as(path: &Path, expected: &Model) {
    let array = open(path);
    assert_eq!(array.shape(), expected.shape);
    // Object by object, since zarrs misreads a part of a Blosc chunk whose type size is not the array's.
    let edges: Vec<u64> =
        serde_json::from_value(json!(array.metadata())["chunk_grid"]["configuration"]["chunk_shape"].clone()).unwrap();
    let size = expected.data_type.size();
    for (index, region) in Grid::regular(edges.clone()).chunks(&expected.shape).unwrap() {
        let bytes = array.retrieve_chunk::<ArrayBytes>(&index).unwrap().into_fixed().unwrap();
        let position =
            |cell: &Vec<u64>| cell.iter().zip(&edges).fold(0, |number, (at, edge)| number * edge + at % edge) as usize;
        let found: Vec<u8> =
            indices(&region).iter().flat_map(|cell| &bytes[position(cell) * size..][..size]).copied().collect();
        assert!(found == expected.bytes(&region), "{} reads differently in {region}", path.display());
    }
}

/// Every file below a folder, with its bytes.
pub fn files(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries =
        walkdir::WalkDir::new(path).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    entries.map(|entry| (entry.path().to_owned(), std::fs::read(entry.path()).unwrap())).collect()
}
