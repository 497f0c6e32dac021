//! The `linalg` extension.

use tensorweft_graph::{DType, Error};

use super::parameters::{Axes, IsComplete};
use super::{floating, reduced};
use crate::tensor::linalg::{self, MatrixNorm};
use crate::tensor::promotion::{accumulated, float_for, promoted};
use crate::tensor::{Tensor, ty};

declare! {
    Linalg "linalg.";
    /// The triangular factor of each positive definite matrix.
    cholesky(x: Tensor; CholeskyOptions {
        /// Whether to give the upper factor, from the upper triangle.
        upper: bool = false,
    }) -> Floating {
        let x = floating(&x);
        if upper { linalg::adjoint(&linalg::cholesky(&linalg::adjoint(&x))) } else { linalg::cholesky(&x) }
    }
    /// The cross products of the vectors of 3 along `axis`.
    cross(x: Tensor, other: Tensor, axis: isize = -1) -> Same {
        let [x, other] = promoted(x.into(), other.into(), |dtype| dtype)?;
        linalg::cross(&x, &other, axis)
    }
    /// The determinant of each matrix.
    det(x: Tensor) -> Floating { linalg::det(&floating(&x)) }
    /// One diagonal of each matrix, `offset` above the main one.
    diagonal(x: Tensor, offset: i64 = 0) -> Same { x.diagonal(offset) }
    /// The complex eigenvalues of each matrix, in no order, and their vectors as columns.
    eig(x: Tensor) -> Named[eigenvalues, eigenvectors] { linalg::eig(&floating(&x)) }
    /// The eigenvalues of each Hermitian matrix in rising order, and their vectors as columns.
    eigh(x: Tensor) -> Named[eigenvalues, eigenvectors] { linalg::eigh(&floating(&x)) }
    /// The complex eigenvalues of each matrix, in no order.
    eigvals(x: Tensor) -> Any { linalg::eigvals(&floating(&x)) }
    /// The eigenvalues of each Hermitian matrix, in rising order.
    eigvalsh(x: Tensor) -> Any { linalg::eigvalsh(&floating(&x)) }
    /// The inverse of each matrix.
    inv(x: Tensor) -> Floating { linalg::inv(&floating(&x)) }
    /// A norm of each matrix.
    matrix_norm(x: Tensor; MatrixNormOptions {
        keepdims: bool = false,
        /// Frobenius, nuclear, or the one that the vector norm 1, 2 or infinity induces; their negatives take the least.
        ord: MatrixNorm = "fro",
    }) -> Any { reduced(&floating(&x), Some(Axes(vec![-2, -1])), keepdims, &|x, _| linalg::matrix_norm(x, ord)) }
    /// The product of `n` copies of each matrix; if that is negative, of its inverse.
    matrix_power(x: Tensor, n: i64) -> Any { linalg::matrix_power(&if n < 0 { floating(&x) } else { x }, n) }
    /// How many singular values of each matrix count.
    matrix_rank(x: Tensor; RankOptions { rtol: Option<Tensor> }) -> I64 { linalg::matrix_rank(&floating(&x), rtol.as_ref()) }
    /// The products of each element of one vector with each of the other.
    outer(x: Tensor, other: Tensor) -> Same {
        if x.rank()? != 1 || other.rank()? != 1 {
            return Err(Error::invalid(format!("outer of {} and {}: it takes vectors", ty(&x)?, ty(&other)?)));
        }
        let [x, other] = promoted(x.into(), other.into(), |dtype| dtype)?;
        x.unsqueeze(1) * other
    }
    /// The pseudo-inverse of each matrix.
    pinv(x: Tensor; RankOptions { rtol: Option<Tensor> }) -> Floating { linalg::pinv(&floating(&x), rtol.as_ref()) }
    /// For each matrix, `Q` with orthonormal columns and an upper triangular `R`.
    qr(x: Tensor, mode: IsComplete = "reduced") -> Named[Q, R] { linalg::qr(&floating(&x), mode.0) }
    /// The sign of each determinant, and the logarithm of its magnitude.
    slogdet(x: Tensor) -> Named[sign, logabsdet] { linalg::slogdet(&floating(&x)) }
    /// What the matrices take to `right_side`, which is one vector or holds matrices.
    solve(x: Tensor, right_side: Tensor) -> Floating {
        let [x, right_side] = promoted(x.into(), right_side.into(), float_for)?;
        linalg::solve(&x, &right_side)
    }
    /// The singular value decomposition of each matrix, with the values in falling order.
    svd(x: Tensor; SvdOptions {
        /// Whether `U` and `Vh` are square.
        full_matrices: bool = true,
    }) -> Named[U, S, Vh] { linalg::svd(&floating(&x), full_matrices) }
    /// The singular values of each matrix, in falling order.
    svdvals(x: Tensor) -> Any { linalg::svdvals(&floating(&x)) }
    /// The sum of one diagonal of each matrix, `offset` above the main one.
    trace(x: Tensor, offset: i64 = 0; TraceOptions { dtype: Option<DType> }) -> Widened {
        x.diagonal(offset).cast(dtype.unwrap_or(accumulated(x.dtype()?))).sum(&[-1])
    }
    /// A norm over `axis`, or several, or all.
    vector_norm(x: Tensor, axis: Option<Axes>; VectorNormOptions {
        keepdims: bool = false,
        /// The order. 0 counts what is not zero, and the infinities take extremes.
        ord: f64 = 2.0,
    }) -> Any { reduced(&floating(&x), axis, keepdims, &|x, axes| linalg::vector_norm(x, axes, ord)) }
}
