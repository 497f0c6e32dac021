//! What the int8 kernels share: how they read their input, and what becomes of their accumulators.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId, Expr, Kernel, Term};
use tensorweft_graph::{DType, MapOp, Result, Sizes};

use super::requantise::Requantise;
use crate::context::Context;
use crate::epilogue::only_use;
use crate::interpreter::{Formula, Registers, Sink, Tile};
use crate::simd::Simd;

pub struct ByteInput {
    pub buffer: BufferId,
    /// What makes its bytes unsigned, and what makes its zero point so.
    pub flip: u8,
    shift: u8,
    zero: (BufferId, usize),
}

impl ByteInput {
    pub fn new(buffer: BufferId, dtype: DType, zero: &Access, shifted: &[bool], sizes: &Sizes) -> Result<Self> {
        let shift = if dtype == DType::I8 { 0x80 } else { 0 };
        let flip = if shifted[buffer.0] { 0 } else { shift };
        Ok(Self { buffer, flip, shift, zero: (zero.buffer, zero.view.offset.size_at(sizes)?) })
    }

    /// Of the unsigned bytes.
    pub fn zero<S>(&self, context: &Context<S>) -> i32 {
        i32::from(context.read::<f32>(self.zero.0)[self.zero.1] as i16) + i32::from(self.shift)
    }
}

pub struct IntegerEpilogue {
    /// If the accumulators become floats at once: their factor and their addend, by column.
    affine: Option<[Formula; 2]>,
    pub is_only_affine: bool,
    pub rest: Sink,
    /// A quicker way to do the rest, if there is one.
    requantise: Option<Requantise>,
}

impl IntegerEpilogue {
    pub fn new(kernel: &Kernel, shifted: &[bool], sizes: &Sizes) -> Result<Self> {
        let (affine, rest) = split(&kernel.epilogue);
        let affine = affine.map(|terms| terms.map(|term| Formula::new(&Expr::of(DType::F32, term), sizes)));
        let requantise = Requantise::new(&rest, &kernel.output.view, sizes)?;
        Ok(Self {
            is_only_affine: affine.is_some() && rest.nodes.len() == 1,
            affine: affine.map(|[factor, addend]| Ok([factor?, addend?])).transpose()?,
            rest: Sink::new(&rest, &kernel.output.view, sizes)?,
            requantise: requantise.map(|requantise| requantise.with_u8_shift(kernel.output.buffer, shifted)),
        })
    }

    /// Writes the factors and the addends of `columns`. Returns false if there are none.
    pub fn fill_affine<S: Simd>(
        &self,
        context: &Context<S>,
        columns: Range<usize>,
        out: [&mut [f32]; 2],
        registers: &mut Registers,
    ) -> bool {
        for (formula, out) in self.affine.iter().flatten().zip(out) {
            formula.fill(context, columns.start, self.rest.view.columns, &mut out[..columns.len()], registers);
        }
        self.affine.is_some()
    }

    pub fn prefetch<S: Simd>(&self, context: &Context<S>, tile: &Tile) {
        self.rest.prefetch(context, tile);
        self.requantise.iter().for_each(|requantise| requantise.prefetch(context, tile));
    }

    /// `results` have had their factors and addends. If there are none, they are the bits of i32 sums.
    pub fn store<S: Simd>(
        &self,
        context: &Context<S>,
        tile: &Tile,
        results: &[f32],
        words: &mut Vec<u64>,
        registers: &mut Registers,
    ) {
        if let Some(requantise) = &self.requantise {
            return requantise.store(context, tile, results);
        }
        if self.affine.is_some() {
            return self.rest.store(context, tile, results, registers);
        }
        words.clear();
        words.extend(results[..tile.len()].iter().map(|sum| sum.to_bits() as i32 as u64));
        self.rest.store_wide(context, tile, words, registers);
    }
}

/// The factor and addend of the floats that `epilogue` first makes of its accumulators, if any, and what is left of it.
pub fn split(epilogue: &Expr) -> (Option<[Term; 2]>, Expr) {
    let acc = epilogue.nodes.iter().position(|node| node.term == Term::Result).expect("it has a result");
    let users: Vec<usize> =
        (0..epilogue.nodes.len()).filter(|&user| epilogue.nodes[user].term.operands().contains(&acc)).collect();
    let mut done = match users[..] {
        [user] if matches!(epilogue.nodes[user].term, Term::Map(MapOp::Cast(DType::F32), _)) => user,
        _ => return (None, epilogue.clone()),
    };
    let by_column = |term: &Term| match term {
        Term::Load(access) => access.view.strides.iter().rev().skip(1).all(|stride| *stride == 0),
        _ => matches!(term, Term::Literal(_)),
    };
    let terms = [(MapOp::Mul, 1f32), (MapOp::Add, -0.0)].map(|(wanted, neutral)| match only_use(epilogue, done) {
        Some((next, op, other)) if op == wanted && by_column(other) => {
            done = next;
            other.clone()
        }
        _ => Term::Literal(neutral.to_bits().into()),
    });
    (Some(terms), epilogue.resumed_from(done))
}
