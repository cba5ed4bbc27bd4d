//! Prune removes exactly the prunable chunks, and gives way to other writers.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chunkscan::DataType::UInt16;
use chunkscan::{ErrorKind, Hooks, KeptReason, PruneOptions, ScanOptions};

use crate::scan::write_with_any_rule;
use crate::support::model::{Model, any_shape};
use crate::support::stores::{Spec, assert_reads_as, files, zstd};
use crate::support::{backends, cpu, for_seeds, pick};

#[test]
fn any_store_loses_exactly_its_prunable_chunks_and_reads_the_same() {
    let backends = backends();
    for_seeds(120, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let shape = any_shape(rng, 700);
        let scanner = pick(rng, &backends);
        let spec = Spec::any(rng, &shape);
        let (mut written, rule, markers) = write_with_any_rule(rng, spec.clone(), folder.path());
        let answer = written.answer(&markers);
        let before = files(folder.path());
        let mut options = PruneOptions::default();
        (options.empty, options.dry_run) = (rule, true);
        let planned = scanner.prune(folder.path(), &options).unwrap();
        assert_eq!(files(folder.path()), before);

        options.dry_run = false;
        let done = scanner.prune(folder.path(), &options).unwrap();
        assert!(done.errors.is_empty(), "{:?}", done.errors);
        assert_eq!(done.arrays, planned.arrays);
        assert_eq!(done.arrays[0].removed, answer.prunable.len() as u64, "{spec:?}");
        assert_eq!(before.len() - files(folder.path()).len(), done.arrays[0].removed_objects as usize);
        assert_reads_as(folder.path(), &written.model);

        written.chunks.iter_mut().for_each(|(index, _, is_stored)| *is_stored &= !answer.prunable.contains(index));
        let mut options = ScanOptions::default();
        options.empty = rule;
        written.answer(&markers).check(&cpu().scan(folder.path(), &options).unwrap().arrays[0], &spec);
    });
}

/// Prunes on one thread, and runs `meddle` once the last chunk is judged but before anything is removed.
fn prune_with(path: &Path, meddle: impl Fn() + Send + Sync + 'static) -> chunkscan::PruneReport {
    let mut options = PruneOptions::default();
    let done = AtomicBool::new(false);
    options.hooks = Hooks::default().on_progress(move |progress| {
        if progress.done == progress.total && !done.swap(true, Relaxed) {
            meddle();
        }
    });
    cpu().with_threads(1).prune(path, &options).unwrap()
}

/// Two prunable chunks and one with data, as three objects or as one shard.
fn specs() -> [(Spec, Model); 2] {
    let spec = Spec::plain(UInt16, &[5], &[2], &[zstd()]);
    let model = Model { data_type: UInt16, shape: vec![6], cells: vec![0, 0, 3, 3, 0, 8] };
    [(spec.clone(), model.clone()), (spec.sharded(&[3], false, true), model)]
}

#[test]
fn an_object_that_changed_since_it_was_judged_is_left_alone() {
    for ((spec, model), kept) in specs().into_iter().zip([1, 2]) {
        let folder = tempfile::tempdir().unwrap();
        spec.write(folder.path(), &model, |_| true);
        let object = folder.path().join("c/0");
        let report = prune_with(folder.path(), move || {
            std::fs::write(&object, "written meanwhile, and longer than the old chunk").unwrap()
        });
        assert_eq!((report.arrays[0].kept[0].reason, report.arrays[0].kept_empty), (KeptReason::Changed, kept));
        assert!(std::fs::read(folder.path().join("c/0")).unwrap().starts_with(b"written meanwhile"));
    }
}

#[test]
fn an_append_stops_the_prune_before_overhang_is_lost() {
    for (spec, model) in specs() {
        let folder = tempfile::tempdir().unwrap();
        spec.write(folder.path(), &model, |_| true);
        let metadata = folder.path().join("zarr.json");
        let longer = spec.metadata(&[6]).to_string();
        let report = prune_with(folder.path(), move || std::fs::write(&metadata, &longer).unwrap());
        assert_eq!((report.errors[0].kind(), report.arrays[0].removed), (ErrorKind::Refused, 0));
        assert_reads_as(folder.path(), &model);
    }
}
