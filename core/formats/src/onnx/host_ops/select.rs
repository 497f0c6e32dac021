//! Finding elements: those that are not zero, and those that differ.

use std::sync::Arc;

use tensorweft_graph::{Array, Bytes, Error, HostOp, Result};
use tensorweft_ops::{Distinct, distinct, nonzero, sort_keys};

use super::operand;
use crate::onnx::attributes::Attributes;

pub fn non_zero(_: &Attributes) -> Result<HostOp> {
    Ok(Arc::new(|inputs| Ok(vec![nonzero(operand(inputs, 0)?)?])))
}

pub fn unique(attributes: &Attributes) -> Result<HostOp> {
    let (axis, sorted) = (attributes.optional::<i64>("axis")?, attributes.get("sorted", true)?);
    Ok(Arc::new(move |inputs| {
        let x = operand(inputs, 0)?;
        let mut shape = if axis.is_some() { x.shape().to_vec() } else { vec![x.len()] };
        let (axis, rank) = (axis.unwrap_or(0), shape.len() as i64);
        if !(-rank..rank).contains(&axis) {
            return Err(Error::invalid(format!("{} has no axis {axis}", x.ty())));
        }
        let axis = axis.rem_euclid(rank) as usize;
        let (outer, len, inner): (usize, _, usize) =
            (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product());
        let mut keys = sort_keys(x);
        if outer > 1 {
            // Slice after slice.
            let starts = (0..len).flat_map(|at| (0..outer).map(move |line| (line * len + at) * inner));
            keys = starts.flat_map(|start| &keys[start..][..inner]).copied().collect();
        }
        let mut found = distinct(&keys, len, false);
        if !sorted {
            found = in_order_of_appearance(found);
        }
        let Distinct { firsts, counts, inverse } = found;
        let run = inner * x.dtype().size();
        let slice = |line: usize, at: i64| &x.bytes()[(line * len + at as usize) * run..][..run];
        let kept: Vec<u8> =
            (0..outer).flat_map(|line| firsts.iter().flat_map(move |&at| slice(line, at))).copied().collect();
        let count = firsts.len();
        shape[axis] = count;
        Ok(vec![
            Array::from_bytes(x.dtype(), shape, Bytes::new(kept))?,
            Array::from_vec(firsts, &[count])?,
            Array::from_vec(inverse, &[len])?,
            Array::from_vec(counts, &[count])?,
        ])
    }))
}

fn in_order_of_appearance(sorted: Distinct) -> Distinct {
    let mut found = Distinct::default();
    let mut numbers = vec![0; sorted.firsts.len()];
    for (item, position) in sorted.inverse.iter().map(|&item| item as usize).zip(0..) {
        if sorted.firsts[item] == position {
            numbers[item] = found.firsts.len() as i64;
            found.firsts.push(position);
            found.counts.push(sorted.counts[item]);
        }
        found.inverse.push(numbers[item]);
    }
    found
}
