//! Indexing as in NumPy: by positions, slices, tensors of indices and masks.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use tensorweft_graph::formula::{add, less, select};
use tensorweft_graph::{DType, Dim, Error, Graph, Misuse, Op, Result, Value};

use super::complex::by_parts;
use super::{Size, Tensor, on_host, ty};

/// The most indices on the host that are checked as they are given, as well as by the run.
const CHECKED_AT_ONCE: usize = 1 << 12;

/// One part of an index. Numbers, ranges and tensors convert to it, which [`index!`](crate::index) does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Index {
    /// One position, whose axis is removed. A negative one counts from the end.
    At(Size),
    /// As in Python: a negative end counts from the end, and one past an end is that end.
    Slice {
        /// By default, the first position in the direction of `step`.
        start: Option<Size>,
        /// It is left out.
        stop: Option<Size>,
        /// Negative to go backward.
        step: i64,
    },
    /// Integers, which broadcast against the other tensors of the index. Or bools, which pick where they are true from
    /// as many axes as they have, and are read at once.
    Tensor(Tensor),
    /// Adds an axis of size 1.
    NewAxis,
    /// All the axes that the other parts leave.
    Ellipsis,
}

/// An array of [`Index`]es: `index![0, 1..-1, .., &rows, Index::NewAxis]`.
#[macro_export]
macro_rules! index {
    ($($part:expr),* $(,)?) => {
        [$({
            #[allow(clippy::reversed_empty_ranges)]
            let part = $crate::Index::from($part);
            part
        }),*]
    };
}

macro_rules! conversions {
    ($($ty:ty = |$from:pat_param| $index:expr;)*) => {$(
        impl From<$ty> for Index {
            fn from($from: $ty) -> Self {
                $index
            }
        }
    )*};
}

conversions! {
    i64 = |position| Self::At(position.into());
    Size = |position| Self::At(position);
    &Tensor = |tensor| Self::Tensor(tensor.clone());
    RangeFull = |_| Self::Slice { start: None, stop: None, step: 1 };
    RangeFrom<i64> = |range| Self::Slice { start: Some(range.start.into()), stop: None, step: 1 };
    RangeTo<i64> = |range| Self::Slice { start: None, stop: Some(range.end.into()), step: 1 };
    Range<i64> = |range| Self::Slice { start: Some(range.start.into()), stop: Some(range.end.into()), step: 1 };
}

impl Index {
    pub(super) fn as_mask(&self) -> Option<&Tensor> {
        if let Self::Tensor(mask) = self {
            Some(mask).filter(|mask| mask.dtype().is_ok_and(|dtype| dtype == DType::Bool))
        } else {
            None
        }
    }

    /// The number of a tensor's axes that it stands for.
    fn axis_count(&self) -> Result<usize> {
        match self {
            Self::NewAxis | Self::Ellipsis => Ok(0),
            _ => self.as_mask().map_or(Ok(1), Tensor::rank),
        }
    }
}

/// Evenly spaced positions of one axis.
pub(super) struct Span {
    pub start: Dim,
    pub step: i64,
    pub len: Dim,
}

fn out_of_bounds(message: String) -> Error {
    Error::misused(Misuse::Index, message)
}

fn from_the_start(position: &Size, size: &Dim) -> Dim {
    if (-&position.0 - 1).is_non_negative() { size + &position.0 } else { position.0.clone() }
}

/// An end that is a symbol, or lies on an axis that is one, is taken to be within the axis, which a run checks.
pub(super) fn span_of(size: &Dim, start: Option<&Size>, stop: Option<&Size>, step: i64) -> Result<Span> {
    if step == 0 {
        return Err(Error::invalid("the step of a slice cannot be zero"));
    }
    let (low, high) = if step > 0 { (Dim::ZERO, size.clone()) } else { (Dim::from(-1), size - 1) };
    let within = |end: &Size| {
        let position = from_the_start(end, size);
        match (position.known(), low.known(), high.known()) {
            (Some(position), Some(low), Some(high)) => position.clamp(low, high).into(),
            _ => position,
        }
    };
    let [first, last] = if step > 0 { [&low, &high] } else { [&high, &low] };
    let start = start.map_or_else(|| first.clone(), within);
    let distance = (stop.map_or_else(|| last.clone(), within) - &start) * step.signum();
    let len = match distance.known() {
        Some(distance) => Dim::from((distance.max(0) as u64).div_ceil(step.unsigned_abs()) as i64),
        None => (distance - 1).div_floor(&step.saturating_abs().into()) + 1,
    };
    // A step that is never taken may be too large for a back end's offsets.
    Ok(Span { start: if len == 0 { Dim::ZERO } else { start }, step: if len == 0 || len == 1 { 1 } else { step }, len })
}

/// An index, applied to one tensor.
pub(super) struct Selection {
    /// By axis of the tensor.
    pub spans: Vec<Span>,
    /// Of what they leave, with new axes added, and with the axes of a mask merged.
    pub shape: Vec<Dim>,
    /// The i64 indices along some of those axes.
    pub picks: Vec<(usize, Tensor)>,
    /// Where the axes of the indices go.
    place: usize,
}

impl Selection {
    pub fn new(x: &Tensor, index: &[Index]) -> Result<Self> {
        let ty = ty(x)?;
        let taken = index.iter().map(Index::axis_count).sum::<Result<usize>>()?;
        let ellipses = index.iter().filter(|part| matches!(part, Index::Ellipsis)).count();
        let Some(left) = ty.shape.len().checked_sub(taken).filter(|_| ellipses < 2) else {
            return Err(out_of_bounds(format!("an index of {taken} axes and {ellipses} ellipses does not fit {ty}")));
        };
        let whole = |size: &Dim| Span { start: Dim::ZERO, step: 1, len: size.clone() };
        let mut selection = Self { spans: Vec::new(), shape: Vec::new(), picks: Vec::new(), place: 0 };
        let Self { spans, shape, picks, .. } = &mut selection;
        // Where each part that picks lies in the index, and among the axes.
        let mut picking = Vec::new();
        for (number, part) in index.iter().chain((ellipses == 0).then_some(&Index::Ellipsis)).enumerate() {
            let sizes = &ty.shape[spans.len()..];
            picking.extend(matches!(part, Index::At(_) | Index::Tensor(_)).then_some((number, shape.len())));
            match part {
                Index::NewAxis => shape.push(Dim::ONE),
                Index::Ellipsis => {
                    spans.extend(sizes[..left].iter().map(whole));
                    shape.extend_from_slice(&sizes[..left]);
                }
                Index::At(position) => {
                    let start = from_the_start(position, &sizes[0]);
                    if start
                        .known()
                        .is_some_and(|start| start < 0 || sizes[0].known().is_some_and(|size| start >= size))
                    {
                        return Err(out_of_bounds(format!(
                            "index {position} is out of bounds for axis {} of {ty}",
                            spans.len()
                        )));
                    }
                    spans.push(Span { start, step: 1, len: Dim::ONE });
                }
                Index::Slice { start, stop, step } => {
                    let span = span_of(&sizes[0], start.as_ref(), stop.as_ref(), *step)?;
                    shape.push(span.len.clone());
                    spans.push(span);
                }
                Index::Tensor(tensor) => {
                    let sizes = &sizes[..part.axis_count()?];
                    picks.push((
                        shape.len(),
                        if part.as_mask().is_some() {
                            picked_by(tensor, sizes, x)?
                        } else {
                            tensor.indices_into(&sizes[0])?
                        },
                    ));
                    spans.extend(sizes.iter().map(whole));
                    shape.push(sizes.iter().product());
                }
            }
        }
        if let [(first, place), .., (last, _)] | [(first @ last, place)] = picking[..]
            && last - first < picking.len()
        {
            selection.place = place;
        }
        Ok(selection)
    }

    /// `operands` are the tensor, and then the picks.
    fn build(&self, graph: &mut Graph, operands: &[Value]) -> Result<Value> {
        let mut x = operands[0];
        for (axis, Span { start, step, len }) in self.spans.iter().enumerate() {
            x = graph.slice(x, axis, start.clone(), *step, len.clone())?;
        }
        x = graph.reshape(x, &self.shape)?;
        let picked: Vec<usize> = self.picks.iter().map(|(axis, _)| *axis).collect();
        if picked.is_empty() {
            return Ok(x);
        }
        let mut positions = graph.in_range(x, operands[1], picked[0])?;
        for (&axis, &indices) in picked.iter().zip(&operands[1..]).skip(1) {
            let indices = graph.in_range(x, indices, axis)?;
            let size = graph.push(Op::Size(self.shape[axis].clone()), &[])?;
            // The first may stay negative: the whole then counts from the end too.
            let within = select(less(indices, 0.0), add(indices, size), indices);
            positions = graph
                .formula(within + tensorweft_graph::formula::mul(positions, size))
                .map_err(|error| error.due_to(Some(Misuse::Index)))?;
        }
        let mut order: Vec<usize> = (0..self.shape.len()).filter(|axis| !picked.contains(axis)).collect();
        let mut merged: Vec<Dim> = order.iter().map(|&axis| self.shape[axis].clone()).collect();
        merged.insert(self.place, picked.iter().map(|&axis| &self.shape[axis]).product());
        order.splice(self.place..self.place, picked);
        let together = graph.permute(x, &order)?;
        let table = graph.reshape(together, &merged)?;
        graph.take(table, positions, self.place)
    }

    pub fn of(&self, x: &Tensor) -> Tensor {
        by_parts(&[x], &|part| {
            let operands: Vec<&Tensor> =
                part.iter().copied().chain(self.picks.iter().map(|(_, indices)| indices)).collect();
            Tensor::record(&operands, |graph, operands| self.build(graph, operands))
        })
    }
}

fn picked_by(mask: &Tensor, sizes: &[Dim], x: &Tensor) -> Result<Tensor> {
    let shape = ty(mask)?.shape;
    if shape
        .iter()
        .zip(sizes)
        .any(|(mask_size, size)| *mask_size != 0 && (mask_size - size).known().is_some_and(|gap| gap != 0))
    {
        return Err(out_of_bounds(format!("the mask {} does not fit its axes of {}", ty(mask)?, ty(x)?)));
    }
    mask.true_positions()
}

impl Tensor {
    /// Integers of any dtype as i64.
    pub(super) fn as_indices(&self) -> Tensor {
        Self::attempt(|| match self.dtype()? {
            dtype if dtype.is_integer() => Ok(self.cast(DType::I64)),
            _ => Err(out_of_bounds(format!("indices are integers, and these are {}", ty(self)?))),
        })
    }

    /// [`Tensor::as_indices`], for an axis of `size`.
    pub(super) fn indices_into(&self, size: &Dim) -> Result<Tensor> {
        let indices = self.as_indices();
        indices.dtype()?;
        if let Some((given, size)) = on_host(self).filter(|given| given.len() <= CHECKED_AT_ONCE).zip(size.known())
            && let Some(index) =
                given.scalars().find(|index| !(-i128::from(size)..size.into()).contains(&index.as_int()))
            && std::env::var_os("WEFT_ZERO_BAD_INDICES").is_none_or(|value| value != "1")
        {
            return Err(out_of_bounds(format!(
                "an index is out of range: it is {index}, but it indexes an axis of size {size}"
            )));
        }
        Ok(indices)
    }

    /// What NumPy gives for `self[index]`. Without tensors in the index it is a view, which copies nothing.
    pub fn index(&self, index: &[Index]) -> Tensor {
        Self::attempt(|| Ok(Selection::new(self, index)?.of(self)))
    }

    /// Picks positions of one axis, which is replaced by the axes of `indices`.
    /// A negative index counts from the end, and one out of range is an error.
    pub fn take(&self, axis: isize, indices: &Tensor) -> Tensor {
        by_parts(&[self], &|part| {
            Self::record(&[part[0], &indices.as_indices()], |graph, x| {
                let axis = self.axis(axis)?;
                let indices = graph.in_range(x[0], x[1], axis)?;
                graph.take(x[0], indices, axis)
            })
        })
    }

    /// For each of `indices`, the element at that position of `axis`, in the same place along the others, which broadcast.
    pub fn take_along_axis(&self, indices: &Tensor, axis: isize) -> Tensor {
        by_parts(&[self], &|part| {
            Self::record(&[part[0], &indices.as_indices()], |graph, x| {
                let axis = self.axis(axis)?;
                let [data, indices] = broadcast_but_for(graph, [x[0], x[1]], axis)?;
                let indices = graph.in_range(data, indices, axis)?;
                graph.push(Op::Gather { axis }, &[data, indices])
            })
        })
    }
}

/// Two operands of one rank, with the same sizes along all axes but one.
pub(super) fn broadcast_but_for(graph: &mut Graph, operands: [Value; 2], axis: usize) -> Result<[Value; 2]> {
    let described = graph.described("indexing", &operands);
    if graph.rank(operands[0]) != graph.rank(operands[1]) {
        return Err(Error::invalid(format!("{described}: the indices must have as many axes as the tensor")));
    }
    let mut shapes = operands.map(|x| graph.shape(x).to_vec());
    let lens = shapes.each_mut().map(|shape| std::mem::replace(&mut shape[axis], Dim::ONE));
    let mut shape = graph.broadcast_shape(&shapes[0], &shapes[1]).map_err(|error| error.at(described))?;
    let mut stretched = |side: usize| {
        shape[axis] = lens[side].clone();
        graph.broadcast(operands[side], &shape)
    };
    Ok([stretched(0)?, stretched(1)?])
}
