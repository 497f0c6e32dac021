//! Ops that run on the host, because the sizes of their results, or their amount of work, depend on values.
//!
//! Each function here reads a node's attributes, and returns what to run.

pub mod determinant;
pub mod ngrams;
pub mod regions;
pub mod select;
pub mod suppress;

use tensorweft_graph::{Array, Error, Result, Scalar, element_count};

fn operand(inputs: &[Option<Array>], index: usize) -> Result<&Array> {
    inputs.get(index).and_then(Option::as_ref).ok_or_else(|| Error::invalid(format!("input {index} is missing")))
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
    match array.dtype().is_float() {
        true => Ok(array.scalars().map(Scalar::as_f64).collect()),
        false => Err(Error::invalid(format!("an operand is {}, where floats are expected", array.ty()))),
    }
}

fn positions(values: impl IntoIterator<Item = usize>, shape: &[usize]) -> Result<Array> {
    Array::from_vec(values.into_iter().map(|value| value as i64).collect(), shape)
}

/// Zeros to fill a result of this shape, whose size a file may have made up.
fn zeros(shape: &[usize]) -> Result<Vec<f64>> {
    let (count, mut values) = (element_count(shape)?, Vec::new());
    values
        .try_reserve_exact(count)
        .map_err(|_| Error::invalid(format!("a result of shape {shape:?} does not fit in memory")))?;
    values.resize(count, 0.0);
    Ok(values)
}
