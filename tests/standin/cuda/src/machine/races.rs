//! Finds accesses to shared memory that no barrier orders. The lanes of a warp get no credit for running in step.

use std::ops::Range;

use super::Intent;

/// In place of a thread's number.
const NOBODY: u16 = u16::MAX;
const SEVERAL: u16 = u16::MAX - 1;

/// Who has touched a granule since the last barrier.
#[derive(Clone, Copy)]
struct Marks {
    reader: u16,
    writer: u16,
    /// Whether all the writes were atomic.
    atomic: bool,
    /// Whether an asynchronous copy to it has not been waited for. This outlasts barriers.
    in_flight: bool,
}

const UNTOUCHED: Marks = Marks { reader: NOBODY, writer: NOBODY, atomic: true, in_flight: false };

pub struct Races {
    marks: Vec<Marks>,
    granule_bits: u32,
}

impl Races {
    /// Every access is a whole number of granules.
    pub fn new(bytes: usize, granule: usize) -> Self {
        Self { marks: vec![UNTOUCHED; bytes.div_ceil(granule)], granule_bits: granule.ilog2() }
    }

    pub fn start_block(&mut self) {
        self.marks.fill(UNTOUCHED);
    }

    pub fn pass_barrier(&mut self) {
        self.marks.iter_mut().for_each(|marks| *marks = Marks { in_flight: marks.in_flight, ..UNTOUCHED });
    }

    fn covering(&mut self, offset: usize, len: usize) -> &mut [Marks] {
        &mut self.marks[offset >> self.granule_bits..(offset + len) >> self.granule_bits]
    }

    /// The error says what the access conflicts with.
    #[inline(always)]
    pub fn record(&mut self, intent: Intent, thread: usize, offset: usize, len: usize) -> Result<(), String> {
        let thread = if intent == Intent::ReadForWarp { SEVERAL } else { thread as u16 };
        let foreign = |other: u16| other != NOBODY && (other != thread || other == SEVERAL);
        let joined = |other: u16| if foreign(other) { SEVERAL } else { thread };
        for marks in self.covering(offset, len) {
            if marks.in_flight {
                return Err("an asynchronous copy to it has not been waited for".into());
            }
            if foreign(marks.writer) && !(marks.atomic && intent == Intent::Atomic) {
                return Err(unordered(marks.writer, "wrote"));
            }
            if matches!(intent, Intent::Read | Intent::ReadForWarp) {
                marks.reader = joined(marks.reader);
            } else if foreign(marks.reader) {
                return Err(unordered(marks.reader, "read"));
            } else {
                marks.writer = joined(marks.writer);
                marks.atomic &= intent == Intent::Atomic;
                marks.in_flight = intent == Intent::StartCopy;
            }
        }
        Ok(())
    }

    /// As [`Races::record`], for an access by no thread, which leaves no marks.
    pub fn check(&mut self, range: &Range<usize>, writes: bool) -> Result<(), String> {
        self.covering(range.start, range.len()).iter().try_for_each(|marks| match marks {
            Marks { in_flight: true, .. } => Err("an asynchronous copy to it has not been waited for".into()),
            Marks { writer, .. } if *writer != NOBODY => Err(unordered(*writer, "wrote")),
            Marks { reader, .. } if *reader != NOBODY && writes => Err(unordered(*reader, "read")),
            _ => Ok(()),
        })
    }

    /// A copy that has been waited for counts as a write of its thread at that moment.
    pub fn land(&mut self, thread: usize, offset: usize, len: usize) {
        self.covering(offset, len).fill(Marks { writer: thread as u16, atomic: false, ..UNTOUCHED });
    }
}

#[cold]
fn unordered(thread: u16, did: &str) -> String {
    let who = if thread == SEVERAL { "other threads".into() } else { format!("thread {thread}") };
    format!("{who} {did} it, with no barrier between")
}
