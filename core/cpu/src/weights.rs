//! Takes in a plan's constants: packs the right-hand matrices once, and lets go of the originals.
//!
//! Faulting in fresh pages for the panels takes longer than a run does. So a first run may read large float weights
//! where they lie, and pack them in cache as it goes.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{Access, BufferId, Plan, Role, Term, Work};
use tensorweft_graph::{Array, Bytes, Result, Sizes, Storage};

use crate::block::Block;
use crate::context::{Shared, share, tasks_for};
use crate::gemm::bytes::ByteWeights;
use crate::gemm::{Levels, Panels, Stored};
use crate::kernels::windows::taps_in_segment;
use crate::kernels::{right_matrices, winograd};
use crate::pool::Pool;
use crate::simd::Simd;

/// Fewer floats than this are packed at once.
const WORTH_DEFERRING: usize = 1 << 20;

#[derive(Clone)]
pub struct Weights {
    block: Arc<Block>,
    /// By kernel: its second operand, if that was packed.
    pub packed: Vec<Option<Packed>>,
    pub byte_len: usize,
    /// Whether the float matrices are still to be packed.
    pub deferred: bool,
}

#[derive(Clone)]
pub enum Packed {
    /// Panels that start here among [`Weights::floats`].
    Floats(usize),
    Levels(Arc<Levels>),
    Bytes(Arc<ByteWeights>),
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
    /// With the `earlier` weights of the same plan, it packs what those deferred, and leaves the plan whole if that fails.
    pub async fn pack<S: Simd>(simd: S, pool: &Pool, plan: &mut Plan, earlier: Option<&Self>) -> Result<Self> {
        let (mut jobs, mut placed, mut total) = (Vec::new(), HashMap::new(), 0usize);
        let mut place = |work: &Work| {
            let is_float_weight =
                |(access, _): &(Access, usize)| work == work.product() && plan.constant(access.buffer).is_some();
            let (access, batch_axes) = right_matrices(work).filter(is_float_weight)?;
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
        let mut kinds: Vec<Option<Packed>> =
            plan.kernels.iter().map(|kernel| place(&kernel.work).map(Packed::Floats)).collect();
        let small_bytes = match earlier {
            Some(earlier) => {
                kinds.iter_mut().zip(&earlier.packed).for_each(|(kind, done)| *kind = kind.take().or(done.clone()));
                earlier.byte_len
            }
            None => pack_quantised(simd, pool, plan, &mut kinds).await?,
        };
        let mut reads = reads_at_run_time(plan, &kinds);
        // wasm has no pages to fault in.
        let deferred = !cfg!(target_family = "wasm") && earlier.is_none() && total >= WORTH_DEFERRING;
        if deferred {
            jobs.drain(..).for_each(|job| reads[job.buffer.0] = reads[job.buffer.0].max(Read::AsBytes));
            kinds.iter_mut().for_each(|kind| _ = kind.take_if(|kind| matches!(kind, Packed::Floats(_))));
            total = 0;
        }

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
            match (&mut buffer.role, read) {
                (Role::Constant(array), Read::Loaded) => *array = aligned(array)?,
                (Role::Constant(_), Read::Never) => buffer.role = Role::Unused,
                _ => {}
            }
        }
        Ok(Self { byte_len: block.bytes().len() + small_bytes, block: block.into(), packed: kinds, deferred })
    }

    pub fn floats(&self) -> &[f32] {
        bytemuck::cast_slice(self.block.bytes())
    }
}

/// Fills in the weights of quantised kernels, and returns their size.
async fn pack_quantised<S: Simd>(simd: S, pool: &Pool, plan: &Plan, packed: &mut [Option<Packed>]) -> Result<usize> {
    let (mut done, mut bytes) = (HashMap::new(), 0);
    for (work, packed) in
        plan.kernels.iter().map(|kernel| &kernel.work).zip(packed).filter(|(work, _)| *work != work.product())
    {
        let (levels, operands) = (right_matrices(work).expect("the work is a product").0, work.operands());
        let stored = |access: &Access| Stored::new(plan, access);
        let run = match work.product() {
            Work::Conv { w, window, .. } => &w.view.shape[w.view.shape.len() - 1] * taps_in_segment(window, 1),
            _ => levels.view.shape[0].clone(),
        };
        let (form, scales) = if let Work::Quantised { format, scales, .. } = work {
            ([format.bits(), format.block()], Some(scales))
        } else {
            ([8, run.size_at(&Sizes::new())?], None)
        };
        let key = (levels.clone(), operands[2], scales, form);
        if !done.contains_key(&key) {
            pause().await;
            let own = match scales {
                Some(scales) => {
                    let own = Levels::pack::<S>(
                        pool,
                        &[stored(&levels)?, stored(operands[2])?, stored(scales)?],
                        form[0],
                        form[1],
                    )?;
                    bytes += own.byte_len();
                    Packed::Levels(own.into())
                }
                None => {
                    let own = ByteWeights::pack(simd, pool, &[stored(&levels)?, stored(operands[2])?], form[1])?;
                    bytes += own.byte_len();
                    Packed::Bytes(own.into())
                }
            };
            done.insert(key.clone(), own);
        }
        *packed = Some(done[&key].clone());
    }
    Ok(bytes)
}

/// `count` parts of `len` words, which threads share out and `fill`, and then `slack` zeros.
pub fn filled(pool: &Pool, [count, len, slack]: [usize; 3], fill: impl Fn(usize, &mut [u32]) + Sync) -> Result<Block> {
    let mut block = Block::new(count.saturating_mul(len).saturating_add(slack).saturating_mul(size_of::<u32>()))?;
    let words = Shared::new(block.bytes_mut()).cast::<u32>();
    // SAFETY: each part belongs to one task.
    pool.for_each(count, &|part| fill(part, unsafe { words.part(part * len, len).as_mut_slice() }));
    Ok(block)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Read {
    Never,
    /// It stays in its file, aligned or not. Of a table, only the rows in use are ever paged in.
    AsBytes,
    Loaded,
}

/// By buffer, given which kernels have their second operand packed.
fn reads_at_run_time(plan: &Plan, packed: &[Option<Packed>]) -> Vec<Read> {
    let mut reads = vec![Read::Never; plan.buffers.len()];
    for (kernel, packed) in plan.kernels.iter().zip(packed) {
        let operands = kernel.work.operands().into_iter().enumerate();
        let taken = match packed {
            None => 0..0,
            Some(Packed::Floats(_)) => 1..2,
            Some(Packed::Bytes(_)) => 1..3,
            Some(Packed::Levels(_)) => 1..4,
        };
        let operands = operands.filter(|(position, _)| !taken.contains(position));
        let steps = kernel.exprs().flat_map(|expr| &expr.steps).filter_map(|step| match &step.term {
            Term::Gather { base, .. } => Some((base, Read::AsBytes)),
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
    if array.bytes().as_ptr().addr().is_multiple_of(array.dtype().size()) && !crate::fences::ON {
        return Ok(array.clone());
    }
    let mut block = Block::new(array.bytes().len())?;
    block.bytes_mut().copy_from_slice(array.bytes());
    array.bytes().release();
    Array::from_bytes(array.dtype(), array.shape().to_vec(), Bytes::new(block))
}
