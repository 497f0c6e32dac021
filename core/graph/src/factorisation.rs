//! The factorisations of stacks of matrices, and the types of their results.

use crate::{DType, Dim, Graph, TensorType};

/// Each says what its results are, for `[.., m, n]` with `k` the lesser size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factorisation {
    /// The lower factor, from the lower triangle.
    Cholesky,
    /// `x` with `a x = b`, for operands `a` and `b`.
    Solve,
    /// The determinant, its sign, and the logarithm of its magnitude.
    Determinant,
    /// `q` and `r`, which meet in `m` columns if it is complete and else in `k`.
    Qr { complete: bool },
    /// The singular values in falling order, and then `u` and `vʰ`.
    Svd(Vectors),
    /// Of a Hermitian matrix, from its lower triangle: the eigenvalues in rising order, and their vectors as columns.
    Eigh { vectors: bool },
    /// The same for any square matrix, complex and in no order.
    Eig { vectors: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vectors {
    None,
    /// `k` of each side.
    Thin,
    Full,
}

impl Factorisation {
    /// A position here names one between wasm modules.
    pub const ALL: [Self; 12] = [
        Self::Cholesky,
        Self::Solve,
        Self::Determinant,
        Self::Qr { complete: false },
        Self::Qr { complete: true },
        Self::Svd(Vectors::None),
        Self::Svd(Vectors::Thin),
        Self::Svd(Vectors::Full),
        Self::Eigh { vectors: false },
        Self::Eigh { vectors: true },
        Self::Eig { vectors: false },
        Self::Eig { vectors: true },
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cholesky => "cholesky",
            Self::Solve => "solve",
            Self::Determinant => "det",
            Self::Qr { .. } => "qr",
            Self::Svd(_) => "svd",
            Self::Eigh { .. } => "eigh",
            Self::Eig { .. } => "eig",
        }
    }

    pub(crate) fn result_count(self) -> usize {
        match self {
            Self::Determinant | Self::Svd(Vectors::Thin | Vectors::Full) => 3,
            Self::Qr { .. } | Self::Eigh { vectors: true } | Self::Eig { vectors: true } => 2,
            _ => 1,
        }
    }

    pub fn gives_complex(self, result: usize, is_complex: bool) -> bool {
        match (self, result) {
            (Self::Eig { .. }, _) => true,
            (Self::Svd(_) | Self::Eigh { .. }, 0) | (Self::Determinant, 2) => false,
            _ => is_complex,
        }
    }

    pub(crate) fn result_types(
        self,
        graph: &mut Graph,
        operands: &[TensorType],
        is_complex: bool,
    ) -> Result<Vec<TensorType>, String> {
        let dtype = operands[0].dtype;
        let shape_of = |operand: &TensorType| operand.shape[..operand.shape.len() - usize::from(is_complex)].to_vec();
        let shape = shape_of(&operands[0]);
        let ([batch @ .., m, n], DType::F32 | DType::F64) = (&shape[..], dtype) else {
            return Err("it takes matrices of f32 or f64, or complex ones".into());
        };
        let is_oblong = matches!(self, Self::Qr { .. } | Self::Svd(_));
        if !is_oblong && !graph.assume_equal(m, n) {
            return Err("the matrices are not square".into());
        }
        let is_wide = is_oblong && m.estimate() < n.estimate();
        let (k, longer) = if is_wide { (m, n) } else { (n, m) };
        if !graph.assume_at_most(k, longer) {
            return Err("it needs to know which side is the longer".into());
        }
        let other = shape_of(&operands[operands.len() - 1]);
        let results: Vec<Vec<&Dim>> = match self {
            Self::Cholesky => vec![vec![n, n]],
            Self::Solve => {
                let expected = TensorType::new(dtype, [batch, std::slice::from_ref(n)].concat());
                let (columns, rows) = other.split_last().ok_or("the right-hand side has no axes")?;
                if !graph.assume_same_type(&TensorType::new(operands[1].dtype, rows.to_vec()), &expected) {
                    return Err("the right-hand side does not fit the matrices".into());
                }
                vec![vec![n, columns]]
            }
            Self::Determinant => vec![Vec::new(); 3],
            Self::Qr { complete: true } => vec![vec![m, m], vec![m, n]],
            Self::Qr { complete: false } => vec![vec![m, k], vec![k, n]],
            Self::Svd(Vectors::Full) => vec![vec![k], vec![m, m], vec![n, n]],
            Self::Svd(_) => vec![vec![k], vec![m, k], vec![k, n]],
            Self::Eigh { .. } | Self::Eig { .. } => vec![vec![n], vec![n, n]],
        };
        let ty = |(result, sizes): (usize, Vec<&Dim>)| {
            let parts = self.gives_complex(result, is_complex).then(|| Dim::from(2));
            TensorType::new(dtype, batch.iter().chain(sizes).cloned().chain(parts).collect())
        };
        Ok(results.into_iter().enumerate().map(ty).collect())
    }
}
