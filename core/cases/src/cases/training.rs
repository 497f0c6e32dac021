//! Graphs with many outputs, whose small maps and reductions a GPU gathers into few launches.

use tensorweft_graph::formula::{add, cast, div, less, mul, sqrt, sub};
use tensorweft_graph::{DType, Dim, ReduceOp, Result, Value, dims};

use super::backward::gradients;
use crate::Builder;

/// A batch norm far from zero, over rows or columns, short or split: its statistics, results and gradients.
pub fn batch_statistics(case: &mut Builder) -> Result<Vec<Value>> {
    let (sizes, axis) =
        [([37, 12], 0), ([8200, 4], 0), ([5, 700], 1), ([2, 33_000], 1), ([300, 7], 0)][case.number % 5];
    let dtype = if case.number % 3 == 2 { DType::F16 } else { DType::F32 };
    let mut shape = dims(&sizes);
    shape[axis] = case.dim(sizes[axis], case.number.is_multiple_of(2));
    let mut by_channel = shape.clone();
    by_channel[axis] = Dim::ONE;
    let x = case.dense(dtype, &shape);
    let [scale, shift, running] = [(); 3].map(|()| case.dense(DType::F32, &by_channel));
    let graph = &mut case.graph;
    let wide = graph.formula(add(cast(x, DType::F32), 20.0))?;
    let mean = graph.reduce(ReduceOp::Mean, wide, &[axis])?;
    let squares = graph.formula(mul(sub(wide, mean), sub(wide, mean)))?;
    let variance = graph.reduce(ReduceOp::Mean, squares, &[axis])?;
    let factor = graph.formula(div(scale, sqrt(add(variance, 0.1))))?;
    let y = graph.formula(add(mul(sub(wide, mean), factor), shift))?;
    let mut outputs = vec![mean, variance, factor, y, graph.formula(add(mul(running, 0.9), mul(variance, 0.1)))?];
    outputs.push(graph.reduce(ReduceOp::Max, x, &[axis])?);
    let is_low = graph.formula(less(x, 0.99))?;
    outputs.push(graph.reduce(ReduceOp::Min, is_low, &[axis])?);
    outputs.extend(gradients(case, y, &[x, scale, shift])?);
    case.magnitude = 4.0 * (sizes[axis] as f64).sqrt();
    Ok(outputs)
}

/// Adam on weights of many shapes and layouts, with gradients that are scaled by their joint norm.
pub fn optimiser_updates(case: &mut Builder) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    let mut squares = Vec::new();
    for number in 0..5 {
        let shape = if number == 1 && case.number.is_multiple_of(2) { vec![9, 4000] } else { case.shape(1..=3, 12) };
        let gradient = case.operand(DType::F32, &dims(&shape))?;
        let square = case.graph.formula(mul(gradient, gradient))?;
        let sum = case.graph.reduce(ReduceOp::Sum, square, &Vec::from_iter(0..shape.len()))?;
        squares.push(case.graph.reshape(sum, &[Dim::ONE])?);
        all.push((gradient, [(); 3].map(|()| case.dense(DType::F32, &dims(&shape)))));
    }
    let graph = &mut case.graph;
    let squares = graph.concat(&squares, 0)?;
    let total = graph.reduce(ReduceOp::Sum, squares, &[0])?;
    let shrink = graph.formula(div(50.0, sqrt(add(total, 2500.0))))?;
    let mut outputs = vec![shrink];
    for (gradient, [weight, first, second]) in all {
        let gradient = graph.formula(mul(gradient, shrink))?;
        let first = graph.formula(add(mul(first, 0.9), mul(gradient, 0.1)))?;
        let second = graph.formula(add(mul(second, second), mul(gradient, gradient)))?;
        outputs.extend([first, second, graph.formula(sub(weight, div(first, add(sqrt(second), 0.5))))?]);
    }
    Ok(outputs)
}
