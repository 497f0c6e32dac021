//! ONNX's sparse tensors, which are made dense as they are read.

use tensorweft_graph::{Array, Bytes, DType, Error, Result, element_count, ensure_room};

use super::external::ExternalFiles;
use super::tensor;
use super::wire::Message;
use crate::diagnose::damaged;

const VALUES: u64 = 1;
const INDICES: u64 = 2;
const DIMS: u64 = 3;

/// A few bytes of a file can stand for any number of zeros.
const MAX_DENSE_BYTES: usize = 1 << 30;

pub fn name(sparse: &Message) -> Result<String> {
    sparse.message(VALUES)?.map_or(Ok(String::new()), |values| values.text(tensor::NAME))
}

pub fn dense(sparse: &Message, external: &mut ExternalFiles) -> Result<Array> {
    let mut part = |number| sparse.message(number)?.map(|part| tensor::array(&part, external)).transpose();
    let (values, indices) = (part(VALUES)?.ok_or_else(|| damaged("it has no values"))?, part(INDICES)?);
    let shape = tensor::sizes(sparse.ints(DIMS)?)?;
    let (count, size) = (element_count(&shape).map_err(|error| damaged(error.message()))?, values.dtype().size());
    if count.saturating_mul(size) > MAX_DENSE_BYTES {
        return Err(Error::unsupported(format!("a sparse tensor of over {} GiB when dense", MAX_DENSE_BYTES >> 30)));
    }
    ensure_room(count * size)?;
    let misfit = || damaged(format!("its indices do not place {} values in the shape {shape:?}", values.len()));
    // Each value has one index, or one for each axis.
    let (indices, bounds) = match &indices {
        None if values.is_empty() => (Vec::new(), vec![count]),
        Some(given) if given.dtype() == DType::I64 && given.shape() == [values.len()] => (given.to_vec()?, vec![count]),
        Some(given) if given.dtype() == DType::I64 && given.shape() == [values.len(), shape.len().max(1)] => {
            (given.to_vec::<i64>()?, if shape.is_empty() { vec![1] } else { shape.clone() })
        }
        _ => return Err(misfit()),
    };
    let mut bytes = vec![0u8; count * size];
    for (place, value) in indices.chunks(bounds.len()).zip(values.bytes().chunks(size)) {
        let step = |at: usize, (&index, &bound): (&i64, &usize)| {
            usize::try_from(index).ok().filter(|&index| index < bound).map(|index| at * bound + index)
        };
        let at = place.iter().zip(&bounds).try_fold(0, step).ok_or_else(misfit)?;
        bytes[at * size..][..size].copy_from_slice(value);
    }
    Array::from_bytes(values.dtype(), shape, Bytes::new(bytes))
}
