//! Wrong kernels are caught, and a failing card or cache gives an error or the right answer.

use tensorweft_graph::{Array, DType, ErrorKind, Graph, MapOp, TensorType};
use tensorweft_runtime::Program;
use tensorweft_tests::check;
use tensorweft_tests::standin::Scenario;

use crate::executor::{assert_runs, counting, program};
use crate::kernels::{MATRIX_FAMILIES, case, uses_matrices};
use crate::{GRAPH_LAUNCH, assert_fails, cached_files, device, run};

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name: &str, body: fn()| Scenario::new(format!("faults::{name}"), body);
    let mut scenarios = vec![
        scenario("a_dropped_barrier_is_caught", a_dropped_barrier_is_caught)
            .with("FAULT", "dropped-barrier")
            .finds("block 0: a race"),
        scenario("a_shifted_index_is_caught", a_shifted_index_is_caught)
            .with("FAULT", "shifted-index")
            .finds("block 0: thread 15 writes 16 bytes out of bounds"),
        scenario("wrong_matrices_fall_back", wrong_matrices_fall_back)
            .with("FAULT", "wrong-matrices")
            .logs("failed their known-answer check, so the plain kernels run", 3),
        scenario("a_damaged_cache_is_rebuilt", a_damaged_cache_is_rebuilt).logs("is damaged, so it is compiled", 3),
        scenario("out_of_memory", out_of_memory).with("MEMORY", 1 << 20),
        scenario("graphs_that_are_known_to_be_faulty_are_not_used", || {
            let program = program(&device());
            (0..5).for_each(|round| assert_runs(&program, round, 50));
        })
        .with("VERSION", 70_200_000)
        .with("TRACE", 1)
        .logs("trace: hipModuleLaunchKernel", 10)
        .never_logs(GRAPH_LAUNCH),
    ];
    // Between two kernels of a plain run, and within a graph.
    for kernels in [1, 9] {
        let lost = Scenario::new(format!("faults::lost_after_{kernels}_kernels"), move || lost(kernels / 2));
        scenarios.push(lost.with("FAULT", format!("lost-after-{kernels}")).finds("the card has fallen"));
    }
    scenarios
}

fn a_dropped_barrier_is_caught() {
    assert!(check(&case("tiles", 6), &device()).unwrap_err().contains("device was lost"));
}

fn a_shifted_index_is_caught() {
    let negated = |len: usize| {
        let mut graph = Graph::new();
        let x = graph.input(TensorType::new(DType::I32, vec![len.into()]));
        graph.outputs = vec![graph.map(MapOp::Neg, &[x]).unwrap()];
        run(&Program::compile(graph, &device(), true).unwrap(), &[counting(1, len)])
    };
    // Where the shifted store stays within the allocation, the values tell.
    let expected = Array::from_vec(vec![-1, -2, -3], &[3]).unwrap();
    assert!(!negated(3).unwrap().same_content(&expected));
    assert_fails(negated(64), ErrorKind::DeviceUnavailable, "device was lost");
}

fn wrong_matrices_fall_back() {
    let device = device();
    for case in MATRIX_FAMILIES.map(|family| case(family, 3)) {
        assert!(!uses_matrices(&case, &device), "{}", case.name);
        check(&case, &device).unwrap();
    }
}

fn a_damaged_cache_is_rebuilt() {
    let run_afresh = || assert_runs(&program(&device()), 1, 100);
    let identities =
        || -> Vec<_> { cached_files().iter().map(|path| path.metadata().unwrap().created().ok()).collect() };
    run_afresh();
    let before = identities();
    run_afresh();
    assert_eq!(identities(), before, "whole files were compiled again");

    let files = cached_files().into_iter().map(|path| (std::fs::read(&path).unwrap(), path)).collect::<Vec<_>>();
    for (number, (whole, path)) in files.iter().enumerate() {
        let mut damaged = whole.clone();
        match number % 3 {
            0 => damaged.clear(),
            1 => damaged.truncate(whole.len() / 2),
            _ => damaged[whole.len() / 2] ^= 1,
        }
        std::fs::write(path, damaged).unwrap();
    }
    run_afresh();
    assert!(files.iter().all(|(whole, path)| std::fs::read(path).unwrap() == *whole));
}

fn out_of_memory() {
    let program = program(&device());
    // The input takes 640 KiB, which leaves no room for the output.
    let reason = "rocm:0: out of memory: asked for 655360 bytes (0.6 MiB), with 393216 bytes (0.4 MiB) free";
    assert_fails(run(&program, &[counting(0, 160 << 10)]), ErrorKind::OutOfMemory, reason);
    // These leave idle blocks, which the last run needs to have back.
    [15_000, 7_000, 120 << 10].into_iter().for_each(|len| assert_runs(&program, 3, len));
}

fn lost(good_runs: i32) {
    let program = program(&device());
    (0..good_runs).for_each(|round| assert_runs(&program, round, 50));
    for len in [50, 50, 7] {
        assert_fails(run(&program, &[counting(0, len)]), ErrorKind::DeviceUnavailable, "rocm:0: the device was lost");
    }
}
