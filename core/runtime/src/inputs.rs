//! Matches what a caller gives to what a model declares, and explains any difference.

use std::collections::BTreeMap;

use tensorweft_compiler::Data;
use tensorweft_graph::{DType, Dim, Error, List, ModelDefinition, Port, Result};

use crate::lists::Held;
use crate::{Tensor, tensor};

/// Computes named tensors, checks them, and puts them in the order of the model's inputs.
pub(crate) async fn in_model_order(
    model: &dyn ModelDefinition,
    given: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
) -> Result<Vec<Held>> {
    let ports = model.given_inputs();
    let listed = |error: Error| {
        let described: Vec<String> = ports.iter().map(describe).collect();
        error.with_help(format!(
            "its inputs are {}",
            if ports.is_empty() { "none".into() } else { described.join(", ") }
        ))
    };
    let mut elements: Vec<BTreeMap<usize, Data>> = vec![BTreeMap::new(); ports.len()];
    for (name, value) in given {
        let name = name.as_ref();
        let unknown = || listed(Error::invalid(format!("{} has no input named {name:?}", model.name())));
        let place = |(input, port): (usize, &Port)| {
            Some((input, if port.name == name && !port.sequence { 0 } else { port.element_position(name)? }))
        };
        let (input, position) = ports.iter().enumerate().find_map(place).ok_or_else(unknown)?;
        let data = tensor::data(&value.into()).await.map_err(|error| error.at(format_args!("input {name:?}")))?;
        check_type(model.name(), &ports[input], data.dtype(), data.shape())?;
        if elements[input].insert(position, data).is_some() {
            return Err(Error::invalid(format!("input {name:?} is given twice")).with_help("give each input once"));
        }
    }
    let (mut ordered, mut absent) = (Vec::new(), Vec::new());
    for (port, mut tensors) in ports.iter().zip(elements) {
        absent.extend(
            (0..tensors.len())
                .find(|position| !tensors.contains_key(position))
                .map(|gap| format!("{:?}", port.element_name(gap))),
        );
        absent.extend((tensors.is_empty() && !port.optional && !port.sequence).then(|| format!("{:?}", port.name)));
        ordered.push(match port.sequence && !(port.optional && tensors.is_empty()) {
            true => Held::List(tensors.into_values().collect::<Vec<_>>().into()),
            false => tensors.remove(&0).map_or(Held::Absent, Held::Tensor),
        });
    }
    match &absent[..] {
        [] => Ok(ordered),
        _ => Err(listed(Error::invalid(format!("{} also needs input {}", model.name(), absent.join(" and "))))),
    }
}

fn describe(port: &Port) -> String {
    format!(
        "{:?} {}{}",
        if port.sequence { format!("{}[N]", port.name) } else { port.name.clone() },
        port.dtype,
        port.shape.as_ref().map_or(String::new(), |dims| List(dims).to_string())
    )
}

fn check_type(model: &str, port: &Port, dtype: DType, shape: &[usize]) -> Result<()> {
    let name = &port.name;
    if dtype != port.dtype {
        return Err(Error::invalid(format!("input {name:?} has dtype {dtype}, but {model} expects {}", port.dtype))
            .with_help(format!("convert it to {}", port.dtype)));
    }
    let Some(expected) = port.shape.as_ref().filter(|expected| !port.sequence && !fits(expected, shape)) else {
        return Ok(());
    };
    let help = match *shape {
        [n, h, w, c] if fits(expected, &[n, c, h, w]) => {
            "the data looks channels-last; transpose it with axes (0, 3, 1, 2)".into()
        }
        [n, c, h, w] if fits(expected, &[n, h, w, c]) => {
            "the data looks channels-first; transpose it with axes (0, 2, 3, 1)".into()
        }
        _ if fits(expected, &[&[1], shape].concat()) => "add a leading batch axis of size 1".into(),
        _ => format!("give it {} axes; those with a number must have that size", expected.len()),
    };
    Err(Error::invalid(format!("input {name:?} has shape {shape:?}, but {model} expects {}", List(expected)))
        .with_help(help))
}

fn fits(expected: &[Dim], shape: &[usize]) -> bool {
    expected.len() == shape.len()
        && expected.iter().zip(shape).all(|(dim, &size)| dim.as_usize().unwrap_or(size) == size)
}

/// Why the model may have refused inputs that each fit their declaration.
pub(crate) fn explain_refusal(given: &[(&Port, &[usize])]) -> String {
    let mut seen: Vec<(&Dim, &str, usize)> = Vec::new();
    for (port, shape) in given {
        for (dim, &size) in port.shape.iter().flatten().zip(*shape) {
            if let Some((_, first, other)) = seen.iter().find(|(seen_dim, _, other)| *seen_dim == dim && *other != size)
            {
                return format!("{dim} is {other} in input {first:?} but {size} in {:?}; make them equal", port.name);
            }
            seen.push((dim, &port.name, size));
        }
    }
    let given: Vec<String> = given.iter().map(|(port, shape)| format!("{:?} {shape:?}", port.name)).collect();
    format!("the model cannot take {}; check the inputs' sizes against its limits", given.join(", "))
}
