//! Ops of the domain `com.microsoft`, into which ONNX Runtime's optimiser fuses a model's nodes.

use tensorweft_graph::NormKind;

use super::activation::{SELU_ALPHA, SELU_GAMMA, exponential_below_zero, leaky, log_1p_exp};
use super::linear::scaled;
use super::norm::moments;
use super::prelude::*;

pub fn gelu(cx: &mut Context, op: MapOp) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let biased = cx.optional(1).map_or(x.into(), |bias| add(x, bias));
    cx.build(Formula::map(op, vec![biased]))
}

pub fn quick_gelu(cx: &mut Context) -> ImportResult<Value> {
    let alpha: f64 = cx.get("alpha", 1.702f32.into())?;
    cx.formula(|x| mul(x, sigmoid(mul(x, alpha))))
}

pub fn fused_matmul(cx: &mut Context) -> ImportResult<Value> {
    let mut operand = |index: usize, side: &str| -> ImportResult<Value> {
        let mut x = cx.input(index)?;
        let rank = cx.graph.rank(x);
        if cx.get(&format!("transBatch{side}"), false)? && rank > 2 {
            x = cx.graph.move_axis(x, 0, rank - 2)?;
        }
        Ok(if cx.get(&format!("trans{side}"), false)? && rank > 1 { cx.graph.transpose(x)? } else { x })
    };
    let (a, b) = (operand(0, "A")?, operand(1, "B")?);
    let product = cx.graph.matmul(a, b)?;
    scaled(cx, product, cx.get("alpha", 1.0)?)
}

/// A conv, a residual and an activation.
pub fn fused_conv(cx: &mut Context) -> ImportResult<Value> {
    let y = super::conv::conv(cx)?;
    let y = cx.build(cx.optional(3).into_iter().fold(y.into(), add))?;
    let settings = cx.get::<&[f32]>("activation_params", &[])?;
    activated(cx, y, [0, 1].map(|at| settings.get(at).map(|&setting| setting.into())))
}

pub fn fused_gemm(cx: &mut Context) -> ImportResult<Value> {
    let y = super::linear::gemm(cx)?;
    let [alpha, beta, gamma] = ["alpha", "beta", "gamma"].map(|name| cx.attribute(&format!("activation_{name}")));
    activated(cx, y, [alpha?, beta?.or(gamma?)])
}

/// A setting that is left out has the default of the op that was fused.
fn activated(cx: &mut Context, y: Value, [first, second]: [Option<f64>; 2]) -> ImportResult<Value> {
    let settings = |a: f64, b: f64| (first.unwrap_or(a), second.unwrap_or(b));
    cx.build(match cx.get("activation", "")? {
        "" => y.into(),
        "Relu" => max(y, 0.0),
        "Sigmoid" => sigmoid(y),
        "Tanh" => tanh(y),
        "Softplus" => log_1p_exp(y),
        "Softsign" => div(y, add(abs(y), 1.0)),
        "LeakyRelu" => leaky(y, first.unwrap_or(0.01)),
        "Elu" => exponential_below_zero(y, first.unwrap_or(1.0)),
        "ThresholdedRelu" => select(less(first.unwrap_or(1.0), y), y, 0.0),
        "HardSwish" => mul(y, min(max(add(div(y, 6.0), 0.5), 0.0), 1.0)),
        "Selu" => {
            let (alpha, gamma) = settings(SELU_ALPHA, SELU_GAMMA);
            mul(exponential_below_zero(y, alpha), gamma)
        }
        "Clip" => {
            let (low, high) = settings(f64::NEG_INFINITY, f64::INFINITY);
            min(max(y, low), high)
        }
        "HardSigmoid" => {
            let (slope, shift) = settings(0.2, 0.5);
            min(max(add(mul(y, slope), shift), 0.0), 1.0)
        }
        name => return unsupported(format_args!("activation {name:?}")),
    })
}

/// The outputs are the result, its mean and inverse deviation, and the sum that was normalised.
pub fn skip_norm(cx: &mut Context, kind: NormKind) -> ImportResult<Vec<Value>> {
    let x = cx.input(0)?;
    let wide = |value| cast(value, cx.graph.dtype(x).accumulator());
    let (shift, bias) = if kind == NormKind::Layer { (cx.optional(3), cx.optional(4)) } else { (None, cx.optional(3)) };
    let (scale, shift, skipped) = (wide(cx.input(2)?), shift.map(wide), add(wide(x), wide(cx.input(1)?)));
    let total = cx.build(bias.map_or(skipped.clone(), |bias| add(skipped, wide(bias))))?;
    let (last, epsilon) = (cx.graph.axis(total, -1)?, cx.get("epsilon", 1e-12)?);
    let scaled = mul(cx.graph.norm(kind, total, last, epsilon as f32)?, scale);
    let y = cx.narrow(shift.map_or(scaled.clone(), |shift| add(scaled, shift)), x)?;

    let (mut mean, mut variance) = moments(cx, total, &[last])?;
    if kind == NormKind::Rms {
        variance = cx.build(add(variance, mul(mean, mean)))?;
        mean = cx.graph.full(cx.graph.dtype(mean), 0, &cx.shape(mean))?;
    }
    let inverse = cx.build(cast(div(1.0, sqrt(add(variance, epsilon))), DType::F32))?;
    Ok(vec![y, cx.graph.cast(mean, DType::F32)?, inverse, cx.narrow(total, x)?])
}

/// The outputs are the result, the number of tokens in each row of the mask, and the sum that was normalised.
pub fn embed_norm(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let (ids, words, places, segments) = (cx.input(0)?, cx.input(2)?, cx.input(3)?, cx.optional(4).zip(cx.optional(1)));
    let [batch, sequence] = cx.shape_of_rank(ids)?;
    cx.irrelevant("mask_index_type");
    let positions = cx.optional(8).map_or_else(|| cx.graph.push(Op::Iota(sequence), &[]), Ok)?;
    let mut look_up = |table: Value, indices: Value| -> ImportResult<Formula> {
        let [rows, _] = cx.shape_of_rank(table)?;
        let indices = super::index::checked(cx, indices, &rows)?;
        Ok(cast(cx.graph.take(table, indices, 0)?, DType::F32))
    };
    let mut total = add(look_up(words, ids)?, look_up(places, positions)?);
    if let Some((table, segments)) = segments {
        total = add(total, look_up(table, segments)?);
    }
    let total = cx.build(total)?;
    let normal = cx.graph.norm(NormKind::Layer, total, 2, cx.get("epsilon", 1e-12)? as f32)?;
    let y = add(mul(normal, cast(cx.input(5)?, DType::F32)), cast(cx.input(6)?, DType::F32));
    let counts = match cx.optional(7) {
        Some(mask) => super::reduce::sum(cx, cast(equal(mask, 1.0), DType::I32), &[1])
            .and_then(|counts| Ok(cx.graph.squeeze(counts, &[1])?))?,
        None => cx.graph.full(DType::I32, 0, &[batch])?,
    };
    Ok(vec![cx.narrow(y, words)?, counts, cx.narrow(total, words)?])
}
