//! A last step of decoding, from the cells that are stored to those that a view gives.

use super::{Bits, Class, DataType, Scalar};
use crate::error::{Result, error};
use crate::geometry::Strided;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Conversion {
    /// What the stored cells read as.
    pub from: DataType,
    pub to: DataType,
    /// The stored cells that become `missing`.
    pub markers: Vec<Bits>,
    pub missing: Bits,
    pub others: Values,
    /// For a chunk that overhangs its array, where the array's cells are. Only those are refused.
    pub own_cells: Option<Strided>,
}

/// What becomes of the cells that are no markers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Values {
    /// They become float32 or float64, by way of float64.
    Scaled { scale: f64, offset: f64 },
    /// The same, but none may be rounded.
    Exact,
    /// They keep their bits, and none may be one of these.
    Kept { forbidden: Vec<Forbidden> },
}

/// A cell that cannot be converted, and the error that it gives.
#[derive(Clone, Debug)]
pub(crate) struct Forbidden {
    pub cell: Bits,
    pub error: crate::Error,
}

impl PartialEq for Forbidden {
    fn eq(&self, other: &Self) -> bool {
        self.cell == other.cell
    }
}

fn cell_of<const N: usize>(bits: Bits) -> [u8; N] {
    std::array::from_fn(|byte| bits.to_le_bytes()[byte])
}

impl Conversion {
    pub fn new([from, to]: [DataType; 2], markers: Vec<Bits>, missing: Bits, others: Values) -> Self {
        Self { from, to, markers, missing, others, own_cells: None }
    }

    pub fn of_cell(&self, cell: Bits) -> Result<Bits> {
        let mut converted = vec![0; self.to.size()];
        self.apply(&self.from.bytes_of(cell), &mut converted)?;
        Ok(DataType::bits_in(&converted))
    }

    /// `target` has room for as many cells.
    pub fn apply(&self, cells: &[u8], target: &mut [u8]) -> Result<()> {
        match self.from {
            DataType::Int16 => self.apply_as(cells, target, |cell| i16::from_le_bytes(cell).into()),
            DataType::UInt16 => self.apply_as(cells, target, |cell| u16::from_le_bytes(cell).into()),
            DataType::Int32 => self.apply_as(cells, target, |cell| i32::from_le_bytes(cell).into()),
            DataType::UInt8 => self.apply_as(cells, target, |cell| u8::from_le_bytes(cell).into()),
            DataType::Float32 => self.apply_as(cells, target, |cell| f32::from_le_bytes(cell).into()),
            DataType::Float64 => self.apply_as(cells, target, f64::from_le_bytes),
            rare => match rare.size() {
                1 => self.apply_as::<1>(cells, target, |cell| self.value(&cell).as_f64()),
                2 => self.apply_as::<2>(cells, target, |cell| self.value(&cell).as_f64()),
                4 => self.apply_as::<4>(cells, target, |cell| self.value(&cell).as_f64()),
                8 => self.apply_as::<8>(cells, target, |cell| self.value(&cell).as_f64()),
                _ => self.apply_as::<16>(cells, target, |cell| self.value(&cell).as_f64()),
            },
        }
    }

    fn value(&self, cell: &[u8]) -> Scalar {
        Scalar::from_bits(DataType::bits_in(cell), self.from)
    }

    fn apply_as<const N: usize>(&self, cells: &[u8], target: &mut [u8], number: impl Fn([u8; N]) -> f64) -> Result<()> {
        let cells = cells.as_chunks::<N>().0;
        match &self.others {
            Values::Scaled { scale, offset } => self.write_floats(cells, target, |cell| number(cell) * scale + offset),
            Values::Exact => {
                self.require_exact(cells)?;
                self.write_floats(cells, target, number);
            }
            Values::Kept { forbidden } => {
                if let Some(found) = forbidden.iter().find(|forbidden| self.holds(cells, cell_of(forbidden.cell))) {
                    return Err(found.error.clone());
                }
                self.write(cells, target, |cell| cell);
            }
        }
        Ok(())
    }

    pub fn may_refuse(&self) -> bool {
        match &self.others {
            Values::Scaled { .. } => false,
            Values::Exact => self.from.size() == 8 && self.from.class() != Class::Float,
            Values::Kept { forbidden } => !forbidden.is_empty(),
        }
    }

    fn holds<const N: usize>(&self, cells: &[[u8; N]], wanted: [u8; N]) -> bool {
        // It does not stop at the first, so that it is vectorised.
        let is_anywhere = cells.iter().fold(false, |found, &cell| found | (cell == wanted));
        is_anywhere && self.own_cells.as_ref().is_none_or(|own| own.offsets().any(|offset| cells[offset] == wanted))
    }

    /// Only integers of 64 bits can be too long for the float that was chosen for them.
    fn require_exact<const N: usize>(&self, cells: &[[u8; N]]) -> Result<()> {
        if !self.may_refuse() {
            return Ok(());
        }
        let all = Strided::dense(&[cells.len() as u64]);
        for cell in self.own_cells.as_ref().unwrap_or(&all).offsets().map(|offset| &cells[offset]) {
            if let Scalar::Int(whole) = self.value(cell)
                && !self.markers.contains(&DataType::bits_in(cell))
                && whole as f64 as i128 != whole
            {
                return Err(error!(Refused, "no float holds its value {whole} exactly, so it cannot be unpacked"));
            }
        }
        Ok(())
    }

    fn write_floats<const N: usize>(&self, cells: &[[u8; N]], target: &mut [u8], value: impl Fn([u8; N]) -> f64) {
        if self.to == DataType::Float32 {
            self.write(cells, target, |cell| (value(cell) as f32).to_le_bytes());
        } else {
            self.write(cells, target, |cell| value(cell).to_le_bytes());
        }
    }

    /// A pass for the values and one for each marker, since only such plain loops are vectorised.
    fn write<const N: usize, const M: usize>(
        &self,
        cells: &[[u8; N]],
        target: &mut [u8],
        value: impl Fn([u8; N]) -> [u8; M],
    ) {
        let target = target.as_chunks_mut::<M>().0;
        for (place, &cell) in target.iter_mut().zip(cells) {
            *place = value(cell);
        }
        let missing = cell_of::<M>(self.missing);
        for &marker in &self.markers {
            let marker = cell_of::<N>(marker);
            for (place, &cell) in target.iter_mut().zip(cells) {
                *place = if cell == marker { missing } else { *place };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_is_never_rounded() {
        let missing = f64::NAN.to_bits().into();
        let marker = DataType::Int64.netcdf_marker().unwrap();
        let conversion = Conversion::new([DataType::Int64, DataType::Float64], vec![marker], missing, Values::Exact);
        assert_eq!(conversion.of_cell(1 << 53).unwrap(), 2f64.powi(53).to_bits().into());
        assert_eq!(conversion.of_cell(marker).unwrap(), missing);
        assert!(conversion.of_cell((1 << 53) + 1).unwrap_err().cause().contains("9007199254740993"));
    }

    #[test]
    fn a_marker_is_replaced_unless_a_cell_has_its_new_bits_already() {
        let others = Values::Kept { forbidden: vec![Forbidden { cell: 9, error: error!(Refused, "taken") }] };
        let conversion = Conversion::new([DataType::UInt8; 2], vec![7], 9, others);
        let mut target = [0; 3];
        conversion.apply(&[1, 7, 3], &mut target).unwrap();
        assert_eq!(target, [1, 9, 3]);
        assert_eq!(conversion.apply(&[1, 7, 9], &mut target).unwrap_err().cause(), "taken");
        let overhanging = Conversion { own_cells: Some(Strided::dense(&[2])), ..conversion };
        assert!(overhanging.apply(&[1, 7, 9], &mut target).is_ok());
    }
}
