//! The arguments, and their translation into the library's options.

use std::path::PathBuf;
use std::str::FromStr;

use bytesize::ByteSize;
use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

use crate::error::error;
use crate::{
    Backend, ChunkSet, ChunkSpec, DataType, Depth, EmptyRule, Error, Fragment, Location, NewFill, PlanOptions, Result,
    ScanOptions, Scanner, ShardFit, ZarrFormat,
};

/// Finds the data in chunked arrays (Zarr), drops what is empty, and re-tiles the rest, without changing a bit.
#[derive(Debug, Parser)]
#[command(name = "chunkscan", bin_name = "chunkscan", version, max_term_width = 120, after_help = EXIT_CODES)]
pub struct Request {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Print one JSON object instead of a table
    #[arg(long, global = true)]
    pub(super) json: bool,
}

const EXIT_CODES: &str =
    "Exit codes: 0 done, 1 the job failed or an array was unreadable, 2 wrong usage, 130 interrupted.";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Report which chunks are empty, and where the data is
    ///
    /// A plain scan or --domain stops reading a chunk at its first valid cell, and misses damage after that cell.
    /// --stats and --no-shortcuts check every byte.
    Scan(Scan),
    /// Remove the chunks that hold nothing but the fill value. Nobody else may write to the store meanwhile
    ///
    /// Every read gives the same bits afterwards. A prune that is killed leaves a store that reads the same,
    /// and a second run finishes the job.
    Prune(Prune),
    /// Suggest chunk and shard shapes, for a shape or for each array of a store
    Plan(Plan),
    /// Write an array or a group again in other chunks, leaving out the empty ones
    Rechunk(Rechunk),
    /// Merge arrays into one, oldest first. This is not zarr.consolidate_metadata
    Consolidate(Consolidate),
    /// Write an array as a Blosc2 .b2nd file of padded blocks
    Export(Export),
    /// List the GPU adapters of this machine
    Adapters,
    /// Check the GPU against the CPU, and measure whether it helps
    Bench(Bench),
}

const STORE: &str = "A Zarr group or array: a path, or an s3://, gs://, az:// or http(s):// URL";
const SPEC: &str = "4,32,32 by position, time=-1,lat=32 by dimension name, or auto; -1 is the whole axis";
const RULE: &str = "What is missing besides NaN: auto (CF attributes and the fill value), cf (what xarray masks), nan (nothing), fill, or a number";

#[derive(Debug, Args)]
pub(super) struct Scan {
    #[arg(help = STORE)]
    pub store: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
    /// Also find the smallest box that holds every valid cell
    #[arg(long)]
    domain: bool,
    /// Also count the valid cells and find their minimum and maximum. Implies --domain
    #[arg(long)]
    stats: bool,
    /// List the indices of these chunks
    #[arg(long, value_name = "KIND", value_parser = one_of::<ChunkSet>(["empty", "data", "prunable"]))]
    pub list: Option<ChunkSet>,
    /// Draw which chunks hold data. An older picture of this name is replaced
    #[arg(long, value_name = "FILE.png")]
    pub map: Option<PathBuf>,
    /// Decode every stored chunk in full and send it through the backend
    #[arg(long)]
    no_shortcuts: bool,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

impl Scan {
    pub fn options(&self) -> ScanOptions {
        let depth = match (self.stats, self.domain) {
            (true, _) => Depth::Stats,
            (_, true) => Depth::Domain,
            _ => Depth::Emptiness,
        };
        let Selection { arrays, empty } = self.selection.clone();
        ScanOptions { arrays, empty, depth, no_shortcuts: self.no_shortcuts, list: self.list, ..ScanOptions::default() }
    }
}

#[derive(Clone, Debug, Args)]
pub(super) struct Selection {
    /// Only this array or group of the store. May be repeated
    #[arg(long = "array", value_name = "PATH")]
    pub arrays: Vec<String>,
    #[arg(long, value_name = "RULE", default_value = "auto", allow_hyphen_values = true, help = RULE)]
    pub empty: EmptyRule,
}

#[derive(Debug, Args)]
pub(super) struct Prune {
    #[arg(help = STORE)]
    pub store: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
    /// Report the same numbers, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Let any real NaN match a NaN fill value. This is the one case where a prune may change bits
    #[arg(long)]
    pub any_nan: bool,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Plan {
    #[arg(help = STORE, required_unless_present = "shape", conflicts_with_all = ["shape", "dtype"])]
    pub store: Option<PathBuf>,
    /// Plan for this shape instead of a store
    #[arg(long, value_name = "N,..", requires = "dtype")]
    pub shape: Option<Lengths>,
    /// The type of its cells, such as float32 or f4
    #[arg(long, value_name = "TYPE", requires = "shape")]
    pub dtype: Option<DataType>,
    #[arg(long, value_name = "SPEC", default_value = "auto", allow_hyphen_values = true, help = SPEC)]
    pub chunks: ChunkSpec,
    #[command(flatten)]
    pub shards: Shards,
    /// Read every given shape as x,y,z. Results are always in C order
    #[arg(long)]
    pub fastest_first: bool,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Shards {
    /// Put the chunks in shards of about this shape, given as for --chunks
    #[arg(long, value_name = "SPEC", allow_hyphen_values = true)]
    pub shards: Option<ChunkSpec>,
    /// Whether a shard rounds a short axis down or up to whole chunks
    #[arg(long, value_name = "FIT", default_value = "inside")]
    #[arg(value_parser = PossibleValuesParser::new(["inside", "cover"]).map(|fit| if fit == "cover" { ShardFit::Cover } else { ShardFit::Inside }))]
    shard_fit: ShardFit,
}

impl Shards {
    pub fn around(&self, chunks: &ChunkSpec) -> PlanOptions {
        PlanOptions { chunks: chunks.clone(), shards: self.shards.clone(), shard_fit: self.shard_fit }
    }
}

#[derive(Debug, Args)]
pub(super) struct Rechunk {
    #[arg(help = STORE)]
    pub store: PathBuf,
    /// The new store
    #[arg(value_name = "OUT")]
    pub output: PathBuf,
    /// The new chunks: 4,32,32 by position, time=-1,lat=32 by dimension name, or auto; -1 is the whole axis. Without it they stay
    #[arg(long, value_name = "SPEC", allow_hyphen_values = true)]
    pub chunks: Option<ChunkSpec>,
    #[command(flatten)]
    pub shards: Shards,
    /// The format of the output, if not the source's. Only 2 to 3 is possible
    #[arg(long, value_name = "VERSION")]
    #[arg(value_parser = PossibleValuesParser::new(["2", "3"]).map(|version| if version == "2" { ZarrFormat::V2 } else { ZarrFormat::V3 }))]
    pub zarr_format: Option<ZarrFormat>,
    /// A new fill value for v3 output: a number for one array, or masked for each array's own CF marker
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub fill_value: Option<NewFill>,
    /// Store every chunk, also those of nothing but the fill value
    #[arg(long)]
    pub keep_empty: bool,
    #[command(flatten)]
    pub writing: Writing,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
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
    pub fn reach(&self, remote: &Remote, output: &std::path::Path) -> Location {
        remote.reach(output).with_own(self.output_endpoint.as_deref(), self.output_profile.as_deref())
    }
}

#[derive(Debug, Args)]
pub(super) struct Consolidate {
    /// PATH@i,j,.. is a dense write at that offset: all its cells overwrite. PATH alone is a sparse copy: only its valid cells do
    #[arg(value_name = "FRAGMENT", required = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(|argument| Fragment::from_argument(&argument)))]
    pub fragments: Vec<Fragment>,
    /// The new array
    #[arg(long, value_name = "OUT")]
    pub output: PathBuf,
    /// Its shape. The default is that of the sparse copies, or the least that fits
    #[arg(long, value_name = "N,..")]
    pub shape: Option<Lengths>,
    #[arg(long, value_name = "SPEC", allow_hyphen_values = true, help = SPEC)]
    pub chunks: Option<ChunkSpec>,
    #[arg(long, value_name = "RULE", default_value = "auto", allow_hyphen_values = true, help = RULE)]
    pub empty: EmptyRule,
    #[command(flatten)]
    pub writing: Writing,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Export {
    /// One Zarr array: a path, or an s3://, gs://, az:// or http(s):// URL
    pub array: PathBuf,
    /// The new file
    #[arg(value_name = "OUT.b2nd")]
    pub output: PathBuf,
    /// The shape of its chunks. The default is the source's
    #[arg(long, value_name = "N,..")]
    pub chunks: Option<Lengths>,
    /// The shape of their blocks. The default fits a processor's cache
    #[arg(long, value_name = "N,..")]
    pub blocks: Option<Lengths>,
    /// Replace a .b2nd file at the output, once the new one is complete
    #[arg(long)]
    pub overwrite: bool,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Bench {
    /// Use small arrays and few repeats
    #[arg(long)]
    pub quick: bool,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Backend")]
pub(super) struct Compute {
    /// Where cells are reduced and repacked. The results are the same
    #[arg(long, default_value = "auto", value_parser = one_of::<Backend>(["auto", "cpu", "gpu"]))]
    pub backend: Backend,
    #[command(flatten)]
    pub resources: Resources,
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
pub(super) struct Lengths(pub Vec<u64>);

impl FromStr for Lengths {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let length = |item: &str| item.trim().parse().map_err(|_| error!(InvalidArgument, "{item:?} is not a length"));
        text.split(',').filter(|_| !text.is_empty()).map(length).collect::<Result<_>>().map(Self)
    }
}

fn one_of<T: FromStr<Err = Error> + Clone + Send + Sync + 'static>(
    names: [&'static str; 3],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}
