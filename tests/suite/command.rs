//! The command on the bundled sample, which xarray wrote. `tests/python` has the rest of the command's tests.

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::support::gpu;

const SAMPLE: &str = "examples/sample.zarr";

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chunkscan"));
    command.args(arguments).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

fn report(arguments: &[&str]) -> Value {
    let Output { status, stdout, stderr } = command(arguments).arg("--json").output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    serde_json::from_slice(&stdout).unwrap()
}

#[test]
fn both_backends_report_the_same() {
    if gpu().is_some() {
        let [cpu, gpu] = ["cpu", "gpu"]
            .map(|backend| report(&["scan", SAMPLE, "--stats", "--list", "prunable", "--backend", backend]));
        assert_eq!((&cpu["backend"], &gpu["backend"]), (&json!("cpu"), &json!("gpu")));
        assert_eq!(cpu["arrays"], gpu["arrays"]);
    }
}

#[test]
fn auto_says_why_it_stayed_on_the_cpu() {
    let report = report(&["scan", SAMPLE, "--stats"]);
    assert_eq!((&report["backend"], &report["adapter"]), (&json!("cpu"), &Value::Null));
    assert!(report["backend_reason"].as_str().unwrap().contains("faster"));
}

#[test]
fn an_adapter_is_picked_by_number_or_by_name() {
    if gpu().is_some() {
        let name = report(&["adapters"])["adapters"][0]["name"].as_str().unwrap().to_owned();
        for wanted in ["0", &name.to_uppercase()] {
            assert_eq!(
                report(&["scan", SAMPLE, "--array", "lat", "--backend", "gpu", "--adapter", wanted])["adapter"],
                name
            );
        }
        let refused = command(&["scan", SAMPLE, "--backend", "gpu", "--adapter", "no such card"]).output().unwrap();
        assert_eq!(refused.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&refused.stderr).contains(&name), "the error lists the adapters");
    }
}

#[test]
fn a_quick_bench_checks_and_measures_every_job() {
    if gpu().is_some() {
        let report = report(&["bench", "--quick"]);
        let jobs = report["measurements"].as_array().unwrap();
        assert_eq!((jobs.len(), &report["checks"]), (16, &json!(111)));
        assert!(jobs.iter().all(|job| job["ratio"].is_f64()), "{report}");
    }
}

#[test]
fn a_bench_of_a_store_times_that_store() {
    if gpu().is_some() {
        let bench = report(&["bench", SAMPLE, "--quick"]);
        let scan = report(&["scan", SAMPLE, "--stats", "--threads", "1"]);
        let names: Vec<_> = bench["measurements"].as_array().unwrap().iter().map(|job| &job["name"]).collect();
        assert_eq!(names, ["statistics, gpu", "statistics, auto"]);
        assert!(bench["bytes"].as_u64() >= scan["work"]["bytes_decoded"].as_u64().map(|bytes| bytes / 2), "{bench}");
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let script = String::from_utf8(command(&["completions", shell]).output().unwrap().stdout).unwrap();
        assert!(script.contains("concat") && script.contains("whole-coordinates"), "{shell}");
    }
}
