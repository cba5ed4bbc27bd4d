//! The command line: parse, call, print.

mod args;
mod commands;
mod groups;
mod progress;
mod request;
mod signals;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use args::Request;
pub use groups::Lengths;

use crate::error::Spelling;
use crate::present::{self, Outcome, printable};
use crate::{ErrorKind, Hooks};

const FAILED: u8 = 1;
const INTERRUPTED: u8 = 130;

/// Runs a command line, program name first, and returns its exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let request = match Request::from_arguments(arguments) {
        Ok(request) => request,
        Err(usage) => {
            _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    crate::caught::silence();
    let bar = progress::Bar::on_terminal();
    let mut hooks = if request.writes() { signals::stop_on_signal() } else { Hooks::default() };
    if let Some(bar) = &bar {
        hooks = bar.watch(hooks);
    }
    let outcome = request.run(hooks);
    drop(bar);

    let outcome = match outcome {
        Ok(outcome) => outcome,
        Err(error) => {
            _ = writeln!(io::stderr(), "chunkscan: error: {}", present::message(&error, Spelling::Flag));
            return if error.kind() == ErrorKind::Cancelled { INTERRUPTED } else { FAILED };
        }
    };
    // Whoever closes the pipe has read all that they want.
    let unwritten = print(&request, &outcome).err().filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe);
    for warning in outcome.warnings() {
        complain("warning", warning);
    }
    for error in outcome.errors() {
        complain("error", &error.clone().spelled(Spelling::Flag));
    }
    if let Some(cause) = &unwritten {
        complain("error", &format_args!("cannot print the report: {cause}"));
    }
    if outcome.is_success() && unwritten.is_none() { 0 } else { FAILED }
}

fn print(request: &Request, outcome: &Outcome) -> io::Result<()> {
    if request.prints_csv() {
        return Ok(());
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if request.json {
        serde_json::to_writer(&mut out, outcome)?;
        writeln!(out)?;
        return out.flush();
    }
    write!(out, "{outcome}")?;
    if let (args::Command::Scan(args::Scan { list: Some(set), .. }), Outcome::Scan(report)) =
        (&request.command, outcome)
    {
        present::list(&mut out, report, *set)?;
    }
    out.flush()
}

fn complain(severity: &str, message: &dyn std::fmt::Display) {
    _ = writeln!(io::stderr(), "chunkscan: {severity}: {}", printable(&message.to_string()));
}
