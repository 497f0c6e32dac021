//! Ops that rearrange elements. A negative axis counts from the end.

use std::ops::{Bound, RangeBounds};

use tensorweft_graph::{Dim, Error, Graph, List, Result, dims};
use tensorweft_ops::{self as ops, Border};

use super::complex::by_parts;
use super::size::keeping_symbols;
use super::{Operand, Size, Tensor, dims_of, ty};

/// What [`Tensor::pad`] puts before `a b c`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PadMode {
    /// This number.
    Constant(Operand),
    /// `a a`.
    Edge,
    /// `c b`.
    Reflect,
    /// `b a`.
    Symmetric,
    /// `b c`.
    Wrap,
}

impl Tensor {
    /// Resolves axes, none of which may come twice.
    pub(super) fn axes(&self, axes: &[isize]) -> Result<Vec<usize>> {
        let resolved = axes.iter().map(|&axis| self.axis(axis)).collect::<Result<Vec<_>>>()?;
        match (1..resolved.len()).any(|later| resolved[..later].contains(&resolved[later])) {
            true => Err(Error::invalid(format!("the axes {axes:?} of {} repeat", ty(self)?))),
            false => Ok(resolved),
        }
    }

    pub(super) fn all_axes(&self) -> Vec<isize> {
        (0..self.rank().unwrap_or(0) as isize).collect()
    }

    /// The same elements, in row-major order, under another shape.
    pub fn reshape(&self, shape: &[usize]) -> Tensor {
        self.apply_linear(&|graph, x| {
            let wanted = keeping_symbols(graph.shape(x), dims(shape));
            graph.reshape(x, &wanted)
        })
    }

    /// [`Tensor::reshape`] to sizes that may be symbols. One may be -1, for what is left.
    pub fn view(&self, shape: &[Size]) -> Tensor {
        self.apply_linear(&|graph, x| {
            let mut wanted = dims_of(shape);
            let is_open = |dim: &Dim| dim.known().is_some_and(|size| size < 0);
            if let Some(axis) = wanted.iter().position(is_open) {
                let refusal = || {
                    Error::invalid(format!("shape {} cannot become {}", List(graph.shape(x)), List(shape)))
                        .with_help("keep the number of elements, and give no negative size but one -1")
                };
                if wanted[axis] != -1 || wanted[axis + 1..].iter().any(is_open) {
                    return Err(refusal());
                }
                let given = -&wanted.iter().product::<Dim>();
                let count = graph.ty(x).count();
                let is_known = count.known().is_some() && given.known().is_some();
                wanted[axis] = match count.div_exact(&given) {
                    None if is_known => return Err(refusal()),
                    quotient => quotient.unwrap_or_else(|| count.div_floor(&given)),
                };
            } else {
                wanted = keeping_symbols(graph.shape(x), wanted);
            }
            graph.reshape(x, &wanted)
        })
    }

    /// [`Tensor::broadcast_to`] sizes that may be symbols.
    pub fn expand(&self, shape: &[Size]) -> Tensor {
        self.apply_linear(&|graph, x| graph.broadcast(x, &dims_of(shape)))
    }

    /// `len` positions of one axis from `start` on. Both may be symbols.
    pub fn narrow(&self, axis: isize, start: impl Into<Size>, len: impl Into<Size>) -> Tensor {
        let (start, len) = (start.into().0, len.into().0);
        self.along_linear(axis, &|graph, x, axis| match graph.assume_at_most(&Dim::ZERO, &len) {
            true => graph.slice(x, axis, start.clone(), 1, len.clone()),
            false => Err(Error::invalid(format!("a slice cannot have {len} positions"))),
        })
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permute(&self, order: &[usize]) -> Tensor {
        self.apply_linear(&|graph, x| graph.permute(x, order))
    }

    /// Swaps the last two axes.
    pub fn transpose(&self) -> Tensor {
        self.apply_linear(&Graph::transpose)
    }

    /// Repeats axes of size 1, and adds leading axes, to reach `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Tensor {
        self.apply_linear(&|graph, x| graph.broadcast(x, &dims(shape)))
    }

    /// Inserts an axis of size 1, which becomes `axis` of the result.
    pub fn unsqueeze(&self, axis: isize) -> Tensor {
        self.apply_linear(&|graph, x| {
            let leading = graph.unsqueeze(x, 0)?;
            graph.axis(leading, axis as i64).and_then(|axis| graph.unsqueeze(x, axis))
        })
    }

    /// Removes an axis of size 1.
    pub fn squeeze(&self, axis: isize) -> Tensor {
        self.squeeze_axes(&[axis])
    }

    /// Removes several such axes.
    pub fn squeeze_axes(&self, axes: &[isize]) -> Tensor {
        self.apply_linear(&|graph, x| {
            let axes = self.axes(axes)?;
            match axes.iter().find(|&&axis| graph.shape(x)[axis].known().is_some_and(|size| size != 1)) {
                Some(axis) => Err(Error::invalid(format!("axis {axis} of {} does not have size 1", ty(self)?))),
                None => graph.squeeze(x, &axes),
            }
        })
    }

    /// The positions `range` of one axis.
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Tensor {
        self.along_linear(axis, &|graph, x, axis| {
            let start = match range.start_bound() {
                Bound::Included(&start) => start.into(),
                Bound::Excluded(&start) => Dim::from(start) + 1,
                Bound::Unbounded => Dim::ZERO,
            };
            let end = match range.end_bound() {
                Bound::Included(&end) => Dim::from(end) + 1,
                Bound::Excluded(&end) => end.into(),
                Bound::Unbounded => graph.shape(x)[axis].clone(),
            };
            graph.slice(x, axis, start.clone(), 1, end - start)
        })
    }

    /// All elements as a vector, in row-major order.
    pub fn flatten(&self) -> Tensor {
        self.apply_linear(&|graph, x| graph.reshape(x, &[graph.ty(x).count()]))
    }

    /// Moves the axes `from` to the positions `to`, and keeps the order of the others.
    pub fn move_axes(&self, from: &[isize], to: &[isize]) -> Tensor {
        Self::attempt(|| {
            if from.len() != to.len() {
                return Err(Error::invalid(format!("the axes {from:?} cannot move to the positions {to:?}"))
                    .with_help("give one for each"));
            }
            let from = self.axes(from)?;
            let to = self.axes(to)?;
            let mut others = (0..self.rank()?).filter(|axis| !from.contains(axis));
            let source =
                |position| to.iter().position(|&to| to == position).map(|moved| from[moved]).or_else(|| others.next());
            Ok(self.permute(&Vec::from_iter((0..self.rank()?).filter_map(source))))
        })
    }

    /// Reverses `axes`.
    pub fn flip(&self, axes: &[isize]) -> Tensor {
        self.apply_linear(&|graph, x| self.axes(axes)?.into_iter().try_fold(x, |x, axis| graph.flip(x, axis)))
    }

    /// Moves each element `shift` places along `axis`. Those that pass the end come in at the start.
    pub fn roll(&self, shift: i64, axis: isize) -> Tensor {
        Self::attempt(|| {
            let len = self.size(axis)?.value()?;
            Ok(match shift.checked_rem_euclid(len as i64).unwrap_or(0) as usize {
                0 => self.clone(),
                shift => Self::concat(&[&self.slice(axis, len - shift..), &self.slice(axis, ..len - shift)], axis),
            })
        })
    }

    /// Joins `parts` along an existing axis.
    pub fn concat(parts: &[&Tensor], axis: isize) -> Tensor {
        by_parts(parts, &|parts| {
            Self::record(parts, |graph, parts| {
                let first = parts.first().ok_or_else(|| Error::invalid("concat needs at least one tensor"))?;
                graph.axis(*first, axis as i64).and_then(|axis| graph.concat(parts, axis))
            })
        })
    }

    /// Joins `entries` along a new axis.
    pub fn stack(entries: &[&Tensor], axis: isize) -> Tensor {
        let parts: Vec<Tensor> = entries.iter().map(|entry| entry.unsqueeze(axis)).collect();
        Self::concat(&Vec::from_iter(&parts), axis)
    }

    /// The entries along `axis`, which they lack.
    ///
    /// # Errors
    /// If it has no such axis.
    pub fn unstack(&self, axis: isize) -> Result<Vec<Tensor>> {
        let entry = |position| self.along_linear(axis, &|graph, x, axis| graph.entry(x, axis, position));
        Ok((0..self.size(axis)?.value()?).map(entry).collect())
    }

    /// Repeats the whole tensor, as often along each of the last axes as `times` says. Further ones add leading axes.
    pub fn tile(&self, times: &[Size]) -> Tensor {
        self.apply_linear(&|graph, mut x| {
            while graph.rank(x) < times.len() {
                x = graph.unsqueeze(x, 0)?;
            }
            (graph.rank(x) - times.len()..)
                .zip(times)
                .try_fold(x, |x, (axis, times)| ops::tile(graph, x, axis, &times.0))
        })
    }

    /// Repeats each element `times` along `axis`.
    pub fn repeat(&self, times: impl Into<Size>, axis: isize) -> Tensor {
        let times = times.into().0;
        self.along_linear(axis, &|graph, x, axis| ops::repeat_interleave(graph, x, axis, &times))
    }

    /// Extends each of the last axes by as many elements, before and after, as `widths` says.
    pub fn pad(&self, widths: &[[Size; 2]], mode: PadMode) -> Tensor {
        let (fill, border) = match mode {
            PadMode::Constant(fill) => (fill, None),
            PadMode::Edge => (0.into(), Some(Border::Edge)),
            PadMode::Reflect => (0.into(), Some(Border::Reflect)),
            PadMode::Symmetric => (0.into(), Some(Border::Symmetric)),
            PadMode::Wrap => (0.into(), Some(Border::Wrap)),
        };
        by_parts(&[self, &fill.beside(self)], &|operands| {
            Self::record(operands, |graph, operands| {
                if graph.ty(operands[1]).count() != 1 {
                    let given = graph.ty(operands[1]);
                    return Err(Error::invalid(format!("a border holds one number, and is given {given}"))
                        .with_help("pad each side in a call of its own"));
                }
                let mut x = operands[0];
                let is_negative = widths.iter().flatten().any(|width| !graph.assume_at_most(&Dim::ZERO, &width.0));
                let Some(first) = graph.rank(x).checked_sub(widths.len()).filter(|_| !is_negative) else {
                    return Err(Error::invalid(format!("{} cannot be padded by {widths:?}", ty(self)?))
                        .with_help("give a pair for each axis, and no negative width"));
                };
                for (axis, [Size(before), Size(after)]) in (first..).zip(widths) {
                    x = match border {
                        _ if *before == 0 && *after == 0 => x,
                        None => graph.pad(x, axis, before.clone(), after.clone(), operands[1])?,
                        Some(border) => ops::pad_from_inside(graph, x, axis, [before, after], border)?,
                    };
                }
                Ok(x)
            })
        })
    }

    /// Each matrix with zeros above a `diagonal`, which counts upward from the main one.
    pub fn tril(&self, diagonal: i64) -> Tensor {
        Self::attempt(|| {
            Ok(Self::diagonal_numbers(self.size(-2)?, self.size(-1)?).less_equal(diagonal).select(self, 0))
        })
    }

    /// Each matrix with zeros below a `diagonal`.
    pub fn triu(&self, diagonal: i64) -> Tensor {
        Self::attempt(|| {
            Ok(Self::diagonal_numbers(self.size(-2)?, self.size(-1)?).greater_equal(diagonal).select(self, 0))
        })
    }

    /// One diagonal of each matrix, `offset` above the main one.
    pub fn diagonal(&self, offset: i64) -> Tensor {
        self.apply_linear(&|graph, x| {
            let rows = self.size(-2)?.value()? as i64;
            let columns = self.size(-1)?.value()? as i64;
            let len = rows.saturating_add(offset.min(0)).min(columns - offset.max(0)).max(0);
            let start = if len == 0 { 0 } else { offset.max(0) - offset.min(0) * columns };
            let (batch, matrix) = graph.shape(x).split_at(graph.rank(x) - 2);
            let flat = graph.reshape(x, &[batch, &[matrix.iter().product()]].concat())?;
            graph.slice(flat, graph.rank(flat) - 1, start.into(), columns + 1, len.into())
        })
    }
}
