//! Memories as WGSL can declare them: arrays of one type, 32 bits wide or `f16`, in vectors of one width.

use super::WgslTarget;
use super::wide::Legal::{self, One, Pair};
use crate::ir::{AtomicOp, Builder, Mem, Memory, Space, Type, Val};
use crate::library::dtypes::{from_half, to_half};

pub(super) struct Storage<'b> {
    memory: Mem<'b>,
    /// The lanes of every access to `memory`.
    width: u32,
    layout: Layout<'b>,
}

enum Layout<'b> {
    Plain,
    /// A buffer of `U64`, two words to an element.
    Interleaved,
    /// An array of `U64`, whose upper words are in this second one.
    Split(Mem<'b>),
    /// Several elements of this type to a word. With `shared`, some store covers only part of a word.
    Packed {
        element: Type,
        shared: bool,
    },
}

impl<'b> Storage<'b> {
    /// `lanes` is the width of the narrowest access to `memory`.
    pub(super) fn new(b: &'b Builder, memory: Memory, lanes: u32, target: WgslTarget) -> Self {
        let Memory { space, element } = memory;
        let lanes = if matches!(space, Space::Private(_)) { 1 } else { lanes };
        let plain = |element| Self { memory: b.memory(space, element), width: lanes.min(4), layout: Layout::Plain };
        match (element, space) {
            (Type::U64, Space::Input | Space::Output) => {
                Self { width: (2 * lanes).min(4), layout: Layout::Interleaved, ..plain(Type::U32) }
            }
            (Type::U64, _) => Self { layout: Layout::Split(b.memory(space, Type::U32)), ..plain(Type::U32) },
            (Type::F16, _) if target.f16 => plain(element),
            (Type::U8 | Type::U16 | Type::F16, _) => {
                let words = lanes * element.bits() / 32;
                Self {
                    width: words.clamp(1, 4),
                    layout: Layout::Packed { element, shared: words == 0 },
                    ..plain(Type::U32)
                }
            }
            _ => plain(element),
        }
    }

    /// Packed elements as the words that they lie in.
    pub(super) fn as_words(&self) -> Self {
        Self { layout: Layout::Plain, ..*self }
    }

    pub(super) fn words(&self) -> Mem<'b> {
        self.memory
    }

    fn read(&self, memory: Mem<'b>, index: Val<'b>, lanes: u32) -> Vec<Val<'b>> {
        let parts = lanes / self.width;
        (0..parts).flat_map(|part| memory.load(index * parts + part, self.width)).collect()
    }

    fn write(&self, memory: Mem<'b>, index: Val<'b>, lanes: impl Iterator<Item = Val<'b>>) {
        let lanes: Vec<Val<'b>> = lanes.collect();
        let parts = lanes.len() as u32 / self.width;
        for (part, lanes) in (0..parts).zip(lanes.chunks(self.width as usize)) {
            memory.store(index * parts + part, lanes);
        }
    }

    pub(super) fn load(&self, index: Val<'b>, lanes: u32) -> Vec<Legal<'b>> {
        match self.layout {
            Layout::Plain => self.read(self.memory, index, lanes).into_iter().map(One).collect(),
            Layout::Interleaved => {
                self.read(self.memory, index, 2 * lanes).chunks(2).map(|w| Pair(w[0], w[1])).collect()
            }
            Layout::Split(upper) => {
                let halves = self.read(self.memory, index, lanes).into_iter().zip(self.read(upper, index, lanes));
                halves.map(|(low, high)| Pair(low, high)).collect()
            }
            Layout::Packed { element, .. } => {
                let (bits, per_word) = (element.bits(), 32 / element.bits());
                let words = match lanes / per_word {
                    0 => vec![self.memory.get(index * lanes / per_word) >> (index * lanes % per_word * bits)],
                    count => self.read(self.memory, index, count),
                };
                let field = |lane| (words[(lane / per_word) as usize] >> (lane % per_word * bits)) & ((1 << bits) - 1);
                (0..lanes).map(field).map(|x| One(if element == Type::F16 { from_half(x) } else { x })).collect()
            }
        }
    }

    pub(super) fn store(&self, index: Val<'b>, lanes: &[Legal<'b>]) {
        let lows = lanes.iter().map(|lane| lane.low());
        match self.layout {
            Layout::Plain => self.write(self.memory, index, lows),
            Layout::Interleaved => self.write(self.memory, index, lanes.iter().flat_map(|x| [x.low(), x.high()])),
            Layout::Split(upper) => {
                self.write(self.memory, index, lows);
                self.write(upper, index, lanes.iter().map(|lane| lane.high()));
            }
            Layout::Packed { element, shared } => {
                let (bits, per_word, mask) = (element.bits(), 32 / element.bits(), (1 << element.bits()) - 1);
                let fields: Vec<_> = lows.map(|x| if element == Type::F16 { to_half(x) } else { x & mask }).collect();
                if !shared {
                    let word = |fields: &[Val<'b>]| fields.iter().rfold(index.like(0), |word, &x| (word << bits) | x);
                    return self.write(self.memory, index, fields.chunks(per_word as usize).map(word));
                }
                // Other threads and other kernels own the rest of the word. Each step leaves their bits alone.
                for (lane, field) in (0..).zip(fields) {
                    let at = index * lanes.len() as u32 + lane;
                    let (word, shift) = (at / per_word, at % per_word * bits);
                    self.memory.atomic(AtomicOp::And, word, !(at.like(mask.into()) << shift));
                    self.memory.atomic(AtomicOp::Or, word, field << shift);
                }
            }
        }
    }
}
