//! One verb through the library: `cargo bench --bench verbs -- VERB STORE ARRAY FILES OUTPUT` prints its seconds.
//!
//! `benches/peer_fronts.py` makes the same calls as commands and from Python. As there, the scanner is made in the call.

use std::time::Instant;

use chunkscan::{
    Backend, DiffOptions, ExportOptions, FingerprintOptions, PruneOptions, PyramidOptions, RechunkOptions,
    ReduceOptions, Result, ScanOptions, Scanner, Statistic, StorePlanOptions, VerifyOptions,
};

struct Operands<'a> {
    store: &'a str,
    array: &'a str,
    files: &'a str,
    output: &'a str,
}

fn run(verb: &str, Operands { store, array, files, output }: Operands<'_>) -> Result<()> {
    let scanner = Scanner::new(Backend::Auto)?;
    match verb {
        "scan" => scanner.scan(store, &ScanOptions::default().mean(true)).map(drop),
        "verify" => scanner.verify(store, &VerifyOptions::default()).map(drop),
        "diff" => scanner.diff(files, files, &DiffOptions::default()).map(drop),
        "fingerprint" => scanner.fingerprint(store, &FingerprintOptions::default()).map(drop),
        "prune" => scanner.prune(store, &PruneOptions::default().dry_run(true)).map(drop),
        "plan" => scanner.plan(store, StorePlanOptions::default().trials(["zstd".parse()?])).map(drop),
        "rechunk" => scanner.rechunk(files, output, &RechunkOptions::new("auto".parse()?)).map(drop),
        "concat" => scanner.concat([files], "time", output, &RechunkOptions::new("keep".parse()?)).map(drop),
        "reduce" => scanner.reduce(files, output, &ReduceOptions::new("time".parse()?, [Statistic::Mean])).map(drop),
        "pyramid" => scanner.pyramid(files, output, &PyramidOptions::default().levels(3)).map(drop),
        "export" => scanner.export(array, output, &ExportOptions::default()).map(drop),
        _ => panic!("{verb:?} is not timed"),
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [verb, store, array, files, output] = &arguments[..] else {
        eprintln!("`benches/peers.py DIR fronts` runs this, with a verb and its operands");
        return Ok(());
    };
    let started = Instant::now();
    run(verb, Operands { store, array, files, output })?;
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
