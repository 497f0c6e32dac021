//! The plain operations between a Functional model's layers: `keras.ops` in Keras 3, and TensorFlow's functions in Keras 2.
//! They have their settings as arguments, or in Keras 3 in their configuration.

use serde_json::Value as Json;
use tensorweft_graph::{DType, Result};

use super::activation;
use crate::diagnose::damaged;
use crate::onnx::builder::Value;
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::dtype;
use crate::tensorflow::keras::layer::{Arg, Layer};
use crate::tensorflow::keras::network::class;
use crate::tensorflow::ops::arithmetic::gelu;
use crate::tensorflow::ops::index::{Subscript, subscript};
use crate::tensorflow::ops::movement::{stack, transpose};

/// By name, in small letters and without underscores, to ONNX's op.
const UNARY: &[(&str, &str)] = &[
    ("abs", "Abs"),
    ("absolute", "Abs"),
    ("cos", "Cos"),
    ("exp", "Exp"),
    ("log", "Log"),
    ("logicalnot", "Not"),
    ("negative", "Neg"),
    ("sin", "Sin"),
    ("sqrt", "Sqrt"),
];
const BINARY: &[(&str, &str)] = &[
    ("add", "Add"),
    ("equal", "Equal"),
    ("greater", "Greater"),
    ("less", "Less"),
    ("logicaland", "And"),
    ("logicalor", "Or"),
    ("maximum", "Max"),
    ("minimum", "Min"),
    ("multiply", "Mul"),
    ("pow", "Pow"),
    ("power", "Pow"),
    ("subtract", "Sub"),
];
const REDUCTIONS: &[(&str, &str)] =
    &[("max", "ReduceMax"), ("mean", "ReduceMean"), ("min", "ReduceMin"), ("sum", "ReduceSum")];

pub fn apply<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let written = l.config.text("function", class(l.entry))?;
    // Other modules have other functions of the same names.
    let modules = ["__operators__.", "compat.v1.", "linalg.", "math.", "nn."];
    let name = modules.into_iter().fold(written, |name, module| name.trim_start_matches(module));
    let name = name.replace('_', "").to_lowercase();
    let (name, builder) = (name.trim_start_matches("reduce"), l.builder);
    let find = |table: &[(&str, &'static str)]| table.iter().find(|(own, _)| *own == name).map(|(_, op)| *op);
    let first = || l.inputs().first().map(|x| x.value).ok_or_else(|| damaged("its first argument is no tensor"));
    let all = || l.inputs().iter().map(|x| x.value).collect::<Vec<_>>();
    let axis = |default| Ok(ints(l, 1, &["axis"])?.and_then(|axes| axes.first().copied()).unwrap_or(default));
    let axes = || ints(l, 1, &["axis"])?.map_or_else(|| Ok((0..first()?.rank()?).collect()), Ok);
    let keeps = l.args.flag("keepdims") || l.config.flag("keepdims", false)?;
    let listed = |keys| ints(l, 1, keys)?.ok_or_else(|| damaged(format!("it has no {}", keys[0])));
    if let Some(op) = find(BINARY) {
        return operands(l).map(|[a, b]| a.with(op, b));
    } else if let Some(op) = find(UNARY) {
        return Ok(first()?.map(op));
    } else if let Some(op) = find(REDUCTIONS) {
        return Ok(first()?.reduce(op, &axes()?, keeps));
    }
    Ok(match name {
        "divide" | "truediv" | "truedivide" => operands(l).map(|[a, b]| a.cast(DType::F32) / b.cast(DType::F32))?,
        "notequal" => operands(l).map(|[a, b]| a.equal(b).map("Not"))?,
        "matmul" if !["transpose_a", "transpose_b", "adjoint_a", "adjoint_b"].iter().any(|key| l.args.flag(key)) => {
            operands(l).map(|[a, b]| a.with("MatMul", b))?
        }
        "square" => first()? * first()?,
        "relu" | "relu6" | "sigmoid" | "silu" | "softplus" | "tanh" => activation::named(l, name, first()?)?,
        "hardsigmoid" => activation::named(l, "hard_sigmoid", first()?)?,
        "gelu" => gelu(first()?, l.args.flag("approximate") || l.config.flag("approximate", false)?),
        "softmax" => activation::softmax(first()?, &[axis(-1)?], None, false),
        "any" => first()?.cast(DType::Bool).any(builder.ints(&axes()?), keeps),
        "all" => first()?.cast(DType::Bool).all(builder.ints(&axes()?), keeps),
        "cast" | "converttotensor" | "identity" => first()?.cast(wanted_dtype(l, first()?)?),
        "zeroslike" | "oneslike" => {
            builder.scalar(wanted_dtype(l, first()?)?, f64::from(name == "oneslike")).expand(first()?.shape())
        }
        "concat" | "concatenate" => builder.concat(&all(), axis(0)?),
        "stack" => stack(builder, &all(), axis(0)?),
        "expanddims" => first()?.unsqueeze(&listed(&["axis"])?),
        "squeeze" => ints(l, 1, &["axis"])?.map_or(first()?.map("Squeeze"), |axes| all()[0].squeeze(&axes)),
        "reshape" => first()?.reshaped(&listed(&["newshape", "shape"])?),
        "transpose" => match ints(l, 1, &["axes", "perm"])? {
            Some(order) => transpose(first()?, &order)?,
            None => first()?.permute(&(0..first()?.rank()?).rev().collect::<Vec<_>>()),
        },
        "getitem" => {
            let entries = match l.args.get(1, "key").or(l.args.get(1, "slice_spec")) {
                Some(Arg::List(all)) => all.iter().map(|own| entry(l, own)).collect::<Result<Vec<_>>>()?,
                only => vec![entry(l, only.unwrap_or(&Arg::Plain(&Json::Null)))?],
            };
            subscript(first()?, &entries)?
        }
        _ => return unsupported(format!("operation {}", written.escape_debug())),
    })
}

/// By default that of `x`.
fn wanted_dtype(l: &Layer, x: Value) -> Result<DType> {
    match l.args.get(1, "dtype") {
        Some(Arg::Plain(name)) => dtype(name),
        // Keras 2 has the layer's own dtype in the configuration.
        _ if l.is_three() && l.config.has("dtype") => dtype(&l.config.0["dtype"]),
        _ => Ok(x.dtype()),
    }
}

/// A number takes the dtype of the tensor beside it, unless that would lose its fraction.
fn operands<'a>(l: &Layer<'a>) -> Result<[Value<'a>; 2]> {
    let second = ["y", "x2", "b"].into_iter().find_map(|name| l.args.get(1, name));
    let operand = |arg: Option<&Arg<'a>>| match arg.map(|arg| (arg, arg.tensors())) {
        Some((_, tensors)) if tensors.len() == 1 => Ok((tensors[0].value, tensors[0].value.dtype().is_float(), true)),
        Some((Arg::Plain(Json::Number(own)), _)) => {
            Ok((l.builder.scalar(DType::F64, own.as_f64().unwrap_or(0.0)), own.is_f64(), false))
        }
        _ => match numbers(arg) {
            Some(all) => Ok((l.builder.vector(all), true, false)),
            None => unsupported("an operand that is not a tensor, a number or a list of numbers"),
        },
    };
    let both = [operand(l.args.get(0, "x"))?, operand(second)?];
    let dtype = both.iter().find(|(.., is_tensor)| *is_tensor).map_or(DType::F32, |(value, ..)| value.dtype());
    let dtype = if both.iter().any(|(_, is_float, _)| *is_float) { DType::F32 } else { dtype };
    Ok(both.map(|(value, _, is_tensor)| match value.as_number().filter(|_| !is_tensor) {
        Some(number) => l.builder.scalar(dtype, number),
        None => value.cast(dtype),
    }))
}

fn numbers(arg: Option<&Arg>) -> Option<Vec<f32>> {
    let number = |own: &Json| Some(own.as_f64()? as f32);
    match arg? {
        Arg::List(all) => all.iter().map(|own| if let Arg::Plain(own) = own { number(own) } else { None }).collect(),
        Arg::Plain(own) => own.as_array()?.iter().map(number).collect(),
        Arg::Tensor(_) => None,
    }
}

/// One integer or a list, under any of `keys`.
fn ints(l: &Layer, position: usize, keys: &[&str]) -> Result<Option<Vec<i64>>> {
    let int = |arg: &Arg| if let Arg::Plain(own) = arg { own.as_i64() } else { None };
    let given = match keys.iter().find_map(|key| l.args.get(position, key)) {
        None => return keys.iter().find(|key| l.config.has(key)).map(|key| l.config.ints(key, None)).transpose(),
        Some(Arg::List(all)) => all.iter().map(int).collect(),
        Some(only) => int(only).map(|only| vec![only]),
    };
    if given.is_none() { unsupported(format!("a computed {}", keys[0])) } else { Ok(given) }
}

fn entry<'a>(l: &Layer<'a>, arg: &Arg<'a>) -> Result<Subscript<'a>> {
    let refused = || unsupported("a subscript that is not made of numbers");
    let Arg::Plain(own) = arg else { return refused() };
    let slice = own.get("config").unwrap_or(own);
    let bounds = ["start", "stop", "step"].map(|key| &slice[key]);
    Ok(match (own, own.as_i64()) {
        (Json::Null, _) => Subscript::NewAxis,
        (_, Some(index)) => Subscript::Index(l.builder.int(index)),
        _ if class(own) == "__ellipsis__" => Subscript::Ellipsis,
        _ if slice.get("start").is_some() && bounds.iter().all(|bound| bound.is_null() || bound.is_i64()) => {
            let [start, end, step] = bounds.map(Json::as_i64);
            let [start, end] = [start, end].map(|bound| bound.map(|bound| l.builder.int(bound)));
            Subscript::Range { start, end, step: step.unwrap_or(1) }
        }
        _ => return refused(),
    })
}
