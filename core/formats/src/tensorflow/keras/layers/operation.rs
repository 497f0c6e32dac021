//! The plain operations between a Functional model's layers: `keras.ops` in Keras 3, and TensorFlow's functions in
//! Keras 2. Most are one of a graph's ops.

use serde_json::Value as Json;
use tensorweft_graph::{DType, Result};

use super::arguments::{Arguments, Scalars};
use super::{activation, numerical, spatial};
use crate::diagnose::damaged;
use crate::onnx::builder::{END, Value};
use crate::tensorflow::call::{Attr, Call, unsupported};
use crate::tensorflow::graph::json;
use crate::tensorflow::keras::call::{Arg, NAMED, Tensor};
use crate::tensorflow::keras::dtypes;
use crate::tensorflow::keras::entry::class;
use crate::tensorflow::keras::layer::Layer;
use crate::tensorflow::ops::arithmetic::{floor_mod, gelu, leaky_relu};
use crate::tensorflow::ops::index::{Subscript, subscript};
use crate::tensorflow::ops::movement::{stack, transpose};
use crate::tensorflow::{harmless, ops};

// Each is a graph's op, whose name in small letters is the operation's, unless that comes before a `=`.
const OF_ANY: &str = "negative=Neg Sign Square";
const OF_FLOATS: &str = "Acos Acosh arccos=Acos arccosh=Acosh arcsin=Asin arcsinh=Asinh arctan=Atan arctanh=Atanh Asin \
    Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 fabs=Abs Floor IsFinite IsInf IsNan Log Log1p Reciprocal Rsqrt Sin \
    Sinh Sqrt Tan";
const ARITHMETIC: &str = "Add BitwiseAnd BitwiseOr BitwiseXor FloorDiv fmod=TruncateMod Maximum Minimum multiply=Mul Pow \
    power=Pow SquaredDifference subtract=Sub";
/// Keras 3 makes tensors of their operands before it chooses a dtype.
const OF_TENSORS: &str = "Equal FloorMod mod=FloorMod Greater GreaterEqual Less LessEqual NotEqual";
const OF_BOOLS: &str = "LogicalAnd LogicalOr";
const REDUCTIONS: &str = "All amax=Max amin=Min Any Max Mean Min Prod Sum";

const FIRST: (usize, &[&str]) = (0, &["x", "x1"]);
const SECOND: (usize, &[&str]) = (1, &["y", "x2", "b", "bias"]);
/// With the names that TensorFlow 1 has for it.
const AXIS: &[&str] = &["axis", "dim", "dimension", "reduction_indices", "squeeze_dims"];
const KEEP_AXES: &[&str] = &["keepdims", "keep_dims"];

pub fn apply<'a>(l: &Layer<'a>) -> Result<Vec<Tensor<'a>>> {
    let written = l.config.text("function", class(l.entry))?;
    // Other modules have other functions of the same names.
    let modules = ["__operators__.", "compat.v1.", "linalg.", "math.", "nn."];
    let name = modules.into_iter().fold(written, |name, module| name.trim_start_matches(module));
    let name = name.replace('_', "").to_lowercase();
    let name = name.trim_start_matches("reduce");
    let results = results(l, name, written)?;
    l.args.finish(written, |key| harmless::ARGUMENTS.has(name, key))?;
    if !l.is_three() {
        // That of the layer around the operation, which casts nothing.
        l.config.ignore(&["dtype"]);
    }
    let mask = surviving_mask(l, name, &results)?;
    Ok(results.into_iter().map(|value| Tensor { value, mask }).collect())
}

/// A mask is an attribute of its tensor, so it survives the operations that return their operand as it is.
fn surviving_mask<'a>(l: &Layer<'a>, name: &str, results: &[Value<'a>]) -> Result<Option<Value<'a>>> {
    let ("abs" | "absolute" | "cast" | "converttotensor" | "round", [result]) = (name, results) else {
        return Ok(None);
    };
    let x = Arguments(l).first()?;
    let dtype = l.args.first_dtype.map_or(Ok(x.value.dtype()), dtypes::named)?;
    let is_unchanged = match name {
        "abs" | "absolute" => !dtype.is_signed(),
        "round" => !dtype.is_float(),
        "converttotensor" if result.dtype() == x.value.dtype() && Arguments(l).get(1, &["dtype"]).is_none() => true,
        _ => result.dtype() == dtype,
    };
    Ok(x.mask.filter(|_| is_unchanged))
}

/// `name` is in small letters, without its module and its underscores.
fn results<'a>(l: &Layer<'a>, name: &str, written: &str) -> Result<Vec<Value<'a>>> {
    let (builder, args) = (l.builder, Arguments(l));
    let find = |table: &'static str| {
        let mut rows = table.split_whitespace().map(|row| row.split_once('=').unwrap_or((row, row)));
        rows.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, op)| op)
    };
    let op = |op, inputs: &[Value<'a>], attrs: &[(&str, Attr)]| ops::apply(op, &Call::new(builder, inputs, attrs));
    let flag = |attr, keys: &[&str]| args.flag(keys).map(|truth| (attr, Attr::Int(truth.into())));
    let first = || args.first().map(|x| x.value);
    let real = || first().map(activation::real);
    let counted = |x: Value<'a>| if x.dtype() == DType::Bool { x.cast(DType::I32) } else { x };
    let pair = || args.operands([FIRST, SECOND], Scalars::Weak);
    let axis = |default: Option<i64>| args.int(1, AXIS, default);
    let axes = || args.ints(1, AXIS)?.map_or_else(|| Ok((0..first()?.rank()?).collect()), Ok);
    // Without an axis, Keras 3 flattens the operand, and TensorFlow takes its first axis.
    let is_flat = || l.is_three() && args.get(1, AXIS).is_none();
    let along_axis = || first().map(|x| if is_flat() { x.reshaped(&[-1]) } else { x });
    if let Some(same) = find(ARITHMETIC) {
        return op(same, &pair()?, &[]);
    } else if let Some(same) = find(OF_TENSORS) {
        return op(same, &args.operands([FIRST, SECOND], Scalars::Strong)?, &[]);
    } else if let Some(same) = find(OF_BOOLS) {
        let [a, b] = [FIRST, SECOND].map(|(position, keys)| args.tensor(position, keys, DType::Bool));
        return op(same, &[a?, b?], &[]);
    } else if let Some(same) = find(OF_ANY) {
        return op(same, &[counted(first()?)], &[]);
    } else if let Some(same) = find(OF_FLOATS) {
        return op(same, &[real()?], &[]);
    } else if let Some(same) = find(REDUCTIONS) {
        let x = first()?;
        let (same, dtype) = match (same, x.dtype()) {
            ("All", _) | ("Min", DType::Bool) => ("All", DType::Bool),
            ("Any", _) | ("Max", DType::Bool) => ("Any", DType::Bool),
            ("Mean", dtype) if l.is_three() => (same, dtypes::real(dtype)),
            ("Prod" | "Sum", dtype) if l.is_three() => (same, dtypes::accumulated(dtype)),
            (_, dtype) => (same, dtype),
        };
        return op(same, &[x.cast(dtype), builder.ints(&axes()?)], &[flag("keep_dims", KEEP_AXES)?]);
    }
    Ok(vec![match name {
        "abs" | "absolute" => first().map(|x| if x.dtype().is_signed() { x.map("Abs") } else { x })?,
        "round" if args.int(NAMED, &["decimals"], 0)? == 0 => {
            return op("Round", &[activation::operand(first()?)], &[]);
        }
        "logicalnot" => first()?.cast(DType::Bool).map("Not"),
        "biasadd" if !args.text("data_format", "NHWC")?.starts_with("NC") => pair().map(|[x, bias]| x + bias)?,
        "divide" | "truediv" | "truedivide" => {
            let [a, b] = [FIRST, SECOND].map(|(position, keys)| args.required(position, keys));
            let dtype = match args.common_dtype(&[a?, b?], Scalars::Weak)? {
                // As TensorFlow's own division has it.
                DType::I32 | DType::I64 | DType::U32 if !l.is_three() => DType::F64,
                other => dtypes::real(other),
            };
            let [a, b] = [FIRST, SECOND].map(|(position, keys)| args.tensor(position, keys, dtype));
            a? / b?
        }
        "floordivide" => match pair()? {
            // From 3.16 on the quotient agrees with the remainder, as in Python: 1 // 0.1 is 9.
            [a, b] if a.dtype().is_float() && l.is_since(16) => {
                ((a - floor_mod(a, b)) / b).map("Round").unless(b.equal(0.0), a / b)
            }
            operands => return op("FloorDiv", &operands, &[]),
        },
        "matmul" => {
            let transposed = |attr, keys: [&str; 2]| {
                Result::<_>::Ok((attr, Attr::Int((args.flag(&keys[..1])? | args.flag(&keys[1..])?).into())))
            };
            let transposes = [
                transposed("adj_x", ["transpose_a", "adjoint_a"])?,
                transposed("adj_y", ["transpose_b", "adjoint_b"])?,
            ];
            return op("BatchMatMulV2", &pair()?.map(|x| x.cast(matmul_dtype(l, x.dtype()))), &transposes);
        }
        "einsum" if l.is_three() => {
            let given = (0..l.args.positional_count()).map(|at| args.required(at, &["operand"]));
            let factors = args.promote(&given.collect::<Result<Vec<_>>>()?, Scalars::Strong)?;
            let dtype = matmul_dtype(l, factors.first().map_or(DType::F32, |x| x.dtype()));
            let factors: Vec<Value> = factors.into_iter().map(activation::real).collect();
            builder.node("Einsum", &factors).text("equation", l.config.text("subscripts", "")?).one().cast(dtype)
        }
        "clip" | "clipbyvalue" => {
            let places = [FIRST, (1, &["x_min", "clip_value_min"]), (2, &["x_max", "clip_value_max"])];
            return op("ClipByValue", &args.operands(places, Scalars::Weak)?, &[]);
        }
        "where" if args.get(1, FIRST.1).is_some() => {
            let [yes, no] = args.operands([(1, FIRST.1), (2, SECOND.1)], Scalars::Weak)?;
            let select = if written.starts_with("compat") { "Select" } else { "SelectV2" };
            return op(select, &[args.tensor(0, &["condition"], DType::Bool)?, yes, no], &[]);
        }

        // That of `keras.activations`, which has the settings of the layer.
        "relu" if written == "ReLU" => activation::rectifier(written, l.config, first()?)?,
        "relu" | "relu6" | "selu" | "sigmoid" | "softplus" | "softsign" | "tanh" => {
            activation::named(l, name, first()?)?
        }
        "silu" => match args.float(&["beta"], 1.0)? {
            1.0 => activation::named(l, name, real()?)?,
            beta => real()? * (real()? * beta).map("Sigmoid"),
        },
        "hardsigmoid" => activation::named(l, "hard_sigmoid", real()?)?,
        "hardsilu" => activation::named(l, "hard_silu", real()?)?,
        "celu" => real()?.node("Celu", &[]).float("alpha", args.float(&["alpha"], 1.0)?).one(),
        "elu" => real()?.node("Elu", &[]).float("alpha", args.float(&["alpha"], 1.0)?).one(),
        "leakyrelu" => leaky_relu(real()?, args.float(&["negative_slope", "alpha"], 0.2)?),
        "gelu" => gelu(real()?, args.flag(&["approximate"])?),
        "softmax" | "logsoftmax" => {
            let x = real()?;
            let axes = activation::softmax_axes(l, x, args.ints(1, AXIS)?)?;
            activation::softmax(if name == "softmax" { "Softmax" } else { "LogSoftmax" }, x, &axes)
        }

        "argmax" | "argmin" => {
            let kind = args.text("output_type", if l.is_three() { "int32" } else { "int64" })?;
            let same = if name == "argmax" { "ArgMax" } else { "ArgMin" };
            let attrs = [("output_type", Attr::Type(dtypes::named(&kind.into())))];
            let found = op(same, &[counted(along_axis()?), builder.int(axis(Some(0))?)], &attrs)?[0];
            if args.flag(KEEP_AXES)? { found.unsqueeze(&axes()?) } else { found }
        }
        "cumsum" => {
            let x = along_axis()?;
            let operands = [counted(x.cast(wanted_dtype(args, x)?)), builder.int(axis(Some(0))?)];
            return op("Cumsum", &operands, &[flag("exclusive", &["exclusive"])?, flag("reverse", &["reverse"])?]);
        }
        "std" | "var" | "variance" => {
            let centred = real()? - real()?.reduce("ReduceMean", &axes()?, true);
            let variance = (centred * centred).reduce("ReduceMean", &axes()?, args.flag(KEEP_AXES)?);
            if name == "std" { variance.map("Sqrt") } else { variance }
        }
        "l2normalize" | "normalize" if args.int(NAMED, &["order"], 2)? == 2 => {
            // Keras 3 bounds the length, and TensorFlow its square.
            let least = match l.is_three() {
                true => args.float(&["epsilon"], 1e-7)?.powi(2),
                false => args.float(&["epsilon"], 1e-12)?,
            };
            real()? / real()?.reduce("ReduceSumSquare", &axes()?, true).max(least).map("Sqrt")
        }

        "cast" | "converttotensor" | "identity" => first()?.cast(wanted_dtype(args, first()?)?),
        "zeroslike" | "oneslike" => {
            builder.scalar(wanted_dtype(args, first()?)?, f64::from(name == "oneslike")).expand(first()?.shape())
        }
        "shape" => first()?.shape().cast(dtypes::named(&args.text("out_type", "int32")?.into())?),
        "concat" | "concatenate" => builder.concat(&parts(args)?, axis(Some(0))?),
        "stack" => stack(builder, &parts(args)?, axis(Some(0))?),
        "split" => return split(args, first()?),
        "unstack" => {
            let (x, axis) = (first()?, args.int(NAMED, &["axis"], 0)?);
            return op("Unpack", &[x], &[("axis", Attr::Int(axis)), ("num", Attr::Int(x.fixed_size(axis)?))]);
        }
        "expanddims" => first()?.with("Unsqueeze", args.sizes(1, AXIS)?),
        "squeeze" => match args.ints(1, AXIS)? {
            Some(axes) if !axes.is_empty() => first()?.squeeze(&axes),
            _ => first()?.map("Squeeze"),
        },
        "reshape" => first()?.reshape(args.sizes(1, &["newshape", "shape"])?),
        "tile" => tile(first()?, args.sizes(1, &["repeats", "multiples"])?),
        "transpose" => match args.ints(1, &["axes", "perm"])? {
            Some(order) => transpose(first()?, &order)?,
            None => first()?.permute(&(0..first()?.rank()?).rev().collect::<Vec<_>>()),
        },
        "swapaxes" => {
            let (x, mut order) = (first()?, Vec::from_iter(0..first()?.rank()?));
            let [one, other] = ["axis1", "axis2"].map(|key| x.axis(args.int(NAMED, &[key], None)?));
            order.swap(one? as usize, other? as usize);
            x.permute(&order)
        }
        "pad" => {
            let (x, pairs) = (first()?, args.tensor(1, &["pad_width", "paddings"], DType::I64)?);
            let (pairs, mode) = (pairs.expand(builder.ints(&[x.rank()?, 2])), args.text("mode", "constant")?);
            let fill = x.number(args.float(&["constant_values"], 0.0)?);
            return match mode.eq_ignore_ascii_case("constant") {
                true => op("PadV2", &[x, pairs, fill], &[]),
                false => op("MirrorPad", &[x, pairs], &[("mode", Attr::Text(mode.to_owned()))]),
            };
        }
        "gather" => {
            let batch = args.int(NAMED, &["batch_dims"], 0)?;
            let indices = args.tensor(1, &["indices"], DType::I64)?;
            let operands = [first()?, indices, builder.int(args.int(NAMED, &["axis"], batch)?)];
            return op("GatherV2", &operands, &[("batch_dims", Attr::Int(batch))]);
        }
        "depthtospace" | "spacetodepth" => {
            let format = ("data_format", Attr::Text(args.text("data_format", "NHWC")?.to_owned()));
            let same = if name == "depthtospace" { "DepthToSpace" } else { "SpaceToDepth" };
            return op(same, &[first()?], &[("block_size", Attr::Int(args.int(1, &["block_size"], None)?)), format]);
        }
        "resize" if l.is_three() => spatial::resize(l, first()?, args.sizes(1, &["size"])?)?,
        // TensorFlow 1's function of this name aligns its pixels otherwise.
        "image.resize" if !written.starts_with("compat") && !args.flag(&["preserve_aspect_ratio"])? => {
            let method = args.text("method", "bilinear")?;
            let added: &[i64] = if first()?.rank()? == 3 { &[0] } else { &[] };
            let size = args.sizes(1, &["size"])?;
            spatial::resampled(first()?.unsqueeze(added), size, method, args.flag(&["antialias"])?)?.squeeze(added)
        }
        "getitem" => {
            let entries = match l.args.find(1, "key").or(l.args.find(1, "slice_spec")) {
                Some(Arg::List(all)) => all.iter().map(|item| entry(l, item)).collect::<Result<Vec<_>>>()?,
                only => vec![entry(l, only.unwrap_or(&Arg::Plain(&Json::Null)))?],
            };
            subscript(first()?, &entries)?
        }
        _ => {
            let found = if l.is_three() { numerical::results(l, name)? } else { None };
            return found.map_or_else(|| unsupported(format!("operation {}", written.escape_debug())), Ok);
        }
    }])
}

/// Before TensorFlow 2.4, an operation is written as its node, with the operands that are constants by their positions.
pub fn of_node<'a>(l: &Layer<'a>) -> Result<Vec<Value<'a>>> {
    let (node, constants) = (l.config.get("node_def"), l.config.get("constants"));
    let mut tensors = l.inputs()?.into_iter();
    let count = tensors.len() + json::entries(constants).count();
    let operand = |position: usize| match constants.get(position.to_string()) {
        Some(constant) => Arg::Plain(constant).tensor(l.builder),
        None => tensors.next().ok_or_else(|| damaged("it is given too few inputs")),
    };
    let inputs = (0..count).map(operand).map(|x| Ok(x?.value)).collect::<Result<_>>()?;
    ops::apply_node(&json::text(&node["op"]), &Call { builder: l.builder, inputs, attrs: json::attrs(node, |_| None)? })
}

/// By default that of `x`.
pub fn wanted_dtype(args: Arguments, x: Value) -> Result<DType> {
    match args.get(1, &["dtype"]) {
        Some(Arg::Plain(name)) => dtypes::named(name),
        Some(_) => unsupported("a dtype that is not a name"),
        None => Ok(x.dtype()),
    }
}

/// Keras 3 widens the matmuls of signed bytes.
pub fn matmul_dtype(l: &Layer, factors: DType) -> DType {
    if l.is_three() && factors == DType::I8 { DType::I32 } else { factors }
}

/// The operands of a join. Tensors of one dtype keep it.
pub fn parts<'a>(args: Arguments<'_, 'a>) -> Result<Vec<Value<'a>>> {
    let given = args.required(0, &["xs"])?;
    let tensors = given.entries().iter().map(|arg| if let Arg::Tensor(x) = arg { Some(x.value) } else { None });
    match tensors.collect::<Option<Vec<_>>>() {
        Some(values) if values.iter().all(|x| x.dtype() == values[0].dtype()) => Ok(values),
        _ => args.promote(given.entries(), Scalars::Weak),
    }
}

/// Whichever of the two has fewer axes gets further ones in front.
fn tile<'a>(x: Value<'a>, repeats: Value<'a>) -> Value<'a> {
    let spare = x.rank().ok().zip(repeats.size(0)).map_or(0, |(rank, count)| rank - count);
    let ones = x.builder.ints(&vec![1; spare.max(0) as usize]);
    x.unsqueeze(&(0..-spare).collect::<Vec<_>>()).with("Tile", x.builder.join(&[ones, repeats]))
}

/// Into a number of equal parts, or by a list: of their sizes in TensorFlow, and of where they meet in Keras 3.
fn split<'a>(args: Arguments<'_, 'a>, x: Value<'a>) -> Result<Vec<Value<'a>>> {
    let (keys, axis, builder) = (["indices_or_sections", "num_or_size_splits"], args.int(2, &["axis"], 0)?, x.builder);
    let listed = args.ints(1, &keys)?.ok_or_else(|| damaged("it does not say how to split"))?;
    let op = |op, inputs: &[Value<'a>], count| {
        ops::apply(op, &Call::new(builder, inputs, &[("num_split", Attr::Int(count))]))
    };
    match (args.get(1, &keys), &listed[..]) {
        (Some(Arg::Plain(Json::Number(_))), &[count]) => op("Split", &[builder.int(axis), x], count),
        _ if args.0.is_three() => {
            let bounds = [&[0], &listed[..], &[END]].concat();
            Ok(bounds.windows(2).map(|part| x.slice(axis, part[0], part[1], 1)).collect())
        }
        _ => op("SplitV", &[x, builder.ints(&listed), builder.int(axis)], listed.len() as i64),
    }
}

fn entry<'a>(l: &Layer<'a>, arg: &Arg<'a>) -> Result<Subscript<'a>> {
    let refused = || unsupported("a subscript that is not made of numbers");
    let Arg::Plain(json) = arg else { return refused() };
    let slice = json.get("config").unwrap_or(json);
    let bounds = ["start", "stop", "step"].map(|key| &slice[key]);
    Ok(match (json, json.as_i64()) {
        (Json::Null, _) => Subscript::NewAxis,
        (_, Some(index)) => Subscript::Index(l.builder.int(index)),
        _ if class(json) == "__ellipsis__" => Subscript::Ellipsis,
        _ if slice.get("start").is_some() && bounds.iter().all(|bound| bound.is_null() || bound.is_i64()) => {
            let [start, end, step] = bounds.map(Json::as_i64);
            let [start, end] = [start, end].map(|bound| bound.map(|bound| l.builder.int(bound)));
            Subscript::Range { start, end, step: step.unwrap_or(1) }
        }
        _ => return refused(),
    })
}
