//! Places a plan's temporaries so that those which are never alive together share memory.

use std::collections::BTreeSet;
use std::ops::Range;

use tensorweft_graph::{Dim, Error, ErrorKind, Result, Sizes};

use crate::{BufferId, Plan, Role};

/// When each temporary is born and dies. A kernel's output never shares memory with what the kernel reads.
pub struct Liveness {
    buffers: usize,
    events: Vec<Event>,
}

enum Event {
    Born { buffer: BufferId, bytes: Dim },
    Died(BufferId),
}

/// Temporaries as parts of one block.
pub struct Arena {
    /// By buffer; zero for those that are not temporaries.
    pub offsets: Vec<usize>,
    pub bytes: usize,
}

/// Temporaries as whole allocations, for devices that cannot read and write one allocation in the same launch.
pub struct Slots {
    /// By buffer; `None` for those that are not temporaries.
    pub slot_of: Vec<Option<usize>>,
    /// By slot.
    pub bytes: Vec<usize>,
}

impl Liveness {
    pub fn of(plan: &Plan) -> Self {
        Self::in_steps(plan, (0..plan.kernels.len()).map(|position| position..position + 1), |_| true)
    }

    /// The kernels of each step run at the same time, and only the temporaries that are `stored` get a place.
    pub fn in_steps(plan: &Plan, steps: impl Iterator<Item = Range<usize>>, stored: impl Fn(BufferId) -> bool) -> Self {
        let temporaries = |step: Range<usize>| {
            let mut used = Vec::new();
            for kernel in &plan.kernels[step] {
                for buffer in kernel.reads().into_iter().chain([kernel.output.buffer]) {
                    if plan.buffer(buffer).role == Role::Temporary && stored(buffer) && !used.contains(&buffer) {
                        used.push(buffer);
                    }
                }
            }
            used
        };
        let (steps, mut last_use): (Vec<_>, _) = (steps.map(temporaries).collect(), vec![0; plan.buffers.len()]);
        for (position, used) in steps.iter().enumerate() {
            used.iter().for_each(|buffer| last_use[buffer.0] = position);
        }
        let (mut events, mut born) = (Vec::new(), vec![false; plan.buffers.len()]);
        for (position, used) in steps.into_iter().enumerate() {
            for &buffer in used.iter().filter(|buffer| !std::mem::replace(&mut born[buffer.0], true)) {
                events.push(Event::Born { buffer, bytes: &plan.buffer(buffer).len * plan.buffer(buffer).dtype.size() });
            }
            events.extend(used.into_iter().filter(|buffer| last_use[buffer.0] == position).map(Event::Died));
        }
        Self { buffers: plan.buffers.len(), events }
    }

    /// Best fit over the gaps of one block, with every offset a multiple of `alignment`.
    pub fn arena(&self, sizes: &Sizes, alignment: usize) -> Result<Arena> {
        let mut arena = Arena { offsets: vec![0; self.buffers], bytes: 0 };
        let (mut gaps, mut ends) = (Gaps::default(), vec![0; self.buffers]);
        for event in &self.events {
            match event {
                Event::Born { buffer, bytes } => {
                    let bytes = bytes.size_at(sizes)?.max(1).checked_next_multiple_of(alignment);
                    let Range { start, end } = bytes.and_then(|bytes| gaps.take(bytes)).ok_or_else(too_large)?;
                    (arena.offsets[buffer.0], ends[buffer.0], arena.bytes) = (start, end, arena.bytes.max(end));
                }
                Event::Died(buffer) => gaps.give(arena.offsets[buffer.0]..ends[buffer.0]),
            }
        }
        Ok(arena)
    }

    /// Each temporary takes the smallest free slot that holds it, or else grows the largest.
    pub fn slots(&self, sizes: &Sizes) -> Result<Slots> {
        let mut slots = Slots { slot_of: vec![None; self.buffers], bytes: Vec::new() };
        // The bytes and the number of each.
        let mut free: BTreeSet<(usize, usize)> = BTreeSet::new();
        for event in &self.events {
            match event {
                Event::Born { buffer, bytes } => {
                    let bytes = bytes.size_at(sizes)?;
                    let best = free.range((bytes, 0)..).next().or(free.last()).copied();
                    let slot = best.inspect(|best| _ = free.remove(best)).map_or(slots.bytes.len(), |(_, slot)| slot);
                    slots.bytes.resize(slots.bytes.len().max(slot + 1), 0);
                    (slots.slot_of[buffer.0], slots.bytes[slot]) = (Some(slot), slots.bytes[slot].max(bytes));
                }
                Event::Died(buffer) => {
                    slots.slot_of[buffer.0].into_iter().for_each(|slot| _ = free.insert((slots.bytes[slot], slot)))
                }
            }
        }
        Ok(slots)
    }
}

/// The free parts of a block that is in use up to `end`.
#[derive(Default)]
struct Gaps {
    /// The length and the start of each, and its start and length.
    by_length: BTreeSet<(usize, usize)>,
    by_start: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Gaps {
    fn take(&mut self, bytes: usize) -> Option<Range<usize>> {
        let Some(&(len, start)) = self.by_length.range((bytes, 0)..).next() else {
            self.end = self.end.checked_add(bytes)?;
            return Some(self.end - bytes..self.end);
        };
        self.remove(start, len);
        self.insert(start + bytes, len - bytes);
        Some(start..start + bytes)
    }

    fn give(&mut self, Range { mut start, mut end }: Range<usize>) {
        if let Some(&(next, len)) = self.by_start.range((end, 0)..).next().filter(|gap| gap.0 == end) {
            self.remove(next, len);
            end += len;
        }
        if let Some(&(before, len)) = self.by_start.range(..(start, 0)).next_back().filter(|gap| gap.0 + gap.1 == start)
        {
            self.remove(before, len);
            start = before;
        }
        if end == self.end { self.end = start } else { self.insert(start, end - start) }
    }

    fn insert(&mut self, start: usize, len: usize) {
        if len > 0 {
            self.by_length.insert((len, start));
            self.by_start.insert((start, len));
        }
    }

    fn remove(&mut self, start: usize, len: usize) {
        self.by_length.remove(&(len, start));
        self.by_start.remove(&(start, len));
    }
}

fn too_large() -> Error {
    Error::new(ErrorKind::OutOfMemory, "the run needs more memory than can be addressed")
        .with_help("use a smaller batch or input")
}
