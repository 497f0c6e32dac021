//! The operands of a GEMM as TMA reads them.

use tensorweft_compiler::{Access, BufferId, View, Work};
use tensorweft_graph::{Dim, Window};

use crate::generate::index::{count, last, leading};

/// One operand, whose rows are those of the result or its columns.
pub(super) struct Side {
    /// A batch of matrices.
    access: Access,
    /// Whether its lines run across K.
    pub(super) transposed: bool,
    /// Its axes in the order of its tensor map. Those of the batch along which it repeats are left out.
    pub(super) axes: Vec<usize>,
}

impl Side {
    /// `None` unless the work is a matmul of two strided matrices.
    pub(super) fn both(work: &Work) -> Option<[Self; 2]> {
        let [left, right] = as_matmul(work)?;
        let batch = left.view.shape.len() - 2;
        Some([(left, batch + 1, batch), (right, batch, batch + 1)].map(|(access, k_axis, rows)| {
            let strides = &access.view.strides;
            let transposed = strides[k_axis] != 1;
            let matrix = if transposed { [rows, k_axis] } else { [k_axis, rows] };
            let axes = matrix.into_iter().chain((0..batch).rev().filter(|&axis| strides[axis] != 0)).collect();
            Self { access, transposed, axes }
        }))
    }

    pub(super) fn buffer(&self) -> BufferId {
        self.access.buffer
    }

    pub(super) fn batch_shape(&self) -> &[Dim] {
        leading(leading(&self.access.view.shape))
    }

    pub(super) fn view(&self) -> View {
        self.access.view.permute(&self.axes)
    }
}

/// Whether the window takes every pixel once, and by itself.
fn is_pointwise(window: &Window) -> bool {
    window.size.iter().chain(&window.strides).all(|&step| step == 1) && window.pads.iter().all(|&pads| pads == (0, 0))
}

/// A pointwise conv is a matmul of pixels and filters.
fn as_matmul(work: &Work) -> Option<[Access; 2]> {
    match work {
        Work::MatMul { a, b } => Some([a.clone(), b.clone()]),
        Work::Conv { x, w, window, groups: 1 } if is_pointwise(window) => {
            let rows_of = |view: &View| view.reshape(&[count(leading(&view.shape)), last(&view.shape).clone()]);
            Some([Access { view: rows_of(&x.view)?, ..*x }, Access { view: rows_of(&w.view)?.permute(&[1, 0]), ..*w }])
        }
        _ => None,
    }
}
