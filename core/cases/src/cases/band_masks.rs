//! Causal and sliding-window attention: as attributes, and as the masks that exporters write.

use tensorweft_graph::formula::{add, and, cast, equal, less, less_equal, mul, not, or, select, sub};
use tensorweft_graph::{Array, BandMask, DType, Dim, Op, Real, Result, Scalar, Value};

use super::backward::gradients_of_attention;
use crate::Builder;

/// `[2, 1, keys]`, which hides the first keys of one item and the last keys of the other.
pub(super) fn padding(case: &mut Builder, dtype: DType, keys: &Dim, [seen, hidden]: [f64; 2]) -> Result<Value> {
    let count = Builder::size_of(keys);
    let is_hidden = |at: usize| at < count / 4 || at >= 2 * count - count / 3;
    let values = (0..2 * count).map(|at| Scalar::from(if is_hidden(at) { hidden } else { seen }));
    Ok(case.input_as(&[2.into(), Dim::ONE, keys.clone()], Array::from_scalars(dtype, &[2, 1, count], values)?))
}

fn operands(case: &mut Builder, dtype: DType, [queries, keys]: [&Dim; 2], head_dim: usize) -> [Value; 3] {
    [queries, keys, keys].map(|rows| case.dense(dtype, &[2.into(), rows.clone(), head_dim.into()]))
}

/// Bands of every kind, among them empty ones and those that leave some queries without a key.
pub fn band_attention(case: &mut Builder) -> Result<Vec<Value>> {
    Ok(vec![band_attention_alone(case)?])
}

pub fn band_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    let y = band_attention_alone(case)?;
    Ok(vec![gradients_of_attention(case, y)?])
}

fn band_attention_alone(case: &mut Builder) -> Result<Value> {
    let sizes = [[70, 70], [1, 150], [35, 140], [100, 40], [3, 300]];
    let [queries, keys] = sizes[case.number % sizes.len()].map(|size| case.dim(size, true));
    let dtype = if case.one_in(4) { DType::F16 } else { DType::F32 };
    let head_dim = case.pick(&[8, 20, 40]);
    let qkv = operands(case, dtype, [&queries, &keys], head_dim);
    let causal = BandMask::causal(&keys - &queries + case.pick(&[0i64, 0, 0, -3, 50]));
    let mut band = match case.rng.usize(..4) {
        0 => causal.with_window(case.pick(&[0, 1, 33, i64::MAX])),
        1 => BandMask { last: None, ..causal.with_window(20) },
        _ => causal,
    };
    let finite = if dtype == DType::F16 { BandMask::HIGHEST_FILL } else { -1e35 };
    band.fill = Real(case.pick(&[f32::NEG_INFINITY, finite, finite]));
    band.is_added = case.one_in(3);
    let bias = match case.rng.usize(..3) {
        0 => None,
        1 => Some(case.operand(dtype, &[queries, keys])?),
        _ => Some(padding(case, dtype, &keys, [0.0, band.fill.0.into()])?),
    };
    let (scale, zero_nan) = (case.pick(&[1.0, 1.0, -1.0]), case.rng.bool());
    case.graph.banded_attention(qkv, bias, Some(band), scale, zero_nan)
}

/// How many of [`exported_masks`]' spellings are bands. The rest are near misses.
pub const BAND_SPELLINGS: usize = 9;
const SPELLINGS: usize = 14;

/// Attention under a bias that is spelled each way in turn, with known sizes and then with symbolic ones.
pub fn exported_masks(case: &mut Builder) -> Result<Vec<Value>> {
    const LOWEST: f64 = f32::MIN as f64;
    let [queries, keys] = [40, 75].map(|size| case.dim(size, true));
    let past = &keys - &queries;
    let qkv = operands(case, DType::F32, [&queries, &keys], 8);
    let is_kept = padding(case, DType::Bool, &keys, [1.0, 0.0])?;
    let graph = &mut case.graph;
    let zero = graph.scalar(DType::F32, 0);
    let local_rows = graph.iota_along(qkv[0], 1)?;
    let rows = &add(local_rows, graph.push(Op::Size(past.clone()), &[])?);
    let columns = graph.push(Op::Iota(keys.clone()), &[])?;
    let causal = &less_equal(columns, rows);
    let bias = match case.number / 2 % SPELLINGS {
        0 => select(causal, zero, f64::NEG_INFINITY),
        1 => select(and(causal, is_kept), zero, LOWEST),
        // In these two, the padding leaves some queries without a key.
        2 => select(
            and(and(less_equal(columns, local_rows), less(sub(local_rows, 9.0), columns)), is_kept),
            zero,
            LOWEST,
        ),
        3 => add(select(less_equal(columns, local_rows), zero, LOWEST), select(is_kept, zero, LOWEST)),
        4 => mul(cast(not(causal), DType::F32), -1e9),
        5 => {
            let plain = &mul(cast(less(rows, columns), DType::F32), LOWEST);
            select(equal(add(plain, cast(is_kept, DType::F32)), 0.0), LOWEST, plain)
        }
        6 => {
            let local_columns = graph.push(Op::Iota(queries.clone()), &[])?;
            let square = graph.formula(select(less(local_columns, add(local_rows, 1.0)), zero, LOWEST))?;
            graph.pad(square, 2, past, Dim::ZERO, zero)?.into()
        }
        7 => select(triangle(case, [&queries, &keys], |row, column| column <= row)?, zero, LOWEST),
        8 => {
            let window = triangle(case, [&queries, &keys], |row, column| column <= row && row < column + 20)?;
            select(and(window, is_kept), zero, f64::NEG_INFINITY)
        }
        // A prefix that all queries see, a fill that hides nothing, stray elements, and another slope.
        9 => select(or(less_equal(columns, local_rows), less(columns, 50.0)), zero, LOWEST),
        10 => select(causal, zero, -3.0),
        11 => select(
            triangle(case, [&queries, &keys], |row, column| {
                column <= row || column >= 74 || (row, column) == (36, 70)
            })?,
            zero,
            LOWEST,
        ),
        12 => select(less_equal(columns, add(local_rows, local_rows)), zero, LOWEST),
        _ => select(or(causal, not(is_kept)), zero, LOWEST),
    };
    let bias = case.graph.formula(bias)?;
    Ok(vec![case.graph.attention(qkv, Some(bias), 1.0, false)?])
}

/// The rows of a larger constant for the last queries, as GPT-2 takes them.
fn triangle(case: &mut Builder, [queries, keys]: [&Dim; 2], sees: fn(usize, usize) -> bool) -> Result<Value> {
    const SIDE: usize = 80;
    let values = (0..SIDE * SIDE).map(|at| Scalar::from(sees(at / SIDE, at % SIDE)));
    let whole = case.graph.constant(Array::from_scalars(DType::Bool, &[SIDE, SIDE], values)?);
    let rows = case.graph.slice(whole, 0, keys - queries, 1, queries.clone())?;
    case.graph.slice(rows, 1, Dim::ZERO, 1, keys.clone())
}
