//! What TensorFlow's ops mean: a file for each family, and the `table` of them all.

pub mod arithmetic;
pub mod boxes;
mod checks;
mod colours;
pub mod complex;
mod erfc;
pub mod image;
pub mod index;
mod lists;
pub mod movement;
mod prelude;
mod random;
pub mod recurrent;
mod reduce;
mod segments;
pub mod signal;
mod table;
pub mod windows;

use self::prelude::*;
use self::table::Lower;

fn find(op: &str) -> Option<Lower> {
    table::OPS.iter().find(|(names, _)| names.split(' ').any(|name| name == op)).map(|&(_, lower)| lower)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    table::OPS.iter().flat_map(|(names, _)| names.split(' '))
}

/// The names of an op's results, if they have different ones.
pub fn result_names(op: &str) -> &'static [&'static str] {
    if let Some(Lower::Many(names, _)) = find(op) { names } else { &[] }
}

/// For a node that has the attributes of a file, all of which must be read.
pub fn apply_node<'a>(op: &str, call: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let results = apply(op, call)?;
    call.finish(op)?;
    Ok(results)
}

pub fn apply<'a>(op: &str, call: &Call<'a>) -> Result<Vec<Value<'a>>> {
    if let Some(result) = complex::arithmetic(op, &call.inputs) {
        return Ok(vec![result]);
    }
    Ok(vec![match find(op) {
        None => return unsupported(format!("op {}", op.escape_debug())),
        Some(Lower::Many(_, lower)) => return lower(call),
        Some(Lower::Same(name, count)) if call.inputs.len() == count => call.builder.node(name, &call.inputs).one(),
        Some(Lower::Same(_, count)) => {
            return Err(damaged(format!("it has {} inputs, and takes {count}", call.inputs.len())));
        }
        Some(Lower::Moves(lower)) => match call.inputs.first().and_then(|x| x.parts()) {
            Some(parts) => {
                let [real, imaginary] =
                    parts.map(|part| lower(&Call { inputs: [&[part], &call.inputs[1..]].concat(), ..call.clone() }));
                real?.complex(imaginary?)
            }
            None => lower(call)?,
        },
        Some(Lower::One(lower)) => lower(call)?,
    }])
}
