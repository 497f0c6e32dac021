//! Rotary position embedding. Exporters compute the two elements of each pair apart and concatenate them, which fusion
//! cannot cross. Here a pair is an axis of size 2, and swapping it is a reversed view. The whole rotation is then one
//! map, which fuses with the update of the KV cache. No value changes.

use tensorweft_graph::{Array, Dim, Graph, MapOp, Op, Result, Value};

use super::pattern::{either_way, map_of, same_view_of, view_chain, view_of};

/// A concatenation of `first·cos - second·sin` and `first·sin + second·cos`, or of `-second` and `first`.
struct Rotation {
    first: Value,
    second: Value,
    tables: Option<[Value; 2]>,
}

pub fn fuse_rotary(graph: Graph) -> Result<Graph> {
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let (&Op::Concat { axis }, &[left, right]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
        let part = graph.shape(left);
        if !node.ty.dtype.is_float() || part != graph.shape(right) {
            return Ok(None);
        }
        let with_axis = |size: usize| [&part[..axis], &[size.into()], &part[axis..]].concat();
        let found = rotations(&graph, left, right)
            .into_iter()
            .find_map(|rotation| Some((pairs_of(&graph, &rotation, &with_axis(2), axis)?, rotation.tables)));
        let Some((pairs, tables)) = found else { return Ok(None) };

        let pairs = new.reshape(moved.get(pairs), &with_axis(2))?;
        let swapped = new.flip(pairs, axis)?;
        let swapped = before_cast(new, swapped)?;
        let mut signs = vec![1; part.len() + 1];
        signs[axis] = 2;
        let signs = new.constant(Array::from_scalars(node.ty.dtype, &signs, [(-1.0).into(), 1.0.into()])?);
        let mut result = new.map(MapOp::Mul, &[swapped, signs])?;
        if let Some([cos, sin]) = tables {
            let mut scale = |x: Value, table: Value| {
                let table = new.reshape(moved.get(table), &with_axis(1))?;
                new.map(MapOp::Mul, &[x, table])
            };
            let terms = [scale(pairs, cos)?, scale(result, sin)?];
            result = new.map(MapOp::Add, &terms)?;
        }
        new.reshape(result, &node.ty.shape).map(Some)
    })
}

/// Each way to read the two parts of a concatenation as a rotation.
fn rotations(graph: &Graph, left: Value, right: Value) -> Vec<Rotation> {
    // Interleaved parts are stacked, and so have gained an axis.
    let unstacked = |x: Value| match graph.node(x) {
        node if matches!(node.op, Op::Reshape(_)) => node.inputs[0],
        _ => x,
    };
    let mut found = Vec::new();
    if let Some([second]) = map_of(graph, unstacked(left), MapOp::Neg) {
        found.push(Rotation { first: right, second, tables: None });
    }
    let Some([minuend, subtrahend]) = map_of(graph, unstacked(left), MapOp::Sub) else { return found };
    let is_product =
        |x: Value, factors: [Value; 2]| either_way(graph, x, MapOp::Mul).any(|operands| operands == factors);
    for [first, cos] in either_way(graph, minuend, MapOp::Mul) {
        for [second, sin] in either_way(graph, subtrahend, MapOp::Mul) {
            let mut sums = either_way(graph, unstacked(right), MapOp::Add);
            if sums.any(|[a, b]| is_product(a, [first, sin]) && is_product(b, [second, cos])) {
                found.push(Rotation { first, second, tables: Some([cos, sin]) });
            }
        }
    }
    found
}

/// The value which, reshaped to `shape`, has the rotation's first and second elements along `axis`.
fn pairs_of(graph: &Graph, rotation: &Rotation, shape: &[Dim], axis: usize) -> Option<Value> {
    let stored = graph.under(rotation.first);
    let count: Dim = shape.iter().product();
    let holds = |pairs: Value, position: usize, element: Value| {
        let part = view_of(graph, pairs)?.reshape(shape)?.slice(axis, &position.into(), 1, &Dim::ONE);
        Some(graph.under(element) == stored && part.reshape(graph.shape(element))? == view_of(graph, element)?)
    };
    [stored].into_iter().chain(view_chain(graph, rotation.first)).find(|&pairs| {
        graph.ty(pairs).count() == count
            && holds(pairs, 0, rotation.first) == Some(true)
            && holds(pairs, 1, rotation.second) == Some(true)
    })
}

/// The same values. If they are a view of a cast, the cast comes last, since a map that is read two ways is stored.
fn before_cast(graph: &mut Graph, view: Value) -> Result<Value> {
    let dtype = graph.dtype(view);
    let Some([narrow]) = map_of(graph, graph.under(view), MapOp::Cast(dtype)) else { return Ok(view) };
    let narrow = same_view_of(graph, view, narrow)?;
    graph.cast(narrow, dtype)
}
