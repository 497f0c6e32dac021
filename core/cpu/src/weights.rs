//! Takes in a plan's constants: packs the right-hand matrices once, and lets go of the originals.

#![allow(unsafe_code)]

use std::collections::HashMap;

use tensorweft_compiler::{Access, Plan, Role, Term};
use tensorweft_graph::{Array, Bytes, Result, Sizes, Storage};

use crate::block::Block;
use crate::context::{Shared, share, tasks_for};
use crate::gemm::Panels;
use crate::kernels::right_matrices;
use crate::pool::Pool;
use crate::simd::Simd;

pub struct Weights {
    block: Block,
    /// By kernel: where its panels start, if they were packed.
    pub starts: Vec<Option<usize>>,
}

impl Weights {
    pub fn pack<S: Simd>(simd: S, pool: &Pool, plan: &mut Plan) -> Result<Self> {
        let mut jobs: Vec<(Access, Panels, usize)> = Vec::new();
        let mut placed: HashMap<(Access, usize), usize> = HashMap::new();
        let (mut starts, mut total) = (Vec::new(), 0);
        let mut still_read = vec![false; plan.buffers.len()];
        let mut gathered = still_read.clone();
        for kernel in &plan.kernels {
            // Sizes are not known yet, so a matrix whose view needs them is packed at run time.
            let constant = right_matrices(&kernel.work).filter(|(access, _)| plan.constant(access.buffer).is_some());
            let start = constant.and_then(|(access, batch_axes)| {
                let panels = Panels::new::<S>(&access.view, batch_axes, &Sizes::new()).ok()?;
                Some(*placed.entry((access.clone(), batch_axes)).or_insert_with(|| {
                    let start = total;
                    total += panels.len();
                    jobs.push((access, panels, start));
                    start
                }))
            });
            starts.push(start);
            let operands = kernel.work.operands().into_iter().enumerate();
            for (_, access) in operands.filter(|&(position, _)| position != 1 || start.is_none()) {
                still_read[access.buffer.0] = true;
            }
            for step in kernel.exprs().flat_map(|expr| &expr.steps) {
                match &step.term {
                    Term::Load(access) => still_read[access.buffer.0] = true,
                    Term::Gather { base, .. } => gathered[base.buffer.0] = true,
                    _ => {}
                }
            }
        }

        let mut block = Block::new(total.saturating_mul(size_of::<f32>()))?;
        let packed = Shared::new(block.bytes_mut()).cast::<f32>();
        let last_job: HashMap<_, _> = jobs.iter().zip(0..).map(|((access, ..), job)| (access.buffer, job)).collect();
        for ((access, panels, start), job) in jobs.iter().zip(0..) {
            let source = plan.constant(access.buffer).expect("only constants are packed").bytes();
            let (count, tasks) = (panels.count(), tasks_for(panels.len(), pool.threads()).min(panels.count()));
            pool.for_each(tasks, &|task| {
                let own = share(count, tasks, task);
                let place = packed.part(start + own.start * panels.panel_len(), own.len() * panels.panel_len());
                // SAFETY: jobs have their own parts of the block, and tasks their own panels.
                panels.pack(simd, source, own, unsafe { place.as_mut_slice() });
            });
            source.release();
            if last_job[&access.buffer] == job && !still_read[access.buffer.0] && !gathered[access.buffer.0] {
                plan.buffers[access.buffer.0].role = Role::Unused;
            }
        }
        // A table that is only gathered from stays in its file, and only the rows in use are ever read in.
        for (buffer, still_read) in plan.buffers.iter_mut().zip(still_read) {
            if let (Role::Constant(array), true) = (&mut buffer.role, still_read) {
                *array = aligned(array)?;
            }
        }
        Ok(Self { block, starts })
    }

    pub fn packed(&self) -> &[f32] {
        bytemuck::cast_slice(self.block.bytes())
    }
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
