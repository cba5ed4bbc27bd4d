//! From arguments to one call of the library.

use clap::error::ErrorKind::ValueValidation;
use clap::{CommandFactory, Parser};
use std::ffi::OsString;

use super::args::{self, Command, Request};
use super::groups::Lengths;
use crate::error::{Spelling, bail};
use crate::present::Outcome;
use crate::{
    Backend, BlockLayout, ConsolidateOptions, Depth, DiffOptions, ExportOptions, Fragment, Hooks, Plan, PlanOptions,
    PruneOptions, Result, ScanOptions, Scanner, Selection, VerifyOptions, ZarrFormat,
};

impl Request {
    /// Parses a command line, program name first. Whatever the arguments alone show to be wrong is an error here.
    pub fn from_arguments(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, clap::Error> {
        let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
        let request = Self::try_parse_from(&arguments).map_err(|usage| {
            // Errors quote their argument, so the one that is shown comes from URLs without their secrets.
            Self::try_parse_from(arguments.iter().map(without_secrets)).err().unwrap_or(usage)
        })?;
        request.check().map_err(|error| Self::command().error(ValueValidation, error.spelled(Spelling::Flag)))?;
        Ok(request)
    }

    fn check(&self) -> Result<()> {
        match &self.command {
            Command::Plan(plan) => plan.for_shape().transpose().map(drop),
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
            Command::Diff(args::Diff { part, .. })
            | Command::Prune(args::Prune { part, .. })
            | Command::Rechunk(args::Rechunk { part, .. }) => part.selection().map(drop),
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
            | Command::Concat(_)
            | Command::Consolidate(_)
            | Command::Export(_) => true,
            _ => false,
        }
    }

    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let lengths = |given: &Option<Lengths>| given.clone().map(|lengths| lengths.0);
        Ok(match &self.command {
            Command::Scan(scan) => {
                let (scanner, store) = (scan.compute.scanner()?, scan.remote.reach(&scan.store));
                Outcome::Scan(scanner.scan_to_files(
                    store,
                    &scan.options(hooks)?,
                    scan.map.as_deref(),
                    scan.csv.as_deref(),
                )?)
            }
            Command::Verify(verify) => {
                let store = verify.remote.reach(&verify.store);
                Outcome::Verify(verify.compute.scanner()?.verify(store, &verify.options(hooks)?)?)
            }
            Command::Diff(args::Diff { first, second, any_nan, max_mem, part, compute, remote }) => {
                let (arrays, selection) = (part.arrays.clone(), part.selection()?);
                let options = DiffOptions { arrays, selection, any_nan: *any_nan, max_mem: max_mem.as_u64(), hooks };
                Outcome::Diff(compute.scanner()?.diff(remote.reach(first), remote.reach(second), &options)?)
            }
            &Command::Prune(args::Prune { ref store, empty, dry_run, any_nan, ref part, ref compute, ref remote }) => {
                let options = PruneOptions {
                    arrays: part.arrays.clone(),
                    selection: part.selection()?,
                    empty,
                    dry_run,
                    any_nan,
                    hooks,
                };
                Outcome::Prune(compute.scanner()?.prune(remote.reach(store), &options)?)
            }
            Command::Plan(plan) => match plan.for_shape() {
                Some(planned) => Outcome::PlanShape(planned?),
                None => {
                    let store = plan.remote.reach(plan.store.clone().unwrap_or_default());
                    Outcome::PlanStore(Scanner::new(Backend::Cpu)?.plan(store, &plan.options())?)
                }
            },
            Command::Rechunk(args::Rechunk { store, output, conversion, part, compute, remote }) => {
                let (options, output) = (
                    conversion.options(&part.arrays, part.selection()?, hooks),
                    conversion.writing.reach(remote, output),
                );
                Outcome::Rechunk(compute.scanner()?.rechunk(remote.reach(store), output, &options)?)
            }
            Command::Concat(args::Concat { inputs, dim, output, arrays, conversion, compute, remote }) => {
                let (options, output) =
                    (conversion.options(arrays, Selection::default(), hooks), conversion.writing.reach(remote, output));
                Outcome::Rechunk(compute.scanner()?.concat(
                    inputs.iter().map(|input| remote.reach(input)),
                    dim,
                    output,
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
                let reached =
                    |given: &Fragment| Fragment { location: remote.reach(given.location.clone()), ..given.clone() };
                let (fragments, max_mem, overwrite): (Vec<_>, _, _) =
                    (fragments.iter().map(reached).collect(), writing.max_mem.as_u64(), writing.overwrite);
                let options = ConsolidateOptions {
                    shape: lengths(shape),
                    chunks: chunks.clone(),
                    empty: *empty,
                    max_mem,
                    overwrite,
                    hooks,
                };
                Outcome::Consolidate(compute.scanner()?.consolidate(
                    &fragments,
                    writing.reach(remote, output),
                    &options,
                )?)
            }
            Command::Export(args::Export { store, output, array, chunks, blocks, overwrite, compute, remote }) => {
                let options = ExportOptions {
                    array: array.clone(),
                    chunks: lengths(chunks),
                    blocks: lengths(blocks),
                    overwrite: *overwrite,
                    hooks,
                };
                Outcome::Export(compute.scanner()?.export(remote.reach(store), output, &options)?)
            }
            Command::Adapters => Outcome::Adapters { adapters: crate::adapters() },
            Command::Bench(args::Bench { store, quick, resources, remote }) => Outcome::Bench(
                resources.scanner(Backend::Gpu)?.bench(store.as_ref().map(|store| remote.reach(store)), *quick)?,
            ),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut Self::command(), "chunkscan", &mut script);
                Outcome::Completions { script: String::from_utf8_lossy(&script).into_owned() }
            }
        })
    }
}

impl args::Scan {
    fn options(&self, hooks: Hooks) -> Result<ScanOptions> {
        Ok(ScanOptions {
            arrays: self.part.arrays.clone(),
            selection: self.part.selection()?,
            by: self.by.clone(),
            empty: self.empty,
            depth: Depth::of_switches(self.domain, self.stats),
            no_shortcuts: self.no_shortcuts,
            list: self.list,
            fill_value: None,
            mean: self.mean,
            histogram: self.histogram,
            quantiles: self.quantiles.clone(),
            hooks,
        })
    }
}

impl args::Verify {
    fn options(&self, hooks: Hooks) -> Result<VerifyOptions> {
        Ok(VerifyOptions {
            arrays: self.part.arrays.clone(),
            selection: self.part.selection()?,
            empty: self.empty,
            by: self.by.clone(),
            min_valid: self.min_valid,
            ranges: self.ranges.clone(),
            fresh: self.fresh,
            varying: self.varying,
            hooks,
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
        if self.fastest_first { options.reversed() } else { options }
    }

    fn for_shape(&self) -> Option<Result<Plan>> {
        let mut shape = self.shape.clone()?.0;
        if self.fastest_first {
            shape.reverse();
        }
        Some(Plan::new(&shape, self.dtype?, &self.options()))
    }
}
