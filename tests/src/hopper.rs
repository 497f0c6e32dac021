//! Matmuls and convs for Hopper's `wgmma`. They are small, so each names the tiling that a large one would get.

use tensorweft_graph::DType::{self, BF16, F16};
use tensorweft_graph::{Composite, Dim, MapOp, Op, Result, Value, Window, dims};
use tensorweft_runtime::DeviceHandle;

use crate::{Builder, Case, Family, kernel_names};

/// The tiling of each case, and whether the copy engine can read its operands.
const KINDS: [(&str, bool); 17] = [
    ("128x256/1", true),
    ("128x128/1", true),
    ("128x128/4", true),
    ("128x256/1", true),
    ("128x128/1", true),
    ("128x256/2", true),
    ("128x128/1", false),
    ("128x128/1", false),
    ("128x128/1", false),
    ("128x256/1", true),
    ("128x256/1", true),
    ("128x256/1", true),
    ("128x64/1", true),
    ("128x128/1", true),
    ("128x128/1", false),
    ("128x256/1", true),
    ("128x64/2", true),
];

const FIRST_CONV: usize = 11;

pub const HOPPER_GEMMS: Family = Family { name: "hopper_products", count: KINDS.len(), build };

/// A case, after its tiling has been chosen on `device`, and whether it is meant for `wgmma`.
pub fn hopper_case(number: usize, device: &DeviceHandle) -> (Case, bool) {
    let case = HOPPER_GEMMS.case(number);
    let (tiling, is_meant) = KINDS[number];
    let tuning = device.tuning().unwrap();
    for gemm in tuning.gemms_of(|| kernel_names(&case, device)).1.keys() {
        tuning.choose(gemm, Some(tiling.parse().unwrap()));
    }
    (case, is_meant)
}

fn build(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, number) = ([F16, BF16][case.number % 2], case.number % KINDS.len());
    if number >= FIRST_CONV {
        let x = conv(case, dtype, number - FIRST_CONV)?;
        return with_residual(case, x);
    }
    let mut stored = |shape: &[usize], order: &[usize]| {
        let x = case.dense(dtype, &dims(shape));
        case.graph.permute(x, order)
    };
    let (a, b) = match number {
        // Several tiles each way, with ragged edges.
        0 => (stored(&[136, 72], &[0, 1])?, stored(&[72, 264], &[0, 1])?),
        // Symbolic M and K, twice round the pipeline stages.
        1 => {
            let (m, k) = (case.dim(9, true), case.dim(392, true));
            (case.dense(dtype, &[m, k.clone()]), case.dense(dtype, &[k, 24.into()]))
        }
        // An odd number of columns, and a last split that is wholly beyond K.
        2 => (stored(&[2, 328, 16], &[0, 2, 1])?, stored(&[37, 328], &[1, 0])?),
        // Heads that lie within rows, in a batch of three axes.
        3 => (stored(&[2, 2, 20, 2, 24], &[1, 0, 3, 2, 4])?, stored(&[2, 2, 12, 2, 24], &[0, 1, 3, 4, 2])?),
        // Weights, and a slice with more of its rows beyond an odd K.
        4 => {
            let (x, weights) = (stored(&[20, 88], &[0, 1])?, case.array(dtype, &[40, 75]));
            let weights = case.graph.constant(weights);
            (case.graph.slice(x, 1, 8.into(), 1, 75.into())?, case.graph.transpose(weights)?)
        }
        // Each operand repeats along an axis of the batch.
        5 => (stored(&[2, 1, 136, 8], &[0, 1, 3, 2])?, stored(&[1, 3, 136, 16], &[0, 1, 2, 3])?),
        // More blocks than an epilogue has slices, and then several tiles of each of several matrices.
        9 => (stored(&[260, 2120], &[0, 1])?, stored(&[2120, 8], &[0, 1])?),
        10 => (stored(&[3, 130, 136], &[0, 1, 2])?, stored(&[3, 20, 136], &[0, 2, 1])?),
        // A stride that is not aligned, a start that is not, and rows that go backward.
        6 => (stored(&[20, 76], &[0, 1])?, stored(&[76, 24], &[0, 1])?),
        _ => {
            let (x, b) = (stored(&[20, 80], &[0, 1])?, stored(&[if number == 7 { 72 } else { 80 }, 24], &[0, 1])?);
            let (axis, start, step, len): (usize, usize, i64, usize) =
                if number == 7 { (1, 4, 1, 72) } else { (0, 19, -1, 20) };
            (case.graph.slice(x, axis, Dim::from(start), step, len.into())?, b)
        }
    };
    let x = case.graph.matmul(a, b)?;
    with_residual(case, x)
}

/// Of 1×1: over a symbolic batch, with filters that are an input, with a stride, with padding, which is not for `wgmma`,
/// and with strides whose tiles run on from one image to the next.
fn conv(case: &mut Builder, dtype: DType, kind: usize) -> Result<Value> {
    let channels = if kind == 5 { 136 } else { 40 };
    let x = case.dense(dtype, &case.dims(&[if kind < 4 { 5 } else { 23 }, 9, 7, channels], 1));
    let filters = case.array(dtype, &[if kind == 0 { 264 } else { 56 }, 1, 1, channels]);
    let filters = if kind == 1 { case.input(filters) } else { case.graph.constant(filters) };
    let mut window = Window::new(&[1, 1]);
    match kind {
        2 => window.strides[1] = 2,
        3 => window.pads[0] = (1, 0),
        4 => window.strides = vec![2, 2],
        5 => window.strides = vec![3, 2],
        _ => {}
    }
    case.graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &[x, filters])
}

fn with_residual(case: &mut Builder, x: Value) -> Result<Vec<Value>> {
    case.magnitude = 4.0;
    let (dtype, shape) = (case.graph.dtype(x), case.graph.shape(x).to_vec());
    let residual = case.dense(dtype, &shape);
    Ok(vec![case.graph.map(MapOp::Add, &[x, residual])?])
}
