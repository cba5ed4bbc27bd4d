//! The digests of arrays of text, bytes and records. The words of a cell are its bytes, with text in UTF-8.

use itertools::Itertools;
use parking_lot::Mutex;

use super::report::Digested;
use crate::element::{Digest, keys};
use crate::engine::job::{Job, side_by_side};
use crate::error::Result;
use crate::geometry::Region;
use crate::limits;
use crate::source::text::{TextKind, TextSource};

pub(super) fn digest(job: &Job<'_>, text: &dyn TextSource, region: Region, axis: Option<usize>) -> Result<Digested> {
    let description = text.description();
    limits::TEXT_CELLS.check(region.cells())?;
    job.require_room(description.working_bytes())?;
    let grid = &description.pieces;
    let pieces = grid.touching(&region).indices().filter_map(|index| grid.region(&index).intersection(&region));
    let pieces = pieces.collect_vec();

    let digests = Mutex::new(vec![Digest::ZERO; axis.map_or(1, |axis| region.shape()[axis] as usize)]);
    let add_piece = |piece: &Region| {
        job.proceed()?;
        let places = piece.relative_to(&region.start());
        let terms = terms(text, piece, &places, axis)?;
        let mut digests = digests.lock();
        for (index, term) in places.indices().zip(terms) {
            digests[axis.map_or(0, |axis| index[axis] as usize)] += term;
        }
        Ok(())
    };
    let workers = job.workers_for([description.access], description.working_bytes());
    job.on_workers(workers, || side_by_side(&pieces, add_piece))?;

    // Formats differ in how they tell text from bytes, and in how wide they make a cell.
    let type_name = if matches!(description.kind, TextKind::Record(_)) { "record" } else { "text" };
    Ok(Digested { type_name: type_name.into(), region, axis, digests: digests.into_inner() })
}

/// What each cell of a piece adds, in C order. `places` are its indices as the keys count them.
fn terms(text: &dyn TextSource, piece: &Region, places: &Region, steps: Option<usize>) -> Result<Vec<Digest>> {
    let rank = places.ranges().len();
    let keyed = (0..rank).filter(|&axis| Some(axis) != steps);
    let axes = keyed.map(|axis| (axis, keys(axis, places.ranges()[axis].clone()))).collect_vec();
    let mut word_keys = Vec::new();
    let mut terms = Vec::new();
    for (index, cell) in Region::whole(&piece.shape()).indices().zip(text.read(piece)?.cells()) {
        let bytes = text.description().kind.as_utf8(cell);
        if bytes.len() > word_keys.len() {
            word_keys.extend(keys(rank, word_keys.len() as u64..bytes.len() as u64));
        }
        let words = bytes.iter().zip(&word_keys).map(|(&byte, &key)| Digest::of(u128::from(byte) + 1) * key);
        let place: Digest = axes.iter().map(|(axis, keys)| keys[index[*axis] as usize]).product();
        terms.push(words.sum::<Digest>() * place);
    }
    Ok(terms)
}
