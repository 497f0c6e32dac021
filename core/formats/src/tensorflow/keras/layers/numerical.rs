//! The functions of `keras.ops` that TensorFlow has under no such name, or with another meaning.

use std::f64::consts::{LN_2, LN_10, PI};

use tensorweft_graph::{DType, Result};

use super::activation::{self, real};
use super::arguments::{Arguments, Scalars};
use super::encoding::one_hot;
use super::operation::{parts, wanted_dtype};
use crate::diagnose::damaged;
use crate::onnx::builder::{END, Value};
use crate::tensorflow::call::{Call, unsupported};
use crate::tensorflow::keras::call::NAMED;
use crate::tensorflow::keras::dtypes;
use crate::tensorflow::keras::layer::Layer;
use crate::tensorflow::ops::{self, arithmetic};

/// `name` is in small letters, without underscores. `None` if it is none of these.
pub fn results<'a>(l: &Layer<'a>, name: &str) -> Result<Option<Vec<Value<'a>>>> {
    let args = Arguments(l);
    if name == "topk" {
        let found = args.first()?.value.node("TopK", &[l.builder.ints(&[args.int(NAMED, &["k"], None)?])]).many(2);
        return Ok(Some(vec![found[0], found[1].cast(DType::I32)]));
    }
    for family in [elementwise, activations, reductions, products, movements] {
        if let Some(result) = family(args, name)? {
            return Ok(Some(vec![result]));
        }
    }
    Ok(None)
}

fn pair<'a>(args: Arguments<'_, 'a>) -> Result<[Value<'a>; 2]> {
    args.operands([(0, &["x1"]), (1, &["x2"])], Scalars::Weak)
}

fn axis(args: Arguments, default: i64) -> Result<i64> {
    args.int(NAMED, &["axis"], default)
}

/// By default all.
fn axes(args: Arguments, x: Value) -> Result<Vec<i64>> {
    args.ints(NAMED, &["axis"])?.map_or_else(|| Ok((0..x.rank()?).collect()), Ok)
}

/// The operand and its axis. Without an axis it is flattened.
fn along<'a>(args: Arguments<'_, 'a>) -> Result<(Value<'a>, i64)> {
    let x = args.first()?.value;
    Ok(if args.get(NAMED, &["axis"]).is_none() { (x.reshaped(&[-1]), 0) } else { (x, x.axis(axis(args, 0)?)?) })
}

fn elementwise<'a>(args: Arguments<'_, 'a>, name: &str) -> Result<Option<Value<'a>>> {
    let (first, reals) = (|| args.first().map(|x| x.value), || pair(args).map(|both| both.map(real)));
    let x = || first().map(real);
    Ok(Some(match name {
        "copy" => first()?,
        "stopgradient" => first()?.refusing_training("stop_gradient"),
        "arctan2" => reals().map(|[y, x]| arithmetic::angle(y, x))?,
        "bitwiseinvert" | "bitwisenot" => first()?.map("BitwiseNot"),
        "cbrt" => x()?.map("Sign") * x()?.map("Abs").with("Pow", 1.0 / 3.0),
        "deg2rad" => x()? * (PI / 180.0),
        "rad2deg" => x()? * (180.0 / PI),
        "dividenonan" => reals().map(|[a, b]| (a / b).unless(b.equal(0.0), 0.0))?,
        "exp2" => x()?.number(2.0).with("Pow", x()?),
        "heaviside" => reals().map(|[x, at_zero]| x.greater(0.0).cast(x.dtype()).unless(x.equal(0.0), at_zero))?,
        "isneginf" => x()?.equal(f64::NEG_INFINITY),
        "isposinf" => x()?.equal(f64::INFINITY),
        "log10" => x()?.map("Log") / LN_10,
        "log2" => x()?.map("Log") / LN_2,
        "logaddexp" => reals().map(|[a, b]| {
            // Infinities of one sign have no difference.
            a.max(b) + (a.min(b) - a.max(b)).unless(a.equal(b), 0.0).map("Softplus")
        })?,
        "logicalxor" => pair(args).map(|[a, b]| a.cast(DType::Bool).with("Xor", b.cast(DType::Bool)))?,
        "sinc" => ((x()? * PI).map("Sin") / (x()? * PI)).unless(x()?.equal(0.0), 1.0),
        "trunc" if first()?.dtype().is_float() => x()?.map("Ceil").unless(x()?.greater(0.0), x()?.map("Floor")),
        "nantonum" => {
            let (x, largest) = (x()?, if x()?.dtype() == DType::F64 { f64::MAX } else { f32::MAX.into() });
            let x = x.unless(x.equal(f64::INFINITY), args.float(&["posinf"], largest)?);
            let x = x.unless(x.equal(f64::NEG_INFINITY), args.float(&["neginf"], -largest)?);
            x.unless(x.map("IsNaN"), args.float(&["nan"], 0.0)?)
        }
        "onehot" | "multihot" => {
            args.0.config.without(&["sparse"])?;
            let dtype = dtypes::named(args.0.config.get("dtype"))?;
            let hot = one_hot(first()?, args.int(NAMED, &["num_classes"], None)?, DType::I32)
                .move_axis(-1, axis(args, -1)?)?;
            if name == "onehot" { hot } else { hot.reduce("ReduceMax", &[(first()?.rank()? > 1).into()], false) }
                .cast(dtype)
        }
        _ => return Ok(None),
    }))
}

fn activations<'a>(args: Arguments<'_, 'a>, name: &str) -> Result<Option<Value<'a>>> {
    let x = || args.first().map(|x| real(x.value));
    let limit = || args.float(&["threshold"], 0.5);
    Ok(Some(match name {
        "glu" => activation::gated(x()?, axis(args, -1)?),
        "hardshrink" => activation::shrunk(x()?, limit()?, 0.0),
        "softshrink" => activation::shrunk(x()?, limit()?, limit()?),
        "sparsemax" => activation::sparsemax(x()?.move_axis(axis(args, -1)?, -1)?).move_axis(-1, axis(args, -1)?)?,
        "squareplus" => activation::squareplus(x()?, args.float(&["b"], 4.0)?),
        "threshold" => x()?.only_if(x()?.greater(limit()?), args.float(&["default_value"], 0.0)?),
        _ => {
            let plain = ["hard_tanh", "log_sigmoid", "sparse_plus", "sparse_sigmoid", "tanh_shrink"];
            let Some(known) = plain.into_iter().find(|known| known.replace('_', "") == name) else { return Ok(None) };
            activation::named(args.0, known, x()?)?
        }
    }))
}

fn reductions<'a>(args: Arguments<'_, 'a>, name: &str) -> Result<Option<Value<'a>>> {
    let (builder, first) = (args.0.builder, || args.first().map(|x| x.value));
    let over = |x: Value<'a>, op| Result::<_>::Ok(x.reduce(op, &axes(args, x)?, args.flag(&["keepdims"])?));
    let sorted =
        |x: Value<'a>, axis: i64| x.node("TopK", &[x.len(axis).list()]).int("axis", axis).int("largest", 0).many(2);
    Ok(Some(match name {
        "argsort" => along(args).map(|(x, axis)| sorted(x, axis)[1].cast(DType::I32))?,
        "sort" => along(args).map(|(x, axis)| sorted(x, axis)[0])?,
        "average" if args.get(1, &["weights"]).is_none() => over(real(first()?), "ReduceMean")?,
        "countnonzero" => over(first()?.cast(DType::Bool).cast(DType::I32), "ReduceSum")?,
        "cumprod" => {
            let (x, axis) = along(args)?;
            x.cast(wanted_dtype(args, x)?).with("CumProd", builder.int(axis))
        }
        "diff" => {
            let axis = axis(args, -1)?;
            let count = args.int(NAMED, &["n"], 1)?;
            if count > 64 {
                return unsupported("a difference of an order over 64");
            }
            (0..count).fold(first()?, |x, _| x.slice(axis, 1, END, 1) - x.slice(axis, 0, -1, 1))
        }
        "logsumexp" => over(real(first()?), "ReduceLogSumExp")?,
        "median" if args.ints(NAMED, &["axis"])?.is_some_and(|axes| axes.len() == 1) => {
            let (x, axis) = along(args)?;
            let middle = builder.join(&[(x.len(axis) - 1.0) / 2.0, x.len(axis) / 2.0]);
            over(sorted(real(x), axis)[0].take(axis, middle), "ReduceMean")?
        }
        "nansum" => first().map(real).and_then(|x| over(x.unless(x.map("IsNaN"), 0.0), "ReduceSum"))?,
        "norm" => {
            let x = real(first()?);
            match (args.get(NAMED, &["ord"]).map(|_| args.float(&["ord"], 2.0)).transpose()?, axes(args, x)?.len()) {
                (None, _) | (Some(2.0), 1) => over(x, "ReduceL2")?,
                (Some(1.0), 1) => over(x, "ReduceL1")?,
                _ => return unsupported("a norm other than the Euclidean, or a vector's of order 1"),
            }
        }
        "ptp" => over(first()?, "ReduceMax")? - over(first()?, "ReduceMin")?,
        _ => return Ok(None),
    }))
}

fn products<'a>(args: Arguments<'_, 'a>, name: &str) -> Result<Option<Value<'a>>> {
    let flat = || pair(args).map(|both| both.map(|x| x.reshaped(&[-1])));
    Ok(Some(match name {
        "outer" => flat().map(|[a, b]| a.unsqueeze(&[1]) * b)?,
        "vdot" => flat().map(|[a, b]| a.with("MatMul", b))?,
        "dot" | "inner" | "tensordot" => {
            let [a, b] = pair(args)?;
            let (left, right) = (a.rank()?, b.rank()?);
            let axes = match (name, args.ints(NAMED, &["axes"])?.as_deref()) {
                _ if left == 0 || right == 0 => Vec::new(),
                ("dot", _) => vec![-1, (right - 2).max(0)],
                ("inner", _) => vec![-1, -1],
                (_, Some(&[count])) if (0..=left).contains(&count) => (-count..count).collect(),
                (_, Some(both)) if both.len() % 2 == 0 => both.to_vec(),
                _ => return Err(damaged("its axes do not pair those of its operands")),
            };
            let (of_a, of_b) = axes.split_at(axes.len() / 2);
            contracted([(a, of_a), (b, of_b)])?
        }
        _ => return Ok(None),
    }))
}

/// The sum of products over paired axes.
fn contracted<'a>(operands: [(Value<'a>, &[i64]); 2]) -> Result<Value<'a>> {
    let builder = operands[0].0.builder;
    let [a, b] = operands.map(|(x, summed)| {
        let summed = summed.iter().map(|&axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
        let kept: Vec<i64> = (0..x.rank()?).filter(|axis| !summed.contains(axis)).collect();
        let [kept_sizes, summed_sizes] = [&kept, &summed].map(|axes| x.shape().take(0, builder.ints(axes)));
        let counts = [kept_sizes, summed_sizes].map(|sizes| sizes.reduce("ReduceProd", &[0], false));
        Result::<_>::Ok((x.permute(&[kept, summed].concat()).regroup(&counts), kept_sizes))
    });
    let ((a, rows), (b, columns)) = (a?, b?);
    Ok(a.with("MatMul", b.permute(&[1, 0])).regroup(&[rows, columns]))
}

fn movements<'a>(args: Arguments<'_, 'a>, name: &str) -> Result<Option<Value<'a>>> {
    let (builder, first) = (args.0.builder, || args.first().map(|x| x.value));
    let listed = |key| args.ints(NAMED, &[key])?.ok_or_else(|| damaged(format!("it has no {key}")));
    let indices = || args.tensor(1, &["indices"], DType::I64);
    Ok(Some(match name {
        "append" => match (pair(args)?, args.get(NAMED, &["axis"])) {
            (both, None) => builder.concat(&both.map(|x| x.reshaped(&[-1])), 0),
            (both, _) => builder.concat(&both, axis(args, 0)?),
        },
        "broadcastto" => first()?.expand(args.sizes(NAMED, &["shape"])?),
        "flip" => axes(args, first()?)?.into_iter().fold(first()?, Value::flip),
        "fliplr" => first()?.flip(1),
        "flipud" => first()?.flip(0),
        "fulllike" => {
            let dtype = match args.0.config.get("dtype") {
                serde_json::Value::Null => first()?.dtype(),
                named => dtypes::named(named)?,
            };
            args.tensor(1, &["fill_value"], dtype)?.expand(first()?.shape())
        }
        "hstack" => parts(args)
            .and_then(|all| Ok(builder.concat(&all, (all.first().map_or(Ok(0), |x| x.rank())? > 1).into())))?,
        "vstack" => {
            let as_rows = |x: Value<'a>| Ok(if x.rank()? == 1 { x.unsqueeze(&[0]) } else { x });
            builder.concat(&parts(args)?.into_iter().map(as_rows).collect::<Result<Vec<_>>>()?, 0)
        }
        "moveaxis" => {
            let x = first()?;
            let [from, to] = ["source", "destination"]
                .map(|key| listed(key)?.into_iter().map(|axis| x.axis(axis)).collect::<Result<Vec<_>>>());
            let (from, to) = (from?, to?);
            let mut rest = (0..x.rank()?).filter(|axis| !from.contains(axis));
            let source = |place| {
                to.iter().position(|&each| each == place).map_or_else(|| rest.next(), |at| from.get(at).copied())
            };
            x.permute(&(0..x.rank()?).filter_map(source).collect::<Vec<_>>())
        }
        "ravel" => first()?.reshaped(&[-1]),
        "repeat" => match (along(args)?, &listed("repeats")?[..]) {
            ((x, axis), &[times]) => {
                x.take(axis, (x.len(axis) * builder.int(times)).range() / builder.int(times.max(1)))
            }
            ((x, axis), each) => {
                let ends = builder.ints(each).with("CumSum", builder.int(0));
                let passed = ends.at(0, -1).range().unsqueeze(&[1]).less(ends).map("Not").i64();
                x.take(axis, passed.reduce("ReduceSum", &[1], false))
            }
        },
        "roll" => {
            let (x, axes) = match args.ints(NAMED, &["axis"])? {
                Some(axes) => (first()?, axes),
                None => (first()?.reshaped(&[-1]), vec![0]),
            };
            let shifts = listed("shift")?.into_iter().cycle().take(axes.len()).collect::<Vec<_>>();
            ops::apply("Roll", &Call::new(builder, &[x, builder.ints(&shifts), builder.ints(&axes)], &[]))?[0]
                .reshape(first()?.shape())
        }
        "take" => along(args).and_then(|(x, axis)| Ok(x.take(axis, indices()?)))?,
        "takealongaxis" => {
            let ((x, axis), indices) = (along(args)?, indices()?);
            // The other axes broadcast.
            let with_len =
                |of: Value<'a>, len: Value<'a>| builder.join(&[of.shape_of(0, axis), len, of.shape_of(axis + 1, END)]);
            let [x, indices] =
                [(x, indices), (indices, x)].map(|(own, other)| own.expand(with_len(other, builder.int(1))));
            x.node("GatherElements", &[indices]).int("axis", axis).one()
        }
        "tril" | "triu" => {
            first()?.node("Trilu", &[builder.int(args.int(NAMED, &["k"], 0)?)]).int("upper", name == "triu").one()
        }
        _ => return Ok(None),
    }))
}
