//! Runs a decoded kernel: one block at a time, and in it one warp at a time from barrier to barrier.

mod block;
mod heap;
mod memory;
mod proxy;
mod races;
mod registers;
mod tensor_map;
#[cfg(test)]
mod tests;
mod traffic;

use std::ops::RangeInclusive;

pub use self::block::Launch;
pub use self::heap::Heap;
pub use self::memory::{Accumulators, Intent, Layout, Memory, Space};
pub use self::proxy::Proxy;
pub use self::registers::{CANONICAL_NAN, Lane, Lanes, POISON, Registers, Row, lanes};
pub use self::tensor_map::{Axis, Encoded, TensorMap, swizzled};
pub use self::traffic::Traffic;
use crate::status::Status;

/// What is wrong with the card.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// `mma` misreads its fragments, as it would to a printer that had the layout wrong.
    pub wrong_matrices: bool,
    /// Tensor copies land, and never tell their mbarrier.
    pub silent_copies: bool,
}

/// Something that a kernel must not do.
#[derive(Debug)]
pub struct Finding {
    pub status: Status,
    pub detail: String,
}

impl Finding {
    /// Of what hardware would let pass, with whatever result.
    pub fn undefined(detail: String) -> Self {
        Self { status: Status::LaunchFailed, detail }
    }
}

pub struct Kernel {
    pub name: String,
    source: String,
    pub parameters: Vec<Parameter>,
    /// The block sizes that it may be launched with.
    pub threads: RangeInclusive<u32>,
    pub shared: Layout,
    pub local: Layout,
    /// The bytes of the narrowest access to shared memory.
    pub shared_granule: usize,
    rows: usize,
    pub presets: Vec<(Row, Preset)>,
    pub code: Vec<Instruction>,
}

pub struct Parameter {
    pub row: Row,
    pub bytes: usize,
    /// The row of a tensor map holds its position in [`Launch::maps`], which serves as its address.
    pub is_map: bool,
}

/// Constants and special registers are rows too, filled before a block starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Word(u32),
    Wide(u64),
    Thread,
    Lane,
    Threads,
    Block,
    Blocks,
}

pub struct Instruction {
    /// A predicate, and the value that it must have.
    pub guard: Option<(Row, bool)>,
    pub action: Action,
    pub line: usize,
}

type Compute = dyn Fn(&mut Registers, u32) + Send + Sync;
type Effect = dyn Fn(&mut Registers, &mut Memory, u32) -> Result<(), Finding> + Send + Sync;

/// The closures take the mask of the active lanes, which is never empty.
pub enum Action {
    Compute(Box<Compute>),
    Effect(Box<Effect>),
    Branch { target: usize, uniform: bool },
    Barrier,
    Exit,
}

impl Action {
    pub fn compute(run: impl Fn(&mut Registers, u32) + Send + Sync + 'static) -> Self {
        Self::Compute(Box::new(run))
    }

    pub fn effect(
        run: impl Fn(&mut Registers, &mut Memory, u32) -> Result<(), Finding> + Send + Sync + 'static,
    ) -> Self {
        Self::Effect(Box::new(run))
    }
}

impl Kernel {
    pub fn new(name: &str, source: &str) -> Self {
        Self {
            name: name.into(),
            source: source.into(),
            parameters: Vec::new(),
            threads: 1..=1024,
            shared: Layout::new(Space::Shared),
            local: Layout::new(Space::Local),
            shared_granule: 16,
            rows: 0,
            presets: Vec::new(),
            code: Vec::new(),
        }
    }

    /// Makes room for a register.
    pub fn add_rows(&mut self, bits: usize) -> Row {
        let first = self.rows;
        self.rows += bits.div_ceil(32);
        first
    }
}
