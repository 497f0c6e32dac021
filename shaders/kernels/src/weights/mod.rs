//! Constants on their way to a device. Those of a matmul or conv are laid out afresh with the result's last axis
//! innermost and padded to four, so that neighbouring threads read neighbouring vectors. Quantised ones are packed.

pub(crate) mod blocks;
pub(crate) mod packed;

use std::collections::HashMap;

use tensorweft_compiler::{Access, Buffer, BufferId, Expr, Plan, Role, View, Work};
use tensorweft_graph::{Array, Bytes, DType, Dim, Identity, Result, WeightFormat};

/// The contents of one constant buffer. No copy is made before [`Weight::upload`].
pub struct Weight {
    identity: Identity,
    source: Array,
    dtype: DType,
    len: usize,
    make: Box<dyn FnOnce(&Array) -> Bytes>,
}

#[derive(Hash)]
struct Layout {
    /// The size of each axis and its stride in the source, outermost first.
    outer: Vec<(usize, isize)>,
    inner: (usize, isize),
    offset: isize,
}

impl Weight {
    fn plain(source: Array) -> Self {
        Self::made(&source, Identity::of(&"plain"), source.dtype(), source.len(), |source| source.bytes().clone())
    }

    /// `len` elements of `dtype`, which `make` will make from `source` by the `method` that is identified.
    fn made(
        source: &Array,
        method: Identity,
        dtype: DType,
        len: usize,
        make: impl FnOnce(&Array) -> Bytes + 'static,
    ) -> Self {
        let identity = Identity::of(&(method, source.identity()));
        Self { identity, source: source.clone(), dtype, len, make: Box::new(make) }
    }

    fn laid_out(source: &Array, layout: Layout) -> Self {
        Self::made(source, Identity::of(&("laid out", &layout)), source.dtype(), layout.len(), move |source| {
            match source.dtype().size() {
                2 => Bytes::new(layout.apply(&source.raw::<u16>())),
                _ => Bytes::new(layout.apply(&source.raw::<u32>())),
            }
        })
    }

    /// Its key in a weight store.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Whether any other model that has the same numbers shares it.
    pub fn is_known_by_content(&self) -> bool {
        self.source.bytes().len() <= Bytes::KNOWN_BY_CONTENT
    }

    pub fn byte_len(&self) -> usize {
        self.len * self.dtype.size()
    }

    /// Hands the bytes to `copy`, and then lets go of them and of their source.
    pub fn upload<T>(self, copy: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        self.source.bytes().compute()?;
        let copied = copy(&(self.make)(&self.source));
        self.source.bytes().release();
        copied
    }
}

/// Where each position of some axes lies, in row-major order. An axis is a size and a stride.
fn starts(offset: isize, axes: &[(usize, isize)]) -> Vec<isize> {
    axes.iter().fold(vec![offset], |starts, &(size, stride)| {
        starts.iter().flat_map(|start| (0..size as isize).map(move |at| start + at * stride)).collect()
    })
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
        let starts = starts(self.offset, &self.outer);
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

/// The weights that are made for a plan's kernels, each once.
#[derive(Default)]
struct Made {
    weights: HashMap<BufferId, Weight>,
    /// By what they stand for, and the axis that is innermost.
    laid: HashMap<(Access, usize), Access>,
    /// The words and the zero points, by what they stand for, their format, and whether sums are exact.
    packed: HashMap<(Access, Access, WeightFormat, bool), [Access; 2]>,
}

impl Made {
    fn add(&mut self, buffers: &mut Vec<Buffer>, weight: Weight, view: View) -> Access {
        let buffer = BufferId(buffers.len());
        buffers.push(Buffer { dtype: weight.dtype, len: weight.len.into(), role: Role::Unused });
        self.weights.insert(buffer, weight);
        Access { buffer, view }
    }

    fn lay_out(&mut self, buffers: &mut Vec<Buffer>, access: &mut Access, inner: usize) {
        let Role::Constant(source) = buffers[access.buffer.0].role.clone() else { return };
        let Some((layout, view)) = Layout::of(&access.view, inner) else { return };
        let key = (access.clone(), inner);
        *access =
            self.laid.get(&key).cloned().unwrap_or_else(|| self.add(buffers, Weight::laid_out(&source, layout), view));
        self.laid.insert(key, access.clone());
    }

    /// The operands of a GEMM that is being tuned are inputs, and stand for packed ones.
    fn pack(&mut self, buffers: &mut Vec<Buffer>, work: &mut Work) {
        let whole = work.clone();
        let (Work::Quantised { gemm, zeros, .. } | Work::Integer { gemm, zeros, .. }) = work else { return };
        let (Work::MatMul { b: quantised, .. } | Work::Conv { w: quantised, .. }) = &mut **gemm else { return };
        let [Role::Constant(stored), Role::Constant(points)] =
            [&quantised, &zeros].map(|it| buffers[it.buffer.0].role.clone())
        else {
            return;
        };
        let key = (quantised.clone(), zeros.clone(), packed::format(&whole), packed::is_integer(&whole));
        let made = self.packed.get(&key).cloned().unwrap_or_else(|| {
            packed::pack(&whole, &stored, &points).map(|(weight, view)| self.add(buffers, weight, view))
        });
        self.packed.insert(key, made.clone());
        [*quantised, *zeros] = made;
    }
}

/// Takes the constants that kernels read out of `plan`, which is left with `Role::Unused` in their place.
pub(crate) fn extract(plan: &mut Plan) -> Vec<(BufferId, Weight)> {
    let mut made = Made::default();
    for kernel in &mut plan.kernels {
        made.pack(&mut plan.buffers, &mut kernel.work);
        let all = kernel.work.operands().into_iter().chain(Expr::accesses(&kernel.epilogue));
        let reads: Vec<BufferId> = all.map(|access| access.buffer).collect();
        // A second form of a buffer that the kernel also reads elsewhere would take a binding that it may not have.
        if let Some((weight, inner)) = right_operand(&mut kernel.work)
            && reads.iter().filter(|&&read| read == weight.buffer).count() == 1
        {
            made.lay_out(&mut plan.buffers, weight, inner);
        }
    }
    let mut weights = Vec::new();
    for id in plan.kernels.iter().flat_map(|kernel| kernel.reads()) {
        let buffer = &mut plan.buffers[id.0];
        if let Role::Constant(source) = buffer.role.clone() {
            weights.push((id, Weight::plain(source)));
            buffer.role = Role::Unused;
        }
        weights.extend(made.weights.remove_entry(&id));
    }
    let replaced = plan.buffers.iter_mut().filter(|buffer| matches!(buffer.role, Role::Constant(_)));
    replaced.for_each(|buffer| buffer.role = Role::Unused);
    weights
}

/// The matrix of floats that is read along the result's last axis, with that axis.
fn right_operand(work: &mut Work) -> Option<(&mut Access, usize)> {
    match work {
        Work::MatMul { a, b } => Some((b, a.view.shape.len() - 1)),
        Work::Conv { w, .. } => Some((w, 0)),
        Work::Recurrent { operands, .. } | Work::RecurrentGradient { operands, .. } => Some((&mut operands[1], 3)),
        Work::Quantised { scales, .. } => Some((scales, 1)),
        _ => None,
    }
}
