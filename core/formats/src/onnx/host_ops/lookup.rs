//! Lookups of labels and categories. Strings are their codes here.

use std::collections::HashMap;
use std::sync::Arc;

use tensorweft_graph::{Array, DType, Error, HostOp, Result, Scalar};

use super::operand;
use crate::onnx::attributes::{Attribute, Attributes};

/// Floats that are equal, or are both NaN, have one key.
fn key(number: Scalar, is_float: bool) -> i64 {
    match number.as_f64() {
        _ if !is_float => number.as_int() as i64,
        float if float.is_nan() => -1,
        float => (float + 0.0).to_bits() as i64,
    }
}

/// Without a `default`, a value that is not among the keys is an error. Of equal keys the last counts.
fn lookup(keys: &Array, values: Array, default: Option<Scalar>) -> Result<HostOp> {
    if keys.len() != values.len() {
        return Err(Error::invalid(format!("it has {} keys and {} values", keys.len(), values.len())));
    }
    let is_float = keys.dtype().is_float();
    let table: HashMap<i64, Scalar> = keys.scalars().map(|each| key(each, is_float)).zip(values.scalars()).collect();
    Ok(Arc::new(move |inputs| {
        let x = operand(inputs, 0)?;
        let find = |(at, each): (usize, Scalar)| {
            table.get(&key(each, is_float)).copied().or(default).ok_or_else(|| {
                Error::invalid(format!("element {at} is none of its {} categories", table.len()))
                    .with_help("give only the categories that the model was fitted to")
            })
        };
        let found = x.scalars().enumerate().map(find).collect::<Result<Vec<_>>>()?;
        Ok(vec![Array::from_scalars(values.dtype(), x.shape(), found)?])
    }))
}

fn integers(values: &[i64]) -> Result<Array> {
    Array::from_vec(values.to_vec(), &[values.len()])
}

/// The attribute whose name starts so, whatever it holds, with the rest of its name.
fn any_list<'a>(attributes: &'a Attributes, start: &str) -> Result<(&'a str, Array)> {
    for (name, value) in attributes.0.iter() {
        let Some(kind) = name.strip_prefix(start) else { continue };
        match value {
            Attribute::Ints(values) => return Ok((kind, integers(values)?)),
            Attribute::Floats(values) => return Ok((kind, Array::from_vec(values.clone(), &[values.len()])?)),
            Attribute::Tensor(array) => return Ok((kind, array.clone())),
            _ => {}
        }
    }
    Err(Error::invalid(format!("it has no attribute {start}*")))
}

pub fn encode_labels(attributes: &Attributes) -> Result<HostOp> {
    let ((_, keys), (kind, values)) = (any_list(attributes, "keys_")?, any_list(attributes, "values_")?);
    let stated = any_list(attributes, "default_").ok().and_then(|(_, default)| default.scalars().next());
    let default = match stated {
        Some(default) => default,
        None if kind.ends_with("strings") => attributes.required::<i64>("default_string")?.into(),
        None if values.dtype().is_float() => attributes.get("default_float", -0.0)?.into(),
        None => attributes.get("default_int64", -1i64)?.into(),
    };
    lookup(&keys, values, Some(default))
}

fn between(attributes: &Attributes, [from, to]: [&str; 2], default: i64) -> Result<HostOp> {
    lookup(&integers(attributes.required(from)?)?, integers(attributes.required(to)?)?, Some(default.into()))
}

pub fn categories_of_strings(attributes: &Attributes) -> Result<HostOp> {
    between(attributes, ["cats_strings", "cats_int64s"], attributes.get("default_int64", -1)?)
}

pub fn strings_of_categories(attributes: &Attributes) -> Result<HostOp> {
    between(attributes, ["cats_int64s", "cats_strings"], attributes.required("default_string")?)
}

/// Those of a `OneHotEncoder`.
pub fn categories<'a>(attribute: impl Fn(&str) -> Option<&'a [i64]>) -> &'a [i64] {
    attribute("cats_strings").or_else(|| attribute("cats_int64s")).unwrap_or_default()
}

/// The place of each value among the categories, or -1.
pub fn places_of_categories(attributes: &Attributes) -> Result<HostOp> {
    let all = categories(|name| attributes.optional(name).ok().flatten());
    let places = Array::from_scalars(DType::I64, &[all.len()], (0..all.len() as i64).map(Scalar::from))?;
    lookup(&integers(all)?, places, attributes.get("zeros", true)?.then_some((-1i64).into()))
}
