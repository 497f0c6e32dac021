//! Linear algebra over stacks of matrices, which are the last two axes.
//!
//! Factorisations are host ops: the CPU computes them, in f64, whatever the device. They take f32, f64 and complex
//! tensors. A matrix that has no such factorisation gives an error when the result is read.

use tensorweft_graph::{Callee, DType, Error, Factorisation, Result, Vectors};

use super::products::mismatch;
use super::record::record_stored;
use super::{Size, Tensor, failed, ty};

fn factorised<const N: usize>(method: Factorisation, operands: &[&Tensor]) -> [Tensor; N] {
    let is_complex = operands[0].is_complex();
    match record_stored(operands, |graph, operands| graph.push_call(Callee::Factorise { method, is_complex }, operands))
    {
        Ok(results) => std::array::from_fn(|position| match method.gives_complex(position, is_complex) {
            true => results[position].view_as_complex(),
            false => results[position].clone(),
        }),
        Err(error) => std::array::from_fn(|_| failed(error.clone())),
    }
}

/// The conjugate transpose.
pub fn adjoint(x: &Tensor) -> Tensor {
    x.transpose().conj()
}

/// The lower triangular `l` with `l lʰ = x`, for a positive definite `x`.
pub fn cholesky(x: &Tensor) -> Tensor {
    let [lower] = factorised(Factorisation::Cholesky, &[x]);
    lower
}

/// The `x` with `a x = b`. A `b` of one axis is a vector, and otherwise the stacks broadcast.
pub fn solve(a: &Tensor, b: &Tensor) -> Tensor {
    Tensor::attempt(|| {
        if b.rank()? == 1 {
            return Ok(solve(a, &b.unsqueeze(1)).squeeze(-1));
        }
        if a.rank()? < 2 || b.rank()? < 2 || a.dtype()? != b.dtype()? {
            return Err(mismatch("solve", a, b, "it takes matrices of one dtype")?);
        }
        let [mut a_stack, mut b_stack] = [ty(a)?.shape, ty(b)?.shape];
        let matrices = [a_stack.split_off(a_stack.len() - 2), b_stack.split_off(b_stack.len() - 2)];
        let Ok(stack) = tensorweft_graph::Graph::new().broadcast_shape(&a_stack, &b_stack) else {
            return Err(mismatch("solve", a, b, "the stacks do not broadcast")?);
        };
        let [a_shape, b_shape] = matrices.map(|matrix| Vec::from_iter(stack.iter().cloned().chain(matrix).map(Size)));
        let [solution] = factorised(Factorisation::Solve, &[&a.expand(&a_shape), &b.expand(&b_shape)]);
        Ok(solution)
    })
}

fn identity_like(x: &Tensor) -> Result<Tensor> {
    if x.rank()? < 2 || (x.size(-1)? - x.size(-2)?).known().is_some_and(|difference| difference != 0) {
        return Err(Error::misused(tensorweft_graph::Misuse::Matrix, format!("{} holds no square matrices", ty(x)?)));
    }
    Ok(Tensor::eye(x.size(-1)?, x.size(-1)?, 0, x.dtype()?).expand(&x.sizes()?).placed_like(x))
}

/// The inverse.
pub fn inv(x: &Tensor) -> Tensor {
    Tensor::attempt(|| Ok(solve(x, &identity_like(x)?)))
}

/// The determinant.
pub fn det(x: &Tensor) -> Tensor {
    let [determinant] = factorised(Factorisation::Determinant, &[x]);
    determinant
}

/// The determinant's sign, and the logarithm of its magnitude.
pub fn slogdet(x: &Tensor) -> [Tensor; 2] {
    let [_, sign, logarithm] = factorised(Factorisation::Determinant, &[x]);
    [sign, logarithm]
}

/// `q` with orthonormal columns and an upper triangular `r`. If they are `complete`, `q` is square.
pub fn qr(x: &Tensor, complete: bool) -> [Tensor; 2] {
    factorised(Factorisation::Qr { complete }, &[x])
}

/// `u`, the singular values in falling order, and `vʰ`. If they are `full`, both matrices are square.
pub fn svd(x: &Tensor, full: bool) -> [Tensor; 3] {
    let [values, left, right] = factorised(Factorisation::Svd(if full { Vectors::Full } else { Vectors::Thin }), &[x]);
    [left, values, right]
}

/// The singular values, in falling order.
pub fn svdvals(x: &Tensor) -> Tensor {
    let [values] = factorised(Factorisation::Svd(Vectors::None), &[x]);
    values
}

/// Of a Hermitian matrix, by its lower triangle: the eigenvalues in rising order, and their vectors as columns.
pub fn eigh(x: &Tensor) -> [Tensor; 2] {
    factorised(Factorisation::Eigh { vectors: true }, &[x])
}

/// The eigenvalues of [`eigh`].
pub fn eigvalsh(x: &Tensor) -> Tensor {
    let [values] = factorised(Factorisation::Eigh { vectors: false }, &[x]);
    values
}

/// Of any square matrix: the complex eigenvalues, in no order, and their vectors as columns.
pub fn eig(x: &Tensor) -> [Tensor; 2] {
    factorised(Factorisation::Eig { vectors: true }, &[x])
}

/// The eigenvalues of [`eig`].
pub fn eigvals(x: &Tensor) -> Tensor {
    let [values] = factorised(Factorisation::Eig { vectors: false }, &[x]);
    values
}

/// Which singular `values` of `x` count: those over `rtol` of the greatest, or by default over its rounding error.
fn significant(x: &Tensor, values: &Tensor, rtol: Option<&Tensor>) -> Result<Tensor> {
    let dtype = values.dtype()?;
    let epsilon = if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let longer = x.size(-1)?.value()?.max(x.size(-2)?.value()?);
    // A number takes the dtype of `x`, which may be complex.
    let rtol = rtol.map_or_else(|| Tensor::filled(epsilon * longer as f64, dtype, &[]), |rtol| rtol.real().cast(dtype));
    Ok(values.greater((values.max(&[-1]) * rtol).unsqueeze(-1)))
}

/// The i64 number of singular values over `rtol` of the greatest. By default, that is its rounding error.
pub fn matrix_rank(x: &Tensor, rtol: Option<&Tensor>) -> Tensor {
    Tensor::attempt(|| Ok(significant(x, &svdvals(x), rtol)?.count_nonzero(&[-1])))
}

/// The pseudo-inverse, which takes singular values for zero as [`matrix_rank`] does.
pub fn pinv(x: &Tensor, rtol: Option<&Tensor>) -> Tensor {
    let [left, values, right] = svd(x, false);
    Tensor::attempt(|| {
        let reciprocals = significant(x, &values, rtol)?.select(&(1.0 / &values), 0).cast(x.dtype()?);
        Ok((adjoint(&right) * reciprocals.unsqueeze(-2)).matmul(&adjoint(&left)))
    })
}

/// The product of `exponent` copies; if that is negative, of the inverse.
pub fn matrix_power(x: &Tensor, exponent: i64) -> Tensor {
    Tensor::attempt(|| {
        let identity = identity_like(x)?;
        let mut square = if exponent < 0 { inv(x) } else { x.clone() };
        let mut power: Option<Tensor> = None;
        let mut bits = exponent.unsigned_abs();
        while bits > 0 {
            if bits % 2 == 1 {
                power = Some(power.map_or_else(|| square.clone(), |power| power.matmul(&square)));
            }
            square = square.matmul(&square);
            bits /= 2;
        }
        Ok(power.unwrap_or(identity))
    })
}

/// The cross products of the vectors of 3 along `axis`.
pub fn cross(a: &Tensor, b: &Tensor, axis: isize) -> Tensor {
    Tensor::attempt(|| {
        if [a.size(axis)?.known(), b.size(axis)?.known()] != [Some(3); 2] {
            return Err(mismatch("cross", a, b, &format!("axis {axis} must have size 3"))?);
        }
        let from_end = a.axis(axis)? as isize - a.rank()? as isize;
        let [left, right] = [a, b].map(|x| x.move_axes(&[axis], &[-1]));
        let products = left.roll(-1, -1) * right.roll(1, -1) - left.roll(1, -1) * right.roll(-1, -1);
        Ok(products.move_axes(&[-1], &[from_end]))
    })
}

/// The `order`-norm over `axes`, which are removed. Order 0 counts what is not zero, and the infinities are extremes.
pub fn vector_norm(x: &Tensor, axes: &[isize], order: f64) -> Tensor {
    Tensor::attempt(|| {
        let dtype = x.dtype()?.real();
        let wide = x.cast(x.dtype()?.accumulator());
        let norm = match order {
            0.0 => wide.count_nonzero(axes),
            1.0 => wide.abs().sum(axes),
            2.0 => wide.squared_magnitude().sum(axes).sqrt(),
            f64::INFINITY => wide.abs().max(axes).maximum(0),
            f64::NEG_INFINITY => wide.abs().min(axes),
            _ => wide.abs().pow(order).sum(axes).pow(order.recip()),
        };
        Ok(norm.cast(dtype))
    })
}

/// Which norm [`matrix_norm`] takes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// The root of the sum of squares.
    Frobenius,
    /// The sum of the singular values.
    Nuclear,
    /// 1, 2 or infinity for the greatest column sum, singular value or row sum; their negatives for the least.
    Induced(f64),
}

/// A norm of each matrix.
pub fn matrix_norm(x: &Tensor, norm: MatrixNorm) -> Tensor {
    let order = match norm {
        MatrixNorm::Frobenius => return vector_norm(x, &[-2, -1], 2.0),
        MatrixNorm::Nuclear => return svdvals(x).sum(&[-1]),
        MatrixNorm::Induced(order) => order,
    };
    let sizes = match order.abs() {
        1.0 => vector_norm(x, &[-2], 1.0),
        2.0 => svdvals(x),
        f64::INFINITY => vector_norm(x, &[-1], 1.0),
        _ => failed(
            Error::invalid(format!("a matrix has no norm of order {order}"))
                .with_help("give 1, 2, infinity or the negative of one"),
        ),
    };
    vector_norm(&sizes, &[-1], f64::INFINITY.copysign(order))
}
