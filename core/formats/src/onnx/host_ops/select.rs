//! Finding elements: those that are not zero, and those that differ.

use std::sync::Arc;

use tensorweft_graph::{Array, Bytes, Error, HostOp, Result, Scalar};

use super::{operand, positions};
use crate::onnx::attributes::Attributes;

pub fn non_zero(_: &Attributes) -> Result<HostOp> {
    Ok(Arc::new(|inputs| {
        let x = operand(inputs, 0)?.unpacked();
        let found: Vec<usize> = (0..x.len()).filter(|&at| x.get(at).is_true()).collect();
        // A scalar counts as a vector of one.
        let shape = if x.shape().is_empty() { &[1] } else { x.shape() };
        let along = |axis: usize| {
            let stride: usize = shape[axis + 1..].iter().product();
            found.iter().map(move |at| at / stride % shape[axis])
        };
        Ok(vec![positions((0..shape.len()).flat_map(along), &[shape.len(), found.len()])?])
    }))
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
        // Slice after slice.
        let places = (0..len).flat_map(|at| (0..outer).map(move |line| (line * len + at) * inner));
        let elements: Vec<Scalar> = places.flat_map(|start| start..start + inner).map(|at| x.get(at)).collect();
        let slice = |at: usize| &elements[at * outer * inner..][..outer * inner];
        let compare = |&a: &usize, &b: &usize| {
            let mut orders = slice(a).iter().zip(slice(b)).map(|(a, &b)| a.order(b));
            orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
        };
        let mut order: Vec<usize> = (0..len).collect();
        order.sort_by(compare);
        let mut groups: Vec<&[usize]> = order.chunk_by(|a, b| compare(a, b).is_eq()).collect();
        if !sorted {
            groups.sort_by_key(|group| group[0]);
        }
        let mut inverse = vec![0; len];
        (0..).zip(&groups).for_each(|(number, group)| group.iter().for_each(|&at| inverse[at] = number));

        let (run, count) = (inner * x.dtype().size(), [groups.len()]);
        let kept = (0..outer)
            .flat_map(|line| groups.iter().flat_map(move |group| &x.bytes()[(line * len + group[0]) * run..][..run]));
        shape[axis] = groups.len();
        Ok(vec![
            Array::from_bytes(x.dtype(), shape, Bytes::new(kept.copied().collect::<Vec<u8>>()))?,
            positions(groups.iter().map(|group| group[0]), &count)?,
            positions(inverse, &[len])?,
            positions(groups.iter().map(|group| group.len()), &count)?,
        ])
    }))
}
