//! The arguments that several commands share, and the options that they become.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::convention::parse_interval;
use crate::error::error;
use crate::{
    Backend, ChunkSpec, Compressor, DataType, Error, Hooks, JoinOptions, Location, Missing, NewFill, Overlap,
    PlanOptions, RechunkOptions, Result, Scanner, Selection, ShardFit, ZarrFormat,
};

pub(super) const SPEC: &str = "4,32,32 by position, time=-1,lat=32 by dimension name, auto, or keep; an edge may be auto, or -1 for the whole axis";
pub(super) const RULE: &str = "What is missing besides NaN: auto (CF attributes and the fill value), cf (what xarray masks), nan (nothing), fill, or a number";

#[derive(Debug, Args)]
#[command(next_help_heading = "Selection")]
pub(super) struct Part {
    /// Only this array or group of the store. May be repeated
    #[arg(long = "array", value_name = "PATH")]
    pub arrays: Vec<String>,
    /// Only these coordinate values, both ends included: time=2020-02,lat=50..55,lon=3..
    #[arg(long, value_name = "DIM=RANGE,..")]
    sel: Vec<String>,
    /// Only these indices, without the last: time=10:20,lat=5,lon=:30
    #[arg(long, value_name = "DIM=RANGE,..")]
    isel: Vec<String>,
}

impl Part {
    pub fn selection(&self) -> Result<Selection> {
        let by_value = self.sel.iter().try_fold(Selection::default(), |selection, text| selection.sel(text))?;
        self.isel.iter().try_fold(by_value, |selection, text| selection.isel(text))
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Many files")]
pub(super) struct Join {
    /// The dimension to join along. The default is the one dimension or scalar coordinate that holds CF times
    #[arg(long, value_name = "DIM")]
    dim: Option<String>,
    /// Which input gives a step that several have
    #[arg(long, value_name = "WHICH", value_parser = one_of::<Overlap>(&["first", "last"]))]
    overlap: Option<Overlap>,
    /// Also make the steps that no input has, as missing: 1d, 6h, 10min or 30s
    #[arg(long, value_name = "INTERVAL", value_parser = parse_interval)]
    step: Option<Duration>,
    /// Give packed arrays as physical values of this type, with NaN for missing cells
    #[arg(long, value_name = "TYPE", value_parser = one_of::<DataType>(&["float32", "float64"]))]
    unpack: Option<DataType>,
    /// Take each input's time from its name, by a strptime format such as %Y%m%d
    #[arg(long, value_name = "FORMAT", allow_hyphen_values = true)]
    from_name: Option<String>,
    /// Use the first input's array or attribute, and do not compare it. May be repeated
    #[arg(long, value_name = "NAME[:ATTRIBUTE]")]
    take_first: Vec<String>,
    /// Leave this array out. May be repeated
    #[arg(long, value_name = "NAME")]
    drop: Vec<String>,
    /// Mark the missing cells of an array that has no marker by this value. May be repeated
    #[arg(long, value_name = "ARRAY=VALUE")]
    missing: Vec<Missing>,
}

impl Join {
    pub fn options(&self) -> Result<JoinOptions> {
        let options = JoinOptions {
            dim: self.dim.clone(),
            merge: false,
            overlap: self.overlap,
            step: self.step,
            unpack: self.unpack,
            from_name: self.from_name.clone(),
            take_first: self.take_first.clone(),
            drop: self.drop.clone(),
            missing: self.missing.clone(),
        };
        options.check()?;
        Ok(options)
    }
}

#[derive(Debug, Args)]
pub(super) struct Shards {
    /// The size, before compression, that automatic edges grow a chunk to. Alone, it makes all edges automatic
    #[arg(long, value_name = "SIZE")]
    chunk_size: Option<ByteSize>,
    /// Put the chunks in shards of about this shape, given as for --chunks, or keep for the source's
    #[arg(long, value_name = "SPEC", allow_hyphen_values = true)]
    pub shards: Option<ChunkSpec>,
    /// Whether a shard rounds a short axis down or up to whole chunks
    #[arg(long, value_name = "FIT", default_value = "inside", value_parser = one_of::<ShardFit>(&["inside", "cover"]))]
    shard_fit: ShardFit,
}

impl Shards {
    pub fn around(&self, chunks: &ChunkSpec) -> PlanOptions {
        let chunk_size = self.chunk_size.map(|size| size.as_u64());
        PlanOptions { chunks: chunks.clone(), shards: self.shards.clone(), shard_fit: self.shard_fit, chunk_size }
    }
}

#[derive(Debug, Args)]
pub(super) struct Conversion {
    /// The new chunks: 4,32,32 by position, time=-1,lat=32 by dimension name, auto, or keep; an edge may be auto, or -1 for the whole axis.
    /// Without it they stay, but for a file's many tiny ones
    #[arg(long, value_name = "SPEC", allow_hyphen_values = true)]
    chunks: Option<ChunkSpec>,
    #[command(flatten)]
    pub shards: Shards,
    /// Write each coordinate as one chunk
    #[arg(long)]
    whole_coordinates: bool,
    /// Replace all codecs, filters too: none, zstd, gzip, blosc-lz4 or blosc-zstd, with a level as in zstd:9
    #[arg(long, value_name = "NAME[:LEVEL]")]
    compressor: Option<Compressor>,
    /// Add a crc32c to each chunk, so that verify sees a flipped bit
    #[arg(long)]
    checksum: bool,
    /// The format of the output, if not the source's. A file can become either, but 3 cannot become 2
    #[arg(long, value_name = "VERSION", value_parser = one_of::<ZarrFormat>(&["2", "3"]))]
    pub zarr_format: Option<ZarrFormat>,
    /// A new fill value for v3 output: a number for one array, or masked for each array's own CF marker
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub fill_value: Option<NewFill>,
    /// Store every chunk, also those of nothing but the fill value
    #[arg(long)]
    keep_empty: bool,
    /// Read the output back and compare it with its source, before it appears
    #[arg(long)]
    verify: bool,
    /// Check everything and report the plan, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep what is finished if the run is interrupted or killed, and go on from what such a run has kept
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    pub writing: Writing,
}

impl Conversion {
    pub fn options(&self, part: &Part, join: JoinOptions, hooks: Hooks) -> Result<RechunkOptions> {
        Ok(RechunkOptions {
            plan: self.shards.around(&self.chunks.clone().unwrap_or_else(ChunkSpec::keep)),
            arrays: part.arrays.clone(),
            selection: part.selection()?,
            compressor: self.compressor,
            checksum: self.checksum,
            verify: self.verify,
            whole_coordinates: self.whole_coordinates,
            max_mem: self.writing.max_mem.as_u64(),
            zarr_format: self.zarr_format,
            fill_value: self.fill_value,
            keep_empty: self.keep_empty,
            overwrite: self.writing.overwrite,
            dry_run: self.dry_run,
            resume: self.resume,
            join,
            hooks,
        })
    }
}

#[derive(Debug, Args)]
pub(super) struct Writing {
    /// Bound the buffers of all threads together. What does not fit goes through temporary files beside the output
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub max_mem: ByteSize,
    /// Replace a Zarr store at the output, once the new one is complete
    #[arg(long)]
    pub overwrite: bool,
    /// The URL of the output's service, where it is not that of the input
    #[arg(long, value_name = "URL", help_heading = "Remote stores")]
    output_endpoint: Option<String>,
    /// The AWS profile whose keys write the output
    #[arg(long, value_name = "NAME", help_heading = "Remote stores")]
    output_profile: Option<String>,
}

impl Writing {
    pub fn reach(&self, remote: &Remote, output: &Path) -> Location {
        remote.reach(output).with_own(self.output_endpoint.as_deref(), self.output_profile.as_deref())
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Backend")]
pub(super) struct Compute {
    /// Where cells are decoded, reduced and repacked. The results are the same
    #[arg(long, default_value = "auto", value_parser = one_of::<Backend>(&["auto", "cpu", "gpu"]))]
    backend: Backend,
    #[command(flatten)]
    resources: Resources,
}

impl Compute {
    pub fn scanner(&self) -> Result<Scanner> {
        self.resources.scanner(self.backend)
    }
}

#[derive(Debug, Args)]
pub(super) struct Resources {
    /// The adapter to use: its number in `chunkscan adapters`, or a part of its name
    #[arg(long, value_name = "WHICH")]
    adapter: Option<String>,
    /// The number of threads. The default is one per core
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl Resources {
    pub fn scanner(&self, backend: Backend) -> Result<Scanner> {
        let scanner = self
            .adapter
            .as_ref()
            .map_or_else(|| Scanner::new(backend), |adapter| Scanner::on_adapter(backend, adapter))?;
        // The command ends with its one job, and closing a device takes about as long as opening it.
        std::mem::forget(scanner.backends.clone());
        Ok(scanner.with_threads(self.threads.unwrap_or(0).into()))
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Remote stores")]
pub(super) struct Remote {
    /// Send requests unsigned. Otherwise credentials come from the usual environment variables
    #[arg(long)]
    anonymous: bool,
    /// The URL of the service, where it is not the provider's own
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The number of requests in flight [default: 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: Option<u16>,
}

impl Remote {
    pub fn reach(&self, place: impl Into<Location>) -> Location {
        let location = self.endpoint.iter().fold(place.into().anonymous(self.anonymous), Location::endpoint);
        self.concurrency.into_iter().map(usize::from).fold(location, Location::concurrency)
    }
}

/// Lengths with commas between them. An empty text is rank 0.
#[derive(Clone, Debug)]
pub struct Lengths(pub Vec<u64>);

impl FromStr for Lengths {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self(Vec::new()));
        }
        let length = |item: &str| item.trim().parse().map_err(|_| error!(InvalidArgument, "{item:?} is not a length"));
        text.split(',').map(length).collect::<Result<_>>().map(Self)
    }
}

pub(super) fn one_of<T: FromStr<Err = Error> + Clone + Send + Sync + 'static>(
    names: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}
