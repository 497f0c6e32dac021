//! A GGUF file's metadata, read with its types.

use std::collections::BTreeMap;

use tensorweft_formats::gguf::Metadatum;
use tensorweft_graph::{Error, ErrorKind, Result};

use crate::config::LARGEST_COUNT;

pub(super) const CONVERT_AGAIN: &str = "download the file again, or convert the model again";

pub(crate) struct Keys(pub(super) BTreeMap<String, Metadatum>);

pub(super) fn missing(key: &str) -> Error {
    Error::new(ErrorKind::InvalidFile, format!("it has no key {key}")).with_help(CONVERT_AGAIN)
}

fn wrong(key: &str, value: &Metadatum, kind: &str) -> Error {
    Error::new(ErrorKind::InvalidFile, format!("its {key} is {value}, and must be {kind}")).with_help(CONVERT_AGAIN)
}

impl Keys {
    pub(super) fn read<'a, T>(
        &'a self,
        key: &str,
        kind: &str,
        parse: impl Fn(&'a Metadatum) -> Option<T>,
    ) -> Result<Option<T>> {
        self.0.get(key).map(|value| parse(value).ok_or_else(|| wrong(key, value, kind))).transpose()
    }

    pub(super) fn text(&self, key: &str) -> Result<Option<&str>> {
        self.read(key, "a text", Metadatum::as_text)
    }

    pub(super) fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.read(key, "true or false", Metadatum::as_bool)
    }

    pub(super) fn under(&self, prefix: &'static str) -> Settings {
        let own = self.0.iter().filter(|(key, _)| key.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('.')));
        Settings { prefix, unread: own.map(|(key, value)| (key.clone(), value.clone())).collect() }
    }
}

/// The keys of an architecture. Each is taken as it is read, since one that nothing reads may change the result.
pub(super) struct Settings {
    prefix: &'static str,
    unread: BTreeMap<String, Metadatum>,
}

impl Settings {
    fn take<T>(&mut self, name: &str, kind: &str, parse: impl Fn(&Metadatum) -> Option<T>) -> Result<Option<T>> {
        let key = format!("{}.{name}", self.prefix);
        self.unread.remove(&key).map(|value| parse(&value).ok_or_else(|| wrong(&key, &value, kind))).transpose()
    }

    /// Zero means none.
    pub(super) fn optional_count(&mut self, name: &str) -> Result<Option<usize>> {
        let whole = |value: &Metadatum| value.as_whole().filter(|&count| count <= LARGEST_COUNT as u64);
        Ok(self.take(name, "a whole number", whole)?.filter(|&count| count > 0).map(|count| count as usize))
    }

    pub(super) fn count(&mut self, name: &str) -> Result<usize> {
        self.optional_count(name)?.ok_or_else(|| missing(&format!("{}.{name}", self.prefix)))
    }

    /// Zero means none.
    pub(super) fn number(&mut self, name: &str) -> Result<Option<f64>> {
        let positive = |value: &Metadatum| value.as_number().filter(|number| (0.0..f64::INFINITY).contains(number));
        Ok(self.take(name, "a number from 0 on", positive)?.filter(|&number| number > 0.0))
    }

    pub(super) fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name, "a text", |value| value.as_text().map(String::from))
    }

    /// Takes a key that has the one value that is implemented.
    pub(super) fn allow(&mut self, name: &str, implemented: f64) {
        let key = format!("{}.{name}", self.prefix);
        let number = |value: &Metadatum| value.as_number().or(value.as_bool().map(f64::from));
        if self.unread.get(&key).and_then(number) == Some(implemented) {
            self.unread.remove(&key);
        }
    }

    /// Takes keys that change no result.
    pub(super) fn ignore(&mut self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.unread.remove(&format!("{}.{name}", self.prefix)));
    }

    pub(super) fn finish(self) -> Result<()> {
        self.unread.first_key_value().map_or(Ok(()), |(key, value)| Err(unsupported(key, value)))
    }
}

pub(super) fn unsupported(key: &str, value: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("it has {value} for {key}, which is not implemented"))
        .with_help("use the model's ONNX export")
}
