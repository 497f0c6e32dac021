//! Matmul, conv, pooling and attention, with epilogues.

use tensorweft_graph::{Composite, DType, Dim, Op, PoolOp, Result, Value, Window, dims};

use super::elementwise::epilogue;
use super::folds::mask;
use crate::Builder;

fn number_type(case: &mut Builder) -> DType {
    if case.one_in(16) { case.pick(&[DType::I32, DType::I64]) } else { case.float() }
}

/// Sums of `terms` products of values within ±1 are about this large.
pub(super) fn summed(case: &mut Builder, terms: usize) {
    case.magnitude = ((terms as f64).sqrt() / 3.0).max(1.0);
}

pub fn matmul(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, batch) = (number_type(case), case.shape(0..=2, 3));
    let [m, k, n] = [if case.one_in(5) { 1 } else { case.size(40) }, case.size(70), case.size(70)];
    let (shared, varying) = (case.rng.bool(), case.one_in(4));
    let (m, inner, n) = (case.dim(m, true), case.dim(k, varying), case.dim(n, varying));
    let batch = case.dims(&batch, 1);
    let a = case.operand(dtype, &[&batch[..], &[m, inner.clone()]].concat())?;
    let b = case.weights(dtype, &[if shared { &[] } else { &batch[..] }, &[inner, n]].concat())?;
    summed(case, k);
    case.graph.matmul(a, b).and_then(|x| epilogue(case, x))
}

/// Sizes past the cache blocks and the tiles of every device.
pub fn large_matmul(case: &mut Builder) -> Result<Vec<Value>> {
    let shapes = [[130, 132, 136], [270, 33, 70], [7, 1100, 300], [1, 900, 515], [49, 800, 64]];
    let [m, k, n] = shapes[case.number % shapes.len()];
    let a = case.operand(DType::F32, &case.dims(&[m, k], 1))?;
    let b = case.weights(DType::F32, &dims(&[k, n]))?;
    summed(case, k);
    case.graph.matmul(a, b).and_then(|x| epilogue(case, x))
}

/// A window and a spatial shape that it fits.
pub(super) fn window(case: &mut Builder) -> (Window, Vec<usize>) {
    let rank = case.pick(&[1, 2, 2, 2, 2, 3]);
    let mut window = Window::new(&(0..rank).map(|_| case.pick(&[1, 2, 3, 3, 5][..6 - rank])).collect::<Vec<_>>());
    let (mut space, plain) = (Vec::new(), case.one_in(3));
    for axis in 0..rank {
        if !plain {
            (window.strides[axis], window.dilations[axis]) = (case.pick(&[1, 1, 2, 3]), case.pick(&[1, 1, 1, 2]));
        }
        let span = (window.size[axis] - 1) * window.dilations[axis] + 1;
        window.pads[axis] = (case.rng.usize(..span), case.rng.usize(..span));
        let least = span.saturating_sub(window.pads[axis].0 + window.pads[axis].1).max(1);
        space.push(least + case.rng.usize(..[30, 12, 5][rank - 1]));
    }
    (window, space)
}

fn image(case: &mut Builder, dtype: DType, space: &[usize], channels: usize) -> Result<Value> {
    let (batch, varying) = (case.size(2), case.pick(&[1, 1, 1 + space.len()]));
    case.operand(dtype, &case.dims(&[&[batch], space, &[channels]].concat(), varying))
}

fn convolve(
    case: &mut Builder,
    dtype: DType,
    (window, space): (Window, Vec<usize>),
    [groups, group_channels, filters]: [usize; 3],
) -> Result<Vec<Value>> {
    let x = image(case, dtype, &space, groups * group_channels)?;
    let w = case.weights(dtype, &dims(&[&[groups * filters], &window.size[..], &[group_channels]].concat()))?;
    summed(case, group_channels * window.taps().len());
    case.graph.push(Op::Composite(Composite::Conv { window, groups }), &[x, w]).and_then(|x| epilogue(case, x))
}

pub fn conv(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, window) = (number_type(case), window(case));
    let sizes = [case.pick(&[1, 1, 1, 2, 3]), case.size(12), case.size(24)];
    convolve(case, dtype, window, sizes)
}

pub fn large_conv(case: &mut Builder) -> Result<Vec<Value>> {
    let shapes = [(3, 1, 13, 64, 72), (1, 2, 19, 420, 40), (7, 2, 30, 3, 64), (3, 1, 6, 160, 20)];
    let (size, stride, space, group_channels, filters) = shapes[case.number % shapes.len()];
    let window = Window { strides: vec![stride; 2], pads: vec![(size / 2, size / 2); 2], ..Window::new(&[size; 2]) };
    convolve(case, DType::F32, (window, vec![space, space + 1]), [1, group_channels, filters])
}

/// Wide 3×3 convs of unit stride, which the CPU computes by Winograd's method.
pub fn wide_conv(case: &mut Builder) -> Result<Vec<Value>> {
    let pads = [0; 2].map(|_| (case.rng.usize(..3), case.rng.usize(..3))).to_vec();
    let space = if case.number % 8 == 6 { vec![90, 87] } else { vec![case.rng.usize(23..25), case.rng.usize(23..26)] };
    let sizes = if space[0] > 30 { [1, 32, 32] } else { [1, case.rng.usize(32..50), case.rng.usize(32..72)] };
    convolve(case, DType::F32, (Window { pads, ..Window::new(&[3, 3]) }, space), sizes)
}

/// Groups that are no wider than a vector.
pub fn grouped_conv(case: &mut Builder) -> Result<Vec<Value>> {
    let size = [2, 4, 4, 8, 16][case.number % 5];
    let groups = case.rng.usize(2..if size > 4 { 8 } else { 20 });
    let window = match case.number % 2 {
        0 => (Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) }, vec![4, case.rng.usize(8..16)]),
        _ => window(case),
    };
    convolve(case, DType::F32, window, [groups, size, size])
}

/// Many taps lie in the padding, for some rows of the output or for all.
pub fn padded_conv(case: &mut Builder) -> Result<Vec<Value>> {
    let dilations = vec![case.pick(&[1, 5, 13, 40]), case.pick(&[1, 5, 40])];
    let extra = if case.one_in(3) { 9 } else { 0 };
    let pads = dilations.iter().map(|&dilation| (dilation + extra, dilation)).collect();
    let strides = vec![case.pick(&[1, 1, 2]), 1];
    let window = Window { dilations, pads, strides, ..Window::new(&[3, 3]) };
    let space = vec![case.rng.usize(6..14), case.rng.usize(4..9)];
    let sizes = [case.pick(&[1, 1, 2]), case.pick(&[7, 70, 200]), case.pick(&[5, 20])];
    convolve(case, DType::F32, (window, space), sizes)
}

/// Constant 3-D filters over frames that Winograd's method takes.
pub fn video_conv(case: &mut Builder) -> Result<Vec<Value>> {
    let depth = [3, 1][case.number % 2];
    let window = Window { pads: vec![(depth / 2, depth / 2), (1, 1), (1, 1)], ..Window::new(&[depth, 3, 3]) };
    let channels = 36 / depth;
    let x = case.dense(DType::F32, &dims(&[1, 4, 11, 10, channels]));
    let w = case.array(DType::F32, &[33, channels, depth, 3, 3]);
    let w = case.graph.constant(w);
    let w = case.graph.move_axis(w, 1, 4)?;
    summed(case, 9 * 36);
    case.graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &[x, w]).and_then(|x| epilogue(case, x))
}

pub fn depthwise(case: &mut Builder) -> Result<Vec<Value>> {
    // Wide windows over long lines, and more channels than positions, have kernels of their own on the CPU.
    if case.number % 5 == 4 {
        let size = case.pick(&[5, 7]);
        let pads = vec![(1, 1), (case.rng.usize(..size), case.rng.usize(..size))];
        let (space, channels) = (vec![3, case.rng.usize(12..26)], case.pick(&[16, 24, 37, 136]));
        return convolve(case, DType::F32, (Window { pads, ..Window::new(&[3, size]) }, space), [channels, 1, 1]);
    }
    let (dtype, window) = (case.float(), window(case));
    let sizes = [case.size(80).max(2), 1, case.pick(&[1, 1, 1, 1, 2])];
    convolve(case, dtype, window, sizes)
}

pub fn pool(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, (window, space), channels) = (number_type(case), window(case), case.size(40));
    let (x, op) = (image(case, dtype, &space, channels)?, case.pick(&[PoolOp::Max, PoolOp::Sum]));
    summed(case, 3 * window.taps().len());
    // A dilated window can miss the input altogether, and maps of the infinity that it then gives prove nothing.
    let may_miss = op == PoolOp::Max && window.dilations.iter().any(|&dilation| dilation > 1);
    let pooled = case.graph.push(Op::Composite(Composite::Pool { op, window }), &[x])?;
    if may_miss { Ok(vec![pooled]) } else { epilogue(case, pooled) }
}

pub fn attention(case: &mut Builder) -> Result<Vec<Value>> {
    attention_alone(case).and_then(|x| epilogue(case, x))
}

pub(super) fn attention_alone(case: &mut Builder) -> Result<Value> {
    let (dtype, batch, most) = (case.float(), case.shape(0..=2, 3), case.pick(&[4, 40, 40, 140]));
    let (m, n) = (case.size(most), case.size(most));
    let head_dim = case.pick(&[1, 5, 8, 32, 64, 80]);
    let width = if case.one_in(3) { case.size(70) } else { head_dim };
    let mut operand = |rows: usize, columns: usize| {
        let shape: Vec<Dim> = case.dims(&[&batch[..], &[rows, columns]].concat(), batch.len() + 1);
        case.operand(dtype, &shape)
    };
    let qkv = [operand(m, head_dim)?, operand(n, head_dim)?, operand(n, width)?];
    let (kind, zero_nan) = (case.rng.usize(..4), case.rng.bool());
    let bias = match kind {
        0 => None,
        1 => Some(case.operand(dtype, &case.dims(&[m, n], 2))?),
        _ => {
            let (shape, fill) = (if kind == 2 { [1, n] } else { [m, n] }, case.pick(&[f64::NEG_INFINITY, -3e38]));
            let mask = mask(case, dtype, &shape, fill)?;
            Some(case.input_as(&case.dims(&shape, 2), mask))
        }
    };
    case.graph.attention(qkv, bias, 3.0 / (head_dim as f32).sqrt(), zero_nan)
}
