//! From keywords to the library's options.

use chunkscan::{
    AppendOptions, ChunkSpec, ConsolidateOptions, DiffOptions, ExportOptions, FingerprintOptions, JoinOptions,
    Manifest, PlanOptions, PruneOptions, PyramidOptions, RechunkOptions, ReduceOptions, ScanOptions, StorePlanOptions,
    VerifyOptions, internal,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::Call;
use crate::errors::exception;

impl Call<'_> {
    pub fn join_options(&self) -> PyResult<JoinOptions> {
        let mut options = JoinOptions::default();
        options.dim = self.get("dim")?;
        options.merge = self.switch("merge")?;
        options.overlap = self.parsed("overlap")?;
        options.step = self.parsed_by("step", internal::interval)?;
        options.unpack = self.parsed("unpack")?;
        options.from_name = self.get("from_name")?;
        options.take_first = self.get("take_first")?.unwrap_or_default();
        options.drop = self.get("drop")?.unwrap_or_default();
        options.missing = self.each_parsed("missing")?;
        Ok(options)
    }

    pub fn scan_options(&self) -> PyResult<ScanOptions> {
        let mut options = ScanOptions::with_depth(internal::depth(self.switch("domain")?, self.switch("stats")?));
        options.arrays = self.arrays()?;
        options.selection = self.selection()?;
        options.empty = self.parsed("empty")?.unwrap_or_default();
        options.no_shortcuts = self.switch("no_shortcuts")?;
        options.by = self.get("by")?;
        options.list = self.parsed("list")?;
        options.fill_value = self.parsed("fill_value")?;
        options.mean = self.switch("mean")?;
        options.histogram = self.parsed("histogram")?;
        options.quantiles = self.get("quantiles")?.unwrap_or_default();
        options.join = self.join_options()?;
        Ok(options)
    }

    pub fn verify_options(&self) -> PyResult<VerifyOptions> {
        let mut options = VerifyOptions::default();
        options.arrays = self.arrays()?;
        options.selection = self.selection()?;
        options.empty = self.parsed("empty")?.unwrap_or_default();
        options.by = self.get("by")?;
        options.min_valid = self.parsed_by("min_valid", internal::share)?;
        options.ranges = self.each_parsed("range")?;
        options.fresh = self.parsed_by("fresh", internal::interval)?;
        options.varying = self.switch("varying")?;
        options.join = self.join_options()?;
        Ok(options)
    }

    pub fn diff_options(&self) -> PyResult<DiffOptions> {
        let mut options = DiffOptions::default();
        options.arrays = self.arrays()?;
        options.selection = self.selection()?;
        options.any_nan = self.switch("any_nan")?;
        options.atol = self.get("atol")?;
        options.rtol = self.get("rtol")?;
        options.max_mem = self.size("max_mem")?.unwrap_or(options.max_mem);
        options.join = self.join_options()?;
        Ok(options)
    }

    pub fn fingerprint_options(&self) -> PyResult<FingerprintOptions> {
        let mut options = FingerprintOptions::default();
        options.arrays = self.arrays()?;
        options.selection = self.selection()?;
        options.by = self.get("by")?;
        let manifest: Option<Vec<u8>> = self.get("check")?;
        options.check = manifest.map(|json| Manifest::from_json(&json)).transpose().map_err(exception)?;
        options.join = self.join_options()?;
        Ok(options)
    }

    pub fn prune_options(&self) -> PyResult<PruneOptions> {
        let mut options = PruneOptions::default();
        options.arrays = self.arrays()?;
        options.selection = self.selection()?;
        options.empty = self.parsed("empty")?.unwrap_or_default();
        options.dry_run = self.switch("dry_run")?;
        options.any_nan = self.switch("any_nan")?;
        Ok(options)
    }

    pub fn plan_options(&self, unless_given: ChunkSpec) -> PyResult<PlanOptions> {
        let mut options = PlanOptions::default();
        options.chunks = self.parsed("chunks")?.unwrap_or(unless_given);
        options.shard_fit = self.parsed("shard_fit")?.unwrap_or_default();
        options.shards = self.parsed("shards")?;
        options.chunk_size = self.size("chunk_size")?;
        Ok(options)
    }

    pub fn store_plan_options(&self, plan: PlanOptions) -> PyResult<StorePlanOptions> {
        let mut options = StorePlanOptions::default().plan(plan);
        options.arrays = self.arrays()?;
        options.selection = self.selection()?;
        options.trials = self.each_parsed("trials")?;
        options.join = self.join_options()?;
        Ok(options)
    }

    pub fn rechunk_options(&self) -> PyResult<RechunkOptions> {
        let mut options = RechunkOptions::new(ChunkSpec::keep());
        options.plan = self.plan_options(ChunkSpec::keep())?;
        options.arrays = self.arrays()?;
        options.selection = self.selection()?;
        options.checksum = self.switch("checksum")?;
        options.verify = self.switch("verify")?;
        options.whole_coordinates = self.switch("whole_coordinates")?;
        options.keep_empty = self.switch("keep_empty")?;
        options.overwrite = self.switch("overwrite")?;
        options.dry_run = self.switch("dry_run")?;
        options.resume = self.switch("resume")?;
        options.compressor = self.parsed("compressor")?;
        options.zarr_format = self.parsed("zarr_format")?;
        options.fill_value = self.parsed("fill_value")?;
        options.max_mem = self.size("max_mem")?.unwrap_or(options.max_mem);
        options.join = self.join_options()?;
        Ok(options)
    }

    pub fn reduce_options(&self) -> PyResult<ReduceOptions> {
        let over = self.parsed("over")?.ok_or_else(|| PyValueError::new_err("over= is needed"))?;
        let mut options = ReduceOptions::new(over, self.each_parsed("op")?).rechunk(self.rechunk_options()?);
        options.empty = self.parsed("empty")?.unwrap_or_default();
        Ok(options)
    }

    pub fn pyramid_options(&self) -> PyResult<PyramidOptions> {
        let mut options = PyramidOptions::default().rechunk(self.rechunk_options()?);
        options.dims = self.get("dims")?.unwrap_or_default();
        options.levels = self.get("levels")?;
        options.resampling = self.parsed("op")?;
        Ok(options)
    }

    pub fn append_options(&self) -> PyResult<AppendOptions> {
        let mut options = AppendOptions::default();
        options.arrays = self.arrays()?;
        options.selection = self.selection()?;
        options.join = self.join_options()?;
        options.max_gap = self.parsed_by("max_gap", internal::interval)?;
        options.dry_run = self.switch("dry_run")?;
        options.max_mem = self.size("max_mem")?.unwrap_or(options.max_mem);
        Ok(options)
    }

    pub fn consolidate_options(&self) -> PyResult<ConsolidateOptions> {
        let mut options = ConsolidateOptions::default();
        options.empty = self.parsed("empty")?.unwrap_or_default();
        options.overwrite = self.switch("overwrite")?;
        options.shape = self.lengths("shape")?;
        options.chunks = self.parsed("chunks")?;
        options.max_mem = self.size("max_mem")?.unwrap_or(options.max_mem);
        Ok(options)
    }

    pub fn export_options(&self) -> PyResult<ExportOptions> {
        let mut options = ExportOptions::default();
        options.overwrite = self.switch("overwrite")?;
        options.array = self.get("array")?;
        options.chunks = self.lengths("chunks")?;
        options.blocks = self.lengths("blocks")?;
        Ok(options)
    }
}
