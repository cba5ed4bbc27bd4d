//! Whether the tests that need a GPU adapter can run.

use std::io::Write;

/// Without an adapter the test is left out loudly, or fails if `CHUNKSCAN_REQUIRE_ADAPTER` is set.
pub fn or_left_out<T>(opened: Result<T, impl std::fmt::Display>) -> Option<T> {
    opened
        .map_err(|cause| {
            assert!(std::env::var_os("CHUNKSCAN_REQUIRE_ADAPTER").is_none(), "{cause}");
            // Not `eprintln!`, which the harness hides when a test passes.
            let test = std::thread::current().name().unwrap_or("a test").to_owned();
            _ = writeln!(std::io::stderr(), "!!! LEFT OUT: the GPU part of {test}, because {cause}");
        })
        .ok()
}
