//! The gradients of calls. Those of factorisations that read one triangle are symmetric, as PyTorch's are.

use super::Back;
use crate::formula::*;
use crate::{Callee, Error, Factorisation, Graph, Result, Value, Vectors};

impl Back<'_> {
    pub(super) fn call(&mut self, callee: &Callee, result: usize) -> Result<Option<Value>> {
        match callee {
            Callee::Factorise { method: Factorisation::Determinant, .. } if result == 1 => Ok(None),
            Callee::Factorise { method, is_complex: false } => self.factorisation(*method, result).map(Some),
            Callee::Factorise { method, .. } => Err(lacking(&format!("{} of a complex matrix", method.name()))),
            Callee::AllReduce(_) => Err(lacking("a sum over the ranks")),
            Callee::While { .. } => Err(lacking("while_loop").with_help("use `scan`, whose number of steps is known")),
            Callee::CustomGradient { backward, closed_over } => match self.position.checked_sub(1) {
                Some(argument) if argument < backward.outputs.len() => {
                    Ok(Some(self.graph.inline(backward, &[&[self.g], self.x].concat())?[argument]))
                }
                Some(other) if other < backward.outputs.len() + closed_over => {
                    Err(lacking("a tensor that a function with a custom gradient closes over")
                        .with_help("pass it as an argument, and return its gradient too"))
                }
                _ => Ok(None),
            },
        }
    }

    fn factorisation(&mut self, method: Factorisation, result: usize) -> Result<Value> {
        let (a, y, g) = (self.x[0], self.y, self.g);
        let mut algebra = Algebra(self.graph);
        let rank = algebra.0.rank(a);
        let [rows, columns] = [2, 1].map(|back| algebra.0.shape(a)[rank - back].clone());
        match method {
            Factorisation::Cholesky => algebra.cholesky(y, g),
            Factorisation::Solve => {
                let of_right_side = algebra.solve_transposed(a, g)?;
                match self.position {
                    0 => algebra.times_transposed(of_right_side, y).and_then(|outer| algebra.0.formula(neg(outer))),
                    _ => Ok(of_right_side),
                }
            }
            Factorisation::Determinant => {
                let factor = algebra.0.formula(if result == 0 { mul(g, y) } else { g.into() })?;
                let factor = algebra.0.unsqueeze(factor, rank - 2)?;
                let factor = algebra.0.unsqueeze(factor, rank - 2)?;
                let [row, column] = algebra.positions(a)?;
                let scaled = algebra.0.formula(select(equal(row, column), factor, 0.0))?;
                algebra.solve_transposed(a, scaled)
            }
            Factorisation::Eigh { .. } => algebra.eigh(a, result, g),
            Factorisation::Svd(vectors) if vectors != Vectors::Full || result == 0 || rows == columns => {
                algebra.svd(a, result, g)
            }
            Factorisation::Svd(_) => Err(lacking("the full singular vectors").with_help("ask for the reduced ones")),
            Factorisation::Qr { complete }
                if rows == columns || (!complete && rows.estimate() > columns.estimate()) =>
            {
                algebra.qr(a, result, g)
            }
            Factorisation::Qr { .. } => Err(lacking("qr of a wide matrix, or its complete form")),
            Factorisation::Eig { .. } => Err(lacking("eig").with_help("use eigh, if the matrix is symmetric")),
        }
    }
}

fn lacking(what: &str) -> Error {
    Error::unsupported(format!("there is no gradient for {what}"))
}

/// Over stacks of matrices.
struct Algebra<'a>(&'a mut Graph);

impl Algebra<'_> {
    fn factorise(&mut self, method: Factorisation, operands: &[Value]) -> Result<Vec<Value>> {
        self.0.push_call(Callee::Factorise { method, is_complex: false }, operands)
    }

    /// `a⁻ᵀ b`.
    fn solve_transposed(&mut self, a: Value, b: Value) -> Result<Value> {
        let transposed = self.0.transpose(a)?;
        Ok(self.factorise(Factorisation::Solve, &[transposed, b])?[0])
    }

    /// `a bᵀ`.
    fn times_transposed(&mut self, a: Value, b: Value) -> Result<Value> {
        self.0.transpose(b).and_then(|b| self.0.matmul(a, b))
    }

    /// `aᵀ b`.
    fn transposed_times(&mut self, a: Value, b: Value) -> Result<Value> {
        self.0.transpose(a).and_then(|a| self.0.matmul(a, b))
    }

    fn positions(&mut self, matrix: Value) -> Result<[Value; 2]> {
        let rank = self.0.rank(matrix);
        Ok([self.0.iota_along(matrix, rank - 2)?, self.0.iota_along(matrix, rank - 1)?])
    }

    fn as_row(&mut self, vector: Value) -> Result<Value> {
        self.0.unsqueeze(vector, self.0.rank(vector) - 1)
    }

    fn symmetric(&mut self, matrix: Value) -> Result<Value> {
        let transposed = self.0.transpose(matrix)?;
        self.0.formula(add(matrix, transposed) * 0.5)
    }

    /// Each element off the diagonal over its column's value less its row's, and zeros on it.
    fn over_gaps(&mut self, matrix: Value, values: Value) -> Result<Value> {
        let of_column = self.as_row(values)?;
        let of_row = self.0.transpose(of_column)?;
        let [row, column] = self.positions(matrix)?;
        self.0.formula(select(equal(row, column) | equal(matrix, 0.0), 0.0, div(matrix, sub(of_column, of_row))))
    }

    fn cholesky(&mut self, lower: Value, g: Value) -> Result<Value> {
        let product = self.transposed_times(lower, g)?;
        let [row, column] = self.positions(product)?;
        let below = select(less(column, row), product, 0.0);
        let halved = self.0.formula(select(equal(row, column), mul(product, 0.5), below))?;
        let once = self.solve_transposed(lower, halved)?;
        let once = self.0.transpose(once)?;
        self.solve_transposed(lower, once).and_then(|twice| self.symmetric(twice))
    }

    fn eigh(&mut self, a: Value, result: usize, g: Value) -> Result<Value> {
        let results = self.factorise(Factorisation::Eigh { vectors: true }, &[a])?;
        let (values, vectors) = (results[0], results[1]);
        let left = if result == 0 {
            self.as_row(g).and_then(|g| self.0.formula(mul(vectors, g)))?
        } else {
            let overlap = self.transposed_times(vectors, g)?;
            self.over_gaps(overlap, values).and_then(|mixing| self.0.matmul(vectors, mixing))?
        };
        self.times_transposed(left, vectors).and_then(|whole| self.symmetric(whole))
    }

    fn svd(&mut self, a: Value, result: usize, g: Value) -> Result<Value> {
        let results = self.factorise(Factorisation::Svd(Vectors::Thin), &[a])?;
        let (values, left, right) = (results[0], results[1], self.0.transpose(results[2])?);
        match result {
            0 => {
                let scaled = self.as_row(g).and_then(|g| self.0.formula(mul(left, g)))?;
                self.times_transposed(scaled, right)
            }
            1 => self.singular_vectors([left, values, right], g),
            // The right vectors are the left ones of the transpose.
            _ => {
                let g = self.0.transpose(g)?;
                self.singular_vectors([right, values, left], g).and_then(|transposed| self.0.transpose(transposed))
            }
        }
    }

    /// `g` is the gradient of the `left` vectors.
    fn singular_vectors(&mut self, [left, values, right]: [Value; 3], g: Value) -> Result<Value> {
        let overlap = self.transposed_times(left, g)?;
        let skew = self.0.transpose(overlap).and_then(|transposed| self.0.formula(sub(overlap, transposed)))?;
        let squares = self.0.formula(mul(values, values))?;
        let mixing = self.over_gaps(skew, squares)?;
        let values = self.as_row(values)?;
        let within = self.0.matmul(left, mixing)?;
        let mut total = mul(within, values);
        if self.0.shape(left) != self.0.shape(overlap) {
            total = total + sub(g, self.0.matmul(left, overlap)?) / values;
        }
        self.0.formula(total).and_then(|total| self.times_transposed(total, right))
    }

    fn qr(&mut self, a: Value, result: usize, g: Value) -> Result<Value> {
        let results = self.factorise(Factorisation::Qr { complete: false }, &[a])?;
        let (q, r) = (results[0], results[1]);
        let product = match result {
            0 => self.transposed_times(g, q).and_then(|product| self.0.formula(neg(product)))?,
            _ => self.times_transposed(r, g)?,
        };
        let [row, column] = self.positions(product)?;
        let above = self.0.transpose(product)?;
        let mirrored = self.0.formula(select(less(row, column), above, product))?;
        let mut total = self.0.matmul(q, mirrored)?;
        if result == 0 {
            total = self.0.formula(add(total, g))?;
        }
        let transposed = self.0.transpose(total)?;
        self.factorise(Factorisation::Solve, &[r, transposed]).and_then(|solved| self.0.transpose(solved[0]))
    }
}
