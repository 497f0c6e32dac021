//! Ops that run on the host, because the sizes of their results, or their amount of work, depend on values.
//!
//! Each function here reads a node's attributes, and returns what to run.

pub mod assertion;
pub mod coupling;
pub mod determinant;
pub mod lookup;
pub mod ngrams;
pub mod regions;
pub mod select;
pub mod suppress;
pub mod trees;

use tensorweft_graph::{Array, DType, Error, Result, Scalar, element_count, ensure_room};

/// A host op takes a few words for each element of it, or for each row if those are empty.
fn operand(inputs: &[Option<Array>], index: usize) -> Result<&Array> {
    let found = inputs.get(index).and_then(Option::as_ref);
    let array = found.ok_or_else(|| Error::invalid(format!("input {index} is missing")))?;
    ensure_room(array.shape().iter().fold(2 * size_of::<f64>(), |bytes, &size| bytes.saturating_mul(size.max(1))))?;
    Ok(array)
}

/// The one value of an optional input.
fn single(inputs: &[Option<Array>], index: usize) -> Result<Option<Scalar>> {
    match inputs.get(index).and_then(Option::as_ref) {
        Some(array) if array.len() > 1 => {
            Err(Error::invalid(format!("input {index} is {}, and must be one value", array.ty())))
        }
        given => Ok(given.and_then(|array| array.scalars().next())),
    }
}

fn floats(array: &Array) -> Result<Vec<f64>> {
    match array.dtype() {
        DType::F32 => Ok(array.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect()),
        dtype if dtype.is_float() => Ok(array.scalars().map(Scalar::as_f64).collect()),
        _ => Err(Error::invalid(format!("an operand is {}, where floats are expected", array.ty()))),
    }
}

/// Zeros to fill a result of this shape, whose size a file may have made up.
fn zeros(shape: &[usize]) -> Result<Vec<f64>> {
    let count = element_count(shape)?;
    ensure_room(count.saturating_mul(2 * size_of::<f64>())).map(|()| vec![0.0; count])
}
