//! Sums of products.

use tensorweft_graph::{Dim, Error, Result};
use tensorweft_ops as ops;

use super::complex::multilinear;
use super::{Size, Tensor, ty};

impl Tensor {
    /// The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast.
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        multilinear(&[self, other], &|x| Self::record_as(("matmul", &[]), x, &|graph, x| graph.matmul(x[0], x[1])))
    }

    /// NumPy's `einsum`, such as `"bij,bjk->bik"`.
    pub fn einsum(equation: &str, operands: &[&Tensor]) -> Tensor {
        multilinear(operands, &|operands| {
            Self::record(operands, |graph, operands| ops::einsum(graph, equation, operands))
        })
    }

    /// Sums products over pairs of `axes` and `other_axes`. The result has the other axes of this tensor, then of that.
    pub fn tensordot(&self, other: &Tensor, axes: &[isize], other_axes: &[isize]) -> Tensor {
        Self::attempt(|| {
            let sizes = |x: &Tensor, axes: &[isize]| axes.iter().map(|&axis| x.size(axis)).collect::<Result<Vec<_>>>();
            let differ = |(a, b): (&Size, Size)| (a - b).known().is_some_and(|difference| difference != 0);
            if axes.len() != other_axes.len() || sizes(self, axes)?.iter().zip(sizes(other, other_axes)?).any(differ) {
                return Err(mismatch(
                    "tensordot",
                    self,
                    other,
                    &format!("the axes {axes:?} and {other_axes:?} differ"),
                )?);
            }
            let firsts: Vec<isize> = (0..axes.len() as isize).collect();
            let mut shape = Vec::new();
            let mut matrix = |x: &Tensor, axes: &[isize]| -> Result<Tensor> {
                let moved = x.move_axes(axes, &firsts);
                let kept = moved.sizes()?.split_off(axes.len());
                let count = Size(kept.iter().map(|size| &size.0).product::<Dim>());
                shape.extend(kept);
                Ok(moved.view(&[x.count_over(axes)?, count]))
            };
            let product = matrix(self, axes)?.transpose().matmul(&matrix(other, other_axes)?);
            Ok(product.view(&shape))
        })
    }

    /// The dot products of the vectors along `axis`, which is removed. This tensor is conjugated.
    pub fn vecdot(&self, other: &Tensor, axis: isize) -> Tensor {
        Self::attempt(|| {
            let [a, b] = [self, other].map(|x| x.move_axes(&[axis], &[-1]));
            if (a.size(-1)? - b.size(-1)?).known().is_some_and(|difference| difference != 0) {
                return Err(mismatch("vecdot", self, other, &format!("their sizes along axis {axis} differ"))?);
            }
            let wide = self.dtype()?.accumulator();
            Ok((a.conj().cast(wide) * b.cast(other.dtype()?.accumulator())).sum(&[-1]).cast(self.dtype()?))
        })
    }
}

pub(super) fn mismatch(op: &str, a: &Tensor, b: &Tensor, reason: &str) -> Result<Error> {
    Ok(Error::invalid(format!("{op} of {} and {}: {reason}", ty(a)?, ty(b)?)))
}
