//! Ensembles of decision trees. The host walks the trees, and the graph does the rest.

use super::scores::{best_label, both_classes, class_labels, post_transformed, transformed};
use crate::onnx::host_ops::trees::{self, listed};
use crate::onnx::ops::prelude::*;

fn walked(c: &mut Composer, import: Import) -> Result<Slot> {
    c.node.takes(1)?;
    Ok(c.add(import, &[Some(c.input(0)?)], 1)[0])
}

pub fn ensemble(c: &mut Composer) -> Result<Vec<Slot>> {
    let sums = walked(c, Import::HostOp(1, trees::of_indexed_nodes))?;
    let finish = |cx: &mut Context| {
        let code = cx.get("post_transform", 0i64)? as usize;
        transformed(cx, cx.input(0)?, ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"].get(code).unwrap_or(&"PROBIT"))
    };
    Ok(vec![c.one(finish, &[sums])])
}

pub fn regress(c: &mut Composer) -> Result<Vec<Slot>> {
    let sums = walked(c, Import::HostOp(1, trees::of_named_nodes))?;
    Ok(vec![match c.node.attributes.get("post_transform", "NONE")? {
        "NONE" => sums,
        _ => c.one(|cx| post_transformed(cx, cx.input(0)?), &[sums]),
    }])
}

pub fn classify(c: &mut Composer) -> Result<Vec<Slot>> {
    let sums = walked(c, Import::HostOp(1, trees::of_named_nodes))?;
    let are_positive = listed(&c.node.attributes, "class_weights")?.iter().all(|&weight| weight >= 0.0);
    let finish =
        if are_positive { Import::Many(|cx| labelled(cx, true)) } else { Import::Many(|cx| labelled(cx, false)) };
    Ok(c.add(finish, &[Some(sums)], 2))
}

/// Of two classes the trees may score only the second: with its probability, or else with a margin.
fn labelled(cx: &mut Context, weights_are_positive: bool) -> ImportResult<Vec<Value>> {
    let mut scores = cx.input(0)?;
    if class_labels(cx)?.len() == 2 && cx.shape(scores)[1] == 1 {
        let is_probability = weights_are_positive && cx.get("post_transform", "NONE")? == "NONE";
        scores = both_classes(cx, if is_probability { sub(1.0, scores) } else { neg(scores) }, scores)?;
    }
    Ok(vec![best_label(cx, scores)?, post_transformed(cx, scores)?])
}
