//! Arithmetic whose result a shader's compiler would change by regrouping it, or by dividing through a reciprocal.

use tensorweft_graph::formula::{add, cast, div, equal, floor, less, mul, neg, sqrt, sub};
use tensorweft_graph::{Array, DType, ReduceOp, Result, Value, dims};

use crate::Builder;

fn vector(case: &mut Builder, values: impl Iterator<Item = f32>) -> Result<Value> {
    let values: Vec<f32> = values.collect();
    let len = values.len();
    Ok(case.input(Array::from_vec(values, &[len])?))
}

/// Sums and products that lose digits or overflow on purpose.
pub fn written_order(case: &mut Builder) -> Result<Vec<Value>> {
    const ROUNDER: f64 = 1.5 * (1 << 23) as f64;
    let x = vector(case, (0..64).map(|at| (at as f32 - 31.7) * 0.37))?;
    let mask = vector(case, (0..64).map(|at| f32::from(at % 3 > 0)))?;
    let large = vector(case, std::iter::repeat_n(ROUNDER as f32, 64))?;
    let rows = case.graph.reshape(x, &dims(&[8, 8]))?;
    let matmul = case.graph.matmul(rows, rows)?;
    let formula = match case.number % 8 {
        0 => sub(add(x, ROUNDER), ROUNDER),
        1 => sub(add(x, large), large),
        2 => add(x, mul(sub(1.0, mask), -1e10)),
        3 => less(large, add(large, x)),
        4 => mul(mul(mul(x, 1e30), 1e30), 1e-30),
        5 => sub(add(mul(x, x), large), large),
        6 => sub(add(matmul, 1e12), 1e12),
        _ => cast(cast(add(cast(x, DType::I32), f64::from(1 << 26)), DType::F32), DType::I32),
    };
    Ok(vec![case.graph.formula(formula)?])
}

/// Quotients, means and roots that are whole numbers, as they are rounded, cast and compared.
pub fn whole_quotients(case: &mut Builder) -> Result<Vec<Value>> {
    let divisor = [41.0, 3.0, 49.0, 255.0, 1021.0, 7.0 * 2f32.powi(110)][case.number % 6];
    let wholes = vector(case, (-500..500).map(|whole| whole as f32))?;
    let multiples = vector(case, (-500..500).map(|whole| whole as f32 * divisor))?;
    let divisors = vector(case, std::iter::repeat_n(divisor, 1000))?;
    let column = case.graph.reshape(wholes, &dims(&[1000, 1]))?;
    let repeated = case.graph.broadcast(column, &dims(&[1000, 41]))?;
    let means = case.graph.reduce(ReduceOp::Mean, repeated, &[1])?;
    let results = [
        floor(div(multiples, f64::from(divisor))),
        floor(neg(div(multiples, divisors))),
        cast(div(multiples, divisors), DType::I32),
        equal(div(multiples, divisors), wholes),
        cast(sqrt(mul(wholes, wholes)), DType::I32),
        cast(means, DType::I32),
    ];
    results.into_iter().map(|result| case.graph.formula(result)).collect()
}
