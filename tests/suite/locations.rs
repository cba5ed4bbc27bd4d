//! A caller's own `object_store` as a source and as an output.

use std::sync::Arc;

use chunkscan::object_store::memory::InMemory;
use chunkscan::{ChunkSpec, DiffOptions, ErrorKind, Location, PruneOptions, RechunkOptions, ScanOptions};

use crate::support::cpu;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sample.zarr");

#[test]
fn a_callers_client_is_written_read_and_pruned() {
    let client = Arc::new(InMemory::new());
    let copy = || Location::in_object_store(client.clone(), "archive/copy.zarr");
    cpu().rechunk(SAMPLE, copy(), &RechunkOptions::new(ChunkSpec::keep()).keep_empty(true).verify(true)).unwrap();
    let prunable =
        || cpu().scan(copy(), &ScanOptions::default()).unwrap().arrays.iter().map(|array| array.prunable).sum::<u64>();
    assert!(prunable() > 0);
    cpu().prune(copy(), &PruneOptions::default()).unwrap();
    assert_eq!(prunable(), 0);
    assert!(cpu().diff(SAMPLE, copy(), &DiffOptions::default()).unwrap().same);

    let inside = Location::in_object_store(client.clone(), "archive/copy.zarr/more");
    assert_eq!(
        cpu().rechunk(copy(), inside, &RechunkOptions::new(ChunkSpec::keep())).unwrap_err().kind(),
        ErrorKind::Refused
    );
}

#[test]
fn an_unknown_storage_option_is_named_and_a_secret_is_not() {
    let bucket = Location::from("s3://archive/a.zarr").endpoint("http://127.0.0.1:9").credentials("id", "hush", None);
    let message = cpu().scan(bucket.storage_option("colour", "hush"), &ScanOptions::default()).unwrap_err().to_string();
    assert!(message.contains("colour") && !message.contains("hush"), "{message}");
}
