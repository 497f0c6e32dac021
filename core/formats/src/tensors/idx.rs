//! IDX, the format of MNIST: two zero bytes, a dtype, a rank, and then sizes and elements, all big-endian.

use std::io::Read;

use tensorweft_graph::{Array, Bytes, DType, Result, element_count};

use crate::diagnose::{FETCH_AGAIN, damaged};

/// The file may be gzipped, as it is published. `name` is for messages.
pub fn decode(name: &str, bytes: &[u8]) -> Result<Array> {
    let array =
        if bytes.starts_with(&[0x1f, 0x8b]) { read(flate2::read::MultiGzDecoder::new(bytes)) } else { read(bytes) };
    array.map_err(|error| error.with_help(FETCH_AGAIN).at(name))
}

fn read(mut file: impl Read) -> Result<Array> {
    let mut take = |len: usize| {
        let mut part = Vec::new();
        file.by_ref()
            .take(len as u64)
            .read_to_end(&mut part)
            .map_err(|cause| damaged(format!("it cannot be unpacked: {cause}")))?;
        Result::<_>::Ok(part)
    };
    let (dtype, rank) = match take(4)?[..] {
        [0, 0, 0x08, rank] => (DType::U8, rank),
        [0, 0, 0x09, rank] => (DType::I8, rank),
        [0, 0, 0x0b, rank] => (DType::I16, rank),
        [0, 0, 0x0c, rank] => (DType::I32, rank),
        [0, 0, 0x0d, rank] => (DType::F32, rank),
        [0, 0, 0x0e, rank] => (DType::F64, rank),
        _ => return Err(damaged("it is not an IDX file")),
    };
    let shape: Vec<usize> =
        take(4 * usize::from(rank))?.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    let len = element_count(&shape)?.saturating_mul(dtype.size());
    // One byte more shows a file that is too long, and makes the unpacker check its sum.
    let mut elements = take(len.saturating_add(1))?;
    if shape.len() != usize::from(rank) || elements.len() != len {
        return Err(damaged(format!("its length does not fit its shape, {shape:?}")));
    }
    elements.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    Array::from_bytes(dtype, shape, Bytes::new(elements))
}
