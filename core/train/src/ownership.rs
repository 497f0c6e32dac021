//! Keeps apart the weights of layers that are called on one scope, and so ask for the same names.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

/// Tells a layer object from every other. A copy of a layer is the same layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerId(u64);

impl LayerId {
    pub(crate) fn unique() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(MADE.fetch_add(1, Ordering::Relaxed))
    }

    /// For a layer of Python or TypeScript, which count their own.
    pub fn foreign(number: u64) -> Self {
        Self(number | 1 << 63)
    }
}

/// The names that layers have taken in one scope: for each, the layer and the name that it asked for.
#[derive(Default)]
pub(crate) struct Claims(RefCell<HashMap<String, (LayerId, String)>>);

impl Claims {
    /// `wanted` for the first layer that asks for it, `wanted#2` for the second, and so on.
    pub fn name_for(&self, layer: LayerId, wanted: &str) -> String {
        let mut claims = self.0.borrow_mut();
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
