//! Scatters and rankings.

use tensorweft_graph::{Anchor, DType, Op, ReduceOp, Result, Value};

use crate::Builder;

/// Its indices repeat, and some are out of range.
pub fn scatter(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = case.pick(&[DType::F32, DType::F32, DType::I32, DType::I64]);
    let join = case.pick(&[None, None, Some(ReduceOp::Sum), Some(ReduceOp::Max), Some(ReduceOp::Min)]);
    let [outer, len, count, inner] = [3, 12, 20, 9].map(|most| case.size(most));
    let (whole, part) = (case.dims(&[outer, len, inner], 1), case.dims(&[outer, count, inner], 1));
    let operands = [case.operand(dtype, &whole)?, case.operand(DType::I64, &part)?, case.operand(dtype, &part)?];
    Ok(vec![case.graph.push(Op::Anchor(Anchor::Scatter { join }), &operands)?])
}

pub fn rank(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, shape) = (case.pick(&[DType::F32, DType::F16, DType::I32, DType::I64]), [case.size(4), case.size(60)]);
    let (x, count) = (case.operand(dtype, &case.dims(&shape, 1))?, case.rng.usize(..=shape[1]).into());
    Ok(vec![case.graph.push(Op::Anchor(Anchor::Rank { count, descending: case.rng.bool() }), &[x])?])
}
