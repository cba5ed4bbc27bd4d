//! netCDF-3: the classic format (CDF-1), and those with 64-bit offsets (CDF-2) and 64-bit data (CDF-5).

use std::sync::Arc;

use netcdf_reader::classic::header::{ClassicHeader, parse_header};
use netcdf_reader::{Error as HeaderError, NcAttrValue, NcAttribute, NcFormat, NcType, NcVariable};
use serde_json::{Map, Value};

use super::Dataset;
use super::file::{Array, Cells, Contents, File, Layout, Numbers, one_or_many};
use crate::convention::Variable;
use crate::element::DataType;
use crate::error::{Result, bail};
use crate::store::{Object, Span};
use crate::{json, limits};

const FIRST_READ_BYTES: u64 = 64 << 10;
/// netCDF's own limit is 256.
const LONGEST_NAME: u64 = 1024;

fn format_of(bytes: &[u8]) -> Option<NcFormat> {
    match bytes.strip_prefix(b"CDF")?.first()? {
        1 => Some(NcFormat::Classic),
        2 => Some(NcFormat::Offset64),
        5 => Some(NcFormat::Cdf5),
        _ => None,
    }
}

pub(crate) fn recognises(file: &Arc<dyn Object>) -> Result<bool> {
    let whole = Span::whole(file.clone());
    Ok(format_of(&whole.part(0..whole.len().min(4))?.to_vec()?).is_some())
}

pub(crate) fn read(file: File, paths: &[String]) -> Result<Dataset> {
    let contents = read_contents(&file).map_err(|error| file.blame(error))?;
    Ok(contents.into_dataset(Arc::new(file), paths))
}

fn read_contents(file: &File) -> Result<Contents> {
    let whole = Span::whole(file.object.clone());
    let (header, is_streaming) = read_header(&whole)?;
    let records = Records::of(&header, is_streaming, whole.len());
    let mut contents = Contents::default();
    contents.add_group("", attributes(&header.global_attributes))?;
    for variable in &header.variables {
        // One variable past the end shows that the file is cut short, so none is read.
        let array = describe(variable, &records, &whole).map_err(|error| error.during(&variable.name))?;
        if let Err(error) = contents.add_array(array) {
            contents.add_error(&variable.name, error);
        }
    }
    Ok(contents)
}

/// Also whether the number of records is left open. Only parsing a header shows how long it is.
fn read_header(whole: &Span) -> Result<(ClassicHeader, bool)> {
    let mut bytes: Vec<u8> = Vec::new();
    loop {
        let held = bytes.len() as u64;
        let wanted = limits::NETCDF3_HEADER_BYTES.check((4 * held).max(FIRST_READ_BYTES))?.min(whole.len());
        bytes.extend(whole.part(held..wanted)?.to_vec()?);
        let Some(format) = format_of(&bytes) else { bail!(Damaged, "the netCDF signature is missing") };
        let count_bytes = if format == NcFormat::Cdf5 { 8 } else { 4 };
        if longest_dimension_name(&bytes, count_bytes) > LONGEST_NAME {
            bail!(Damaged, "the name of a dimension is longer than netCDF allows");
        }
        let needs_more = |cause: &HeaderError| match cause {
            HeaderError::InvalidData(message) => message.starts_with("classic attribute claims"),
            other => matches!(other, HeaderError::UnexpectedEof { .. }),
        };
        match parse_header(&bytes, format) {
            Ok(header) => return Ok((header, bytes[4..4 + count_bytes].iter().all(|&byte| byte == 0xff))),
            Err(cause) if needs_more(&cause) && wanted < whole.len() => {}
            Err(cause) => bail!(Damaged, "the netCDF header is unreadable: {cause}"),
        }
    }
}

/// The parser copies a dimension's name for each use, so a long one could take any amount of memory.
fn longest_dimension_name(header: &[u8], count_bytes: usize) -> u64 {
    let count_at = |position: usize| {
        let bytes = header.get(position..position + count_bytes)?;
        Some(bytes.iter().fold(0u64, |count, &byte| (count << 8) | u64::from(byte)))
    };
    let (mut position, mut longest) = (8 + 2 * count_bytes, 0u64);
    for _ in 0..count_at(8 + count_bytes).unwrap_or(0) {
        let (Some(length), true) = (count_at(position), longest <= LONGEST_NAME) else { break };
        longest = longest.max(length);
        position += 2 * count_bytes + length.min(LONGEST_NAME).next_multiple_of(4) as usize;
    }
    longest
}

/// The part of the file where the variables along the unlimited dimension take turns.
struct Records {
    count: u64,
    stride: u64,
}

impl Records {
    fn of(header: &ClassicHeader, is_streaming: bool, file_bytes: u64) -> Self {
        let members: Vec<_> = header.variables.iter().filter(|variable| variable.is_record_var).collect();
        // A variable that has the records to itself is not padded.
        let padding =
            |variable: &NcVariable| if members.len() > 1 { variable.record_size.wrapping_neg() % 4 } else { 0 };
        let stride = members.iter().map(|it| it.record_size.saturating_add(padding(it))).fold(0, u64::saturating_add);
        let count = match (is_streaming, members.first(), members.last()) {
            (false, ..) => header.numrecs,
            (true, Some(first), Some(last)) => {
                (file_bytes + padding(last)).saturating_sub(first.data_offset).checked_div(stride).unwrap_or(0)
            }
            _ => 0,
        };
        Self { count, stride }
    }
}

fn describe(variable: &NcVariable, records: &Records, whole: &Span) -> Result<Array> {
    let dimensions = &variable.dimensions;
    limits::RANK.check(dimensions.len() as u64)?;
    if dimensions.iter().skip(1).any(|dimension| dimension.is_unlimited) {
        bail!(Damaged, "the unlimited dimension is not the first");
    }
    let shape: Vec<u64> = dimensions.iter().map(|it| if it.is_unlimited { records.count } else { it.size }).collect();
    let attributes = attributes(&variable.attributes);
    let (cells, cell_bytes, fill) = match data_type(&variable.dtype) {
        None => (Cells::FixedText { padding: 0, is_terminated: false }, 1, None),
        Some(data_type) => {
            let numbers = Numbers { data_type, big_endian: true };
            let given = attributes.get("_FillValue").and_then(json::number).and_then(|fill| fill.to_bits(data_type));
            (Cells::Numbers(numbers), data_type.size(), Some(numbers.stored(given.unwrap_or(numbers.netcdf_fill()))))
        }
    };
    // Records of one cell with nothing between them are an ordinary vector.
    let record_stride = (variable.is_record_var && records.stride != cell_bytes as u64).then_some(records.stride);
    let bytes = whole.part(variable.data_offset.min(whole.len())..whole.len())?;
    let layout = Layout::slabs(&shape, cell_bytes, Some(bytes), record_stride, fill)?;
    let names: Vec<_> = dimensions.iter().map(|dimension| Some(dimension.name.clone())).collect();
    let variable = Variable {
        path: variable.name.clone(),
        name: variable.name.clone(),
        shape,
        dimension_names: (!names.is_empty()).then_some(names),
        attributes,
        ..Variable::default()
    };
    Ok(Array { variable, cells, layout: Ok(Arc::new(layout)) })
}

/// `None` for characters, the only other type of these formats.
fn data_type(netcdf_type: &NcType) -> Option<DataType> {
    Some(match netcdf_type {
        NcType::Byte => DataType::Int8,
        NcType::Short => DataType::Int16,
        NcType::Int => DataType::Int32,
        NcType::Int64 => DataType::Int64,
        NcType::UByte => DataType::UInt8,
        NcType::UShort => DataType::UInt16,
        NcType::UInt => DataType::UInt32,
        NcType::UInt64 => DataType::UInt64,
        NcType::Float => DataType::Float32,
        NcType::Double => DataType::Float64,
        _ => return None,
    })
}

fn attributes(attributes: &[NcAttribute]) -> Map<String, Value> {
    fn integers<T: Copy + Into<Value>>(values: &[T]) -> Vec<Value> {
        values.iter().map(|&value| value.into()).collect()
    }
    let values = |value: &NcAttrValue| match value {
        NcAttrValue::Chars(text) => vec![Value::String(text.replace('\0', ""))],
        NcAttrValue::Bytes(values) => integers(values),
        NcAttrValue::Shorts(values) => integers(values),
        NcAttrValue::Ints(values) => integers(values),
        NcAttrValue::Int64s(values) => integers(values),
        NcAttrValue::UBytes(values) => integers(values),
        NcAttrValue::UShorts(values) => integers(values),
        NcAttrValue::UInts(values) => integers(values),
        NcAttrValue::UInt64s(values) => integers(values),
        NcAttrValue::Floats(values) => values.iter().map(|&value| json::float(value.into())).collect(),
        NcAttrValue::Doubles(values) => values.iter().map(|&value| json::float(value)).collect(),
        NcAttrValue::Strings(_) | NcAttrValue::UserDefined { .. } => Vec::new(),
    };
    attributes.iter().map(|attribute| (attribute.name.clone(), one_or_many(values(&attribute.value)))).collect()
}
