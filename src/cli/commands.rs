//! From each command's arguments to one call of the library.

use super::args;
use super::groups::Lengths;
use crate::present::Outcome;
use crate::{
    AppendOptions, Backend, ConsolidateOptions, Depth, DiffOptions, ExportOptions, FingerprintOptions, Fragment, Hooks,
    Location, Manifest, Plan, PlanOptions, PruneOptions, PyramidOptions, RechunkOptions, RechunkReport, ReduceOptions,
    Result, ScanOptions, Scanner, StorePlanOptions, VerifyOptions,
};

fn lengths(given: Option<&Lengths>) -> Option<Vec<u64>> {
    given.map(|lengths| lengths.0.clone())
}

impl args::Scan {
    pub fn options(&self, hooks: Hooks) -> Result<ScanOptions> {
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
            join: self.join.options()?,
            hooks,
        })
    }

    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let scanner = self.compute.scanner()?;
        let store = self.remote.reach(&self.store);
        let options = self.options(hooks)?;
        scanner.scan_to_files(store, &options, self.map.as_deref(), self.csv.as_deref()).map(Outcome::Scan)
    }
}

impl args::Verify {
    pub fn options(&self, hooks: Hooks) -> Result<VerifyOptions> {
        Ok(VerifyOptions {
            arrays: self.part.arrays.clone(),
            selection: self.part.selection()?,
            empty: self.empty,
            by: self.by.clone(),
            min_valid: self.min_valid,
            ranges: self.ranges.clone(),
            fresh: self.fresh,
            varying: self.varying,
            join: self.join.options()?,
            hooks,
        })
    }

    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let store = self.remote.reach(&self.store);
        self.compute.scanner()?.verify(store, &self.options(hooks)?).map(Outcome::Verify)
    }
}

impl args::Diff {
    pub fn options(&self, hooks: Hooks) -> Result<DiffOptions> {
        Ok(DiffOptions {
            atol: self.atol,
            rtol: self.rtol,
            arrays: self.part.arrays.clone(),
            selection: self.part.selection()?,
            any_nan: self.any_nan,
            max_mem: self.max_mem.as_u64(),
            join: self.join.options()?,
            hooks,
        })
    }

    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let first = self.remote.reach(&self.first);
        let second = self.remote.reach(&self.second);
        self.compute.scanner()?.diff(first, second, &self.options(hooks)?).map(Outcome::Diff)
    }
}

impl args::Fingerprint {
    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let options = FingerprintOptions {
            arrays: self.part.arrays.clone(),
            selection: self.part.selection()?,
            by: self.by.clone(),
            check: self.check.as_ref().map(Manifest::read).transpose()?,
            join: self.join.options()?,
            hooks,
        };
        self.compute.scanner()?.fingerprint(self.remote.reach(&self.store), &options).map(Outcome::Fingerprint)
    }
}

impl args::Prune {
    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let options = PruneOptions {
            arrays: self.part.arrays.clone(),
            selection: self.part.selection()?,
            empty: self.empty,
            dry_run: self.dry_run,
            any_nan: self.any_nan,
            hooks,
        };
        self.compute.scanner()?.prune(self.remote.reach(&self.store), &options).map(Outcome::Prune)
    }
}

impl args::Plan {
    fn options(&self) -> PlanOptions {
        let options = self.shards.around(&self.chunks);
        if self.fastest_first { options.reversed() } else { options }
    }

    /// `None` if it is for a store.
    pub fn for_shape(&self) -> Option<Result<Plan>> {
        let mut shape = lengths(self.shape.as_ref())?;
        if self.fastest_first {
            shape.reverse();
        }
        Some(Plan::new(&shape, self.dtype?, &self.options()))
    }

    pub fn store_options(&self, hooks: Hooks) -> Result<StorePlanOptions> {
        Ok(StorePlanOptions {
            plan: self.options(),
            arrays: self.part.arrays.clone(),
            selection: self.part.selection()?,
            trials: self.trials.clone(),
            join: self.join.options()?,
            hooks,
        })
    }

    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        if let Some(planned) = self.for_shape() {
            return planned.map(Outcome::PlanShape);
        }
        let store = self.remote.reach(self.store.clone().unwrap_or_default());
        Scanner::new(Backend::Cpu)?.plan(store, self.store_options(hooks)?).map(Outcome::PlanStore)
    }
}

impl args::Rechunk {
    pub fn options(&self, hooks: Hooks) -> Result<RechunkOptions> {
        self.conversion.options(&self.part, self.join.options()?, hooks)
    }

    fn write_by(&self, verb: impl FnOnce(&Scanner, Location, Location) -> Result<RechunkReport>) -> Result<Outcome> {
        let output = self.conversion.writing.reach(&self.remote, &self.output);
        verb(&self.compute.scanner()?, self.remote.reach(&self.store), output).map(Outcome::Rechunk)
    }

    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let options = self.options(hooks)?;
        self.write_by(|scanner, store, output| scanner.rechunk(store, output, &options))
    }
}

impl args::Reduce {
    pub fn options(&self, hooks: Hooks) -> Result<ReduceOptions> {
        Ok(ReduceOptions::new(self.over.clone(), self.op.clone())
            .empty(self.empty)
            .rechunk(self.rechunk.options(hooks)?))
    }

    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let options = self.options(hooks)?;
        self.rechunk.write_by(|scanner, store, output| scanner.reduce(store, output, &options))
    }
}

impl args::Pyramid {
    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let rechunk = self.rechunk.options(hooks)?;
        let options = PyramidOptions { dims: self.dims.clone(), levels: self.levels, resampling: self.op, rechunk };
        self.rechunk.write_by(|scanner, store, output| scanner.pyramid(store, output, &options))
    }
}

impl args::Concat {
    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let join = self.join.options()?.merge(self.merge);
        let options = self.conversion.options(&self.part, join, hooks)?;
        let inputs = self.inputs.iter().map(|input| self.remote.reach(input));
        let output = self.conversion.writing.reach(&self.remote, &self.output);
        self.compute.scanner()?.concat(inputs, "", output, &options).map(Outcome::Rechunk)
    }
}

impl args::Append {
    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let options = AppendOptions {
            arrays: self.part.arrays.clone(),
            selection: self.part.selection()?,
            join: self.join.options()?,
            max_gap: self.max_gap,
            dry_run: self.dry_run,
            max_mem: self.max_mem.as_u64(),
            hooks,
        };
        let inputs = self.inputs.iter().map(|input| self.remote.reach(input));
        self.compute.scanner()?.append(self.remote.reach(&self.cube), inputs, &options).map(Outcome::Append)
    }
}

impl args::Consolidate {
    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let reached =
            |given: &Fragment| Fragment { location: self.remote.reach(given.location.clone()), ..given.clone() };
        let fragments: Vec<Fragment> = self.fragments.iter().map(reached).collect();
        let options = ConsolidateOptions {
            shape: lengths(self.shape.as_ref()),
            chunks: self.chunks.clone(),
            empty: self.empty,
            max_mem: self.writing.max_mem.as_u64(),
            overwrite: self.writing.overwrite,
            hooks,
        };
        let output = self.writing.reach(&self.remote, &self.output);
        self.compute.scanner()?.consolidate(&fragments, output, &options).map(Outcome::Consolidate)
    }
}

impl args::Export {
    pub fn run(&self, hooks: Hooks) -> Result<Outcome> {
        let options = ExportOptions {
            array: self.array.clone(),
            chunks: lengths(self.chunks.as_ref()),
            blocks: lengths(self.blocks.as_ref()),
            overwrite: self.overwrite,
            hooks,
        };
        self.compute.scanner()?.export(self.remote.reach(&self.store), &self.output, &options).map(Outcome::Export)
    }
}

impl args::Bench {
    pub fn run(&self) -> Result<Outcome> {
        let store = self.store.as_ref().map(|store| self.remote.reach(store));
        self.resources.scanner(Backend::Gpu)?.bench(store, self.quick).map(Outcome::Bench)
    }
}
