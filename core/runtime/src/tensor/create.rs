//! Tensors that are made from numbers and sizes. None takes memory until it is computed.

use tensorweft_graph::{Array, DType, Element, Op, dims};

use super::{Operand, Size, Tensor, device_of, failed};

impl Tensor {
    /// A tensor whose every element is `value`.
    pub fn full<T: Element>(value: T, shape: &[usize]) -> Self {
        let number = Array::from_vec(vec![value], &[]).map(|array| Operand::from(array.get(0)).or_of(T::DTYPE));
        number.unwrap_or_else(failed).apply(|graph, x| graph.broadcast(x, &dims(shape)))
    }

    /// [`Tensor::full`] of any dtype, and of sizes that may be symbols.
    pub fn filled(value: impl Into<Operand>, dtype: DType, shape: &[Size]) -> Self {
        value.into().or_of(dtype).cast(dtype).expand(shape)
    }

    /// A tensor of this one's dtype, shape and device, whose every element is `value`.
    pub fn full_like(&self, value: impl Into<Operand>) -> Self {
        Self::attempt(|| Ok(Self::filled(value, self.dtype()?, &self.sizes()?).placed_like(self)))
    }

    /// This tensor, which has just been recorded, to be computed on the device of `other`.
    pub(super) fn placed_like(self, other: &Tensor) -> Self {
        match device_of(other) {
            Some(device) if device_of(&self).is_none() => self.identity().changed(|inner| inner.device = Some(device)),
            _ => self,
        }
    }

    /// The i64 vector `0, 1, …, len - 1`.
    pub fn arange(len: usize) -> Self {
        Self::iota(len)
    }

    /// [`Tensor::arange`] of a length that may be a symbol.
    pub fn iota(len: impl Into<Size>) -> Self {
        Self::record(&[], |graph, _| graph.push(Op::Iota(len.into().0), &[]))
    }

    /// `count` numbers in equal steps from `start` to `stop`, which is left out unless it is the `endpoint`.
    pub fn linspace(start: f64, stop: f64, count: usize, endpoint: bool, dtype: DType) -> Self {
        let steps = (count - usize::from(endpoint && count > 0)).max(1) as f64;
        let step = if (stop - start).is_finite() { (stop - start) / steps } else { stop / steps - start / steps };
        let at = |position: usize| match position {
            0 => start,
            _ if endpoint && position + 1 == count => stop,
            _ => start + position as f64 * step,
        };
        Self::tabulated(count, dtype, &|position| if dtype.is_integer() { at(position).floor() } else { at(position) })
    }

    /// A vector that the host works out in f64, which many GPUs lack.
    pub(super) fn tabulated(len: usize, dtype: DType, element: &dyn Fn(usize) -> f64) -> Self {
        Self::attempt(|| {
            tensorweft_graph::ensure_room(tensorweft_graph::element_count(&[len])? * dtype.size())?;
            Ok(match dtype {
                DType::F32 => Self::from_vec((0..len).map(|at| element(at) as f32).collect(), &[len])?,
                DType::F64 => Self::from_vec((0..len).map(element).collect(), &[len])?,
                _ => Self::from_scalars((0..len).map(element), dtype.real(), &[len])?.cast(dtype),
            })
        })
    }

    /// A matrix with ones on a `diagonal`, which counts upward from the main one.
    pub fn eye(rows: impl Into<Size>, columns: impl Into<Size>, diagonal: i64, dtype: DType) -> Self {
        Self::diagonal_numbers(rows.into(), columns.into()).equal(diagonal).cast(dtype)
    }

    /// Each element's column less its row.
    pub(super) fn diagonal_numbers(rows: Size, columns: Size) -> Self {
        Self::iota(columns) - Self::iota(rows).unsqueeze(1)
    }

    /// A new last axis of `classes`, with a one where these integers say, and zeros elsewhere. A negative one gives a row
    /// of zeros, as does one that is too great.
    pub fn one_hot(&self, classes: impl Into<Size>, dtype: DType) -> Self {
        self.as_indices().unsqueeze(-1).equal(Self::iota(classes)).cast(dtype)
    }

    /// For each of some vectors, its elements along one axis of their grid.
    pub fn meshgrid(vectors: &[&Tensor]) -> Vec<Self> {
        let along = |(axis, vector): (usize, &&Tensor)| {
            let shape = vectors.iter().map(|vector| vector.flatten().size(0)).collect::<Result<Vec<_>, _>>()?;
            let lined_up: Vec<Size> =
                (0..shape.len()).map(|other| if other == axis { shape[axis].clone() } else { 1.into() }).collect();
            Ok(vector.view(&lined_up).expand(&shape))
        };
        vectors.iter().enumerate().map(|each| Self::attempt(|| along(each))).collect()
    }
}
