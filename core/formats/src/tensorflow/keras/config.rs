//! A layer's settings, which note whether they have been read.

use std::cell::RefCell;
use std::collections::HashSet;

use serde_json::Value as Json;
use tensorweft_graph::Result;

use super::constant::small_int;
use crate::diagnose::damaged;
use crate::tensorflow::call::{refuse_unread, unsupported};
use crate::tensorflow::harmless;

/// The settings of a model that have been read, by their addresses.
#[derive(Default)]
pub struct Reads(RefCell<HashSet<*const Json>>);

/// A setting that is `None` in Python counts as left out.
#[derive(Clone, Copy)]
pub struct Config<'a> {
    json: &'a Json,
    reads: &'a Reads,
}

impl<'a> Config<'a> {
    /// That of a layer, a cell or a model.
    pub fn of(entry: &'a Json, reads: &'a Reads) -> Self {
        Self { json: &entry["config"], reads }
    }

    pub fn get(self, key: &str) -> &'a Json {
        let value = &self.json[key];
        self.reads.0.borrow_mut().insert(value);
        value
    }

    /// For settings that only training reads, which are harmless to a prediction whether they are known or not.
    pub fn unread(self) -> &'a Json {
        self.json
    }

    /// Whether it is written out as `None`, which for a few settings is not their default.
    pub fn is_none(self, key: &str) -> bool {
        self.json.get(key).is_some_and(Json::is_null)
    }

    /// For settings that do not matter in this use of the layer.
    pub fn ignore(self, keys: &[&str]) {
        keys.iter().for_each(|key| _ = self.get(key));
    }

    pub fn ignore_all(self) {
        self.settings().for_each(|(key, _)| _ = self.get(key));
    }

    fn settings(self) -> impl Iterator<Item = (&'a String, &'a Json)> {
        self.json.as_object().into_iter().flatten()
    }

    /// Refuses those that no code has read, unless they are `None` or harmless.
    pub fn finish(self, class: &str) -> Result<()> {
        let reads = self.reads.0.borrow();
        let unread =
            self.settings().filter(|&(_, value)| !value.is_null() && !reads.contains(&std::ptr::from_ref(value)));
        let keys = unread.map(|(key, _)| key.clone()).filter(|key| !harmless::SETTINGS.has(class, key));
        refuse_unread("setting", keys.collect(), class)
    }

    fn read<T>(self, key: &str, default: Option<T>, read: impl FnOnce(&'a Json) -> Option<T>) -> Result<T> {
        match self.get(key) {
            Json::Null => default.ok_or_else(|| damaged(format!("its setting {key:?} is missing"))),
            json => read(json).ok_or_else(|| damaged(format!("its setting {key:?} is {json}, which is not valid"))),
        }
    }

    pub fn has(self, key: &str) -> bool {
        !self.get(key).is_null()
    }

    pub fn flag(self, key: &str, default: bool) -> Result<bool> {
        self.read(key, Some(default), Json::as_bool)
    }

    pub fn float(self, key: &str, default: f64) -> Result<f64> {
        self.read(key, Some(default), Json::as_f64)
    }

    pub fn text(self, key: &str, default: &'a str) -> Result<&'a str> {
        self.read(key, Some(default), Json::as_str)
    }

    pub fn int(self, key: &str, default: impl Into<Option<i64>>) -> Result<i64> {
        self.read(key, default.into(), small_int)
    }

    /// One number or a nest of lists, flattened.
    pub fn ints(self, key: &str, default: impl Into<Option<i64>>) -> Result<Vec<i64>> {
        self.read(key, default.into().map(|only| vec![only]), |json| flatten(json).into_iter().map(small_int).collect())
    }

    pub fn floats(self, key: &str, default: f64) -> Result<Vec<f64>> {
        let read = |json| flatten(json).into_iter().map(Json::as_f64).collect();
        self.read(key, Some(vec![default]), read)
    }

    /// `count` numbers, or one for all.
    pub fn each(self, key: &str, count: usize, default: impl Into<Option<i64>>) -> Result<Vec<i64>> {
        match self.ints(key, default)? {
            all if all.len() == count => Ok(all),
            all if all.len() == 1 => Ok(all.repeat(count)),
            all => Err(damaged(format!("its setting {key:?} is {all:?}, and must be {count} numbers"))),
        }
    }

    pub fn channels_first(self) -> Result<bool> {
        Ok(self.text("data_format", "channels_last")? == "channels_first")
    }

    /// Refuses settings that change the result when they are on.
    pub fn without(self, keys: &[&str]) -> Result<()> {
        let on = keys.iter().find(|&&key| self.has(key) && *self.get(key) != false);
        on.map_or(Ok(()), |key| unsupported(format!("the setting {key}")))
    }
}

fn flatten(json: &Json) -> Vec<&Json> {
    json.as_array().map_or_else(|| vec![json], |all| all.iter().flat_map(flatten).collect())
}
