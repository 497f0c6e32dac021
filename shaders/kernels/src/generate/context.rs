//! What every generator shares: the kernel's buffers, loads from them, and the epilogue that ends in a store.

use std::cell::{Cell, OnceCell, RefCell};

use tensorweft_compiler::{Access, Buffer, BufferId, Kernel};
use tensorweft_graph::{DType, Dim};

use super::index::{advance, divides, has_runs, last, leading, unravel};
use super::quantised::{Int8, prepared_dtype};
use super::{ACTIVATIONS, Form};
use crate::ir::{Builder, Mem, Mma, Space, Type, Val};
use crate::launch_fusion::by_position;
use crate::library::dtypes::{decode, element, encode};
use crate::target::Abilities;
use crate::tensor_map::Mapped;

type Held<'b> = (Access, Vec<Val<'b>>);

pub(super) struct Context<'b> {
    pub(super) b: &'b Builder,
    pub(super) kernel: &'b Kernel,
    pub(super) form: Form,
    pub(super) can: &'b Abilities,
    /// The rows and columns that a workgroup computes, which a tiled kernel notes for reports.
    pub(super) tile: Cell<Option<[u32; 2]>>,
    /// Set by an int8 GEMM, whose accumulators are not yet its results.
    pub(super) int8: OnceCell<Int8<'b>>,
    buffers: &'b [Buffer],
    /// Numbered in order of use, so that kernels which differ only in their buffers come out the same.
    bindings: RefCell<Vec<(BufferId, Mem<'b>)>>,
    maps: RefCell<Vec<Mapped>>,
    /// While several expressions are evaluated at one position: what has been loaded or computed there.
    held: RefCell<Option<Vec<Held<'b>>>>,
    /// Workgroup memory that may be used again, with its length and whether it is in use.
    shared: RefCell<Vec<(Mem<'b>, u32, bool)>>,
}

impl<'b> Context<'b> {
    pub(super) fn new(
        b: &'b Builder,
        kernel: &'b Kernel,
        form: Form,
        buffers: &'b [Buffer],
        can: &'b Abilities,
    ) -> Self {
        let cx = Self::without_output(b, kernel, form, buffers, can);
        cx.bind_output(kernel.output.buffer, kernel.epilogue.dtype());
        cx
    }

    pub(super) fn without_output(
        b: &'b Builder,
        kernel: &'b Kernel,
        form: Form,
        buffers: &'b [Buffer],
        can: &'b Abilities,
    ) -> Self {
        Self {
            b,
            kernel,
            form,
            can,
            tile: Cell::default(),
            int8: OnceCell::new(),
            buffers,
            bindings: RefCell::default(),
            held: RefCell::default(),
            shared: RefCell::default(),
            maps: RefCell::default(),
        }
    }

    pub(super) fn into_bindings(self) -> (Vec<BufferId>, Vec<Mapped>) {
        (self.bindings.into_inner().into_iter().map(|(buffer, _)| buffer).collect(), self.maps.into_inner())
    }

    /// For another kernel of the same launch.
    pub(super) fn for_kernel(self, kernel: &'b Kernel) -> Self {
        Self { kernel, ..self }
    }

    /// Makes `memory` stand for a buffer.
    pub(super) fn bind(&self, buffer: BufferId, memory: Mem<'b>) {
        self.bindings.borrow_mut().push((buffer, memory));
    }

    /// Outputs are bound before any input.
    pub(super) fn bind_output(&self, buffer: BufferId, dtype: DType) -> Mem<'b> {
        self.memory_in(Space::Output, buffer, dtype)
    }

    /// Workgroup memory, which is the caller's until [`Context::release_shared`].
    pub(super) fn shared(&self, len: u32, ty: Type) -> Mem<'b> {
        let all = &mut *self.shared.borrow_mut();
        if let Some((memory, _, is_used)) =
            all.iter_mut().find(|(memory, size, is_used)| !is_used && *size == len && memory.element == ty)
        {
            *is_used = true;
            return *memory;
        }
        let memory = self.b.memory(Space::Workgroup(len), ty);
        all.push((memory, len, true));
        memory
    }

    /// Comes after a barrier.
    pub(super) fn release_shared(&self) {
        self.shared.borrow_mut().iter_mut().for_each(|(.., is_used)| *is_used = false);
    }

    /// All that `body` evaluates is at the same row-major positions, so it loads nothing twice.
    pub(super) fn at_one_position<T>(&self, body: impl FnOnce() -> T) -> T {
        self.held.replace(Some(Vec::new()));
        let result = body();
        self.held.take();
        result
    }

    /// Notes the values of an access, within [`Context::at_one_position`].
    pub(super) fn hold(&self, access: &Access, values: &[Val<'b>]) {
        if let Some(held) = &mut *self.held.borrow_mut() {
            held.push((by_position(access), values.to_vec()));
        }
    }

    pub(super) fn held(&self, access: &Access) -> Option<Vec<Val<'b>>> {
        let held = self.held.borrow();
        let (held, wanted) = (held.as_ref()?, by_position(access));
        // An update in place has been loaded first, and computed since.
        held.iter().rfind(|(known, _)| *known == wanted).map(|(_, values)| values.clone())
    }

    pub(super) fn is_holding(&self) -> bool {
        self.held.borrow().is_some()
    }

    pub(super) fn unbind(&self, buffer: BufferId) {
        self.bindings.borrow_mut().retain(|(bound, _)| *bound != buffer);
    }

    /// Binds a tensor map and its buffer, and gives the map's number.
    pub(super) fn map(&self, mapped: Mapped) -> usize {
        self.source(mapped.buffer);
        let maps = &mut *self.maps.borrow_mut();
        maps.push(mapped);
        maps.len() - 1
    }

    fn memory(&self, buffer: BufferId, dtype: DType) -> Mem<'b> {
        self.memory_in(Space::Input, buffer, dtype)
    }

    fn memory_in(&self, space: Space, buffer: BufferId, dtype: DType) -> Mem<'b> {
        let bindings = &mut *self.bindings.borrow_mut();
        bindings.iter().find(|(bound, _)| *bound == buffer).map(|&(_, memory)| memory).unwrap_or_else(|| {
            let memory = self.b.memory(space, element(dtype));
            bindings.push((buffer, memory));
            memory
        })
    }

    /// The matrix instruction that takes these operands, if the target has one.
    pub(super) fn mma_for(&self, operands: &[&Access]) -> Option<Mma> {
        let takes = |mma: &Mma| operands.iter().all(|operand| self.dtype(operand.buffer) == mma.dtype);
        self.can.matrix.iter().copied().find(takes)
    }

    pub(super) fn dtype(&self, buffer: BufferId) -> DType {
        self.form.route.filter(|_| buffer == ACTIVATIONS).map_or_else(|| self.buffers[buffer.0].dtype, prepared_dtype)
    }

    /// One of the plan's buffers.
    pub(super) fn source(&self, buffer: BufferId) -> InputBuffer<'b> {
        self.typed_source(buffer, self.dtype(buffer))
    }

    pub(super) fn typed_source(&self, buffer: BufferId, dtype: DType) -> InputBuffer<'b> {
        InputBuffer { memory: self.memory(buffer, dtype), dtype, predicated: self.can.warp.is_some() }
    }

    /// Runs the epilogue on `lanes` neighbours along the last axis, from the position `at`, and stores them.
    /// `results` holds the work's value for each, and is empty for a map. They start at a multiple of their number.
    pub(super) fn finish_at(&self, at: &[Val<'b>], lanes: u32, results: &[Val<'b>]) {
        self.store(self.kernel, at, &self.evaluate(&self.kernel.epilogue, at, at.len() - 1, lanes, results));
    }

    /// Stores the values of a kernel's epilogue.
    pub(super) fn store(&self, Kernel { epilogue, output, .. }: &Kernel, at: &[Val<'b>], values: &[Val<'b>]) {
        let (dtype, view, axis) = (epilogue.dtype(), &output.view, at.len() - 1);
        let lanes = values.len() as u32;
        let values: Vec<Val<'b>> = values.iter().map(|&value| encode(value, dtype)).collect();
        let (memory, start) = (self.memory(output.buffer, dtype), advance(self.b.dim(&view.offset), at, &view.strides));
        if has_runs(view, axis, lanes) {
            return memory.store(start >> lanes.ilog2(), &values);
        }
        for (lane, value) in (0..).zip(values) {
            memory.set(start + self.b.u32(lane) * &view.strides[axis], value);
        }
    }

    /// The output's elements as they are stored, for a kernel that has no epilogue to run.
    pub(super) fn output(&self) -> Mem<'b> {
        self.bindings.borrow()[0].1
    }

    /// Replaces an element of the output that no other thread touches.
    pub(super) fn change(&self, at: Val<'b>, new: impl FnOnce(Val<'b>) -> Val<'b>) {
        let dtype = self.kernel.epilogue.dtype();
        let memory = self.memory(self.kernel.output.buffer, dtype);
        memory.set(at, encode(new(decode(memory.get(at), dtype)), dtype));
    }

    /// The same for `results` from `column` on, in a `row` that counts over all the leading axes.
    pub(super) fn finish(&self, row: Val<'b>, column: Val<'b>, results: &[Val<'b>]) {
        let mut at = unravel(row, leading(self.kernel.shape()));
        at.push(column);
        self.finish_at(&at, results.len() as u32, results);
    }

    /// The row at which the results for one split of a split-K GEMM start.
    pub(super) fn first_row(&self, split: Val<'b>) -> Val<'b> {
        if self.form.split_k == 1 { self.b.u32(0) } else { split * &self.kernel.shape()[1] }
    }

    /// As [`Context::finish`], for four results that may overhang a block of `width` columns from column `first` on.
    /// `column` counts within the block, and is a multiple of four.
    pub(super) fn finish_quad(&self, row: Val<'b>, first: Val<'b>, column: Val<'b>, width: &Dim, quad: &[Val<'b>]) {
        if divides(4, width) && divides(4, last(self.kernel.shape())) {
            return self.b.when(column.below(width), || self.finish(row, first + column, quad));
        }
        self.b.repeat(4, |lane| {
            let result = (1..4).fold(quad[0], |result, at| lane.equals(at).select(quad[at as usize], result));
            self.b.when((column + lane).below(width), || self.finish(row, first + column + lane, &[result]));
        });
    }
}

/// A buffer that the kernel reads.
#[derive(Clone, Copy)]
pub(super) struct InputBuffer<'b> {
    memory: Mem<'b>,
    dtype: DType,
    /// Whether the target can skip a load at no cost.
    predicated: bool,
}

impl<'b> InputBuffer<'b> {
    pub(super) fn number(self) -> usize {
        self.memory.number()
    }

    /// The same buffer as raw words.
    pub(super) fn words(self) -> Self {
        Self { memory: self.memory.view(Type::U32), dtype: DType::U32, ..self }
    }

    pub(super) fn element_bytes(self) -> u32 {
        self.dtype.size() as u32
    }

    /// `lanes` values from element `start`, which is a multiple of `lanes`.
    pub(super) fn load(self, start: Val<'b>, lanes: u32) -> Vec<Val<'b>> {
        self.vector(start >> lanes.ilog2(), lanes)
    }

    /// The `index`th vector of `lanes` values.
    pub(super) fn vector(self, index: Val<'b>, lanes: u32) -> Vec<Val<'b>> {
        self.memory.load(index, lanes).into_iter().map(|x| decode(x, self.dtype)).collect()
    }

    /// As [`InputBuffer::load`], or zeros unless `valid`.
    pub(super) fn load_if(self, valid: Val<'b>, start: Val<'b>, lanes: u32) -> Vec<Val<'b>> {
        self.load_or(valid, start, lanes, valid.builder.constant(self.memory.element.register(), 0))
    }

    /// The same with `otherwise` as the stored element. So that loads overlap it does not branch, but reads the first
    /// vector instead. A predicated vector is better still: nothing waits for it until its values are used.
    pub(super) fn load_or(self, valid: Val<'b>, start: Val<'b>, lanes: u32, otherwise: Val<'b>) -> Vec<Val<'b>> {
        let b = valid.builder;
        let stored: Vec<Val<'b>> = if self.predicated && lanes == 4 {
            let stored: Vec<_> = (0..lanes).map(|_| b.var(otherwise)).collect();
            b.when(valid, || stored.iter().zip(self.memory.load(start >> 2, lanes)).for_each(|(var, x)| var.set(x)));
            stored.iter().map(|var| var.get()).collect()
        } else {
            let loaded = self.memory.load(valid.select(start, 0) >> lanes.ilog2(), lanes);
            loaded.into_iter().map(|x| valid.select(x, otherwise)).collect()
        };
        stored.into_iter().map(|x| decode(x, self.dtype)).collect()
    }
}
