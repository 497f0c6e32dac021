//! Recognises causal and sliding-window masks in attention's bias, so that kernels can skip the hidden keys.
//!
//! Exporters spell such a mask in many ways: comparisons of positions, `Trilu`, a slice of a triangular constant, each
//! perhaps joined with a padding mask. So no pattern of ops is matched. Instead the bias is evaluated over a range of
//! diagonals of the scores: if it is provably one very low number on all diagonals beyond some edge, that edge becomes
//! part of a [`BandMask`], and the bias is simplified for the diagonals within.

mod diagonals;
mod evaluate;
mod position;

use std::collections::HashMap;

use tensorweft_graph::{BandMask, Composite, DType, Dim, Graph, MapOp, Op, Real, Result, Value};

use self::diagonals::{Diagonals, Tables};
use self::evaluate::Evaluator;
use super::pattern::{either_way, same_view_of};

/// Expects a simplified graph.
pub fn raise_band(graph: Graph) -> Result<Graph> {
    let takes_a_band = |op: &Op, operands: &[Value]| match op {
        Op::Composite(Composite::Attention { band: None, .. }) => operands.len() == 4,
        Op::Composite(Composite::AttentionGradient { band: None, .. }) => operands.len() == 6,
        _ => false,
    };
    if !graph.nodes().any(|(_, node)| takes_a_band(&node.op, &node.inputs)) {
        return Ok(graph);
    }
    // Layers share their mask.
    let (mut found, mut tables) = (HashMap::new(), Tables::default());
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        if !takes_a_band(&node.op, &node.inputs) {
            return Ok(None);
        }
        let mut operands = moved.all(&node.inputs);
        let whole = operands.pop().expect("the bias is the last");
        let split = match found.get(&whole) {
            Some(known) => Option::clone(known),
            None => split(new, &mut tables, whole)?,
        };
        found.insert(whole, split.clone());
        let Some((found_band, bias)) = split else { return Ok(None) };
        let mut op = node.op.clone();
        if let Op::Composite(Composite::Attention { band, .. } | Composite::AttentionGradient { band, .. }) = &mut op {
            *band = Some(found_band);
        }
        if let Some(bias) = bias {
            operands.push(new.broadcast(bias, &Vec::from(new.shape(whole)))?);
        }
        new.push(op, &operands).map(Some)
    })
}

/// The band in a bias, and what is left of the bias.
fn split(graph: &mut Graph, tables: &mut Tables, bias: Value) -> Result<Option<(BandMask, Option<Value>)>> {
    let Some((mut band, rest)) = split_whole(graph, tables, bias)? else { return split_sum(graph, tables, bias) };
    let [.., queries, keys] = graph.shape(bias) else { unreachable!("scores have two axes") };
    if rest.is_none() && leaves_each_query_a_key(&band, queries, keys) {
        band.fill = Real(f32::NEG_INFINITY);
    }
    Ok(Some((band, rest)))
}

fn split_whole(graph: &mut Graph, tables: &mut Tables, bias: Value) -> Result<Option<(BandMask, Option<Value>)>> {
    let dtype = graph.dtype(bias);
    let mut evaluator = Evaluator::new(graph, tables, bias);
    let edges = evaluator.edges();
    let mut find_edge = |beyond: fn(&Dim) -> Diagonals| {
        let fills = edges.iter().filter_map(|edge| Some((edge, evaluator.constant_on(&beyond(edge))?.as_f64())));
        let mut hiding = fills.filter(|&(_, fill)| hides(fill, dtype));
        hiding.next().map(|(edge, fill)| (edge.clone(), fill as f32))
    };
    let upper = find_edge(|edge| Diagonals { first: Some(edge + 1), last: None });
    let lower = find_edge(|edge| Diagonals { first: None, last: Some(edge.clone()) });
    let Some(&(_, fill)) = upper.as_ref().or(lower.as_ref()) else { return Ok(None) };
    let first = lower.filter(|&(_, lower_fill)| lower_fill == fill).map(|(edge, _)| edge + 1);
    let within = Diagonals { first, last: upper.map(|(edge, _)| edge) };
    let is_zero = evaluator.constant_on(&within).is_some_and(|number| number.as_f64() == 0.0);
    let rest = if is_zero { None } else { Some(evaluator.simplified_for(&within)?) };
    Ok(Some((BandMask { first: within.first, last: within.last, fill: Real(fill), is_added: false }, rest)))
}

/// For the sum of a mask that is only a band, and anything else.
fn split_sum(graph: &mut Graph, tables: &mut Tables, bias: Value) -> Result<Option<(BandMask, Option<Value>)>> {
    for [mask, other] in either_way(graph, graph.under(bias), MapOp::Add) {
        let mask = same_view_of(graph, bias, mask)?;
        if let Some((band, None)) = split_whole(graph, tables, mask)? {
            return Ok(Some((BandMask { is_added: true, ..band }, Some(same_view_of(graph, bias, other)?))));
        }
    }
    Ok(None)
}

/// Whether `fill` is low enough. Scores that could make up for it are so large that their own dtype rounds them by 16
/// or more, and then the model's softmax means nothing either.
fn hides(fill: f64, dtype: DType) -> bool {
    let highest = if dtype == DType::F16 { BandMask::HIGHEST_FILL } else { -1e9 };
    // A band's fill is an f32.
    fill <= highest.into() && f64::from(fill as f32) == fill && dtype != DType::F64
}

fn leaves_each_query_a_key(band: &BandMask, queries: &Dim, keys: &Dim) -> bool {
    let at_most = |low: &Dim, high: &Dim| (high - low).is_non_negative();
    let first_reaches_a_key = band.last.as_ref().is_none_or(Dim::is_non_negative);
    let last_reaches_a_key = band.first.as_ref().is_none_or(|first| at_most(&(first + queries), keys));
    let has_width = band.first.as_ref().zip(band.last.as_ref()).is_none_or(|(first, last)| at_most(first, last));
    first_reaches_a_key && last_reaches_a_key && has_width
}
