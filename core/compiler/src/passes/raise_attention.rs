//! `softmax(q kᵀ · scale + bias) v`, with the scale on the scores or on `q` and `k`, and masks added or selected.

use tensorweft_graph::{Composite, Graph, MASKED, MapOp, Moved, Op, Result, Value};

use super::pattern::{either_way, map_of, scaled, splat};

/// No exporter puts more ops between the matmul and the softmax.
const DEPTH: usize = 5;

pub(super) struct Attention {
    scores: Scores,
    v: Value,
    zero_nan: bool,
}

struct Scores {
    q: Value,
    k_transposed: Value,
    scale: f64,
    biases: Vec<Bias>,
}

enum Bias {
    Added { value: Value, scale: f64 },
    Masked { condition: Value, keeps_when: bool, fill: f64 },
}

fn composite_of(graph: &Graph, value: Value, composite: Composite) -> Option<&[Value]> {
    Some(&graph.node(value).inputs[..]).filter(|_| graph.node(value).op == Op::Composite(composite))
}

/// Intermediates that something else reads would have to be computed anyway, so those end the match.
pub(super) fn find(graph: &Graph, value: Value, uses: &[usize]) -> Option<Attention> {
    let &[weights, v] = composite_of(graph, value, Composite::MatMul)? else { return None };
    let cleaned = map_of(graph, weights, MapOp::Select).filter(|&[nan, zero, softmax]| {
        map_of(graph, nan, MapOp::IsNan) == Some([softmax]) && splat(graph, zero) == Some(0.0)
    });
    let softmax = cleaned.map_or(weights, |[_, _, softmax]| softmax);
    if uses[weights.index()] != 1 || uses[softmax.index()] != 1 + usize::from(cleaned.is_some()) {
        return None;
    }
    let scores = scores(graph, composite_of(graph, softmax, Composite::Softmax)?[0], uses, DEPTH)?;
    Some(Attention { scores, v, zero_nan: cleaned.is_some() }).filter(|found| (found.scores.scale as f32).is_normal())
}

fn scores(graph: &Graph, value: Value, uses: &[usize], depth: usize) -> Option<Scores> {
    if uses[value.index()] != 1 {
        return None;
    }
    if let Some(&[q, k]) = composite_of(graph, value, Composite::MatMul) {
        let [(q, q_scale), (k_transposed, k_scale)] = [q, k].map(|x| scaled(graph, x).unwrap_or((x, 1.0)));
        return Some(Scores { q, k_transposed, scale: q_scale * k_scale, biases: Vec::new() });
    }
    let inner = |value| scores(graph, value, uses, depth.checked_sub(1)?);
    if let Some((unscaled, factor)) = scaled(graph, value) {
        let mut found = inner(unscaled)?;
        found.scale *= factor;
        for bias in &mut found.biases {
            let Bias::Added { scale, .. } = bias else { return None };
            *scale *= factor;
        }
        return Some(found);
    }
    if let Some([condition, yes, no]) = map_of(graph, value, MapOp::Select) {
        return [(yes, no, true), (no, yes, false)].into_iter().find_map(|(kept, fill, keeps_when)| {
            let fill = splat(graph, fill).filter(|&fill| fill <= MASKED.into())?;
            // A selection discards an earlier bias, even an infinite one, and an addition would not.
            let mut found = inner(kept).filter(|found| found.biases.is_empty())?;
            found.biases.push(Bias::Masked { condition, keeps_when, fill });
            Some(found)
        });
    }
    either_way(graph, value, MapOp::Add).find_map(|[unbiased, value]| {
        let mut found = inner(unbiased)?;
        found.biases.extend((splat(graph, value) != Some(0.0)).then_some(Bias::Added { value, scale: 1.0 }));
        Some(found)
    })
}

impl Attention {
    pub(super) fn build(&self, graph: &mut Graph, moved: &Moved) -> Result<Value> {
        let (q, v) = (moved.get(self.scores.q), moved.get(self.v));
        let k = graph.transpose(moved.get(self.scores.k_transposed))?;
        let mut total = None;
        for bias in &self.scores.biases {
            let term = match *bias {
                Bias::Added { value, scale } => graph.map_scalar(MapOp::Mul, moved.get(value), scale)?,
                Bias::Masked { condition, keeps_when, fill } => {
                    let choices = if keeps_when { [0.0, fill] } else { [fill, 0.0] };
                    let [yes, no] = choices.map(|number| graph.scalar(graph.dtype(q), number));
                    graph.map(MapOp::Select, &[moved.get(condition), yes, no])?
                }
            };
            total = Some(total.map_or(Ok(term), |sum| graph.map(MapOp::Add, &[sum, term]))?);
        }
        graph.attention([q, k, v], total, self.scores.scale as f32, self.zero_nan)
    }
}
