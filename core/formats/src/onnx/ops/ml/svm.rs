//! Support vector machines, laid out as in LIBSVM.

use super::scores::{best_label, both_classes, class_labels, matrix, post_transformed, rows, same_shape, vector};
use crate::onnx::host_ops::coupling;
use crate::onnx::ops::prelude::*;
use crate::onnx::ops::reduce::sum;

/// Each decision has a weight for each vector.
const MAX_WEIGHTS: u64 = 1 << 26;

/// The kernel of each row with each of `count` support vectors. Without any, the rows themselves.
fn kernels(cx: &mut Context, count: usize) -> ImportResult<Value> {
    let (x, kind, settings) = (rows(cx)?, cx.get("kernel_type", "LINEAR")?, cx.get::<&[f32]>("kernel_params", &[])?);
    if count == 0 {
        cx.irrelevant("support_vectors");
        return Ok(x);
    }
    let [gamma, constant, degree] = [0, 1, 2].map(|at| f64::from(settings.get(at).copied().unwrap_or(0.0)));
    let vectors = matrix(cx, "support_vectors", count)?;
    if kind == "RBF" {
        if !cx.graph.assume_equal(&cx.shape(x)[1], &cx.shape(vectors)[1]) {
            return invalid(format!(
                "its support vectors have {} features, not {}",
                cx.shape(vectors)[1],
                cx.shape(x)[1]
            ));
        }
        // By a matmul, near points would lose their distance to rounding.
        let apart = sub(cx.graph.unsqueeze(x, 1)?, vectors);
        let distances = sum(cx, mul(&apart, &apart), &[2]).and_then(|sums| Ok(cx.graph.squeeze(sums, &[2])?))?;
        return cx.build(exp(mul(distances, -gamma)));
    }
    let products = cx.graph.transpose(vectors).and_then(|vectors| cx.graph.matmul(x, vectors))?;
    cx.build(match kind {
        "POLY" => pow(add(mul(products, gamma), constant), degree),
        "SIGMOID" => tanh(add(mul(products, gamma), constant)),
        _ => products.into(),
    })
}

/// `weights` has a column for each decision.
fn decisions(cx: &mut Context, kernels: Value, weights: Value) -> ImportResult<Value> {
    let (sums, rho) = (cx.graph.matmul(kernels, weights)?, vector(cx, cx.required("rho")?)?);
    same_shape(cx, add(sums, rho), sums)
}

pub fn regress(cx: &mut Context) -> ImportResult<Value> {
    let Ok(count) = cx.get("n_supports", 0i64)?.try_into() else { return invalid("n_supports is negative") };
    let kernels = kernels(cx, count)?;
    let weights = matrix(cx, "coefficients", 1).and_then(|row| Ok(cx.graph.transpose(row)?))?;
    let mut y = decisions(cx, kernels, weights)?;
    if cx.get("one_class", false)? {
        let one = cx.graph.scalar(DType::F32, 1);
        y = cx.build(select(less(0.0, y), one, -1.0))?;
    }
    post_transformed(cx, y)
}

pub fn classify(c: &mut Composer) -> Result<Vec<Slot>> {
    c.node.takes(1)?;
    let found = c.add(Import::Many(vote), &[Some(c.input(0)?)], 2);
    let scores = match c.node.attributes.get::<&[f32]>("prob_a", &[])? {
        [] => found[1],
        _ => c.add(Import::HostOp(1, coupling::probabilities), &[Some(found[1])], 1)[0],
    };
    Ok(vec![found[0], c.one(|cx| post_transformed(cx, cx.input(0)?), &[scores])])
}

/// The label, and the decision between each pair of classes, or without support vectors each class's score.
fn vote(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let classes = class_labels(cx)?.len();
    let counts = cx.get::<&[i64]>("vectors_per_class", &[])?;
    if counts.is_empty() {
        let x = kernels(cx, 0)?;
        let weights = matrix(cx, "coefficients", classes).and_then(|rows| Ok(cx.graph.transpose(rows)?))?;
        let scores = decisions(cx, x, weights)?;
        return Ok(vec![best_label(cx, scores)?, scores]);
    }
    let coefficients = cx.required::<&[f32]>("coefficients")?;
    let vectors = coefficients.len() / (classes - 1).max(1);
    let total = counts.iter().try_fold(0usize, |total, &count| total.checked_add(count.try_into().ok()?));
    let has_all_pairs = cx.required::<&[f32]>("rho")?.len() as u64 == classes as u64 * (classes as u64 - 1) / 2;
    if classes < 2 || counts.len() != classes || total != Some(vectors) || vectors == 0 || !has_all_pairs {
        return invalid("its classes, support vectors, coefficients and rho do not fit each other");
    }
    if (vectors as u64) * (classes as u64 * (classes as u64 - 1) / 2) > MAX_WEIGHTS {
        return unsupported(format_args!("an SVM whose support vectors times pairs of classes are over {MAX_WEIGHTS}"));
    }
    let owners: Vec<usize> =
        (0..classes).flat_map(|class| std::iter::repeat_n(class, counts[class] as usize)).collect();
    let pairs: Vec<[usize; 2]> = coupling::pairs(classes).collect();
    // A vector has a coefficient against each class but its own.
    let weights = ops::table(cx.graph, DType::F32, &[vectors, pairs.len()], |at| {
        let (vector, [first, second]) = (at / pairs.len(), pairs[at % pairs.len()]);
        match owners[vector] {
            owner if owner == first => coefficients[(second - 1) * vectors + vector].into(),
            owner if owner == second => coefficients[first * vectors + vector].into(),
            _ => 0.0,
        }
    })?;
    let kernels = kernels(cx, vectors)?;
    let decisions = decisions(cx, kernels, weights)?;
    let [first_wins, second_wins] = [0, 1].map(|side| {
        let wins = less(0.0, decisions);
        let wins = cx.build(cast(if side == 0 { wins } else { not(wins) }, DType::F32))?;
        let ballot = |at: usize| f64::from(pairs[at / classes][side] == at % classes);
        let ballots = ops::table(cx.graph, DType::F32, &[pairs.len(), classes], ballot)?;
        ImportResult::Ok(cx.graph.matmul(wins, ballots)?)
    });
    let votes = cx.build(add(first_wins?, second_wins?))?;
    let is_plain_pair = classes == 2 && cx.get::<&[f32]>("prob_a", &[])?.is_empty();
    let scores = if is_plain_pair { both_classes(cx, neg(decisions), decisions)? } else { decisions };
    Ok(vec![best_label(cx, votes)?, scores])
}
