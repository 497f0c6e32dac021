//! Every kernel family, and every width at a tile's edge, on each instruction set. `scripts/sanitise` builds this with
//! AddressSanitizer, which then reports an access that is one byte outside any buffer.

extern crate tensorweft_cases as tensorweft_tests;

#[path = "../../../tests/tests/cpu/cross_layer_tiling.rs"]
#[allow(dead_code)]
mod cross_layer_tiling;
#[path = "../../../tests/tests/cpu/gemm.rs"]
mod gemm;

use libtest_mimic::{Arguments, Failed, Trial};
use tensorweft_cases::{Builder, CPU_FAMILIES, FAMILIES, Family, check};
use tensorweft_cpu::{Isa, Options, backend};
use tensorweft_graph::{Array, Composite, DType, MapOp, Op, PoolOp, Result, Value, Window, dims};
use tensorweft_runtime::{DeviceHandle, Program};

/// A case's number is its width less one. A panel has at most 64 columns, and a tile 6 rows.
const EDGES: Family = Family { name: "tile_edges", count: 66, build: edges };

/// Each GEMM is an output, so its last tile ends where its buffer does.
fn edges(case: &mut Builder) -> Result<Vec<Value>> {
    let (width, mut outputs) = (case.number % EDGES.count + 1, Vec::new());
    case.magnitude = 4.0;
    // A single row takes four panels at once.
    for [rows, columns] in (1..=7).map(|rows| [rows, width]).chain([[1, 255 + width]]) {
        let k = case.rng.usize(1..10);
        let a = case.dense(DType::F32, &dims(&[rows, k]));
        let b = case.weights(DType::F32, &dims(&[k, columns]))?;
        let gemm = case.graph.matmul(a, b)?;
        let bias = case.dense(DType::F32, &dims(&[columns]));
        outputs.push(if case.rng.bool() { case.graph.map(MapOp::Add, &[gemm, bias])? } else { gemm });

        let x = Array::from_vec((0..rows * k).map(|_| case.rng.u8(..)).collect(), &[rows, k])?;
        let quants = Array::from_vec((0..k * columns).map(|_| case.rng.i8(..)).collect(), &[k, columns])?;
        let zeros = case.graph.full(DType::F32, 0, &dims(&[1, columns]))?;
        let operands = [case.input(x), case.graph.constant(quants), zeros, case.graph.scalar(DType::F32, 7)];
        outputs
            .push(case.graph.push(Op::Composite(Composite::Integer { gemm: Box::new(Composite::MatMul) }), &operands)?);
    }
    let shape = [1, 2, case.rng.usize(7..16), width];
    let image = case.dense(DType::F32, &dims(&shape));
    for (size, stride) in [(3, 1), (3, 2), (5, 1), (7, 1)] {
        let pad = case.rng.usize(..=size / 2);
        let window = Window { strides: vec![1, stride], pads: vec![(0, 0), (pad, pad)], ..Window::new(&[2, size]) };
        let (filter, composite) = (
            case.weights(DType::F32, &dims(&[width, 2, size, 1]))?,
            Composite::Conv { window: window.clone(), groups: width },
        );
        outputs.push(case.graph.push(Op::Composite(composite), &[image, filter])?);
        outputs.push(case.graph.push(Op::Composite(Composite::Pool { op: PoolOp::Max, window }), &[image])?);
    }
    Ok(outputs)
}

/// Without this, a build that fenced nothing would pass.
#[allow(unsafe_code)]
fn the_byte_after_a_result_is_fenced(device: &DeviceHandle) -> Result<(), Failed> {
    unsafe extern "C" {
        safe fn __asan_address_is_poisoned(address: *const u8) -> i32;
    }
    let case = EDGES.case(2);
    for result in gemm::run(&Program::compile(case.graph, device, true)?, &case.inputs)? {
        let end = result.bytes().as_ptr_range().end;
        assert_eq!([end.wrapping_sub(1), end].map(|at| __asan_address_is_poisoned(at)), [0, 1]);
    }
    Ok(())
}

fn main() {
    let mut trials = Vec::new();
    for isa in Isa::ALL.into_iter().filter(|isa| isa.is_available()) {
        let mut add = |name: &str, bf16: bool, test: Box<dyn FnOnce(&DeviceHandle) -> Result<(), Failed> + Send>| {
            trials.push(Trial::test(format!("{isa}::{name}"), move || {
                let cpu = backend(&Options { isa: Some(isa), threads: Some(2), bf16 })?;
                test(&DeviceHandle::new(cpu.clone(), cpu))
            }))
        };
        for family in FAMILIES.iter().chain(CPU_FAMILIES).chain([&EDGES, &gemm::LARGE_BYTES]) {
            add(family.name, false, Box::new(|device| Ok(family.cases().try_for_each(|case| check(&case, device))?)));
        }
        add("fences", false, Box::new(the_byte_after_a_result_is_fenced));
        add("cross_layer_tiling", false, Box::new(cross_layer_tiling::tiling_changes_no_bit));
        add("packed_late", false, Box::new(gemm::weights_packed_late_give_the_same_bits));
        if isa.has_bf16() {
            add("bf16", true, Box::new(gemm::operands_are_rounded_to_bf16));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
