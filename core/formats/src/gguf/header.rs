//! All that comes before a GGUF file's tensors.

use std::collections::BTreeMap;
use std::fmt::Display;

use tensorweft_graph::{Bytes, Error, Result};

use super::metadata::{LIST, List, Metadatum, TEXT, scalar, size_of_kind};
use crate::diagnose::{FETCH_AGAIN, RECOGNISED_BY, damaged, explain};
use crate::magic::GGUF_MAGIC;

/// The largest vocabularies take a tenth of it.
const MOST_BYTES: u64 = 256 << 20;
/// Of keys, and of tensors.
const MOST_ENTRIES: u64 = 1 << 16;
const MOST_AXES: u32 = 4;
/// What is read at a time, so that a file outside wasm's memory comes in by parts.
const PAGE_BYTES: usize = 1 << 20;

pub(super) struct Header {
    pub(super) metadata: BTreeMap<String, Metadatum>,
    pub(super) entries: Vec<Entry>,
    pub(super) len: usize,
}

pub(super) struct Entry {
    pub(super) name: String,
    pub(super) sizes: Vec<u64>,
    pub(super) kind: u32,
    pub(super) offset: u64,
}

pub(super) fn damage(cause: impl Display) -> Error {
    damaged(format!("the GGUF file is damaged: {cause}")).with_help(FETCH_AGAIN)
}

pub(super) fn cut_off(len: usize, needed: u64) -> Error {
    damaged(format!("the GGUF file is cut off: it has {len} bytes, and needs at least {needed}"))
        .with_help("download or copy it again")
}

pub(super) fn oversized(cause: impl Display) -> Error {
    damaged(format!("the GGUF file claims more than any model has: {cause}")).with_help(FETCH_AGAIN)
}

struct Reader<'a> {
    file: &'a Bytes,
    at: usize,
    page: Bytes,
    page_start: usize,
}

impl Header {
    pub(super) fn read(file: &Bytes) -> Result<Self> {
        if !super::is_gguf(file) {
            return Err(explain("a GGUF file", &file.peek(0, RECOGNISED_BY), damaged("it does not start as one")));
        }
        let mut reader = Reader { file, at: GGUF_MAGIC.len(), page: file.peek(0, 0), page_start: 0 };
        match reader.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => {
                return Err(Error::unsupported("the GGUF file is big-endian")
                    .with_help("convert it with gguf-convert-endian, or download the usual one"));
            }
            version => {
                return Err(Error::unsupported(format!("the GGUF file has version {version}, and 2 and 3 are read"))
                    .with_help("convert the model again"));
            }
        }
        let [tensors, keys] = [reader.count("tensors")?, reader.count("keys")?];
        let mut metadata = BTreeMap::new();
        for _ in 0..keys {
            let key = reader.text()?;
            let value = reader.value().map_err(|error| error.at(format_args!("key {:?}", shortened(&key))))?;
            if metadata.insert(key.clone(), value).is_some() {
                return Err(damage(format_args!("it has the key {:?} twice", shortened(&key))));
            }
        }
        let entries = (0..tensors).map(|_| reader.entry()).collect::<Result<_>>()?;
        file.slice(0..reader.at).inspect(Bytes::release);
        Ok(Self { metadata, entries, len: reader.at })
    }
}

fn shortened(name: &str) -> String {
    name.chars().take(200).collect()
}

impl Reader<'_> {
    /// Gives where the skipped bytes start.
    fn skip(&mut self, len: u64) -> Result<usize> {
        let end = len.saturating_add(self.at as u64);
        if end > MOST_BYTES {
            return Err(oversized(format_args!("its header passes {} MiB", MOST_BYTES >> 20)));
        }
        if end > self.file.len() as u64 {
            return Err(cut_off(self.file.len(), end));
        }
        Ok(std::mem::replace(&mut self.at, end as usize))
    }

    fn take(&mut self, len: u64) -> Result<&[u8]> {
        let start = self.skip(len)?;
        if self.at > self.page_start + self.page.len() {
            self.page = self.file.peek(start, PAGE_BYTES.max(self.at - start));
            self.page_start = start;
            self.page.compute()?;
        }
        Ok(&self.page[start - self.page_start..self.at - self.page_start])
    }

    fn u32(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.take(4)?.try_into().expect("it has that size")))
    }

    fn u64(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.take(8)?.try_into().expect("it has that size")))
    }

    fn count(&mut self, what: &str) -> Result<u64> {
        let count = self.u64()?;
        if count > MOST_ENTRIES { Err(oversized(format_args!("{count} {what}"))) } else { Ok(count) }
    }

    fn text(&mut self) -> Result<String> {
        let len = self.u64()?;
        Ok(String::from_utf8_lossy(self.take(len)?).into_owned())
    }

    fn value(&mut self) -> Result<Metadatum> {
        match self.u32()? {
            TEXT => self.text().map(Metadatum::Text),
            LIST => self.list().map(Metadatum::List),
            kind => Ok(scalar(kind, self.take(size(kind)?)?)),
        }
    }

    fn list(&mut self) -> Result<List> {
        let (kind, count, start) = (self.u32()?, self.u64()?, self.at);
        if kind == TEXT {
            if count > MOST_BYTES / 8 {
                return Err(oversized(format_args!("a list of {count} texts")));
            }
            for _ in 0..count {
                let len = self.u64()?;
                self.skip(len)?;
            }
        } else {
            self.skip(count.saturating_mul(size(kind)?))?;
        }
        Ok(List { kind, bytes: self.file.slice(start..self.at).expect("it was skipped") })
    }

    fn entry(&mut self) -> Result<Entry> {
        let (name, axes) = (shortened(&self.text()?), self.u32()?);
        if axes > MOST_AXES {
            return Err(damage(format_args!("the tensor {name:?} has {axes} axes")));
        }
        let sizes = (0..axes).map(|_| self.u64()).collect::<Result<_>>()?;
        Ok(Entry { name, sizes, kind: self.u32()?, offset: self.u64()? })
    }
}

/// As in llama.cpp, a list cannot hold lists.
fn size(kind: u32) -> Result<u64> {
    size_of_kind(kind).map(|size| size as u64).ok_or_else(|| damage(format_args!("a value has the type {kind}")))
}
