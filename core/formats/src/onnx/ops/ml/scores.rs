//! What the classical models share: their input as rows, and the way from scores to probabilities and labels.

use tensorweft_graph::Array;

use crate::onnx::ops::prelude::*;

/// The first input as a matrix of f32. A vector is one row.
pub fn rows(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.graph.cast(cx.input(0)?, DType::F32)?;
    let x = if cx.graph.rank(x) == 1 { cx.graph.unsqueeze(x, 0)? } else { x };
    cx.shape_of_rank::<2>(x).map(|_| x)
}

pub fn vector(cx: &mut Context, values: &[f32]) -> ImportResult<Value> {
    Ok(cx.graph.constant(Array::from_vec(values.to_vec(), &[values.len()])?))
}

/// Builds a formula of `x` and of lists, which must each have one number, or one for each column.
pub fn same_shape(cx: &mut Context, formula: Formula, x: Value) -> ImportResult<Value> {
    let y = cx.build(formula)?;
    match (cx.shape(x).pop(), cx.shape(y).pop()) {
        (Some(columns), Some(listed)) if !cx.graph.assume_equal(&columns, &listed) => {
            invalid(format!("it lists {listed} numbers for {columns} columns"))
        }
        _ => Ok(y),
    }
}

/// An attribute that is a matrix of so many rows, row by row.
pub fn matrix(cx: &mut Context, name: &str, rows: usize) -> ImportResult<Value> {
    let values = cx.required::<&[f32]>(name)?;
    if rows == 0 || !values.len().is_multiple_of(rows) {
        return invalid(format!("its {} {name} do not make {rows} rows", values.len()));
    }
    Ok(cx.graph.constant(Array::from_vec(values.to_vec(), &[rows, values.len() / rows])?))
}

pub fn class_labels<'a>(cx: &Context<'a>) -> ImportResult<&'a [i64]> {
    let [strings, short, long] = ["strings", "ints", "int64s"].map(|kind| cx.attribute(&format!("classlabels_{kind}")));
    let given = [strings?, short?, long?].into_iter().flatten().find(|labels: &&[i64]| !labels.is_empty());
    given.map_or_else(|| invalid("it has no class labels"), Ok)
}

/// The label of each row's highest score. Of equal ones it is the first.
pub fn best_label(cx: &mut Context, scores: Value) -> ImportResult<Value> {
    let (labels, [_, columns]) = (class_labels(cx)?, cx.shape_of_rank(scores)?);
    if columns != labels.len() as i64 {
        return invalid(format!("it has {} class labels for {columns} scores", labels.len()));
    }
    let labels = cx.graph.constant(Array::from_vec(labels.to_vec(), &[labels.len()])?);
    let best = cx.graph.arg_extreme(ReduceOp::Max, scores, 1, false).and_then(|best| cx.graph.squeeze(best, &[1]))?;
    Ok(cx.graph.take(labels, best, 0)?)
}

/// Two classes' scores from the column of the second.
pub fn both_classes(cx: &mut Context, first: Formula, second: Value) -> ImportResult<Value> {
    let first = cx.build(first)?;
    Ok(cx.graph.concat(&[first, second], 1)?)
}

pub fn post_transformed(cx: &mut Context, scores: Value) -> ImportResult<Value> {
    transformed(cx, scores, cx.get("post_transform", "NONE")?)
}

pub fn transformed(cx: &mut Context, scores: Value, transform: &str) -> ImportResult<Value> {
    match transform {
        "NONE" => Ok(scores),
        "LOGISTIC" => cx.build(sigmoid(scores)),
        "SOFTMAX" => Ok(cx.graph.softmax(scores, 1)?),
        "SOFTMAX_ZERO" => {
            let without_zeros = cx.build(select(less_equal(abs(scores), 1e-7), f64::NEG_INFINITY, scores))?;
            Ok(cx.graph.softmax(without_zeros, 1)?)
        }
        other => unsupported(format_args!("post_transform {other}")),
    }
}
