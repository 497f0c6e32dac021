//! Determinants, by elimination with partial pivoting.

use std::sync::Arc;

use tensorweft_graph::{Array, Error, HostOp, Result, Scalar};

use super::{floats, operand};
use crate::onnx::attributes::Attributes;

pub fn determinant(_: &Attributes) -> Result<HostOp> {
    Ok(Arc::new(|inputs| {
        let x = operand(inputs, 0)?;
        let (batch, n) = match x.shape() {
            [batch @ .., rows, n] if rows == n => (batch, *n),
            _ => return Err(Error::invalid(format!("{} holds no square matrices", x.ty()))),
        };
        let mut values = floats(x)?;
        let each =
            (0..batch.iter().product()).map(|at: usize| Scalar::from(eliminate(&mut values[at * n * n..][..n * n], n)));
        Ok(vec![Array::from_scalars(x.dtype(), batch, each)?])
    }))
}

fn eliminate(matrix: &mut [f64], n: usize) -> f64 {
    let (mut rows, mut product): (Vec<&mut [f64]>, _) = (matrix.chunks_mut(n.max(1)).collect(), 1.0);
    for column in 0..n {
        let largest =
            (column..n).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs())).unwrap_or(column);
        rows.swap(column, largest);
        let (pivot, below) = rows[column..].split_first_mut().expect("there are n rows");
        product *= if largest == column { pivot[column] } else { -pivot[column] };
        for row in below.iter_mut().filter(|_| pivot[column] != 0.0) {
            let factor = row[column] / pivot[column];
            row.iter_mut().zip(&**pivot).skip(column).for_each(|(entry, above)| *entry -= factor * above);
        }
    }
    product
}
