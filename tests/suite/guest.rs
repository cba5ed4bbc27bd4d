//! The library inside somebody else's program.

use std::error::Error as _;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;

use chunkscan::ndarray::arr0;
use chunkscan::{ChunkSpec, DataType, ErrorKind, Grid, RechunkOptions, ScanOptions};

use crate::support::cpu;
use crate::support::stores::Spec;

/// A web server with an array of four chunks, none of them stored. It answers `status` for each chunk.
fn serve(status: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/a.zarr", listener.local_addr().unwrap());
    let metadata = Spec::plain(DataType::UInt8, &[4], &[1], &[]).metadata(&[4]).to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let (status, body) = if head.concat().contains("zarr.json") { (200, &*metadata) } else { (status, "") };
            _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    url
}

#[test]
fn a_remote_store_can_be_scanned_from_inside_a_tokio_runtime() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let report = runtime.block_on(async { cpu().scan(serve(404), &ScanOptions::default()) }).unwrap();
    assert_eq!((report.errors.len(), report.arrays[0].chunks, report.arrays[0].stored), (0, 4, 0));
}

#[test]
fn errors_keep_their_io_cause() {
    let kind = |error: &chunkscan::Error| error.source().and_then(|cause| cause.downcast_ref()).map(io::Error::kind);
    let report = cpu().scan(serve(403), &ScanOptions::default()).unwrap();
    assert_eq!(kind(&report.errors[0]), Some(io::ErrorKind::PermissionDenied));

    let file = tempfile::NamedTempFile::new().unwrap();
    let error = cpu().scan(file.path().join("a.zarr"), &ScanOptions::default()).unwrap_err();
    assert_eq!(kind(&error), Some(io::ErrorKind::NotADirectory));
    let error =
        cpu().rechunk("examples/sample.zarr", file.path().join("b.zarr"), &RechunkOptions::new(ChunkSpec::keep()));
    assert_eq!(kind(&error.unwrap_err()), Some(io::ErrorKind::NotADirectory));
}

#[test]
fn a_view_larger_than_any_memory_is_refused() {
    let cell = arr0(0u8);
    for (shape, chunks) in [([1 << 30, 1 << 30], [1 << 30; 2]), ([1 << 19, 1 << 19], [1; 2])] {
        let error = cpu().scan_view(cell.broadcast(shape).unwrap(), &Grid::regular(chunks), &ScanOptions::default());
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Limit);
    }
}
