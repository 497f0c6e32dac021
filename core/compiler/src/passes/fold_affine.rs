//! Folds per-channel scales and shifts, such as a batch norm at inference, into the conv before them.
//!
//! A chain stays as it is written where that would show: see [`exactness`], and [`cancels`].

use std::collections::HashMap;

use tensorweft_graph::{Array, Bytes, Composite, DType, Graph, Identity, MapOp, Op, Result, Value};

use super::exactness::{Exact, exactness};
use super::pattern::{constant_under, same_view_of, view_of};

/// A larger filter stays in its file, and its results are scaled, if so many terms make each that this costs nothing.
const LARGEST_RESCALED: usize = 1 << 16;
const LARGE_K: usize = 256;
/// A shift has cancelled if this much less is left of it. It is large if adding it rounds away as much of a value near 1.
const CANCELLATION: f64 = 64.0;

/// A value that is `conv * scale + shift`, channel by channel, with its axes in `order`.
#[derive(Clone)]
struct Affine {
    conv: Value,
    order: Vec<usize>,
    scale: Vec<f64>,
    shift: Vec<f64>,
    /// The greatest magnitude that each shift has had, scaled as the shift has been since.
    peak: Vec<f64>,
    maps: usize,
}

pub fn fold_affine(graph: Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    let exact = exactness(&graph);
    // Only the end of each chain stays in the table, so weights are scaled once.
    let mut ends: HashMap<Value, Affine> = HashMap::new();
    for (value, node) in graph.nodes().filter(|(value, _)| uses[value.index()] > 0) {
        let extended = node.inputs.iter().filter(|input| uses[input.index()] == 1).find_map(|input| {
            let longer = extend(&graph, ends.get(input)?, *input, value)?;
            ends.remove(input).and(Some(longer))
        });
        let may_fold = match exact[value.index()] {
            Exact::Nothing => true,
            Exact::Quotients => node.op != Op::Map(MapOp::Div),
            Exact::Everything => false,
        };
        // The whole chain is given up, as folding its start would change what its end rounds.
        let extended = extended.filter(|affine| may_fold && !cancels(affine));
        ends.extend(extended.or_else(|| start(&graph, value)).map(|affine| (value, affine)));
    }
    graph.rewrite(|new, value, moved| {
        let Some(affine) = ends.get(&value) else { return Ok(None) };
        let (conv, rescales) = (graph.node(affine.conv), affine.scale.iter().any(|&scale| scale != 1.0));
        if !rescales && affine.maps < 2 {
            return Ok(None);
        }
        new.set_label(conv.label.clone());
        let mut result = moved.get(affine.conv);
        if let Some((filter, run)) = filter(&graph, conv.inputs[1]).filter(|_| rescales) {
            result = if filter.len() > LARGEST_RESCALED && filter.len() / affine.scale.len() >= LARGE_K {
                let scale = row(new, &affine.scale)?;
                new.map(MapOp::Mul, &[result, scale])?
            } else {
                let scaled = new.constant(scale_runs(filter, run, &affine.scale)?);
                let scaled = same_view_of(new, moved.get(conv.inputs[1]), scaled)?;
                new.push(conv.op.clone(), &[moved.get(conv.inputs[0]), scaled])?
            };
        }
        let shift = row(new, &affine.shift)?;
        let result = new.map(MapOp::Add, &[result, shift])?;
        new.permute(result, &affine.order).map(Some)
    })
}

/// Whether a shift is taken away again, which rounds what it was added to. Among the many channels of a batch norm a
/// few small shifts cancel by chance, and that does not count.
fn cancels(affine: &Affine) -> bool {
    let shifted = affine.shift.iter().zip(&affine.peak).filter(|(_, peak)| **peak > 0.0);
    let cancelled = shifted.clone().filter(|(shift, peak)| shift.abs() * CANCELLATION < **peak);
    cancelled.clone().any(|(_, peak)| *peak >= CANCELLATION) || 2 * cancelled.count() > shifted.count()
}

fn row(graph: &mut Graph, numbers: &[f64]) -> Result<Value> {
    Ok(graph.constant(Array::from_vec(numbers.iter().map(|&number| number as f32).collect(), &[numbers.len()])?))
}

/// The constant that a conv's filter is a rearrangement of, and how many neighbours in it share an output channel.
fn filter(graph: &Graph, w: Value) -> Option<(&Array, usize)> {
    let (array, view) = (constant_under(graph, w).filter(|array| !array.is_empty())?, view_of(graph, w)?);
    view.dense_order(&array.len().into())?;
    Some((array, if view.shape[0] == 1 { array.len() } else { view.strides[0].as_usize()? }))
}

fn start(graph: &Graph, conv: Value) -> Option<Affine> {
    let node = graph.node(conv);
    if !matches!(node.op, Op::Composite(Composite::Conv { .. })) || node.ty.dtype != DType::F32 {
        return None;
    }
    let channels = filter(graph, node.inputs[1]).and(graph.shape(node.inputs[1])[0].as_usize())?;
    let order = (0..graph.rank(conv)).collect();
    let zeros = vec![0.0; channels];
    Some(Affine { conv, order, scale: vec![1.0; channels], shift: zeros.clone(), peak: zeros, maps: 0 })
}

/// The form of `value`, which reads `input`, whose form is `affine`.
fn extend(graph: &Graph, affine: &Affine, input: Value, value: Value) -> Option<Affine> {
    let node = graph.node(value);
    let (op, other) = match (&node.op, &node.inputs[..]) {
        (Op::Permute(order), _) => {
            return Some(Affine { order: order.iter().map(|&axis| affine.order[axis]).collect(), ..affine.clone() });
        }
        (Op::Map(op @ (MapOp::Add | MapOp::Mul)), &[other, operand]) if operand == input => (*op, other),
        (Op::Map(op @ (MapOp::Add | MapOp::Mul | MapOp::Sub | MapOp::Div)), &[operand, other]) if operand == input => {
            (*op, other)
        }
        _ => return None,
    };
    let channel_axis = affine.order.iter().position(|&axis| axis == affine.order.len() - 1)?;
    let mut next = Affine { maps: affine.maps + 1, ..affine.clone() };
    for (channel, by) in per_channel(graph, other, channel_axis)?.into_iter().enumerate() {
        let (factor, summand) = match op {
            MapOp::Add => (1.0, by),
            MapOp::Sub => (1.0, -by),
            MapOp::Mul => (by, 0.0),
            _ => (by.recip(), 0.0),
        };
        next.scale[channel] *= factor;
        next.shift[channel] = next.shift[channel] * factor + summand;
        next.peak[channel] = (next.peak[channel] * factor.abs()).max(next.shift[channel].abs());
    }
    next.scale.iter().chain(&next.peak).all(|&number| (number as f32).is_finite()).then_some(next)
}

/// The numbers along `axis`, if `value` is a constant that varies along no other.
fn per_channel(graph: &Graph, value: Value, axis: usize) -> Option<Vec<f64>> {
    let (array, view) = (constant_under(graph, value)?, view_of(graph, value)?);
    if view.strides.iter().enumerate().any(|(other, stride)| other != axis && *stride != 0) {
        return None;
    }
    let (offset, stride) = (view.offset.known()?, view.strides[axis].known()?);
    Some((0..view.shape[axis].known()?).map(|at| array.get((offset + at * stride) as usize).as_f64()).collect())
}

fn scale_runs(filter: &Array, run: usize, scales: &[f64]) -> Result<Array> {
    let method = Identity::of(&("scale runs", run, bytemuck::cast_slice::<f64, u8>(scales)));
    let source = filter.clone();
    let scales = scales.to_vec();
    Array::derived(DType::F32, filter.shape(), vec![filter.clone()], method, move || {
        let mut values = source.raw::<f32>().into_owned();
        for (row, &scale) in values.chunks_exact_mut(run).zip(scales.iter().cycle()) {
            row.iter_mut().for_each(|value| *value = (f64::from(*value) * scale) as f32);
        }
        Ok(Bytes::new(values))
    })
}
