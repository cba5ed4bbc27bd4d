//! A module imports only from the layers below its own, as `docs/architecture.md` draws them.

use std::path::Path;

/// From the top down. The modules of one layer may use one another, except for the two backends.
const LAYERS: [&[&str]; 16] = [
    &["lib", "main", "tests", "cli", "internal"],
    &["present"],
    &["ops"],
    &["write"],
    &["view"],
    &["engine"],
    &["format"],
    &["source"],
    &["convention"],
    &["codec"],
    &["store"],
    &["backend"],
    &["gpu"],
    &["cpu"],
    &["decode_plan"],
    &[
        "element",
        "geometry",
        "error",
        "json",
        "limits",
        "cache",
        "caught",
        "buffer",
        "work",
        "setters",
        "shared",
        "Error",
        "ErrorKind",
    ],
];

/// A name that the crate's root exports counts as coming from `ops`, the highest layer that has public types.
fn depth(name: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&name)).unwrap_or(2)
}

/// The first name after each `crate::`, or all within its braces. Comments and tests may name anything.
fn imports(source: &str) -> Vec<String> {
    let code = source
        .split("#[cfg(test)]\nmod tests")
        .next()
        .unwrap()
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let code = code.collect::<String>();
    let is_part = |letter: char| letter.is_alphanumeric() || letter == '_';
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths
        .map(|path| path.trim().chars().take_while(|&letter| is_part(letter)).collect())
        .filter(|name: &String| !name.is_empty())
        .collect()
}

fn upward(module: &str, source: &str) -> Vec<String> {
    imports(source)
        .into_iter()
        .filter(|name| depth(name) < depth(module) || (module, name.as_str()) == ("gpu", "cpu"))
        .collect()
}

#[test]
fn no_module_imports_from_above() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file())
    {
        let top =
            file.path().strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        assert!(LAYERS.iter().any(|layer| layer.contains(&top)), "{top} is in no layer");
        assert_eq!(
            upward(top, &std::fs::read_to_string(file.path()).unwrap()),
            [""; 0],
            "in {}",
            file.path().display()
        );
    }
}

#[test]
fn only_the_writer_and_prune_know_zarr() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut knowing = std::collections::BTreeSet::new();
    for file in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file())
    {
        let source = std::fs::read_to_string(file.path()).unwrap();
        let path = file.path().strip_prefix(&root).unwrap();
        // A view only hands its first input's store on to the writer.
        if (source.contains("format::zarr") || source.contains(".zarr()")) && !path.ends_with("view/changes.rs") {
            let depth = if path.starts_with("ops") { 2 } else { 1 };
            knowing.insert(path.iter().take(depth).map(|name| name.to_str().unwrap()).collect::<Vec<_>>().join("/"));
        }
    }
    assert_eq!(Vec::from_iter(knowing), ["format", "ops/prune", "write"]);
}

#[test]
fn an_import_from_above_is_seen_however_it_is_written() {
    assert_eq!(upward("store", "use crate::format::zarr;\nuse crate::error::Error;"), ["format"]);
    assert_eq!(upward("codec", "use crate::{\n    json, ops::plan,\n    Scanner,\n};"), ["ops", "Scanner"]);
    assert_eq!(upward("gpu", "let found = crate::cpu::reduce();\n// See crate::ops."), ["cpu"]);
}
