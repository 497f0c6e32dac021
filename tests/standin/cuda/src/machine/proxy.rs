//! The asynchronous proxy of sm_90: mbarriers, and the parts of shared memory that tensor copies and `wgmma` are using.
//!
//! Both do their work at once here. Until a warp has waited as the ISA demands, touching what they use is a race.
//! Warps take turns only at barriers, so a wait cannot be ended by a later warp.

use std::collections::HashMap;
use std::ops::Range;

#[derive(Default)]
pub struct Proxy {
    /// By offset, as are the ranges.
    barriers: HashMap<usize, Barrier>,
    uses: Vec<(Range<usize>, Use)>,
}

struct Barrier {
    arrivals: u32,
    pending: u32,
    bytes: i64,
    /// How many phases have ended.
    phase: u32,
    /// The thread that initialised it, until that thread's proxy fence.
    unfenced: Option<usize>,
}

enum Use {
    /// `seen` has a bit for each warp whose threads have all waited for that phase.
    Copy {
        barrier: usize,
        phase: u32,
        seen: u32,
    },
    Wgmma {
        warp: usize,
        group: usize,
        done: bool,
    },
}

impl Barrier {
    fn advance_phase(&mut self) {
        if (self.pending, self.bytes) == (0, 0) {
            (self.pending, self.phase) = (self.arrivals, self.phase + 1);
        }
    }
}

/// An error says what the operation conflicts with.
impl Proxy {
    pub fn is_idle(&self) -> bool {
        self.uses.is_empty()
    }

    /// Shared memory must outlast the copies to it.
    pub fn has_unawaited_copy(&self) -> bool {
        self.uses.iter().any(|(_, usage)| matches!(usage, Use::Copy { seen: 0, .. }))
    }

    /// What one warp has waited for, all have from now on.
    pub fn pass_barrier(&mut self) {
        self.uses.retain(|(_, usage)| matches!(usage, Use::Copy { seen: 0, .. } | Use::Wgmma { done: false, .. }));
    }

    pub fn check(&self, range: &Range<usize>, warp: usize, writes: bool) -> Result<(), String> {
        for (_, usage) in self.uses.iter().filter(|(used, _)| used.start < range.end && range.start < used.end) {
            match *usage {
                Use::Copy { seen, .. } if writes || seen >> warp & 1 == 0 => {
                    return Err("a tensor copy to it has not been waited for".into());
                }
                Use::Wgmma { warp, .. } if writes => return Err(format!("a wgmma of warp {warp} may be reading it")),
                _ => {}
            }
        }
        Ok(())
    }

    fn barrier(&mut self, offset: usize) -> Result<&mut Barrier, String> {
        self.barriers.get_mut(&offset).ok_or_else(|| "no mbarrier has been initialised there".into())
    }

    pub fn initialise(&mut self, offset: usize, arrivals: u32, thread: usize) {
        let barrier = Barrier { arrivals, pending: arrivals, bytes: 0, phase: 0, unfenced: Some(thread) };
        self.barriers.insert(offset, barrier);
    }

    pub fn fence(&mut self, thread: usize) {
        self.barriers
            .values_mut()
            .for_each(|barrier| _ = barrier.unfenced.take_if(|initialiser| *initialiser == thread));
    }

    pub fn arrive(&mut self, offset: usize, expected_bytes: u32) -> Result<(), String> {
        let barrier = self.barrier(offset)?;
        barrier.pending = barrier.pending.checked_sub(1).ok_or("its phase has had all of its arrivals")?;
        barrier.bytes += i64::from(expected_bytes);
        barrier.advance_phase();
        Ok(())
    }

    /// Notes a copy to `range`, and counts its bytes on a barrier.
    pub fn copy(&mut self, range: Range<usize>, offset: usize) -> Result<(), String> {
        let barrier = self.barrier(offset)?;
        if barrier.unfenced.is_some() {
            return Err("no proxy fence follows the mbarrier's initialisation".into());
        }
        let phase = barrier.phase;
        barrier.bytes -= range.len() as i64;
        barrier.advance_phase();
        self.uses.push((range, Use::Copy { barrier: offset, phase, seen: 0 }));
        Ok(())
    }

    /// Whether the phase before the current one has this parity. `warp` is given if all of its threads ask.
    pub fn try_wait(&mut self, offset: usize, parity: u32, warp: Option<usize>) -> Result<bool, String> {
        let current = self.barrier(offset)?.phase;
        let has_ended = current % 2 != parity;
        for (_, usage) in &mut self.uses {
            if let (Use::Copy { barrier, phase, seen }, Some(warp)) = (usage, warp)
                && has_ended
                && *barrier == offset
                && *phase < current
            {
                *seen |= 1 << warp;
            }
        }
        Ok(has_ended)
    }

    pub fn start_wgmma(&mut self, range: Range<usize>, warp: usize, group: usize) {
        self.uses.push((range, Use::Wgmma { warp, group, done: false }));
    }

    /// Ends a warp's `wgmma`s in the groups before `end`.
    pub fn end_wgmmas(&mut self, waiting_warp: usize, end: usize) {
        for (_, usage) in &mut self.uses {
            if let Use::Wgmma { warp, group, done } = usage {
                *done |= *warp == waiting_warp && *group < end;
            }
        }
    }
}
