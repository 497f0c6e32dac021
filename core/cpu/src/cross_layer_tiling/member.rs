//! A kernel that can compute any range of its rows, as the same kernel over parts of its buffers.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId, Expr, Kernel, Plan, Role, Term, View, Work};
use tensorweft_graph::{Dim, Sizes, Window, dims};

use crate::kernels::{right_matrices, winograd};
use crate::strided::{Strided, sizes_of};
use crate::weights::Packed;

/// Fewer rows are not worth cutting.
const FEWEST_ROWS: usize = 64;
/// The first slots. The second is what a window moves over, and the others have the rows of the output.
pub const OUTPUT: usize = 0;
pub const INPUT: usize = 1;

pub struct Member {
    /// Its accesses name slots in place of buffers, and start at the tile's first row.
    kernel: Kernel,
    pub rows: usize,
    pub slots: Vec<Slot>,
    pub reach: Option<Reach>,
    pub weight_bytes: usize,
    /// The input, if it is copied to give it a border.
    pub copied_bytes: usize,
    /// Of one row, in no particular unit.
    pub cost: usize,
}

/// How one access lies in its buffer, in bytes.
pub struct Slot {
    pub buffer: BufferId,
    pub rows: usize,
    pub offset: usize,
    /// Zero if all rows coincide.
    pub pitch: usize,
    pub width: usize,
}

/// How a window moves down its first axis. A *line* is the rows at one position along that.
pub struct Reach {
    pub images: usize,
    pub line: usize,
    input_line: usize,
    input_lines: usize,
    stride: usize,
    span: usize,
    pad: usize,
}

/// All that differs between the kernels of two tiles.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cut {
    rows: usize,
    input_lines: usize,
    pads: (usize, usize),
}

impl Member {
    pub fn of(plan: &Plan, kernel: &Kernel, packed: Option<&Packed>, sizes: &Sizes) -> Option<Self> {
        let (rows, columns) =
            Strided::new(&kernel.output.view, sizes).map(|view| (view.row_count(), view.columns)).ok()?;
        let is_ready = match &kernel.work {
            Work::Map | Work::Rows { .. } | Work::Pool { .. } => true,
            Work::MatMul { a, .. } => packed.is_some() && a.view.shape.len() == 2,
            Work::Conv { .. } => packed.is_some() && !winograd::suits(&kernel.work),
            _ => false,
        };
        let in_place = matches!(plan.buffer(kernel.output.buffer).role, Role::Input(_));
        if rows < FEWEST_ROWS || columns == 0 || !is_ready || in_place {
            return None;
        }
        let reach = match &kernel.work {
            Work::Conv { x, window, .. } | Work::Pool { x, window, .. } if *window != pointwise(window) => {
                Some(Reach::new(&sizes_of(&x.view.shape, sizes).ok()?, window, rows)?)
            }
            _ => None,
        };
        let weights =
            right_matrices(&kernel.work).map_or(Ok(0), |(right, _)| right.view.count().size_at(sizes)).ok()?;
        let (mut kernel, mut slots) = (kernel.clone(), Vec::new());
        let is_image = matches!(kernel.work, Work::Conv { .. } | Work::Pool { .. });
        for access in accesses(&mut kernel)? {
            let (view, size) = (Strided::new(&access.view, sizes).ok()?, plan.buffer(access.buffer).dtype.size());
            let [offset, pitch, step] = [view.at(0, 0), view.row_stride()?, view.column_stride].map(usize::try_from);
            let (offset, pitch, step) = (offset.ok()?, pitch.ok()?, step.ok()?);
            let width = (view.columns.checked_sub(1)? * step + 1) * size;
            access.view = match is_image && slots.len() == INPUT {
                true => View::dense(&dims(&sizes_of(&access.view.shape, sizes).ok()?)),
                false => View { shape: dims(&[rows, view.columns]), strides: dims(&[pitch, step]), offset: Dim::ZERO },
            };
            let buffer = std::mem::replace(&mut access.buffer, BufferId(slots.len()));
            slots.push(Slot { buffer, rows: view.row_count(), offset: offset * size, pitch: pitch * size, width });
        }
        let weight_bytes = weights * size_of::<f32>();
        let copied_bytes = match &kernel.work {
            Work::Conv { groups: 1, window, .. } if window.pads.iter().any(|&pads| pads != (0, 0)) => {
                slots[INPUT].rows * slots[INPUT].pitch
            }
            _ => 0,
        };
        Some(Self { kernel, rows, slots, reach, weight_bytes, copied_bytes, cost: weights + 8 * columns })
    }

    /// The rows of its window's input that `rows` of an image need. `None` unless they are whole lines that need some.
    pub fn cut(&self, rows: &Range<usize>) -> Option<(Cut, Range<usize>)> {
        let Some(Reach { line, input_line, input_lines, stride, span, pad, .. }) = self.reach else {
            return Some((Cut { rows: rows.len(), input_lines: rows.len(), pads: (0, 0) }, rows.clone()));
        };
        if !rows.start.is_multiple_of(line) || !rows.end.is_multiple_of(line) {
            return None;
        }
        let (top, bottom) = (rows.start / line * stride, (rows.end / line - 1) * stride + span);
        let lines = top.saturating_sub(pad)..bottom.saturating_sub(pad).min(input_lines);
        let pads = (pad.saturating_sub(top), bottom.saturating_sub(pad + input_lines));
        let cut = Cut { rows: rows.len(), input_lines: lines.len(), pads };
        (!lines.is_empty()).then_some((cut, lines.start * input_line..lines.end * input_line))
    }

    pub fn kernel(&self, cut: Cut) -> Option<Kernel> {
        let mut kernel = self.kernel.clone();
        accesses(&mut kernel)?.into_iter().for_each(|access| access.view.shape[0] = cut.rows.into());
        match &mut kernel.work {
            Work::Rows { shape, .. } => shape.clone_from(&kernel.output.view.shape),
            Work::Conv { x, window, .. } | Work::Pool { x, window, .. } => {
                let mut shape = x.view.shape.clone();
                // Rows that no window ties to their neighbours are one line.
                let axis = if self.reach.is_some() { 1 } else { window.size.len() };
                shape[..axis].fill(Dim::ONE);
                (shape[axis], window.pads[0]) = (cut.input_lines.into(), cut.pads);
                x.view = View::dense(&shape);
            }
            _ => {}
        }
        // The filter was packed for the direct method.
        (!winograd::suits(&kernel.work)).then_some(kernel)
    }
}

impl Reach {
    fn new(shape: &[usize], window: &Window, rows: usize) -> Option<Self> {
        let lines = window.positions(0, &shape[1].into()).as_usize().filter(|_| !shape.contains(&0))?;
        Some(Self {
            images: shape[0],
            line: rows / shape[0] / lines,
            input_line: shape[2..shape.len() - 1].iter().product(),
            input_lines: shape[1],
            stride: window.strides[0],
            span: window.span(0).as_usize()?,
            pad: window.pads[0].0,
        })
    }
}

fn pointwise(like: &Window) -> Window {
    Window::new(&vec![1; like.size.len()])
}

/// All but the weights, in the order of the slots. `None` if some node depends on where the rows are.
fn accesses(kernel: &mut Kernel) -> Option<Vec<&mut Access>> {
    let mut found = vec![&mut kernel.output];
    let mut exprs: Vec<&mut Expr> = vec![&mut kernel.epilogue];
    match &mut kernel.work {
        Work::MatMul { a: x, .. } | Work::Conv { x, .. } | Work::Pool { x, .. } => found.push(x),
        Work::Rows { source, .. } => exprs.push(source),
        _ => {}
    }
    for node in exprs.into_iter().flat_map(|expr| &mut expr.nodes) {
        match &mut node.term {
            Term::Load(access) => found.push(access),
            Term::Gather { .. } | Term::Index(_) => return None,
            _ => {}
        }
    }
    Some(found)
}
