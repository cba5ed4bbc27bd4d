//! The header of a netCDF-3 file. Only parsing it shows how long it is.

use serde_json::{Map, Value};

use crate::buffer::Buffer;
use crate::element::DataType;
use crate::error::{Result, bail, error};
use crate::format::file::{Numbers, one_or_many};
use crate::limits;
use crate::store::{Access, Span, SpanReader};

/// netCDF's own limit is 256. A dimension's name is copied for each use, so a long one could take any memory.
const LONGEST_NAME: u64 = 1024;

/// The tags that open the header's lists.
const DIMENSIONS: u64 = 10;
const VARIABLES: u64 = 11;
const ATTRIBUTES: u64 = 12;

pub(super) struct Header {
    /// `None` where the writer left it open.
    pub records: Option<u64>,
    pub dimensions: Vec<Dimension>,
    pub attributes: Map<String, Value>,
    pub variables: Vec<Member>,
}

pub(super) struct Dimension {
    pub name: String,
    /// `None` for the unlimited one.
    pub length: Option<u64>,
}

pub(super) struct Member {
    pub name: String,
    /// Positions in the header's list.
    pub dimensions: Vec<usize>,
    pub attributes: Map<String, Value>,
    /// `None` for characters.
    pub numbers: Option<Numbers>,
    /// Where its cells start in the file.
    pub offset: u64,
}

/// The bytes in a count and in an offset, if these four are netCDF's signature.
pub(super) fn widths_of(signature: &[u8]) -> Option<[u64; 2]> {
    match signature {
        b"CDF\x01" => Some([4, 4]),
        b"CDF\x02" => Some([4, 8]),
        b"CDF\x05" => Some([8, 8]),
        _ => None,
    }
}

pub(super) fn cell_bytes(numbers: Option<Numbers>) -> usize {
    numbers.map_or(1, |numbers| numbers.data_type.size())
}

pub(super) fn read(file: &Span, access: Access) -> Result<Header> {
    let mut buffer = Buffer::default();
    let mut parser = Parser { reader: SpanReader::new(file.clone(), access, &mut buffer), position: 0, widths: [0; 2] };
    parser.widths = widths_of(parser.bytes(4)?).ok_or_else(|| error!(Damaged, "the netCDF signature is missing"))?;
    let open_count = u64::MAX >> (64 - 8 * parser.widths[0]);
    let records = Some(parser.count()?).filter(|&count| count != open_count);
    let dimensions = parser.list(DIMENSIONS, Parser::dimension)?;
    let attributes = parser.attributes()?;
    let variables = parser.list(VARIABLES, |parser| parser.variable(dimensions.len()))?;
    Ok(Header { records, dimensions, attributes, variables })
}

struct Parser<'a> {
    reader: SpanReader<'a>,
    position: u64,
    widths: [u64; 2],
}

impl Parser<'_> {
    /// Also passes over their padding.
    fn bytes(&mut self, length: u64) -> Result<&[u8]> {
        let start = self.position;
        if start.saturating_add(length) > self.reader.len() {
            bail!(Damaged, "the netCDF header is unreadable: it is cut short at byte {}", self.reader.len());
        }
        self.position = limits::NETCDF3_HEADER_BYTES.check(start + length.next_multiple_of(4))?;
        Ok(&self.reader.onward(start, length)?[..length as usize])
    }

    fn number(&mut self, width: u64) -> Result<u64> {
        Ok(self.bytes(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn count(&mut self) -> Result<u64> {
        self.number(self.widths[0])
    }

    fn list<T>(&mut self, tag: u64, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let found = self.number(4)?;
        let count = self.count()?;
        if found != tag && (found != 0 || count != 0) {
            bail!(Damaged, "the netCDF header is unreadable: a list has the tag {found}, not {tag}");
        }
        (0..count).map(|_| item(self)).collect()
    }

    /// Some writers count a closing zero byte, and SciPy writes Latin-1.
    fn name(&mut self) -> Result<String> {
        let length = self.count()?;
        if length > LONGEST_NAME {
            bail!(Damaged, "the netCDF header is unreadable: a name is longer than netCDF allows");
        }
        let name = self.bytes(length)?.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(str::from_utf8(name).map_or_else(|_| name.iter().copied().map(char::from).collect(), str::to_owned))
    }

    /// `None` for characters.
    fn cell_type(&mut self) -> Result<Option<Numbers>> {
        let data_type = match self.number(4)? {
            1 => DataType::Int8,
            2 => return Ok(None),
            3 => DataType::Int16,
            4 => DataType::Int32,
            5 => DataType::Float32,
            6 => DataType::Float64,
            7 => DataType::UInt8,
            8 => DataType::UInt16,
            9 => DataType::UInt32,
            10 => DataType::Int64,
            11 => DataType::UInt64,
            other => bail!(Damaged, "the netCDF header is unreadable: there is no type {other}"),
        };
        Ok(Some(Numbers { data_type, big_endian: true }))
    }

    fn dimension(&mut self) -> Result<Dimension> {
        Ok(Dimension { name: self.name()?, length: Some(self.count()?).filter(|&length| length > 0) })
    }

    fn attributes(&mut self) -> Result<Map<String, Value>> {
        Ok(self.list(ATTRIBUTES, Self::attribute)?.into_iter().collect())
    }

    fn attribute(&mut self) -> Result<(String, Value)> {
        let name = self.name()?;
        let numbers = self.cell_type()?;
        let length = self.count()?.saturating_mul(cell_bytes(numbers) as u64);
        let stored = self.bytes(length)?;
        let value = match numbers {
            None => String::from_utf8_lossy(stored).replace('\0', "").into(),
            Some(numbers) => {
                let cells = stored.chunks_exact(numbers.data_type.size());
                one_or_many(cells.map(|cell| numbers.to_json(cell, false)).collect())
            }
        };
        Ok((name, value))
    }

    fn variable(&mut self, known_dimensions: usize) -> Result<Member> {
        let name = self.name()?;
        let mut dimensions = Vec::new();
        for _ in 0..limits::RANK.check(self.count()?)? {
            let position = self.count()? as usize;
            if position >= known_dimensions {
                bail!(Damaged, "the netCDF header is unreadable: there is no dimension {position} for {name}");
            }
            dimensions.push(position);
        }
        let attributes = self.attributes()?;
        let numbers = self.cell_type()?;
        // Its size, which follows from its shape and is wrong past 4 GiB.
        self.count()?;
        Ok(Member { name, dimensions, attributes, numbers, offset: self.number(self.widths[1])? })
    }
}
