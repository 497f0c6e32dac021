//! Takes in a plan's constants through the weight store: prepacks the right-hand matrices that it lacks, and lets go of
//! the originals.

#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{Access, Counter, Plan, Role, StoredWeight, Term, View, Work};
use tensorweft_graph::{Activations, Array, Bytes, DType, Identity, Result, Sizes, Storage};

use crate::backend::Machine;
use crate::block::Block;
use crate::context::{Shared, share, tasks_for};
use crate::gemm::blocks::BlockWeights;
use crate::gemm::bytes::ByteWeights;
use crate::gemm::{Panels, QuantisedWeights, Stored, give_back};
use crate::kernels::windows::taps_in_segment;
use crate::kernels::{right_matrices, sliding, winograd};
use crate::pool::Pool;
use crate::simd::Simd;

pub struct Weights {
    /// By kernel: its second operand, if that was packed.
    pub packed: Vec<Option<Packed>>,
    /// Of those that are packed.
    pub byte_len: usize,
    /// Keeps them in the store.
    _held: Held,
}

type Held = HashMap<Identity, Arc<StoredWeight<Packed>>>;

/// A weight in the form in which kernels read it.
#[derive(Clone)]
pub enum Packed {
    /// Panels.
    Floats(Arc<Block>),
    QuantisedWeights(Arc<QuantisedWeights>),
    Blocks(Arc<BlockWeights>),
    Bytes(Arc<ByteWeights>),
    /// A constant that is read as a buffer, such as a bias or an embedding table.
    AsItIs(Array),
}

impl Packed {
    fn byte_len(&self) -> usize {
        match self {
            Self::Floats(block) => block.bytes().len(),
            Self::QuantisedWeights(weights) => weights.byte_len(),
            Self::Blocks(weights) => weights.byte_len(),
            Self::Bytes(weights) => weights.byte_len(),
            Self::AsItIs(_) => 0,
        }
    }
}

/// Float matrices to lay out, in `units` of `unit_len` floats that threads can share.
struct PrepackTask {
    identity: Identity,
    source: Array,
    view: View,
    panels: Panels,
    winograd: bool,
    units: usize,
    unit_len: usize,
}

impl PrepackTask {
    /// `None` unless the work multiplies by constant floats.
    fn of<S: Simd>(plan: &Plan, work: &Work) -> Option<Self> {
        let (access, batch_axes) = right_matrices(work).filter(|_| work == work.gemm())?;
        let source = plan.constant(access.buffer).filter(|source| source.dtype() == DType::F32)?.clone();
        // Sizes are not known yet, so a matrix whose view needs them is packed at run time.
        let panels = Panels::new::<S>(&access.view, batch_axes, &Sizes::new()).ok()?;
        let winograd = winograd::suits(work);
        let (units, unit_len) =
            if winograd { winograd::filter_blocks::<S>(&panels) } else { (panels.count(), panels.panel_len()) };
        let identity = Identity::of(&("panels", source.identity(), &access.view, batch_axes, winograd));
        Some(Self { identity, source, view: access.view, panels, winograd, units, unit_len })
    }

    fn byte_len(&self) -> usize {
        self.units.saturating_mul(self.unit_len).saturating_mul(size_of::<f32>())
    }

    fn run<S: Simd>(&self, simd: S, pool: &Pool, mut block: Block) -> Result<Packed> {
        // A clone, since only a window that has not been read can be left to the panels.
        let source = self.source.bytes().clone();
        source.compute()?;
        let source = &*source;
        let packed = Shared::new(block.bytes_mut()).cast::<f32>();
        let tasks = tasks_for(self.units * self.unit_len, pool.threads()).min(self.units);
        pool.for_each(tasks, &|task| {
            let units = share(self.units, tasks, task);
            // SAFETY: tasks have disjoint units.
            let out = unsafe { packed.part(units.start * self.unit_len, units.len() * self.unit_len).as_mut_slice() };
            match self.winograd {
                true => winograd::pack_filter(simd, &self.panels, source, units, out),
                false => self.panels.pack(simd, source, units, out),
            }
        });
        self.source.bytes().release();
        let block = Arc::new(block);
        if !self.winograd && self.panels.batches == 1 {
            let (panels, len) = (block.clone(), self.unit_len);
            give_back::offer(&self.source, &self.view, move |number, out| {
                let rows = panels.floats()[number / S::PANEL * len..][..len].chunks_exact(S::PANEL);
                out.as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(rows)
                    .for_each(|(out, row)| *out = row[number % S::PANEL].to_le_bytes());
            });
        }
        Ok(Packed::Floats(block))
    }
}

impl Weights {
    /// Leaves in the plan only the constants that kernels read as buffers.
    pub async fn load<S: Simd>(simd: S, machine: &Machine, plan: &mut Plan) -> Result<Self> {
        let mut held = Held::new();
        let mut missing: Vec<PrepackTask> = Vec::new();
        let mut identities = Vec::new();
        let mut seen = HashSet::new();
        for work in plan.kernels.iter().map(|kernel| &kernel.work) {
            if work != work.gemm() {
                pause().await;
                identities.push(Some(load_quantised(simd, machine, plan, work, &mut held)?));
                continue;
            }
            if let Some(size) = sliding::narrow_group_size::<S>(work) {
                identities.push(load_rotated::<S>(machine, plan, work, size, &mut held)?);
                continue;
            }
            let task = PrepackTask::of::<S>(plan, work);
            identities.push(task.as_ref().map(|task| task.identity));
            let Some(task) = task.filter(|task| seen.insert(task.identity)) else { continue };
            match machine.weights.get(task.identity) {
                Some(stored) => _ = held.insert(task.identity, stored),
                None => missing.push(task),
            }
        }

        // First, so that each original is freed as soon as it is packed.
        let reads = reads_at_run_time(plan, &identities);
        for (buffer, read) in plan.buffers.iter_mut().zip(reads) {
            match (&mut buffer.role, read) {
                (Role::Constant(_), Read::Never) => buffer.role = Role::Unused,
                (Role::Constant(array), _) => *array = load_buffer(machine, array, read, &mut held)?,
                _ => {}
            }
        }

        let lens: Vec<usize> = missing.iter().map(PrepackTask::byte_len).collect();
        let mut blocks = Block::adjacent(&lens)?.unwrap_or_default().into_iter();
        for task in missing {
            pause().await;
            let block = blocks.next().map_or_else(|| Block::new(task.byte_len()), Ok)?;
            let packed = task.run(simd, &machine.pool, block)?;
            held.insert(task.identity, store(machine, task.identity, packed));
        }
        Ok(Self {
            packed: identities
                .iter()
                .map(|identity| identity.map(|identity| Packed::clone(&held[&identity])))
                .collect(),
            byte_len: held.values().map(|packed| packed.byte_len()).sum(),
            _held: held,
        })
    }
}

fn store(machine: &Machine, identity: Identity, packed: Packed) -> Arc<StoredWeight<Packed>> {
    machine.counters.add(Counter::BytesPacked, packed.byte_len());
    machine.weights.insert(identity, packed)
}

/// Whether it is a matmul whose activations may be quantised, by weights that suit that.
fn takes_blocks(work: &Work) -> bool {
    let (Work::Quantised { format, activations, .. }, Work::MatMul { a, .. }) = (work, work.gemm()) else {
        return false;
    };
    let k = a.view.shape[a.view.shape.len() - 1].as_usize();
    *activations == Activations::Int8ByBlock && BlockWeights::suit(*format, k.unwrap_or(1))
}

/// Adds the weights of a quantised GEMM to `held`, and returns their identity.
fn load_quantised<S: Simd>(simd: S, machine: &Machine, plan: &Plan, work: &Work, held: &mut Held) -> Result<Identity> {
    let quants = right_matrices(work).expect("the work is a GEMM").0;
    let zeros = work.operands()[2];
    let describe = |access: &Access| Identity::of(&(plan.constant(access.buffer).map(Array::identity), &access.view));
    let is_depthwise = matches!(work.gemm(), Work::Conv { groups: 2.., .. });
    let in_blocks = takes_blocks(work);
    let (identity, segment) = if let Work::Quantised { format, scales, .. } = work {
        (Identity::of(&("quantised", [&quants, zeros, scales].map(describe), format, in_blocks)), 0)
    } else {
        let segment = match work.gemm() {
            Work::Conv { w, window, .. } => &w.view.shape[w.view.shape.len() - 1] * taps_in_segment(window, 1),
            _ => quants.view.shape[0].clone(),
        };
        let segment = segment.size_at(&Sizes::new())?;
        (Identity::of(&("bytes", [&quants, zeros].map(describe), segment, is_depthwise)), segment)
    };
    let pack = || -> Result<Packed> {
        let (source, view) = (plan.constant(quants.buffer).expect("legalisation saw to that"), &quants.view);
        let quants = Stored::new(plan, &quants)?;
        let zeros = Stored::new(plan, zeros)?;
        Ok(if let Work::Quantised { format, scales, .. } = work {
            let operands = [quants, zeros, Stored::new(plan, scales)?];
            if in_blocks {
                let (weights, format) =
                    (Arc::new(BlockWeights::pack::<S>(&machine.pool, *format, &operands)?), *format);
                let packed = weights.clone();
                give_back::offer(source, view, move |number, out| packed.unpack_column(format, number, out));
                return Ok(Packed::Blocks(weights));
            }
            let weights =
                Arc::new(QuantisedWeights::pack::<S>(&machine.pool, &operands, format.bits(), format.block())?);
            let packed = weights.clone();
            give_back::offer(source, view, move |number, out| packed.unpack_column::<S>(number, out));
            Packed::QuantisedWeights(weights)
        } else if is_depthwise {
            Packed::Floats(sliding::centred_filter::<S>(&quants, &zeros)?.into())
        } else {
            Packed::Bytes(ByteWeights::pack(simd, &machine.pool, &[quants, zeros], segment)?.into())
        })
    };
    let stored = match machine.weights.get(identity) {
        Some(stored) => stored,
        None => store(machine, identity, pack()?),
    };
    held.insert(identity, stored);
    Ok(identity)
}

/// Adds the filter of a conv in narrow groups of `size` to `held`, and returns its identity, if it is constant.
fn load_rotated<S: Simd>(
    machine: &Machine,
    plan: &Plan,
    work: &Work,
    size: usize,
    held: &mut Held,
) -> Result<Option<Identity>> {
    let Work::Conv { w, window, .. } = work else { unreachable!("the work is a conv") };
    let Some(source) = plan.constant(w.buffer).filter(|_| w.view.offset.known().is_some()) else { return Ok(None) };
    let identity = Identity::of(&("rotated", source.identity(), &w.view));
    let stored = match machine.weights.get(identity) {
        Some(stored) => stored,
        None => {
            let order: Vec<usize> = (1..w.view.shape.len()).chain([0]).collect();
            let filter = Stored::new(plan, &Access { view: w.view.permute(&order), ..*w })?;
            let panels = sliding::rotated_filter::<S>(&filter, size, window.size[window.size.len() - 1])?;
            store(machine, identity, Packed::Floats(panels.into()))
        }
    };
    held.insert(identity, stored);
    Ok(Some(identity))
}

/// Adds a constant that kernels read as a buffer to `held`, and returns the copy of it that programs share.
fn load_buffer(machine: &Machine, array: &Array, read: Read, held: &mut Held) -> Result<Array> {
    let identity = Identity::of(&("buffer", array.identity(), read));
    let stored = machine.weights.get_or_make(identity, || {
        array.bytes().compute()?;
        let kept = match read {
            // Another model may share it, and should not keep this one's file for that.
            _ if array.bytes().len() <= Bytes::KNOWN_BY_CONTENT => copied(array)?,
            Read::Loaded => aligned(array)?,
            _ => array.clone(),
        };
        kept.bytes().keep();
        Ok(Packed::AsItIs(kept))
    })?;
    let Packed::AsItIs(shared) = &**stored else { unreachable!("the identity is a buffer's") };
    let shared = shared.reshaped(array.shape());
    held.insert(identity, stored);
    shared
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

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Read {
    Never,
    /// It stays in its file, aligned or not. Of a table, only the rows in use are ever paged in.
    AsBytes,
    Loaded,
}

/// By buffer, given which kernels have their second operand packed.
fn reads_at_run_time(plan: &Plan, packed: &[Option<Identity>]) -> Vec<Read> {
    let mut reads = vec![Read::Never; plan.buffers.len()];
    for (kernel, packed) in plan.kernels.iter().zip(packed) {
        let operands = kernel.work.operands().into_iter().enumerate();
        let taken = match kernel.work {
            _ if packed.is_none() => 0..0,
            Work::Quantised { .. } => 1..4,
            Work::Integer { .. } => 1..3,
            _ => 1..2,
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
    copied(array)
}

pub fn copied(array: &Array) -> Result<Array> {
    let mut block = Block::new(array.bytes().len())?;
    block.bytes_mut().copy_from_slice(array.bytes());
    array.bytes().release();
    Array::from_bytes(array.dtype(), array.shape().to_vec(), Bytes::new(block))
}
