//! Matmuls and convs of 8-bit integers, and the ops that take and give quantised tensors.

use tensorweft_graph::{Composite, EXACT_K};

use super::conv::with_bias;
use super::prelude::*;
use super::window::{kernel_shape, window};

const MAX_K: usize = 1 << 20;

/// A scale or zero point in f32, as a scalar if it is one number. One that is left out is zero.
pub fn parameter(cx: &mut Context, given: Option<Value>) -> ImportResult<Value> {
    let Some(given) = given else { return Ok(cx.graph.scalar(DType::F32, 0)) };
    let given = if cx.graph.ty(given).count() == 1 { cx.graph.reshape(given, &[])? } else { given };
    Ok(cx.graph.cast(given, DType::F32)?)
}

/// A vector of parameters, with `after` axes of size 1 behind it.
fn lined_up(cx: &mut Context, given: Option<Value>, after: usize) -> ImportResult<Value> {
    let parameter = parameter(cx, given)?;
    let [len] = &cx.shape(parameter)[..] else { return Ok(parameter) };
    Ok(cx.graph.reshape(parameter, &[vec![len.clone()], vec![Dim::ONE; after]].concat())?)
}

/// The real numbers that input `index` stands for. Its scale and its zero point come after it.
pub fn real(cx: &mut Context, index: usize) -> ImportResult<Value> {
    let (scale, zero) = (cx.input(index + 1)?, cx.optional(index + 2));
    let (scale, zero) = (parameter(cx, Some(scale))?, parameter(cx, zero)?);
    cx.build(dequantised(cast(cx.input(index)?, DType::F32), scale, zero))
}

/// `y` in the scale of input `index` and the zero point after it, whose dtype is that of `like` if it is left out.
pub fn requantise(cx: &mut Context, y: impl Into<Formula>, index: usize, like: usize) -> ImportResult<Value> {
    let (scale, zero) = (cx.input(index)?, cx.optional(index + 1));
    let dtype = cx.graph.dtype(zero.unwrap_or(cx.input(like)?));
    let (scale, zero) = (lined_up(cx, Some(scale), 1)?, lined_up(cx, zero, 1)?);
    cx.build(cast(quantised(y, scale, zero), dtype))
}

/// An op of floats between quantised inputs and a quantised output, all with their scales and zero points in order.
pub fn through_floats<const N: usize>(
    cx: &mut Context,
    op: impl FnOnce(&mut Context, [Value; N]) -> ImportResult<Formula>,
) -> ImportResult<Value> {
    let mut operands = [cx.input(0)?; N];
    for (position, operand) in operands.iter_mut().enumerate() {
        *operand = real(cx, 3 * position)?;
    }
    let y = op(cx, operands)?;
    requantise(cx, y, 3 * N, 0)
}

pub fn check_zero_point(cx: &Context, x: Value, zero: Option<Value>) -> ImportResult<()> {
    match zero.filter(|&zero| cx.graph.dtype(zero) != cx.graph.dtype(x)) {
        Some(zero) => invalid(format!("a zero point is {}, and must be {}", cx.graph.dtype(zero), cx.graph.dtype(x))),
        None => Ok(()),
    }
}

fn check_bytes(cx: &Context, operands: [Value; 2], zeros: [Option<Value>; 2]) -> ImportResult<()> {
    match operands.into_iter().find(|&x| !matches!(cx.graph.dtype(x), DType::U8 | DType::I8)) {
        Some(other) => invalid(format!("an operand is {}, and must be u8 or i8", cx.graph.ty(other))),
        None => operands.into_iter().zip(zeros).try_for_each(|(x, zero)| check_zero_point(cx, x, zero)),
    }
}

/// The exact i32 matmul.
pub fn integer_matmul(
    cx: &mut Context,
    [a, b]: [Value; 2],
    [a_zero, b_zero]: [Option<Value>; 2],
) -> ImportResult<Value> {
    check_bytes(cx, [a, b], [a_zero, b_zero])?;
    let (a_zero, b_zero) = (lined_up(cx, a_zero, 1)?, parameter(cx, b_zero)?);
    if let ([outer @ .., k], Some(&[(1..), n]), 0, ..=1) =
        (&cx.shape(a)[..], cx.graph.ty(b).known_shape().as_deref(), cx.graph.rank(a_zero), cx.graph.rank(b_zero))
    {
        let (rows, zeros) = (
            cx.graph.reshape(a, &[outer.iter().product(), k.clone()])?,
            cx.graph.broadcast(b_zero, &[Dim::ONE, n.into()])?,
        );
        let sums = cx
            .graph
            .push(Op::Composite(Composite::Integer { gemm: Box::new(Composite::MatMul) }), &[rows, b, zeros, a_zero])?;
        return Ok(cx.graph.reshape(sums, &[outer, &[n.into()]].concat())?);
    }
    // Batched ones are f32 matmuls, split along K.
    let (a, b) = (cx.build(sub(cast(a, DType::F32), a_zero))?, cx.build(sub(cast(b, DType::F32), b_zero))?);
    let whole = cx.graph.matmul(a, b)?;
    let (a_axis, b_axis) = (cx.graph.rank(a) - 1, cx.graph.rank(b).saturating_sub(2));
    let k = known(&cx.graph.shape(a)[a_axis])? as usize;
    if k > MAX_K {
        return unsupported(format_args!("an integer matmul over more than {MAX_K} terms"));
    }
    let mut total = cx.graph.full(DType::I32, 0, &cx.shape(whole))?;
    for start in (0..k).step_by(EXACT_K) {
        let mut part = |x, axis| cx.graph.slice(x, axis, start.into(), 1, EXACT_K.min(k - start).into());
        let (a, b) = (part(a, a_axis)?, part(b, b_axis)?);
        let product = cx.graph.matmul(a, b)?;
        total = cx.build(add(total, cast(product, DType::I32)))?;
    }
    Ok(total)
}

pub fn matmul(cx: &mut Context) -> ImportResult<Value> {
    integer_matmul(cx, [cx.input(0)?, cx.input(1)?], [cx.optional(2), cx.optional(3)])
}

/// Integer `sums` as reals, given the scales of the rows and of the columns.
pub fn rescaled(cx: &mut Context, sums: impl Into<Formula>, [left, right]: [Value; 2]) -> ImportResult<Formula> {
    Ok(mul(cast(sums, DType::F32), mul(lined_up(cx, Some(left), 1)?, parameter(cx, Some(right))?)))
}

pub fn linear_matmul(cx: &mut Context) -> ImportResult<Value> {
    let sums = integer_matmul(cx, [cx.input(0)?, cx.input(3)?], [cx.optional(2), cx.optional(5)])?;
    let y = rescaled(cx, sums, [cx.input(1)?, cx.input(4)?])?;
    requantise(cx, y, 6, 0)
}

fn convolve(cx: &mut Context, [x, weights]: [Value; 2], [zero, zeros]: [Option<Value>; 2]) -> ImportResult<Value> {
    check_bytes(cx, [x, weights], [zero, zeros])?;
    let ((window, _), groups) = (window(cx, x, &kernel_shape(cx, weights)?)?, cx.get("group", 1usize)?);
    let (zero, shape) = (parameter(cx, zero)?, cx.shape(weights));
    let k = known(&shape[1..].iter().product())?;
    let conv = Composite::Conv { window: window.clone(), groups };
    if (groups == 1 && k > 0) || conv.is_exact_depthwise(&cx.graph.ty(weights).known_shape().unwrap_or_default()) {
        let zeros = parameter(cx, zeros)?;
        let zeros = cx.graph.broadcast(zeros, &[Dim::ONE, known(&shape[0])?.into()])?;
        let composite = Composite::Integer { gemm: Box::new(conv) };
        return Ok(cx.graph.channels_last(composite, &[x, weights, zeros, zero])?);
    }
    let (zeros, dtype) =
        (lined_up(cx, zeros, shape.len() - 1)?, if k as usize <= EXACT_K { DType::F32 } else { DType::I32 });
    let [x, weights] = [(x, zero), (weights, zeros)]
        .map(|(quantised, zero)| cx.build(cast(sub(cast(quantised, DType::F32), zero), dtype)));
    let sums = cx.graph.conv_channels_first(x?, weights?, window, groups)?;
    Ok(cx.graph.cast(sums, DType::I32)?)
}

pub fn conv(cx: &mut Context) -> ImportResult<Value> {
    convolve(cx, [cx.input(0)?, cx.input(1)?], [cx.optional(2), cx.optional(3)])
}

pub fn linear_conv(cx: &mut Context) -> ImportResult<Value> {
    let sums = convolve(cx, [cx.input(0)?, cx.input(3)?], [cx.optional(2), cx.optional(5)])?;
    let input_scale = parameter(cx, cx.optional(1))?;
    let weights = lined_up(cx, cx.optional(4), cx.graph.rank(sums) - 2)?;
    let scales = cx.build(mul(input_scale, weights))?;
    let bias = cx.optional(8);
    let y = cx.build(mul(cast(sums, DType::F32), scales))?;
    let scales = cx.graph.reshape(scales, &[cx.graph.ty(scales).count()])?;
    let bias = bias.map(|bias| cx.build(mul(cast(bias, DType::F32), scales))).transpose()?;
    let y = with_bias(cx, y, bias)?;
    requantise(cx, y, 6, 0)
}
