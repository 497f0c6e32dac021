//! Prints a legal program as WGSL. Every name is made up here, so nothing from a model reaches the text.
//!
//! Binding 0 is the arguments, and the buffers follow in order. One that is too large to bind is bound as several
//! windows, side by side, and every access picks its window.

use std::collections::HashMap;

use super::WgslTarget;
use crate::ir::{Intrinsic, MatrixUse, Memory, Op, Program, Space, Statement, Type, Value};

/// How the buffers of one launch are bound.
#[derive(Clone, Debug, Default)]
pub struct Windows {
    /// The size of each window but a buffer's last: a power of two.
    pub bytes: u64,
    /// By binding. Those left off the end have one.
    pub counts: Vec<usize>,
}

pub(crate) fn print(program: &Program, target: WgslTarget, windows: &Windows) -> String {
    let mut printer =
        Printer { program, text: String::new(), depth: 0, browser: target.browser, split: HashMap::new() };
    printer.module(target, windows);
    printer.text
}

struct Printer<'a> {
    program: &'a Program,
    text: String,
    depth: usize,
    /// Browsers have subgroup matrices where naga has cooperative ones.
    browser: bool,
    /// For each memory that has several windows: how many, and the bits of an index within one.
    split: HashMap<usize, (usize, u32)>,
}

impl Printer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(std::iter::repeat_n("  ", self.depth).chain([line.as_ref(), "\n"]));
    }

    fn module(&mut self, target: WgslTarget, windows: &Windows) {
        let program = self.program;
        let (mut subgroups, mut atomic) = (false, vec![false; program.memories.len()]);
        let mut halves = program.memories.iter().any(|memory| memory.element == Type::F16);
        program.walk(&mut |statement| match statement {
            Statement::Let { op: Op::RoundToHalf, .. } => halves = true,
            Statement::Let { op, .. } => subgroups |= op.is_subgroup(),
            Statement::Atomic { memory, .. } => atomic[*memory] = true,
            _ => {}
        });
        if halves {
            self.line("enable f16;");
        }
        let cooperates = program.uses_matrix();
        if (subgroups || cooperates) && target.browser {
            self.line("enable subgroups;");
        }
        if cooperates && target.browser {
            self.line("enable chromium_experimental_subgroup_matrix;");
            // Each subgroup has offsets of its own, which that analysis takes for divergent.
            self.line("diagnostic(off, chromium.subgroup_matrix_uniformity);");
        } else if cooperates {
            self.line("enable wgpu_cooperative_matrix;");
        }
        let vectors = program.arguments.len().div_ceil(4);
        self.line(format!("@group(0) @binding(0) var<uniform> args: array<vec4<u32>, {vectors}>;"));

        let (mut bindings, mut private, mut counts) = (0, Vec::new(), windows.counts.iter().copied());
        for (number, (memory, width)) in program.memories.iter().zip(program.narrowest_accesses()).enumerate() {
            let scalar = type_name(memory.element);
            let item = match width {
                _ if atomic[number] => format!("atomic<{scalar}>"),
                1 => scalar.into(),
                _ => format!("vec{width}<{scalar}>"),
            };
            match memory.space {
                Space::Input | Space::Output => {
                    let mode = if memory.space == Space::Input { "read" } else { "read_write" };
                    let count = counts.next().unwrap_or(1);
                    for window in 0..count {
                        bindings += 1;
                        let name = window_name(number, window);
                        self.line(format!(
                            "@group(0) @binding({bindings}) var<storage, {mode}> {name}: array<{item}>;"
                        ));
                    }
                    if count > 1 {
                        let item_bytes = u64::from(width * memory.element.bits() / 8);
                        self.split.insert(number, (count, (windows.bytes / item_bytes).ilog2()));
                        if memory.space == Space::Input {
                            self.loader(number, &item);
                        }
                    }
                }
                Space::Workgroup(len) => {
                    self.line(format!("var<workgroup> m{number}: array<{item}, {}>;", len.div_ceil(width)));
                }
                Space::View(_) => unreachable!("legalisation removes views"),
                Space::Matrix { .. } => private.push(format!("  var m{number}: {};", self.matrix_type(number))),
                Space::Private(1) => private.push(format!("  var m{number}: {scalar};")),
                Space::Private(len) => private.push(format!("  var m{number}: array<{scalar}, {len}>;")),
            }
        }
        self.line(format!("\n@compute @workgroup_size({})", program.threads));
        let places = "@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3<u32>";
        let subgroup = if cooperates { ", @builtin(subgroup_id) subgroup: u32" } else { "" };
        self.line(format!("fn main({places}{subgroup}) {{"));
        private.into_iter().for_each(|line| self.line(line));
        self.block(&program.body);
    }

    /// A function that loads from the window that an index falls in.
    fn loader(&mut self, memory: usize, item: &str) {
        self.line(format!("fn load{memory}(index: u32) -> {item} {{"));
        self.access(memory, "index", |place| format!("return {place};"));
        self.line("}");
    }

    /// Prints what `statement` makes of an element of a buffer.
    fn access(&mut self, memory: usize, index: &str, statement: impl Fn(&str) -> String) {
        let (count, bits) = self.split[&memory];
        self.line(format!("switch {index} >> {bits}u {{"));
        for window in (0..count).rev() {
            let case = if window == 0 { "default".into() } else { format!("case {window}u") };
            let place = format!("{}[{index} & {:#x}u]", window_name(memory, window), (1u64 << bits) - 1);
            self.line(format!("  {case}: {{ {} }}", statement(&place)));
        }
        self.line("}");
    }

    fn write(&mut self, memory: usize, index: Value, statement: impl Fn(&str) -> String) {
        match self.split.contains_key(&memory) {
            true => self.access(memory, &operand(index), statement),
            false => self.line(statement(&self.place(memory, index))),
        }
    }

    /// Prints `body` and the brace that closes it.
    fn block(&mut self, body: &[Statement]) {
        self.depth += 1;
        body.iter().for_each(|statement| self.statement(statement));
        self.depth -= 1;
        self.line("}");
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let { result, op, operands } => {
                self.line(format!("let {result} = {};", expression(*op, result.ty(), operands)));
            }
            Statement::Load { lanes, memory, index } => {
                let place = self.converted(*memory, self.place(*memory, *index), lanes.len(), "f32");
                if let [lane] = lanes[..] {
                    return self.line(format!("let {lane} = {place};"));
                }
                let parts =
                    lanes.iter().zip("xyzw".chars()).map(|(lane, part)| format!(" let {lane} = {}s.{part};", lanes[0]));
                self.line(format!("let {}s = {place};{}", lanes[0], parts.collect::<String>()));
            }
            Statement::Store { lanes, memory, index } => {
                let values = match lanes[..] {
                    [lane] => operand(lane),
                    _ => format!("vec{}({})", lanes.len(), list(lanes)),
                };
                let values = self.converted(*memory, values, lanes.len(), "f16");
                self.write(*memory, *index, |place| format!("{place} = {values};"));
            }
            Statement::Atomic { op, memory, index, value } => {
                self.write(*memory, *index, |place| format!("atomic{op:?}(&{place}, {});", operand(*value)));
            }
            Statement::If { condition, body } => {
                self.line(format!("if {condition} {{"));
                self.block(body);
            }
            Statement::Loop { counter, count, body } => {
                self.line(format!("for (var {counter} = 0u; {counter} < {}; {counter}++) {{", operand(*count)));
                self.block(body);
            }
            Statement::Intrinsic { op, operands, .. } => self.line(self.intrinsic(*op, operands)),
            Statement::Barrier => self.line("workgroupBarrier();"),
        }
    }

    fn intrinsic(&self, op: Intrinsic, operands: &[Value]) -> String {
        let rows = |memory: usize| format!("&m{memory}[{}], {}", operand(operands[0]), operand(operands[1]));
        let by_pointer = |memory: usize| format!("&m{memory}, {}", operand(operands[0]));
        match op {
            Intrinsic::LoadMatrix { to, from } if self.browser => {
                let (ty, pitch) = (self.matrix_type(to), operand(operands[1]));
                format!("m{to} = subgroupMatrixLoad<{ty}, row_major>({}, {pitch});", by_pointer(from))
            }
            Intrinsic::StoreMatrix { to, from } if self.browser => {
                format!("subgroupMatrixStore<row_major>({}, m{from}, {});", by_pointer(to), operand(operands[1]))
            }
            Intrinsic::MultiplyMatrices { accumulators, left, right } if self.browser => {
                format!("m{accumulators} = subgroupMatrixMultiplyAccumulate(m{left}, m{right}, m{accumulators});")
            }
            Intrinsic::LoadMatrix { to, from } => {
                format!("m{to} = coopLoadT<{}>({});", self.matrix_type(to), rows(from))
            }
            Intrinsic::StoreMatrix { to, from } => format!("coopStoreT(m{from}, {});", rows(to)),
            Intrinsic::MultiplyMatrices { accumulators, left, right } => {
                format!("m{accumulators} = coopMultiplyAdd(m{left}, m{right}, m{accumulators});")
            }
            _ => unreachable!("WGSL is never given {op:?}"),
        }
    }

    fn matrix_type(&self, memory: usize) -> String {
        let Memory { space: Space::Matrix { side, role }, element } = self.program.memories[memory] else {
            unreachable!("m{memory} is a matrix")
        };
        let (letter, name) = match role {
            MatrixUse::Left => ("A", "left"),
            MatrixUse::Right => ("B", "right"),
            MatrixUse::Accumulator => ("C", "result"),
        };
        match self.browser {
            true => format!("subgroup_matrix_{name}<{}, {side}, {side}>", type_name(element)),
            false => format!("coop_mat{side}x{side}<{}, {letter}>", type_name(element)),
        }
    }

    fn place(&self, memory: usize, index: Value) -> String {
        match self.program.memories[memory].space {
            Space::Private(1) => format!("m{memory}"),
            _ if self.split.contains_key(&memory) => format!("load{memory}({})", operand(index)),
            _ => format!("m{memory}[{}]", operand(index)),
        }
    }

    /// `value` as type `to`, if it is on its way into or out of a buffer of f16.
    fn converted(&self, memory: usize, value: String, lanes: usize, to: &str) -> String {
        match (self.program.memories[memory].element, lanes) {
            (Type::F16, 1) => format!("{to}({value})"),
            (Type::F16, _) => format!("vec{lanes}<{to}>({value})"),
            _ => value,
        }
    }
}

fn window_name(memory: usize, window: usize) -> String {
    if window == 0 { format!("m{memory}") } else { format!("m{memory}_{window}") }
}

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::U32 => "u32",
        Type::F16 => "f16",
        Type::F32 => "f32",
        Type::U8 | Type::U16 | Type::U64 => unreachable!("legalisation removes {ty:?}"),
    }
}

fn operand(value: Value) -> String {
    match value {
        Value::Constant(Type::U32, bits @ 0x10000..) => format!("{bits:#x}u"),
        Value::Constant(Type::U32, bits) => format!("{bits}u"),
        Value::Constant(Type::F32, bits) => match f32::from_bits(bits as u32) {
            // The shortest decimal of the greatest float lies above it, and browsers refuse that.
            x if x.abs() == f32::MAX => format!("{:?}f", f64::from(x)),
            x => format!("{x:?}f"),
        },
        _ => value.to_string(),
    }
}

fn list(values: &[Value]) -> String {
    values.iter().map(|&value| operand(value)).collect::<Vec<_>>().join(", ")
}

fn expression(op: Op, ty: Type, operands: &[Value]) -> String {
    let call = |function: &str| format!("{function}({})", list(operands));
    let infix = |sign: &str| format!("{} {sign} {}", operand(operands[0]), operand(operands[1]));
    match op {
        Op::Argument(position) => format!("args[{}][{}]", position / 4, position % 4),
        Op::Thread => "thread".into(),
        Op::Group => "group.x".into(),
        Op::SubgroupNumber => "subgroup".into(),
        Op::GroupRow => "group.y".into(),
        Op::Neg => format!("-{}", operands[0]),
        Op::Not => format!("!{}", operands[0]),
        Op::Abs => call("abs"),
        Op::Floor => call("floor"),
        Op::Ceil => call("ceil"),
        Op::Round => call("round"),
        Op::Sqrt => call("sqrt"),
        Op::Exp2 => call("exp2"),
        Op::LeadingZeros => call("countLeadingZeros"),
        Op::Convert => call(type_name(ty)),
        Op::Bitcast => call(&format!("bitcast<{}>", type_name(ty))),
        Op::Add => infix("+"),
        Op::Sub => infix("-"),
        Op::Mul => infix("*"),
        Op::Div => infix("/"),
        Op::Rem => infix("%"),
        Op::Min => call("min"),
        Op::Max => call("max"),
        Op::And => infix("&"),
        Op::Or => infix("|"),
        Op::Xor => infix(if ty == Type::Bool { "!=" } else { "^" }),
        Op::ShiftLeft => infix("<<"),
        Op::ShiftRight => infix(">>"),
        Op::Equal => infix("=="),
        Op::Less => infix("<"),
        Op::LessEqual => infix("<="),
        Op::MulAdd => call("fma"),
        Op::Dot4 => format!("bitcast<u32>(dot4I8Packed({})) + {}", list(&operands[..2]), operand(operands[2])),
        Op::RoundToHalf => format!("f32(f16({}) * f16({}))", operand(operands[0]), operand(operands[1])),
        Op::ShuffleXor => call("subgroupShuffleXor"),
        Op::Select => format!("select({})", list(&[operands[2], operands[1], operands[0]])),
        Op::SubgroupSum => call("subgroupAdd"),
        Op::SubgroupMax => call("subgroupMax"),
        // Counted rather than read from the built-ins, since WebGPU does not promise that a subgroup is full.
        Op::SubgroupSize => "subgroupAdd(1u)".into(),
        Op::SubgroupRank => "subgroupExclusiveAdd(1u)".into(),
        Op::FromHalf | Op::ToHalf | Op::ToTf32 | Op::PackHalves | Op::PackBf16 => {
            unreachable!("WGSL is never given {op:?}")
        }
        Op::IsNan | Op::Quotient | Op::AndOr => unreachable!("legalisation removes {op:?}"),
    }
}
