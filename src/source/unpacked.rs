//! An array's physical values, with NaN for its missing cells.

use std::cell::RefCell;
use std::sync::Arc;

use super::{Description, Listed, OpenObject, Source, StoredChunk, worked_out};
use crate::buffer::Buffer;
use crate::codec::{Chain, Scratch, Stages};
use crate::convention::{FillRole, MARKER_ATTRIBUTES, PACKING_ATTRIBUTES, Packing, VALID_ATTRIBUTES, Variable};
use crate::element::{Bits, Class, DataType, Scalar};
use crate::error::{Result, bail};
use crate::geometry::Region;
use crate::shared::{Pool, Shared};
use crate::store::Stamp;

thread_local! {
    /// A chunk as it is stored, and room to decode it. Fresh memory for each would cost more than unpacking does.
    static BUFFERS: RefCell<(Buffer, Scratch)> = RefCell::default();
}

/// It has its input's chunks and shards, and the same ones are absent.
pub(crate) struct Unpacked {
    description: Shared<Description>,
    input: Arc<dyn Source>,
    rule: Arc<Rule>,
}

/// From stored cells to physical ones.
struct Rule {
    stored: DataType,
    markers: Vec<Bits>,
    packing: Option<Packing>,
    /// float32 or float64.
    target: DataType,
}

impl Unpacked {
    /// `target` is float32 or float64.
    pub fn of(input: Arc<dyn Source>, target: DataType, pool: &Pool) -> Result<Arc<dyn Source>> {
        let masking = input.masking();
        if !matches!(masking.data_type.class(), Class::Signed | Class::Unsigned | Class::Float) {
            bail!(Unsupported, "cells of the type {} cannot be unpacked", input.type_name());
        }
        // What netCDF never wrote is missing too. Any other fill value that no attribute names is a value.
        let unwritten = input.data_type.netcdf_marker().filter(|marker| masking.automatic.contains(marker));
        let markers = masking.masked.iter().copied().chain(unwritten).collect();
        let rule = Rule { stored: masking.data_type, markers, packing: input.variable.packing(), target };

        let mut background = vec![0; target.size()];
        rule.apply(&input.data_type.bytes_of(input.absent_value()), &mut background);
        let fill = DataType::bits_in(&background);
        let mut variable = physical(&input.variable, masking.data_type);
        variable.fill_role = if target.is_nan(fill) { FillRole::Usual } else { FillRole::NoMarker };
        let bare = Chain::in_c_order(target, input.shape().len(), false, Stages::default());
        let description = Description {
            objects: input.objects.clone(),
            is_sharded: input.is_sharded,
            is_opened_whole: input.is_opened_whole,
            chain: Chain { order: input.chain.order.clone(), ..bare },
            input_bytes: input.working_bytes(),
            access: input.access,
            ..Description::plain(variable, target, Some(fill), input.chunks.clone())
        };
        Ok(Arc::new(Self { description: description.shared_in(pool), input, rule: Arc::new(rule) }))
    }

    fn unpacking(&self, stored: StoredChunk) -> StoredChunk {
        let input = self.input.clone();
        let rule = self.rule.clone();
        worked_out::chunk(&self.description, stored.number, move |target| {
            let chain = input.chain_of(&stored);
            let shape = input.stored_shape(stored.number);
            chain.check_length(stored.span.len(), &shape)?;
            // Taken out, since the input may be unpacked too.
            let (mut encoded, mut scratch) = BUFFERS.take();
            stored.span.read(0, encoded.reset(stored.span.len() as usize)?)?;
            rule.apply(chain.decode(&encoded, &shape, &mut scratch)?, target);
            BUFFERS.set((encoded, scratch));
            Ok(())
        })
    }
}

/// Without the attributes that speak of stored cells.
fn physical(variable: &Variable, stored: DataType) -> Variable {
    let mut physical = variable.clone();
    physical.is_remade = true;
    physical.labels.clear();
    // netCDF's rule: beside packed integers, a limit that is a float is physical already.
    let is_stored = |(_, limit): &(&str, Scalar)| stored.class() == Class::Float || matches!(limit, Scalar::Int(_));
    let has_stored_limits = variable.packing().is_some() && variable.valid_limits().iter().flatten().any(is_stored);
    physical.attributes.retain(|name, _| {
        let name = name.as_str();
        let is_outdated = has_stored_limits && VALID_ATTRIBUTES.contains(&name);
        !(is_outdated || MARKER_ATTRIBUTES.contains(&name) || PACKING_ATTRIBUTES.contains(&name))
    });
    physical
}

impl Rule {
    fn apply(&self, cells: &[u8], target: &mut [u8]) {
        match self.stored {
            DataType::Int16 => self.apply_as(cells, target, |cell| i16::from_le_bytes(cell).into()),
            DataType::UInt16 => self.apply_as(cells, target, |cell| u16::from_le_bytes(cell).into()),
            DataType::Int32 => self.apply_as(cells, target, |cell| i32::from_le_bytes(cell).into()),
            DataType::UInt8 => self.apply_as(cells, target, |cell| u8::from_le_bytes(cell).into()),
            DataType::Float32 => self.apply_as(cells, target, |cell| f32::from_le_bytes(cell).into()),
            DataType::Float64 => self.apply_as(cells, target, f64::from_le_bytes),
            rare => match rare.size() {
                1 => self.apply_as(cells, target, self.any_type::<1>()),
                2 => self.apply_as(cells, target, self.any_type::<2>()),
                4 => self.apply_as(cells, target, self.any_type::<4>()),
                _ => self.apply_as(cells, target, self.any_type::<8>()),
            },
        }
    }

    fn any_type<const N: usize>(&self) -> impl Fn([u8; N]) -> f64 {
        |cell| Scalar::from_bits(DataType::bits_in(&cell), self.stored).as_f64()
    }

    fn apply_as<const N: usize>(&self, cells: &[u8], target: &mut [u8], number: impl Fn([u8; N]) -> f64) {
        // Adding -0 changes no number, where adding 0 would change -0.
        let Packing { scale, offset } = self.packing.unwrap_or(Packing { scale: 1.0, offset: -0.0 });
        let value = |cell| number(cell) * scale + offset;
        let cells = cells.as_chunks::<N>().0;
        if self.target == DataType::Float32 {
            self.write(cells, target, |cell| (value(cell) as f32).to_le_bytes(), f32::NAN.to_le_bytes());
        } else {
            self.write(cells, target, |cell| value(cell).to_le_bytes(), f64::NAN.to_le_bytes());
        }
    }

    /// A pass for the values and one for each marker, since only such plain loops are vectorised.
    fn write<const N: usize, const M: usize>(
        &self,
        cells: &[[u8; N]],
        target: &mut [u8],
        value: impl Fn([u8; N]) -> [u8; M],
        nan: [u8; M],
    ) {
        let target = target.as_chunks_mut::<M>().0;
        for (place, &cell) in target.iter_mut().zip(cells) {
            *place = value(cell);
        }
        for marker in &self.markers {
            let marker: [u8; N] = std::array::from_fn(|byte| marker.to_le_bytes()[byte]);
            for (place, &cell) in target.iter_mut().zip(cells) {
                *place = if cell == marker { nan } else { *place };
            }
        }
    }
}

impl Source for Unpacked {
    fn description(&self) -> &Description {
        &self.description
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        self.input.list(within, visit)
    }

    fn open(&self, object: &Listed) -> Result<Option<OpenObject>> {
        let Some(OpenObject { stamp, chunks }) = self.input.open(object)? else { return Ok(None) };
        Ok(Some(OpenObject { stamp, chunks: chunks.into_iter().map(|chunk| self.unpacking(chunk)).collect() }))
    }

    fn key(&self, object: &[u64]) -> String {
        self.input.key(object)
    }

    fn stamp(&self, object: &[u64]) -> Option<Stamp> {
        self.input.stamp(object)
    }

    fn has_checksum(&self) -> bool {
        self.input.has_checksum()
    }

    fn forget_shards(&self) {
        self.input.forget_shards();
    }

    fn require_same_encoding(&self, read: &[Region]) -> Result<()> {
        self.input.require_same_encoding(read)
    }
}
