//! Matmul and GEMM.

use super::prelude::*;

pub fn matmul(cx: &mut Context) -> ImportResult<Value> {
    Ok(cx.graph.matmul(cx.input(0)?, cx.input(1)?)?)
}

/// A matrix, which the attribute `transposed` may transpose.
pub fn factor(cx: &mut Context, index: usize, transposed: &str) -> ImportResult<Value> {
    let x = cx.input(index)?;
    cx.shape_of_rank::<2>(x)?;
    if cx.get(transposed, false)? { Ok(cx.graph.transpose(x)?) } else { Ok(x) }
}

pub fn gemm(cx: &mut Context) -> ImportResult<Value> {
    let (a, b) = (factor(cx, 0, "transA")?, factor(cx, 1, "transB")?);
    let product = cx.graph.matmul(a, b)?;
    let (product, beta) = (scaled(cx, product, cx.get("alpha", 1.0)?)?, cx.get("beta", 1.0)?);
    let Some(bias) = cx.optional(2).filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = scaled(cx, bias, beta)?;
    let bias = cx.graph.broadcast(bias, &cx.shape(product))?;
    cx.build(add(product, bias))
}

pub fn scaled(cx: &mut Context, x: Value, factor: f64) -> ImportResult<Value> {
    if !cx.graph.dtype(x).is_float() && factor.fract() != 0.0 {
        return unsupported(format_args!("scaling integers by {factor}"));
    }
    if factor == 1.0 { Ok(x) } else { cx.build(mul(x, factor)) }
}

pub fn einsum(cx: &mut Context) -> ImportResult<Value> {
    let operands = cx.inputs()?;
    let equation = cx.required("equation")?;
    Ok(ops::einsum(cx.graph, equation, &operands)?)
}
