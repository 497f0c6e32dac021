//! Copies of a tensor in which some elements are replaced, or joined to others.

use tensorweft_graph::{DType, Dim, Error, Graph, Misuse, Op, ReduceOp, Result, SCATTER_STEPS, Scalar, Value};

use super::complex::by_parts;
use super::index::{Selection, Span, broadcast_but_for};
use super::{Index, Operand, Size, Tensor, ty};

/// What becomes of an element and the updates that land on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Join {
    /// The last update takes its place.
    Replace,
    /// They are added.
    Sum,
    /// They are multiplied.
    Product,
    /// The least stays.
    Min,
    /// The greatest stays.
    Max,
}

impl Join {
    fn reduction(self) -> Option<ReduceOp> {
        match self {
            Self::Replace => None,
            Self::Sum => Some(ReduceOp::Sum),
            Self::Product => Some(ReduceOp::Product),
            Self::Min => Some(ReduceOp::Min),
            Self::Max => Some(ReduceOp::Max),
        }
    }

    /// Has `op` build a scatter of the first two `operands`, which are the tensor and the updates, by the third.
    fn record(self, operands: [&Tensor; 3], build: &dyn Fn(&mut Graph, &[Value]) -> Result<Value>) -> Tensor {
        let [data, updates, indices] = operands;
        match self {
            Self::Replace | Self::Sum => {
                by_parts(&[data, updates], &|parts| Tensor::record(&[parts[0], parts[1], indices], build))
            }
            _ => Tensor::record(&operands, build),
        }
    }

    fn scatter(
        self,
        graph: &mut Graph,
        [mut data, indices, updates]: [Value; 3],
        axis: usize,
        is_for_gpu: bool,
    ) -> Result<Value> {
        let count = graph.shape(indices)[axis].clone();
        let Some(count) = count.as_usize().filter(|&count| is_for_gpu && count > SCATTER_STEPS) else {
            return graph.scatter([data, indices, updates], axis, self.reduction());
        };
        for first in (0..count).step_by(SCATTER_STEPS) {
            let len = SCATTER_STEPS.min(count - first);
            let [indices, updates] = [indices, updates].map(|all| graph.slice(all, axis, first.into(), 1, len.into()));
            data = graph.scatter([data, indices?, updates?], axis, self.reduction())?;
        }
        Ok(data)
    }
}

impl Tensor {
    /// Whether an op on these runs on a GPU, whose scatter kernel takes a limited number of updates.
    fn any_on_gpu(operands: &[&Tensor]) -> bool {
        operands.iter().filter_map(|operand| super::device_of(operand)).any(|device| !device.is_cpu())
    }

    /// The inverse of [`Tensor::take_along_axis`]: each of `updates` lands where its index says.
    pub fn scatter(&self, indices: &Tensor, updates: impl Into<Operand>, axis: isize, join: Join) -> Tensor {
        let operands = [self, &updates.into().beside(self), &indices.as_indices()];
        join.record(operands, &|graph, x| {
            let axis = self.axis(axis)?;
            let [data, indices] = broadcast_but_for(graph, [x[0], x[2]], axis)?;
            let updates = graph.broadcast(x[1], &Vec::from(graph.shape(indices)))?;
            let indices = graph.in_range(data, indices, axis)?;
            join.scatter(graph, [data, indices, updates], axis, Self::any_on_gpu(&operands))
        })
    }

    /// Joins the entries along the first axis that have the same of `segment_ids`, into `segments` entries. A segment
    /// without any is the join's identity, such as 0 for a sum and the least value for a maximum.
    pub fn segment_reduce(&self, segment_ids: &Tensor, segments: impl Into<Size>, join: Join) -> Tensor {
        Self::attempt(|| {
            let mut shape = self.sizes()?;
            if shape.is_empty() || segment_ids.rank()? != 1 {
                let message = format!("the segment ids {} do not fit {}", ty(segment_ids)?, ty(self)?);
                return Err(Error::invalid(message).with_help("give one id for each entry along the first axis"));
            }
            let mut lined_up = vec![Size::from(1); shape.len()];
            lined_up[0] = std::mem::replace(&mut shape[0], segments.into());
            let ids = segment_ids
                .as_indices()
                .apply(|graph, ids| graph.push(Op::InRange { len: shape[0].0.clone(), from_end: false }, &[ids]));
            let identity =
                join.reduction().map_or(Scalar::Int(0), |op| op.identity(self.dtype().map_or(DType::F32, DType::real)));
            Ok(Self::filled(identity, self.dtype()?, &shape).scatter(&ids.view(&lined_up), self, 0, join))
        })
    }

    /// A copy in which `values` land on the elements that [`Tensor::index`] gives, to whose shape they broadcast.
    pub fn index_put(&self, index: &[Index], values: impl Into<Operand>, join: Join) -> Tensor {
        let values = values.into().beside(self);
        Self::attempt(|| {
            if values.dtype()? != self.dtype()? {
                let message = format!("{} cannot be put into {}", ty(&values)?, ty(self)?);
                return Err(Error::misused(Misuse::DType, message).with_help("cast the values"));
            }
            if let ([part], Join::Replace) = (index, join)
                && let Some(mask) = part.as_mask()
                && self.sizes()?.starts_with(&mask.sizes()?)
                && mask.rank()? + values.rank()? <= self.rank()?
            {
                // The values are the same wherever it is true, so the mask need not be read.
                let mut shape = mask.sizes()?;
                shape.resize(self.rank()?, 1.into());
                return Ok(mask.view(&shape).select(&values.expand(&self.sizes()?), self));
            }
            let selection = Selection::new(self, index)?;
            let positions = selection.of(&Self::iota(Size(ty(self)?.count())).view(&self.sizes()?));
            let shape = positions.sizes()?;
            let mut values = values;
            while values.rank()? > shape.len() && values.size(0)?.known() == Some(1) {
                values = values.squeeze(0);
            }
            let values = values.expand(&shape);
            if join == Join::Replace && selection.picks.is_empty() && selection.spans.iter().all(|span| span.step == 1)
            {
                return Ok(by_parts(&[self, &values], &|parts| {
                    Self::record(parts, |graph, x| {
                        let block = graph
                            .reshape(x[1], &Vec::from_iter(selection.spans.iter().map(|span| span.len.clone())))?;
                        with_block(graph, x[0], block, &selection.spans, 0)
                    })
                }));
            }
            let operands = [self, &values, &positions];
            Ok(join.record(operands, &|graph, x| {
                let [data, updates, positions] =
                    [0, 1, 2].map(|operand| graph.reshape(x[operand], &[graph.ty(x[operand]).count()]));
                let scattered = join.scatter(graph, [data?, positions?, updates?], 0, Self::any_on_gpu(&operands))?;
                graph.reshape(scattered, &Vec::from(graph.shape(x[0])))
            }))
        })
    }
}

/// `x` with `block` in place of its `spans`, which have unit steps, from `axis` on.
fn with_block(graph: &mut Graph, x: Value, block: Value, spans: &[Span], axis: usize) -> Result<Value> {
    let Some(Span { start, len, .. }) = spans.get(axis) else { return Ok(block) };
    let end = start + len;
    let rest = &graph.shape(x)[axis] - &end;
    let middle = graph.slice(x, axis, start.clone(), 1, len.clone())?;
    let mut parts = vec![with_block(graph, middle, block, spans, axis + 1)?];
    if *start != 0 {
        parts.insert(0, graph.slice(x, axis, Dim::ZERO, 1, start.clone())?);
    }
    if rest != 0 {
        parts.push(graph.slice(x, axis, end, 1, rest)?);
    }
    graph.concat(&parts, axis)
}
