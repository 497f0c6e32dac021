//! The quantised ops of the domain `com.microsoft`.

use tensorweft_graph::{Activations, Composite, WeightFormat};

use super::integer::{integer_matmul, real, requantise, rescaled, through_floats};
use super::prelude::*;

pub fn format(bits: usize, block: usize) -> ImportResult<WeightFormat> {
    WeightFormat::integers(bits, block).map_or_else(|| unsupported(format_args!("a width of {bits} bits")), Ok)
}

/// The first `len` fields along the last axis of `bytes`.
pub fn fields(cx: &mut Context, bytes: Value, bits: usize, len: Dim) -> ImportResult<Value> {
    let last = cx.graph.axis(bytes, -1)?;
    let all = cx.graph.unpack_fields(bytes, last, bits)?;
    Ok(cx.graph.slice(all, last, Dim::ZERO, 1, len)?)
}

/// A matrix of `n` rows of `k` integers, in blocks along a row that each have a scale and a zero point.
pub struct Blocks {
    pub format: WeightFormat,
    pub n: Dim,
    pub k: usize,
    pub packed: Value,
    pub scales: Value,
    pub zeros: Option<Value>,
}

impl Blocks {
    /// The bytes, the zero points and the scales, each as a matrix of `n` rows.
    fn parts(&self, cx: &mut Context) -> ImportResult<[Value; 3]> {
        let (bits, block, k) = (self.format.bits(), self.format.block(), self.k);
        if !block.is_multiple_of(8) {
            return unsupported("a block that is not a multiple of 8");
        }
        let (blocks, per_byte) = (Dim::from(k.div_ceil(block)), 8 / bits);
        let by_row = |cx: &mut Context, x: Value, len: Dim| cx.graph.reshape(x, &[self.n.clone(), len]);
        let packed = by_row(cx, self.packed, &blocks * (block / per_byte))?;
        let packed = cx.graph.slice(packed, 1, Dim::ZERO, 1, k.div_ceil(per_byte).into())?;
        let scales = by_row(cx, self.scales, blocks.clone())?;
        let zeros = match self.zeros {
            None => cx.graph.full(DType::F32, 1 << (bits - 1), &cx.shape(scales))?,
            Some(zeros) if cx.graph.dtype(zeros).is_float() => by_row(cx, zeros, blocks)?,
            Some(packed) => {
                let packed = by_row(cx, packed, k.div_ceil(block).div_ceil(per_byte).into())?;
                fields(cx, packed, bits, blocks)?
            }
        };
        Ok([packed, cx.graph.cast(zeros, DType::F32)?, cx.graph.cast(scales, DType::F32)?])
    }

    /// `x` times its transpose.
    pub fn project(&self, cx: &mut Context, x: Value, activations: Activations) -> ImportResult<Value> {
        let (shape, last) = (cx.shape(x), cx.graph.axis(x, -1)?);
        let zero = cx.graph.scalar(cx.graph.dtype(x), 0);
        let rows = cx.graph.reshape(x, &[shape[..last].iter().product(), self.k.into()])?;
        let spare = self.k.next_multiple_of(8 / self.format.bits()) - self.k;
        let mut operands = vec![cx.graph.pad(rows, 1, Dim::ZERO, spare.into(), zero)?];
        for part in self.parts(cx)? {
            operands.push(cx.graph.transpose(part)?);
        }
        let composite = Composite::Quantised { gemm: Box::new(Composite::MatMul), format: self.format, activations };
        let y = cx.graph.push(Op::Composite(composite), &operands)?;
        Ok(cx.graph.reshape(y, &[&shape[..last], std::slice::from_ref(&self.n)].concat())?)
    }

    /// Its values, where `groups` gives each column's block, as GPTQ's reordering needs.
    fn regrouped(&self, cx: &mut Context, groups: Value) -> ImportResult<Formula> {
        let [packed, zeros, scales] = self.parts(cx)?;
        let integers = fields(cx, packed, self.format.bits(), self.k.into())?;
        let groups = cx.graph.slice(groups, 0, Dim::ZERO, 1, self.k.into())?;
        let groups = super::index::in_range(cx, groups, &cx.shape(scales)[1], false)?;
        let [zeros, scales] = [zeros, scales].map(|each| cx.graph.take(each, groups, 1));
        Ok(dequantised(cast(integers, DType::F32), scales?, zeros?))
    }
}

/// Accuracy levels 2 and 3 allow halves, and ask for none.
pub fn activations(cx: &Context) -> ImportResult<Activations> {
    Ok(if cx.get("accuracy_level", 0i64)? == 4 { Activations::Int8ByBlock } else { Activations::Float })
}

pub fn matmul_n_bits(cx: &mut Context) -> ImportResult<Value> {
    let (x, activations) = (cx.input(0)?, activations(cx)?);
    let weight = Blocks {
        format: format(cx.get("bits", 4)?, cx.required("block_size")?)?,
        n: cx.required::<usize>("N")?.into(),
        k: cx.required("K")?,
        packed: cx.input(1)?,
        scales: cx.input(2)?,
        zeros: cx.optional(3),
    };
    let in_order = |groups: &[Dim]| (0..).zip(groups).all(|(at, group)| *group == (at / weight.format.block()) as i64);
    let y = match cx.optional(4) {
        Some(groups) if !cx.peek(groups).is_some_and(|groups| in_order(&groups)) => {
            let values = weight.regrouped(cx, groups).and_then(|values| cx.narrow(values, x))?;
            let values = cx.graph.transpose(values)?;
            cx.graph.matmul(x, values)?
        }
        _ => weight.project(cx, x, activations)?,
    };
    cx.build(cx.optional(5).into_iter().fold(y.into(), add))
}

/// The magnitudes of bitsandbytes' FP4, whose fourth bit is the sign, as twelfths.
const FP4_TWELFTHS: [f64; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];
/// NormalFloat, of the QLoRA paper.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// Its blocks run through the whole matrix, and a byte's high half comes first.
pub fn matmul_bnb4(cx: &mut Context) -> ImportResult<Value> {
    let (x, packed, largest) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let [n, k, block] = ["N", "K", "block_size"].map(|name| cx.required::<usize>(name).map(Dim::from));
    let (shape, block) = ([n?, k?], block?);
    cx.irrelevant("training_mode");
    let is_normal = cx.required::<bool>("quant_type")?;
    let fp4 = |code: usize| FP4_TWELFTHS[code % 8] / if code < 8 { 12.0 } else { -12.0 };
    let levels = ops::table(cx.graph, DType::F32, &[16], |code| if is_normal { NF4[code].into() } else { fp4(code) })?;
    let count: Dim = shape.iter().product();
    let first = |cx: &mut Context, all: Value| -> ImportResult<Value> {
        let flat = cx.graph.reshape(all, &[cx.graph.ty(all).count()])?;
        let used = cx.graph.slice(flat, 0, Dim::ZERO, 1, count.clone())?;
        Ok(cx.graph.reshape(used, &shape)?)
    };
    let column = cx.graph.reshape(packed, &[cx.graph.ty(packed).count(), Dim::ONE])?;
    let codes = cx.graph.unpack_fields(column, 1, 4).and_then(|halves| cx.graph.flip(halves, 1))?;
    let codes = first(cx, codes).and_then(|codes| Ok(cx.graph.cast(codes, DType::I32)?))?;
    let largest = ops::repeat_interleave(cx.graph, largest, 0, &block)?;
    let values = mul(cx.graph.take(levels, codes, 0)?, cast(first(cx, largest)?, DType::F32));
    let values = cx.narrow(values, x)?;
    let values = if cx.get("transB", true)? { cx.graph.transpose(values)? } else { values };
    Ok(cx.graph.matmul(x, values)?)
}

/// The rows are gathered first, so the table stays packed.
pub fn gather_blocks(cx: &mut Context) -> ImportResult<Value> {
    let (data, indices, scales) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let format = format(cx.get("bits", 4)?, cx.get("block_size", 128)?)?;
    let (bits, block) = (format.bits(), format.block() as f64);
    let (axis, blocked) =
        (cx.graph.axis(data, cx.get("gather_axis", 0)?)?, cx.graph.axis(data, cx.get("quantize_axis", 1)?)?);
    let is_packed = cx.graph.dtype(data) == DType::U8;
    if is_packed && bits < 8 && (axis == blocked || blocked + 1 != cx.graph.rank(data)) {
        return unsupported("bytes of several values whose blocks are not along the last axis alone");
    }
    let indices = super::index::checked(cx, indices, &cx.shape(data)[axis])?;
    let rows = if axis == blocked { cx.build(div(indices, block))? } else { indices };
    let (mut quantised, scales) = (cx.graph.take(data, indices, axis)?, cx.graph.take(scales, rows, axis)?);
    let last = cx.graph.axis(quantised, -1)?;
    let blocks = cx.shape(scales).pop().unwrap_or(Dim::ONE);
    if is_packed {
        quantised = cx.graph.unpack_fields(quantised, last, bits)?;
    }
    let zeros = match cx.optional(3).map(|zeros| cx.graph.take(zeros, rows, axis)).transpose()? {
        Some(zeros) if is_packed => fields(cx, zeros, bits, blocks)?,
        Some(zeros) => zeros,
        None => cx.graph.full(DType::F32, if is_packed { 1 << (bits - 1) } else { 0 }, &cx.shape(scales))?,
    };
    let mut by_element = [scales, zeros];
    if axis != blocked {
        let along = if blocked < axis { blocked } else { blocked + cx.graph.rank(indices) - 1 };
        let positions = cx.graph.push(Op::Iota(cx.shape(quantised).swap_remove(along)), &[])?;
        let block_index = cx.build(div(positions, block))?;
        for each in &mut by_element {
            *each = cx.graph.take(*each, block_index, along)?;
        }
    }
    let [spread, zeros] = by_element.map(|each| cast(each, DType::F32));
    cx.narrow(dequantised(cast(quantised, DType::F32), spread, zeros), scales)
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
