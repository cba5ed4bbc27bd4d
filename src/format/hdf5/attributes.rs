//! An object's attributes as JSON, apart from those by which netCDF keeps its books.

use hdf5_reader::io::Cursor;
use hdf5_reader::messages::attribute::{self, AttributeMessage};
use hdf5_reader::messages::{MSG_ATTRIBUTE, MSG_ATTRIBUTE_INFO, MSG_DATATYPE, attribute_info};
use hdf5_reader::{Datatype, StringSize, VarLenKind};
use serde_json::{Map, Value};

use super::header::{Header, parse, shared_message};
use super::heap::dense_messages;
use super::image::Reader;
use super::types::{numbers, padding_byte};
use crate::convention::MARKER_ATTRIBUTES;
use crate::element::{Bits, DataType, Scalar};
use crate::error::{ErrorKind, Result, bail};
use crate::format::file::{one_or_many, unpadded};
use crate::format::zarr::{fill_to_json, marker_to_json};
use crate::{json, limits};

const BARE_DIMENSION: &str = "This is a netCDF dimension but not a netCDF variable";

#[derive(Default)]
pub(super) struct Attributes {
    pub visible: Map<String, Value>,
    /// The names of those that JSON cannot hold.
    pub lost: Vec<String>,
    /// The address of the dimension scale on each axis.
    pub scales: Vec<Option<u64>>,
    pub is_scale: bool,
    /// Whether it is a scale that only stands for a dimension without a variable.
    pub is_bare_dimension: bool,
    /// netCDF's number for the dimension, if this is a scale.
    pub dimension_id: Option<u64>,
    /// Those numbers for each axis. A scale with several axes has no other way to name them.
    pub axis_ids: Vec<Option<u64>>,
}

impl Attributes {
    pub fn read(reader: &Reader<'_>, header: &Header, path: &str) -> Result<Self> {
        let dense = match header.first(MSG_ATTRIBUTE_INFO) {
            Some(info) => {
                let info = parse(reader, info, attribute_info::parse)?;
                dense_messages(reader, info.fractal_heap_address, info.btree_name_index_address)?
            }
            None => Vec::new(),
        };
        let mut attributes = Self::default();
        for message in header.all(MSG_ATTRIBUTE).chain(dense.iter().map(Vec::as_slice)) {
            match parse_attribute(reader, message) {
                Ok(attribute) => attributes.add(reader, &attribute)?,
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    reader.image.file.warn(format_args!("an attribute of /{path} is left out: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        // Elsewhere these two are ordinary attributes.
        if attributes.visible.get("CLASS").and_then(Value::as_str) == Some("DIMENSION_SCALE") {
            attributes.visible.shift_remove("CLASS");
            let name = attributes.visible.shift_remove("NAME").unwrap_or_default();
            attributes.is_scale = true;
            attributes.is_bare_dimension = name.as_str().is_some_and(|name| name.starts_with(BARE_DIMENSION));
        }
        Ok(attributes)
    }

    fn add(&mut self, reader: &Reader<'_>, attribute: &AttributeMessage) -> Result<()> {
        let ids = || -> Result<Vec<Option<u64>>> {
            Ok(values(reader, attribute)?.unwrap_or_default().iter().map(Value::as_u64).collect())
        };
        match attribute.name.as_str() {
            "DIMENSION_LIST" => self.scales = scales(reader, attribute)?,
            "_Netcdf4Dimid" => self.dimension_id = ids()?.first().copied().flatten(),
            "_Netcdf4Coordinates" => self.axis_ids = ids()?,
            "REFERENCE_LIST" | "_NCProperties" | "_nc3_strict" => {}
            name if name.starts_with("_Netcdf4") => {}
            name => match values(reader, attribute)? {
                Some(values) => _ = self.visible.insert(name.to_owned(), shaped(values, attribute)),
                None => self.lost.push(name.to_owned()),
            },
        }
        Ok(())
    }
}

/// The parser refuses an attribute of a named type, so the type is first written in its place.
fn parse_attribute(reader: &Reader<'_>, message: &[u8]) -> Result<AttributeMessage> {
    const HAS_NAMED_TYPE: u8 = 1;
    let &[version @ (2 | 3), HAS_NAMED_TYPE, name_low, name_high, type_low, type_high, ..] = message else {
        return parse(reader, message, attribute::parse);
    };
    let start = if version == 2 { 8 } else { 9 } + usize::from(u16::from_le_bytes([name_low, name_high]));
    let end = start + usize::from(u16::from_le_bytes([type_low, type_high]));
    let Some(place) = message.get(start..end) else { bail!(Damaged, "an attribute ends within its type") };
    let datatype = shared_message(reader, MSG_DATATYPE, place)?;
    let mut whole = [&message[..start], &datatype[..], &message[end..]].concat();
    whole[1] = 0;
    whole[4..6].copy_from_slice(&(datatype.len() as u16).to_le_bytes());
    parse(reader, &whole, attribute::parse)
}

/// The stored bytes of a value of variable length: a count, an address and an index.
fn pointer_bytes(reader: &Reader<'_>) -> usize {
    8 + usize::from(reader.image.offset_size)
}

/// Of several scales on one axis, netCDF takes the last.
fn scales(reader: &Reader<'_>, list: &AttributeMessage) -> Result<Vec<Option<u64>>> {
    if !matches!(list.datatype, Datatype::VarLen { kind: VarLenKind::Sequence, .. }) {
        return Ok(Vec::new());
    }
    let offset_size = reader.image.offset_size;
    let last = |cell: &[u8]| -> Result<Option<u64>> {
        let addresses = reader.follow(cell, offset_size.into())?;
        reader.spend(addresses.len() as u64)?;
        let last = addresses.chunks(offset_size.into()).next_back();
        Ok(last.map(|address| Cursor::new(address).read_offset(offset_size)).transpose()?)
    };
    list.raw_data.chunks(pointer_bytes(reader)).map(last).collect()
}

/// In C order. `None` for a type that JSON cannot hold.
fn values(reader: &Reader<'_>, attribute: &AttributeMessage) -> Result<Option<Vec<Value>>> {
    let text = |bytes: &[u8], padding: u8| Value::from(String::from_utf8_lossy(unpadded(bytes, padding)).into_owned());
    let (stored, space) = (&attribute.raw_data, &attribute.dataspace);
    // A value in JSON takes far more memory than in the file, and each axis wraps it once more.
    limits::ATTRIBUTE_VALUES.check_product([space.num_elements().unwrap_or(u64::MAX), space.dims.len() as u64])?;
    let values: Vec<Value> = match (numbers(&attribute.datatype), &attribute.datatype) {
        (Some(numbers), _) => {
            let is_marker = MARKER_ATTRIBUTES.contains(&attribute.name.as_str());
            let cells = stored.chunks_exact(numbers.data_type.size());
            cells.map(|cell| number(numbers.bits(cell), numbers.data_type, is_marker)).collect()
        }
        // netCDF writes an empty string as no value at all.
        (_, Datatype::String { .. }) if stored.is_empty() => vec![text(&[], 0)],
        (_, &Datatype::String { size: StringSize::Fixed(size), padding, .. }) => {
            stored.chunks(size as usize).map(|cell| text(cell, padding_byte(padding))).collect()
        }
        (_, Datatype::VarLen { kind: VarLenKind::String, .. }) => {
            let follow = |cell: &[u8]| -> Result<Value> {
                let bytes = reader.follow(cell, 1)?;
                reader.spend(bytes.len() as u64)?;
                Ok(text(&bytes, 0))
            };
            stored.chunks(pointer_bytes(reader)).map(follow).collect::<Result<_>>()?
        }
        _ => return Ok(None),
    };
    Ok(Some(values))
}

fn number(bits: Bits, data_type: DataType, is_marker: bool) -> Value {
    match Scalar::from_bits(bits, data_type) {
        Scalar::Float(value) => json::float(value),
        // A pair of plain numbers would be two markers.
        Scalar::Complex(..) if is_marker => marker_to_json(bits, data_type),
        _ => fill_to_json(bits, data_type),
    }
}

/// Lists within lists, where the attribute has several axes.
fn shaped(mut values: Vec<Value>, attribute: &AttributeMessage) -> Value {
    let inner = attribute.dataspace.dims.get(1..).unwrap_or_default();
    if values.len() < 2 || inner.len() as u64 >= limits::RANK.max {
        return one_or_many(values);
    }
    for &length in inner.iter().rev() {
        let mut items = values.into_iter();
        let rows = std::iter::repeat_with(|| items.by_ref().take(length as usize).collect::<Vec<_>>());
        values = rows.take_while(|row| !row.is_empty()).map(Value::Array).collect();
    }
    Value::Array(values)
}
