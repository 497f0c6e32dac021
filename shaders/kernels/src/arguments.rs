//! The arguments and the grid of a launch, as functions of a run's sizes.

use std::ops::Range;

use tensorweft_compiler::Varying;
use tensorweft_graph::{Dim, Error, Result, Sizes};

use crate::ir::Argument;

/// WebGPU's default limit on workgroups along one dimension of a grid.
const MAX_GRID: u32 = 65_535;

/// Launches that differ only in their buffers have equal ones.
#[derive(Clone, PartialEq)]
pub struct Arguments {
    /// Those that are passed with the launch.
    pub(crate) passed: Vec<Argument>,
    /// Those that a PTX or HIP kernel loads from memory, since a graph has what is passed baked in.
    pub(crate) loaded: Vec<Argument>,
    pub(crate) groups: Dim,
    /// How many results the launch stores. With none, no workgroup may run.
    pub(crate) results: Dim,
    pub(crate) varies: bool,
}

/// A WGSL launch of some of a kernel's workgroups.
pub struct Uniform {
    pub words: Vec<u32>,
    pub grid: [u32; 2],
}

impl Argument {
    pub(crate) fn varies_with(&self, varying: &Varying) -> bool {
        matches!(self, Self::Low(dim) | Self::High(dim) if varying.affects(dim))
    }

    /// Zero for those that describe the grid.
    fn word(&self, sizes: &Sizes) -> Result<u32> {
        match self {
            Self::Low(dim) => Ok(dim.value_at(sizes)? as u32),
            Self::High(dim) => Ok((dim.value_at(sizes)? >> 32) as u32),
            Self::Literal { bits, .. } => Ok(*bits),
            _ => Ok(0),
        }
    }
}

impl Arguments {
    /// Whether they depend on the plan's [`Varying`] size, and so have to be worked out for each run.
    pub fn varies(&self) -> bool {
        self.varies
    }

    /// For the launch of a recurrent kernel that takes these time steps.
    pub(crate) fn for_steps(&self, steps: &Range<u32>) -> Self {
        let resolved = |argument: &Argument| match argument {
            Argument::FirstStep => Argument::Low((steps.start as usize).into()),
            Argument::Steps => Argument::Low(steps.len().into()),
            other => other.clone(),
        };
        Self { passed: self.passed.iter().map(resolved).collect(), ..self.clone() }
    }

    pub(crate) fn groups(&self, sizes: &Sizes) -> Result<u32> {
        Ok(if self.results.size_at(sizes)? == 0 { 0 } else { self.groups.size_at(sizes)? as u32 })
    }

    /// The same, for a launch that was laid out for `most` workgroups.
    fn groups_within(&self, most: u32, sizes: &Sizes) -> Result<u32> {
        match self.groups(sizes)? {
            groups if groups > most => {
                Err(Error::unsupported(format!("a kernel needs {groups} workgroups, and was planned for {most}"))
                    .with_help("run on the cpu device; this is a fault in Tensorweft"))
            }
            groups => Ok(groups),
        }
    }

    /// What a launch of the whole kernel is passed.
    pub fn words(&self, sizes: &Sizes) -> Result<Vec<u32>> {
        self.passed.iter().map(|argument| argument.word(sizes)).collect()
    }

    /// What a PTX or HIP kernel whose arguments vary finds in its last buffer: the workgroups that have work, of the
    /// `launched` ones, and then those arguments.
    pub fn table(&self, launched: u32, sizes: &Sizes) -> Result<Vec<u32>> {
        let words = self.loaded.iter().map(|argument| argument.word(sizes));
        [self.groups_within(launched, sizes)].into_iter().chain(words).collect()
    }

    /// The room for [`Arguments::table`], which is whole vectors as any buffer is.
    pub fn table_bytes(&self) -> usize {
        (1 + self.loaded.len()).next_multiple_of(4) * size_of::<u32>()
    }

    /// The size of a [`Uniform`], which is whole vectors.
    pub fn uniform_bytes(&self) -> u64 {
        (self.passed.len().next_multiple_of(4) * size_of::<u32>()) as u64
    }

    /// For those of the workgroups in `piece` that have work at these sizes. All pieces together were `planned`.
    pub fn uniform(&self, piece: &Range<u32>, planned: u32, sizes: &Sizes) -> Result<Uniform> {
        let count = self.groups_within(planned, sizes)?.min(piece.end).saturating_sub(piece.start);
        let rows = count.div_ceil(MAX_GRID).max(1);
        let width = count.div_ceil(rows);
        let word = |argument: &Argument| match argument {
            Argument::FirstGroup => Ok(piece.start),
            Argument::EndGroup => Ok(piece.start + count),
            Argument::GridWidth => Ok(width),
            _ => argument.word(sizes),
        };
        let mut words = self.passed.iter().map(word).collect::<Result<Vec<u32>>>()?;
        words.resize(words.len().next_multiple_of(4), 0);
        Ok(Uniform { words, grid: [width, rows] })
    }
}
