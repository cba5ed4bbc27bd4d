//! netCDF-3: the classic format (CDF-1), and those with 64-bit offsets (CDF-2) and 64-bit data (CDF-5).

mod header;

use std::sync::Arc;

use header::{Header, Member, cell_bytes};

use super::Dataset;
use super::file::{Array, Cells, Contents, File, Layout};
use crate::convention::{Declaration, FillRole, Variable};
use crate::error::{Result, bail};
use crate::store::{Object, Span};

pub(crate) fn recognises(file: &Arc<dyn Object>) -> Result<bool> {
    let whole = Span::whole(file.clone());
    Ok(header::widths_of(&whole.part(0..whole.len().min(4))?.to_vec()?).is_some())
}

pub(crate) fn read(file: File, paths: &[String]) -> Result<Dataset> {
    let contents = read_contents(&file).map_err(|error| file.blame(error))?;
    Ok(contents.into_dataset(Arc::new(file), paths))
}

fn read_contents(file: &File) -> Result<Contents> {
    let whole = file.bytes();
    let header = header::read(&whole, file.opened.access)?;
    let records = Records::of(&header, whole.len());
    let mut contents = Contents::default();
    contents.add_group("", header.attributes.clone())?;
    for member in &header.variables {
        // One variable past the end shows that the file is cut short, so none is read.
        let array = describe(&header, member, &records, &whole).map_err(|error| error.during(&member.name))?;
        if let Err(error) = contents.add_array(array) {
            contents.add_error(&member.name, error);
        }
    }
    Ok(contents)
}

/// The bytes of one record of a variable, if it lies along the unlimited dimension.
fn record_bytes(header: &Header, member: &Member) -> Option<u64> {
    let mut lengths = member.dimensions.iter().map(|&position| header.dimensions[position].length);
    let is_record = lengths.next()?.is_none();
    is_record.then(|| lengths.flatten().fold(cell_bytes(member.numbers) as u64, u64::saturating_mul))
}

/// The part of the file where the variables along the unlimited dimension take turns.
struct Records {
    count: u64,
    stride: u64,
}

impl Records {
    fn of(header: &Header, file_bytes: u64) -> Self {
        let sizes: Vec<u64> = header.variables.iter().filter_map(|member| record_bytes(header, member)).collect();
        // A variable that has the records to itself is not padded.
        let padding = |size: u64| if sizes.len() > 1 { size.wrapping_neg() % 4 } else { 0 };
        let stride = sizes.iter().map(|&size| size.saturating_add(padding(size))).fold(0, u64::saturating_add);
        let first = header.variables.iter().find(|member| record_bytes(header, member).is_some());
        let count = match (header.records, first, sizes.last()) {
            (Some(count), ..) => count,
            (None, Some(first), Some(&last)) => (file_bytes + padding(last)).saturating_sub(first.offset) / stride,
            _ => 0,
        };
        Self { count, stride }
    }
}

fn describe(header: &Header, member: &Member, records: &Records, whole: &Span) -> Result<Array> {
    let dimensions: Vec<_> = member.dimensions.iter().map(|&position| &header.dimensions[position]).collect();
    if dimensions.iter().skip(1).any(|dimension| dimension.length.is_none()) {
        bail!(Damaged, "the unlimited dimension is not the first");
    }
    let names: Vec<_> = dimensions.iter().map(|dimension| Some(dimension.name.clone())).collect();
    let mut variable = Variable::from(Declaration {
        path: member.name.clone(),
        name: member.name.clone(),
        shape: dimensions.iter().map(|dimension| dimension.length.unwrap_or(records.count)).collect(),
        dimension_names: (!names.is_empty()).then_some(names),
        attributes: member.attributes.clone(),
        ..Declaration::default()
    });
    let mut fill = None;
    if let Some(numbers) = member.numbers {
        let given = variable.markers_in("_FillValue", numbers.data_type).first().copied();
        if given.or(numbers.data_type.netcdf_marker()).is_none() {
            variable.fill_role = FillRole::NoMarker;
        }
        fill = given.or(numbers.data_type.netcdf_fill()).map(|bits| numbers.stored(bits));
    }

    let cell_bytes = cell_bytes(member.numbers);
    // Records of one cell with nothing between them are an ordinary vector.
    let has_records = record_bytes(header, member).is_some() && records.stride != cell_bytes as u64;
    let bytes = whole.part(member.offset.min(whole.len())..whole.len())?;
    let layout = Layout::slabs(&variable.shape, cell_bytes, Some(bytes), has_records.then_some(records.stride), fill)?;
    let cells = member.numbers.map_or(Cells::FixedText { padding: 0, is_terminated: false }, Cells::Numbers);
    Ok(Array { variable, cells, layout: Ok(Arc::new(layout)) })
}
