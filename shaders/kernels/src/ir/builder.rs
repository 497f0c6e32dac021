//! Builds a [`Program`] from Rust code that reads like the kernel.
//!
//! As it goes, the builder folds constants, shares repeated expressions and lifts invariant ones out of loops; at the
//! end it drops unused ones. So a generator may say what it needs where it needs it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use tensorweft_graph::Dim;

use super::fold::fold;
use super::{Argument, AtomicOp, Intrinsic, Memory, Op, Operand, Program, Space, Statement, Type, Val, Value};

#[derive(Default)]
pub struct Builder {
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    memories: Vec<Memory>,
    arguments: Vec<Argument>,
    root: Scope,
    nested: Vec<Scope>,
    /// By register, the depth of the scope that defines it.
    depths: Vec<usize>,
}

#[derive(Default)]
struct Scope {
    is_loop: bool,
    body: Vec<Statement>,
    known: HashMap<(Op, Type, Vec<Value>), Value>,
}

impl State {
    fn scope(&mut self, depth: usize) -> &mut Scope {
        depth.checked_sub(1).map_or(&mut self.root, |nested| &mut self.nested[nested])
    }

    fn register(&mut self, ty: Type, depth: usize) -> Value {
        self.depths.push(depth);
        Value::Register(ty, self.depths.len() as u32 - 1)
    }

    fn push(&mut self, statement: Statement) {
        self.scope(self.nested.len()).body.push(statement);
    }

    /// The outermost scope in which an op may be computed. Nothing leaves an `if`, which may be there to save work.
    fn home(&self, op: Op, operands: &[Value]) -> usize {
        if op.is_subgroup() {
            return self.nested.len();
        }
        let defined = operands.iter().map(|operand| match operand {
            Value::Register(_, number) => self.depths[*number as usize],
            Value::Constant(..) => 0,
        });
        let branch = self.nested.iter().rposition(|scope| !scope.is_loop).map_or(0, |at| at + 1);
        defined.max().map_or(0, |depth| depth.max(branch))
    }
}

impl Builder {
    pub fn finish(self, threads: u32) -> Program {
        let State { memories, arguments, root, .. } = self.state.into_inner();
        Program { threads, memories, arguments, body: without_unused(root.body, &mut HashSet::new()) }
    }

    pub fn emit(&self, op: Op, ty: Type, operands: &[Val<'_>]) -> Val<'_> {
        let mut operands: Vec<Value> = operands.iter().map(|operand| operand.value).collect();
        // So that `a + b` and `b + a` are one expression, and kernels that differ only in that are one kernel.
        if matches!(op, Op::Add | Op::Mul | Op::And | Op::Or | Op::Xor) {
            operands.sort();
        }
        if let Some(value) = fold(op, ty, &operands) {
            return self.val(value);
        }
        let state = &mut *self.state.borrow_mut();
        let key = (op, ty, operands);
        if let Some(&value) = state.nested.iter().chain([&state.root]).find_map(|scope| scope.known.get(&key)) {
            return self.val(value);
        }
        let depth = state.home(op, &key.2);
        let result = state.register(ty, depth);
        state.scope(depth).body.push(Statement::Let { result, op, operands: key.2.clone() });
        state.scope(depth).known.insert(key, result);
        self.val(result)
    }

    fn val(&self, value: Value) -> Val<'_> {
        Val { builder: self, value }
    }

    /// The low bits of `bits`, as a value of type `ty`.
    pub fn constant(&self, ty: Type, bits: u64) -> Val<'_> {
        self.val(Value::Constant(ty, bits & (u64::MAX >> (64 - ty.bits()))))
    }

    pub fn bool(&self, value: bool) -> Val<'_> {
        self.constant(Type::Bool, value.into())
    }

    pub fn u32(&self, value: u32) -> Val<'_> {
        self.constant(Type::U32, value.into())
    }

    pub fn f32(&self, value: f32) -> Val<'_> {
        self.constant(Type::F32, value.to_bits().into())
    }

    pub fn argument(&self, argument: Argument) -> Val<'_> {
        let position = {
            let arguments = &mut self.state.borrow_mut().arguments;
            arguments.iter().position(|existing| *existing == argument).unwrap_or_else(|| {
                arguments.push(argument);
                arguments.len() - 1
            })
        };
        self.emit(Op::Argument(position), Type::U32, &[])
    }

    /// A dim as a `U32`: baked in if known, else an argument. A negative one wraps, and so still works as a stride.
    pub fn dim(&self, dim: &Dim) -> Val<'_> {
        dim.known().map_or_else(|| self.argument(Argument::Low(dim.clone())), |value| self.u32(value as u32))
    }

    /// A dim as a `U64`.
    pub fn wide_dim(&self, dim: &Dim) -> Val<'_> {
        let high =
            dim.known().map_or_else(|| self.argument(Argument::High(dim.clone())), |v| self.u32((v >> 32) as u32));
        (high.to(Type::U64) << 32) | self.dim(dim).to(Type::U64)
    }

    pub fn thread(&self) -> Val<'_> {
        self.emit(Op::Thread, Type::U32, &[])
    }

    pub fn group(&self) -> Val<'_> {
        self.emit(Op::Group, Type::U32, &[])
    }

    pub fn memory(&self, space: Space, element: Type) -> Mem<'_> {
        let memories = &mut self.state.borrow_mut().memories;
        memories.push(Memory { space, element });
        Mem { builder: self, memory: memories.len() - 1, element }
    }

    pub fn var<'b>(&'b self, initial: Val<'b>) -> Var<'b> {
        let var = self.unset_var(initial.ty());
        var.set(initial);
        var
    }

    /// A variable that must be set before it is read.
    pub fn unset_var(&self, ty: Type) -> Var<'_> {
        Var(self.memory(Space::Private(1), ty))
    }

    pub fn intrinsic(&self, op: Intrinsic, operands: &[Val<'_>]) -> Vec<Val<'_>> {
        let (state, (ty, count)) = (&mut *self.state.borrow_mut(), op.results());
        let results: Vec<Value> = (0..count).map(|_| state.register(ty, state.nested.len())).collect();
        let operands = operands.iter().map(|operand| operand.value).collect();
        state.push(Statement::Intrinsic { op, results: results.clone(), operands });
        results.into_iter().map(|result| self.val(result)).collect()
    }

    pub fn barrier(&self) {
        self.state.borrow_mut().push(Statement::Barrier);
    }

    pub fn when(&self, condition: Val<'_>, body: impl FnOnce()) {
        match condition.constant() {
            Some(0) => {}
            Some(_) => body(),
            None => {
                self.state.borrow_mut().nested.push(Scope::default());
                body();
                self.close(|body| Statement::If { condition: condition.value, body });
            }
        }
    }

    /// Runs `body` with a counter from zero up to `count`; see [`Statement::Loop`].
    pub fn repeat<'b>(&'b self, count: impl Operand<'b>, body: impl FnOnce(Val<'b>)) {
        let count = count.beside(self.u32(0));
        match count.constant() {
            Some(0) => {}
            Some(1) => body(self.u32(0)),
            _ => {
                let counter = {
                    let state = &mut *self.state.borrow_mut();
                    state.nested.push(Scope { is_loop: true, ..Scope::default() });
                    state.register(Type::U32, state.nested.len())
                };
                body(self.val(counter));
                self.close(|body| Statement::Loop { counter, count: count.value, body });
            }
        }
    }

    fn close(&self, statement: impl FnOnce(Vec<Statement>) -> Statement) {
        let state = &mut *self.state.borrow_mut();
        let scope = state.nested.pop().expect("a scope was opened");
        state.push(statement(scope.body));
    }
}

/// A buffer or an array.
#[derive(Clone, Copy)]
pub struct Mem<'b> {
    builder: &'b Builder,
    memory: usize,
    pub element: Type,
}

impl<'b> Mem<'b> {
    /// The position in [`Program::memories`].
    pub fn number(self) -> usize {
        self.memory
    }

    /// The same bytes as elements of another type.
    pub fn view(self, element: Type) -> Self {
        self.builder.memory(Space::View(self.memory), element)
    }

    /// The `index`th vector of `lanes` elements.
    pub fn load(self, index: Val<'b>, lanes: u32) -> Vec<Val<'b>> {
        let state = &mut *self.builder.state.borrow_mut();
        let lanes: Vec<Value> =
            (0..lanes).map(|_| state.register(self.element.register(), state.nested.len())).collect();
        state.push(Statement::Load { lanes: lanes.clone(), memory: self.memory, index: index.value });
        lanes.into_iter().map(|lane| self.builder.val(lane)).collect()
    }

    pub fn store(self, index: Val<'b>, lanes: &[Val<'b>]) {
        assert!(lanes.iter().all(|lane| lane.ty() == self.element.register()), "a store to {:?}", self.element);
        let lanes = lanes.iter().map(|lane| lane.value).collect();
        self.builder.state.borrow_mut().push(Statement::Store { lanes, memory: self.memory, index: index.value });
    }

    pub fn get(self, index: Val<'b>) -> Val<'b> {
        self.load(index, 1)[0]
    }

    pub fn set(self, index: Val<'b>, value: Val<'b>) {
        self.store(index, &[value]);
    }

    pub fn atomic(self, op: AtomicOp, index: Val<'b>, value: Val<'b>) {
        let statement = Statement::Atomic { op, memory: self.memory, index: index.value, value: value.value };
        self.builder.state.borrow_mut().push(statement);
    }
}

/// A register that may be assigned again.
#[derive(Clone, Copy)]
pub struct Var<'b>(Mem<'b>);

impl<'b> Var<'b> {
    /// The position in [`Program::memories`].
    pub fn number(self) -> usize {
        self.0.number()
    }

    pub fn get(self) -> Val<'b> {
        self.0.get(self.0.builder.u32(0))
    }

    pub fn set(self, value: Val<'b>) {
        self.0.set(self.0.builder.u32(0), value);
    }

    pub fn update(self, change: impl FnOnce(Val<'b>) -> Val<'b>) {
        self.set(change(self.get()));
    }
}

fn without_unused(body: Vec<Statement>, used: &mut HashSet<Value>) -> Vec<Statement> {
    let mut kept = Vec::new();
    for mut statement in body.into_iter().rev() {
        match &mut statement {
            Statement::Let { result, .. } if !used.contains(result) => continue,
            Statement::Load { lanes, .. } if !lanes.iter().any(|lane| used.contains(lane)) => continue,
            Statement::Let { operands, .. } | Statement::Intrinsic { operands, .. } => used.extend(operands.iter()),
            Statement::Load { index, .. } => used.extend([*index]),
            Statement::Store { lanes, index, .. } => used.extend(lanes.iter().chain([&*index])),
            Statement::Atomic { index, value, .. } => used.extend([*index, *value]),
            Statement::If { condition: control, body } | Statement::Loop { count: control, body, .. } => {
                *body = without_unused(std::mem::take(body), used);
                used.insert(*control);
            }
            Statement::Barrier => {}
        }
        kept.push(statement);
    }
    kept.reverse();
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folds_shares_lifts_and_drops() {
        let b = Builder::default();
        let (output, input) = (b.memory(Space::Output, Type::F32), b.memory(Space::Input, Type::F16));
        let sum = b.var(b.f32(0.0));
        let _unused = b.thread() + 7;
        b.repeat(&Dim::symbol("n"), |i| {
            let x = input.get(b.thread() * (b.u32(2) + 1) + i * 1);
            sum.update(|sum| sum + x);
        });
        output.set(b.thread() * 3, sum.get());
        let expected = "\
threads 64
m0: Output F32
m1: Input F16
m2: Private(1) F32
m2[0] = 0.0
r0: U32 = Thread
r2: U32 = Argument(0)
r4: U32 = Mul r0 3
for r3 in 0..r2
    r5: U32 = Add r3 r4
    r6 = m1[r5]
    r7 = m2[0]
    r8: F32 = Add r6 r7
    m2[0] = r8
r9 = m2[0]
m0[r4] = r9
";
        assert_eq!(b.finish(64).to_string(), expected);
    }
}
