//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::fmt::Display;
use std::io::{self, Cursor, Read};

use tensorweft_graph::{Array, Bytes, Error, Result, ensure_room};
use zip::read::ZipFile;
use zip::{CompressionMethod, ZipArchive};

use super::npy;
use crate::diagnose::damaged;
use crate::growth::{Growth, unpack};

/// An entry of this size that is not compressed stays where it lies. It is read this much at a time, for its checksum.
const LARGE_BYTES: u64 = 4 << 20;

pub fn decode(bytes: &Bytes) -> Result<Vec<(Option<String>, Array)>> {
    let mut archive = ZipArchive::new(Cursor::new(&bytes[..])).map_err(unreadable)?;
    // Entries may overlap, so it is their sum that counts.
    let (growth, mut lens, mut arrays) = (Growth::of(bytes.len()), Vec::new(), Vec::new());
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(unreadable)?;
        let stays = entry.compression() == CompressionMethod::Stored && entry.size() >= LARGE_BYTES;
        lens.push(if stays { growth.count(entry.size()).map(|()| None) } else { growth.take(entry.size()).map(Some) }?);
    }
    for (index, len) in lens.into_iter().enumerate() {
        let entry = archive.by_index(index).map_err(unreadable)?;
        let name = entry.name().map_err(unreadable)?.into_owned();
        let content = match len {
            Some(len) => ensure_room(len).and_then(|()| unpack(entry, len)).map(Bytes::new),
            None => in_place(entry, bytes),
        };
        let array = content.and_then(|content| npy::decode(&content));
        let array = array.map_err(|error| error.at(format_args!("entry {name:?}")))?;
        arrays.push((Some(name.strip_suffix(".npy").unwrap_or(&name).to_owned()), array));
    }
    Ok(arrays)
}

/// The part of `archive` that holds an entry which is not compressed.
fn in_place(mut entry: ZipFile<Cursor<&[u8]>>, archive: &Bytes) -> Result<Bytes> {
    let mut len = 0;
    loop {
        let read = io::copy(&mut entry.by_ref().take(LARGE_BYTES), &mut io::sink());
        archive.release();
        match read.map_err(|cause| damaged(format!("it cannot be unpacked: {cause}")))? {
            0 => break,
            more => len += more,
        }
    }
    let start = entry.data_start().filter(|_| len == entry.size());
    let content = start.and_then(|start| archive.slice(start as usize..(start + len) as usize));
    content.ok_or_else(|| damaged(format!("it does not hold the {} bytes that it declares", entry.size())))
}

fn unreadable(cause: impl Display) -> Error {
    damaged(format!("the npz archive cannot be read: {cause}"))
}

/// Writes each name's npy header and elements, uncompressed.
#[cfg(not(target_family = "wasm"))]
pub fn encode(
    writer: impl std::io::Write + std::io::Seek,
    arrays: &[(String, Array)],
    headers: &[Vec<u8>],
) -> std::io::Result<()> {
    use std::io::Write;

    let mut archive = zip::ZipWriter::new(writer);
    for ((name, array), header) in arrays.iter().zip(headers) {
        let options = zip::write::SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(header.len() + array.bytes().len() >= u32::MAX as usize);
        archive.start_file(format!("{name}.npy"), options)?;
        archive.write_all(header)?;
        archive.write_all(array.bytes())?;
    }
    archive.finish()?;
    Ok(())
}
