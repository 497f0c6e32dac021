//! Takes in a plan's constants: prepacks the right-hand matrices once, and lets go of the originals.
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
use crate::gemm::{Panels, QuantisedWeights, Stored};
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
    QuantisedWeights(Arc<QuantisedWeights>),
    Bytes(Arc<ByteWeights>),
}

/// One constant operand to lay out, in `units` of `unit_len` floats that threads can share.
struct PrepackTask {
    buffer: BufferId,
    panels: Panels,
    winograd: bool,
    units: usize,
    unit_len: usize,
    start: usize,
}

impl PrepackTask {
    fn run<S: Simd>(&self, simd: S, pool: &Pool, source: &[u8], packed: Shared<f32>) {
        let tasks = tasks_for(self.units * self.unit_len, pool.threads()).min(self.units);
        pool.for_each(tasks, &|task| {
            let units = share(self.units, tasks, task);
            // SAFETY: operands have their own parts of the block, and tasks their own units.
            let out = unsafe {
                packed.part(self.start + units.start * self.unit_len, units.len() * self.unit_len).as_mut_slice()
            };
            match self.winograd {
                true => winograd::pack_filter(simd, &self.panels, source, units, out),
                false => self.panels.pack(simd, source, units, out),
            }
        });
    }
}

impl Weights {
    /// With the `earlier` weights of the same plan, it packs what those deferred, and leaves the plan whole if that fails.
    pub async fn pack<S: Simd>(simd: S, pool: &Pool, plan: &mut Plan, earlier: Option<&Self>) -> Result<Self> {
        let mut prepacks = Vec::new();
        let mut placed = HashMap::new();
        let mut total = 0usize;
        let mut place = |work: &Work| {
            let is_float_weight =
                |(access, _): &(Access, usize)| work == work.gemm() && plan.constant(access.buffer).is_some();
            let (access, batch_axes) = right_matrices(work).filter(is_float_weight)?;
            // Sizes are not known yet, so a matrix whose view needs them is packed at run time.
            let panels = Panels::new::<S>(&access.view, batch_axes, &Sizes::new()).ok()?;
            let (buffer, winograd) = (access.buffer, winograd::suits(work));
            Some(*placed.entry((access, batch_axes, winograd)).or_insert_with(|| {
                let (units, unit_len) =
                    if winograd { winograd::filter_blocks::<S>(&panels) } else { (panels.count(), panels.panel_len()) };
                let start = total;
                total = total.saturating_add(units.saturating_mul(unit_len));
                prepacks.push(PrepackTask { buffer, panels, winograd, units, unit_len, start });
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
            prepacks.drain(..).for_each(|prepack| reads[prepack.buffer.0] = reads[prepack.buffer.0].max(Read::AsBytes));
            kinds.iter_mut().for_each(|kind| _ = kind.take_if(|kind| matches!(kind, Packed::Floats(_))));
            total = 0;
        }

        let mut block = Block::new(total.saturating_mul(size_of::<f32>()))?;
        let packed = Shared::new(block.bytes_mut()).cast::<f32>();
        let last_prepack: HashMap<BufferId, usize> = prepacks.iter().map(|prepack| prepack.buffer).zip(0..).collect();
        for (position, prepack) in prepacks.iter().enumerate() {
            let source = plan.constant(prepack.buffer).expect("only constants are packed").bytes();
            pause().await;
            prepack.run(simd, pool, source, packed);
            source.release();
            if last_prepack[&prepack.buffer] == position && reads[prepack.buffer.0] == Read::Never {
                plan.buffers[prepack.buffer.0].role = Role::Unused;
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
        plan.kernels.iter().map(|kernel| &kernel.work).zip(packed).filter(|(work, _)| *work != work.gemm())
    {
        let quants = right_matrices(work).expect("the work is a GEMM").0;
        let operands = work.operands();
        let stored = |access: &Access| Stored::new(plan, access);
        let run = match work.gemm() {
            Work::Conv { w, window, .. } => &w.view.shape[w.view.shape.len() - 1] * taps_in_segment(window, 1),
            _ => quants.view.shape[0].clone(),
        };
        let (form, scales) = if let Work::Quantised { format, scales, .. } = work {
            ([format.bits(), format.block()], Some(scales))
        } else {
            ([8, run.size_at(&Sizes::new())?], None)
        };
        let key = (quants.clone(), operands[2], scales, form);
        if !done.contains_key(&key) {
            pause().await;
            let prepacked = match scales {
                Some(scales) => {
                    let weights = QuantisedWeights::pack::<S>(
                        pool,
                        &[stored(&quants)?, stored(operands[2])?, stored(scales)?],
                        form[0],
                        form[1],
                    )?;
                    bytes += weights.byte_len();
                    Packed::QuantisedWeights(weights.into())
                }
                None => {
                    let weights = ByteWeights::pack(simd, pool, &[stored(&quants)?, stored(operands[2])?], form[1])?;
                    bytes += weights.byte_len();
                    Packed::Bytes(weights.into())
                }
            };
            done.insert(key.clone(), prepacked);
        }
        *packed = Some(done[&key].clone());
    }
    Ok(bytes)
}

/// `count` parts of `len` words, which threads share out and `fill`, and then `slack` zeros.
pub fn filled(
    pool: &Pool,
    count: usize,
    len: usize,
    slack: usize,
    fill: impl Fn(usize, &mut [u32]) + Sync,
) -> Result<Block> {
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
            Some(Packed::QuantisedWeights(_)) => 1..4,
        };
        let operands = operands.filter(|(position, _)| !taken.contains(position));
        let nodes = kernel.exprs().flat_map(|expr| &expr.nodes).filter_map(|node| match &node.term {
            Term::Gather { base, .. } => Some((base, Read::AsBytes)),
            term => Some((term.access()?, Read::Loaded)),
        });
        for (access, read) in operands.map(|(_, access)| (access, Read::Loaded)).chain(nodes) {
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
