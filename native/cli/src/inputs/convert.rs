//! Forgives the widths that NumPy picks by itself: f64 for floats, and i64 or, on Windows, i32 for integers.

use tensorweft::{DType, Error, Port, Result, Tensor};

use crate::console::note;

pub fn to_declared_dtype(tensor: &Tensor, port: &Port, source: &str) -> Result<Tensor> {
    let (name, given, wanted) = (port.name(), tensor.dtype()?, port.dtype());
    match (given, wanted) {
        _ if given == wanted => return Ok(tensor.clone()),
        (DType::F64, DType::F32) | (DType::I32, DType::I64) | (DType::I64, DType::I32) => {}
        _ => {
            return Err(Error::invalid(format!(
                "input {name:?} has dtype {given} in {source}, but the model expects {wanted}"
            ))
            .with_help(format!("convert it to {wanted} before saving it")));
        }
    }
    let lost = tensor.scalars()?.find(|value| match wanted.is_float() {
        true => value.as_f64().is_finite() && value.cast(wanted).as_f64().is_infinite(),
        false => value.cast(wanted) != *value,
    });
    if let Some(value) = lost {
        return Err(Error::invalid(format!("input {name:?} is {wanted}, which cannot hold the {value} in {source}"))
            .with_help(format!("keep the values within the range of {wanted}")));
    }
    note(format_args!("converted {source} from {given} to {wanted} for input {name:?}"));
    Tensor::from_scalars(tensor.scalars()?, wanted, tensor.shape()?)
}
