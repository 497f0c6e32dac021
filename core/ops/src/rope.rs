//! Rotary position embedding (RoPE).

use tensorweft_graph::formula::{add, cast, mul, sub};
use tensorweft_graph::{Dim, Graph, List, Result, Value};

use crate::check::invalid;
use crate::precision::{narrow, widen};

#[derive(Clone, Debug, Default)]
pub struct RopeOptions {
    /// Whether a pair is two neighbours, as in GPT-J, and not one element from each half, as in Llama.
    pub interleaved: bool,
    /// How many leading elements of the last axis are rotated. By default, all are.
    pub rotary_dim: Option<Dim>,
}

/// Rotates pairs of elements along the last axis of `x`. The last axis of `cosines` and `sines` has an entry for each
/// pair, and their other axes broadcast to those of `x`.
pub fn rope(graph: &mut Graph, x: Value, cosines: Value, sines: Value, options: &RopeOptions) -> Result<Value> {
    let last = graph.axis(x, -1)?;
    if !graph.dtype(x).is_float() {
        return invalid(format!("RoPE takes floats, not {}", graph.ty(x)));
    }
    let outer = graph.shape(x)[..last].to_vec();
    let size = graph.shape(x)[last].clone();
    let rotary_dim = options.rotary_dim.clone().unwrap_or_else(|| size.clone());
    let pairs = rotary_dim.div_floor(&2.into());
    let is_even = graph.assume_equal(&(&pairs * 2), &rotary_dim);
    if !is_even || rotary_dim.known().is_some_and(|count| count < 0) || !graph.assume_at_most(&rotary_dim, &size) {
        return invalid(format!("RoPE rotates an even number of the {size} elements of a head, not {rotary_dim}"));
    }
    let pairs_shape = [&outer[..], std::slice::from_ref(&pairs)].concat();
    for table in [cosines, sines] {
        let shape = graph.shape(table).to_vec();
        let mut aligned = shape.iter().rev().zip(pairs_shape.iter().rev());
        if shape.len() > last + 1 || !aligned.all(|(size, wanted)| *size == 1 || graph.assume_equal(size, wanted)) {
            return invalid(format!(
                "the cosines and sines must broadcast to {}, one for each pair, and are {}",
                List(&pairs_shape),
                graph.ty(table)
            ));
        }
    }

    let wide = widen(graph, x)?;
    let cosines = &cast(cosines, graph.dtype(wide));
    let sines = &cast(sines, graph.dtype(wide));
    let (offset, step, pair_axis) =
        if options.interleaved { (Dim::ONE, 2, last + 1) } else { (pairs.clone(), 1, last) };
    let first = graph.slice(wide, last, Dim::ZERO, step, pairs.clone())?;
    let second = graph.slice(wide, last, offset, step, pairs)?;
    let mut parts = Vec::new();
    for part in [sub(mul(first, cosines), mul(second, sines)), add(mul(first, sines), mul(second, cosines))] {
        let part = graph.formula(part)?;
        parts.push(graph.unsqueeze(part, pair_axis)?);
    }
    let joined = graph.concat(&parts, pair_axis)?;
    let mut rotated = graph.reshape(joined, &[&outer[..], std::slice::from_ref(&rotary_dim)].concat())?;
    if rotary_dim != size {
        let rest = graph.slice(wide, last, rotary_dim.clone(), 1, size - rotary_dim)?;
        rotated = graph.concat(&[rotated, rest], last)?;
    }
    narrow(graph, rotated.into(), x)
}
