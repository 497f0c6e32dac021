//! Prints a legal program as HIP that includes no header.
//!
//! Of HIP itself it uses `__global__`, `__launch_bounds__`, `__shared__`, `threadIdx.x`, `blockIdx.x`, `__syncthreads`,
//! `__shfl_xor` on `int`, and the builtins for dot products and matrices. The rest is C++ that GCC takes too.

use std::collections::BTreeSet;

use tensorweft_graph::DType;

use crate::HipTarget;
use crate::ir::{Intrinsic, Mma, Op, Program, Space, Statement, Type, Unit, Value};

pub(crate) fn print(program: &Program, target: &HipTarget) -> String {
    let mut printer = Printer { program, target, types: BTreeSet::new(), text: String::new(), depth: 1 };
    let mut parameters = Vec::new();
    for (number, memory) in program.memories.iter().enumerate() {
        match memory.space {
            Space::Input => parameters.push(format!("const void* __restrict__ m{number}")),
            Space::Output => parameters.push(format!("void* __restrict__ m{number}")),
            Space::Workgroup(len) => {
                let bytes = len * memory.element.bits() / 8;
                printer.line(format!("__shared__ __attribute__((aligned(16))) char m{number}[{bytes}];"));
            }
            Space::Private(_) => printer.line(format!("{} m{number};", scalar(memory.element).1)),
            Space::View(_) => {}
            Space::Matrix { .. } => unreachable!("HIP is never given {memory:?}"),
        }
    }
    parameters.extend((0..program.arguments.len()).map(|position| format!("unsigned a{position}")));
    printer.depth = 0;
    printer.block(&program.body);

    let types: String = printer.types.into_iter().collect();
    // With two waves on each SIMD, LLVM keeps accumulators in VGPRs. Version 18 miscompiles stores from AGPRs.
    let waves = if printer.text.contains("_mfma_") { ", 2" } else { "" };
    let bounds = format!("__launch_bounds__({}{waves})", program.threads);
    let entry = format!("extern \"C\" __global__ void {bounds} weft_main({})", parameters.join(", "));
    format!("{types}\n{entry} {{\n#pragma clang fp contract(off)\n{}", printer.text)
}

struct Printer<'a> {
    program: &'a Program,
    target: &'a HipTarget,
    /// The typedefs that the text needs.
    types: BTreeSet<String>,
    text: String,
    depth: usize,
}

/// A short name, the C++ type and its bytes.
type Scalar = (&'static str, &'static str, usize);

fn scalar(ty: Type) -> Scalar {
    match ty {
        Type::Bool => ("bool", "bool", 1),
        Type::U8 => ("u8", "unsigned char", 1),
        Type::U16 => ("u16", "unsigned short", 2),
        Type::U32 => ("u32", "unsigned", 4),
        Type::U64 => ("u64", "unsigned long long", 8),
        Type::F16 => ("f16", "_Float16", 2),
        Type::F32 => ("f32", "float", 4),
    }
}

impl Printer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(std::iter::repeat_n("  ", self.depth).chain([line.as_ref(), "\n"]));
    }

    /// The name of a vector type, through which any memory may be accessed. One lane is a plain scalar.
    fn vector(&mut self, (short, ty, bytes): Scalar, lanes: usize) -> String {
        let size = if lanes == 1 { String::new() } else { format!("vector_size({}), ", bytes * lanes) };
        self.types.insert(format!("typedef {ty} {short}x{lanes} __attribute__(({size}may_alias));\n"));
        format!("{short}x{lanes}")
    }

    fn pack(&mut self, element: Type, lanes: &[Value]) -> String {
        let cast = if element == element.register() { String::new() } else { format!("({})", scalar(element).1) };
        let values: Vec<String> = lanes.iter().map(|&lane| format!("{cast}{}", operand(lane))).collect();
        match &values[..] {
            [value] => value.clone(),
            _ => format!("{}{{{}}}", self.vector(scalar(element), lanes.len()), values.join(", ")),
        }
    }

    /// Defines `lanes` from `value`, which is a vector unless there is one.
    fn unpack(&mut self, lanes: &[Value], value: &str) {
        let (first, ty) = (lanes[0], scalar(lanes[0].ty()).1);
        if lanes.len() == 1 {
            return self.line(format!("const {ty} {first} = {value};"));
        }
        let parts: Vec<String> =
            lanes.iter().enumerate().map(|(at, lane)| format!("{lane} = {first}s[{at}]")).collect();
        self.line(format!("const auto {first}s = {value}; const {ty} {};", parts.join(", ")));
    }

    fn place(&mut self, memory: usize, index: Value, lanes: usize) -> String {
        let qualifier = match self.program.space(memory) {
            Space::Private(_) => return format!("m{memory}"),
            Space::Input => "const ",
            _ => "",
        };
        let ty = self.vector(scalar(self.program.memories[memory].element), lanes);
        format!("(({qualifier}{ty}*)m{})[{}]", self.program.viewed(memory), operand(index))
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
                self.unpack(&[*result], &self.expression(*op, result.ty(), operands))
            }
            Statement::Load { lanes, memory, index } => {
                let place = self.place(*memory, *index, lanes.len());
                self.unpack(lanes, &place);
            }
            Statement::Store { lanes, memory, index } => {
                let place = self.place(*memory, *index, lanes.len());
                let value = self.pack(self.program.memories[*memory].element, lanes);
                self.line(format!("{place} = {value};"));
            }
            Statement::If { condition, body } => {
                self.line(format!("if ({condition}) {{"));
                self.block(body);
            }
            Statement::Loop { counter, count, body } => {
                self.line(format!("for (unsigned {counter} = 0; {counter} < {}; {counter}++) {{", operand(*count)));
                self.block(body);
            }
            Statement::Barrier => self.line("__syncthreads();"),
            Statement::Intrinsic { op: Intrinsic::Multiply(mma), results, operands } => {
                let product = self.multiply(*mma, operands);
                self.unpack(results, &product);
            }
            Statement::Intrinsic { .. } | Statement::Atomic { .. } => unreachable!("HIP is never given {statement:?}"),
        }
    }

    fn multiply(&mut self, mma: Mma, operands: &[Value]) -> String {
        if mma.dtype == DType::I8 {
            return self.multiply_bytes(mma, operands);
        }
        if mma.dtype == DType::F16 && self.target.processor() == "gfx90a" {
            return self.multiply_widened(mma, operands);
        }
        let (builtin, modifiers) = match (mma.unit, mma.dtype) {
            (Unit::Mfma, DType::F16) => ("__builtin_amdgcn_mfma_f32_16x16x16f16", ", 0, 0, 0"),
            (Unit::Mfma, DType::BF16) => ("__builtin_amdgcn_mfma_f32_16x16x16bf16_1k", ", 0, 0, 0"),
            (Unit::Wmma, DType::F16) => ("__builtin_amdgcn_wmma_f32_16x16x16_f16_w32", ""),
            (Unit::Wmma, DType::BF16) => ("__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32", ""),
            _ => unreachable!("no AMD card has {mma:?}"),
        };
        let [words, _] = mma.words();
        let ty = self.vector(if mma.dtype == DType::F16 { scalar(Type::F16) } else { ("i16", "short", 2) }, 2 * words);
        let [left, right] = [0, words].map(|first| self.pack(Type::U32, &operands[first..first + words]));
        let accumulators = self.pack(Type::F32, &operands[2 * words..]);
        format!(
            "{builtin}(__builtin_bit_cast({ty}, {left}), __builtin_bit_cast({ty}, {right}), {accumulators}{modifiers})"
        )
    }

    /// gfx90a's f16 instruction takes a subnormal, which is anything below 6.1e-5, for zero. Its f32 instruction is a
    /// quarter as long in K. Both operands are cut alike, so four of those give the same sum.
    fn multiply_widened(&mut self, mma: Mma, operands: &[Value]) -> String {
        let [words, _] = mma.words();
        let widened = |word: Value, shift: u32| {
            format!("(float)__builtin_bit_cast(_Float16, (unsigned short)({} >> {shift}))", operand(word))
        };
        let mut accumulators = self.pack(Type::F32, &operands[2 * words..]);
        for (&left, &right) in operands[..words].iter().zip(&operands[words..2 * words]) {
            for shift in [0, 16] {
                let [x, y] = [left, right].map(|word| widened(word, shift));
                accumulators = format!("__builtin_amdgcn_mfma_f32_16x16x4f32({x}, {y}, {accumulators}, 0, 0, 0)");
            }
        }
        accumulators
    }

    fn multiply_bytes(&mut self, mma: Mma, operands: &[Value]) -> String {
        let [words, _] = mma.words();
        let left = &operands[..words];
        let right = &operands[words..2 * words];
        let accumulators = &operands[2 * words..];
        let [wide_left, wide_right, wide_accumulators] = [left, right, accumulators].map(|values| {
            let ty = self.vector(("i32", "int", 4), values.len());
            format!("__builtin_bit_cast({ty}, {})", self.pack(Type::U32, values))
        });
        let product = match (mma.unit, self.target.processor()) {
            (Unit::Wmma, _) => {
                format!(
                    "__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, {wide_left}, true, {wide_right}, {wide_accumulators}, false)"
                )
            }
            // Its instruction has half the K. Both operands are cut alike, so the sum is the same.
            (_, "gfx90a") => left.iter().zip(right).fold(wide_accumulators, |accumulators, (&x, &y)| {
                format!("__builtin_amdgcn_mfma_i32_16x16x16i8({}, {}, {accumulators}, 0, 0, 0)", operand(x), operand(y))
            }),
            _ => {
                let [x, y] = [wide_left, wide_right].map(|words| format!("__builtin_bit_cast(long, {words})"));
                format!("__builtin_amdgcn_mfma_i32_16x16x32_i8({x}, {y}, {wide_accumulators}, 0, 0, 0)")
            }
        };
        format!("__builtin_bit_cast({}, {product})", self.vector(scalar(Type::U32), accumulators.len()))
    }

    fn expression(&self, op: Op, ty: Type, operands: &[Value]) -> String {
        let all: Vec<String> = operands.iter().map(|&value| operand(value)).collect();
        let call = |function: &str| format!("__builtin_{function}({})", all.join(", "));
        let infix = |sign: &str| all.join(&format!(" {sign} "));
        match op {
            Op::Argument(position) => format!("a{position}"),
            Op::Thread => "threadIdx.x".into(),
            Op::Group => "blockIdx.x".into(),
            Op::Neg => format!("-{}", all[0]),
            Op::Not => format!("!{}", all[0]),
            Op::Abs => call("fabsf"),
            Op::Floor => call("floorf"),
            Op::Ceil => call("ceilf"),
            Op::Round => call("rintf"),
            Op::Sqrt => call("sqrtf"),
            Op::Exp2 => call("exp2f"),
            Op::IsNan => format!("{0} != {0}", all[0]),
            Op::LeadingZeros => format!("{} ? {} : 32", all[0], call("clz")),
            Op::Convert => format!("({}){}", scalar(ty).1, all[0]),
            Op::Bitcast => format!("__builtin_bit_cast({}, {})", scalar(ty).1, all[0]),
            Op::FromHalf => format!("(float)__builtin_bit_cast(_Float16, (unsigned short){})", all[0]),
            Op::ToHalf => format!("__builtin_bit_cast(unsigned short, (_Float16){})", all[0]),
            Op::Add => infix("+"),
            Op::Sub => infix("-"),
            Op::Mul => infix("*"),
            Op::Div => infix("/"),
            Op::Rem => infix("%"),
            Op::Min if ty == Type::F32 => call("fminf"),
            Op::Max if ty == Type::F32 => call("fmaxf"),
            Op::Min => format!("{} ? {}", infix("<"), infix(":")),
            Op::Max => format!("{} ? {}", infix(">"), infix(":")),
            Op::And => infix("&"),
            Op::Or => infix("|"),
            Op::Xor => infix("^"),
            Op::ShiftLeft => infix("<<"),
            Op::ShiftRight => infix(">>"),
            Op::Equal => infix("=="),
            Op::Less => infix("<"),
            Op::LessEqual => infix("<="),
            Op::MulAdd => call("fmaf"),
            Op::Dot4 if self.target.has_mixed_sign_dot() => {
                format!("__builtin_amdgcn_sudot4(true, {}, true, {}, {}, false)", all[0], all[1], all[2])
            }
            Op::Dot4 => format!("__builtin_amdgcn_sdot4({}, false)", all.join(", ")),
            Op::AndOr => format!("({} & {}) | {}", all[0], all[1], all[2]),
            Op::Select => format!("{} ? {} : {}", all[0], all[1], all[2]),
            Op::ShuffleXor => format!("(unsigned)__shfl_xor((int){}, (int){}, {})", all[0], all[1], self.target.wave),
            _ => unreachable!("HIP is never given {op:?}"),
        }
    }
}

fn operand(value: Value) -> String {
    match value {
        Value::Constant(Type::U32, bits @ 0x10000..) => format!("{bits:#x}u"),
        Value::Constant(Type::U32, bits) => format!("{bits}u"),
        Value::Constant(Type::U64, bits) => format!("{bits:#x}ull"),
        Value::Constant(Type::F32, bits) => match f32::from_bits(bits as u32) {
            x if x.is_finite() => format!("{x:?}f"),
            _ => format!("__builtin_bit_cast(float, {bits:#x}u)"),
        },
        _ => value.to_string(),
    }
}
