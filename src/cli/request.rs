//! From arguments to one call of the library.

use std::ffi::OsString;
use std::sync::Arc;

use clap::error::ErrorKind::ValueValidation;
use clap::{CommandFactory, Parser};
use serde::Serialize;

use super::args::{self, Command, Compute, Lengths, Request};
use crate::error::bail;
use crate::ops::bench::BenchReport;
use crate::ops::share::Role;
use crate::{
    Adapter, Backend, BlockLayout, ChunkSpec, ConsolidateOptions, ConsolidateReport, Error, ExportOptions,
    ExportReport, Fragment, Hooks, Plan, PlanOptions, PlanReport, PruneOptions, PruneReport, RechunkOptions,
    RechunkReport, Result, Run, ScanOptions, ScanReport, Scanner, ZarrFormat,
};

/// The report of any command. It serialises to the command's JSON, and displays as its table.
#[derive(Debug, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Outcome {
    Scan(ScanReport),
    Prune(PruneReport),
    PlanShape(Plan),
    PlanStore(PlanReport),
    Rechunk(RechunkReport),
    Consolidate(ConsolidateReport),
    Export(ExportReport),
    Adapters { adapters: Vec<Adapter> },
    Bench(BenchReport),
}

impl Outcome {
    pub(crate) fn run(&self) -> Option<&Run> {
        match self {
            Self::Scan(ScanReport { run, .. })
            | Self::Prune(PruneReport { run, .. })
            | Self::Rechunk(RechunkReport { run, .. })
            | Self::Consolidate(ConsolidateReport { run, .. })
            | Self::Export(ExportReport { run, .. }) => Some(run),
            _ => None,
        }
    }

    /// What the user should know, though nothing failed.
    pub fn warnings(&self) -> &[String] {
        match self {
            Self::PlanStore(report) => &report.warnings,
            other => other.run().map_or(&[], |run| &run.warnings),
        }
    }

    /// The arrays that failed while others did not.
    pub fn errors(&self) -> &[Error] {
        match self {
            Self::Scan(ScanReport { errors, .. })
            | Self::Prune(PruneReport { errors, .. })
            | Self::PlanStore(PlanReport { errors, .. }) => errors,
            _ => &[],
        }
    }
}

impl Request {
    /// Parses a command line, program name first. Whatever the arguments alone show to be wrong is an error here.
    pub fn from_arguments(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, clap::Error> {
        let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
        let request = Self::try_parse_from(&arguments).map_err(|usage| {
            // Errors quote their argument, so the one that is shown comes from URLs without their secrets.
            Self::try_parse_from(arguments.iter().map(without_secrets)).err().unwrap_or(usage)
        })?;
        request.check().map_err(|error| Self::command().error(ValueValidation, error))?;
        Ok(request)
    }

    fn check(&self) -> Result<()> {
        match &self.command {
            Command::Plan(plan) => plan.for_shape().transpose().map(drop),
            Command::Rechunk(rechunk)
                if rechunk.zarr_format == Some(ZarrFormat::V2)
                    && (rechunk.shards.shards.is_some() || rechunk.fill_value.is_some()) =>
            {
                bail!(
                    InvalidArgument,
                    "--shards and --fill-value need Zarr v3: v2 has no shards, and its fill value is also the mask"
                )
            }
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

    /// Whether it changes anything, and so has something to clear up when it is interrupted.
    pub(super) fn writes(&self) -> bool {
        match &self.command {
            Command::Scan(scan) => scan.map.is_some(),
            Command::Plan(_) | Command::Adapters | Command::Bench(_) => false,
            Command::Prune(_) | Command::Rechunk(_) | Command::Consolidate(_) | Command::Export(_) => true,
        }
    }

    /// Carries it out in this process.
    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        self.execute(hooks, None)
    }

    pub(crate) fn execute(&self, hooks: Hooks, role: Option<Arc<Role>>) -> Result<Outcome> {
        let scanner = |compute: &Compute| {
            // A coordinator touches no cell, so it needs no device even where its workers do.
            let backend =
                if matches!(role.as_deref(), Some(Role::Coordinator { .. })) { Backend::Auto } else { compute.backend };
            compute.resources.scanner(backend).map(|scanner| Scanner { role: role.clone(), ..scanner })
        };
        let lengths = |given: &Option<Lengths>| given.clone().map(|lengths| lengths.0);
        Ok(match &self.command {
            Command::Scan(scan) => {
                let (scanner, store, options) =
                    (scanner(&scan.compute)?, scan.remote.reach(&scan.store), ScanOptions { hooks, ..scan.options() });
                Outcome::Scan(
                    match scan.map.as_ref().filter(|_| !matches!(role.as_deref(), Some(Role::Worker { .. }))) {
                        Some(picture) => scanner.scan_and_draw(store, &options, picture)?,
                        None => scanner.scan(store, &options)?,
                    },
                )
            }
            Command::Prune(args::Prune { store, selection, dry_run, any_nan, compute, remote }) => {
                let options = PruneOptions {
                    arrays: selection.arrays.clone(),
                    empty: selection.empty,
                    dry_run: *dry_run,
                    any_nan: *any_nan,
                    hooks,
                };
                Outcome::Prune(scanner(compute)?.prune(remote.reach(store), &options)?)
            }
            Command::Plan(plan) => match plan.for_shape() {
                Some(planned) => Outcome::PlanShape(planned?),
                None => Outcome::PlanStore(
                    Scanner::new(Backend::Cpu)?
                        .plan(plan.remote.reach(plan.store.clone().unwrap_or_default()), &plan.options())?,
                ),
            },
            Command::Rechunk(args::Rechunk {
                store,
                output,
                chunks,
                shards,
                zarr_format,
                fill_value,
                keep_empty,
                writing,
                compute,
                remote,
            }) => {
                let options = RechunkOptions {
                    plan: shards.around(&chunks.clone().unwrap_or_else(ChunkSpec::keep)),
                    max_mem: writing.max_mem.as_u64(),
                    zarr_format: *zarr_format,
                    fill_value: *fill_value,
                    keep_empty: *keep_empty,
                    overwrite: writing.overwrite,
                    hooks,
                };
                Outcome::Rechunk(scanner(compute)?.rechunk(
                    remote.reach(store),
                    writing.reach(remote, output),
                    &options,
                )?)
            }
            Command::Consolidate(args::Consolidate {
                fragments,
                output,
                shape,
                chunks,
                empty,
                writing,
                compute,
                remote,
            }) => {
                let fragments: Vec<_> = fragments
                    .iter()
                    .map(|given| Fragment { location: remote.reach(given.location.clone()), ..given.clone() })
                    .collect();
                let (max_mem, overwrite) = (writing.max_mem.as_u64(), writing.overwrite);
                let options = ConsolidateOptions {
                    shape: lengths(shape),
                    chunks: chunks.clone(),
                    empty: *empty,
                    max_mem,
                    overwrite,
                    hooks,
                };
                Outcome::Consolidate(scanner(compute)?.consolidate(
                    &fragments,
                    writing.reach(remote, output),
                    &options,
                )?)
            }
            Command::Export(args::Export { array, output, chunks, blocks, overwrite, compute, remote }) => {
                let options =
                    ExportOptions { chunks: lengths(chunks), blocks: lengths(blocks), overwrite: *overwrite, hooks };
                Outcome::Export(scanner(compute)?.export(remote.reach(array), output, &options)?)
            }
            Command::Adapters => Outcome::Adapters { adapters: crate::adapters() },
            Command::Bench(bench) => Outcome::Bench(bench.resources.scanner(Backend::Gpu)?.bench(bench.quick)?),
        })
    }
}

fn without_secrets(argument: &OsString) -> OsString {
    let Some((text, scheme_end)) = argument.to_str().and_then(|text| Some((text, text.find("://")?))) else {
        return argument.clone();
    };
    let (flag, url) = text.split_at(text[..scheme_end].rfind('=').map_or(0, |equals| equals + 1));
    format!("{flag}{}", crate::Location::from(url)).into()
}

impl args::Plan {
    fn options(&self) -> PlanOptions {
        let options = self.shards.around(&self.chunks);
        match self.fastest_first {
            true => PlanOptions {
                chunks: options.chunks.reversed(),
                shards: options.shards.map(ChunkSpec::reversed),
                ..options
            },
            false => options,
        }
    }

    fn for_shape(&self) -> Option<Result<Plan>> {
        let mut shape = self.shape.clone()?.0;
        if self.fastest_first {
            shape.reverse();
        }
        Some(Plan::new(&shape, self.dtype?, &self.options()))
    }
}
