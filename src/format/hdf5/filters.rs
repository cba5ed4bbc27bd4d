//! From HDF5's filters to stages.

use hdf5_reader::messages::MSG_FILTER_PIPELINE;
use hdf5_reader::messages::filter_pipeline::{self, FilterDescription};

use super::header::{Header, parse};
use super::image::Reader;
use crate::codec::checksum::{Algorithm, Checksum};
use crate::codec::{Stage, blosc};
use crate::error::{Result, bail};

/// In the order of encoding.
pub(super) fn read(reader: &Reader<'_>, header: &Header, cell_bytes: usize) -> Result<Vec<Stage>> {
    let Some(message) = header.first(MSG_FILTER_PIPELINE) else { return Ok(Vec::new()) };
    let filters = parse(reader, message, filter_pipeline::parse)?.filters;
    if filters.len() > u32::BITS as usize {
        bail!(Damaged, "there are {} filters, more than a chunk's mask has bits", filters.len());
    }
    filters.iter().map(|filter| stage(filter, cell_bytes)).collect()
}

fn stage(filter: &FilterDescription, cell_bytes: usize) -> Result<Stage> {
    let setting = |position: usize, default: u32| filter.client_data.get(position).copied().unwrap_or(default);
    Ok(match filter.id {
        1 => Stage::Zlib(flate2::Compression::new(setting(0, 6).min(9))),
        2 => match setting(0, cell_bytes as u32) as usize {
            width if (1..=cell_bytes).contains(&width) => Stage::Shuffle(width),
            width => bail!(Damaged, "the shuffle is by {width} bytes, but a cell has {cell_bytes}"),
        },
        3 => Stage::Checksum(Checksum::at_end(Algorithm::Fletcher32)),
        307 => Stage::Bz2(bzip2::Compression::new(setting(0, 9).clamp(1, 9))),
        32000 => Stage::Lzf,
        32001 => {
            let codecs = ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"];
            Stage::Blosc(blosc::Settings {
                codec: codecs.get(setting(6, 0) as usize).copied().unwrap_or("blosclz").to_owned(),
                level: setting(4, 5).min(9) as i32,
                shuffle: setting(5, 1).min(2) as i32,
                type_size: cell_bytes,
                block_bytes: 0,
            })
        }
        32015 => Stage::Zstd { level: setting(0, 0) as i32, checksum: false },
        id => {
            // HDF5 stores no names for its own filters.
            let name = match id {
                4 => "szip",
                5 => "nbit",
                6 => "scaleoffset",
                _ => filter.name.as_deref().unwrap_or("unnamed"),
            };
            bail!(Unsupported, "the HDF5 filter {id} ({name}) is not supported")
        }
    })
}
