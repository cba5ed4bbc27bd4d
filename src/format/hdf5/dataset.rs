//! From a dataset's messages to an array.

use std::sync::Arc;

use hdf5_reader::io::Cursor;
use hdf5_reader::messages::dataspace::{self, DataspaceType, UNLIMITED};
use hdf5_reader::messages::layout::{self, DataLayout};
use hdf5_reader::messages::{
    MSG_DATA_LAYOUT, MSG_DATASPACE, MSG_DATATYPE, MSG_EXTERNAL_FILES, MSG_FILL_VALUE, MSG_FILL_VALUE_OLD, fill_value,
};

use super::attributes::Attributes;
use super::dimensions::Axes;
use super::header::{Header, parse};
use super::image::Reader;
use super::index::Index;
use super::{filters, types};
use crate::codec::Stages;
use crate::convention::{Declaration, FillRole, Variable, not_numeric};
use crate::element::BACKGROUND;
use crate::error::{Result, bail};
use crate::format::file::{Array, Cells, Layout, Numbers, Places, Tiling};
use crate::geometry::ChunkGrid;
use crate::limits;
use crate::store::{Span, join, split};

/// netCDF puts this before a variable that has the name of a dimension, but is not its coordinate.
const NOT_A_COORDINATE: &str = "_nc4_non_coord_";

/// A dataset whose dimensions are not yet known.
pub(super) struct Member {
    pub path: String,
    pub address: u64,
    /// Whether a soft link led to it.
    pub is_alias: bool,
    pub attributes: Attributes,
    pub extent: Vec<u64>,
    /// The shape that it may grow to.
    most: Vec<u64>,
    /// Whether it has no cells and no shape either.
    is_null: bool,
    header: Header,
}

impl Member {
    pub fn new(
        reader: &Reader<'_>,
        path: &str,
        address: u64,
        is_alias: bool,
        header: Header,
        attributes: Attributes,
    ) -> Result<Self> {
        let space = parse(reader, header.required(MSG_DATASPACE, "shape")?, dataspace::parse)?;
        limits::RANK.check(space.dims.len() as u64)?;
        let widen =
            |&most: &u64| if Cursor::is_undefined_offset(most, reader.image.length_size) { UNLIMITED } else { most };
        let most: Vec<u64> = space.max_dims.as_ref().unwrap_or(&space.dims).iter().map(widen).collect();
        if space.dims.iter().zip(&most).any(|(length, most)| length > most) {
            bail!(Damaged, "the shape {:?} is past the largest that the dataset may have", space.dims);
        }
        let (folder, name) = split(path);
        let path = join(folder, name.strip_prefix(NOT_A_COORDINATE).filter(|name| !name.is_empty()).unwrap_or(name));
        let is_null = space.dataspace_type == DataspaceType::Null;
        Ok(Self { path, address, is_alias, attributes, extent: space.dims, most, is_null, header })
    }

    pub fn is_unlimited(&self, axis: usize) -> bool {
        self.most.get(axis) == Some(&UNLIMITED)
    }

    pub fn into_array(self, reader: &Reader<'_>, axes: Axes, is_netcdf: bool) -> Result<Array> {
        let cell_type = self.header.required(MSG_DATATYPE, "type")?;
        let (cells, cell_bytes) = types::cells(reader, cell_type)?;
        let cells = if self.is_null { Cells::Other("of a dataset without a shape") } else { cells };
        let mut layout = self.layout(reader, &axes.shape, &cells, cell_bytes);
        let mut variable = Variable::from(Declaration {
            name: split(&self.path).1.to_owned(),
            path: self.path,
            shape: axes.shape,
            dimension_names: axes.names,
            dimension_paths: axes.paths,
            attributes: self.attributes.into_visible(is_netcdf),
            labels: types::labels(cell_type),
            ..Declaration::default()
        });
        if let (Cells::Numbers(numbers), Ok(layout)) = (&cells, &mut layout) {
            settle_fill(&mut variable, layout, *numbers, is_netcdf);
        }
        Ok(Array { variable, cells, layout: layout.map(Arc::new).map_err(Box::new) })
    }

    fn fill(&self, reader: &Reader<'_>, cell_bytes: usize) -> Result<Option<Vec<u8>>> {
        let fill = match (self.header.first(MSG_FILL_VALUE), self.header.first(MSG_FILL_VALUE_OLD)) {
            (Some(message), _) => parse(reader, message, fill_value::parse_new)?.value,
            (_, Some(message)) => parse(reader, message, fill_value::parse_old)?.value,
            _ => None,
        };
        if let Some(fill) = fill.as_ref().filter(|fill| fill.len() != cell_bytes) {
            bail!(Damaged, "the fill value has {} bytes, but a cell has {cell_bytes}", fill.len());
        }
        Ok(fill)
    }

    fn layout(&self, reader: &Reader<'_>, shape: &[u64], cells: &Cells, cell_bytes: usize) -> Result<Layout> {
        if let Cells::Other(name) = cells {
            bail!(Unsupported, "{}", not_numeric(name));
        }
        if self.header.has(MSG_EXTERNAL_FILES) {
            bail!(Unsupported, "an external dataset, whose cells lie in other files, is not supported");
        }
        let image = reader.image;
        let message = self.header.required(MSG_DATA_LAYOUT, "layout")?;
        let fill = self.fill(reader, cell_bytes)?;
        let all_bytes = self.extent.iter().fold(cell_bytes as u64, |bytes, &length| bytes.saturating_mul(length));
        let bytes = match parse_layout(reader, message, all_bytes)? {
            DataLayout::Compact { data } => Some(Span::in_memory(data)),
            DataLayout::Contiguous { address, size } => {
                image.defined(address).map(|start| image.bytes.part(start..start.saturating_add(size))).transpose()?
            }
            DataLayout::Chunked { address, dims: mut edges, element_size, chunk_indexing: kind } => {
                // Newer layouts leave the size of a cell among the edges.
                let stated = if kind.is_some() { edges.pop().unwrap_or(0) } else { element_size };
                if edges.len() != shape.len() || edges.contains(&0) || stated as usize != cell_bytes {
                    bail!(Damaged, "chunks of {edges:?} cells of {stated} bytes do not fit the shape and the type");
                }
                let wide_edges: Vec<u64> = edges.iter().map(|&edge| edge.into()).collect();
                let chunk_bytes =
                    limits::CHUNK_BYTES.check_product(wide_edges.iter().copied().chain([stated.into()]))?;
                let grid = ChunkGrid::regular(shape, &wide_edges)?;
                let filters = filters::read(reader, &self.header, cell_bytes)?;
                let index = Index {
                    filters_edges: kind.is_none() || message[2] & 1 == 0,
                    kind,
                    edges,
                    extent: self.extent.clone(),
                    most: self.most.clone(),
                    grid: grid.clone(),
                    chunk_bytes,
                    is_filtered: !filters.is_empty(),
                };
                let index = image.file.pool.share(&self.path, index.into());
                let places = if image.defined(address).is_some() && all_bytes > 0 {
                    let image = Arc::clone(image);
                    Places::indexed(image.bytes.clone(), move || image.run(|reader| index.collect(reader, address)))
                } else {
                    Places::Nowhere
                };
                let extent = self.extent.clone();
                let tiling =
                    Tiling { grid, extent, cell_bytes, fill, holes_are_zeros: false, filters: Stages(filters) };
                return Ok(Layout { tiling: tiling.into(), places });
            }
        };
        if let Some(bytes) = bytes.as_ref().filter(|bytes| bytes.len() != all_bytes) {
            bail!(Damaged, "the cells have {} bytes, expected {all_bytes}", bytes.len());
        }
        Layout::slabs(shape, cell_bytes, bytes, None, fill)
    }
}

/// Says what the fill value means, and what lies past the end of a variable that is shorter than its dimension.
fn settle_fill(variable: &mut Variable, layout: &mut Layout, numbers: Numbers, is_netcdf: bool) {
    let data_type = numbers.data_type;
    let stored = layout.fill.as_deref().map(|fill| numbers.bits(fill));
    let named = variable.markers_in("_FillValue", data_type).first().copied();
    let is_short = layout.extent != variable.shape;
    // The oldest netCDF-4 files keep no books of their own, but only netCDF does these things.
    let has_netcdfs_fill = variable.dimension_names.is_some() && stored.is_some() && stored == data_type.netcdf_fill();
    let is_netcdf = is_netcdf || is_short || has_netcdfs_fill;

    let is_chosen = named.is_some() || stored.is_some() && stored != data_type.netcdf_fill();
    variable.fill_role = match stored {
        _ if is_netcdf && !is_chosen && data_type.netcdf_marker().is_none() => FillRole::NoMarker,
        Some(BACKGROUND) => FillRole::Chosen,
        Some(_) => FillRole::Usual,
        None if is_netcdf => FillRole::Unset { stand_in: named.or(data_type.netcdf_marker()) },
        None => FillRole::Unset { stand_in: None },
    };
    if let (None, true, Some(past_the_end)) = (stored, is_short, named.or(data_type.netcdf_fill())) {
        layout.tiling.fill = Some(numbers.stored(past_the_end));
        layout.tiling.holes_are_zeros = true;
    }
}

/// `all_bytes` is the size of the dataset, which the oldest versions of the message do not give.
fn parse_layout(reader: &Reader<'_>, message: &[u8], all_bytes: u64) -> Result<DataLayout> {
    // The parser misreads versions 1 and 2, but for the chunks of version 1, from which those of 2 do not differ.
    match *message {
        [1 | 2, rank, 0, ..] => {
            let mut rest = Cursor::new(message).at_offset(8 + 4 * u64::from(rank))?;
            let size = rest.read_u32_le()?;
            Ok(DataLayout::Compact { data: rest.read_bytes(size as usize)?.to_vec() })
        }
        [1 | 2, _, 1, ..] => {
            let address = Cursor::new(message).at_offset(8)?.read_offset(reader.image.offset_size)?;
            Ok(DataLayout::Contiguous { address, size: all_bytes })
        }
        [2, ..] => Ok(parse(reader, &[&[1u8][..], &message[1..]].concat(), layout::parse)?.layout),
        // It also takes the size of a single filtered chunk for 8 bytes, whatever a length has.
        [4 | 5, 2, flags, rank, edge_bytes, ..] if flags & 2 != 0 && reader.image.length_size < 8 => {
            let length_size = usize::from(reader.image.length_size);
            let end = message.len().min(6 + usize::from(rank) * usize::from(edge_bytes) + length_size);
            let widened = [&message[..end], &[0; 8][length_size..], &message[end..]].concat();
            Ok(parse(reader, &widened, layout::parse)?.layout)
        }
        [4 | 5, 3, ..] => bail!(Unsupported, "a virtual dataset is not supported; name the files that it draws on"),
        _ => Ok(parse(reader, message, layout::parse)?.layout),
    }
}
