//! The `Tensor` ops, by the names that they have in TypeScript.

use tensorweft_graph::{Error, MapOp, Result, Scalar};
use tensorweft_runtime::tensor::promotion::{self, Argument};
use tensorweft_runtime::{ConvOptions, Operand, PoolOptions, Tensor};
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::tensor::{self, Tensors};

/// Ends the name of a reduction over every axis.
const OF_ALL: &str = " of all";

/// `numbers` are the op's settings. The caller has checked that sizes and axes among them are whole.
#[wasm_bindgen]
pub fn apply(name: &str, operands: &Tensors, numbers: &[f64]) -> Throws<tensor::Tensor> {
    let operands = operands.all();
    let named = |error: Error| if error.message().starts_with(name) { error } else { error.at(name) };
    Ok(record(name, &operands, numbers).and_then(tensor::Tensor::new).map_err(named)?)
}

fn record(name: &str, x: &[&Tensor], numbers: &[f64]) -> Result<Tensor> {
    let sizes: Vec<usize> = numbers.iter().map(|&number| number as usize).collect();
    let axes: Vec<isize> = numbers.iter().map(|&number| number as isize).collect();
    // The last operand of an elementwise op is a tensor or a number.
    let last = || numbers.first().map_or_else(|| Operand::from(x[x.len() - 1]), |&number| number.into());
    let last_argument = || match numbers.first() {
        Some(&number) => Argument::Number(scalar(number, x[0])),
        None => Argument::Tensor(x[x.len() - 1]),
    };
    if let Some(op) = promotion::binary_op(name) {
        return promotion::binary(op, Argument::Tensor(x[0]), last_argument());
    }
    let pool = || PoolOptions::new(sizes[0]).stride(sizes[1]).padding(sizes[2]);
    let reduce = |fold: fn(&Tensor, &[isize]) -> Tensor| match name.ends_with(OF_ALL) {
        true => x[0].shape().map(|shape| fold(x[0], &(0..shape.len() as isize).collect::<Vec<_>>())),
        false => Ok(fold(x[0], &axes)),
    };
    Ok(match name.trim_end_matches(OF_ALL) {
        "arange" => Tensor::arange(sizes[0]),
        "neg" => -x[0],
        "abs" => x[0].abs(),
        "floor" => x[0].floor(),
        "ceil" => x[0].ceil(),
        "round" => x[0].round(),
        "sqrt" => x[0].sqrt(),
        "exp" => x[0].exp(),
        "log" => x[0].log(),
        "sin" => x[0].sin(),
        "cos" => x[0].cos(),
        "tanh" => x[0].tanh(),
        "erf" => x[0].erf(),
        "sigmoid" => x[0].sigmoid(),
        "gelu" => x[0].gelu(),
        "relu" => x[0].relu(),
        "isNaN" => x[0].is_nan(),
        "greater" => promotion::binary(MapOp::Less, last_argument(), Argument::Tensor(x[0]))?,
        "select" => x[0].select(x[1], last()),
        "reshape" => x[0].reshape(&with_inferred(&axes, x[0].shape()?)?),
        "permute" => x[0].permute(&sizes),
        "transpose" => x[0].transpose(),
        "broadcastTo" => x[0].broadcast_to(&sizes),
        "unsqueeze" => x[0].unsqueeze(axes[0]),
        "squeeze" => x[0].squeeze(axes[0]),
        "slice" => slice(x[0], axes[0], &axes[1..])?,
        "concat" => Tensor::concat(x, axes[0]),
        "take" => x[0].take(axes[0], x[1]),
        "sum" => reduce(promotion::sum)?,
        "mean" => reduce(promotion::mean)?,
        "min" => reduce(Tensor::min)?,
        "max" => reduce(Tensor::max)?,
        "argmax" => x[0].argmax(axes[0]),
        "cumsum" => promotion::cumsum(x[0], axes[0]),
        "matmul" => x[0].matmul(x[1]),
        "softmax" => x[0].softmax(axes[0]),
        "logSoftmax" => x[0].log_softmax(axes[0]),
        "stopGradient" => x[0].stop_gradient(),
        "layerNorm" => x[0].layer_norm(numbers[0] as f32),
        "rmsNorm" => x[0].rms_norm(numbers[0] as f32),
        "attention" => x[0].attention(x[1], x[2], x.get(3).copied()),
        "causalAttention" => x[0].causal_attention(x[1], x[2], x.get(3).copied()),
        "conv" => x[0]
            .conv(x[1], ConvOptions::default().stride(sizes[0]).padding(sizes[1]).dilation(sizes[2]).groups(sizes[3])),
        "maxPool" => x[0].max_pool(pool()),
        "avgPool" => x[0].avg_pool(pool()),
        _ => return Err(Error::unsupported("there is no such op")),
    })
}

/// JavaScript writes 2 and 2.0 alike, so beside integers a whole number is an integer.
fn scalar(number: f64, beside: &Tensor) -> Scalar {
    let is_integer = number.fract() == 0.0 && beside.dtype().is_ok_and(|dtype| !dtype.is_float());
    if is_integer { Scalar::Int(number as i128) } else { Scalar::Float(number) }
}

/// `wanted`, with its one size of -1 chosen to hold the elements of `shape`.
fn with_inferred(wanted: &[isize], shape: &[usize]) -> Result<Vec<usize>> {
    let len: usize = shape.iter().product();
    let given = wanted
        .iter()
        .filter(|&&size| size != -1)
        .try_fold(1, |count: usize, &size| count.checked_mul(size.try_into().ok()?));
    let inferred = match wanted.iter().filter(|&&size| size == -1).count() {
        0 => given,
        1 => given.and_then(|given| len.checked_div(given).filter(|_| len.is_multiple_of(given))),
        _ => None,
    };
    let inferred = inferred.ok_or_else(|| {
        Error::invalid(format!("shape {shape:?} cannot become {wanted:?}"))
            .with_help("keep the number of elements, and leave at most one size as -1")
    })?;
    Ok(wanted.iter().map(|&size| size.try_into().unwrap_or(inferred)).collect())
}

/// `ends` are a start and perhaps an end, taken as an array's `slice` takes them.
fn slice(x: &Tensor, axis: isize, ends: &[isize]) -> Result<Tensor> {
    x.slice(axis, ..).shape()?;
    let shape = x.shape()?;
    let len = shape[axis.rem_euclid(shape.len() as isize) as usize];
    let position = |&at: &isize| if at < 0 { len.saturating_add_signed(at) } else { len.min(at as usize) };
    let start = position(&ends[0]);
    Ok(x.slice(axis, start..ends.get(1).map_or(len, position).max(start)))
}
