//! Rechunk and consolidate against a model in memory.

use std::path::Path;

use chunkscan::DataType::{Float32, UInt16};
use chunkscan::{
    ChunkSpec, ConsolidateOptions, EmptyRule, ErrorKind, Fragment, Grid, Hooks, NewFill, RechunkOptions, Region,
    ScanOptions, Scanner, ShardFit,
};
use serde_json::json;

use crate::support::model::{Model, any_edges, any_number, any_region, any_shape, hull, indices, scalar, whole};
use crate::support::stores::{Spec, assert_reads_as, files, open, zstd};
use crate::support::{backends, cpu, for_seeds, pick};

/// The budget that the refusal of a smaller one names.
fn least_budget<T: std::fmt::Debug>(refusal: chunkscan::Result<T>) -> u64 {
    let message = refusal.unwrap_err().to_string();
    message
        .rsplit_once('(')
        .and_then(|(_, rest)| rest.strip_suffix(" bytes) is the least that would do"))
        .unwrap_or_else(|| panic!("{message}"))
        .parse()
        .unwrap()
}

fn chunks_with_other_than(model: &Model, edges: &[u64], fill: u128) -> u64 {
    let chunks = Grid::regular(edges.to_vec()).chunks(&model.shape).unwrap();
    chunks.filter(|(_, region)| indices(region).iter().any(|index| model[index] != fill)).count() as u64
}

fn stored(path: &Path) -> u64 {
    cpu().scan(path, &ScanOptions::default()).unwrap().arrays[0].stored
}

#[test]
fn rechunk_keeps_every_bit_and_stores_no_fill_under_any_budget() {
    let backends = backends();
    let staged = std::cell::Cell::new(0);
    for_seeds(160, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let shape = any_shape(rng, 2500);
        let scanner = if rng.u8(..4) == 0 { pick(rng, &backends) } else { cpu().with_threads(rng.usize(1..5)) };
        let spec = Spec::any(rng, &shape);
        let edges = any_edges(rng, &shape);
        let output = folder.path().join("out.zarr");
        // Slices along one axis into slices along another, which no small budget does in one pass.
        let slices = |axis: usize| {
            (0..shape.len()).map(|other| if other == axis { 1 } else { shape[other].max(1) }).collect::<Vec<_>>()
        };
        let (spec, edges) = match shape.len() > 1 && rng.u8(..3) == 0 {
            true => (Spec::any_like(rng, spec.data_type, &shape, &slices(0)), slices(1)),
            false => (spec, edges),
        };
        let source = spec.write_any(rng, &folder.path().join("in.zarr"), &[]);
        let mut options = RechunkOptions::new(ChunkSpec::shape(edges.clone()));
        options.plan.shards = (rng.bool() && !shape.is_empty())
            .then(|| ChunkSpec::shape(any_edges(rng, &shape).iter().map(|edge| 2 * edge)));
        (options.plan.shard_fit, options.keep_empty, options.max_mem) =
            (pick(rng, &[ShardFit::Inside, ShardFit::Cover]), rng.u8(..8) == 0, 0);
        let fill = if rng.u8(..5) == 0 { any_number(rng, spec.data_type) } else { spec.fill };
        options.fill_value = (fill != spec.fill).then(|| NewFill::Value(scalar(spec.data_type, fill)));
        options.max_mem =
            least_budget(scanner.rechunk(&source.path, &output, &options)) * pick(rng, &[1, 1, 2, 5, 1000]);

        let report = scanner
            .rechunk(&source.path, &output, &options)
            .unwrap_or_else(|error| panic!("{error} {spec:?} {options:?}"));
        assert_reads_as(&output, &source.model);
        let expected = if options.keep_empty {
            report.arrays[0].plan.chunks
        } else {
            chunks_with_other_than(&source.model, &edges, fill)
        };
        assert_eq!((stored(&output), report.arrays[0].stored), (expected, expected), "{spec:?} {options:?}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 2, "something was left beside the output");
        staged.set(staged.get() + u64::from(report.run.work.bytes_staged > 0));
    });
    assert!(staged.get() >= 10, "only {} cases went through temporary files", staged.get());
}

#[test]
fn slices_become_series_with_each_chunk_decoded_once_and_a_few_passes_of_staging() {
    for (length, budget, passes) in [(64, 2000, 1..=1), (600, 4000, 2..=4)] {
        let folder = tempfile::tempdir().unwrap();
        let spec = Spec::plain(UInt16, &[length, length], &[1, length], &[]);
        let model = Model {
            data_type: UInt16,
            shape: spec.shape.clone(),
            cells: (0..length * length).map(|number| u128::from(number % 65_521 + 1)).collect(),
        };
        let source = spec.write(&folder.path().join("in.zarr"), &model, |_| true);
        let output = folder.path().join("out.zarr");
        let mut options = RechunkOptions::new(ChunkSpec::shape([ChunkSpec::WHOLE_AXIS, 1]));
        options.max_mem = budget;
        let work = cpu().with_threads(1).rechunk(&source.path, &output, &options).unwrap().run.work;
        assert_reads_as(&output, &model);
        assert_eq!(work.bytes_decoded, 2 * length * length);
        assert!(passes.contains(&(work.bytes_staged / work.bytes_decoded)), "{work:?}");
    }
}

#[test]
fn under_a_null_fill_exactly_the_chunks_over_stored_ones_are_written() {
    for max_mem in [700, 1 << 20] {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("in.zarr");
        let output = folder.path().join("out.zarr");
        let metadata = json!({"zarr_format": 2, "shape": [40, 80], "chunks": [1, 20], "dtype": "|u1", "fill_value": null, "order": "C", "compressor": null, "filters": null});
        std::fs::create_dir(&source).unwrap();
        std::fs::write(source.join(".zarray"), metadata.to_string()).unwrap();
        ["3.0", "30.3"].iter().for_each(|key| std::fs::write(source.join(key), [0; 20]).unwrap());
        let mut options = RechunkOptions::new(ChunkSpec::shape([20, 1]));
        options.max_mem = max_mem;
        cpu().rechunk(&source, &output, &options).unwrap();
        assert_eq!(stored(&output), 40);
        assert!(output.join("0.19").exists() && output.join("1.60").exists());
    }
}

#[test]
fn a_cancelled_rechunk_leaves_the_old_output_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec::plain(Float32, &[100], &[10], &[zstd()]);
    let [source, output] = ["in.zarr", "out.zarr"]
        .map(|name| spec.write(&folder.path().join(name), &Model::filled(Float32, &[100], 1), |_| true).path);
    let before = files(folder.path());
    let root = folder.path().to_owned();
    let mut options = RechunkOptions::new(ChunkSpec::shape([7]));
    options.overwrite = true;
    let written = before.len() + 3;
    options.hooks = Hooks::default().cancel_when(move || {
        walkdir::WalkDir::new(&root).into_iter().flatten().filter(|entry| entry.file_type().is_file()).count() > written
    });
    assert_eq!(cpu().rechunk(source, output, &options).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(files(folder.path()), before);
}

#[test]
fn consolidate_agrees_with_writing_each_fragment_in_turn() {
    let backends: Vec<Scanner> = backends();
    for_seeds(120, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let scanner = if rng.u8(..3) == 0 { pick(rng, &backends) } else { cpu() };
        let shape: Vec<u64> = any_shape(rng, 1200).iter().map(|&length| length.max(1)).collect();
        let first = Spec::any(rng, &shape);
        let mut expected = Model::filled(first.data_type, &shape, first.fill);
        let mut written = Vec::new();
        let mut fragments = Vec::new();
        for number in 0..rng.u8(1..5) {
            let place = rng.bool().then(|| any_region(rng, &shape));
            let own_shape = place.as_ref().map_or(shape.clone(), Region::shape);
            let edges = any_edges(rng, &own_shape);
            let mut spec = Spec { fill: first.fill, ..Spec::any_like(rng, first.data_type, &own_shape, &edges) };
            let recorded = (rng.u8(..3) == 0).then(|| any_region(rng, &own_shape));
            spec.attributes = recorded.as_ref().map_or(json!({}), |domain| json!({"non_empty_domain": domain}));
            let source = spec.write_any(rng, &folder.path().join(format!("{number}.zarr")), &[]);

            let offset: Vec<u64> = place
                .as_ref()
                .map_or(vec![0; shape.len()], |place| place.ranges().iter().map(|range| range.start).collect());
            let cells = match (&place, &recorded) {
                (Some(_), Some(domain)) => indices(domain),
                _ => indices(&whole(&own_shape))
                    .into_iter()
                    .filter(|index| place.is_some() || source.model.is_valid(index, &[first.fill]))
                    .collect(),
            };
            for index in cells {
                let target: Vec<u64> = index.iter().zip(&offset).map(|(position, offset)| position + offset).collect();
                expected[&target] = source.model[&index];
                written.push(target);
            }
            written.extend(recorded.iter().filter(|_| place.is_none()).flat_map(indices));
            fragments.push(if place.is_some() {
                Fragment::dense(&source.path, offset)
            } else {
                Fragment::sparse(&source.path)
            });
        }

        let before = files(folder.path());
        let output = folder.path().join("out.zarr");
        let edges = any_edges(rng, &shape);
        let mut options = ConsolidateOptions::default();
        (options.shape, options.chunks, options.empty, options.max_mem) =
            (Some(shape), Some(ChunkSpec::shape(edges.clone())), EmptyRule::Fill, 0);
        options.max_mem = least_budget(scanner.consolidate(&fragments, &output, &options)) * pick(rng, &[1, 2, 1000]);
        let report = scanner.consolidate(&fragments, &output, &options).unwrap();
        assert_reads_as(&output, &expected);
        assert_eq!(stored(&output), chunks_with_other_than(&expected, &edges, first.fill));
        assert_eq!(open(&output).attributes()["non_empty_domain"], json!(report.non_empty_domain));
        assert_eq!(report.non_empty_domain, hull(written));
        assert!(before.iter().all(|(path, bytes)| std::fs::read(path).unwrap() == *bytes), "an input changed");
    });
}

#[test]
fn workers_with_different_threads_write_each_object_once_between_them() {
    use chunkscan::internal::{Outcome, Share, coordinator, work};
    for_seeds(25, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let shape = any_shape(rng, 2500);
        let source = Spec::any(rng, &shape).write_any(rng, &folder.path().join("in.zarr"), &[]);
        let output = folder.path().join("out.zarr");
        let edges = any_edges(rng, &shape);
        let count = rng.u64(1..5);
        let options = RechunkOptions::new(ChunkSpec::shape(edges.clone())).max_mem(2 << 20).verify(true);
        let from = source.path.clone();
        let to = output.clone();
        let rechunk = move |scanner: &chunkscan::Scanner| scanner.rechunk(&from, &to, &options).map(Outcome::Rechunk);
        let on_worker = rechunk.clone();
        let dispatch = move |brief: chunkscan::internal::Brief| {
            let run = |index| {
                work(&cpu().with_threads(1 + 20 * index as usize), Share { index, count }, brief.clone(), &on_worker)
            };
            (0..count).map(|index| run(index).map_err(|error| error.to_string())).collect()
        };
        let report = json!(rechunk(&coordinator(&cpu(), Box::new(dispatch))).unwrap());
        assert_reads_as(&output, &source.model);
        assert_eq!(report["arrays"][0]["stored"], chunks_with_other_than(&source.model, &edges, source.fill));
    });
}
