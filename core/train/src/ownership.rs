//! Keeps apart the weights of layers that are called on one scope, and so ask for the same names.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

/// Tells a layer object from every other. A copy of a layer is the same layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerId(u64);

impl LayerId {
    /// All code that is not known to be a layer.
    pub(crate) const ANONYMOUS: Self = Self(u64::MAX);

    pub(crate) fn unique() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(MADE.fetch_add(1, Ordering::Relaxed))
    }

    /// For a layer of Python or TypeScript, which count their own.
    pub fn foreign(number: u64) -> Self {
        Self(number | 1 << 63)
    }
}

/// The names that have been taken in one scope.
#[derive(Default)]
pub(crate) struct Claims {
    /// For each, the layer and the name that it asked for.
    by_layers: RefCell<HashMap<String, (LayerId, String)>>,
    /// Those that were asked for by code which cannot be told from other code, such as a plain function.
    anonymous: RefCell<HashSet<String>>,
}

impl Claims {
    /// Whether `wanted` was still free. A second request might be another layer's.
    pub fn claim_anonymously(&self, wanted: &str) -> bool {
        self.anonymous.borrow_mut().insert(wanted.into())
    }

    /// `wanted` for the first layer that asks for it, `wanted#2` for the second, and so on.
    pub fn name_for(&self, layer: LayerId, wanted: &str) -> String {
        let mut claims = self.by_layers.borrow_mut();
        let mut name = wanted.to_owned();
        for number in 2.. {
            let (owner, asked_for) = claims.entry(name.clone()).or_insert_with(|| (layer, wanted.into()));
            if *owner == layer && asked_for == wanted {
                break;
            }
            name = format!("{wanted}#{number}");
        }
        name
    }
}
