//! Selections, profiles, reading and comparing against the naive model, with every type and codec, on every backend.

use chunkscan::{Depth, DiffOptions, ReadOptions, Region, ScanOptions, Selection};
use fastrand::Rng;

use crate::support::model::{TYPES, any_edges, any_shape, indices};
use crate::support::stores::Spec;
use crate::support::{backends, cpu, for_seeds, pick, with_type};

fn any_part(rng: &mut Rng, shape: &[u64]) -> (Region, Selection) {
    let mut ranges = Vec::new();
    let mut selection = Selection::default();
    for (axis, &length) in shape.iter().enumerate() {
        let start = if length > 0 && rng.bool() { rng.u64(..length) } else { 0 };
        let range = ranges.push_mut(start..if length > 0 && rng.bool() { rng.u64(start + 1..=length) } else { length });
        if length > 0 {
            selection = selection.indices(axis.to_string(), range.start as i64..range.end as i64);
        }
    }
    (Region::new(ranges), selection)
}

#[test]
fn a_selection_reads_the_stored_bits() {
    for_seeds(60, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let shape = any_shape(rng, 1500);
        let spec = Spec::any(rng, &shape);
        if matches!(spec.data_type, chunkscan::DataType::DateTime64 | chunkscan::DataType::TimeDelta64) {
            return;
        }
        let written = spec.write_any(rng, folder.path(), &[]);
        let (region, selection) = any_part(rng, &shape);
        let options = ReadOptions::default().selection(selection);
        let expected = written.model.bytes(&region);
        for scanner in backends() {
            let found = with_type!(spec.data_type, T => {
                let cells = scanner.read::<T>(folder.path(), &options).unwrap();
                bytemuck::cast_slice::<T, u8>(cells.as_slice().unwrap()).to_vec()
            });
            assert!(found == expected, "{spec:?} {region}");
        }
    });
}

#[test]
fn a_profile_is_the_scans_of_its_steps() {
    for_seeds(40, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let shape = any_shape(rng, 1200);
        let Some(axis) = (!shape.is_empty() && !shape.contains(&0)).then(|| rng.usize(..shape.len())) else { return };
        let spec = Spec::any(rng, &shape);
        spec.write_any(rng, folder.path(), &[]);
        let stats = ScanOptions::with_depth(Depth::Stats);
        let step = |index: i64| {
            let options = stats.clone().selection(Selection::default().indices(axis.to_string(), index..=index));
            let array = cpu().scan(folder.path(), &options).unwrap().arrays.remove(0);
            (array.valid.unwrap(), array.min, array.max, array.domain.is_none())
        };
        let (valid, min, max, is_gap): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            (0..shape[axis].min(40) as i64).map(step).collect();
        let first_steps = Selection::default().indices(axis.to_string(), 0..40);
        for scanner in backends() {
            let profile = |options: ScanOptions| {
                let options = options.by(axis.to_string()).selection(first_steps.clone());
                scanner.scan(folder.path(), &options).unwrap().arrays.remove(0).profile.unwrap()
            };
            let full = profile(stats.clone());
            let plain = profile(ScanOptions::default());
            assert_eq!(
                serde_json::json!([full.valid, full.min, full.max]),
                serde_json::json!([valid, min, max]),
                "{spec:?}"
            );
            let missing = (0..valid.len() as u64).filter(|&step| is_gap[step as usize]);
            assert!(plain.gaps == full.gaps && plain.gaps.iter().cloned().flatten().eq(missing), "{spec:?}");
        }
    });
}

#[test]
fn a_diff_counts_the_cells_with_other_bits() {
    for_seeds(50, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let shape = any_shape(rng, 1200);
        let data_type = pick(rng, &TYPES);
        let edges = any_edges(rng, &shape);
        let [first, second] = ["a", "b"].map(|name| {
            let edges = if rng.bool() { edges.clone() } else { any_edges(rng, &shape) };
            Spec::any_like(rng, data_type, &shape, &edges).write_any(rng, &folder.path().join(name), &[])
        });
        let (region, selection) = any_part(rng, &shape);
        let differing: Vec<_> =
            indices(&region).into_iter().filter(|cell| first.model[cell] != second.model[cell]).collect();
        let extent = |axis: usize| {
            Some(differing.iter().map(|cell| cell[axis]).min()?..differing.iter().map(|cell| cell[axis]).max()? + 1)
        };
        let bounds = (!differing.is_empty()).then(|| Region::new((0..shape.len()).filter_map(extent)));
        for scanner in backends() {
            let report =
                scanner.diff(&first.path, &second.path, &DiffOptions::default().selection(selection.clone())).unwrap();
            assert_eq!(
                (report.arrays[0].differing, &report.arrays[0].differing_region),
                (differing.len() as u64, &bounds)
            );
            assert!(report.same == differing.is_empty());
        }
    });
}
