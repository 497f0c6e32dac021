//! Prints a legal program as PTX.
//!
//! Registers are `%p` (predicates), `%h` (16 bits, only around conversions of f16), `%r` (32 bits), `%rd` (64 bits) and
//! `%f` (floats). Only a branch is ever predicated. Float arithmetic names its rounding, which also keeps the driver
//! from fusing it.

mod hopper;

use std::collections::HashMap;

use tensorweft_graph::DType;

use crate::ir::{Intrinsic, Mma, Op, Program, Space, Statement, Type, Unit, Value};

/// The prefix and the declared type of each class of registers.
const CLASSES: [(&str, &str); 5] = [("%p", "pred"), ("%h", "b16"), ("%r", "b32"), ("%rd", "b64"), ("%f", "f32")];

pub(crate) fn print(program: &Program, sm: u32) -> String {
    let is_for_hopper = program.hopper_bytes().is_some();
    // The oldest that has every instruction we use on the card. The driver compiles it for any later one.
    let (version, target) = match sm {
        // This one alone is for no later card.
        _ if is_for_hopper => ("8.0", "90a"),
        80.. => ("7.0", "80"),
        75.. => ("6.5", "75"),
        70.. => ("6.0", "70"),
        _ => ("6.0", "61"),
    };
    let mut printer = Printer::new(program);
    let mut parameters = printer.declare_memories(is_for_hopper);
    parameters.extend((0..program.arguments.len()).map(|position| format!("  .param .u32 a{position}")));
    printer.block(&program.body);
    parameters.extend((0..printer.maps).map(|number| format!("  .param .align 64 .b8 t{number}[128]")));

    let shared = if is_for_hopper { ".extern .shared .align 1024 .b8 stages[];\n" } else { "" };
    let mut text = format!(".version {version}\n.target sm_{target}\n.address_size 64\n{shared}\n");
    text += &format!(".visible .entry weft_main(\n{}\n)\n", parameters.join(",\n"));
    // Without the second bound, the assembler may spill registers to fit more workgroups on a multiprocessor.
    text += &format!(".maxntid {}, 1, 1\n.minnctapersm 1\n{{\n", program.threads);
    for ((prefix, ty), count) in CLASSES.into_iter().zip(printer.counts).filter(|(_, count)| *count > 0) {
        text += &format!("  .reg .{ty} {prefix}<{count}>;\n");
    }
    text + &printer.arrays + &printer.text + "  ret;\n}\n"
}

struct Printer<'a> {
    program: &'a Program,
    arrays: String,
    text: String,
    /// How many registers of each of [`CLASSES`] are taken.
    counts: [u32; 5],
    labels: u32,
    /// How many tensor maps are named.
    maps: usize,
    registers: HashMap<Value, String>,
    /// By memory, the register that holds its address, or the variable itself.
    memories: Vec<String>,
    /// The registers that are another plus a constant.
    sums: HashMap<Value, (Value, u64)>,
}

impl<'a> Printer<'a> {
    fn new(program: &'a Program) -> Self {
        let (arrays, text, registers, memories, sums) = Default::default();
        Self { program, arrays, text, counts: [0; 5], labels: 0, maps: 0, registers, memories, sums }
    }

    fn emit(&mut self, instruction: impl AsRef<str>) {
        self.text.extend(["  ", instruction.as_ref(), ";\n"]);
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    fn fresh(&mut self, ty: Type) -> String {
        let class = match ty {
            Type::Bool => 0,
            Type::U16 | Type::F16 => 1,
            Type::U8 | Type::U32 => 2,
            Type::U64 => 3,
            Type::F32 => 4,
        };
        self.counts[class] += 1;
        format!("{}{}", CLASSES[class].0, self.counts[class] - 1)
    }

    /// A register or an immediate.
    fn operand(&mut self, value: Value) -> String {
        match value {
            Value::Constant(Type::F32, bits) => format!("0f{bits:08X}"),
            Value::Constant(_, bits @ 0x10000..) => format!("{bits:#x}"),
            Value::Constant(_, bits) => bits.to_string(),
            Value::Register(ty, _) => self.registers.get(&value).cloned().unwrap_or_else(|| {
                let register = self.fresh(ty);
                self.registers.insert(value, register.clone());
                register
            }),
        }
    }

    /// A register, into which a constant is moved first.
    fn register(&mut self, value: Value) -> String {
        let operand = self.operand(value);
        let Value::Constant(ty, _) = value else { return operand };
        let register = self.fresh(ty);
        self.emit(format!("mov.{} {register}, {operand}", suffix(ty)));
        register
    }

    fn vector(&mut self, values: &[Value]) -> String {
        format!("{{{}}}", values.iter().map(|&value| self.register(value)).collect::<Vec<_>>().join(", "))
    }

    /// Returns the parameters for the buffers.
    fn declare_memories(&mut self, is_for_hopper: bool) -> Vec<String> {
        let mut parameters = Vec::new();
        for (number, memory) in self.program.memories.iter().enumerate() {
            let register = match memory.space {
                Space::Input | Space::Output => {
                    let (generic, global) = (self.fresh(Type::U64), self.fresh(Type::U64));
                    parameters.push(format!("  .param .u64 m{number}"));
                    self.emit(format!("ld.param.u64 {generic}, [m{number}]"));
                    self.emit(format!("cvta.to.global.u64 {global}, {generic}"));
                    global
                }
                Space::Workgroup(_) if is_for_hopper => {
                    let address = self.fresh(Type::U32);
                    self.emit(format!("mov.u32 {address}, stages"));
                    address
                }
                Space::Workgroup(len) => {
                    let address = self.fresh(Type::U32);
                    self.arrays +=
                        &format!("  .shared .align 16 .b8 m{number}[{}];\n", len * memory.element.bits() / 8);
                    self.emit(format!("mov.u32 {address}, m{number}"));
                    address
                }
                Space::Private(_) => self.fresh(memory.element),
                Space::View(of) => self.memories[of].clone(),
                Space::Matrix { .. } => unreachable!("PTX is never given {memory:?}"),
            };
            self.memories.push(register);
        }
        parameters
    }

    /// The address of the `index`th run of `bytes` bytes.
    fn address(&mut self, memory: usize, index: Value, bytes: u32) -> String {
        let start = self.memories[memory].clone();
        let (index, offset) = self.sums.get(&index).copied().unwrap_or((index, 0));
        // An index is below 2³¹, so without its offset it is still right as a signed number.
        let (ty, multiply) = match self.program.space(memory) {
            Space::Workgroup(_) => (Type::U32, "mad.lo.u32"),
            _ if offset == 0 => (Type::U64, "mad.wide.u32"),
            _ => (Type::U64, "mad.wide.s32"),
        };
        let (index, address) = (self.register(index), self.fresh(ty));
        self.emit(format!("{multiply} {address}, {index}, {bytes}, {start}"));
        if offset == 0 { format!("[{address}]") } else { format!("[{address}+{}]", offset * u64::from(bytes)) }
    }

    /// The modifiers, the registers and the address of a load or a store.
    fn access(&mut self, memory: usize, index: Value, lanes: &[Value]) -> (String, String, String) {
        let element = self.program.memories[memory].element;
        let space = match self.program.space(memory) {
            Space::Input => "global.nc",
            Space::Output => "global",
            _ => "shared",
        };
        let (width, registers) = match *lanes {
            [lane] => (String::new(), self.register(lane)),
            _ => (format!(".v{}", lanes.len()), self.vector(lanes)),
        };
        let address = self.address(memory, index, lanes.len() as u32 * element.bits() / 8);
        (format!("{space}{width}.{}", suffix(element)), registers, address)
    }

    fn block(&mut self, body: &[Statement]) {
        body.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        let is_variable = |memory: usize| matches!(self.program.space(memory), Space::Private(_));
        match statement {
            Statement::Let { result, op, operands } => self.op(*result, *op, operands),
            Statement::Load { lanes, memory, .. } if is_variable(*memory) => {
                let lane = self.operand(lanes[0]);
                self.emit(format!("mov.{} {lane}, {}", suffix(lanes[0].ty()), self.memories[*memory]));
            }
            Statement::Store { lanes, memory, .. } if is_variable(*memory) => {
                let lane = self.operand(lanes[0]);
                self.emit(format!("mov.{} {}, {lane}", suffix(lanes[0].ty()), self.memories[*memory]));
            }
            Statement::Load { lanes, memory, index } => {
                let (modifiers, registers, address) = self.access(*memory, *index, lanes);
                self.emit(format!("ld.{modifiers} {registers}, {address}"));
            }
            Statement::Store { lanes, memory, index } => {
                let (modifiers, registers, address) = self.access(*memory, *index, lanes);
                self.emit(format!("st.{modifiers} {address}, {registers}"));
            }
            Statement::If { condition, body } => {
                let (condition, end) = (self.operand(*condition), self.label());
                self.emit(format!("@!{condition} bra {end}"));
                self.block(body);
                self.text += &format!("{end}:\n");
            }
            Statement::Loop { counter, count, body } => {
                let (counter, count, more) = (self.operand(*counter), self.operand(*count), self.fresh(Type::Bool));
                let (start, end) = (self.label(), self.label());
                self.emit(format!("mov.u32 {counter}, 0"));
                self.emit(format!("setp.lt.u32 {more}, {counter}, {count}"));
                self.emit(format!("@!{more} bra {end}"));
                self.text += &format!("{start}:\n");
                self.block(body);
                self.emit(format!("add.u32 {counter}, {counter}, 1"));
                self.emit(format!("setp.lt.u32 {more}, {counter}, {count}"));
                self.emit(format!("@{more} bra {start}"));
                self.text += &format!("{end}:\n");
            }
            Statement::Barrier => self.emit("bar.sync 0"),
            Statement::Intrinsic { op, results, operands } => self.intrinsic(*op, results, operands),
            Statement::Atomic { .. } => unreachable!("legalisation leaves no atomics"),
        }
    }

    fn op(&mut self, result: Value, op: Op, operands: &[Value]) {
        if let (Op::Add, &[base @ Value::Register(..), Value::Constant(Type::U32, offset @ ..0x10000)]) = (op, operands)
        {
            self.sums.insert(result, (base, offset));
        }
        let to = self.operand(result);
        let instruction = match op {
            Op::Argument(position) => format!("ld.param.u32 {to}, [a{position}]"),
            Op::Thread => format!("mov.u32 {to}, %tid.x"),
            Op::Group => format!("mov.u32 {to}, %ctaid.x"),
            Op::IsNan => format!("setp.nan.f32 {to}, {0}, {0}", self.operand(operands[0])),
            Op::FromHalf => {
                let (bits, half) = (self.register(operands[0]), self.fresh(Type::F16));
                self.emit(format!("cvt.u16.u32 {half}, {bits}"));
                format!("cvt.f32.f16 {to}, {half}")
            }
            Op::ToHalf => {
                let (float, half) = (self.register(operands[0]), self.fresh(Type::F16));
                self.emit(format!("cvt.rn.f16.f32 {half}, {float}"));
                format!("cvt.u32.u16 {to}, {half}")
            }
            Op::PackHalves | Op::PackBf16 => {
                let pair = if op == Op::PackHalves { "f16x2" } else { "bf16x2" };
                format!("cvt.rn.{pair}.f32 {to}, {}, {}", self.register(operands[1]), self.register(operands[0]))
            }
            Op::AndOr => {
                let [x, mask, bits] =
                    [self.register(operands[0]), self.operand(operands[1]), self.register(operands[2])];
                // The truth table of the op, from those of its operands: (0xf0 & 0xcc) | 0xaa.
                format!("lop3.b32 {to}, {x}, {mask}, {bits}, 0xea")
            }
            Op::ToTf32 => format!("cvt.rna.tf32.f32 {to}, {}", self.register(operands[0])),
            Op::Select => {
                let [condition, yes, no] = [0, 1, 2].map(|at| self.operand(operands[at]));
                format!("selp.{} {to}, {yes}, {no}, {condition}", suffix(result.ty()))
            }
            Op::ShuffleXor => {
                let (value, flipped) = (self.register(operands[0]), self.operand(operands[1]));
                let members = u32::MAX >> (32 - self.program.threads.min(32));
                format!("shfl.sync.bfly.b32 {to}, {value}, {flipped}, 31, {members:#x}")
            }
            _ => {
                let list: Vec<String> = operands.iter().map(|&value| self.operand(value)).collect();
                format!("{} {to}, {}", mnemonic(op, operands[0].ty(), result.ty()), list.join(", "))
            }
        };
        self.emit(instruction);
    }

    fn intrinsic(&mut self, op: Intrinsic, results: &[Value], operands: &[Value]) {
        let instruction = match op {
            // Turing's takes 8 rows at a time.
            Intrinsic::Multiply(Mma { unit: Unit::Turing, dtype: DType::I8 }) => {
                for half in 0..2 {
                    let left = &operands[half..][..1];
                    let right = &operands[2..3];
                    let accumulators = &operands[3 + 2 * half..][..2];
                    let parts =
                        [&results[2 * half..][..2], left, right, accumulators].map(|values| self.vector(values));
                    self.emit(format!("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {}", parts.join(", ")));
                }
                return;
            }
            Intrinsic::Multiply(mma) => {
                let [left, right] = mma.words();
                let parts = [results, &operands[..left], &operands[left..left + right], &operands[left + right..]];
                format!("{} {}", multiply(mma), parts.map(|values| self.vector(values)).join(", "))
            }
            Intrinsic::LoadMatrices { memory, transposed } => {
                let (address, transposed) =
                    (self.address(memory, operands[0], 16), if transposed { ".trans" } else { "" });
                format!("ldmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16 {}, {address}", self.vector(results))
            }
            Intrinsic::Copy { to, from } => {
                let (to, from) = (self.address(to, operands[0], 16), self.address(from, operands[1], 16));
                format!("cp.async.cg.shared.global {to}, {from}, 16, {}", self.register(operands[2]))
            }
            Intrinsic::CommitCopies => "cp.async.commit_group".into(),
            Intrinsic::AwaitCopies(pending) => format!("cp.async.wait_group {pending}"),
            Intrinsic::Hopper { op, memory } => return self.hopper(op, memory, results, operands),
            _ => unreachable!("PTX is never given {op:?}"),
        };
        self.emit(instruction);
    }
}

fn suffix(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "pred",
        Type::U8 => "u8",
        Type::U16 => "u16",
        Type::U32 => "u32",
        Type::U64 => "u64",
        Type::F16 => "f16",
        Type::F32 => "f32",
    }
}

fn multiply(mma: Mma) -> String {
    let ty = match mma.dtype {
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::I8 => return "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32".into(),
        _ => "tf32",
    };
    format!("mma.sync.aligned.m{}n{}k{}.row.col.f32.{ty}.{ty}.f32", Mma::ROWS, mma.columns(), mma.k())
}

/// The instruction for an op whose first operand is a `from` and whose result is a `to`.
fn mnemonic(op: Op, from: Type, to: Type) -> String {
    let typed = |name: &str| format!("{name}.{}", suffix(from));
    let rounded = |name: &str| if from == Type::F32 { format!("{name}.rn.f32") } else { typed(name) };
    let bitwise = |name: &str| if from == Type::Bool { typed(name) } else { format!("{name}.b{}", from.bits()) };
    match op {
        Op::Neg => typed("neg"),
        Op::Abs => typed("abs"),
        Op::Floor => typed("cvt.rmi.f32"),
        Op::Ceil => typed("cvt.rpi.f32"),
        Op::Round => typed("cvt.rni.f32"),
        Op::Sqrt => rounded("sqrt"),
        Op::Exp2 => typed("ex2.approx.ftz"),
        Op::Not => bitwise("not"),
        Op::LeadingZeros => bitwise("clz"),
        Op::Convert if to == Type::F32 => typed("cvt.rn.f32"),
        Op::Convert if from == Type::F32 => typed(&format!("cvt.rzi.{}", suffix(to))),
        Op::Convert => typed(&format!("cvt.{}", suffix(to))),
        Op::Bitcast => bitwise("mov"),
        Op::Add => rounded("add"),
        Op::Sub => rounded("sub"),
        Op::Mul if from != Type::F32 => typed("mul.lo"),
        Op::Mul => rounded("mul"),
        Op::Div => rounded("div"),
        Op::Rem => typed("rem"),
        Op::Min => typed("min"),
        Op::Max => typed("max"),
        Op::And => bitwise("and"),
        Op::Or => bitwise("or"),
        Op::Xor => bitwise("xor"),
        Op::ShiftLeft => bitwise("shl"),
        Op::ShiftRight => typed("shr"),
        Op::Equal => typed("setp.eq"),
        Op::Less => typed("setp.lt"),
        Op::LessEqual => typed("setp.le"),
        Op::MulAdd => rounded("fma"),
        Op::Dot4 => "dp4a.s32.s32".into(),
        _ => unreachable!("{op:?} is not one plain instruction of PTX"),
    }
}
