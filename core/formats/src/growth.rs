//! Bounds what a file unpacks to: a few bytes of deflate, or of a sparse or filled tensor, can stand for any number.

use std::cell::Cell;
use std::io::Read;

use tensorweft_graph::{Error, ErrorKind, Result, ensure_room};

use crate::diagnose::damaged;

/// Any file may unpack to this many bytes, and a large one to this many times its size.
const ALWAYS: u64 = 1 << 30;
const RATIO: u64 = 100;

/// The bytes that one file may still unpack to.
pub struct Growth(Cell<u64>);

impl Growth {
    pub fn of(file_len: usize) -> Self {
        Self(ALWAYS.max(RATIO * file_len as u64).into())
    }

    /// Comes before `len` bytes are made.
    pub fn take(&self, len: u64) -> Result<usize> {
        self.count(len)?;
        let len = usize::try_from(len).unwrap_or(usize::MAX);
        ensure_room(len).map(|()| len)
    }

    /// For bytes that need no memory yet.
    pub fn count(&self, len: u64) -> Result<()> {
        self.0.set(self.0.get().checked_sub(len).ok_or_else(|| {
            let limit = format!("it unpacks past the limit of 1 GiB and of {RATIO} times the file's size");
            Error::new(ErrorKind::InvalidFile, limit)
                .with_help("if the file is not damaged, save it without compression, with its tensors in full")
        })?);
        Ok(())
    }
}

/// All of `stream`, which is said to be `len` bytes.
pub fn unpack(stream: impl Read, len: usize) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    // One byte more shows a stream that is too long, and makes the unpacker check its sum.
    content.try_reserve_exact(len.saturating_add(1)).map_err(|_| tensorweft_graph::out_of_memory(len))?;
    match stream.take(len as u64 + 1).read_to_end(&mut content) {
        Ok(found) if found == len => Ok(content),
        Ok(_) => Err(damaged(format!("it does not hold the {len} bytes that it declares"))),
        Err(cause) => Err(damaged(format!("it cannot be unpacked: {cause}"))),
    }
}
