//! Regularisers, which add a penalty to the loss, and constraints, which bound a weight after each update.

use serde_json::Value as Json;

use super::entry::{class, is_standard, name};
use crate::onnx::builder::{NoteKind, Value};

/// Keras' `backend.epsilon()`.
pub const EPSILON: f64 = 1e-7;

/// Notes the regulariser and the constraint that the settings `config` have for the `weight` that they call `role`.
pub fn note_weight(weight: Value, config: &Json, role: &str) {
    let regulariser = &config[format!("{role}_regularizer")];
    note(NoteKind::Penalty, "regulariser", regulariser, weight, penalty(regulariser, weight));
    let constraint = &config[format!("{role}_constraint")];
    note(NoteKind::Constraint, "constraint", constraint, weight, constrained(constraint, weight));
}

/// Notes the penalty on all of a layer's `outputs`, which is a mean over the batch. If each example has several `steps`
/// that are joined to the batch, it is a sum over those.
pub fn note_activity<'a>(outputs: &[Value<'a>], layer: &Json, steps: Option<Value<'a>>) {
    let is_regulariser = class(layer) == "ActivityRegularization";
    let regulariser = if is_regulariser { layer } else { &layer["config"]["activity_regularizer"] };
    let mean = |&output: &Value<'a>| {
        let total = if is_regulariser { l1_l2(&layer["config"], output) } else { penalty(regulariser, output)? };
        let examples = steps.map_or(output.len(0), |steps| output.len(0) / steps);
        Some(total / examples.cast(total.dtype()))
    };
    let total = outputs.iter().filter_map(mean).reduce(|total, mean| total + mean);
    for &output in outputs {
        match total {
            Some(total) => output.builder.note(NoteKind::Penalty, name(layer), &[output, total]),
            None => note(NoteKind::Penalty, "regulariser", regulariser, output, None),
        }
    }
}

/// `value` is `None` if the `setting` is null, or of a class that is not known.
fn note(kind: NoteKind, what: &str, setting: &Json, subject: Value, value: Option<Value>) {
    match value {
        Some(value) => subject.builder.note(kind, "", &[subject, value]),
        None if setting.is_null() => {}
        None => subject.refuse_training(&format!("the {what} {}", setting.as_str().unwrap_or(class(setting)))),
    }
}

fn penalty<'a>(regulariser: &Json, x: Value<'a>) -> Option<Value<'a>> {
    let is_known = matches!(class(regulariser), "L1" | "L2" | "L1L2") && is_standard(regulariser);
    is_known.then(|| l1_l2(&regulariser["config"], x))
}

fn l1_l2<'a>(factors: &Json, x: Value<'a>) -> Value<'a> {
    let mut total = x.number(0.0);
    for (key, op) in [("l1", "ReduceL1"), ("l2", "ReduceSumSquare")] {
        if let Some(factor) = factors[key].as_f64().filter(|&factor| factor != 0.0) {
            total = total + x.node(op, &[]).int("keepdims", 0).one() * factor;
        }
    }
    total
}

fn constrained<'a>(constraint: &Json, weight: Value<'a>) -> Option<Value<'a>> {
    let config = Some(&constraint["config"]).filter(|_| constraint.is_object() && is_standard(constraint))?;
    if class(constraint) == "NonNeg" {
        return Some(weight.max(0.0));
    }
    let axes = match &config["axis"] {
        Json::Array(axes) => axes.iter().map(Json::as_i64).collect::<Option<_>>()?,
        axis => vec![axis.as_i64()?],
    };
    let norms = weight.reduce("ReduceL2", &axes, true);
    let number = |key: &str| config[key].as_f64();
    let wanted = match class(constraint) {
        "UnitNorm" => norms.number(1.0),
        "MaxNorm" => norms.min(number("max_value")?),
        "MinMaxNorm" => {
            let rate = number("rate")?;
            norms.clip(number("min_value")?, number("max_value")?) * rate + norms * (1.0 - rate)
        }
        _ => return None,
    };
    Some(weight * (wanted / (norms + EPSILON)))
}
