//! Exact totals for each cell of a box of a reduction.
//!
//! A *plane* has one `i64` for each cell. A finite value is a whole *magnitude* times two to its *level*, and a *limb* is
//! 32 bits of that magnitude or of its square. A limb is added to the plane of the *band* that its level falls in, shifted
//! by where it lies in that band. So nothing is rounded, and values of similar size need only one plane.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::OnceLock;

use super::{Class, Judge};

/// A plane takes two to so many values for a cell, at most, before it carries into the next.
const MOST_HEADROOM: u32 = 20;

/// What a plane holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Term {
    /// The finite valid cells. A scheme goes without it where every cell is one.
    Count,
    /// All cells that are not absent.
    Seen,
    /// The greatest sort key, less two to the 63.
    Greatest,
    /// The same of the inverted keys.
    Least,
    /// Of the values, or with a power of 2 of their squares.
    Sum { power: u32, band: i32 },
}

impl Term {
    pub fn is_maximum(self) -> bool {
        matches!(self, Self::Greatest | Self::Least)
    }

    /// What a plane holds before any cell.
    pub fn start(self) -> i64 {
        if self.is_maximum() { i64::MIN } else { 0 }
    }
}

/// The low or the high half of the product of two words of a magnitude.
#[derive(Clone, Copy)]
pub(crate) struct Limb {
    /// 0 for the low word, and 1 for the high one.
    pub first: usize,
    /// `None` stands for a factor of one.
    pub second: Option<usize>,
    pub half: u32,
    /// Where its lowest bit lies in the magnitude or the square.
    pub offset: i32,
}

/// One limb of all values whose level puts it in one band.
#[derive(Clone, Copy)]
pub(crate) struct Addition {
    pub power: u32,
    pub band: i32,
    pub limb: Limb,
    /// A limb is shifted by the power times its value's level plus this, and is left out unless that is under `span`.
    pub bias: i32,
    pub span: u32,
}

/// Which planes a reduction needs, and where their bands lie.
pub(crate) struct Scheme {
    pub judge: Judge,
    /// Those that are no sums.
    pub terms: Vec<Term>,
    /// 0 without sums, 1 for those of the values, and 2 for those of their squares too.
    pub powers: u32,
    headroom: u32,
    /// The highest level among the first values. No result depends on it, only the number of planes.
    top: OnceLock<i32>,
}

impl Scheme {
    /// `most_cells` go to one cell of the reduction.
    pub fn new(judge: Judge, terms: Vec<Term>, powers: u32, most_cells: u64) -> Self {
        let headroom = most_cells.max(1).next_power_of_two().ilog2().min(MOST_HEADROOM);
        Self { judge, terms, powers, headroom, top: OnceLock::new() }
    }

    /// How many values a plane takes for one cell.
    pub fn room(&self) -> u64 {
        1 << self.headroom
    }

    fn magnitude_bits(&self) -> u32 {
        let data_type = self.judge.data_type;
        data_type.float_form().map_or(8 * data_type.size() as u32, |form| form.mantissa_bits + 1)
    }

    fn limbs(&self, power: u32) -> &'static [Limb] {
        const fn limb(first: usize, second: Option<usize>, half: u32, offset: i32) -> Limb {
            Limb { first, second, half, offset }
        }
        const OF_VALUES: [Limb; 2] = [limb(0, None, 0, 0), limb(1, None, 0, 32)];
        // The product of the two words counts twice, which is a shift by one.
        const OF_SQUARES: [Limb; 6] = [
            limb(0, Some(0), 0, 0),
            limb(0, Some(0), 1, 32),
            limb(0, Some(1), 0, 33),
            limb(1, Some(1), 0, 64),
            limb(0, Some(1), 1, 65),
            limb(1, Some(1), 1, 96),
        ];
        match (power, self.magnitude_bits()) {
            (1, ..=32) => &OF_VALUES[..1],
            (1, _) => &OF_VALUES,
            (_, ..=16) => &OF_SQUARES[..1],
            (_, ..=32) => &OF_SQUARES[..2],
            _ => &OF_SQUARES,
        }
    }

    /// The levels in a band. Two limbs of each value still leave the sign's bit and one more.
    fn span(&self, power: u32) -> u32 {
        62 - (power * self.magnitude_bits()).min(32) - self.headroom
    }

    /// The lowest level of band 0. The first values lie near its top, with some room above them.
    fn anchor(&self, power: u32) -> i32 {
        if self.judge.data_type.class() != Class::Float {
            return 0;
        }
        let Some(top) = self.top.get() else { return 0 };
        let span = self.span(power) as i32;
        power as i32 * top + 1 + span / 6 - span
    }

    /// The power of two that is the unit of a plane of sums.
    pub fn exponent(&self, power: u32, band: i32) -> i32 {
        let least = self.judge.data_type.float_form().map_or(0, |form| form.least_exponent);
        power as i32 * least + self.anchor(power) + band * self.span(power) as i32
    }

    /// What sums up values whose levels lie in a range.
    #[inline]
    pub fn additions(&self, levels: RangeInclusive<i32>, additions: &mut Vec<Addition>) {
        self.top.get_or_init(|| *levels.end());
        additions.clear();
        for power in 1..=self.powers {
            let span = self.span(power);
            for &limb in self.limbs(power) {
                let from_anchor = limb.offset - self.anchor(power);
                let band_of = |level: i32| (power as i32 * level + from_anchor).div_euclid(span as i32);
                for band in band_of(*levels.start())..=band_of(*levels.end()) {
                    additions.push(Addition { power, band, limb, bias: from_anchor - band * span as i32, span });
                }
            }
        }
    }
}

impl Addition {
    pub fn term(&self) -> Term {
        Term::Sum { power: self.power, band: self.band }
    }
}

#[derive(Debug)]
pub(crate) struct Planes {
    pub cells: usize,
    /// One that has had nothing added is not here.
    pub all: BTreeMap<Term, Vec<i64>>,
    /// No cell has had more values since the last carry.
    pub taken: u64,
}

impl Planes {
    pub fn new(cells: usize) -> Self {
        Self { cells, all: BTreeMap::new(), taken: 0 }
    }

    pub fn bytes(&self) -> u64 {
        (self.all.len() * self.cells * size_of::<i64>()) as u64
    }

    /// Those of some of its cells, without the planes that have nothing for them.
    pub fn part(&self, cells: Range<usize>) -> Self {
        let mut part = Self::new(cells.len());
        for (&term, plane) in &self.all {
            if plane[cells.clone()].iter().any(|&total| total != term.start()) {
                part.all.insert(term, plane[cells.clone()].to_vec());
            }
        }
        part
    }

    pub fn plane(&mut self, term: Term) -> &mut [i64] {
        self.all.entry(term).or_insert_with(|| vec![term.start(); self.cells])
    }

    /// Before so many more values are added to a cell, which are fewer than the scheme's room. None has over `most` in all.
    pub fn make_room(&mut self, scheme: &Scheme, more: u64, most: u64) {
        self.taken = (self.taken + more).min(most);
        if self.taken > scheme.room() {
            self.carry(scheme);
            self.taken = 1 + more;
        }
    }

    /// Moves the high bits of each sum up a band, until none is more than one value could have made it.
    pub fn carry(&mut self, scheme: &Scheme) {
        let most = 1 << (62 - scheme.headroom);
        let mut next = Term::Sum { power: 1, band: i32::MIN };
        while let Some((&Term::Sum { power, band }, plane)) = self.all.range_mut(next..).next() {
            next = Term::Sum { power, band: band + 1 };
            if plane.iter().all(|sum| sum.abs() <= most) {
                continue;
            }
            let unit = 1 << scheme.span(power);
            let mut carries = Vec::with_capacity(plane.len());
            for sum in plane {
                carries.push(*sum / unit);
                *sum %= unit;
            }
            for (sum, carry) in self.plane(next).iter_mut().zip(carries) {
                *sum += carry;
            }
        }
        self.taken = self.taken.min(1);
    }
}
