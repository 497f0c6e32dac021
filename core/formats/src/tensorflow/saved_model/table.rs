//! The sorted table that indexes a checkpoint: blocks of entries, a block that points at those, and a footer.

use std::collections::HashMap;

use tensorweft_graph::{Bytes, Error, Result};

use crate::diagnose::damaged;
use crate::growth::Growth;
use crate::onnx::wire::varint;
use crate::tensorflow::files::TABLE;

const FOOTER_BYTES: usize = 48;
const ENTRY_BYTES: usize = size_of::<(Vec<u8>, Bytes)>();
/// Keys are built from the ones before, so a small file could make them add up to any length.
const MAX_KEY_BYTES: usize = 1 << 14;

fn invalid() -> Error {
    damaged("it is cut off, or is not the index of a checkpoint")
}

/// Whether `stored` is the checksum of `bytes`. It is kept rotated and offset.
pub fn matches_checksum(bytes: &[u8], stored: &[u8]) -> bool {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes() == stored
}

fn size(rest: &mut &[u8]) -> Result<usize> {
    varint(rest)?.try_into().map_err(|_| invalid())
}

/// The entries of the block whose offset and size are next in `pointer`.
fn block(file: &Bytes, pointer: &mut &[u8], growth: &Growth) -> Result<Vec<(Vec<u8>, Bytes)>> {
    let (start, len) = (size(pointer)?, size(pointer)?);
    // After the content come a byte for its compression, and the checksum of both.
    let stored = file.slice(start..start.saturating_add(len).saturating_add(5)).ok_or_else(invalid)?;
    if !matches_checksum(&stored[..=len], &stored[len + 1..]) {
        return Err(damaged("it fails its checksum"));
    }
    if stored[len] != 0 {
        return Err(damaged("it is compressed").with_help("load the model in TensorFlow, and save it again"));
    }
    // The content ends in offsets that serve a search, and their count.
    let count = u32::from_le_bytes(*stored[..len].last_chunk().ok_or_else(invalid)?) as usize;
    let end = len.checked_sub(count.saturating_add(1).saturating_mul(4)).ok_or_else(invalid)?;
    let (mut rest, mut key, mut entries) = (&stored[..end], Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (shared, unshared, value_len) = (size(&mut rest)?, size(&mut rest)?, size(&mut rest)?);
        if shared > key.len() || shared.saturating_add(unshared) > MAX_KEY_BYTES {
            return Err(invalid());
        }
        // The index may name one block many times.
        growth.take((shared + unshared + ENTRY_BYTES).saturating_add(value_len) as u64)?;
        key.truncate(shared);
        key.extend(rest.split_off(..unshared).ok_or_else(invalid)?);
        let at = end - rest.len();
        rest.split_off(..value_len).ok_or_else(invalid)?;
        entries.push((key.clone(), stored.slice(at..at + value_len).ok_or_else(invalid)?));
    }
    Ok(entries)
}

pub fn read(file: &Bytes) -> Result<HashMap<Vec<u8>, Bytes>> {
    let mut footer =
        &file.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(&TABLE)).ok_or_else(invalid)?[..];
    // First comes the place of a block that checkpoints do not use.
    _ = (size(&mut footer)?, size(&mut footer)?);
    let (mut entries, growth) = (HashMap::new(), &Growth::of(file.len()));
    for (_, pointer) in block(file, &mut footer, growth)? {
        entries.extend(block(file, &mut &pointer[..], growth)?);
    }
    Ok(entries)
}
