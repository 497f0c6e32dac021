//! The quantised ops of the domain `com.microsoft`.

use tensorweft_graph::{Activations, Composite, WeightFormat};

use super::integer::{integer_matmul, real, requantise, rescaled, through_floats};
use super::prelude::*;

fn format(cx: &Context, block: usize) -> ImportResult<WeightFormat> {
    let bits = cx.get("bits", 4usize)?;
    WeightFormat::integers(bits, block).map_or_else(|| unsupported(format_args!("a width of {bits} bits")), Ok)
}

/// The first `len` fields along the last axis of `bytes`.
fn fields(cx: &mut Context, bytes: Value, bits: usize, len: Dim) -> ImportResult<Value> {
    let last = cx.graph.axis(bytes, -1)?;
    let all = cx.graph.unpack_fields(bytes, last, bits)?;
    Ok(cx.graph.slice(all, last, Dim::ZERO, 1, len)?)
}

pub fn matmul_n_bits(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let format = format(cx, cx.required("block_size")?)?;
    let (bits, block) = (format.bits(), format.block());
    let k = cx.required::<usize>("K")?;
    let n = Dim::from(cx.required::<usize>("N")?);
    // Accuracy levels 2 and 3 allow halves, and ask for none.
    let activations = if cx.get("accuracy_level", 0i64)? == 4 { Activations::Int8ByBlock } else { Activations::Float };
    if cx.get("weight_prepacked", 0i64)? != 0 || !block.is_multiple_of(8) {
        return unsupported("a prepacked weight, or a block that is not a multiple of 8");
    }
    let (blocks, per_byte) = (Dim::from(k.div_ceil(block)), 8 / bits);
    let by_column = |cx: &mut Context, x: Value, len: Dim| cx.graph.reshape(x, &[n.clone(), len]);
    let quantised = by_column(cx, cx.input(1)?, &blocks * (block / per_byte))?;
    let quantised = cx.graph.slice(quantised, 1, Dim::ZERO, 1, k.div_ceil(per_byte).into())?;
    let scales = by_column(cx, cx.input(2)?, blocks.clone())?;
    let zeros = match cx.optional(3) {
        None => cx.graph.full(DType::F32, 1 << (bits - 1), &cx.shape(scales))?,
        Some(zeros) if cx.graph.dtype(zeros).is_float() => by_column(cx, zeros, blocks)?,
        Some(packed) => {
            let packed = by_column(cx, packed, k.div_ceil(block).div_ceil(per_byte).into())?;
            fields(cx, packed, bits, blocks)?
        }
    };
    let (shape, last) = (cx.shape(x), cx.graph.axis(x, -1)?);
    let zero = cx.graph.scalar(cx.graph.dtype(x), 0);
    let rows = cx.graph.reshape(x, &[shape[..last].iter().product(), k.into()])?;
    let mut operands = vec![cx.graph.pad(rows, 1, Dim::ZERO, (k.next_multiple_of(per_byte) - k).into(), zero)?];
    for operand in [quantised, cx.graph.cast(zeros, DType::F32)?, cx.graph.cast(scales, DType::F32)?] {
        operands.push(cx.graph.transpose(operand)?);
    }
    let composite = Composite::Quantised { gemm: Box::new(Composite::MatMul), format, activations };
    let y = cx.graph.push(Op::Composite(composite), &operands)?;
    let y = cx.graph.reshape(y, &[&shape[..last], &[n]].concat())?;
    cx.build(cx.optional(5).into_iter().fold(y.into(), add))
}

/// The rows are gathered first, so the table stays packed.
pub fn gather_blocks(cx: &mut Context) -> ImportResult<Value> {
    let (data, indices, scales) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let format = format(cx, cx.get("block_size", 128)?)?;
    let (bits, block) = (format.bits(), format.block());
    let (axis, blocked) =
        (cx.graph.axis(data, cx.get("gather_axis", 0)?)?, cx.graph.axis(data, cx.get("quantize_axis", 1)?)?);
    if axis == blocked || blocked + 1 != cx.graph.rank(data) {
        return unsupported("blocks along any axis but the last, or along the one that is gathered");
    }
    let indices = super::index::checked(cx, indices, &cx.shape(data)[axis])?;
    let packed = cx.graph.dtype(data) == DType::U8;
    let [quantised, taken_scales] = [data, scales].map(|table| cx.graph.take(table, indices, axis));
    let (mut quantised, scales) = (quantised?, taken_scales?);
    let last = cx.graph.rank(quantised) - 1;
    let blocks = cx.shape(scales).pop().unwrap_or(Dim::ONE);
    if packed {
        quantised = cx.graph.unpack_fields(quantised, last, bits)?;
    }
    let zeros = match cx.optional(3).map(|zeros| cx.graph.take(zeros, indices, axis)).transpose()? {
        Some(zeros) if packed => fields(cx, zeros, bits, blocks)?,
        Some(zeros) => zeros,
        None => cx.graph.full(DType::F32, if packed { 1 << (bits - 1) } else { 0 }, &cx.shape(scales))?,
    };
    let positions = cx.graph.push(Op::Iota(cx.shape(quantised).swap_remove(last)), &[])?;
    let block_index = cx.build(div(positions, block as f64))?;
    let [spread, zeros] =
        [scales, zeros].map(|each| cx.graph.take(each, block_index, last).map(|all| cast(all, DType::F32)));
    cx.narrow(dequantised(cast(quantised, DType::F32), spread?, zeros?), scales)
}

pub fn dynamic_matmul(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.graph.dynamic_quantise(cx.input(0)?)?;
    let sums = integer_matmul(cx, [x[0], cx.input(1)?], [Some(x[2]), cx.optional(3)])?;
    let y = rescaled(cx, sums, [x[1], cx.input(2)?])?;
    cx.build(cx.optional(4).into_iter().fold(y, add))
}

pub fn matmul_to_float(cx: &mut Context) -> ImportResult<Value> {
    let sums = integer_matmul(cx, [cx.input(0)?, cx.input(1)?], [cx.optional(4), cx.optional(5)])?;
    let mut y = rescaled(cx, sums, [cx.input(2)?, cx.input(3)?])?;
    if let Some(bias) = cx.optional(6) {
        y = add(y, cast(bias, DType::F32));
    }
    cx.narrow(y, cx.input(2)?)
}

pub fn gemm(cx: &mut Context) -> ImportResult<Value> {
    let operands = [super::linear::factor(cx, 0, "transA")?, super::linear::factor(cx, 3, "transB")?];
    let mut sums = cast(integer_matmul(cx, operands, [cx.optional(2), cx.optional(5)])?, DType::F32);
    if let Some(bias) = cx.optional(6) {
        sums = add(sums, cast(bias, DType::F32));
    }
    let y = mul(rescaled(cx, sums, [cx.input(1)?, cx.input(4)?])?, cx.get("alpha", 1.0)?);
    if cx.optional(7).is_some() { requantise(cx, y, 7, 0) } else { cx.build(y) }
}

pub fn concat(cx: &mut Context) -> ImportResult<Value> {
    let parts =
        (2..cx.input_count().max(3)).step_by(3).map(|index| real(cx, index)).collect::<ImportResult<Vec<_>>>()?;
    let whole = cx.graph.concat(&parts, cx.graph.axis(parts[0], cx.required("axis")?)?)?;
    requantise(cx, whole, 0, 2)
}

pub fn choose(cx: &mut Context) -> ImportResult<Value> {
    let chosen = select(cx.input(0)?, real(cx, 1)?, real(cx, 4)?);
    requantise(cx, chosen, 7, 1)
}

pub fn softmax(cx: &mut Context) -> ImportResult<Value> {
    cx.opset = cx.required("opset")?;
    through_floats(cx, |cx, [x]| super::norm::softmax(cx, x).map(Formula::from))
}

/// An average over windows, or over all positions, of an image whose channels may be last.
pub fn pool(cx: &mut Context, average: fn(&mut Context, Value) -> ImportResult<Value>) -> ImportResult<Value> {
    through_floats(cx, |cx, [x]| {
        let channels = if cx.get("channels_last", false)? { cx.graph.axis(x, -1)? } else { 1 };
        let x = cx.graph.move_axis(x, channels, 1)?;
        let y = average(cx, x)?;
        Ok(cx.graph.move_axis(y, 1, channels)?.into())
    })
}
