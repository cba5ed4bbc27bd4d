//! Parsing and checking a command line.

use clap::error::ErrorKind::{UnknownArgument, ValueValidation};
use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser};
use std::ffi::OsString;

use super::args::{self, Command, Request};
use super::groups::Lengths;
use crate::error::{Spelling, bail};
use crate::present::Outcome;
use crate::{BlockLayout, Hooks, Result, ZarrFormat};

impl Request {
    /// Parses a command line, program name first. Whatever the arguments alone show to be wrong is an error here.
    pub fn from_arguments(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, clap::Error> {
        let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
        let request = Self::try_parse_from(&arguments).map_err(|usage| {
            // Errors quote their argument, so the one that is shown comes from URLs without their secrets.
            let usage = Self::try_parse_from(arguments.iter().map(without_secrets)).err().unwrap_or(usage);
            with_advice_on_patterns(usage)
        })?;
        request.check().map_err(|error| Self::command().error(ValueValidation, error.spelled(Spelling::Flag)))?;
        Ok(request)
    }

    fn check(&self) -> Result<()> {
        match &self.command {
            Command::Plan(plan) => plan.for_shape().transpose().and(plan.store_options(Hooks::default())).map(drop),
            Command::Rechunk(args::Rechunk { conversion, .. }) | Command::Concat(args::Concat { conversion, .. })
                if conversion.zarr_format == Some(ZarrFormat::V2)
                    && (conversion.shards.shards.is_some() || conversion.fill_value.is_some()) =>
            {
                bail!(
                    InvalidArgument,
                    "--shards and --fill-value need Zarr v3: v2 has no shards, and its fill value is also the mask"
                )
            }
            Command::Scan(_) if self.json && self.prints_csv() => {
                bail!(InvalidArgument, "--csv - and --json would both print; give --csv a file")
            }
            Command::Scan(scan) => scan.options(Hooks::default())?.check(),
            Command::Verify(verify) => verify.options(Hooks::default())?.check(),
            Command::Diff(diff) => diff.options(Hooks::default())?.check(),
            Command::Fingerprint(args::Fingerprint { part, join, .. })
            | Command::Rechunk(args::Rechunk { part, join, .. })
            | Command::Append(args::Append { part, join, .. })
            | Command::Concat(args::Concat { part, join, .. }) => part.selection().and(join.options()).map(drop),
            Command::Reduce(reduce) => reduce.options(Hooks::default())?.check(),
            Command::Pyramid(pyramid) => pyramid.rechunk.options(Hooks::default()).map(drop),
            Command::Prune(prune) => prune.part.selection().map(drop),
            Command::Export(args::Export { chunks, blocks, .. }) => match (chunks, blocks) {
                _ if chunks.iter().chain(blocks).any(|edges| edges.0.contains(&0)) => {
                    bail!(InvalidArgument, "an edge is zero")
                }
                (Some(Lengths(chunks)), Some(Lengths(blocks))) => {
                    BlockLayout::new(&vec![1; chunks.len()], chunks, blocks).map(drop)
                }
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    pub(super) fn prints_csv(&self) -> bool {
        matches!(&self.command, Command::Scan(args::Scan { csv: Some(path), .. }) if path.as_os_str() == "-")
    }

    /// Whether it changes anything, and so has something to clear up when it is interrupted.
    pub(super) fn writes(&self) -> bool {
        match &self.command {
            Command::Scan(scan) => scan.map.is_some() || scan.csv.is_some(),
            Command::Prune(_)
            | Command::Rechunk(_)
            | Command::Reduce(_)
            | Command::Pyramid(_)
            | Command::Concat(_)
            | Command::Append(_)
            | Command::Consolidate(_)
            | Command::Export(_) => true,
            _ => false,
        }
    }

    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        match &self.command {
            Command::Scan(scan) => scan.run(hooks),
            Command::Verify(verify) => verify.run(hooks),
            Command::Diff(diff) => diff.run(hooks),
            Command::Fingerprint(fingerprint) => fingerprint.run(hooks),
            Command::Prune(prune) => prune.run(hooks),
            Command::Plan(plan) => plan.run(hooks),
            Command::Rechunk(rechunk) => rechunk.run(hooks),
            Command::Reduce(reduce) => reduce.run(hooks),
            Command::Pyramid(pyramid) => pyramid.run(hooks),
            Command::Concat(concat) => concat.run(hooks),
            Command::Append(append) => append.run(hooks),
            Command::Consolidate(consolidate) => consolidate.run(hooks),
            Command::Export(export) => export.run(hooks),
            Command::Adapters => Ok(Outcome::Adapters { adapters: crate::adapters() }),
            Command::Bench(bench) => bench.run(),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut Self::command(), "chunkscan", &mut script);
                Ok(Outcome::Completions { script: String::from_utf8_lossy(&script).into_owned() })
            }
        }
    }
}

fn without_secrets(argument: &OsString) -> OsString {
    let Some((text, scheme_end)) = argument.to_str().and_then(|text| Some((text, text.find("://")?))) else {
        return argument.clone();
    };
    let (flag, url) = text.split_at(text[..scheme_end].rfind('=').map_or(0, |equals| equals + 1));
    format!("{flag}{}", crate::Location::from(url)).into()
}

/// A file too many is most likely one of a pattern that the shell has expanded.
fn with_advice_on_patterns(mut usage: clap::Error) -> clap::Error {
    let is_a_file = |word: &ContextValue| std::path::Path::new(&word.to_string()).exists();
    if usage.kind() == UnknownArgument && usage.get(ContextKind::InvalidArg).is_some_and(is_a_file) {
        let advice = "to take many files as one dataset, put their pattern in quotes, as in 'days/*.nc'";
        usage.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![advice.into()]));
    }
    usage
}
