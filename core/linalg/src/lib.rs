//! Factorises one matrix on the host, with `faer`, in f64 and on one thread.
//!
//! This crate knows nothing of graphs or devices. It is internal: its API is outside the compatibility promise.

use faer::linalg::solvers::Solve;
use faer::traits::ComplexField;
use faer::{Mat, MatRef, Side, c64};
use tensorweft_graph::{Factorisation, Vectors};

/// Row-major, with the two parts of a complex element side by side.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub elements: &'a [f64],
    pub rows: usize,
    pub columns: usize,
}

/// Appends to each of `results`, in the same layout; or says why the matrix has no such factorisation. The operands are
/// finite.
pub fn factorise(
    method: Factorisation,
    is_complex: bool,
    operands: &[Matrix],
    results: &mut [Vec<f64>],
) -> Result<(), &'static str> {
    if is_complex {
        factorise_as::<c64>(method, operands, results)
    } else {
        factorise_as::<f64>(method, operands, results)
    }
}

const NO_CONVERGENCE: &str = "the iteration did not converge";

trait Number: ComplexField<Real = f64, Canonical = Self> + Copy {
    const PARTS: usize;
    fn from_parts(parts: &[f64]) -> Self;
    fn widened(self) -> c64;
}

impl Number for f64 {
    const PARTS: usize = 1;
    fn from_parts(parts: &[f64]) -> Self {
        parts[0]
    }
    fn widened(self) -> c64 {
        self.into()
    }
}

impl Number for c64 {
    const PARTS: usize = 2;
    fn from_parts(parts: &[f64]) -> Self {
        Self::new(parts[0], parts[1])
    }
    fn widened(self) -> c64 {
        self
    }
}

fn read<T: Number>(matrix: &Matrix, scale: f64) -> Mat<T> {
    Mat::from_fn(matrix.rows, matrix.columns, |row, column| {
        let first = (row * matrix.columns + column) * T::PARTS;
        T::from_parts(&[first, first + T::PARTS - 1].map(|part| matrix.elements[part] / scale))
    })
}

fn append<T: Number>(out: &mut Vec<f64>, matrix: MatRef<T>, change: impl Fn(c64) -> c64) {
    for row in matrix.row_iter() {
        for &element in row.iter() {
            let element = change(element.widened());
            out.extend_from_slice(&[element.re, element.im][..T::PARTS]);
        }
    }
}

/// A power of two near the largest element. Over it, squares neither overflow nor vanish.
fn scale_of(matrix: &Matrix) -> f64 {
    let largest = matrix.elements.iter().fold(0.0, |largest: f64, x| largest.max(x.abs()));
    if largest.is_normal() { largest.log2().floor().min(1023.0).exp2() } else { 1.0 }
}

fn factorise_as<T: Number>(
    method: Factorisation,
    operands: &[Matrix],
    out: &mut [Vec<f64>],
) -> Result<(), &'static str> {
    let is_eliminated = matches!(method, Factorisation::Cholesky | Factorisation::Solve | Factorisation::Determinant);
    let scale = if is_eliminated { 1.0 } else { scale_of(&operands[0]) };
    let a = read::<T>(&operands[0], scale);
    let same = |x| x;
    let rescaled = |x: c64| x * scale;
    let real_value = |x: &T| x.widened().re * scale;
    match method {
        Factorisation::Cholesky => {
            let factors = a.llt(Side::Lower).map_err(|_| "the matrix is not positive definite")?;
            append(&mut out[0], factors.L(), same);
        }
        Factorisation::Solve => {
            let factors = a.partial_piv_lu();
            if pivots(factors.U()).any(|pivot| pivot == c64::ZERO) {
                return Err("the matrix is singular");
            }
            append(&mut out[0], factors.solve(read::<T>(&operands[1], 1.0)).as_ref(), same);
        }
        Factorisation::Determinant => determinant(&a, out),
        Factorisation::Qr { complete } => {
            let factors = a.qr();
            let (q, r) = if complete {
                (factors.compute_Q(), factors.R())
            } else {
                (factors.compute_thin_Q(), factors.thin_R())
            };
            let upper = |row, column| {
                if row <= column && row < r.nrows() { r[(row, column)] } else { T::from_parts(&[0.0; 2]) }
            };
            append(&mut out[0], q.as_ref(), same);
            append(&mut out[1], Mat::from_fn(q.ncols(), a.ncols(), upper).as_ref(), rescaled);
        }
        Factorisation::Svd(Vectors::None) => {
            out[0].extend(a.singular_values().map_err(|_| NO_CONVERGENCE)?.iter().map(|x| x * scale))
        }
        Factorisation::Svd(vectors) => {
            let factors = if vectors == Vectors::Full { a.svd() } else { a.thin_svd() }.map_err(|_| NO_CONVERGENCE)?;
            out[0].extend(factors.S().column_vector().iter().map(real_value));
            append(&mut out[1], factors.U(), same);
            append(&mut out[2], factors.V().transpose(), |x| x.conj());
        }
        Factorisation::Eigh { vectors: false } => out[0]
            .extend(a.self_adjoint_eigenvalues(Side::Lower).map_err(|_| NO_CONVERGENCE)?.iter().map(|x| x * scale)),
        Factorisation::Eigh { vectors: true } => {
            let factors = a.self_adjoint_eigen(Side::Lower).map_err(|_| NO_CONVERGENCE)?;
            out[0].extend(factors.S().column_vector().iter().map(real_value));
            append(&mut out[1], factors.U(), same);
        }
        Factorisation::Eig { vectors: false } => out[0]
            .extend(a.eigenvalues().map_err(|_| NO_CONVERGENCE)?.iter().flat_map(|x| [x.re * scale, x.im * scale])),
        Factorisation::Eig { vectors: true } => {
            let factors = a.eigen().map_err(|_| NO_CONVERGENCE)?;
            let vectors = factors.U();
            let lengths: Vec<f64> = vectors.col_iter().map(|vector| vector.norm_l2()).collect();
            let unit = Mat::from_fn(a.nrows(), a.nrows(), |row, column| vectors[(row, column)] / lengths[column]);
            append(&mut out[0], factors.S().column_vector().as_mat(), rescaled);
            append(&mut out[1], unit.as_ref(), same);
        }
    }
    Ok(())
}

fn pivots<T: Number>(upper: MatRef<T>) -> impl Iterator<Item = c64> {
    (0..upper.nrows()).map(move |at| upper[(at, at)].widened())
}

fn determinant<T: Number>(a: &Mat<T>, out: &mut [Vec<f64>]) {
    let factors = a.partial_piv_lu();
    let mut order = factors.P().arrays().0.to_vec();
    let mut sign = c64::ONE;
    for row in 0..order.len() {
        while order[row] != row {
            let other = order[row];
            order.swap(row, other);
            sign = -sign;
        }
    }
    let mut product = sign;
    let mut logarithm = 0.0;
    for pivot in pivots(factors.U()) {
        if pivot == c64::ZERO {
            (product, sign, logarithm) = (c64::ZERO, c64::ZERO, f64::NEG_INFINITY);
            break;
        }
        let size = pivot.re.hypot(pivot.im);
        product *= pivot;
        sign *= pivot / size;
        logarithm += size.ln();
    }
    // The running product may leave the range of a float that the whole is within.
    if sign != c64::ZERO && !product.re.hypot(product.im).is_normal() {
        product = sign * logarithm.exp();
    }
    out[0].extend_from_slice(&[product.re, product.im][..T::PARTS]);
    out[1].extend_from_slice(&[sign.re, sign.im][..T::PARTS]);
    out[2].push(logarithm);
}
