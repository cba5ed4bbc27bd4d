//! What a block has gathered so far.

use super::stash::{Claim, Stash, Stashed};
use crate::buffer::Buffer;
use crate::cpu;
use crate::element::{Planes, Scheme, Term};
use crate::error::Result;
use crate::geometry::{Groups, Region, Strided, Transfer, slabs};
use crate::source::Decoded;

pub(super) struct Block {
    /// How many pieces are yet to come.
    pub waiting: u64,
    /// `None` until the first, so that a block that has not begun takes little.
    pub gathered: Option<Box<Gathered>>,
}

impl Block {
    pub fn new(waiting: u64) -> Self {
        Self { waiting, gathered: None }
    }
}

/// Cells of the input that have not been added yet, in C order.
pub(super) struct StashedPiece {
    pub region: Region,
    pub bytes: Stashed,
}

pub(super) struct Gathered {
    pub planes: Planes,
    claim: Claim,
    /// Its planes, once memory has run short. Later pieces are then stashed, since those take less than planes.
    parked: Option<Vec<(Term, Stashed)>>,
    pub pieces: Vec<StashedPiece>,
    /// In place of all these, the first cell of each group.
    pub firsts: Vec<u8>,
}

/// Adding to the planes of one block.
pub(super) struct Adder<'a> {
    pub scheme: &'a Scheme,
    pub groups: &'a Groups,
    pub block: &'a Region,
}

impl Adder<'_> {
    /// Parts of a piece that each fit the room of a plane, with the most cells that each gives to one.
    pub fn portions(&self, piece: &Region) -> Vec<(Region, u64)> {
        let own = self.groups.part_for(piece, self.block);
        if self.groups.largest() <= self.scheme.room() {
            let most = self.groups.most_from(&own.shape());
            return vec![(own, most)];
        }
        let each = |slab: Region| (slab.shifted(&own.start()), self.groups.most_from(&slab.shape()));
        slabs(&own.shape(), self.scheme.room() / 2).map(each).collect()
    }

    pub fn add_cells(&self, planes: &mut Planes, decoded: &Decoded<'_>) {
        for (portion, most) in self.portions(&decoded.region) {
            planes.make_room(self.scheme, most, self.groups.largest());
            let folds = self.groups.folds(&portion, &decoded.window(&portion), self.block);
            cpu::fold(&decoded.bytes, &folds, self.scheme, planes);
        }
    }

    /// `folds` take up to `factor` cells of `source` to one.
    pub fn add_planes(&self, planes: &mut Planes, source: &mut Planes, folds: &[Transfer], factor: u64) {
        if self.groups.largest() > self.scheme.room() && source.taken * factor >= self.scheme.room() {
            source.carry(self.scheme);
        }
        planes.make_room(self.scheme, source.taken * factor, self.groups.largest());
        cpu::fold_planes(source, folds, planes);
    }

    /// The same for planes of the same block.
    pub fn merge(&self, planes: &mut Planes, mut source: Planes) {
        if planes.all.is_empty() {
            *planes = source;
            return;
        }
        let all = Strided::dense(&[source.cells as u64]);
        self.add_planes(planes, &mut source, &[Transfer::between(&all, &all)], 1);
    }
}

impl Gathered {
    pub fn new(block: &Region, stash: &Stash<'_>) -> Self {
        let planes = Planes::new(block.cells() as usize);
        Self { planes, claim: stash.claim(), parked: None, pieces: Vec::new(), firsts: Vec::new() }
    }

    pub fn is_parked(&self) -> bool {
        self.parked.is_some()
    }

    /// Counts its planes against the memory, and moves them to a file if they do not fit.
    pub fn settle(&mut self, stash: &Stash<'_>) -> Result<()> {
        if self.claim.resize(self.planes.bytes()) && !self.is_parked() {
            return Ok(());
        }
        let parked = self.parked.get_or_insert_default();
        for (term, plane) in std::mem::take(&mut self.planes.all) {
            parked.push((term, stash.put_in_file(bytemuck::cast_slice(&plane))?));
        }
        self.claim.resize(0);
        Ok(())
    }

    /// Brings back what was parked, and adds the stashed pieces.
    pub fn catch_up(&mut self, adder: &Adder<'_>, buffer: &mut Buffer) -> Result<()> {
        for (term, plane) in self.parked.take().unwrap_or_default() {
            let mut planes = Planes { taken: adder.scheme.room(), ..Planes::new(self.planes.cells) };
            planes.all.insert(term, bytemuck::pod_collect_to_vec(plane.all(buffer)?));
            adder.merge(&mut self.planes, planes);
        }
        for StashedPiece { region, bytes } in &self.pieces {
            let cells = Strided::dense(&region.shape());
            adder.add_cells(
                &mut self.planes,
                &Decoded { bytes: bytes.all(buffer)?.into(), region: region.clone(), cells },
            );
        }
        Ok(())
    }
}
