//! The operands of a GEMM as TMA reads them.

use tensorweft_compiler::{Access, BufferId, View, Work};
use tensorweft_graph::{Dim, Window};

use crate::generate::index::{count, last, leading, unravel};
use crate::generate::window::Patches;
use crate::ir::Val;
use crate::tensor_map::Mapped;

/// The most that `cuTensorMapEncodeIm2col` takes.
const MAX_PIXEL_STEP: usize = 8;

/// One operand, whose rows are those of the result or its columns.
pub(super) struct Side {
    /// A batch of matrices.
    access: Access,
    /// Whether its lines run across K.
    pub(super) transposed: bool,
    /// Its axes in the order of its tensor map. Those of the batch along which it repeats are left out.
    pub(super) axes: Vec<usize>,
    /// Set where it is a batch of images, of which this window takes some pixels as the rows. TMA's im2col mode walks them.
    pub(super) window: Option<Window>,
}

impl Side {
    /// `None` unless the work is a matmul of two strided matrices, or a 1×1 conv.
    pub(super) fn both(work: &Work) -> Option<[Self; 2]> {
        if let Work::Conv { x, w, window, groups: 1 } = work
            && skips_pixels(window)
        {
            let images = Self {
                access: x.clone(),
                transposed: false,
                axes: (0..x.view.shape.len()).rev().collect(),
                window: Some(window.clone()),
            };
            return Some([images, Self::matrices(as_filters(w)?, 0, 1)]);
        }
        let [left, right] = as_matmul(work)?;
        let batch = left.view.shape.len() - 2;
        Some([Self::matrices(left, batch + 1, batch), Self::matrices(right, batch, batch + 1)])
    }

    fn matrices(access: Access, k_axis: usize, row_axis: usize) -> Self {
        let strides = &access.view.strides;
        let transposed = strides[k_axis] != 1;
        let matrix = if transposed { [row_axis, k_axis] } else { [k_axis, row_axis] };
        let batch = (0..strides.len() - 2).rev().filter(|&axis| strides[axis] != 0);
        let axes = matrix.into_iter().chain(batch).collect();
        Self { access, transposed, axes, window: None }
    }

    /// The coordinates of a row's pixel, in the order of the tensor map, if it is a batch of images.
    pub(super) fn pixel<'b>(&self, row: Val<'b>) -> Option<Vec<Val<'b>>> {
        let window = self.window.as_ref()?;
        let position = unravel(row, &Patches { x: &self.access, window }.shape());
        let steps = [1].iter().chain(&window.strides);
        let coordinates: Vec<_> = position.into_iter().zip(steps).map(|(at, &step)| at * step as u32).collect();
        Some(coordinates.into_iter().rev().collect())
    }

    pub(super) fn mapped(&self, lines: u32) -> Mapped {
        let steps = |window: &Window| window.strides.iter().rev().map(|&step| step as u32).collect();
        Mapped { buffer: self.buffer(), view: self.view(), lines, pixel_steps: self.window.as_ref().map(steps) }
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

/// Whether the window takes pixels one by one, with no padding.
fn is_pointwise(window: &Window) -> bool {
    window.size.iter().all(|&size| size == 1) && window.pads.iter().all(|&pads| pads == (0, 0))
}

/// Whether it is pointwise, with strides that TMA can take.
fn skips_pixels(window: &Window) -> bool {
    let widest = window.strides.iter().copied().max().unwrap_or(1);
    is_pointwise(window) && (2..=MAX_PIXEL_STEP).contains(&widest)
}

fn as_rows(view: &View) -> Option<View> {
    view.reshape(&[count(leading(&view.shape)), last(&view.shape).clone()])
}

fn as_filters(w: &Access) -> Option<Access> {
    Some(Access { view: as_rows(&w.view)?.permute(&[1, 0]), ..*w })
}

/// A pointwise conv that takes every pixel is a matmul of pixels and filters.
fn as_matmul(work: &Work) -> Option<[Access; 2]> {
    match work {
        Work::MatMul { a, b } => Some([a.clone(), b.clone()]),
        Work::Conv { x, w, window, groups: 1 }
            if is_pointwise(window) && window.strides.iter().all(|&step| step == 1) =>
        {
            Some([Access { view: as_rows(&x.view)?, ..*x }, as_filters(w)?])
        }
        _ => None,
    }
}
