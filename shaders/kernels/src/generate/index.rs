//! Index arithmetic, on dims and on values.

use tensorweft_compiler::View;
use tensorweft_graph::Dim;

use crate::ir::Val;

pub(super) fn last(dims: &[Dim]) -> &Dim {
    &dims[dims.len() - 1]
}

pub(super) fn leading(dims: &[Dim]) -> &[Dim] {
    &dims[..dims.len() - 1]
}

pub(super) fn count(dims: &[Dim]) -> Dim {
    dims.iter().product()
}

pub(super) fn div_ceil(dim: &Dim, divisor: u32) -> Dim {
    (dim + i64::from(divisor - 1)).div_floor(&i64::from(divisor).into())
}

/// Whether `dim` is provably a multiple of `factor`.
pub(super) fn divides(factor: u32, dim: &Dim) -> bool {
    dim.div_exact(&i64::from(factor).into()).is_some()
}

/// How many neighbours along an axis of this size one thread can take with no ragged end.
pub(super) fn lanes_for(size: &Dim) -> u32 {
    if divides(4, size) { 4 } else { 1 }
}

/// Whether four neighbours along `axis`, from a multiple of four, are always one aligned vector.
pub(super) fn is_vector(view: &View, axis: usize) -> bool {
    has_runs(view, axis, 4)
}

/// The same for any number of neighbours.
pub(super) fn has_runs(view: &View, axis: usize, len: u32) -> bool {
    let others = view.strides.iter().enumerate().filter(|(other, _)| *other != axis).map(|(_, stride)| stride);
    view.strides[axis] == 1 && others.chain([&view.offset]).all(|dim| divides(len, dim))
}

/// A size to choose a tiling for: the true one, or a middling one if it is symbolic.
pub(super) fn guess(dim: &Dim) -> u64 {
    dim.known().unwrap_or(256).unsigned_abs()
}

/// The coordinates of row-major position `flat`, which must lie inside `shape` for the first to do so.
pub(super) fn unravel<'b>(mut flat: Val<'b>, shape: &[Dim]) -> Vec<Val<'b>> {
    let mut at = vec![flat; shape.len()];
    for (axis, size) in shape.iter().enumerate().rev() {
        at[axis] = if axis == 0 { flat } else { flat % size };
        flat = flat / size;
    }
    at
}

/// `start + Σ at[i] · strides[i]`.
pub(super) fn advance<'b>(start: Val<'b>, at: &[Val<'b>], strides: &[Dim]) -> Val<'b> {
    at.iter().zip(strides).fold(start, |offset, (&at, stride)| offset + at * stride)
}

/// How far row-major position `flat` lies from the first, with no division where one stride walks the whole shape.
pub(super) fn distance<'b>(flat: Val<'b>, shape: &[Dim], strides: &[Dim]) -> Val<'b> {
    let view = View { shape: shape.to_vec(), strides: strides.to_vec(), offset: Dim::ZERO };
    match view.reshape(&[view.count()]) {
        Some(line) => flat * &line.strides[0],
        None => advance(flat.like(0), &unravel(flat, shape), strides),
    }
}
