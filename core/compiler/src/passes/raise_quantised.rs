//! GEMMs of dequantised weights, which would otherwise be folded to floats. Where the other operand is dequantised
//! too and the device has integer kernels, the GEMM is taken of the integers.

use tensorweft_graph::{Composite, DType, Dim, Graph, MapOp, Op, Result, TensorType, Value, WeightFormat};

use super::pattern::{before_broadcast, constant_under, map_of, same_view_of, view_of};
use crate::{Backend, Placement};

/// The quantised values, scale and zero point of which a value is a dequantised view, each of one shape.
struct Dequantised {
    quants: Value,
    scale: Value,
    zero: Value,
    /// The axes along which the scale or the zero point varies.
    varying: Vec<usize>,
}

/// Expects a graph whose constants have not been folded.
pub fn raise_quantised(graph: Graph, device: &dyn Backend) -> Result<Graph> {
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let Op::Composite(gemm @ (Composite::MatMul | Composite::Conv { .. })) = &node.op else {
            return Ok(None);
        };
        let is_grouped = matches!(gemm, Composite::Conv { groups: 2.., .. });
        if is_grouped && !gemm.is_exact_depthwise(&graph.ty(node.inputs[1]).known_shape().unwrap_or_default()) {
            return Ok(None);
        }
        let (mut x, mut weights) = (moved.get(node.inputs[0]), moved.get(node.inputs[1]));
        // Weights that are dequantised to halves are made in f32, and rounded.
        if let Some([wide]) = map_of(new, new.under(weights), MapOp::Cast(node.ty.dtype))
            && node.ty.dtype.is_float()
            && node.ty.dtype.size() == 2
        {
            weights = same_view_of(new, weights, wide)?;
        }
        let Some(found) = dequantised(new, weights).filter(|found| constant_under(new, found.quants).is_some()) else {
            return Ok(None);
        };
        let is_matmul = *gemm == Composite::MatMul;
        if is_matmul {
            let (matrix, last) = (new.shape(weights)[new.rank(weights) - 2..].to_vec(), new.rank(x) - 1);
            weights = before_broadcast(new, weights);
            if new.ty(weights).count() != matrix.iter().product::<Dim>() {
                return Ok(None);
            }
            weights = new.reshape(weights, &matrix)?;
            x = new.reshape(x, &[new.shape(x)[..last].iter().product(), matrix[0].clone()])?;
        }
        let Some((block, [zeros, scales])) = found.by_column(new, weights, is_matmul)? else { return Ok(None) };
        let quants = same_view_of(new, weights, found.quants)?;
        let gemm = Box::new(gemm.clone());
        let integer = Op::Composite(Composite::Integer { gemm: gemm.clone() });
        let native = device.placement(&integer, &[], &TensorType::new(DType::I32, Vec::new())) == Placement::Native;
        let result = match dequantised(new, x).filter(|input| native && input.varying.is_empty() && block == usize::MAX)
        {
            Some(input) => {
                let [scale, zero] = [input.scale, input.zero].map(|each| new.reshape(before_broadcast(new, each), &[]));
                let operands = [same_view_of(new, x, input.quants)?, quants, zeros, zero?];
                let acc = new.push(integer, &operands).and_then(|acc| new.cast(acc, DType::F32))?;
                let factors = new.map(MapOp::Mul, &[scales, scale?])?;
                new.map(MapOp::Mul, &[acc, factors])?
            }
            None if is_grouped => return Ok(None),
            None => {
                new.push(Op::Composite(gemm.quantised(WeightFormat::Int8 { block })), &[x, quants, zeros, scales])?
            }
        };
        new.reshape(result, &node.ty.shape).map(Some)
    })
}

fn dequantised(graph: &Graph, value: Value) -> Option<Dequantised> {
    let [floats, scale, zero] = map_of(graph, graph.under(value), MapOp::Dequantise)?;
    let [quants] = map_of(graph, floats, MapOp::Cast(DType::F32))?;
    let varies =
        |&axis: &usize| [scale, zero].iter().any(|&each| graph.shape(before_broadcast(graph, each))[axis] != 1);
    let varying = (0..graph.rank(quants)).filter(varies).collect();
    matches!(graph.dtype(quants), DType::U8 | DType::I8).then_some(Dequantised { quants, scale, zero, varying })
}

impl Dequantised {
    /// The block, and the zero points and scales as [`Composite::Quantised`] takes them, if `weights` sees them so.
    fn by_column(&self, graph: &mut Graph, weights: Value, is_matmul: bool) -> Result<Option<(usize, [Value; 2])>> {
        let stored = crate::View::dense(graph.shape(self.quants));
        let count = graph.ty(self.quants).count();
        let Some(view) = view_of(graph, weights).filter(|view| count != 0 && view.dense_order(&count).is_some()) else {
            return Ok(None);
        };
        let (n, stride) = (&view.shape[usize::from(is_matmul)], &view.strides[usize::from(is_matmul)]);
        let is_columns = |axis: usize| stored.shape[axis] == *n && stored.strides[axis] == *stride;
        let (block, shape) = match (&self.varying[..], &stored.shape[..]) {
            ([], _) => (None, [Dim::ONE, Dim::ONE]),
            (&[axis], _) if is_columns(axis) => (None, [Dim::ONE, n.clone()]),
            ([0, 2], [blocks, block, _]) if is_matmul && is_columns(2) => {
                (block.as_usize(), [blocks.clone(), n.clone()])
            }
            ([0, 1], [_, blocks, block]) if is_matmul && is_columns(0) => {
                (block.as_usize(), [blocks.clone(), n.clone()])
            }
            _ => return Ok(None),
        };
        let mut parameters = [self.zero, self.scale];
        let kept = |(axis, size): (usize, &Dim)| if self.varying.contains(&axis) { size.clone() } else { Dim::ONE };
        let distinct: Vec<Dim> = stored.shape.iter().enumerate().map(kept).collect();
        for each in &mut parameters {
            *each = graph.broadcast(before_broadcast(graph, *each), &distinct)?;
            if self.varying == [0, 1] {
                *each = graph.move_axis(*each, 0, 2)?;
            }
            *each = graph
                .reshape(*each, &shape)
                .and_then(|matrix| graph.broadcast(matrix, &[shape[0].clone(), n.clone()]))?;
        }
        Ok(Some((block.unwrap_or(usize::MAX), parameters)))
    }
}
