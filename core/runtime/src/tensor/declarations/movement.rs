//! Ops that rearrange, pick and place elements.

use tensorweft_graph::{DType, Error, Result};

use super::or_all;
use super::parameters::{Axes, Border, Indices, Order, Widths};
use crate::tensor::index::span_of;
use crate::tensor::promotion::all_promoted;
use crate::tensor::{Join, Operand, PadMode, Size, Tensor};

const USE_PERMUTE: &str = "it swaps the last two axes; use permute for others";

declare! {
    Method "";
    /// The same elements, in row-major order, under another shape. One size may be -1, for what is left.
    reshape as _(x: Tensor, shape: Vec<Size>) -> Same { x.view(&shape) }
    /// All elements as a vector, in row-major order.
    flatten as ravel(x: Tensor) -> Same { x.flatten() }
    /// Axis `i` of the result is axis `axes[i]` of the tensor.
    permute as permute_dims(x: Tensor, axes: Order) -> Same { x.permute(&axes.of_rank(x.rank()?)?) }
    /// Swaps the last two axes.
    transpose as matrix_transpose(x: Tensor) -> Same or USE_PERMUTE { x.transpose() }
    /// Moves some axes to other positions, and keeps the order of the rest.
    moveaxis(x: Tensor, source: Axes, destination: Axes) -> Same { x.move_axes(&source.0, &destination.0) }
    /// Swaps two axes.
    swapaxes(x: Tensor, first: isize, second: isize) -> Same {
        if x.axis(first)? == x.axis(second)? { x } else { x.move_axes(&[first, second], &[second, first]) }
    }
    /// Repeats axes of size 1, and adds leading axes, to reach `shape`.
    broadcast_to(x: Tensor, shape: Vec<Size>) -> Same { x.expand(&shape) }
    /// Inserts an axis of size 1, or several, which become `axis` of the result.
    unsqueeze as expand_dims(x: Tensor, axis: Axes) -> Same {
        let leading = axis.0.iter().fold(x, |x, _| x.unsqueeze(0));
        let mut shape = leading.sizes()?.split_off(axis.0.len());
        let mut positions = leading.axes(&axis.0)?;
        positions.sort_unstable();
        positions.into_iter().for_each(|position| shape.insert(position, 1.into()));
        leading.view(&shape)
    }
    /// Removes an axis of size 1, or several, or all.
    squeeze(x: Tensor, axis: Option<Axes>) -> Same {
        let ones = (0..).zip(x.sizes()?).filter(|(_, size)| size.known() == Some(1)).map(|(axis, _)| axis);
        x.squeeze_axes(&axis.map_or_else(|| ones.collect(), |axes| axes.0))
    }
    /// Reverses `axis`, or several, or all.
    flip(x: Tensor, axis: Option<Axes>) -> Same { x.flip(&or_all(axis, &x)) }
    /// Moves each element `shift` places along `axis`, or through the whole tensor. What passes the end comes in at the
    /// start.
    roll(x: Tensor, shift: Axes, axis: Option<Axes>) -> Same { rolled(&x, &shift.0, axis)? }
    /// Repeats the whole tensor along each of its last axes.
    tile(x: Tensor, repetitions: Vec<Size>) -> Same { x.tile(&repetitions) }
    /// Repeats each element along `axis`, or of the flattened tensor.
    repeat as _(x: Tensor, repeats: Size, axis: Option<isize>) -> Same {
        let (x, axis) = super::or_flat(x, axis);
        x.repeat(repeats, axis)
    }
    /// The entries along `axis`.
    unstack(x: Tensor, axis: isize = 0) -> List { x.unstack(axis)? }
    /// Extends the axes, as NumPy's `pad`: by one width, one pair for before and after, or a pair for each axis.
    pad(x: Tensor, pad_width: Widths, mode: Border = "constant"; PadOptions {
        /// What a constant border holds.
        constant_values: Operand = 0,
    }) -> Same { x.pad(&pairs(pad_width.0, x.rank()?)?, mode.0.unwrap_or(PadMode::Constant(constant_values))) }
    /// Each matrix with zeros above diagonal `k`, which counts upward from the main one.
    tril(x: Tensor, k: i64 = 0) -> Same { x.tril(k) }
    /// Each matrix with zeros below diagonal `k`, which counts upward from the main one.
    triu(x: Tensor, k: i64 = 0) -> Same { x.triu(k) }
    /// Each element along `axis` less the one before it, `n` times over.
    diff(x: Tensor, n: usize = 1, axis: isize = -1; DiffOptions {
        /// Joined before the tensor first.
        prepend: Option<Tensor>,
        /// Joined after the tensor first.
        append: Option<Tensor>,
    }) -> Same {
        let mut border = x.sizes()?;
        border[x.axis(axis)?] = 1.into();
        let stretched = |part: Tensor| if part.rank().is_ok_and(|rank| rank == 0) { part.expand(&border) } else { part };
        let parts: Vec<Tensor> = [prepend, Some(x), append].into_iter().flatten().map(stretched).collect();
        let whole = Tensor::concat(&Vec::from_iter(&all_promoted(&parts)?), axis);
        let rounds = whole.size(axis)?.known().map_or(n, |len| n.min(len as usize));
        (0..rounds).fold(whole, |x, _| x.diff(axis))
    }
    /// The positions from `start` up to `end` of one axis. A negative one counts from the end, and one past an end is
    /// that end.
    slice as _(x: Tensor, axis: isize, start: Size, end: Option<Size>) -> Same {
        let span = span_of(&x.size(axis)?.0, Some(&start), end.as_ref(), 1)?;
        x.narrow(axis, Size(span.start), Size(span.len))
    }
    /// Picks positions of one axis, which is replaced by the axes of `indices`. A negative index counts from the end,
    /// and one out of range is an error.
    take as _(x: Tensor, axis: isize, indices: Indices) -> Same { x.take(axis, &indices.0) }
    /// For each of `indices`, the element at that position of `axis`, in the same place along the others.
    take_along_axis(x: Tensor, indices: Indices, axis: isize = -1) -> Same { x.take_along_axis(&indices.0, axis) }
    /// A copy in which each of `updates` lands where its index says: the inverse of `take_along_axis`.
    scatter(x: Tensor, indices: Indices, updates: Operand, axis: isize = -1; ScatterOptions {
        /// How an element is joined with what lands on it.
        reduce: Join = "replace",
    }) -> Same { x.scatter(&indices.0, updates.into_dtype(x.dtype()?), axis, reduce) }
    /// Sums the entries along the first axis that have the same of `segment_ids`, into `num_segments` entries.
    segment_sum(x: Tensor, segment_ids: Indices, num_segments: Size) -> Same { x.segment_reduce(&segment_ids.0, num_segments, Join::Sum) }
    /// The same with the greatest, which for an empty segment is the dtype's least value.
    segment_max(x: Tensor, segment_ids: Indices, num_segments: Size) -> Same { x.segment_reduce(&segment_ids.0, num_segments, Join::Max) }
    /// The same with the least, which for an empty segment is the dtype's greatest value.
    segment_min(x: Tensor, segment_ids: Indices, num_segments: Size) -> Same { x.segment_reduce(&segment_ids.0, num_segments, Join::Min) }
    /// A new last axis of `num_classes`, with a one where these integers say. Any other integer gives a row of zeros.
    one_hot(x: Tensor, num_classes: Size; FloatOptions { dtype: DType = "f32" }) -> Any { x.one_hot(num_classes, dtype) }
}

fn rolled(x: &Tensor, shifts: &[isize], axes: Option<Axes>) -> Result<Tensor> {
    let Some(Axes(axes)) = axes else {
        return Ok(shifts.iter().fold(x.flatten(), |x, &shift| x.roll(shift as i64, 0)).view(&x.sizes()?));
    };
    if shifts.len() != axes.len() && shifts.len() != 1 && axes.len() != 1 {
        return Err(Error::invalid(format!("the shifts {shifts:?} are not one for each of the axes {axes:?}")));
    }
    let each = shifts.iter().cycle().zip(axes.iter().cycle()).take(shifts.len().max(axes.len()));
    Ok(each.fold(x.clone(), |x, (&shift, &axis)| x.roll(shift as i64, axis)))
}

fn pairs(widths: Vec<Size>, rank: usize) -> Result<Vec<[Size; 2]>> {
    if !matches!(widths.len(), 1 | 2) && widths.len() != 2 * rank {
        return Err(Error::invalid(format!("the widths {widths:?} do not fit {rank} axes"))
            .with_help("give a pair for each axis"));
    }
    Ok((0..rank).map(|axis| [0, 1].map(|end| widths[(2 * axis + end) % widths.len()].clone())).collect())
}
