//! Weights that a model keeps in files beside it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Component, Path};

use tensorweft_graph::{Bytes, Error, ErrorKind, Result};

use super::wire::Message;
use crate::diagnose::damaged;

/// The fields of a tensor that say where its elements are.
pub const EXTERNAL_DATA: u64 = 13;
pub const DATA_LOCATION: u64 = 14;
const KEY: u64 = 1;
const VALUE: u64 = 2;

/// The tensor `header`, with its elements in the file at `location`.
#[cfg(any(feature = "translate", not(target_family = "wasm")))]
pub fn refer(header: crate::protobuf::Writer, location: &str, offset: usize, len: usize) -> crate::protobuf::Writer {
    let entries = [("location", location.to_owned()), ("offset", offset.to_string()), ("length", len.to_string())];
    let entries = entries.map(|(key, value)| crate::protobuf::message().bytes(KEY, key).bytes(VALUE, value));
    header.each(EXTERNAL_DATA, entries).int(DATA_LOCATION, 1)
}

/// Opens a file, given its path from the model's folder.
type Open<'a> = &'a dyn Fn(&Path) -> Result<Bytes>;

/// Opens each file once.
pub struct ExternalFiles<'a> {
    open: Open<'a>,
    opened: HashMap<String, Bytes>,
}

impl<'a> ExternalFiles<'a> {
    pub fn new(open: Open<'a>) -> Self {
        Self { open, opened: HashMap::new() }
    }

    /// For content that has no folder.
    pub fn none() -> Self {
        Self::new(&|location| {
            Err(Error::new(ErrorKind::Io, format!("its data is in another file, {}", location.display()))
                .with_help("load the model by its path, or save it with its data inside"))
        })
    }

    /// The `len` bytes that a tensor's key-value `entries` point at.
    pub fn read(&mut self, entries: &[Message], len: usize) -> Result<Bytes> {
        let (mut location, mut offset, mut len) = (String::new(), 0usize, len);
        for entry in entries {
            let (key, value) = (entry.text(KEY)?, entry.text(VALUE)?);
            let number = || value.parse().map_err(|_| damaged(format!("its external {key} is {value:?}")));
            match &key[..] {
                "location" => location = value,
                "offset" => offset = number()?,
                "length" => len = number()?,
                _ => {}
            }
        }
        // This checks the written path. Where links lead is for `open` to check.
        let inside =
            Path::new(&location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !inside || location.is_empty() {
            return Err(damaged(format!("its data is at {location:?}, which is not inside the model's folder"))
                .with_help("save the model with its data beside it, named by a relative path"));
        }
        let file = match self.opened.entry(location.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert((self.open)(Path::new(&location))?),
        };
        file.slice(offset..offset.saturating_add(len)).ok_or_else(|| {
            damaged(format!("its data is {len} bytes from offset {offset} of {location}, which has {}", file.len()))
                .with_help(format!("{location} is cut off or belongs to another model; download it again"))
        })
    }
}
