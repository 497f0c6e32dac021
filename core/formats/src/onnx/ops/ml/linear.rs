//! Linear classifiers and regressors.

use super::scores::{best_label, both_classes, class_labels, matrix, post_transformed, rows, vector};
use crate::onnx::ops::prelude::*;

fn scores(cx: &mut Context, count: usize) -> ImportResult<Value> {
    let (x, weights) = (rows(cx)?, matrix(cx, "coefficients", count)?);
    let product = cx.graph.transpose(weights).and_then(|weights| cx.graph.matmul(x, weights))?;
    match cx.get::<&[f32]>("intercepts", &[])? {
        [] => Ok(product),
        intercepts => vector(cx, intercepts).and_then(|intercepts| cx.build(add(product, intercepts))),
    }
}

pub fn regress(cx: &mut Context) -> ImportResult<Value> {
    let scores = scores(cx, cx.get("targets", 1)?)?;
    post_transformed(cx, scores)
}

pub fn classify(cx: &mut Context) -> ImportResult<Vec<Value>> {
    // The post-transform says the same.
    cx.irrelevant("multi_class");
    let (classes, intercepts) = (class_labels(cx)?.len(), cx.get::<&[f32]>("intercepts", &[])?.len());
    let mut scores = scores(cx, if intercepts == 0 { classes } else { intercepts })?;
    if (classes, intercepts) == (2, 1) {
        scores = both_classes(cx, neg(scores), scores)?;
    }
    Ok(vec![best_label(cx, scores)?, post_transformed(cx, scores)?])
}
