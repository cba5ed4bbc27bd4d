//! An object's attributes as JSON, apart from those by which netCDF keeps its books.

use hdf5_reader::io::Cursor;
use hdf5_reader::messages::attribute::{self, AttributeMessage};
use hdf5_reader::messages::{MSG_ATTRIBUTE, MSG_ATTRIBUTE_INFO, MSG_DATATYPE, attribute_info};
use hdf5_reader::{Datatype, StringPadding, StringSize, VarLenKind};
use serde_json::{Map, Value};

use super::header::{Header, parse, shared_message};
use super::heap::dense_messages;
use super::image::Reader;
use super::types::{described_numbers, padding_byte};
use crate::convention::MARKER_ATTRIBUTES;
use crate::error::{ErrorKind, Result, error};
use crate::format::file::{one_or_many, unpadded};
use crate::limits;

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
    /// Those numbers for each axis.
    pub axis_ids: Vec<Option<u64>>,
    /// Whether one of them is of netCDF's bookkeeping.
    pub show_netcdf: bool,
    /// The texts that netCDF reads differently from HDF5, since they go on after a zero byte.
    pub netcdf_texts: Map<String, Value>,
}

struct Attribute {
    parsed: AttributeMessage,
    /// The bytes of its type, which say more than the parser keeps.
    description: Vec<u8>,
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
            attributes.show_netcdf |= attributes.is_bare_dimension;
        }
        Ok(attributes)
    }

    fn add(&mut self, reader: &Reader<'_>, attribute: &Attribute) -> Result<()> {
        let ids = || -> Result<Vec<Option<u64>>> {
            Ok(values(reader, attribute)?.unwrap_or_default().iter().map(Value::as_u64).collect())
        };
        let name = attribute.parsed.name.as_str();
        let is_netcdfs = name.starts_with("_Netcdf4") || ["_NCProperties", "_nc3_strict"].contains(&name);
        self.show_netcdf |= is_netcdfs;
        match name {
            "DIMENSION_LIST" => self.scales = scales(reader, &attribute.parsed)?,
            "_Netcdf4Dimid" => self.dimension_id = ids()?.first().copied().flatten(),
            "_Netcdf4Coordinates" => self.axis_ids = ids()?,
            _ if is_netcdfs || name == "REFERENCE_LIST" => {}
            _ => match values(reader, attribute)? {
                Some(values) => self.add_visible(&attribute.parsed, values),
                None => self.lost.push(name.to_owned()),
            },
        }
        Ok(())
    }

    fn add_visible(&mut self, attribute: &AttributeMessage, values: Vec<Value>) {
        if let (Datatype::String { padding: StringPadding::NullTerminate, .. }, [Value::String(text)]) =
            (&attribute.datatype, &values[..])
            && !["NAME", "CLASS"].contains(&attribute.name.as_str())
        {
            let whole = without_zeros(&attribute.raw_data);
            if whole != *text {
                self.netcdf_texts.insert(attribute.name.clone(), whole.into());
            }
        }
        self.visible.insert(attribute.name.clone(), shaped(values, attribute));
    }

    /// Those that users see, as netCDF or as plain HDF5 reads them.
    pub fn into_visible(mut self, is_netcdf: bool) -> Map<String, Value> {
        if is_netcdf {
            self.visible.extend(self.netcdf_texts);
        }
        self.visible
    }
}

fn without_zeros(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace('\0', "")
}

fn parse_attribute(reader: &Reader<'_>, message: &[u8]) -> Result<Attribute> {
    const HAS_NAMED_TYPE: u8 = 1;
    let cut_short = || error!(Damaged, "an attribute ends within its type");
    let &[version, flags, name_low, name_high, type_low, type_high, ..] = message else { return Err(cut_short()) };
    let name_bytes = usize::from(u16::from_le_bytes([name_low, name_high]));
    let start = match version {
        1 => 8 + name_bytes.next_multiple_of(8),
        2 => 8 + name_bytes,
        _ => 9 + name_bytes,
    };
    let end = start + usize::from(u16::from_le_bytes([type_low, type_high]));
    let stored_type = message.get(start..end).ok_or_else(cut_short)?;
    if version == 1 || flags != HAS_NAMED_TYPE {
        return Ok(Attribute { parsed: parse(reader, message, attribute::parse)?, description: stored_type.to_vec() });
    }
    // The parser refuses an attribute of a named type, so the type is first written in its place.
    let description = shared_message(reader, MSG_DATATYPE, stored_type)?;
    let mut whole = [&message[..start], &description[..], &message[end..]].concat();
    whole[1] = 0;
    whole[4..6].copy_from_slice(&(description.len() as u16).to_le_bytes());
    Ok(Attribute { parsed: parse(reader, &whole, attribute::parse)?, description })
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
fn values(reader: &Reader<'_>, Attribute { parsed: attribute, description }: &Attribute) -> Result<Option<Vec<Value>>> {
    let text = |bytes: &[u8], padding: u8| Value::from(String::from_utf8_lossy(unpadded(bytes, padding)).into_owned());
    let stored = &attribute.raw_data;
    let space = &attribute.dataspace;
    // A value in JSON takes far more memory than in the file, and each axis wraps it once more.
    limits::ATTRIBUTE_VALUES.check_product([space.num_elements().unwrap_or(u64::MAX), space.dims.len() as u64])?;
    let values: Vec<Value> = match (described_numbers(&attribute.datatype, description), &attribute.datatype) {
        (Some(numbers), _) => {
            let is_marker = MARKER_ATTRIBUTES.contains(&attribute.name.as_str());
            let cells = stored.chunks_exact(numbers.data_type.size());
            cells.map(|cell| numbers.to_json(cell, is_marker)).collect()
        }
        // netCDF writes an empty string as no value at all.
        (_, Datatype::String { .. }) if stored.is_empty() => vec![text(&[], 0)],
        // Here a zero byte ends nothing.
        (_, &Datatype::String { size: StringSize::Fixed(size), padding: StringPadding::NullPad, .. }) => {
            stored.chunks(size as usize).map(|cell| without_zeros(cell).into()).collect()
        }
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
