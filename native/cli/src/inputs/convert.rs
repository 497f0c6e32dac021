//! Forgives the widths that NumPy picks by itself: f64 for floats, and i64 or, on Windows, i32 for integers.

use tensorweft::internal::arrays::Array;
use tensorweft::{DType, Error, Port, Result};

use crate::console::note;

pub fn to_declared_dtype(array: &Array, port: &Port, source: &str) -> Result<Array> {
    let (name, given, wanted) = (port.name(), array.dtype(), port.dtype());
    match (given, wanted) {
        _ if given == wanted => return Ok(array.clone()),
        (DType::F64, DType::F32) | (DType::I32, DType::I64) | (DType::I64, DType::I32) => {}
        _ => {
            return Err(Error::invalid(format!(
                "input {name:?} has dtype {given} in {source}, but the model expects {wanted}"
            ))
            .with_help(format!("convert it to {wanted} before saving it")));
        }
    }
    let lost = array.scalars().find(|value| match wanted.is_float() {
        true => value.as_f64().is_finite() && value.cast(wanted).as_f64().is_infinite(),
        false => value.cast(wanted) != *value,
    });
    if let Some(value) = lost {
        return Err(Error::invalid(format!("input {name:?} is {wanted}, which cannot hold the {value} in {source}"))
            .with_help(format!("keep the values within the range of {wanted}")));
    }
    note(format_args!("converted {source} from {given} to {wanted} for input {name:?}"));
    Array::from_scalars(wanted, array.shape(), array.scalars())
}
