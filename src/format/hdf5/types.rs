//! What HDF5's types are here.

use std::collections::BTreeMap;
use std::sync::Arc;

use hdf5_reader::io::Cursor;
use hdf5_reader::messages::datatype;
use hdf5_reader::{ByteOrder, Datatype, StringPadding, StringSize, VarLenKind};

use super::image::Reader;
use crate::element::{Class, DataType, Scalar};
use crate::error::{Result, bail};
use crate::format::file::{Cells, Numbers, unpadded};

/// The class of HDF5 2's own complex numbers, whose description is a header and that of a part.
const COMPLEX_CLASS: u8 = 11;

/// `None` for a type that is no number. Every number is taken to use all its bits in the usual way.
fn numbers(datatype: &Datatype) -> Option<Numbers> {
    let sized = |class: Class, size: u8, order: ByteOrder| {
        Some(Numbers { data_type: DataType::sized(class, size.into())?, big_endian: order == ByteOrder::BigEndian })
    };
    match datatype {
        &Datatype::FixedPoint { size, signed: true, byte_order } => sized(Class::Signed, size, byte_order),
        &Datatype::FixedPoint { size, byte_order, .. } | &Datatype::Bitfield { size, byte_order } => {
            sized(Class::Unsigned, size, byte_order)
        }
        &Datatype::FloatingPoint { size, byte_order } => sized(Class::Float, size, byte_order),
        Datatype::Enum { base, members } => {
            let has = |name: &str, value: u8| members.iter().any(|it| it.name == name && it.value == [value]);
            let is_bool = members.len() == 2 && has("FALSE", 0) && has("TRUE", 1);
            if is_bool { Some(Numbers { data_type: DataType::Bool, big_endian: false }) } else { numbers(base) }
        }
        Datatype::Compound { size, fields } => {
            let [real, imaginary] = &fields[..] else { return None };
            let is_pair = (real.name.as_str(), imaginary.name.as_str()) == ("r", "i")
                && (real.byte_offset, imaginary.byte_offset) == (0, size / 2)
                && real.datatype == imaginary.datatype;
            complex(numbers(&real.datatype)?).filter(|pair| is_pair && pair.data_type.size() == *size as usize)
        }
        _ => None,
    }
}

fn complex(part: Numbers) -> Option<Numbers> {
    let data_type = DataType::sized(Class::Complex, 2 * part.data_type.size())?;
    (data_type.part() == part.data_type).then_some(Numbers { data_type, ..part })
}

pub(super) fn padding_byte(padding: StringPadding) -> u8 {
    if padding == StringPadding::SpacePad { b' ' } else { 0 }
}

/// Holds a number to the places of its bits, which the parser drops from its `description`.
fn as_described(numbers: Numbers, description: &[u8]) -> Option<Numbers> {
    const VAX_ORDER: u8 = 0x40;
    let uses_all_bits = description.get(8..12) == Some(&[0, 0, 8 * numbers.data_type.part().size() as u8, 0][..]);
    let data_type = match description[0] & 0x0f {
        0 | 4 if uses_all_bits => numbers.data_type,
        // The place and the size of the exponent, then of the mantissa.
        1 if uses_all_bits && description[1] & VAX_ORDER == 0 => match description.get(12..16)? {
            [10, 5, 0, 10] => DataType::Float16,
            [7, 8, 0, 7] => DataType::BFloat16,
            [23, 8, 0, 23] => DataType::Float32,
            [52, 11, 0, 52] => DataType::Float64,
            _ => return None,
        },
        0 | 1 | 4 => return None,
        _ => numbers.data_type,
    };
    (data_type.size() == numbers.data_type.size()).then_some(Numbers { data_type, ..numbers })
}

/// The numbers of a type that was parsed from `description`, or `None` for any other type.
pub(super) fn described_numbers(datatype: &Datatype, description: &[u8]) -> Option<Numbers> {
    as_described(numbers(datatype)?, description)
}

/// The name of each value, if the type is an enum.
pub(super) fn labels(message: &[u8]) -> BTreeMap<i128, String> {
    let mut labels = BTreeMap::new();
    let datatype = datatype::parse(&mut Cursor::new(message), message.len()).map(|parsed| parsed.datatype);
    if let Ok(datatype @ Datatype::Enum { members, .. }) = &datatype
        && let Some(numbers) = numbers(datatype).filter(|numbers| numbers.data_type != DataType::Bool)
    {
        for member in members.iter().filter(|member| member.value.len() == numbers.data_type.size()) {
            if let Scalar::Int(value) = Scalar::from_bits(numbers.bits(&member.value), numbers.data_type) {
                labels.insert(value, member.name.clone());
            }
        }
    }
    labels
}

/// The cells that a dataset's type message describes, and the stored bytes of one.
pub(super) fn cells(reader: &Reader<'_>, message: &[u8]) -> Result<(Cells, usize)> {
    let mut start = Cursor::new(message);
    let is_complex = start.read_u32_le()? as u8 & 0x0f == COMPLEX_CLASS;
    let size = start.read_u32_le()? as usize;
    let description = if is_complex { &message[8..] } else { message };
    let datatype = datatype::parse(&mut Cursor::new(description), description.len())?.datatype;
    let number = described_numbers(&datatype, description);
    let cells = match (if is_complex { number.and_then(complex) } else { number }, &datatype) {
        (Some(number), _) => Cells::Numbers(number),
        (_, &Datatype::String { size: StringSize::Fixed(_), padding, .. }) => {
            Cells::FixedText { padding: padding_byte(padding), is_terminated: padding == StringPadding::NullTerminate }
        }
        (_, Datatype::VarLen { kind: VarLenKind::String, .. }) => {
            let image = reader.image.clone();
            Cells::Text(Arc::new(move |cells: &[u8], visit: &mut dyn FnMut(&[u8]) -> Result<()>| {
                image.run(|reader| cells.chunks(size).try_for_each(|cell| visit(unpadded(&reader.follow(cell, 1)?, 0))))
            }))
        }
        (_, Datatype::VarLen { .. }) => Cells::Other("vlen"),
        (_, Datatype::Compound { .. }) => Cells::Other("compound"),
        (_, Datatype::Array { .. }) => Cells::Other("array"),
        (_, Datatype::Opaque { .. }) => Cells::Other("opaque"),
        (_, Datatype::Reference { .. }) => Cells::Other("reference"),
        _ => Cells::Other("with an unusual width or layout of bits"),
    };
    if size == 0 || matches!(&cells, Cells::Numbers(number) if number.data_type.size() != size) {
        bail!(Damaged, "the type of the cells does not fit their size of {size} bytes");
    }
    Ok((cells, size))
}
