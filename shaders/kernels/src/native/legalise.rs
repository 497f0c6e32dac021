//! Rewrites a program into the small subset that the PTX and HIP printers take.
//!
//! - A private array becomes one variable an element, so nothing lives in local memory. Where unrolling (`unroll.rs`)
//!   leaves an index unknown, the element is picked by selects.
//! - Memory holds no `Bool` and no `F16`, an access is at most 16 bytes, and vectors of narrow elements
//!   move as words.
//! - A `Bool` is never a constant operand, nor the result of a select.
//! - No integer is divided by zero, which C++ leaves undefined.
//! - Arguments that change from run to run are loaded from one more buffer, which also says how many workgroups have
//!   work. The others leave at once, so one recorded launch serves every run.
//! - The constant terms of an index are gathered and added last, where an instruction's offset can take them.

use std::collections::HashMap;

use tensorweft_graph::DType;

use super::unroll;
use crate::ir::{
    Argument, Builder, Hopper, Intrinsic, Mem, Memory, Op, Program, Space, Statement, Type, Val, Value, Var,
};
use crate::library::dtypes::narrow;
use crate::library::integer::{dot4, pack_fields};
use crate::target::Abilities;

pub(crate) fn legalise(program: &Program, can: &Abilities, loaded: Option<&[Argument]>) -> Program {
    let b = Builder::default();
    let mut pass = Pass {
        b: &b,
        program,
        can,
        storage: Vec::new(),
        loaded: Vec::new(),
        moved: HashMap::new(),
        unrounded: HashMap::new(),
    };
    for memory in &program.memories {
        let storage = pass.declare(*memory);
        pass.storage.push(storage);
    }
    let has_work = loaded.map_or(b.bool(true), |loaded| {
        let table = b.memory(Space::Input, Type::U32);
        pass.loaded = loaded.iter().zip(1..).map(|(argument, at)| (argument, table.get(b.u32(at)))).collect();
        b.group().below(table.get(b.u32(0)))
    });
    b.when(has_work, || pass.block(&program.body));
    b.finish(program.threads)
}

struct Pass<'b> {
    b: &'b Builder,
    program: &'b Program,
    can: &'b Abilities,
    storage: Vec<Storage<'b>>,
    loaded: Vec<(&'b Argument, Val<'b>)>,
    moved: HashMap<Value, Sum<'b>>,
    /// The operand of each rounding to f16, which a store can do by itself.
    unrounded: HashMap<Value, Value>,
}

enum Storage<'b> {
    Memory(Mem<'b>),
    Variables(Vec<Var<'b>>),
}

/// A value, which is `base + offset`. Only a `U32` has an offset.
#[derive(Clone, Copy)]
struct Sum<'b> {
    value: Val<'b>,
    base: Val<'b>,
    offset: u32,
}

impl<'b> Sum<'b> {
    fn of(value: Val<'b>) -> Self {
        match value.value {
            Value::Constant(Type::U32, bits) => Self { value, base: value.like(0), offset: bits as u32 },
            _ => Self { value, base: value, offset: 0 },
        }
    }

    fn new(base: Val<'b>, offset: u32) -> Self {
        Self { value: base + offset, base, offset }
    }
}

fn stored_type(element: Type) -> Type {
    match element {
        Type::Bool => Type::U32,
        Type::F16 => Type::U16,
        other => other,
    }
}

impl<'b> Pass<'b> {
    fn declare(&self, Memory { space, element }: Memory) -> Storage<'b> {
        let (b, element) = (self.b, stored_type(element));
        match space {
            Space::Private(1) => Storage::Variables(vec![b.unset_var(element)]),
            // A store by selects reads every element, so each starts with a value.
            Space::Private(len) => Storage::Variables((0..len).map(|_| b.var(b.constant(element, 0))).collect()),
            Space::View(of) => Storage::Memory(self.memory(of).view(element)),
            _ => Storage::Memory(b.memory(space, element)),
        }
    }

    fn memory(&self, memory: usize) -> Mem<'b> {
        match self.storage[memory] {
            Storage::Memory(memory) => memory,
            Storage::Variables(_) => unreachable!("a private array has no address"),
        }
    }

    fn sum(&self, value: Value) -> Sum<'b> {
        match value {
            Value::Constant(ty, bits) => Sum::of(self.b.constant(ty, bits)),
            Value::Register(..) => self.moved[&value],
        }
    }

    fn value(&self, value: Value) -> Val<'b> {
        self.sum(value).value
    }

    fn values(&self, values: &[Value]) -> Vec<Val<'b>> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    fn define(&mut self, registers: &[Value], values: Vec<Val<'b>>) {
        self.moved.extend(registers.iter().copied().zip(values.into_iter().map(Sum::of)));
    }

    fn block(&mut self, body: &[Statement]) {
        let b = self.b;
        for statement in body {
            match statement {
                Statement::Let { result, op, operands } => {
                    if *op == Op::RoundToHalf {
                        self.unrounded.insert(*result, operands[0]);
                    }
                    let sum = self.linear(*op, result.ty(), operands);
                    let sum = sum.unwrap_or_else(|| Sum::of(self.op(*op, result.ty(), &self.values(operands))));
                    self.moved.insert(*result, sum);
                }
                Statement::Load { lanes, memory, index } => {
                    self.define(lanes, self.load(*memory, self.value(*index), lanes.len() as u32));
                }
                Statement::Store { lanes, memory, index } => self.store(*memory, self.value(*index), lanes),
                Statement::If { condition, body } => b.when(self.value(*condition), || self.block(body)),
                Statement::Loop { counter, count, body } => {
                    let (rounds, count) = (unroll::rounds(self.program, *count, body), self.value(*count));
                    let mut round = |at| {
                        self.moved.insert(*counter, Sum::of(at));
                        self.block(body);
                    };
                    match rounds {
                        Some(rounds) => (0..rounds).for_each(|at| round(b.u32(at))),
                        None => b.repeat(count, round),
                    }
                }
                Statement::Barrier => b.barrier(),
                Statement::Intrinsic { op, results, operands } => {
                    let number = |memory: usize| self.memory(memory).number();
                    let op = match *op {
                        Intrinsic::LoadMatrices { memory, transposed } => {
                            Intrinsic::LoadMatrices { memory: number(memory), transposed }
                        }
                        Intrinsic::Copy { to, from } => Intrinsic::Copy { to: number(to), from: number(from) },
                        Intrinsic::Hopper { op, memory } => {
                            Intrinsic::Hopper { op: self.renumbered(op), memory: number(memory) }
                        }
                        other => other,
                    };
                    self.define(results, b.intrinsic(op, &self.values(operands)));
                }
                Statement::Atomic { .. } => unreachable!("only WGSL's packed stores need atomics"),
            }
        }
    }

    /// The accumulators become a run of variables, which the first one names.
    fn renumbered(&self, mut op: Hopper) -> Hopper {
        if let Hopper::Multiply { accumulators, .. } = &mut op
            && let Storage::Variables(variables) = &self.storage[*accumulators]
        {
            *accumulators = variables[0].number();
        }
        op
    }

    /// A sum, or a product with a constant, with its constant term kept apart.
    fn linear(&self, op: Op, ty: Type, operands: &[Value]) -> Option<Sum<'b>> {
        let (Type::U32, &[x, y]) = (ty, operands) else { return None };
        let (x, y) = (self.sum(x), self.sum(y));
        let scaled = |x: Sum<'b>, factor: u64| Sum::new(x.base * factor as u32, x.offset.wrapping_mul(factor as u32));
        match (op, x.value.constant(), y.value.constant()) {
            (Op::Add, ..) => Some(Sum::new(x.base + y.base, x.offset.wrapping_add(y.offset))),
            (Op::Mul, _, Some(factor)) => Some(scaled(x, factor)),
            (Op::Mul, Some(factor), _) => Some(scaled(y, factor)),
            _ => None,
        }
    }

    fn op(&self, op: Op, ty: Type, operands: &[Val<'b>]) -> Val<'b> {
        let b = self.b;
        match (op, operands) {
            (Op::Argument(position), _) => match &self.program.arguments[position] {
                // Neither compiler regroups float arithmetic, so there is nothing to hide from it.
                Argument::Zero => b.u32(0),
                argument => match self.loaded.iter().find(|(loaded, _)| *loaded == argument) {
                    Some(&(_, value)) => value,
                    None => b.argument(argument.clone()),
                },
            },
            (Op::RoundToHalf, &[x]) => {
                // The instruction for a pair runs at a higher rate than that for one.
                let bits = match self.can.packed_conversions {
                    true => b.emit(Op::PackHalves, Type::U32, &[x, x]),
                    false => b.emit(Op::ToHalf, Type::U32, &[x]),
                };
                b.emit(Op::FromHalf, Type::F32, &[bits])
            }
            (Op::Quotient, _) => b.emit(Op::Div, ty, operands),
            (Op::Dot4, &[x, y, sum]) if !self.can.dot_products => dot4(x, y, sum),
            (Op::PackHalves, &[low, high]) if !self.can.packed_conversions => {
                let [low, high] = [low, high].map(|x| b.emit(Op::ToHalf, Type::U32, &[x]));
                low | (high << 16)
            }
            (Op::PackBf16, &[low, high]) if !self.can.packed_conversions => {
                let [low, high] = [low, high].map(|x| narrow(x, DType::BF16).bits());
                (low >> 16) | high
            }
            (Op::Select, &[condition, yes, no]) if ty == Type::Bool => (condition & yes) | (!condition & no),
            (Op::Xor, &[x, y]) if ty == Type::Bool && x.constant() == Some(1) => !y,
            (Op::Xor, &[x, y]) if ty == Type::Bool && y.constant() == Some(1) => !x,
            (Op::Div | Op::Rem, &[x, y]) if ty != Type::F32 => match y.constant().filter(|y| y.is_power_of_two()) {
                Some(y) if op == Op::Div => x >> y.ilog2(),
                Some(y) => x & x.like(y - 1),
                None => b.emit(op, ty, &[x, y.max(1)]),
            },
            _ => b.emit(op, ty, operands),
        }
    }

    fn load(&self, memory: usize, index: Val<'b>, lanes: u32) -> Vec<Val<'b>> {
        let stored = match &self.storage[memory] {
            Storage::Memory(memory) => load_vector(*memory, index, lanes),
            Storage::Variables(variables) => {
                let mut picked: Option<Vec<Val<'b>>> = None;
                for (chosen, vector) in candidates(variables, index, lanes as usize) {
                    let earlier = |lane: usize| picked.as_ref().map(|values| values[lane]);
                    let pick = |(lane, x): (usize, Val<'b>)| earlier(lane).map_or(x, |other| chosen.select(x, other));
                    picked = Some(vector.iter().map(|variable| variable.get()).enumerate().map(pick).collect());
                }
                picked.unwrap_or_else(|| vec![variables[0].get(); lanes as usize])
            }
        };
        let widen = |x: Val<'b>| match self.program.memories[memory].element {
            Type::Bool => x.above(0),
            Type::F16 => self.b.emit(Op::FromHalf, Type::F32, &[x]),
            _ => x,
        };
        stored.into_iter().map(widen).collect()
    }

    fn store(&self, memory: usize, index: Val<'b>, lanes: &[Value]) {
        let lanes: Vec<Val<'b>> = match self.program.memories[memory].element {
            Type::Bool => self.values(lanes).into_iter().map(|x| x.to(Type::U32)).collect(),
            Type::F16 => return self.store_halves(self.memory(memory), index, lanes),
            _ => self.values(lanes),
        };
        match &self.storage[memory] {
            Storage::Memory(memory) => store_vector(*memory, index, &lanes),
            Storage::Variables(variables) => {
                for (chosen, vector) in candidates(variables, index, lanes.len()) {
                    vector.iter().zip(&lanes).for_each(|(variable, &x)| variable.update(|old| chosen.select(x, old)));
                }
            }
        }
    }

    fn store_halves(&self, memory: Mem<'b>, index: Val<'b>, lanes: &[Value]) {
        let floats: Vec<Val<'b>> =
            lanes.iter().map(|lane| self.value(*self.unrounded.get(lane).unwrap_or(lane))).collect();
        if floats.len() == 1 {
            return memory.set(index, self.b.emit(Op::ToHalf, Type::U32, &floats));
        }
        let words: Vec<Val<'b>> = floats.chunks(2).map(|pair| self.op(Op::PackHalves, Type::U32, pair)).collect();
        memory.view(Type::U32).store(index, &words);
    }
}

/// The widest access.
const VECTOR_BITS: u32 = 128;

/// Whether a vector has to move as words, or is quicker so.
fn moves_as_words(element: Type, lanes: u32) -> bool {
    (element == Type::U16 && lanes > 1) || (element == Type::U8 && lanes > 4)
}

fn load_vector<'b>(memory: Mem<'b>, index: Val<'b>, lanes: u32) -> Vec<Val<'b>> {
    let bits = memory.element.bits();
    if moves_as_words(memory.element, lanes) {
        let fields = |word: Val<'b>| (0..32 / bits).map(move |at| (word >> (at * bits)) & ((1 << bits) - 1));
        return memory.view(Type::U32).load(index, lanes * bits / 32).into_iter().flat_map(fields).collect();
    }
    let parts = (lanes * bits).div_ceil(VECTOR_BITS);
    (0..parts).flat_map(|part| memory.load(index * parts + part, lanes / parts)).collect()
}

fn store_vector<'b>(memory: Mem<'b>, index: Val<'b>, lanes: &[Val<'b>]) {
    let bits = memory.element.bits();
    if moves_as_words(memory.element, lanes.len() as u32) {
        let word = |fields: &[Val<'b>]| pack_fields(fields, bits);
        return memory.view(Type::U32).store(index, &lanes.chunks(32 / bits as usize).map(word).collect::<Vec<_>>());
    }
    let parts = (lanes.len() as u32 * bits).div_ceil(VECTOR_BITS);
    for (part, lanes) in (0u32..).zip(lanes.chunks(lanes.len() / parts as usize)) {
        memory.store(index * parts + part, lanes);
    }
}

/// Each vector of an array that `index` may mean, with the condition that it does.
fn candidates<'a, 'b>(
    variables: &'a [Var<'b>],
    index: Val<'b>,
    lanes: usize,
) -> impl Iterator<Item = (Val<'b>, &'a [Var<'b>])> {
    let vectors = (0u32..).zip(variables.chunks(lanes)).map(move |(at, vector)| (index.equals(at), vector));
    vectors.filter(|(chosen, _)| chosen.constant() != Some(0))
}
