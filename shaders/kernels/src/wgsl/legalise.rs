//! Rewrites a program without what WGSL lacks, so that no generator need know of it.
//!
//! - A `U64` becomes a pair of `U32` (`wide.rs`).
//! - Narrow elements are packed in words, and each memory is accessed at one width (`storage.rs`).
//! - NaN is tested by its bits, and constants that are not finite are made at run time: WGSL has no literal for them,
//!   and Metal compiles with fast math.
//! - A driver would also take `x * 0` and `x - x` for 0, and `x / x` for 1, so an operand of those is hidden from it.
//! - A quotient is corrected, and rounding to f16 and dot products of bytes are written out where the adapter lacks them.
//! - The flat grid is folded into rows, since a dimension holds only 65,535 workgroups.

use std::collections::HashMap;

use super::WgslTarget;
use super::storage::Storage;
use super::wide::{self, Legal};
use crate::ir::{Argument, Builder, Intrinsic, Op, Program, Space, Statement, Type, Val, Value};
use crate::library::corrected::quotient;
use crate::library::dtypes::round_to_half;
use crate::library::integer::dot4;

pub(crate) fn legalise(program: &Program, target: WgslTarget) -> Program {
    let b = Builder::default();
    let mut storage: Vec<Storage<'_>> = Vec::new();
    for (&memory, lanes) in program.memories.iter().zip(program.narrowest_accesses()) {
        storage.push(match memory.space {
            Space::View(of) => storage[of].as_words(),
            _ => Storage::new(&b, memory, lanes, target),
        });
    }
    let row = b.emit(Op::GroupRow, Type::U32, &[]);
    let group = b.argument(Argument::FirstGroup) + row * b.argument(Argument::GridWidth) + b.group();
    let mut pass = Pass { b: &b, target, program, storage, group, moved: HashMap::new(), unrounded: HashMap::new() };
    b.when(group.below(b.argument(Argument::EndGroup)), || pass.block(&program.body));
    b.finish(program.threads)
}

struct Pass<'b> {
    b: &'b Builder,
    target: WgslTarget,
    program: &'b Program,
    storage: Vec<Storage<'b>>,
    group: Val<'b>,
    moved: HashMap<Value, Legal<'b>>,
    /// The operand of each rounding to f16 that a store can do by itself.
    unrounded: HashMap<Value, Value>,
}

impl<'b> Pass<'b> {
    fn value(&self, value: Value) -> Legal<'b> {
        let b = self.b;
        match value {
            Value::Constant(Type::U64, bits) => Legal::Pair(b.u32(bits as u32), b.u32((bits >> 32) as u32)),
            Value::Constant(Type::F32, bits) if !f32::from_bits(bits as u32).is_finite() => {
                Legal::One((b.argument(Argument::Zero) | bits as u32).as_float())
            }
            Value::Constant(ty, bits) => Legal::One(b.constant(ty, bits)),
            Value::Register(..) => self.moved[&value],
        }
    }

    fn values(&self, values: &[Value]) -> Vec<Legal<'b>> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    fn count(&self, count: Value) -> Val<'b> {
        match count {
            Value::Constant(_, count) if self.target.software => self.b.argument(Argument::Low((count as i64).into())),
            _ => self.value(count).low(),
        }
    }

    fn block(&mut self, body: &[Statement]) {
        let b = self.b;
        for statement in body {
            match statement {
                Statement::Let { result, op, operands } => {
                    if *op == Op::RoundToHalf && self.target.rounds_halves {
                        self.unrounded.insert(*result, operands[0]);
                    }
                    let value = self.op(*op, result.ty(), operands);
                    self.moved.insert(*result, value);
                }
                Statement::Load { lanes, memory, index } => {
                    let loaded = self.storage[*memory].load(self.value(*index).low(), lanes.len() as u32);
                    self.moved.extend(lanes.iter().copied().zip(loaded));
                }
                Statement::Store { lanes, memory, index } => {
                    let rounds = self.program.memories[*memory].element == Type::F16;
                    let stored = |lane: &Value| *self.unrounded.get(lane).filter(|_| rounds).unwrap_or(lane);
                    let lanes: Vec<Value> = lanes.iter().map(stored).collect();
                    self.storage[*memory].store(self.value(*index).low(), &self.values(&lanes));
                }
                Statement::Atomic { op, memory, index, value } => {
                    self.storage[*memory].words().atomic(*op, self.value(*index).low(), self.value(*value).low());
                }
                Statement::If { condition, body } => b.when(self.value(*condition).low(), || self.block(body)),
                Statement::Loop { counter, count, body } => b.repeat(self.count(*count), |at| {
                    self.moved.insert(*counter, Legal::One(at));
                    self.block(body);
                }),
                Statement::Barrier => b.barrier(),
                Statement::Intrinsic { op, operands, .. } => {
                    let operands: Vec<Val<'b>> = self.values(operands).into_iter().map(Legal::low).collect();
                    b.intrinsic(self.renumbered(*op), &operands);
                }
            }
        }
    }

    fn renumbered(&self, op: Intrinsic) -> Intrinsic {
        let new = |memory: usize| self.storage[memory].words().number();
        match op {
            Intrinsic::LoadMatrix { to, from } => Intrinsic::LoadMatrix { to: new(to), from: new(from) },
            Intrinsic::StoreMatrix { to, from } => Intrinsic::StoreMatrix { to: new(to), from: new(from) },
            Intrinsic::MultiplyMatrices { accumulators, left, right } => {
                Intrinsic::MultiplyMatrices { accumulators: new(accumulators), left: new(left), right: new(right) }
            }
            _ => unreachable!("WGSL is never given {op:?}"),
        }
    }

    fn op(&self, op: Op, ty: Type, operands: &[Value]) -> Legal<'b> {
        let legal = self.values(operands);
        if ty == Type::U64 || operands.iter().any(|operand| operand.ty() == Type::U64) {
            return wide::op(op, ty, &legal);
        }
        let mut operands: Vec<Val<'b>> = legal.into_iter().map(Legal::low).collect();
        if ty == Type::F32
            && let Some(at) = cancelling(op, &operands)
        {
            operands[at] = operands[at].opaque();
        }
        Legal::One(match op {
            Op::Argument(position) => self.b.argument(self.program.arguments[position].clone()),
            Op::Convert if (operands[0].ty(), ty) == (Type::U32, Type::F32) => wide::word_to_float(operands[0]),
            Op::Group => self.group,
            Op::RoundToHalf if self.target.rounds_halves => {
                self.b.emit(op, ty, &[operands[0], self.b.f32(1.0).opaque()])
            }
            Op::RoundToHalf => round_to_half(operands[0]),
            Op::AndOr => (operands[0] & operands[1]) | operands[2],
            Op::Quotient => quotient(operands[0], operands[1]),
            Op::Dot4 if !self.target.dot_products => dot4(operands[0], operands[1], operands[2]),
            Op::IsNan => is_nan(operands[0]),
            Op::Exp2 => exp2(operands[0]),
            _ => self.b.emit(op, ty, &operands),
        })
    }
}

fn is_nan(x: Val<'_>) -> Val<'_> {
    (x.bits() & 0x7fff_ffff).above(0x7f80_0000)
}

/// WGSL's own promises nothing for NaN or minus infinity.
fn exp2(x: Val<'_>) -> Val<'_> {
    let vanishes = x.bits().above((-126f32).to_bits());
    is_nan(x).select(x, vanishes.select(x.like(0), x.exp2()))
}

/// The operand that would decide a float op's result, if no value were NaN or infinite.
fn cancelling(op: Op, operands: &[Val<'_>]) -> Option<usize> {
    let is_zero = |x: &Val<'_>| x.constant().is_some_and(|bits| f32::from_bits(bits as u32) == 0.0);
    match op {
        Op::Sub | Op::Div | Op::Quotient if operands[0].value == operands[1].value => Some(0),
        Op::Div | Op::Quotient if is_zero(&operands[0]) => Some(0),
        Op::Mul | Op::MulAdd => operands[..2].iter().position(is_zero),
        _ => None,
    }
}
