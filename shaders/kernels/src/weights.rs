//! Constants on their way to a device. Those of a matmul or conv are laid out afresh with the result's last axis
//! innermost and padded to four, so that neighbouring threads read neighbouring vectors.

use std::collections::HashMap;

use tensorweft_compiler::{Access, Buffer, BufferId, Expr, Plan, Role, View, Work};
use tensorweft_graph::{Array, Bytes, Dim};

/// The contents of one constant buffer. No copy is made before [`Weight::upload`].
pub struct Weight {
    source: Array,
    layout: Option<Layout>,
    len: usize,
}

#[derive(Clone)]
struct Layout {
    /// The size of each axis and its stride in the source, outermost first.
    outer: Vec<(usize, isize)>,
    inner: (usize, isize),
    offset: isize,
}

impl Weight {
    pub fn byte_len(&self) -> usize {
        self.len * self.source.dtype().size()
    }

    /// Hands the bytes to `copy`, and then lets go of them and of their source.
    pub fn upload<T>(self, copy: impl FnOnce(&[u8]) -> T) -> T {
        let bytes = match &self.layout {
            None => self.source.bytes().clone(),
            Some(layout) if self.source.dtype().size() == 1 => Bytes::new(layout.apply(self.source.bytes())),
            Some(layout) if self.source.dtype().size() == 2 => Bytes::new(layout.apply(&self.source.raw::<u16>())),
            Some(layout) => Bytes::new(layout.apply(&self.source.raw::<u32>())),
        };
        let copied = copy(&bytes);
        self.source.bytes().release();
        copied
    }
}

impl Layout {
    /// The layout of `view` with axis `inner` innermost, and the view of the result. `None` if nothing would be gained.
    fn of(view: &View, inner: usize) -> Option<(Self, View)> {
        let aligned = |dim: &Dim| dim.div_exact(&4.into()).is_some();
        let others = || (0..view.shape.len()).filter(|&axis| axis != inner && view.strides[axis] != 0);
        let ready = view.strides[inner] == 1 && aligned(&view.offset) && others().all(|at| aligned(&view.strides[at]));
        if ready || view.strides[inner] == 0 || view.count() == 0 {
            return None;
        }
        let axis = |axis: usize| Some((view.shape[axis].as_usize()?, view.strides[axis].known()? as isize));
        let (outer, offset) = (others().map(axis).collect::<Option<_>>()?, view.offset.known()? as isize);
        let layout = Self { outer, inner: axis(inner)?, offset };

        let (mut strides, mut stride) = (vec![Dim::ZERO; view.shape.len()], Dim::from(layout.row()));
        strides[inner] = Dim::ONE;
        for axis in others().rev() {
            strides[axis] = stride.clone();
            stride = stride * &view.shape[axis];
        }
        Some((layout, View { shape: view.shape.clone(), strides, offset: Dim::ZERO }))
    }

    fn row(&self) -> usize {
        self.inner.0.next_multiple_of(4)
    }

    fn len(&self) -> usize {
        self.outer.iter().map(|(size, _)| size).product::<usize>() * self.row()
    }

    fn apply<T: Copy + Default>(&self, source: &[T]) -> Vec<T> {
        /// This is mostly a transposition, so rows move in blocks that use each cache line of the source fully.
        const BLOCK: usize = 16;
        let starts = self.outer.iter().fold(vec![self.offset], |starts, &(size, stride)| {
            starts.iter().flat_map(|start| (0..size as isize).map(move |at| start + at * stride)).collect()
        });
        let (row, mut laid) = (self.row(), vec![T::default(); self.len()]);
        for (starts, block) in starts.chunks(BLOCK).zip(laid.chunks_mut(BLOCK * row)) {
            for column in 0..self.inner.0 {
                for (at, start) in starts.iter().enumerate() {
                    block[at * row + column] = source[(start + column as isize * self.inner.1) as usize];
                }
            }
        }
        laid
    }
}

/// Takes the constants that kernels read out of `plan`, which is left with `Role::Unused` in their place.
pub(crate) fn extract(plan: &mut Plan) -> Vec<(BufferId, Weight)> {
    let mut laid: HashMap<(Access, usize), Access> = HashMap::new();
    let mut layouts: HashMap<BufferId, Layout> = HashMap::new();
    for kernel in &mut plan.kernels {
        let all = kernel.work.operands().into_iter().chain(Expr::accesses(&kernel.epilogue));
        let reads: Vec<BufferId> = all.map(|access| access.buffer).collect();
        for (weight, inner) in right_operands(&mut kernel.work) {
            // A second form of a buffer that the kernel also reads elsewhere would take a binding that it may not have.
            let read_twice = reads.iter().filter(|&&read| read == weight.buffer).count() > 1;
            let buffer = plan.buffers[weight.buffer.0].clone();
            if read_twice || !matches!(buffer.role, Role::Constant(_)) {
                continue;
            }
            let Some((layout, view)) = Layout::of(&weight.view, inner) else { continue };
            let access = laid.entry((weight.clone(), inner)).or_insert_with(|| {
                plan.buffers.push(Buffer { len: layout.len().into(), ..buffer });
                let buffer = BufferId(plan.buffers.len() - 1);
                layouts.insert(buffer, layout);
                Access { buffer, view }
            });
            *weight = access.clone();
        }
    }
    let mut weights = Vec::new();
    for id in plan.kernels.iter().flat_map(|kernel| kernel.reads()) {
        let buffer = &mut plan.buffers[id.0];
        if let Role::Constant(source) = buffer.role.clone() {
            let layout = layouts.remove(&id);
            weights.push((id, Weight { len: layout.as_ref().map_or(source.len(), Layout::len), source, layout }));
            buffer.role = Role::Unused;
        }
    }
    let replaced = plan.buffers.iter_mut().filter(|buffer| matches!(buffer.role, Role::Constant(_)));
    replaced.for_each(|buffer| buffer.role = Role::Unused);
    weights
}

/// Each with its axis that is the result's last.
fn right_operands(work: &mut Work) -> Vec<(&mut Access, usize)> {
    match work {
        Work::MatMul { a, b } => vec![(b, a.view.shape.len() - 1)],
        Work::Conv { w, .. } => vec![(w, 0)],
        Work::Recurrent { operands, .. } => vec![(&mut operands[1], 3)],
        Work::Quantised { product, zeros, scales, .. } => {
            right_operands(product).into_iter().chain([(zeros, 1), (scales, 1)]).collect()
        }
        _ => Vec::new(),
    }
}
