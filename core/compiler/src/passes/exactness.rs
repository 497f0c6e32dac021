//! Finds the values whose last bits show, as those of a quotient do when it is rounded down.

use tensorweft_graph::{Composite, Graph, MapOp, Op, Value};

use super::pattern::{map_of, splat};

/// What must be computed as it is written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exact {
    Nothing,
    /// It is compared, quantised or given to the caller, so a quotient that is whole must stay so.
    Quotients,
    /// It is rounded, or tested for equality.
    Everything,
}

/// For each value. The need passes back through arithmetic and movement, up to an op that is not exact anyway.
pub(super) fn exactness(graph: &Graph) -> Vec<Exact> {
    use MapOp::*;
    let mut needs = vec![Exact::Nothing; graph.nodes().count()];
    let mut is_read = vec![false; needs.len()];
    for output in &graph.outputs {
        needs[output.index()] = Exact::Quotients;
        is_read[output.index()] = true;
    }
    for (value, node) in graph.nodes().collect::<Vec<_>>().into_iter().rev() {
        if !is_read[value.index()] {
            continue;
        }
        let passed = needs[value.index()];
        let need = match node.op {
            Op::Map(Floor | Ceil | Round | Rem | Equal | Bitcast { .. }) => Exact::Everything,
            Op::Map(Cast(dtype)) if !dtype.is_float() => Exact::Everything,
            Op::Map(Less | LessEqual | Sign | Quantise) => Exact::Quotients,
            Op::Map(Exp | Log | Sin | Cos | Tanh | Erf | Sigmoid | Gelu | GeluTanh | IsNan) => Exact::Nothing,
            Op::Composite(
                Composite::Pool { .. } | Composite::Scatter { .. } | Composite::TopK { .. } | Composite::Sort { .. },
            ) => passed,
            Op::Composite(_) => Exact::Nothing,
            _ => passed,
        };
        for input in &node.inputs[usize::from(is_rectifier(graph, value))..] {
            needs[input.index()] = needs[input.index()].max(need);
            is_read[input.index()] = true;
        }
    }
    needs
}

/// Whether `value` is one of its arms or the other by that arm's sign, as a leaky ReLU is. That has no step at zero.
fn is_rectifier(graph: &Graph, value: Value) -> bool {
    let Some([condition, arms @ ..]) = map_of::<3>(graph, value, MapOp::Select) else { return false };
    let Some([a, b]) = map_of(graph, condition, MapOp::Less).or(map_of(graph, condition, MapOp::LessEqual)) else {
        return false;
    };
    let is_constant = |arm: &Value| splat(graph, *arm).is_some_and(|number| number != 0.0);
    let has_sign_of = |x, zero| arms.contains(&x) && splat(graph, zero) == Some(0.0);
    (has_sign_of(a, b) || has_sign_of(b, a)) && !arms.iter().any(is_constant)
}
