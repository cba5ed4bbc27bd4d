//! The commands and their arguments.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

use super::groups::{Compute, Conversion, Join, Lengths, Part, RULE, Remote, Resources, SPEC, Shards, Writing, one_of};
use crate::convention::parse_interval;
use crate::ops::parse_share;
use crate::{
    ChunkSet, ChunkSpec, Compressor, DataType, EmptyRule, Fragment, HistogramSpec, Over, Resampling, Statistic,
    ValueRange,
};

/// Finds the data and the damage in chunked arrays (Zarr, netCDF, HDF5), drops what is empty, and re-tiles the rest,
/// without changing a bit.
#[derive(Debug, Parser)]
#[command(name = "chunkscan", bin_name = "chunkscan", version, max_term_width = 120, after_help = EXIT_CODES)]
pub(super) struct Request {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object instead of a table
    #[arg(long, global = true)]
    pub json: bool,
}

const EXIT_CODES: &str = "Exit codes: 0 done; 1 the job failed, an array was unreadable, or a check found a fault \
                          or a difference; 2 wrong usage; 130 interrupted.";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Report which chunks are empty, where the data is, and which steps are missing
    ///
    /// A plain scan or --domain stops reading a chunk at its first valid cell, and misses damage after that cell.
    /// --no-shortcuts checks every byte, as does --stats without a selection.
    Scan(Scan),
    /// Decode every stored chunk, list those that are damaged, and hold each step to some rules
    Verify(Verify),
    /// Compare the cells of two stores or files, whatever their chunks and codecs: by their bits, or within a tolerance
    Diff(Diff),
    /// Give each array a fingerprint of its cells, whatever its format, chunks and codecs, or check a store against them
    ///
    /// What it prints with --json is a manifest. Keep that, and give it to --check for any later copy.
    Fingerprint(Fingerprint),
    /// Remove the chunks that hold nothing but the fill value. No other program may write to the store meanwhile
    ///
    /// Every read gives the same bits afterwards. A prune that is killed leaves a store that reads the same,
    /// and a second run finishes the job.
    Prune(Prune),
    /// Suggest chunk and shard shapes, for a shape or for each array of a store, and try compressors on them
    Plan(Plan),
    /// Write a store or a file as Zarr in other chunks or codecs, whole or cut, leaving out the empty chunks
    Rechunk(Rechunk),
    /// Write exact statistics along some dimensions, such as monthly means or a map of the coverage
    Reduce(Reduce),
    /// Write the input with coarser levels, for viewers and web maps
    Pyramid(Pyramid),
    /// Join stores or files along a dimension, straight into the final chunks
    Concat(Concat),
    /// Add the new steps of stores or files to a Zarr cube, in place. Those that have data are kept, and blank ones are filled
    Append(Append),
    /// Merge arrays into one, oldest first. This is not zarr.consolidate_metadata
    Consolidate(Consolidate),
    /// Write an array as a Blosc2 .b2nd file of padded blocks
    Export(Export),
    /// List the GPU adapters of this machine
    Adapters,
    /// Check the GPU against the CPU, and measure whether it helps
    Bench(Bench),
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
}

const STORES: &str = "A Zarr group or array, a netCDF, HDF5 or zip file, or a quoted pattern such as 'days/*.nc': \
    a path, or an s3://, gs://, az:// or http(s):// URL";

#[derive(Debug, Args)]
pub(super) struct Scan {
    #[arg(help = STORES)]
    pub store: PathBuf,
    #[arg(long, value_name = "RULE", default_value = "auto", allow_hyphen_values = true, help = RULE)]
    pub empty: EmptyRule,
    /// Also find the smallest box that holds every valid cell
    #[arg(long)]
    pub domain: bool,
    /// Also count the valid cells and find their minimum and maximum. Implies --domain
    #[arg(long)]
    pub stats: bool,
    /// Also find the exact mean and standard deviation of the finite cells. Implies --stats
    #[arg(long)]
    pub mean: bool,
    /// Also count the cells in N equal bins, between the extremes or from LOW to HIGH. Implies --stats
    #[arg(long, value_name = "N[:LOW..HIGH]")]
    pub histogram: Option<HistogramSpec>,
    /// Also find these exact quantiles, each from 0 to 1. Implies --stats
    #[arg(long, value_name = "LEVEL,..", value_delimiter = ',')]
    pub quantiles: Vec<f64>,
    /// Also tell the gaps, jumps and disorder along this dimension, and with --stats, --mean or --quantiles those of each step
    #[arg(long, value_name = "DIM")]
    pub by: Option<String>,
    /// Write one row for each step of --by, with - to standard output. An older table of this name is replaced
    #[arg(long, value_name = "FILE.csv", requires = "by")]
    pub csv: Option<PathBuf>,
    /// List the indices of these chunks
    #[arg(long, value_name = "KIND", value_parser = one_of::<ChunkSet>(&["empty", "data", "prunable", "absent", "stored"]))]
    pub list: Option<ChunkSet>,
    /// Draw which chunks hold data. An older picture of this name is replaced
    #[arg(long, value_name = "FILE.png")]
    pub map: Option<PathBuf>,
    /// Decode every stored chunk in full and send it through the backend
    #[arg(long)]
    pub no_shortcuts: bool,
    #[command(flatten)]
    pub part: Part,
    #[command(flatten)]
    pub join: Join,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Verify {
    #[arg(help = STORES)]
    pub store: PathBuf,
    /// Fail on a gap, a jump or disorder along this dimension. All rules but --range need it
    #[arg(long, value_name = "DIM", help_heading = "Rules")]
    pub by: Option<String>,
    /// Fail on a step with data, but less than this share of the median step's valid cells
    #[arg(long, value_name = "90%", value_parser = parse_share, help_heading = "Rules")]
    pub min_valid: Option<f64>,
    /// Fail on a valid cell outside these physical values. May be repeated
    #[arg(long = "range", value_name = "[ARRAY=]LOW..HIGH", allow_hyphen_values = true, help_heading = "Rules")]
    pub ranges: Vec<ValueRange>,
    /// Fail if the last step with data is older than this, in s, min, h or d
    #[arg(long, value_name = "2d", value_parser = parse_interval, help_heading = "Rules")]
    pub fresh: Option<Duration>,
    /// Fail on a step whose cells are all equal, or are the very cells of the step before
    #[arg(long, help_heading = "Rules")]
    pub varying: bool,
    #[arg(long, value_name = "RULE", default_value = "auto", allow_hyphen_values = true, help = RULE, help_heading = "Rules")]
    pub empty: EmptyRule,
    #[command(flatten)]
    pub part: Part,
    #[command(flatten)]
    pub join: Join,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Diff {
    #[arg(help = STORES)]
    pub first: PathBuf,
    /// Likewise. A selection by value uses the first one's coordinates
    pub second: PathBuf,
    /// Let any NaN match any other
    #[arg(long)]
    pub any_nan: bool,
    /// Compare physical values, whatever their types and packing, and let them differ by this much. Times may not
    #[arg(long, value_name = "A", allow_hyphen_values = true)]
    pub atol: Option<f64>,
    /// Likewise, by this share of the second one's value. With both, a cell differs if |a - b| > A + R * |b|
    #[arg(long, value_name = "R", allow_hyphen_values = true)]
    pub rtol: Option<f64>,
    /// Bound the buffers of all threads together. What does not fit goes through temporary files
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub max_mem: ByteSize,
    #[command(flatten)]
    pub part: Part,
    #[command(flatten)]
    pub join: Join,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Fingerprint {
    #[arg(help = STORES)]
    pub store: PathBuf,
    /// Also give each step along this dimension a fingerprint, so that a check can name those that changed
    #[arg(long, value_name = "DIM")]
    pub by: Option<String>,
    /// Fail unless the store has the cells of this manifest. Steps that it has gained are no change
    #[arg(long, value_name = "FILE.json")]
    pub check: Option<PathBuf>,
    #[command(flatten)]
    pub part: Part,
    #[command(flatten)]
    pub join: Join,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Prune {
    /// A Zarr group or array: a path, or an s3://, gs:// or az:// URL
    pub store: PathBuf,
    #[arg(long, value_name = "RULE", default_value = "auto", allow_hyphen_values = true, help = RULE)]
    pub empty: EmptyRule,
    /// Report the same numbers, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Let any real NaN match a NaN fill value. This is the one case where a prune may change bits
    #[arg(long)]
    pub any_nan: bool,
    #[command(flatten)]
    pub part: Part,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Plan {
    #[arg(help = STORES, required_unless_present = "shape", conflicts_with_all = ["shape", "dtype"])]
    pub store: Option<PathBuf>,
    /// Plan for this shape instead of a store
    #[arg(long, value_name = "N,..", requires = "dtype", conflicts_with_all = ["arrays", "sel", "isel", "unpack"])]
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
    /// Encode a sample of the planned chunks with these compressors, and estimate the size and the speed of each
    #[arg(long = "try", value_name = "COMPRESSOR,..", value_delimiter = ',', conflicts_with = "shape")]
    pub trials: Vec<Compressor>,
    #[command(flatten)]
    pub part: Part,
    #[command(flatten)]
    pub join: Join,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Rechunk {
    #[arg(help = STORES)]
    pub store: PathBuf,
    /// The new store. For reduce, a name that ends in .png gives a picture
    #[arg(value_name = "OUT")]
    pub output: PathBuf,
    #[command(flatten)]
    pub conversion: Conversion,
    #[command(flatten)]
    pub part: Part,
    #[command(flatten)]
    pub join: Join,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Reduce {
    /// Which cells become one: time for all of it, time=4 for four steps, time=hour, day, month or year, or
    /// time=month-of-year or day-of-year
    #[arg(long, value_name = "DIM[=WINDOW],..")]
    pub over: Over,
    /// count, sum, mean, std, min, max, median, or a percentile such as p90. With several, arrays are named as in sst_mean
    #[arg(long, value_name = "OP,..", value_delimiter = ',', required = true)]
    pub op: Vec<Statistic>,
    #[arg(long, value_name = "RULE", default_value = "auto", allow_hyphen_values = true, help = RULE)]
    pub empty: EmptyRule,
    #[command(flatten)]
    pub rechunk: Rechunk,
}

#[derive(Debug, Args)]
pub(super) struct Pyramid {
    /// The dimensions to halve. The default is y and x of an OME-Zarr image, and else the last two
    #[arg(long, value_name = "DIM,..", value_delimiter = ',')]
    pub dims: Vec<String>,
    /// The levels in all. The default ends with the first that fits one chunk
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub levels: Option<u32>,
    /// How cells become one. The default is mean, and nearest for labels and flags
    #[arg(long, value_parser = one_of::<Resampling>(&["mean", "min", "max", "nearest"]))]
    pub op: Option<Resampling>,
    #[command(flatten)]
    pub rechunk: Rechunk,
}

#[derive(Debug, Args)]
pub(super) struct Concat {
    /// Zarr stores or netCDF files, in order. One with a * that names nothing is a pattern, sorted by name
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// The new store
    #[arg(long, value_name = "OUT")]
    pub output: PathBuf,
    /// Place steps by their coordinate, so that the inputs may come in any order and hold different arrays
    #[arg(long)]
    pub merge: bool,
    #[command(flatten)]
    pub conversion: Conversion,
    #[command(flatten)]
    pub part: Part,
    #[command(flatten)]
    pub join: Join,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Debug, Args)]
pub(super) struct Append {
    /// The Zarr store that grows
    pub cube: PathBuf,
    /// Zarr stores, netCDF files or patterns, in any order
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// Check everything and report the same numbers, but write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Take a new step that lies up to this far past the one before. The default is 100 usual distances
    #[arg(long, value_name = "400d", value_parser = parse_interval)]
    pub max_gap: Option<Duration>,
    /// Bound the buffers of all threads together
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub max_mem: ByteSize,
    #[command(flatten)]
    pub part: Part,
    #[command(flatten)]
    pub join: Join,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub remote: Remote,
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
    /// One Zarr array, or with --array a group or a file: a path, or an s3://, gs://, az:// or http(s):// URL
    #[arg(value_name = "ARRAY")]
    pub store: PathBuf,
    /// The new file
    #[arg(value_name = "OUT.b2nd")]
    pub output: PathBuf,
    /// The array within a group or a file
    #[arg(long, value_name = "PATH")]
    pub array: Option<String>,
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
    /// Time the statistics of this store or file, instead of made-up data
    pub store: Option<PathBuf>,
    /// Use small arrays and few repeats
    #[arg(long)]
    pub quick: bool,
    #[command(flatten)]
    pub resources: Resources,
    #[command(flatten)]
    pub remote: Remote,
}
