//! A fused elementwise kernel: the interpreter over ranges of positions, or over rectangles if something is transposed.

use tensorweft_compiler::{Expr, Kernel, Term, View};
use tensorweft_graph::{DType, Result, Sizes};

use super::Bound;
use crate::context::Context;
use crate::interpreter::{BAND, Sink, Tile};
use crate::simd::Simd;

/// The most rows and columns of a rectangle.
const HEIGHT: usize = 4 * BAND;
const WIDTH: usize = 1024;

pub struct Map {
    sink: Sink,
    /// If something is transposed, the size of the axis along which it lies. That is the last but one.
    height: Option<usize>,
    /// Whether the formula takes what the output held as its [`Term::Result`].
    is_in_place: bool,
}

impl Map {
    /// For a map of f32 that loads its own output. No slice may cover that while other threads store.
    pub fn in_place(kernel: &Kernel, sizes: &Sizes) -> Result<Self> {
        let epilogue = kernel.epilogue.substitute(kernel.output.buffer, &Expr::of(DType::F32, Term::Result));
        Ok(Self { is_in_place: true, ..Self::new(&Kernel { epilogue, ..kernel.clone() }, sizes)? })
    }

    pub fn new(kernel: &Kernel, sizes: &Sizes) -> Result<Self> {
        let kernel = &with_moved_bits_as_floats(kernel);
        let last = kernel.shape().len() - 1;
        let loads = kernel.epilogue.nodes.iter().filter_map(|node| match &node.term {
            Term::Load(access) => Some(&access.view),
            _ => None,
        });
        let lies_along = |view: &View| {
            let is_strided = view.strides[last].known().is_none_or(|stride| stride.abs() > 1);
            view.strides[..last].iter().position(|stride| *stride == 1).filter(|_| is_strided)
        };
        let Some(axis) = loads.chain([&kernel.output.view]).find_map(lies_along) else {
            return Ok(Self {
                sink: Sink::new(&kernel.epilogue, &kernel.output.view, sizes)?,
                height: None,
                is_in_place: false,
            });
        };
        let mut order: Vec<usize> = (0..=last).collect();
        order[axis..last].rotate_left(1);
        let epilogue = kernel.epilogue.with_views(|view| Some(view.permute(&order))).expect("any view can be permuted");
        let sink = Sink::new(&epilogue, &kernel.output.view.permute(&order), sizes)?;
        Ok(Self { sink, height: Some(kernel.shape()[axis].size_at(sizes)?), is_in_place: false })
    }
}

/// Integers of 32 bits that are only moved need not be widened, and can be transposed in registers.
fn with_moved_bits_as_floats(kernel: &Kernel) -> Kernel {
    let mut kernel = kernel.clone();
    if let Some(node) = kernel.epilogue.nodes.last_mut().filter(|node| node.term.access().is_some())
        && matches!(node.dtype, DType::I32 | DType::U32)
    {
        node.dtype = DType::F32;
    }
    kernel
}

impl<S: Simd> Bound<S> for Map {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let sink = &self.sink;
        let width = sink.view.columns;
        // A register holds several small matrices at once.
        let Some(height) = self.height.filter(|height| height * width > WIDTH) else {
            return context.for_ranges(sink.len(), sink.formula.cost(), |range, scratch| match self.is_in_place {
                true => sink.update(context, &mut Tile::covering(range, width), scratch),
                false => sink.store_range(context, range, None, &mut scratch.registers),
            });
        };
        let tallest = HEIGHT.max(WIDTH / width * 4).next_multiple_of(BAND);
        let down = height.div_ceil(tallest);
        let across = width.div_ceil(WIDTH);
        let count = sink.view.row_count() / height * down * across;
        context.for_ranges(count, sink.len() / count * (sink.formula.cost() + 1), |rectangles, scratch| {
            for rectangle in rectangles {
                let first_row = rectangle / (down * across) * height;
                let top = rectangle / across % down * tallest;
                let side = rectangle % across * WIDTH;
                let rows = first_row + top..first_row + height.min(top + tallest);
                let tile = Tile { rows, columns: side..width.min(side + WIDTH) };
                match self.is_in_place {
                    true => sink.update(context, &mut tile.bands(), scratch),
                    false => sink.store_bands(context, &tile, &mut scratch.registers),
                }
            }
        });
    }
}
