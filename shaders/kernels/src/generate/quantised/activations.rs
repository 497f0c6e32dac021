//! The launches that prepare a quantised GEMM's activations, and leave them in [`ACTIVATIONS`].
//!
//! | Route | It then holds |
//! |---|---|
//! | `DynamicInt8` | a vector with the scale and the zero point, then rows of bytes that are padded to whole vectors |
//! | `BlockDot` | for each block of each row, [`RECORD`] words: the bytes, the scale, and the sum of the block |
//! | `Bf16` | the matrix |

use tensorweft_compiler::{Access, Expr, Kernel, Term, View, Work};
use tensorweft_graph::{DType, Dim, MapOp, ReduceOp};

use super::{Route, with_activations};
use crate::generate::context::Context;
use crate::generate::index::{count, div_ceil};
use crate::generate::matrix::{Matrix, Strided};
use crate::generate::reduction_group::{Fold, ReductionGroup};
use crate::generate::{ACTIVATIONS, Grid, SCRATCH, map};
use crate::ir::Val;
use crate::library::dtypes::{ROUNDER, cast};
use crate::library::integer::pack_fields;
use crate::library::map::apply;
use crate::weights::packed::K_STEP;

/// The words for one block.
pub(super) const RECORD: u32 = 12;

/// The bytes of a vector.
const VECTOR: u32 = 16;

/// The workgroups that each find the range of their share of the activations, and leave it in [`SCRATCH`].
const RANGES: u32 = 128;
const REDUCTION_GROUP: ReductionGroup = ReductionGroup { size: 256, per_workgroup: 1, across: false };

/// A kernel that stands for a launch, and its generator.
pub(in crate::generate) type Preparation = (Kernel, fn(&Context<'_>) -> Grid);

/// The launches that come before the GEMM, and the GEMM as it then is.
pub(in crate::generate) fn prepare(kernel: &Kernel, route: Route, dtype: DType) -> (Vec<Preparation>, Kernel) {
    let x = kernel.work.operands()[0];
    let storing = |buffer, dtype, shape: &[Dim]| Kernel {
        epilogue: Expr::of(dtype, Term::Result),
        output: Access { buffer, view: View::dense(shape) },
        ..kernel.clone()
    };
    let prepared = |view| with_activations(kernel, Access { buffer: ACTIVATIONS, view });
    match route {
        Route::Dequantise | Route::Int8 | Route::FusedBlockDot => (Vec::new(), kernel.clone()),
        Route::DynamicInt8 => {
            let vectors = [Dim::ONE + &x.view.shape[0] * vectors_in_row(x), 4.into()];
            let launches: [Preparation; 2] = [
                (storing(SCRATCH, DType::F32, &[(RANGES as usize).into(), 4.into()]), find_ranges),
                (storing(ACTIVATIONS, DType::U32, &vectors), quantise_tensor),
            ];
            let rows = View::dense(&[x.view.shape[0].clone(), vectors_in_row(x) * VECTOR as usize]);
            (launches.into(), prepared(View { offset: (VECTOR as usize).into(), ..rows }))
        }
        Route::BlockDot => {
            let [rows, blocks] = [x.view.shape[0].clone(), div_ceil(&x.view.shape[1], K_STEP)];
            let records = storing(ACTIVATIONS, DType::U32, &[&rows * &blocks, (RECORD as usize).into()]);
            (vec![(records, quantise_blocks)], prepared(View::dense(&[rows, blocks * RECORD as usize])))
        }
        Route::Bf16 => {
            let mut rounding = Kernel { work: Work::Map, ..storing(ACTIVATIONS, DType::BF16, &x.view.shape) };
            rounding.epilogue = Expr::of(dtype, Term::Load(x.clone()));
            rounding.epilogue.add(DType::BF16, Term::Map(MapOp::Cast(DType::BF16), vec![0]));
            (vec![(rounding, map::generate)], prepared(View::dense(&x.view.shape)))
        }
    }
}

/// The dtype as which the GEMM reads [`ACTIVATIONS`].
pub(in crate::generate) fn prepared_dtype(route: Route) -> DType {
    if route == Route::DynamicInt8 { DType::U8 } else { route.tile_dtype(DType::F32) }
}

/// The least sizes of [`SCRATCH`] and [`ACTIVATIONS`], for a route that uses them.
pub(in crate::generate) fn prepared_bytes(kernel: &Kernel, route: Route) -> [Option<Dim>; 2] {
    let x = kernel.work.operands()[0];
    match route {
        Route::Dequantise | Route::Int8 | Route::FusedBlockDot => [None, None],
        Route::DynamicInt8 => {
            let vectors = [(RANGES as usize).into(), &x.view.shape[0] * vectors_in_row(x) + 1];
            vectors.map(|vectors: Dim| Some(vectors * VECTOR as usize))
        }
        Route::BlockDot => [None, Some(&x.view.shape[0] * div_ceil(&x.view.shape[1], K_STEP) * (4 * RECORD as usize))],
        Route::Bf16 => [None, Some(count(&x.view.shape) * DType::BF16.size())],
    }
}

fn vectors_in_row(x: &Access) -> Dim {
    div_ceil(&x.view.shape[1], VECTOR)
}

fn floats<'b>(cx: &Context<'b>) -> (&'b Access, Strided<'b>) {
    let x = cx.kernel.work.operands()[0];
    (x, Strided::new(cx, x, cx.b.u32(0)))
}

/// The greatest, which is NaN if any is. A range is the greatest value and the greatest negated one.
const GREATEST: Fold = Fold::Exact(ReduceOp::Max, DType::F32);

/// Values outside the matrix are zero, which a range holds anyway.
fn find_ranges(cx: &Context<'_>) -> Grid {
    let (b, (x, matrix)) = (cx.b, floats(cx));
    let in_row = div_ceil(&x.view.shape[1], 4);
    let quads = &x.view.shape[0] * &in_row;
    let range = REDUCTION_GROUP.accumulate(cx, (GREATEST, 2), (&quads, b.group(), RANGES), b.bool(true), |at| {
        let quad = matrix.quad(at / &in_row, at % &in_row * 4);
        let negated = quad.iter().map(|&x| -x).collect();
        [quad, negated].into_iter().filter_map(|values| values.into_iter().reduce(|x, y| GREATEST.join(x, y))).collect()
    });
    b.when(b.thread().equals(0), || cx.finish(b.group(), b.u32(0), &range.repeat(2)));
    Grid { name: "activation_range", threads: REDUCTION_GROUP.threads(), groups: (RANGES as usize).into() }
}

/// As [`Graph::dynamic_quantise`](tensorweft_graph::Graph::dynamic_quantise). Each workgroup joins the ranges for
/// itself, which saves a launch. A thread then makes one vector of bytes.
fn quantise_tensor(cx: &Context<'_>) -> Grid {
    let (b, (x, matrix)) = (cx.b, floats(cx));
    let ranges = cx.typed_source(SCRATCH, DType::F32);
    let all = (&(RANGES as usize).into(), b.u32(0), 1);
    let range =
        REDUCTION_GROUP.accumulate(cx, (GREATEST, 2), all, b.bool(true), |at| ranges.load(at * 4, 4)[..2].to_vec());
    let [above, below] = [0, 1].map(|at| GREATEST.join(range[at], b.f32(0.0)));
    let width = above + below;
    let scale = (width.bits() << 1).equals(0).select(b.f32(1.0), width.quotient(255.0));
    let zero = cast(below.quotient(scale).round(), DType::F32, DType::U8);

    let vector = b.group() * REDUCTION_GROUP.size + b.thread();
    let in_row = vectors_in_row(x);
    let vectors = &x.view.shape[0] * &in_row;
    b.when(vector.equals(0), || cx.finish(vector, b.u32(0), &[scale.bits(), zero, zero, zero]));
    b.when(vector.below(&vectors), || {
        let parameters = [scale, cast(zero, DType::U8, DType::F32)];
        let byte =
            |x| cast(apply(MapOp::Quantise, DType::F32, &[x, parameters[0], parameters[1]]), DType::F32, DType::U8);
        let values = matrix.run(vector / &in_row, vector % &in_row * VECTOR, VECTOR);
        let bytes: Vec<Val<'_>> = values.into_iter().map(byte).collect();
        cx.finish(vector + 1, b.u32(0), &bytes.chunks(4).map(|bytes| pack_fields(bytes, 8)).collect::<Vec<_>>());
    });
    Grid { name: "quantise", threads: REDUCTION_GROUP.threads(), groups: div_ceil(&vectors, REDUCTION_GROUP.size) }
}

/// What [`quantise_tensor`] has left: an `F32` and a `U32`.
pub(super) fn scale_and_zero_point<'b>(cx: &Context<'b>) -> (Val<'b>, Val<'b>) {
    let header = cx.source(ACTIVATIONS).words().load(cx.b.u32(0), 4);
    (header[0].as_float(), header[1])
}

/// [`K_STEP`] activations as signed bytes.
pub(super) struct Block<'b> {
    pub(super) words: Vec<Val<'b>>,
    pub(super) scale: Val<'b>,
    /// Of the bytes, as a float.
    pub(super) sum: Val<'b>,
}

impl<'b> Block<'b> {
    /// The largest value becomes ±127. If it is not finite, neither is the scale.
    pub(super) fn of(values: &[Val<'b>]) -> Self {
        /// Its scale is still a normal number.
        const LEAST_PEAK: f32 = 1e-33;
        let b = values[0].builder;
        let peak =
            values.iter().fold(b.u32(LEAST_PEAK.to_bits()), |peak, x| peak.max(x.bits() & 0x7fff_ffff)).as_float();
        let factor = b.f32(127.0) / peak;
        let bytes: Vec<Val<'b>> = values.iter().map(|x| x.mul_add(factor, ROUNDER).bits()).collect();
        let words: Vec<Val<'b>> = bytes.chunks(4).map(|bytes| pack_fields(bytes, 8)).collect();
        let sum = dot(&words, std::iter::repeat(b.u32(0x0101_0101)));
        Self { words, scale: peak * (1.0 / 127.0), sum }
    }

    /// Its dot product with as many weights, given as words of signed bytes with a float zero point and a scale.
    pub(super) fn times(
        &self,
        weights: impl Iterator<Item = Val<'b>>,
        zero: Val<'b>,
        scale: Val<'b>,
        addend: Val<'b>,
    ) -> Val<'b> {
        (-zero).mul_add(self.sum, dot(&self.words, weights)).mul_add(self.scale * scale, addend)
    }

    /// From its [`RECORD`] words.
    pub(super) fn read(record: &[Val<'b>]) -> Self {
        Self { words: record[..8].to_vec(), scale: record[8].as_float(), sum: record[9].as_float() }
    }
}

/// As a float. It must be within ±2²².
fn dot<'b>(left: &[Val<'b>], right: impl Iterator<Item = Val<'b>>) -> Val<'b> {
    let biased = left.iter().zip(right).fold(left[0].like(ROUNDER.to_bits().into()), |sum, (x, y)| x.dot4(y, sum));
    (biased.as_float() - ROUNDER).opaque()
}

/// A thread takes one block.
fn quantise_blocks(cx: &Context<'_>) -> Grid {
    const THREADS: u32 = 64;
    let (b, (x, matrix)) = (cx.b, floats(cx));
    let record = b.group() * THREADS + b.thread();
    let in_row = div_ceil(&x.view.shape[1], K_STEP);
    let records = &cx.kernel.shape()[0];
    b.when(record.below(records), || {
        let Block { mut words, scale, sum } =
            Block::of(&matrix.run(record / &in_row, record % &in_row * K_STEP, K_STEP));
        words.extend([scale.bits(), sum.bits()].repeat(2));
        (0..).zip(words.chunks(4)).for_each(|(at, quad)| cx.finish(record, b.u32(4 * at), quad));
    });
    Grid { name: "quantise", threads: THREADS, groups: div_ceil(records, THREADS) }
}
