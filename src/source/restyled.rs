//! An array's own chunks, under other attributes or with a new first axis.

use std::sync::Arc;

use super::{Description, Listed, OpenObject, Source};
use crate::convention::Variable;
use crate::error::Result;
use crate::geometry::Region;
use crate::shared::{Pool, Shared};
use crate::store::Stamp;

pub(crate) struct Restyled {
    description: Shared<Description>,
    input: Arc<dyn Source>,
    /// None or one.
    new_axes: usize,
}

impl Restyled {
    /// `variable` has the input's shape, or that after an axis of length 1.
    pub fn of(input: Arc<dyn Source>, variable: &Variable, pool: &Pool) -> Arc<dyn Source> {
        let mut description = Description { variable: variable.clone(), ..input.description().clone() };
        let new_axes = variable.shape.len() - input.shape().len();
        if new_axes > 0 {
            description.chunks = input.chunks.with_leading_axis();
            description.objects = input.objects.with_leading_axis();
            description.chain.order = [0].into_iter().chain(input.chain.order.iter().map(|axis| axis + 1)).collect();
        }
        Arc::new(Self { description: description.shared_in(pool), input, new_axes })
    }
}

impl Source for Restyled {
    fn description(&self) -> &Description {
        &self.description
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        let (new, own) = within.ranges().split_at(self.new_axes);
        if new.iter().any(|range| range.is_empty()) {
            return Ok(());
        }
        self.input.list(&Region::new(own.to_vec()), &|mut listed| {
            listed.index.splice(..0, vec![0; self.new_axes]);
            visit(listed)
        })
    }

    fn open(&self, object: &Listed) -> Result<Option<OpenObject>> {
        self.input.open(&Listed { index: object.index[self.new_axes..].to_vec(), ..object.clone() })
    }

    fn key(&self, object: &[u64]) -> String {
        self.input.key(&object[self.new_axes..])
    }

    fn stamp(&self, object: &[u64]) -> Option<Stamp> {
        self.input.stamp(&object[self.new_axes..])
    }

    fn has_checksum(&self) -> bool {
        self.input.has_checksum()
    }

    fn forget_shards(&self) {
        self.input.forget_shards();
    }

    fn require_same_encoding(&self, read: &[Region]) -> Result<()> {
        let own = |region: &Region| Region::new(region.ranges()[self.new_axes..].to_vec());
        self.input.require_same_encoding(&read.iter().map(own).collect::<Vec<_>>())
    }
}
