//! The variables of a SavedModel: an index, and shards in which the values lie as they do in memory.

use std::cell::RefCell;
use std::collections::HashMap;

use tensorweft_graph::{Array, Bytes, Result};

use super::restore::Key;
use super::table;
use crate::diagnose::damaged;
use crate::onnx::wire::Message;
use crate::stored::stored_array;
use crate::tensorflow::call::unsupported;
use crate::tensorflow::files::{Open, open_part};
use crate::tensorflow::graph::proto::{self, TENSOR_DTYPE};

const INDEX: &str = "variables/variables.index";
const COPY_AGAIN: &str = "copy or download the whole of the SavedModel's folder again";

/// The header is the entry whose key is empty.
const HEADER_SHARDS: u64 = 1;
const HEADER_IS_BIG_ENDIAN: u64 = 2;
const ENTRY_SHARD: u64 = 3;
const ENTRY_OFFSET: u64 = 4;
const ENTRY_SIZE: u64 = 5;
const ENTRY_CHECKSUM: u64 = 6;
const ENTRY_PARTS: u64 = 7;

pub struct Checkpoint<'o> {
    open: Open<'o>,
    entries: HashMap<Vec<u8>, Bytes>,
    shard_count: i64,
    shards: RefCell<HashMap<i64, Bytes>>,
}

impl<'o> Checkpoint<'o> {
    pub fn open(open: Open<'o>) -> Result<Self> {
        let index =
            open_part(open, INDEX, "a SavedModel is a folder; keep its variables folder beside saved_model.pb")?;
        let entries = table::read(&index).map_err(|error| error.at(INDEX).with_help(COPY_AGAIN))?;
        let header = Message::parse(entries.get(&[][..]).ok_or_else(|| damaged(format!("{INDEX} has no header")))?)?;
        if header.int(HEADER_IS_BIG_ENDIAN)?.unwrap_or(0) != 0 {
            return unsupported("a checkpoint of a big-endian machine");
        }
        Ok(Self { open, entries, shard_count: header.int(HEADER_SHARDS)?.unwrap_or(0), shards: RefCell::default() })
    }

    pub fn read(&self, Key { name, is_part }: &Key) -> Result<Array> {
        let entry = self.entries.get(name.as_bytes()).ok_or_else(|| {
            damaged(format!("{INDEX} has no variable {name:?}"))
                .with_help("give the model the variables that were saved with it")
        })?;
        let entry = Message::parse(entry)?;
        if *is_part || entry.has(ENTRY_PARTS) {
            return unsupported("a partitioned variable");
        }
        let number = |field| entry.int(field).map(|number| number.unwrap_or(0));
        let (dtype, shard) = (proto::dtype(number(TENSOR_DTYPE)?)?, number(ENTRY_SHARD)?);
        let path = format!("variables/variables.data-{shard:05}-of-{:05}", self.shard_count);
        let mut shards = self.shards.borrow_mut();
        let file = match shards.get(&shard) {
            Some(file) => file.clone(),
            None => open_part(self.open, &path, "a shard of the variables is missing; copy the whole of their folder")?,
        };
        shards.insert(shard, file.clone());
        let [offset, size] =
            [number(ENTRY_OFFSET)?, number(ENTRY_SIZE)?].map(|field| usize::try_from(field).unwrap_or(usize::MAX));
        let bytes = file.slice(offset..offset.saturating_add(size));
        let bytes = bytes
            .ok_or_else(|| damaged(format!("{path} is cut off after {} bytes", file.len())).with_help(COPY_AGAIN))?;
        if !table::matches_checksum(&bytes, entry.bytes(ENTRY_CHECKSUM)?.map_or(&[0; 4], |stored| &stored[..])) {
            return Err(damaged(format!("its value in {path} fails its checksum")).with_help(COPY_AGAIN));
        }
        bytes.release();
        stored_array(dtype, proto::fixed_shape(&entry)?, bytes)
    }
}
