//! An array's own stored chunks, whose cells are converted as they are decoded.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Description, Listed, OpenObject, Source};
use crate::convention::Variable;
use crate::element::{Bits, Conversion};
use crate::error::Result;
use crate::geometry::Region;
use crate::shared::{Pool, Shared};
use crate::store::Stamp;

/// It has its input's chunks and shards, and the same ones are absent.
pub(crate) struct Converted {
    description: Shared<Description>,
    input: Arc<dyn Source>,
    conversion: Arc<Conversion>,
}

impl Converted {
    /// `variable` says what the new cells mean, and `fill` is their fill value, which absent chunks read as.
    pub fn of(
        input: Arc<dyn Source>,
        conversion: Conversion,
        variable: Variable,
        fill: Option<Bits>,
        pool: &Pool,
    ) -> Arc<dyn Source> {
        let conversion = Arc::new(conversion);
        let mut description = Description {
            variable: variable.with_shape(input.shape()),
            fill,
            chain: input.chain.followed_by(&conversion),
            ..input.description().clone()
        };
        if conversion.to != conversion.from {
            description.data_type = conversion.to;
            description.numpy_type = format!("<{}", conversion.to.numpy_code());
        }
        Arc::new(Self { description: description.shared_in(pool), input, conversion })
    }

    /// For a chunk that overhangs the array, if what lies there could be refused.
    fn conversion_within_the_array(&self, chunk: u64) -> Option<Arc<Conversion>> {
        if !self.conversion.may_refuse() {
            return None;
        }
        let (stored_shape, _, cells) = self.input.chunk_layout(chunk);
        (cells.shape != stored_shape)
            .then(|| Arc::new(Conversion { own_cells: Some(cells), ..(*self.conversion).clone() }))
    }
}

impl Source for Converted {
    fn description(&self) -> &Description {
        &self.description
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        self.input.list(within, visit)
    }

    fn open(&self, object: &Listed) -> Result<Option<OpenObject>> {
        let mut opened = self.input.open(object)?;
        for chunk in opened.iter_mut().flat_map(|opened| &mut opened.chunks) {
            let own_conversion = self.conversion_within_the_array(chunk.number);
            if own_conversion.is_some() || chunk.own_chain.is_some() {
                let conversion = own_conversion.as_ref().unwrap_or(&self.conversion);
                chunk.own_chain = Some(Arc::new(self.input.chain_of(chunk).followed_by(conversion)));
            }
        }
        Ok(opened)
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

    fn described_at(&self) -> Option<SystemTime> {
        self.input.described_at()
    }

    fn forget_shards(&self) {
        self.input.forget_shards();
    }

    fn require_same_encoding(&self, read: &[Region]) -> Result<()> {
        self.input.require_same_encoding(read)
    }
}
