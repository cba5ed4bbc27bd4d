//! An array's own stored chunks, whose cells are converted as they are decoded.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Description, Listed, OpenObject, Source};
use crate::codec::Conversion;
use crate::convention::Variable;
use crate::element::Bits;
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
    /// `variable` says what the new cells mean, and `fill` is what an absent chunk reads as.
    pub fn of(
        input: Arc<dyn Source>,
        conversion: Conversion,
        variable: Variable,
        fill: Bits,
        pool: &Pool,
    ) -> Arc<dyn Source> {
        let conversion = Arc::new(conversion);
        let mut description = Description {
            variable: variable.with_shape(input.shape()),
            fill: Some(fill),
            chain: input.chain.followed_by(&conversion),
            ..input.description().clone()
        };
        if conversion.to != conversion.from {
            description.data_type = conversion.to;
            description.numpy_type = format!("<{}", conversion.to.numpy_code());
        }
        Arc::new(Self { description: description.shared_in(pool), input, conversion })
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
        let chunks = opened.iter_mut().flat_map(|opened| &mut opened.chunks);
        for own_chain in chunks.filter_map(|chunk| chunk.own_chain.as_mut()) {
            *own_chain = Arc::new(own_chain.followed_by(&self.conversion));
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
