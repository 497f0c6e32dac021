//! Prints the instructions of sm_90a. The descriptors agree with `make_gmma_desc` of NVIDIA's CUTLASS library.

use tensorweft_graph::DType;

use super::Printer;
use crate::ir::{Hopper, Type, Value};

/// About two seconds, where a copy takes microseconds.
const PATIENCE_CYCLES: u64 = 1 << 32;

const LINE_BYTES: u32 = 2 * Hopper::LINE;

impl Printer<'_> {
    pub(super) fn hopper(&mut self, op: Hopper, memory: usize, results: &[Value], operands: &[Value]) {
        let instruction = match op {
            Hopper::InitMbarrier => {
                format!("mbarrier.init.shared::cta.b64 {}, 1", self.address(memory, operands[0], 16))
            }
            Hopper::PublishMbarriers => "fence.proxy.async.shared::cta".into(),
            Hopper::ExpectBytes => {
                let mbarrier = self.address(memory, operands[0], 16);
                let bytes = self.operand(operands[1]);
                format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, {mbarrier}, {bytes}")
            }
            Hopper::TmaLoad(number) | Hopper::TmaLoadPixels(number) => {
                let [to, mbarrier] = [0, 1].map(|at| self.address(memory, operands[at], 16));
                let (map, corner, rank) = (self.tensor_map(number), self.vector(&operands[2..]), operands.len() - 2);
                let (mut mode, mut tap) = ("", String::new());
                if op == Hopper::TmaLoadPixels(number) {
                    let zero = self.fresh(Type::U16);
                    self.emit(format!("mov.b16 {zero}, 0"));
                    mode = ".im2col";
                    tap = format!(", {{{}}}", vec![zero; rank - 2].join(", "));
                }
                let modifiers = format!("shared::cluster.global{mode}.mbarrier::complete_tx::bytes");
                format!("cp.async.bulk.tensor.{rank}d.{modifiers} {to}, [{map}, {corner}], {mbarrier}{tap}")
            }
            Hopper::AwaitMbarrier => return self.await_mbarrier(memory, results[0], operands),
            Hopper::WgmmaFence => "wgmma.fence.sync.aligned".into(),
            Hopper::Multiply { accumulators, dtype, columns, transposed } => {
                let [left, right] = [0, 1].map(|at| self.descriptor(memory, operands[at], transposed[at]));
                let accumulators = self.memories[accumulators..][..columns as usize / 2].join(", ");
                let (ty, [a, b]) = (if dtype == DType::F16 { "f16" } else { "bf16" }, transposed.map(u8::from));
                // The three ones keep the old accumulators, and the signs of both operands.
                let name = format!("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{ty}.{ty}");
                format!("{name} {{{accumulators}}}, {left}, {right}, 1, 1, 1, {a}, {b}")
            }
            Hopper::WgmmaCommit => "wgmma.commit_group.sync.aligned".into(),
            Hopper::WgmmaWait(pending) => format!("wgmma.wait_group.sync.aligned {pending}"),
            Hopper::Abort => "trap".into(),
        };
        self.emit(instruction);
    }

    /// The generic address of a parameter.
    fn tensor_map(&mut self, number: usize) -> String {
        let (parameter, generic) = (self.fresh(Type::U64), self.fresh(Type::U64));
        self.maps = self.maps.max(number + 1);
        self.emit(format!("mov.b64 {parameter}, t{number}"));
        self.emit(format!("cvta.param.u64 {generic}, {parameter}"));
        generic
    }

    fn await_mbarrier(&mut self, memory: usize, result: Value, operands: &[Value]) {
        let mbarrier = self.address(memory, operands[0], 16);
        let parity = self.register(operands[1]);
        let ended = self.operand(result);
        let (start, now, more) = (self.fresh(Type::U64), self.fresh(Type::U64), self.fresh(Type::Bool));
        let (again, end) = (self.label(), self.label());
        let attempt = format!("mbarrier.try_wait.parity.shared::cta.b64 {ended}, {mbarrier}, {parity}");
        self.emit(&attempt);
        self.emit(format!("@{ended} bra {end}"));
        self.emit(format!("mov.u64 {start}, %clock64"));
        self.text += &format!("{again}:\n");
        // The clock is read first, so a thread that was set aside for long gets one more attempt.
        self.emit(format!("mov.u64 {now}, %clock64"));
        self.emit(&attempt);
        self.emit(format!("@{ended} bra {end}"));
        self.emit(format!("sub.u64 {now}, {now}, {start}"));
        self.emit(format!("setp.lt.u64 {more}, {now}, {PATIENCE_CYCLES:#x}"));
        self.emit(format!("@{more} bra {again}"));
        self.text += &format!("{end}:\n");
    }

    /// In chunks: the address from bit 0, the step to the next 64 rows or columns from bit 16, and the step to the next
    /// 8 lines from bit 32. Bit 62 chooses the swizzle over 128 bytes.
    fn descriptor(&mut self, memory: usize, index: Value, transposed: bool) -> String {
        // Where lines run along K, the first step is not used, and is written as 1.
        let leading = if transposed { Hopper::LINE * LINE_BYTES / 16 } else { 1 };
        let upper = (1 << 30) | (8 * LINE_BYTES / 16);
        let (start, index) = (self.memories[memory].clone(), self.register(index));
        let (low, high, whole) = (self.fresh(Type::U32), self.fresh(Type::U32), self.fresh(Type::U64));
        self.emit(format!("shr.u32 {low}, {start}, 4"));
        self.emit(format!("and.b32 {low}, {low}, 0x3fff"));
        self.emit(format!("or.b32 {low}, {low}, {:#x}", leading << 16));
        self.emit(format!("add.u32 {low}, {low}, {index}"));
        self.emit(format!("mov.u32 {high}, {upper:#x}"));
        self.emit(format!("mov.b64 {whole}, {{{low}, {high}}}"));
        whole
    }
}
