//! Decides whether a run of kernels is tiled, and which rows each then computes at each step.

use std::ops::Range;

use tensorweft_compiler::BufferId;

use super::member::{Cut, INPUT, Member, OUTPUT, Slot};
use crate::block::CACHE_LINE;
use crate::context::{TASKS_PER_THREAD, share};
use crate::gemm::{COMPUTE_BOUND_ROWS, MAX_ROWS};

/// A tile's temporaries are about this large, so that they and the weights stay in a second-level cache.
const TILE_BYTES: usize = 320 << 10;
const CACHED_WEIGHTS: usize = 256 << 10;
/// Shorter tiles are mostly the starts and ends of kernels.
const FEWEST_TILE_ROWS: usize = 24;
/// The bytes that each thread must be spared: few, unless it pays for them by reading all of many weights.
const LEAST_SPARED: usize = 32 << 10;
const LEAST_SPARED_IF_HEAVY: usize = 256 << 10;
/// The work, in percent, that may be repeated or left to one thread: for tiling at all, and for spare tasks.
const MOST_WASTED: usize = 5;
const MOST_WASTED_ON_SPARES: usize = 2;

/// One kernel on one tile of the first image.
pub struct Call {
    pub member: usize,
    pub cut: Cut,
    /// The bytes of the task's memory that are still needed from the tile before, and where they move first.
    pub carry: Option<(Range<usize>, usize)>,
    /// By slot.
    pub places: Vec<Place>,
}

pub enum Place {
    /// In the task's own memory.
    Private(Range<usize>),
    /// In a buffer, in which each image is `step` bytes further on.
    Shared { buffer: BufferId, bytes: Range<usize>, step: usize },
}

pub struct Schedule {
    pub images: usize,
    /// Those of one image.
    pub tasks: Vec<Vec<Call>>,
    pub private_bytes: usize,
}

pub struct Run<'a> {
    members: Vec<&'a Member>,
    /// By member: whether only the others read its output.
    private: &'a [bool],
    images: usize,
    /// The last one's output has so many lines in an image, of so many rows.
    lines: usize,
    line: usize,
}

/// What a member does at one step: the rows that it computes, and those of its output that are then at hand.
#[derive(Clone, Default)]
struct MemberRows {
    fresh: Range<usize>,
    held: Range<usize>,
}

impl<'a> Run<'a> {
    /// `None` unless each member reads the others' results row by row.
    pub fn new(members: Vec<&'a Member>, private: &'a [bool]) -> Option<Self> {
        let reaches = || members.iter().filter_map(|member| member.reach.as_ref());
        let (images, rows) = (reaches().next().map_or(1, |reach| reach.images), members[members.len() - 1].rows);
        let in_rows = |slot: &Slot| slot.offset + slot.width <= slot.pitch;
        let lines_up = |(writer, &private): (&&Member, &bool)| {
            let written = &writer.slots[OUTPUT];
            let mut reads =
                members.iter().flat_map(|reader| &reader.slots[INPUT..]).filter(|read| read.buffer == written.buffer);
            (private || writer.rows == rows)
                && writer.rows % images == 0
                && reads.all(|read| {
                    (read.rows, read.pitch) == (written.rows, written.pitch) && in_rows(read) && in_rows(written)
                })
        };
        let fits = reaches().all(|reach| reach.images == images) && members.iter().zip(private).all(lines_up);
        let lined = members.iter().rev().filter(|member| member.rows == rows).find_map(|last| last.reach.as_ref());
        let line = lined.map_or(1, |reach| reach.line);
        fits.then_some(Self { members, private, images, lines: rows / images / line, line })
    }

    /// `None` where tiling would be no faster.
    pub fn schedule(&self, threads: usize) -> Option<Schedule> {
        let tallest = self.tallest(threads)?;
        let count = self.task_count(threads, tallest)?;
        let tasks = (0..count).map(|task| self.member_rows(share(self.lines, count, task), tallest));
        self.place(&tasks.collect::<Option<Vec<_>>>()?)
    }

    /// The most lines of a tile, if enough is spared and tiles are not too short.
    fn tallest(&self, threads: usize) -> Option<usize> {
        let Self { images, lines, line, .. } = *self;
        let private = self.members.iter().zip(self.private).filter(|(_, private)| **private);
        let spared: usize = private.map(|(member, _)| member.rows * member.slots[OUTPUT].pitch).sum();
        let total = |bytes: fn(&Member) -> usize| self.members.iter().map(|member| bytes(member)).sum::<usize>();
        let line_bytes = (spared + total(|member| member.copied_bytes)) / (images * lines);
        let (tallest, lowest, least_spared) = match total(|member| member.weight_bytes) > CACHED_WEIGHTS {
            // A GEMM reads its weights again for each block of so many rows in any case.
            true => (MAX_ROWS / line, COMPUTE_BOUND_ROWS, LEAST_SPARED_IF_HEAVY),
            false => (TILE_BYTES / line_bytes.max(1), FEWEST_TILE_ROWS, LEAST_SPARED),
        };
        let rows = (tallest.min(lines) * line).min(images * lines * line / threads);
        (spared / threads >= least_spared && rows >= lowest && images * lines >= 4 * threads).then_some(tallest)
    }

    /// For one image. Spare tasks let a thread that is held up leave its share to the others, but each task starts with
    /// no lines at hand.
    fn task_count(&self, threads: usize, tallest: usize) -> Option<usize> {
        let Self { images, lines, .. } = *self;
        let whole: usize = self.members.iter().map(|member| member.rows / images * member.cost).sum();
        let lone_line = self.member_rows(lines / 2..lines / 2 + 1, 1)?;
        let lone_line: usize =
            lone_line.iter().zip(&self.members).map(|(ranges, member)| ranges.fresh.len() * member.cost).sum();
        let start_up = lone_line.saturating_sub(whole / lines);
        let tiles = lines.div_ceil(tallest).next_multiple_of(threads.div_ceil(images)).min(lines);
        std::iter::successors(Some(TASKS_PER_THREAD), |&each| (each > 1).then_some(each / 2)).find_map(|each| {
            let count = (threads * each).div_ceil(images).min(tiles);
            let repeated = (count - 1) * start_up * 100 / whole;
            // Threads even out some of this by taking each other's tasks.
            let uneven =
                lines.div_ceil(count) * (images * count).next_multiple_of(threads) * 100 / (images * lines) - 100;
            (repeated + uneven / each <= if each == 1 { MOST_WASTED } else { MOST_WASTED_ON_SPARES }).then_some(count)
        })
    }

    /// Each member's rows at each step of a task that makes `lines` of the last one's output.
    fn member_rows(&self, lines: Range<usize>, tallest: usize) -> Option<Vec<MemberRows>> {
        let (steps, count) = (lines.len().div_ceil(tallest), self.members.len());
        let mut all = Vec::new();
        let mut member_rows = vec![MemberRows::default(); count];
        for step in 0..steps {
            let tile_lines = share(lines.len(), steps, step);
            let tile_rows = (lines.start + tile_lines.start) * self.line..(lines.start + tile_lines.end) * self.line;
            let mut needs: Vec<Option<Range<usize>>> = vec![None; count];
            for (at, member) in self.members.iter().enumerate().rev() {
                let held = member_rows[at].held.clone();
                member_rows[at] = match (needs[at].take(), self.private[at]) {
                    // Other tasks write the rest of a shared buffer.
                    (Some(need), false) if need != tile_rows => return None,
                    (_, false) => MemberRows { fresh: tile_rows.clone(), held: tile_rows.clone() },
                    (None, true) => MemberRows { fresh: 0..0, held },
                    (Some(need), true) if held.contains(&need.start) => {
                        let end = need.end.max(held.end);
                        MemberRows { fresh: held.end..end, held: need.start..end }
                    }
                    (Some(need), true) => MemberRows { fresh: need.clone(), held: need },
                };
                if member_rows[at].fresh.is_empty() {
                    continue;
                }
                let (_, input) = member.cut(&member_rows[at].fresh)?;
                for (number, slot) in member.slots.iter().enumerate().skip(INPUT) {
                    let rows = if number == INPUT { &input } else { &member_rows[at].fresh };
                    for need in self.writers(slot.buffer).filter(|&writer| writer < at) {
                        let so_far = needs[need].get_or_insert(rows.clone());
                        *so_far = so_far.start.min(rows.start)..so_far.end.max(rows.end);
                    }
                }
            }
            all.extend_from_slice(&member_rows);
        }
        Some(all)
    }

    fn writers(&self, buffer: BufferId) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(move |&at| self.members[at].slots[OUTPUT].buffer == buffer)
    }

    /// Gives each private buffer room for the most rows that it holds, and finds the bytes that each call touches.
    fn place(&self, tasks: &[Vec<MemberRows>]) -> Option<Schedule> {
        let (count, mut starts, mut private_bytes) = (self.members.len(), Vec::new(), 0);
        for (at, member) in self.members.iter().enumerate() {
            let most = tasks.iter().flat_map(|task| task.chunks(count)).map(|step| step[at].held.len()).max()?;
            starts.push(private_bytes);
            if self.private[at] {
                // The extra line keeps buffers of one size out of the same sets of the cache.
                private_bytes += (most * member.slots[OUTPUT].pitch).next_multiple_of(CACHE_LINE) + CACHE_LINE;
            }
        }
        let calls = |task: &Vec<MemberRows>| {
            // By member: the row at the start of its room.
            let (mut calls, mut tops) = (Vec::new(), vec![0; count]);
            for (ranges, at) in task.iter().zip((0..count).cycle()).filter(|(ranges, _)| !ranges.fresh.is_empty()) {
                let (member, pitch) = (self.members[at], self.members[at].slots[OUTPUT].pitch);
                let kept = ranges.held.start..ranges.fresh.start;
                let top = std::mem::replace(&mut tops[at], ranges.held.start);
                let moved = |row: usize| starts[at] + (row - top) * pitch;
                let carry = (!kept.is_empty()).then(|| (moved(kept.start)..moved(kept.end), starts[at]));
                let (cut, input) = member.cut(&ranges.fresh)?;
                let place = |(number, slot): (usize, &Slot)| {
                    let rows = if number == INPUT { &input } else { &ranges.fresh };
                    let from = |start: usize| start..start + (rows.len() - 1) * slot.pitch + slot.width;
                    match self.writers(slot.buffer).find(|&writer| self.private[writer]) {
                        Some(writer) => Place::Private(from(
                            starts[writer] + (rows.start - tops[writer]) * slot.pitch + slot.offset,
                        )),
                        None => Place::Shared {
                            buffer: slot.buffer,
                            bytes: from(rows.start * slot.pitch + slot.offset),
                            step: slot.rows / self.images * slot.pitch,
                        },
                    }
                };
                calls.push(Call {
                    member: at,
                    cut,
                    carry,
                    places: member.slots.iter().enumerate().map(place).collect(),
                });
            }
            Some(calls)
        };
        Some(Schedule { images: self.images, tasks: tasks.iter().map(calls).collect::<Option<_>>()?, private_bytes })
    }
}
