//! Runs a grid, one block at a time. Each thread is a fiber, which runs until it must meet others.

use std::cell::RefCell;
use std::ops::Range;

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::matrix;
use crate::memory::{Checker, Heap, POISON};
use crate::module::Module;

/// Unoptimised code gives each of a kernel's values a place of its own.
const STACK_BYTES: usize = 1 << 20;

/// A thread's registers for one operand or result.
pub type Words = [u32; 8];

/// Mirrors the shim's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[expect(dead_code, reason = "the shim makes them")]
pub enum Meeting {
    Barrier,
    Shuffle,
    MfmaF16,
    MfmaBf16,
    WmmaF16,
    WmmaBf16,
    /// With a K of 16, and of 32.
    MfmaI8,
    MfmaI8K32,
    WmmaI8,
    /// With a K of 4.
    MfmaF32,
}

#[derive(Clone, Copy)]
struct Arrival {
    meeting: Meeting,
    /// Where in the code the thread waits.
    site: usize,
    operands: [Words; 3],
}

type Stop = Result<Arrival, String>;

/// Begins as the shim's does.
#[repr(C)]
pub struct Thread<'a> {
    thread: u32,
    block: u32,
    access: extern "C" fn(&Thread<'_>, usize, usize, bool),
    meet: extern "C" fn(&Thread<'_>, Meeting, usize, &mut [Words; 3]),
    yielder: &'a Yielder<Words, Stop>,
    checker: &'a RefCell<Checker<'a>>,
    stack: Range<usize>,
}

extern "C" fn access(thread: &Thread<'_>, address: usize, bytes: usize, writes: bool) {
    if !thread.stack.contains(&address) {
        let verdict = thread.checker.borrow_mut().access(thread.thread as u16, address, bytes, writes);
        if let Err(fault) = verdict {
            thread.yielder.suspend(Err(fault));
        }
    }
}

extern "C" fn meet(thread: &Thread<'_>, meeting: Meeting, site: usize, words: &mut [Words; 3]) {
    words[0] = thread.yielder.suspend(Ok(Arrival { meeting, site, operands: *words }));
}

struct Fiber<'a> {
    coroutine: Coroutine<Words, Stop, (), &'a mut DefaultStack>,
    /// `None` once the thread has ended.
    waiting: Option<Arrival>,
}

impl Fiber<'_> {
    fn resume(&mut self, result: Words) -> Result<(), String> {
        self.waiting = match self.coroutine.resume(result) {
            CoroutineResult::Yield(stop) => Some(stop?),
            CoroutineResult::Return(()) => None,
        };
        Ok(())
    }

    fn at(&self, site: usize) -> Option<[Words; 3]> {
        self.waiting.filter(|arrival| arrival.site == site).map(|arrival| arrival.operands)
    }
}

impl Drop for Fiber<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing on a fiber's stack has a destructor, and the kernel's frames could not be unwound.
        unsafe { self.coroutine.force_reset() }
    }
}

#[derive(Default)]
pub struct Stacks(Vec<DefaultStack>);

impl Stacks {
    /// The error says what the kernel did wrong.
    pub fn run(
        &mut self,
        module: &Module,
        heap: &Heap,
        [blocks, threads]: [u32; 2],
        values: &[u64],
    ) -> Result<(), String> {
        while self.0.len() < threads as usize {
            self.0.push(DefaultStack::new(STACK_BYTES).map_err(|error| error.to_string())?);
        }
        let checker = &RefCell::new(Checker::new(heap, module.shared.clone()));
        for block in 0..blocks {
            if !module.shared.is_empty() {
                // SAFETY: this is the module's own memory, and none of its threads is running.
                unsafe { (module.shared.start as *mut u8).write_bytes(POISON, module.shared.len()) };
            }
            let mut fibers = Vec::new();
            for (thread, memory) in (0..threads).zip(&mut self.0) {
                let stack = memory.limit().get()..memory.base().get();
                let body = move |yielder: &Yielder<Words, Stop>, _| {
                    // SAFETY: only lifetimes change, and the thread ends before the checker and the yielder do.
                    let (yielder, checker) = unsafe { (&*std::ptr::from_ref(yielder), &*std::ptr::from_ref(checker)) };
                    let thread = Thread { thread, block, access, meet, yielder, checker, stack };
                    // SAFETY: there is a value for each parameter, and every access is checked before it is made.
                    unsafe { (module.run)(&thread, values.as_ptr()) }
                };
                // SAFETY: the fiber is dropped before anything that it borrows.
                let coroutine = unsafe { Coroutine::with_stack_unchecked(memory, body) };
                fibers.push(Fiber { coroutine, waiting: None });
            }
            run_block(&mut fibers, module.wave as usize, checker).map_err(|fault| format!("block {block}: {fault}"))?;
        }
        Ok(())
    }
}

fn run_block(fibers: &mut [Fiber<'_>], wave_size: usize, checker: &RefCell<Checker<'_>>) -> Result<(), String> {
    loop {
        checker.borrow_mut().next_phase();
        for wave in fibers.chunks_mut(wave_size) {
            wave.iter_mut().try_for_each(|fiber| fiber.resume(Words::default()))?;
            while let Some(first) =
                wave.iter().find_map(|fiber| fiber.waiting.filter(|at| at.meeting != Meeting::Barrier))
            {
                let mut lanes: Vec<_> = wave.iter().map(|fiber| fiber.at(first.site)).collect();
                lanes.resize(wave_size, None);
                let results = match first.meeting {
                    Meeting::Shuffle => shuffle(&lanes)?,
                    meeting => {
                        let all: Option<Vec<_>> = lanes.iter().copied().collect();
                        matrix::multiply(meeting, &all.ok_or("only part of a wave is at a matrix instruction")?)?
                    }
                };
                for ((fiber, lane), result) in wave.iter_mut().zip(&lanes).zip(results) {
                    lane.map_or(Ok(()), |_| fiber.resume(result))?;
                }
            }
        }
        let Some(first) = fibers.iter().find_map(|fiber| fiber.waiting) else { return Ok(()) };
        if fibers.iter().any(|fiber| fiber.at(first.site).is_none()) {
            return Err("only part of the block is at a barrier".into());
        }
    }
}

/// `__shfl_xor`. A lane whose partner lies in a later group of `width` lanes keeps its own value.
fn shuffle(lanes: &[Option<[Words; 3]>]) -> Result<Vec<Words>, String> {
    let result = |(lane, operands): (usize, &Option<[Words; 3]>)| {
        let Some([[_, mask, width, ..], ..]) = *operands else { return Ok(Words::default()) };
        let (partner, width) = (lane ^ mask as usize, width as usize);
        let source = if partner / width > lane / width { lane } else { partner };
        let found = lanes.get(source).copied().flatten();
        found.map(|operands| operands[0]).ok_or_else(|| format!("lane {lane} shuffles with inactive lane {source}"))
    };
    lanes.iter().enumerate().map(result).collect()
}
