//! Metadata that many inputs have in common, held once.

use std::any::{Any, TypeId};
use std::collections::{HashMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;

/// The values that a pool remembers for each array. An archive has few kinds of file, and they come in runs.
const VARIANTS: usize = 4;

/// A value whose clones are one and the same, until one of them is changed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shared<T>(Arc<T>);

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

/// Stricter than `==` can be: one value may stand for the other without changing a byte of any output.
pub(crate) trait Identical {
    fn is_identical(&self, other: &Self) -> bool;
}

impl<T: Identical> Identical for Shared<T> {
    fn is_identical(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.is_identical(&other.0)
    }
}

type Variants = VecDeque<Arc<dyn Any + Send + Sync>>;

/// The latest values of each type that a job has met for each array.
#[derive(Default)]
pub(crate) struct Pool(Mutex<HashMap<(TypeId, String), Variants>>);

impl Pool {
    /// An identical value that was met for the array at `path`, or else this one.
    pub fn share<T: Identical + Send + Sync + 'static>(&self, path: &str, value: Shared<T>) -> Shared<T> {
        let mut by_array = self.0.lock();
        let variants = by_array.entry((TypeId::of::<T>(), path.to_owned())).or_default();
        let mut known = variants.iter().filter_map(|variant| variant.clone().downcast::<T>().ok()).map(Shared);
        if let Some(same) = known.find(|known| known.is_identical(&value)) {
            return same;
        }
        variants.truncate(VARIANTS - 1);
        variants.push_front(value.0.clone());
        value
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::convention::{Declaration, Variable};

    fn with(attributes: Value) -> Variable {
        Declaration { attributes: attributes.as_object().unwrap().clone(), ..Declaration::default() }.into()
    }

    #[test]
    fn only_identical_values_are_shared() {
        let pool = Pool::default();
        let first = pool.share("sst", with(json!({"low": [0.0], "high": 1})));
        let is_shared = |attributes| Arc::ptr_eq(&first.0, &pool.share("sst", with(attributes)).0);
        assert!(!is_shared(json!({"high": 1, "low": [0.0]})));
        assert!(!is_shared(json!({"low": [-0.0], "high": 1})));
        assert!(!is_shared(json!({"low": [0.0], "high": 1.0})));
        assert!(is_shared(json!({"low": [0.0], "high": 1})));
    }

    #[test]
    fn a_change_reaches_no_other_holder() {
        let first = with(json!({"units": "K"}));
        let mut second = first.clone();
        second.attributes.clear();
        assert_eq!((first.attributes.len(), second.attributes.len()), (1, 0));
    }
}
