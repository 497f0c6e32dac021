//! What a running kernel can reach: its inputs, its output, working memory and the threads.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use tensorweft_compiler::BufferId;
use tensorweft_graph::Sizes;

use crate::block::CACHE_LINE;
use crate::fences::fence;
use crate::interpreter::Registers;
use crate::pool::Pool;

/// Below this much work, counted in elements moved or vector operations, a second thread costs more than it gives.
const MIN_TASK_COST: usize = 12_000;
/// More tasks than threads, so that a thread that is held up leaves its share to the others.
pub const TASKS_PER_THREAD: usize = 8;

/// A slice of which several threads write disjoint parts.
#[derive(Clone, Copy)]
pub struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: all access goes through unsafe methods, whose callers keep threads apart.
unsafe impl<T: Send + Sync> Sync for Shared<'_, T> {}

impl<'a, T: Pod> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// A slice that is only ever read.
    pub fn read_only(slice: &'a [T]) -> Self {
        Self { start: slice.as_ptr().cast_mut(), len: slice.len(), borrow: PhantomData }
    }

    pub fn part(self, start: usize, len: usize) -> Self {
        assert!(start <= self.len && len <= self.len - start, "a kernel reached outside its buffer");
        Self { start: self.start.wrapping_add(start), len, ..self }
    }

    /// All but the first `count`.
    pub fn after(self, count: usize) -> Self {
        self.part(count, self.len.saturating_sub(count))
    }

    pub fn cast<U: Pod>(self) -> Shared<'a, U> {
        let start = if self.len == 0 { std::ptr::dangling_mut() } else { self.start.cast::<U>() };
        assert!(start.is_aligned());
        Shared { start, len: self.len * size_of::<T>() / size_of::<U>(), borrow: PhantomData }
    }

    pub fn as_ptr(self) -> *mut T {
        self.start
    }

    /// # Safety
    /// Nothing writes these elements while the slice lives.
    pub unsafe fn as_slice(self) -> &'a [T] {
        // SAFETY: the elements are in bounds, and the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// # Safety
    /// This did not come from `read_only`, and nothing else touches these elements while the slice lives.
    pub unsafe fn as_mut_slice(self) -> &'a mut [T] {
        // SAFETY: the elements are in bounds, and the caller rules out other users.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

pub struct Context<'a, S> {
    pub simd: S,
    pub pool: &'a Pool,
    /// Whether the output, and the work's input, are in this thread's cache, so that prefetching them is a waste.
    pub cached: [bool; 2],
    /// Those of the run, if the kernel was bound for a longer KV cache.
    pub sizes: Option<&'a Sizes>,
    buffers: &'a [Shared<'a, u8>],
    output: BufferId,
}

impl<'a, S> Context<'a, S> {
    /// # Safety
    /// `buffers[output]` is writable and overlaps no other buffer that the kernel reads, and nothing else writes any
    /// of them while the context lives.
    pub unsafe fn new(simd: S, pool: &'a Pool, buffers: &'a [Shared<u8>], output: BufferId) -> Self {
        Self { simd, pool, cached: [false; 2], sizes: None, buffers, output }
    }

    /// A buffer that the kernel reads.
    pub fn read<T: Pod>(&self, buffer: BufferId) -> &'a [T] {
        assert_ne!(buffer, self.output);
        // SAFETY: by the promise made to `new`, only the output is written.
        unsafe { self.buffers[buffer.0].cast().as_slice() }
    }

    pub fn output<T: Pod>(&self) -> Shared<'a, T> {
        self.buffers[self.output.0].cast()
    }

    /// Runs `tasks` in parallel, each with its thread's scratch memory.
    pub fn for_each(&self, tasks: usize, body: impl Fn(usize, &mut Scratch) + Sync) {
        thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());
        self.pool.for_each(tasks, &|task| {
            SCRATCH.with_borrow_mut(|scratch| {
                scratch.registers.forget();
                scratch.spare_registers.forget();
                body(task, scratch)
            })
        });
    }

    /// Splits `0..items`, each of which takes `cost`, into ranges that are worth a task.
    pub fn for_ranges(&self, items: usize, cost: usize, body: impl Fn(Range<usize>, &mut Scratch) + Sync) {
        let tasks = self.tasks_for(items.saturating_mul(cost)).min(items);
        self.for_each(tasks, |task, scratch| body(share(items, tasks, task), scratch));
    }

    /// Has threads `fill` ranges of the parts of `out`, which are `len` each.
    pub fn fill_parts(&self, out: &mut [f32], len: usize, fill: impl Fn(Range<usize>, &mut [f32]) + Sync) {
        let (count, out) = (out.len().checked_div(len).unwrap_or(0), Shared::new(out));
        self.for_ranges(count, len, |range, _| {
            // SAFETY: the ranges are disjoint.
            let part = unsafe { out.part(range.start * len, range.len() * len).as_mut_slice() };
            fill(range, part)
        });
    }

    /// How many tasks to split this much work into.
    pub fn tasks_for(&self, cost: usize) -> usize {
        tasks_for(cost, self.pool.threads())
    }
}

pub fn tasks_for(cost: usize, threads: usize) -> usize {
    match (cost / MIN_TASK_COST).min(threads * TASKS_PER_THREAD) {
        _ if threads == 1 => 1,
        few if few < threads => few.max(1),
        many => many / threads * threads,
    }
}

/// Part `index` of `0..total`, when that is cut into `parts` whose sizes differ by at most one.
pub fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    // The product can pass 32 bits, which is all that wasm has.
    let start =
        |index: usize| index * (total / parts) + (index as u64 * (total % parts) as u64 / parts as u64) as usize;
    start(index)..start(index + 1)
}

/// `range` in consecutive pieces of at most `len`.
pub fn chunks(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

/// A thread's working memory. It grows to what the largest task needs, and is reused until it has long been too large.
#[derive(Default)]
pub struct Scratch {
    pub registers: Registers,
    /// For a second formula that alternates with the first.
    pub spare_registers: Registers,
    pub floats: Floats,
    /// For what a task keeps while it takes the others again and again.
    pub spare_floats: Floats,
    pub words: Vec<u64>,
}

#[derive(Default)]
pub struct Floats {
    room: Vec<f32>,
    /// How many tasks in a row have needed little of a large room.
    underused: usize,
}

impl Floats {
    /// Slices of these lengths, each on a cache line of its own, with arbitrary contents.
    pub fn take<const N: usize>(&mut self, lens: [usize; N]) -> [&mut [f32]; N] {
        const LINE: usize = CACHE_LINE / size_of::<f32>();
        let total = lens.iter().map(|len| len.next_multiple_of(LINE)).sum::<usize>() + LINE;
        const LARGE: usize = 1 << 18;
        const PATIENCE: usize = 10_000;
        self.underused = if self.room.len() > LARGE.max(2 * total) { self.underused + 1 } else { 0 };
        if self.underused > PATIENCE {
            self.room = Vec::new();
        }
        self.room.resize(self.room.len().max(total), 0.0);
        let start = self.room.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<f32>();
        let mut rest = &mut self.room[start..];
        fence(rest, 0..0);
        lens.map(|len| {
            let part = rest.split_off_mut(..len.next_multiple_of(LINE)).expect("room was made");
            fence(part, 0..len);
            &mut part[..len]
        })
    }
}
