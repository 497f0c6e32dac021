//! Work that goes across the order of memory, at sizes past one tile.

use tensorweft_graph::{Composite, DType, MapOp, NormKind, Op, PoolOp, ReduceOp, Result, Value, Window, dims};

use super::elementwise::{epilogue, partner};
use crate::Builder;

/// A transposed tensor is copied, or goes through an op along its last axis.
pub fn transposes(case: &mut Builder) -> Result<Vec<Value>> {
    let kind = case.number % 6;
    let others = if kind == 2 { [DType::F16, DType::F64] } else { [DType::I32, DType::U8] };
    let dtype = if case.one_in(3) { case.pick(&others) } else { DType::F32 };
    let mut shape = vec![case.rng.usize(17..90), case.rng.usize(9..70), case.rng.usize(1..4)];
    case.rng.shuffle(&mut shape);
    let x = case.dense(dtype, &case.dims(&shape, 1));
    let order = case.pick(&[[0, 2, 1], [2, 1, 0], [1, 2, 0], [2, 0, 1]]);
    let x = case.graph.permute(x, &order)?;
    Ok(vec![match kind {
        0 => x,
        1 => partner(case, dtype, x).and_then(|other| case.graph.map(MapOp::Add, &[other, x]))?,
        2 => case.graph.softmax(x, 2)?,
        3 => case.graph.scan(ReduceOp::Max, x, 2)?,
        4 => case.graph.top_k_along(x, 2, shape[order[2]].min(case.rng.usize(1..24)).into(), case.rng.bool())?,
        _ => {
            let extreme = case.pick(&[ReduceOp::Min, ReduceOp::Max]);
            case.graph.arg_extreme(extreme, x, 2, case.rng.bool())?
        }
    }])
}

/// Instance and group norms of a channels-last image, as exporters write them.
pub fn channel_norms(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = case.float();
    let groups = case.pick(&[1, 2, 5, 16]);
    let channels = groups * case.pick(&[1, 1, 2, 8]);
    let space = [case.rng.usize(2..12), case.rng.usize(3..14)];
    let x = case.dense(dtype, &case.dims(&[2, space[0], space[1], channels], 1));
    let x = case.graph.map_scalar(MapOp::Add, x, if dtype == DType::F32 && case.number % 3 == 1 { 300 } else { 0 })?;
    let x = case.graph.permute(x, &[0, 3, 1, 2])?;
    let shape = case.graph.shape(x).to_vec();
    let members = channels / groups * space[0] * space[1];
    let rows = case.graph.reshape(x, &[shape[0].clone(), groups.into(), members.into()])?;
    let kind = if case.one_in(6) { NormKind::Rms } else { NormKind::Layer };
    let mut normal = case.graph.norm(kind, rows, 2, 0.1)?;
    if case.rng.bool() {
        let each = if case.one_in(4) { members } else { 1 };
        let scale = case.weights(dtype, &dims(&[groups, each]))?;
        normal = case.graph.map(MapOp::Mul, &[normal, scale])?;
    }
    case.graph.reshape(normal, &shape).and_then(|x| epilogue(case, x))
}

/// Each layer reads all the earlier ones' results, which are joined anew or added to the last join.
pub fn dense_blocks(case: &mut Builder) -> Result<Vec<Value>> {
    let shape = [case.rng.usize(1..3), case.rng.usize(2..12), case.rng.usize(2..12), 4];
    let is_nested = case.number % 2 == 1;
    let x = case.dense(DType::F32, &case.dims(&shape, 1));
    let mut parts = vec![x];
    let mut joined = x;
    let mut outputs = Vec::new();
    for layer in 1..6 {
        let active = if case.one_in(4) { joined } else { case.graph.map(MapOp::Tanh, &[joined])? };
        let part = match case.rng.usize(..5) {
            0 => case.graph.slice(active, 3, 0.into(), 1, 4.into())?,
            _ => {
                let filter = case.weights(DType::F32, &dims(&[4, 3, 3, 4 * layer]))?;
                let window = Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) };
                let sums = case.graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &[active, filter])?;
                case.graph.map_scalar(MapOp::Mul, sums, 0.1)?
            }
        };
        parts = if is_nested { vec![joined, part] } else { [parts, vec![part]].concat() };
        joined = case.graph.concat(&parts, 3)?;
        outputs.extend(Some(joined).filter(|_| layer == 5 || case.one_in(5)));
    }
    case.magnitude = 3.0;
    Ok(outputs)
}

/// Scans of many neighbouring columns.
pub fn column_scans(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = [DType::F32, DType::I32, DType::F64, DType::F16][case.number % 4];
    let shape = [case.rng.usize(1..3), case.rng.usize(2..9), case.pick(&[130, 300, 1100])];
    let x = case.dense(dtype, &case.dims(&shape, 2));
    let op = case.pick(&[ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max]);
    case.magnitude = 3.0;
    case.graph.scan(op, x, 1).and_then(|x| epilogue(case, x))
}

/// The channels of a channels-last image are shuffled, and half of them pooled.
pub fn channel_shuffles(case: &mut Builder) -> Result<Vec<Value>> {
    let groups = [2, 3, 4, 8][case.number % 4];
    let members = case.rng.usize(2..40);
    let stored = [2, case.rng.usize(3..7), case.rng.usize(3..7), groups * members];
    let x = case.dense(DType::F32, &case.dims(&stored, 2));
    let x = case.graph.permute(x, &[0, 3, 1, 2])?;
    let image = case.graph.shape(x).to_vec();
    let grouped = case.graph.reshape(x, &[&image[..1], &dims(&[groups, members]), &image[2..]].concat())?;
    let swapped = case.graph.permute(grouped, &[0, 2, 1, 3, 4])?;
    let shuffled = case.graph.reshape(swapped, &image)?;
    let half = case.graph.slice(shuffled, 1, 1.into(), 1, (groups * members / 2).into())?;
    Ok(vec![case.graph.pool_channels_first(PoolOp::Max, half, Window::new(&[2, 2]))?])
}
