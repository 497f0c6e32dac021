//! Lookups of labels and categories. Strings are their codes here.

use std::collections::HashMap;
use std::sync::Arc;

use tensorweft_graph::{Array, DType, Error, HostOp, Result, Scalar};

use super::operand;
use crate::onnx::attributes::{Attribute, Attributes};

/// Floats that are equal, or are both NaN, have one key. Among integers a float counts by its whole part, if it has one.
fn key(number: Scalar, among_floats: bool) -> Option<i64> {
    match number.as_f64() {
        float if !among_floats => float.is_finite().then(|| number.as_int() as i64),
        float if float.is_nan() => Some(-1),
        float => Some((float + 0.0).to_bits() as i64),
    }
}

/// Without a `default`, a value that is not among the keys is an error. Of equal keys the last counts.
fn lookup(keys: &Array, values: Array, default: Option<Scalar>) -> Result<HostOp> {
    if keys.len() != values.len() {
        return Err(Error::invalid(format!("it has {} keys and {} values", keys.len(), values.len())));
    }
    let is_float = keys.dtype().is_float();
    let table: HashMap<Option<i64>, Scalar> =
        keys.scalars().map(|each| key(each, is_float)).zip(values.scalars()).collect();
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
    let stated = any_list(attributes, "default_").ok();
    if stated.as_ref().is_some_and(|(own_kind, _)| own_kind.ends_with("strings") != kind.ends_with("strings")) {
        return Err(Error::invalid("its default and its values must both be strings, or both numbers"));
    }
    let default = match stated.and_then(|(_, default)| default.scalars().next()) {
        Some(default) => default,
        None if kind.ends_with("strings") => attributes.required::<i64>("default_string")?.into(),
        None if values.dtype().is_float() => attributes.get("default_float", -0.0)?.into(),
        None => attributes.get("default_int64", -1i64)?.into(),
    };
    let (find, wanted) = (lookup(&keys, values, Some(default))?, keys.dtype());
    Ok(Arc::new(move |inputs| match operand(inputs, 0)?.dtype() {
        given if given.is_float() == wanted.is_float() => find(inputs),
        given => Err(Error::invalid(format!("its keys are {wanted}, and it is given {given}"))),
    }))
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
