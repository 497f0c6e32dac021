//! What the layers of one model share while it is translated.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use serde_json::Value as Json;
use tensorweft_graph::Array;

use super::bounds;
use super::call::{Args, NAMED};
use super::config::{Config, Reads};
use super::dialect::Dialect;
use super::entry::{class, is_model};
use super::weights::Holders;
use crate::onnx::builder::{Builder, Value};

pub struct Translator<'a> {
    pub builder: &'a Builder,
    pub dialect: Dialect,
    pub holders: Holders<'a>,
    /// By the address of its array, so that a layer that is used twice has its weights once.
    weights: RefCell<HashMap<*const Array, Value<'a>>>,
    /// Each state, and its value after the uses of its layer so far.
    latest_values: RefCell<Vec<[Value<'a>; 2]>>,
    /// The outputs that the states of stateful layers take their next values from.
    pub next_states: RefCell<Vec<(String, Value<'a>)>>,
    reads: Reads,
    pub mode: Cell<Mode>,
    steps: Cell<Option<Steps<'a>>>,
}

/// The steps that are joined to the batch here, while Keras calls the layer once for each.
#[derive(Clone, Copy)]
struct Steps<'a> {
    /// Of one example.
    count: Value<'a>,
    /// How many of the `latest_values` are from before the first step.
    earlier_updates: usize,
}

/// What the layers and models around a layer decide of its training.
#[derive(Clone, Copy, Default)]
pub struct Mode {
    pub is_frozen: bool,
    /// Whether one is called with `training=False`.
    pub always_predicts: bool,
}

impl<'a> Translator<'a> {
    pub fn new(builder: &'a Builder, dialect: Dialect, holders: Holders<'a>) -> Self {
        Self {
            builder,
            dialect,
            holders,
            weights: RefCell::default(),
            latest_values: RefCell::default(),
            next_states: RefCell::default(),
            reads: Reads::default(),
            mode: Cell::default(),
            steps: Cell::default(),
        }
    }

    pub fn config(&'a self, entry: &'a Json) -> Config<'a> {
        Config::of(entry, &self.reads)
    }

    /// `describe` gets it the first time.
    pub fn weight(&self, name: &str, array: &Array, describe: impl FnOnce(Value<'a>)) -> Value<'a> {
        *self.weights.borrow_mut().entry(array).or_insert_with(|| {
            let weight = self.builder.weight(name, array.clone());
            describe(weight);
            weight
        })
    }

    pub fn latest_value(&self, state: Value<'a>) -> Value<'a> {
        self.latest_values.borrow().iter().rfind(|[known, _]| *known == state).map_or(state, |&[_, value]| value)
    }

    pub fn set_latest_value(&self, state: Value<'a>, value: Value<'a>) {
        self.latest_values.borrow_mut().push([state, value]);
    }

    /// Does `work` on a batch that has `count` rows for each example, which training must treat as separate calls.
    pub fn in_steps<T>(&self, count: Value<'a>, work: impl FnOnce() -> T) -> T {
        let outer = self.steps.get();
        self.steps.set(Some(match outer {
            Some(outer) => Steps { count: outer.count * count, ..outer },
            None => Steps { count, earlier_updates: self.latest_values.borrow().len() },
        }));
        let result = work();
        self.steps.set(outer);
        result
    }

    /// Inside [`Translator::in_steps`].
    pub fn step_count(&self) -> Option<Value<'a>> {
        self.steps.get().map(|steps| steps.count)
    }

    pub fn is_updated_in_this_step(&self, state: Value<'a>) -> bool {
        let updates = self.latest_values.borrow();
        self.steps.get().is_some_and(|steps| updates[steps.earlier_updates..].iter().any(|[known, _]| *known == state))
    }

    pub fn note_activity(&self, outputs: &[Value<'a>], layer: &Json) {
        bounds::note_activity(outputs, layer, self.step_count());
    }

    /// Does `work` in the mode that the layer or model `entry` has when it is called with the bound `args`.
    pub fn inside<T>(&self, entry: &Json, args: &Args, work: impl FnOnce() -> T) -> T {
        let outer = self.mode.get();
        // In Keras 3, a layer that is unfrozen learns inside a model that is frozen.
        let freezes = entry["config"]["trainable"] == false && (self.dialect == Dialect::Two || !is_model(entry));
        // Before 3.16, Keras 3 writes `training=False` for the layers whose default that is, and `fit` overrides it.
        let is_deliberate = !(Dialect::Three { minor: 0 }..Dialect::Three { minor: 16 }).contains(&self.dialect)
            || is_model(entry)
            || class(entry) == "BatchNormalization";
        let predicts =
            is_deliberate && args.get(NAMED, "training").is_some() && matches!(args.flag("training"), Ok(false));
        self.mode
            .set(Mode { is_frozen: outer.is_frozen || freezes, always_predicts: outer.always_predicts || predicts });
        let result = work();
        self.mode.set(outer);
        result
    }
}
