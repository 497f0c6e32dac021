//! QKV fusion. Joins matmuls that read the same rows: attention's Q, K and V, and a gated MLP's gate and up.

use std::collections::HashMap;

use tensorweft_graph::{Array, Bytes, Composite, DType, Graph, Identity, MapOp, Node, Op, Result, Value};

use super::pattern::{constant_under, either_way, view_of};

/// Of two float matmuls, one would mostly lose its epilogue to a launch of its own. Quantised ones mostly serve
/// decoding, where the GEMV that follows takes that map as its prologue.
const FEWEST_OF_FLOATS: usize = 3;
/// So that what is merged fits a device's buffers where the parts did: its weights, and its width beside its rows'.
const MOST_BYTES: usize = 64 << 20;
const MOST_WIDENING: usize = 4;

/// A matrix within a constant.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Matrix {
    array: Array,
    rows: usize,
    columns: usize,
    offset: usize,
    strides: [usize; 2],
}

/// A matmul with constant weights, and the constant row that is then added, if any.
struct Projection<'a> {
    result: Value,
    /// The weights, and for quantised ones their zero points and scales.
    operands: Vec<Matrix>,
    bias: Option<&'a Array>,
    columns: usize,
}

/// What matmuls must have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Siblings<'a> {
    op: &'a Op,
    rows: Value,
    weights_dtype: DType,
    is_transposed: bool,
}

pub fn fuse_qkv(graph: Graph) -> Result<Graph> {
    let groups = siblings(&graph);
    let mut places = HashMap::new();
    for (&key, projections) in groups.iter().filter(|(key, projections)| are_worth_merging(&graph, key, projections)) {
        places.extend(projections.iter().zip(0..).map(|(projection, at)| (projection.result, (key, at))));
    }
    let mut merged = HashMap::new();
    // Layers may share their weights.
    let mut joined: HashMap<Vec<Matrix>, Value> = HashMap::new();
    graph.rewrite(|new, value, moved| {
        let Some(&(key, at)) = places.get(&value) else { return Ok(None) };
        let projections = &groups[&key];
        let whole = match merged.get(&key) {
            Some(&whole) => whole,
            None => {
                let mut operands = vec![moved.get(key.rows)];
                for operand in 0..projections[0].operands.len() {
                    let matrices: Vec<Matrix> =
                        projections.iter().map(|projection| projection.operands[operand].clone()).collect();
                    let matrix = joined.get(&matrices).copied().map_or_else(|| join(new, &matrices), Ok)?;
                    joined.insert(matrices, matrix);
                    operands.push(matrix);
                }
                let gemm = match operands[..] {
                    [rows, weights] => new.matmul(rows, weights)?,
                    _ => new.push(key.op.clone(), &operands)?,
                };
                add_biases(new, gemm, projections)?
            }
        };
        merged.insert(key, whole);
        let start: usize = projections[..at].iter().map(|projection| projection.columns).sum();
        let sliced = new.slice(whole, new.rank(whole) - 1, start.into(), 1, projections[at].columns.into())?;
        new.reshape(sliced, graph.shape(value)).map(Some)
    })
}

fn siblings(graph: &Graph) -> HashMap<Siblings<'_>, Vec<Projection<'_>>> {
    let uses = graph.use_counts();
    let live = || graph.nodes().filter(|(value, _)| uses[value.index()] > 0);
    // A quantised matmul is a matrix, and its rows are split again before the bias.
    let unsplit = |x: Value| match graph.node(x) {
        Node { op: Op::Reshape(shape), inputs, .. } if shape.last() == graph.shape(inputs[0]).last() => inputs[0],
        _ => x,
    };
    let mut biased = HashMap::new();
    for (sum, _) in live() {
        let is_private = |x: Value| uses[x.index()] == 1 && uses[unsplit(x).index()] == 1;
        let mut terms = either_way(graph, sum, MapOp::Add).filter(|&[gemm, _]| is_private(gemm));
        biased.extend(terms.find_map(|[gemm, bias]| Some((unsplit(gemm), (sum, whole_row(graph, bias)?)))));
    }
    let mut groups: HashMap<Siblings, Vec<Projection>> = HashMap::new();
    for (gemm, node) in live() {
        match &node.op {
            Op::Composite(Composite::MatMul) => {}
            Op::Composite(Composite::Quantised { gemm, .. }) if **gemm == Composite::MatMul => {}
            _ => continue,
        }
        let operands: Option<Vec<Matrix>> = node.inputs[1..].iter().map(|&x| Matrix::of(graph, x)).collect();
        let Some(operands) = operands.filter(|operands| operands[0].is_whole()) else { continue };
        let Matrix { ref array, columns, strides, .. } = operands[0];
        let key = Siblings {
            op: &node.op,
            rows: node.inputs[0],
            weights_dtype: array.dtype(),
            is_transposed: strides[0] == 1,
        };
        let (result, bias) = biased.get(&gemm).map_or((gemm, None), |&(sum, bias)| (sum, Some(bias)));
        groups.entry(key).or_default().push(Projection { result, operands, bias, columns });
    }
    groups
}

impl Matrix {
    /// The last two axes of `value`, if it is a view of a constant that only repeats along the others.
    fn of(graph: &Graph, value: Value) -> Option<Self> {
        let array = constant_under(graph, value)?.clone();
        let view = view_of(graph, value)?;
        let ([.., rows, columns], [outer @ .., down, across]) = (&view.shape[..], &view.strides[..]) else {
            return None;
        };
        let matrix = Self {
            array,
            rows: rows.as_usize()?,
            columns: columns.as_usize()?,
            offset: view.offset.as_usize()?,
            strides: [down.as_usize()?, across.as_usize()?],
        };
        outer.iter().all(|stride| *stride == 0).then_some(matrix)
    }

    /// Whether it is all of its constant, so that no copy of that remains once it has been joined to others.
    fn is_whole(&self) -> bool {
        let is_dense = self.strides == [self.columns, 1] || self.strides == [1, self.rows];
        is_dense && self.rows.min(self.columns) >= 2 && self.rows * self.columns == self.array.len()
    }

    /// Appends row `line`, or with `by_columns` that column.
    fn copy_line(&self, line: usize, by_columns: bool, to: &mut Vec<u8>) {
        let (bytes, size) = (self.array.bytes(), self.array.dtype().size());
        let [down, across] = self.strides;
        let (len, step, pitch) = if by_columns { (self.rows, down, across) } else { (self.columns, across, down) };
        let first = self.offset + line * pitch;
        if step == 1 {
            return to.extend_from_slice(&bytes[first * size..][..len * size]);
        }
        (0..len).for_each(|at| to.extend_from_slice(&bytes[(first + at * step) * size..][..size]));
    }
}

/// The constant that `value` has all of along its last axis, and repeats along the others.
fn whole_row(graph: &Graph, value: Value) -> Option<&Array> {
    let array = constant_under(graph, value)?;
    let view = view_of(graph, value)?;
    let (across, outer) = view.strides.split_last()?;
    let is_whole = *across == 1 && view.shape[outer.len()].as_usize() == Some(array.len());
    (is_whole && outer.iter().all(|stride| *stride == 0)).then_some(array)
}

fn are_worth_merging(graph: &Graph, key: &Siblings, projections: &[Projection]) -> bool {
    let k = graph.shape(key.rows).last().and_then(|k| k.as_usize()).unwrap_or(0);
    let columns: usize = projections.iter().map(|projection| projection.columns).sum();
    let bytes: usize = projections.iter().map(|projection| projection.operands[0].array.bytes().len()).sum();
    let is_quantised_pair = projections.len() == 2 && *key.op != Op::Composite(Composite::MatMul);
    bytes <= MOST_BYTES
        && (is_quantised_pair || (projections.len() >= FEWEST_OF_FLOATS && columns <= MOST_WIDENING * k))
}

/// The matrices side by side, stored as the first is.
fn join(graph: &mut Graph, matrices: &[Matrix]) -> Result<Value> {
    let Matrix { array: ref first, rows, strides, .. } = matrices[0];
    let columns: usize = matrices.iter().map(|matrix| matrix.columns).sum();
    if matrices.iter().all(|matrix| matrix.array.len() == 1 && matrix.array.bytes()[..] == first.bytes()[..]) {
        return graph.full(first.dtype(), first.get(0), &[rows.into(), columns.into()]);
    }
    let is_transposed = strides[0] == 1;
    let shape = if is_transposed { [columns, rows] } else { [rows, columns] };
    let sources = matrices.iter().map(|matrix| matrix.array.clone()).collect();
    let views: Vec<_> =
        matrices.iter().map(|matrix| (matrix.rows, matrix.columns, matrix.offset, matrix.strides)).collect();
    let method = Identity::of(&("join", views));
    let len = rows * columns * first.dtype().size();
    let matrices = matrices.to_vec();
    let joined = Array::derived(first.dtype(), &shape, sources, method, move || {
        let mut bytes = Vec::with_capacity(len);
        if is_transposed {
            for matrix in &matrices {
                (0..matrix.columns).for_each(|column| matrix.copy_line(column, true, &mut bytes));
            }
        } else {
            (0..rows).for_each(|row| matrices.iter().for_each(|matrix| matrix.copy_line(row, false, &mut bytes)));
        }
        Ok(Bytes::new(bytes))
    })?;
    let joined = graph.constant(joined);
    if is_transposed { graph.transpose(joined) } else { Ok(joined) }
}

fn add_biases(graph: &mut Graph, gemm: Value, projections: &[Projection]) -> Result<Value> {
    if projections.iter().all(|projection| projection.bias.is_none()) {
        return Ok(gemm);
    }
    let dtype = graph.dtype(gemm);
    let mut bias = Vec::new();
    for projection in projections {
        match projection.bias {
            Some(row) => bias.extend_from_slice(row.bytes()),
            None => bias.resize(bias.len() + projection.columns * dtype.size(), 0u8),
        }
    }
    let bias = graph.constant(Array::from_bytes(dtype, vec![bias.len() / dtype.size()], Bytes::new(bias))?);
    graph.map(MapOp::Add, &[gemm, bias])
}
