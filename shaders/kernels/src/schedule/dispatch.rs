//! What an executor is given: shaders, the buffers that each binds, and its grid.

use std::ops::Range;
use std::sync::Arc;

use tensorweft_compiler::ComputeUnit;
use tensorweft_graph::{DType, Result, Sizes};

use crate::ir::Program;
use crate::{Arguments, TensorMap, WgslTarget, Windows, wgsl};

/// The text of one kernel.
///
/// In WGSL the entry point is `main`; binding 0 is a uniform of arguments, and the outputs and inputs follow. In PTX
/// and HIP it is `weft_main`, which takes a pointer for each of [`Dispatch::places`], one to [`Arguments::table`] if
/// the arguments vary, then [`Arguments::words`], and then [`Dispatch::maps`].
#[derive(Clone)]
pub struct Shader {
    /// The kind of kernel and a hash of the source.
    pub name: String,
    pub source: Arc<str>,
    /// How many buffers it writes.
    pub outputs: usize,
    /// In a workgroup.
    pub threads: u32,
    /// Whether it holds matrix instructions.
    pub uses_matrix: bool,
    /// The workgroup memory that a launch must ask for, beyond what the source declares.
    pub shared_bytes: u32,
}

/// Which buffer a binding takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Input(usize),
    Output(usize),
    /// A position among the weights that [`GpuPlan::new`](super::GpuPlan::new) returned.
    Weight(usize),
    /// A position in [`Schedule::slots`].
    Slot(usize),
}

/// One run, or all that differ from it only by a smaller [varying](tensorweft_compiler::Varying) size.
pub struct Schedule {
    /// In order. Kernels that would store nothing at these sizes are left out.
    pub dispatches: Vec<Dispatch>,
    /// The bytes of each temporary allocation.
    pub slots: Vec<usize>,
    /// The position and the bytes of each input that is read.
    pub inputs: Vec<(usize, usize)>,
    pub outputs: Vec<(DType, Vec<usize>)>,
}

#[derive(Clone)]
pub struct Dispatch {
    pub shader: Shader,
    /// The outputs, then the inputs.
    pub places: Vec<Place>,
    /// By place: the size of its tensor, which may be less than that of its slot.
    pub bytes: Vec<u64>,
    pub maps: Vec<TensorMap>,
    pub arguments: Arc<Arguments>,
    pub(super) program: Arc<Program>,
    /// Positions in the plan, and whether this launch does their work, rather than prepare or finish it.
    pub(super) kernels: Range<usize>,
    pub(super) is_main: bool,
    /// The part of that kernel's time steps that it takes, as a fraction.
    pub(super) share: [u64; 2],
    pub(super) tile: Option<[u32; 2]>,
    pub(super) unit: ComputeUnit,
    /// A bound on the loop iterations of one thread.
    pub iterations: u64,
    pub(super) groups: u32,
    pub(super) instructions_per_group: u64,
}

/// A dispatch of some of a kernel's workgroups.
pub struct Piece {
    pub groups: Range<u32>,
    /// A rough count over all threads.
    pub instructions: u64,
}

impl Dispatch {
    /// The WGSL shader for buffers that are bound as these windows.
    pub fn shader_for(&self, target: WgslTarget, windows: &Windows) -> Shader {
        match windows.counts.iter().all(|&count| count == 1) {
            true => self.shader.clone(),
            false => Shader { source: wgsl::print(&self.program, target, windows).into(), ..self.shader.clone() },
        }
    }

    /// The launch of a recurrent kernel that takes these of its `time` steps.
    pub(super) fn for_steps(&self, steps: Range<u32>, time: u32, sizes: &Sizes) -> Result<Self> {
        let arguments = self.arguments.for_steps(&steps);
        let cost = self.program.cost(&arguments.words(sizes)?);
        Ok(Self {
            arguments: Arc::new(arguments),
            share: [steps.len() as u64, time.max(1).into()],
            iterations: cost.iterations,
            instructions_per_group: cost.instructions.saturating_mul(self.program.threads.into()),
            ..self.clone()
        })
    }

    /// The workgroups of the whole dispatch.
    pub fn groups(&self) -> u32 {
        self.groups
    }

    /// The dispatch in pieces of at most `budget` instructions each, as far as whole workgroups allow.
    pub fn pieces(&self, budget: u64) -> impl Iterator<Item = Piece> {
        /// Fewer would leave a GPU idle, and so finish no sooner.
        const FEWEST_GROUPS: u64 = 64;
        let most = (budget / self.instructions_per_group.max(1)).clamp(FEWEST_GROUPS, u32::MAX.into()) as u32;
        (0..self.groups).step_by(most as usize).map(move |first| {
            let count = most.min(self.groups - first);
            Piece {
                groups: first..first + count,
                instructions: self.instructions_per_group.saturating_mul(count.into()),
            }
        })
    }
}
