//! Elementwise ops, movement and reductions. Operands broadcast as in NumPy, and a negative axis counts from the end.

use std::ops::{Bound, RangeBounds};

use tensorweft_graph::{DType, Dim, Error, Graph, List, MapOp, ReduceOp, Result, Value, dims};

use super::size::keeping_symbols;
use super::{Operand, Size, Tensor, dims_of};

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Tensor {
            Self::map(MapOp::$op, &[self])
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, other: impl Into<Operand>) -> Tensor {
            Self::map(MapOp::$op, &[self, &other.into().beside(self)])
        }
    )*};
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, axes: &[isize]) -> Tensor {
            self.apply(|graph, x| {
                let axes = axes.iter().map(|&axis| graph.axis(x, axis as i64)).collect::<Result<Vec<_>>>()?;
                let folded = graph.reduce(ReduceOp::$op, x, &axes)?;
                graph.squeeze(folded, &axes)
            })
        }
    )*};
}

impl Tensor {
    pub(super) fn map(op: MapOp, operands: &[&Tensor]) -> Tensor {
        Self::record(operands, |graph, operands| graph.map(op, operands))
    }

    pub(super) fn apply(&self, build: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Tensor {
        Self::record(&[self], |graph, operands| build(graph, operands[0]))
    }

    pub(super) fn along(&self, axis: isize, build: impl FnOnce(&mut Graph, Value, usize) -> Result<Value>) -> Tensor {
        self.apply(|graph, x| graph.axis(x, axis as i64).and_then(|axis| build(graph, x, axis)))
    }

    unary! {
        /// The absolute value.
        abs => Abs,
        /// The next whole number down.
        floor => Floor,
        /// The next whole number up.
        ceil => Ceil,
        /// The nearest whole number; halves go to the even one.
        round => Round,
        /// The square root.
        sqrt => Sqrt,
        /// `eˣ`.
        exp => Exp,
        /// The natural logarithm.
        log => Log,
        /// The sine.
        sin => Sin,
        /// The cosine.
        cos => Cos,
        /// The hyperbolic tangent.
        tanh => Tanh,
        /// The error function.
        erf => Erf,
        /// `1 / (1 + e⁻ˣ)`.
        sigmoid => Sigmoid,
        /// GELU in its exact form, with `erf`.
        gelu => Gelu,
        /// True where an element is NaN.
        is_nan => IsNan,
    }

    binary! {
        /// Each element to a power.
        pow => Pow,
        /// The lesser of each pair; NaN wins.
        minimum => Min,
        /// The greater of each pair; NaN wins.
        maximum => Max,
        /// True where the elements are equal.
        equal => Equal,
        /// True where this tensor's element is the lesser.
        less => Less,
    }

    /// True where this tensor's element is the greater.
    pub fn greater(&self, other: impl Into<Operand>) -> Tensor {
        Self::map(MapOp::Less, &[&other.into().beside(self), self])
    }

    /// `max(x, 0)`.
    pub fn relu(&self) -> Tensor {
        self.maximum(0)
    }

    /// `yes` where this bool tensor is true, and `no` elsewhere.
    pub fn select(&self, yes: &Tensor, no: impl Into<Operand>) -> Tensor {
        Self::map(MapOp::Select, &[self, yes, &no.into().beside(yes)])
    }

    /// The elements as `dtype`. Floats become integers by dropping their fraction and saturating; integers wrap.
    pub fn cast(&self, dtype: DType) -> Tensor {
        self.apply(|graph, x| graph.cast(x, dtype))
    }

    /// The same elements, in row-major order, under another shape.
    pub fn reshape(&self, shape: &[usize]) -> Tensor {
        self.apply(|graph, x| {
            let wanted = keeping_symbols(graph.shape(x), dims(shape));
            graph.reshape(x, &wanted)
        })
    }

    /// [`Tensor::reshape`] to sizes that may be symbols. One may be -1, for what is left.
    pub fn view(&self, shape: &[Size]) -> Tensor {
        self.apply(|graph, x| {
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
        self.apply(|graph, x| graph.broadcast(x, &dims_of(shape)))
    }

    /// `len` positions of one axis from `start` on. Both may be symbols.
    pub fn narrow(&self, axis: isize, start: impl Into<Size>, len: impl Into<Size>) -> Tensor {
        let (start, len) = (start.into().0, len.into().0);
        self.along(axis, |graph, x, axis| match graph.assume_at_most(&Dim::ZERO, &len) {
            true => graph.slice(x, axis, start, 1, len),
            false => Err(Error::invalid(format!("a slice cannot have {len} positions"))),
        })
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permute(&self, order: &[usize]) -> Tensor {
        self.apply(|graph, x| graph.permute(x, order))
    }

    /// Swaps the last two axes.
    pub fn transpose(&self) -> Tensor {
        self.apply(Graph::transpose)
    }

    /// Repeats axes of size 1, and adds leading axes, to reach `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Tensor {
        self.apply(|graph, x| graph.broadcast(x, &dims(shape)))
    }

    /// Inserts an axis of size 1, which becomes `axis` of the result.
    pub fn unsqueeze(&self, axis: isize) -> Tensor {
        self.apply(|graph, x| {
            let leading = graph.unsqueeze(x, 0)?;
            graph.axis(leading, axis as i64).and_then(|axis| graph.unsqueeze(x, axis))
        })
    }

    /// Removes an axis of size 1.
    pub fn squeeze(&self, axis: isize) -> Tensor {
        self.along(axis, |graph, x, axis| graph.squeeze(x, &[axis]))
    }

    /// The positions `range` of one axis.
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Tensor {
        self.along(axis, |graph, x, axis| {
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

    /// Joins `parts` along an existing axis.
    pub fn concat(parts: &[&Tensor], axis: isize) -> Tensor {
        Self::record(parts, |graph, parts| {
            let first = parts.first().ok_or_else(|| Error::invalid("concat needs at least one tensor"))?;
            graph.axis(*first, axis as i64).and_then(|axis| graph.concat(parts, axis))
        })
    }

    /// Picks positions of one axis, which is replaced by the axes of `indices` (i32 or i64).
    /// A negative index counts from the end, and one out of range is an error.
    pub fn take(&self, axis: isize, indices: &Tensor) -> Tensor {
        Self::record(&[self, indices], |graph, x| {
            let axis = graph.axis(x[0], axis as i64)?;
            let indices = graph.in_range(x[0], x[1], axis)?;
            graph.take(x[0], indices, axis)
        })
    }

    reductions! {
        /// The sum over `axes`, which are removed.
        sum => Sum,
        /// The mean over `axes`, which are removed.
        mean => Mean,
        /// The least element over `axes`, which are removed.
        min => Min,
        /// The greatest element over `axes`, which are removed.
        max => Max,
    }

    /// The i64 position of the first greatest element along `axis`, which is removed.
    pub fn argmax(&self, axis: isize) -> Tensor {
        self.along(axis, |graph, x, axis| {
            let position = graph.arg_extreme(ReduceOp::Max, x, axis, false)?;
            graph.squeeze(position, &[axis])
        })
    }

    /// The running sum along `axis`.
    pub fn cumsum(&self, axis: isize) -> Tensor {
        self.along(axis, |graph, x, axis| graph.scan(ReduceOp::Sum, x, axis))
    }
}
