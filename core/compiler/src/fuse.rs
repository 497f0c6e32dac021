//! Greedy, deterministic fusion. A temporary disappears when one kernel writes it, one kernel reads it, and the reader
//! visits each element exactly once. No reduction or broadcast is crossed. Only a map that is cheaper than storing it,
//! such as `x - mean`, is computed again by each of several readers.

use std::collections::BTreeSet;

use tensorweft_graph::{Dim, MapOp, inverse_permutation};

use crate::{Access, BufferId, Expr, Kernel, MAX_EXPR_NODES, Plan, Role, Term, View, Work};

pub(crate) fn fuse(plan: &mut Plan, max_buffers: usize) {
    let count = plan.buffers.len();
    let kernels: Vec<Option<Kernel>> = plan.kernels.drain(..).map(Some).collect();
    let (mut writers, mut readers) = (vec![Vec::new(); count], vec![BTreeSet::new(); count]);
    for (position, kernel) in kernels.iter().flatten().enumerate() {
        writers[kernel.output.buffer.0].push(position);
        kernel.reads().into_iter().for_each(|buffer| _ = readers[buffer.0].insert(position));
    }
    let mut fusion = Fusion { plan, kernels, writers, readers, max_buffers };

    // Epilogues go first, so that each composite op keeps its own bias. A value used twice, as in `x * sigmoid(x)`, has one
    // reader only after the maps have merged, and so epilogues get a second pass.
    let positions = 0..fusion.kernels.len();
    positions.clone().for_each(|position| fusion.repeat(position, widens));
    positions.clone().for_each(|position| fusion.absorb(position, as_early_epilogue));
    positions.clone().rev().for_each(|position| fusion.absorb(position, inlined));
    positions.clone().for_each(|position| fusion.absorb(position, as_epilogue));
    positions.clone().for_each(|position| fusion.absorb(position, in_producer_shape));
    positions.for_each(|position| fusion.repeat(position, is_cheap));
    plan.kernels = fusion.kernels.into_iter().flatten().collect();
}

struct Fusion<'a> {
    plan: &'a Plan,
    kernels: Vec<Option<Kernel>>,
    writers: Vec<Vec<usize>>,
    readers: Vec<BTreeSet<usize>>,
    max_buffers: usize,
}

/// Merges a producer and a consumer, given the length of the buffer between them.
type Merge = fn(&Kernel, &Kernel, &Dim) -> Option<Kernel>;

impl Fusion<'_> {
    /// Merges producers into the kernel at `position` for as long as one fits. The result stays at the consumer's
    /// place, where all that either reads is ready.
    fn absorb(&mut self, position: usize, merge: Merge) {
        while let Some((producer, merged)) = self.candidate(position, merge) {
            for buffer in self.kernels[producer].take().iter().flat_map(Kernel::reads) {
                self.readers[buffer.0].remove(&producer);
                self.readers[buffer.0].insert(position);
            }
            self.kernels[position] = Some(merged);
        }
    }

    fn candidate(&self, position: usize, merge: Merge) -> Option<(usize, Kernel)> {
        let consumer = self.kernels[position].as_ref()?;
        let private = |buffer: &BufferId| {
            self.plan.buffer(*buffer).role == Role::Temporary
                && self.writers[buffer.0].len() == 1
                && self.readers[buffer.0].len() == 1
        };
        let mut producers: Vec<usize> =
            consumer.reads().into_iter().filter(private).map(|b| self.writers[b.0][0]).collect();
        // The latest first: its result is the one that would otherwise be written and read straight back.
        producers.sort_unstable();
        producers.into_iter().rev().find_map(|at| {
            let producer = self.kernels[at].as_ref()?;
            let merged = merge(producer, consumer, &self.plan.buffer(producer.output.buffer).len)?;
            self.fits(&merged).then_some((at, merged))
        })
    }

    fn fits(&self, merged: &Kernel) -> bool {
        let reads = merged.reads();
        // A top-k may take several launches, which pass their candidates on in a buffer of their own.
        let scratch = usize::from(matches!(merged.work, Work::TopK { .. }));
        reads.len() + scratch < self.max_buffers
            && !reads.contains(&merged.output.buffer)
            && merged.exprs().all(|e| e.nodes.len() <= MAX_EXPR_NODES)
    }

    /// Merges the map at `position` into all of its several readers, if it is `worth` it and they all take it.
    fn repeat(&mut self, position: usize, worth: fn(&Expr) -> bool) {
        let Some(producer) =
            self.kernels[position].clone().filter(|kernel| kernel.work == Work::Map && worth(&kernel.epilogue))
        else {
            return;
        };
        let (id, buffer) = (producer.output.buffer, self.plan.buffer(producer.output.buffer));
        if buffer.role != Role::Temporary || self.writers[id.0].len() > 1 || self.readers[id.0].len() < 2 {
            return;
        }
        let merge = |&at: &usize| {
            Some((at, inlined(&producer, self.kernels[at].as_ref()?, &buffer.len).filter(|merged| self.fits(merged))?))
        };
        let Some(merged) = self.readers[id.0].iter().map(merge).collect::<Option<Vec<_>>>() else { return };
        for read in producer.reads() {
            self.readers[read.0].remove(&position);
            self.readers[read.0].extend(merged.iter().map(|(at, _)| at));
        }
        merged.into_iter().for_each(|(at, kernel)| self.kernels[at] = Some(kernel));
        self.kernels[position] = None;
    }
}

/// Whether it only makes what it loads larger.
fn widens(expr: &Expr) -> bool {
    matches!(&expr.nodes[..], [from, to] if matches!(to.term, Term::Map(MapOp::Cast(_), _)) && from.dtype.size() < to.dtype.size())
}

/// Whether it is a few quick nodes on one tensor that is no larger than its result, and on repeated values.
fn is_cheap(expr: &Expr) -> bool {
    use MapOp::{Add, Cast, Mul, Neg, Sub};
    let (mut maps, mut whole) = (0, 0);
    for node in &expr.nodes {
        match &node.term {
            Term::Load(access) if access.view.repeats() => {}
            Term::Load(access) if access.view.is_dense() && node.dtype.size() <= expr.dtype().size() => whole += 1,
            Term::Map(Add | Sub | Mul | Neg | Cast(_), _) => maps += 1,
            Term::Literal(_) => {}
            _ => return false,
        }
    }
    whole == 1 && maps <= 2
}

/// The one view through which `expr` reads `buffer`, if all its reads are plain loads through that view.
fn only_view(expr: &Expr, buffer: BufferId) -> Option<&View> {
    let mut reads = expr.nodes.iter().filter(|node| node.term.access().is_some_and(|access| access.buffer == buffer));
    match (&reads.next()?.term, reads.next()) {
        (Term::Load(access), None) => Some(&access.view),
        _ => None,
    }
}

/// `from` and `to` each visit all `len` elements of one buffer once. The result carries a view that is indexed like
/// `from` over to one that is indexed like `to`.
fn aligner(from: &View, to: &View, len: &Dim) -> Option<impl Fn(&View) -> Option<View> + use<>> {
    let (from_order, to_order) = (from.dense_order(len)?, to.dense_order(len)?);
    let (shape, back) = (to.permute(&to_order).shape, inverse_permutation(&to_order));
    Some(move |view: &View| Some(view.permute(&from_order).reshape(&shape)?.permute(&back)))
}

/// A map, computed where the consumer's source or epilogue would load it.
fn inlined(producer: &Kernel, consumer: &Kernel, len: &Dim) -> Option<Kernel> {
    let buffer = producer.output.buffer;
    let reads = |expr: &Expr| expr.accesses().any(|access| access.buffer == buffer);
    // A composite op reads its operands many times over, so those stay in memory.
    if producer.work != Work::Map
        || consumer.work.operands().iter().any(|access| access.buffer == buffer)
        || consumer.exprs().filter(|expr| reads(expr)).count() != 1
    {
        return None;
    }
    let mut merged = consumer.clone();
    let expr = merged.work.source_mut().filter(|source| reads(source)).unwrap_or(&mut merged.epilogue);
    let align = aligner(&producer.output.view, only_view(expr, buffer)?, len)?;
    *expr = expr.substitute(buffer, &producer.epilogue.with_views(align)?);
    Some(merged)
}

/// Bytes are the cheapest form to store, so a map that widens them waits, in case its own reader can take it.
fn as_early_epilogue(producer: &Kernel, consumer: &Kernel, len: &Dim) -> Option<Kernel> {
    let widens_bytes = producer.epilogue.dtype().size() == 1 && consumer.epilogue.dtype().size() > 1;
    if widens_bytes { None } else { as_epilogue(producer, consumer, len) }
}

fn as_epilogue(producer: &Kernel, consumer: &Kernel, len: &Dim) -> Option<Kernel> {
    if producer.work == Work::Map { None } else { in_producer_shape(producer, consumer, len) }
}

/// A map, applied to the producer's results before they are stored. That also joins two maps of which the first cannot
/// be inlined, because its views need axes that the second has merged.
fn in_producer_shape(producer: &Kernel, consumer: &Kernel, len: &Dim) -> Option<Kernel> {
    if producer.work.refuses_epilogue() || consumer.work != Work::Map {
        return None;
    }
    let Access { buffer, view: written } = &producer.output;
    let read = only_view(&consumer.epilogue, *buffer)?;
    let merge = |first: &Expr, align: &dyn Fn(&View) -> Option<View>| {
        Some(Kernel {
            work: producer.work.clone(),
            epilogue: consumer.epilogue.with_views(align)?.substitute(*buffer, first),
            output: Access { buffer: consumer.output.buffer, view: align(&consumer.output.view)? },
            label: producer.label.clone(),
        })
    };
    merge(&producer.epilogue, &aligner(read, written, len)?).or_else(|| {
        // The consumer splits rows more finely than the producer does. Its shape will do, if the last axis stays.
        let order = read.dense_order(len)?;
        let shape = read.permute(&order).shape;
        let first = producer.epilogue.with_views(|view| view.reshape(&shape))?;
        (written.is_dense() && shape.last() == written.shape.last())
            .then(|| merge(&first, &|view| Some(view.permute(&order))))?
    })
}
