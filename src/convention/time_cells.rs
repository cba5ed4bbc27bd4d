//! How the cells of one array count time, and saying the same time in the cells of another.

use super::timestamp::{MICROSECOND, MILLISECOND, SECOND};
use super::{Clock, Instant, Packing, Variable};
use crate::element::{Bits, Class, DataType, EmptyRule, Judge, Masking, Scalar};
use crate::error::{Result, error};

#[derive(Clone)]
pub(crate) struct TimeCells {
    pub clock: Clock,
    judge: Judge,
    packing: Option<Packing>,
    /// What stands for a missing time, if anything does.
    marker: Option<Bits>,
    rounding: Rounding,
}

/// How a float becomes an instant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// To the microsecond, as in cftime.
    Microsecond,
    /// To the second or the millisecond, if its type cannot tell it from that.
    Likely,
    /// Also to the second, millisecond or microsecond that is negligible beside a step of this many nanoseconds.
    ForStep(i128),
}

impl Rounding {
    pub fn instant(self, clock: Clock, value: Scalar, data_type: DataType) -> Option<Instant> {
        match (self, value) {
            (Self::Likely, _) => clock.likely_instant(value, data_type),
            (Self::ForStep(step), Scalar::Float(_)) => {
                let unit = [SECOND, MILLISECOND, MICROSECOND].into_iter().find(|unit| 60 * unit <= step).unwrap_or(1);
                Some((clock.likely_instant(value, data_type)? + unit / 2).div_euclid(unit) * unit)
            }
            _ => clock.instant(value),
        }
    }
}

impl TimeCells {
    /// In a coordinate or its bounds, a zero that is only the fill value is a time like any other.
    pub fn new(clock: Clock, variable: &Variable, masking: &Masking, is_axis: bool) -> Result<Self> {
        let mut masking = masking.clone();
        if is_axis && !variable.cf_markers(masking.data_type).contains(&0) {
            masking.masked.retain(|&bits| bits != 0);
        }
        masking.masked.extend(masking.data_type.netcdf_marker().filter(|&bits| masking.named_fill == Some(bits)));
        let nan = Scalar::Float(f64::NAN).to_bits(masking.data_type);
        let marker = masking.masked.first().copied().or(nan).or(masking.bits(Scalar::NaT));
        let judge = masking.judge(EmptyRule::Cf)?;
        Ok(Self { clock, judge, packing: variable.packing(), marker, rounding: Rounding::Microsecond })
    }

    pub fn with_rounding(&self, rounding: Rounding) -> Self {
        Self { rounding, ..self.clone() }
    }

    pub fn with_clock(&self, clock: Clock) -> Self {
        Self { clock, ..self.clone() }
    }

    pub fn data_type(&self) -> DataType {
        self.judge.data_type
    }

    pub fn is_packed(&self) -> bool {
        self.packing.is_some()
    }

    /// Whether the same bits are the same time in both.
    pub fn counts_like(&self, other: &Self) -> bool {
        self.data_type() == other.data_type() && self.packing == other.packing && self.clock.counts_like(&other.clock)
    }

    /// `None` for a missing cell.
    pub fn instant(&self, bits: Bits) -> Result<Option<Instant>> {
        if !self.judge.is_valid(bits) {
            return Ok(None);
        }
        let stored = self.judge.value(bits);
        let value = self.packing.map_or(stored, |packing| packing.unpack(stored));
        let value_type = if self.is_packed() { DataType::Float64 } else { self.data_type() };
        let instant = self.rounding.instant(self.clock, value, value_type);
        instant.map(Some).ok_or_else(|| error!(Refused, "{value} is no time in its units"))
    }

    /// The cell that reads as this very instant.
    pub fn cell_for(&self, instant: Instant) -> Option<Bits> {
        let bits = match self.packing {
            Some(packing) => packing.pack(self.clock.count_at(instant)?, self.data_type())?,
            None if self.data_type().class() == Class::Float => {
                Scalar::Float(self.clock.count_at(instant)?).to_bits(self.data_type())?
            }
            None => self.clock.exact_value(instant, self.data_type())?.to_bits(self.data_type())?,
        };
        (self.instant(bits).ok()? == Some(instant)).then_some(bits)
    }

    /// One of its cells as `target` says it, if that can.
    pub fn restate(&self, bits: Bits, target: &Self) -> Result<Option<Bits>> {
        let is_valid_there = target.judge.is_valid(bits);
        Ok(match self.instant(bits)? {
            // An instant is rounded, so what needs no change is left.
            Some(_) if self.counts_like(target) => is_valid_there.then_some(bits),
            Some(instant) => target.cell_for(instant),
            None if self.data_type() == target.data_type() && !is_valid_there => Some(bits),
            None => target.marker,
        })
    }
}
