//! Saying where a domain is in the values of its group's coordinates.

use std::sync::Arc;

use super::{ArrayReport, CoordinateRange};
use crate::buffer::Buffer;
use crate::element::{Class, DataType, Scalar};
use crate::error::Result;
use crate::ops::job::Job;
use crate::store::{Store, join, split};
use crate::zarr::codec::Scratch;
use crate::zarr::{ChunkReader, Hierarchy, Node, ZarrArray, json};

/// A coordinate that cannot be read only costs its label. If it was asked for, its own scan reports the cause.
pub(super) fn label(job: &Job<'_>, store: &Arc<dyn Store>, hierarchy: &Hierarchy, reports: &mut [ArrayReport]) {
    for report in reports.iter_mut().filter(|report| !report.path.is_empty() && !report.is_coordinate) {
        let (Some(domain), Some(names)) = (&report.domain, &report.dimension_names) else { continue };
        let ranges = itertools::izip!(names, domain.ranges(), &report.shape).filter_map(|(name, range, &length)| {
            let path = join(
                split(&report.path).0,
                name.as_ref().filter(|name| !name.contains(['/', '\\']) && !name.starts_with('.'))?,
            );
            let known = hierarchy
                .arrays
                .binary_search_by(|node| node.path.cmp(&path))
                .ok()
                .map(|at| hierarchy.arrays[at].clone());
            let node = known
                .or_else(|| Node::read(&**store, &path).ok()?)
                .filter(|node| node.is_array && node.is_coordinate())?;
            let array = ZarrArray::open(store, &node).ok().filter(|array| array.shape() == [length])?;
            let text = |name: &str| node.attributes.get(name)?.as_str().map(str::to_owned);
            Some(CoordinateRange {
                dimension: node.name.clone(),
                first: value_at(job, &array, range.start).ok()?,
                last: value_at(job, &array, range.end - 1).ok()?,
                units: time_units(&array).or_else(|| text("units")),
                calendar: text("calendar"),
                // The last digits of an unpacked value are noise.
                data_type: if array.data_type.class() == Class::Float { array.data_type } else { DataType::Float32 },
            })
        });
        report.domain_coordinates = ranges.collect();
    }
}

fn value_at(job: &Job<'_>, array: &ZarrArray, position: u64) -> Result<Scalar> {
    let (mut encoded, mut scratch, size) = (Buffer::default(), Scratch::default(), array.data_type.size());
    let decoded = ChunkReader::on_demand(array).read(
        array.chunks.axes()[0].chunk_at(position),
        &mut encoded,
        &mut scratch,
        &job.meter,
    )?;
    let bits = decoded.map(|chunk| {
        DataType::bits_in(&chunk.bytes[(position - chunk.region.ranges()[0].start) as usize * size..][..size])
    });
    let stored = Scalar::from_bits(bits.unwrap_or(array.background()), array.masking().data_type);
    Ok(
        match ["scale_factor", "add_offset"]
            .map(|name| array.node.attributes.get(name).and_then(json::number).map(Scalar::as_f64))
        {
            [None, None] => stored,
            [scale, offset] => Scalar::Float(stored.as_f64() * scale.unwrap_or(1.0) + offset.unwrap_or(0.0)),
        },
    )
}

/// The unit of a NumPy time, in CF's words.
fn time_units(array: &ZarrArray) -> Option<String> {
    let numpy = Some(array.numpy_type()).filter(|_| array.data_type.class() == Class::Time)?;
    let unit = match numpy.split(['[', ']']).nth(1)? {
        "D" => "days",
        "h" => "hours",
        "m" => "minutes",
        "s" => "seconds",
        "ms" => "milliseconds",
        "us" => "microseconds",
        "ns" => "nanoseconds",
        other => other,
    };
    Some(if array.data_type == DataType::DateTime64 { format!("{unit} since 1970-01-01") } else { unit.to_owned() })
}
