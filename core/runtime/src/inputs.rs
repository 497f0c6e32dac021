//! Matches what a caller gives to what a model declares, and explains any difference.

use tensorweft_graph::{DType, Dim, Error, List, Port, Result, Source};

/// Puts named values in the order of the model's inputs.
pub(crate) fn in_model_order<T>(
    model: &dyn Source,
    given: impl IntoIterator<Item = (impl AsRef<str>, T)>,
) -> Result<Vec<T>> {
    let ports = model.inputs();
    let listed = |error: Error| {
        let described: Vec<String> = ports.iter().map(describe).collect();
        error.with_help(format!(
            "its inputs are {}",
            if ports.is_empty() { "none".into() } else { described.join(", ") }
        ))
    };
    let mut ordered: Vec<Option<T>> = ports.iter().map(|_| None).collect();
    for (name, value) in given {
        let name = name.as_ref();
        let unknown = || listed(Error::invalid(format!("{} has no input named {name:?}", model.name())));
        if ordered[ports.iter().position(|port| port.name == name).ok_or_else(unknown)?].replace(value).is_some() {
            return Err(Error::invalid(format!("input {name:?} is given twice")).with_help("give each input once"));
        }
    }
    let absent = ports.iter().zip(&ordered).filter(|(_, value)| value.is_none());
    let absent: Vec<String> = absent.map(|(port, _)| format!("{:?}", port.name)).collect();
    let missing = || listed(Error::invalid(format!("{} also needs input {}", model.name(), absent.join(" and "))));
    ordered.into_iter().collect::<Option<_>>().ok_or_else(missing)
}

fn describe(port: &Port) -> String {
    format!(
        "{:?} {}{}",
        port.name,
        port.dtype,
        port.shape.as_ref().map_or(String::new(), |dims| List(dims).to_string())
    )
}

pub(crate) fn check_type(model: &str, port: &Port, dtype: DType, shape: &[usize]) -> Result<()> {
    let name = &port.name;
    if dtype != port.dtype {
        return Err(Error::invalid(format!("input {name:?} has dtype {dtype}, but {model} expects {}", port.dtype))
            .with_help(format!("convert it to {}", port.dtype)));
    }
    let Some(expected) = port.shape.as_ref().filter(|expected| !fits(expected, shape)) else { return Ok(()) };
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
pub(crate) fn explain_refusal(ports: &[Port], shapes: &[&[usize]]) -> String {
    let mut seen: Vec<(&Dim, &str, usize)> = Vec::new();
    for (port, shape) in ports.iter().zip(shapes) {
        for (dim, &size) in port.shape.iter().flatten().zip(*shape) {
            if let Some((_, first, other)) = seen.iter().find(|(own, _, other)| *own == dim && *other != size) {
                return format!("{dim} is {other} in input {first:?} but {size} in {:?}; make them equal", port.name);
            }
            seen.push((dim, &port.name, size));
        }
    }
    let given: Vec<String> =
        ports.iter().zip(shapes).map(|(port, shape)| format!("{:?} {shape:?}", port.name)).collect();
    format!("the model cannot take {}; check the inputs' sizes against its limits", given.join(", "))
}
