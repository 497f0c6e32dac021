//! Control flow. Of a warp's divergent paths the one that is furthest behind in the text runs first, so the lanes of
//! structured code meet again where their paths join.

use std::array::from_fn;
use std::sync::Arc;

use super::{Action, Faults, Finding, Heap, Kernel, Memory, Preset, Registers, TensorMap, Traffic};
use crate::status::Status;

/// A warp that branches backward this often in one block is taken to hang.
const MAX_ITERATIONS: u32 = 1 << 26;

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub arguments: Vec<u64>,
    pub maps: Vec<TensorMap>,
}

struct Warp {
    registers: Registers,
    /// Where lanes go on from, and which ones, with the earliest last. Empty once all have exited.
    paths: Vec<(usize, u32)>,
    /// The instruction that ran last.
    at: usize,
    iterations: u32,
}

impl Launch {
    pub fn run(&self, heap: &mut Heap, faults: Faults, counts_passes: bool) -> Result<Traffic, Finding> {
        let kernel = &*self.kernel;
        let mut memory = Memory::new(self, heap, faults, counts_passes);
        let new = |_| Warp { registers: Registers::new(kernel.rows), paths: Vec::new(), at: 0, iterations: 0 };
        let mut warps: Vec<Warp> = (0..self.threads.div_ceil(32)).map(new).collect();
        // Backward, so that what a block writes past its own part is not mended by the next block.
        (0..self.blocks).rev().try_for_each(|block| {
            self.run_block(block, &mut warps, &mut memory).map_err(|Finding { status, detail }| {
                let line = kernel.code[warps[memory.warp].at].line;
                let text = kernel.source.lines().nth(line - 1).unwrap_or_default().trim();
                let place = format!("{}, block {block}, warp {}, line {line}", kernel.name, memory.warp);
                Finding { status, detail: format!("{detail}\n  in {place}: {text}") }
            })
        })?;
        Ok(memory.traffic)
    }

    fn run_block(&self, block: u32, warps: &mut [Warp], memory: &mut Memory) -> Result<(), Finding> {
        memory.start_block();
        for (number, warp) in warps.iter_mut().enumerate() {
            memory.warp = number;
            self.preset(&mut warp.registers, block, 32 * number as u32);
            warp.iterations = 0;
            warp.paths.push((0, memory.lanes_in_warp()));
        }
        loop {
            let mut first = None;
            for (number, warp) in warps.iter_mut().enumerate() {
                memory.warp = number;
                let barrier = warp.run(&self.kernel, memory)?;
                let expected = *first.get_or_insert(barrier);
                if barrier != expected {
                    let stop = |at: usize| format!("waits at line {}", self.kernel.code[at].line);
                    let [state, other] = [barrier, expected].map(|at| at.map_or("has exited".into(), stop));
                    return Err(Finding::undefined(format!(
                        "divergent barrier: this warp {state}, and warp 0 {other}"
                    )));
                }
            }
            if first.flatten().is_none() {
                let early =
                    || Finding::undefined("race: the block ends before a tensor copy has been waited for".into());
                return if memory.proxy.has_unawaited_copy() { Err(early()) } else { Ok(()) };
            }
            memory.pass_barrier();
        }
    }

    fn preset(&self, registers: &mut Registers, block: u32, first_thread: u32) {
        registers.poison();
        for (parameter, &value) in self.kernel.parameters.iter().zip(&self.arguments) {
            registers.write_bits(parameter.row, 8 * parameter.bytes, u32::MAX, [value; 32]);
        }
        for &(row, preset) in &self.kernel.presets {
            match preset {
                Preset::Wide(value) => registers.write(row, u32::MAX, [value; 32]),
                Preset::Word(value) => registers.write(row, u32::MAX, [value; 32]),
                Preset::Thread => registers.write(row, u32::MAX, from_fn(|lane| first_thread + lane as u32)),
                Preset::Lane => registers.write(row, u32::MAX, from_fn(|lane| lane as u32)),
                Preset::Threads => registers.write(row, u32::MAX, [self.threads; 32]),
                Preset::Block => registers.write(row, u32::MAX, [block; 32]),
                Preset::Blocks => registers.write(row, u32::MAX, [self.blocks; 32]),
            }
        }
    }
}

impl Warp {
    fn park(&mut self, at: usize, mask: u32) {
        match self.paths.binary_search_by(|path| at.cmp(&path.0)) {
            _ if mask == 0 => {}
            Ok(same) => self.paths[same].1 |= mask,
            Err(place) => self.paths.insert(place, (at, mask)),
        }
    }

    /// Runs up to a barrier, and gives its position, or else to the end.
    fn run(&mut self, kernel: &Kernel, memory: &mut Memory) -> Result<Option<usize>, Finding> {
        'paths: while let Some((start, mask)) = self.paths.pop() {
            let join = self.paths.last().map_or(kernel.code.len(), |path| path.0);
            for (at, instruction) in (start..).zip(&kernel.code[start..join]) {
                let active = match instruction.guard {
                    None => mask,
                    Some((row, true)) => mask & self.registers.mask(row),
                    Some((row, false)) => mask & !self.registers.mask(row),
                };
                self.at = at;
                match instruction.action {
                    _ if active == 0 => {}
                    Action::Compute(ref run) => run(&mut self.registers, active),
                    Action::Effect(ref run) => run(&mut self.registers, memory, active)?,
                    Action::Branch { uniform: true, .. } if active != mask => {
                        return Err(Finding::undefined(format!(
                            "divergent warp: only the lanes {active:#010x} branch"
                        )));
                    }
                    Action::Branch { .. } if self.iterations == MAX_ITERATIONS => {
                        return Err(Finding { status: Status::LaunchTimeout, detail: "a loop does not end".into() });
                    }
                    Action::Branch { target, .. } => {
                        self.iterations += u32::from(target <= at);
                        self.park(target, active);
                        self.park(at + 1, mask & !active);
                        continue 'paths;
                    }
                    Action::Barrier if active == memory.lanes_in_warp() => {
                        self.park(at + 1, mask);
                        return Ok(Some(at));
                    }
                    Action::Barrier => {
                        return Err(Finding::undefined(format!(
                            "divergent barrier: only the lanes {active:#010x} reach it"
                        )));
                    }
                    Action::Exit => {
                        self.park(at + 1, mask & !active);
                        continue 'paths;
                    }
                }
            }
            self.park(join, mask);
        }
        Ok(None)
    }
}
