//! A batch of matrices as Hopper's TMA reads it: in boxes of lines, with zeros beyond its edges.

use tensorweft_compiler::{BufferId, View};
use tensorweft_graph::{Dim, Result, Sizes};

const MAX_RANK: usize = 5;
const ELEMENT_BYTES: i64 = 2;

/// Of the start and of every stride.
const ALIGNMENT: i64 = 16;

/// For the sizes of one run. Elements have 16 bits, and a box lands as [`Hopper`](crate::ir::Hopper) says.
#[derive(Clone, Debug)]
pub struct TensorMap {
    /// A position in [`Dispatch::places`](crate::Dispatch::places).
    pub place: usize,
    pub offset_bytes: u64,
    /// The contiguous axis first.
    pub shape: Vec<u64>,
    /// Of the other axes.
    pub stride_bytes: Vec<u64>,
    /// Of a box, along the second axis.
    pub lines: u32,
    /// Set for im2col mode, where lines are pixels, and run on through all further axes: the step along each spatial one.
    pub pixel_steps: Option<Vec<u32>>,
}

/// The same for any sizes.
pub(crate) struct Mapped {
    pub(crate) buffer: BufferId,
    /// The contiguous axis first.
    pub(crate) view: View,
    pub(crate) lines: u32,
    pub(crate) pixel_steps: Option<Vec<u32>>,
}

impl Mapped {
    /// Whether TMA can read the view at these sizes.
    pub(crate) fn fits(view: &View, sizes: &Sizes) -> Result<bool> {
        let is_aligned = |elements: i64| elements % (ALIGNMENT / ELEMENT_BYTES) == 0;
        let mut fits = view.shape.len() <= MAX_RANK && view.strides[0] == 1 && is_aligned(view.offset.value_at(sizes)?);
        for stride in &view.strides[1..] {
            let stride = stride.value_at(sizes)?;
            fits &= (1..=i32::MAX.into()).contains(&stride) && is_aligned(stride);
        }
        Ok(fits && view.count().value_at(sizes)? > 0)
    }

    /// `buffers` are those that the launch binds.
    pub(crate) fn at(&self, buffers: &[BufferId], sizes: &Sizes) -> Result<TensorMap> {
        let count = |dim: &Dim| dim.size_at(sizes).map(|size| size as u64);
        let bytes = |dim: &Dim| count(&(dim * ELEMENT_BYTES));
        Ok(TensorMap {
            place: buffers.iter().position(|&bound| bound == self.buffer).expect("a mapped buffer is bound"),
            offset_bytes: bytes(&self.view.offset)?,
            shape: self.view.shape.iter().map(count).collect::<Result<_>>()?,
            stride_bytes: self.view.strides[1..].iter().map(bytes).collect::<Result<_>>()?,
            lines: self.lines,
            pixel_steps: self.pixel_steps.clone(),
        })
    }
}
