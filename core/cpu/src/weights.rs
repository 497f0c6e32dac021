//! Takes in a plan's constants: packs the right-hand matrices once, and lets go of the originals.

#![allow(unsafe_code)]

use std::collections::HashMap;

use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{BufferId, Plan, Role, Term, Work};
use tensorweft_graph::{Array, Bytes, Result, Sizes, Storage};

use crate::block::Block;
use crate::context::{Shared, share, tasks_for};
use crate::gemm::Panels;
use crate::kernels::{right_matrices, winograd};
use crate::pool::Pool;
use crate::simd::Simd;

pub struct Weights {
    block: Block,
    /// By kernel: where its panels start, if they were packed.
    pub starts: Vec<Option<usize>>,
}

/// One constant operand to lay out, in `units` of `unit_len` floats that threads can share.
struct Job {
    buffer: BufferId,
    panels: Panels,
    winograd: bool,
    units: usize,
    unit_len: usize,
    start: usize,
}

impl Job {
    fn run<S: Simd>(&self, simd: S, pool: &Pool, source: &[u8], packed: Shared<f32>) {
        let tasks = tasks_for(self.units * self.unit_len, pool.threads()).min(self.units);
        pool.for_each(tasks, &|task| {
            let own = share(self.units, tasks, task);
            // SAFETY: jobs have their own parts of the block, and tasks their own units.
            let out = unsafe {
                packed.part(self.start + own.start * self.unit_len, own.len() * self.unit_len).as_mut_slice()
            };
            match self.winograd {
                true => winograd::pack_filter(simd, &self.panels, source, own, out),
                false => self.panels.pack(simd, source, own, out),
            }
        });
    }
}

impl Weights {
    pub async fn pack<S: Simd>(simd: S, pool: &Pool, plan: &mut Plan) -> Result<Self> {
        let (mut jobs, mut placed, mut total) = (Vec::new(), HashMap::new(), 0usize);
        let mut place = |work: &Work| {
            let (access, batch_axes) =
                right_matrices(work).filter(|(access, _)| plan.constant(access.buffer).is_some())?;
            // Sizes are not known yet, so a matrix whose view needs them is packed at run time.
            let panels = Panels::new::<S>(&access.view, batch_axes, &Sizes::new()).ok()?;
            let (buffer, winograd) = (access.buffer, winograd::suits(work));
            Some(*placed.entry((access, batch_axes, winograd)).or_insert_with(|| {
                let (units, unit_len) =
                    if winograd { winograd::filter_blocks::<S>(&panels) } else { (panels.count(), panels.panel_len()) };
                let start = total;
                total = total.saturating_add(units.saturating_mul(unit_len));
                jobs.push(Job { buffer, panels, winograd, units, unit_len, start });
                start
            }))
        };
        let starts: Vec<Option<usize>> = plan.kernels.iter().map(|kernel| place(&kernel.work)).collect();
        let reads = reads_at_run_time(plan, &starts);

        let mut block = Block::new(total.saturating_mul(size_of::<f32>()))?;
        let packed = Shared::new(block.bytes_mut()).cast::<f32>();
        let last_job: HashMap<BufferId, usize> = jobs.iter().map(|job| job.buffer).zip(0..).collect();
        for (position, job) in jobs.iter().enumerate() {
            let source = plan.constant(job.buffer).expect("only constants are packed").bytes();
            pause().await;
            job.run(simd, pool, source, packed);
            source.release();
            if last_job[&job.buffer] == position && reads[job.buffer.0] == Read::Never {
                plan.buffers[job.buffer.0].role = Role::Unused;
            }
        }
        for (buffer, read) in plan.buffers.iter_mut().zip(reads) {
            if let (Role::Constant(array), Read::Loaded) = (&mut buffer.role, read) {
                *array = aligned(array)?;
            }
        }
        Ok(Self { block, starts })
    }

    pub fn packed(&self) -> &[f32] {
        bytemuck::cast_slice(self.block.bytes())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Read {
    Never,
    /// Such a table stays in its file, aligned or not, and only the rows in use are ever paged in.
    OnlyGathered,
    Loaded,
}

/// By buffer, given which kernels have their second operand packed.
fn reads_at_run_time(plan: &Plan, packed: &[Option<usize>]) -> Vec<Read> {
    let mut reads = vec![Read::Never; plan.buffers.len()];
    for (kernel, packed) in plan.kernels.iter().zip(packed) {
        let operands = kernel.work.operands().into_iter().enumerate();
        let operands = operands.filter(|&(position, _)| position != 1 || packed.is_none());
        let steps = kernel.exprs().flat_map(|expr| &expr.steps).filter_map(|step| match &step.term {
            Term::Gather { base, .. } => Some((base, Read::OnlyGathered)),
            term => Some((term.access()?, Read::Loaded)),
        });
        for (access, read) in operands.map(|(_, access)| (access, Read::Loaded)).chain(steps) {
            reads[access.buffer.0] = read.max(reads[access.buffer.0]);
        }
    }
    reads
}

/// The array, copied if its place in a file is not a multiple of its element size.
pub fn aligned(array: &Array) -> Result<Array> {
    if array.bytes().as_ptr().addr().is_multiple_of(array.dtype().size()) {
        return Ok(array.clone());
    }
    let mut block = Block::new(array.bytes().len())?;
    block.bytes_mut().copy_from_slice(array.bytes());
    array.bytes().release();
    Array::from_bytes(array.dtype(), array.shape().to_vec(), Bytes::new(block))
}
