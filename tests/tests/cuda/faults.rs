//! Machines on which something is wrong, as the library reports them. `tests/python` has the same for `weft`.

use tensorweft_graph::{ErrorKind, Result};
use tensorweft_tests::standin::Scenario;

use crate::executor::{assert_runs, assert_total_added, counting, program};
use crate::kernels::{MATRIX_FAMILIES, assert_right, case, uses_matrices};
use crate::{device, open, run};

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name: &str, body: fn()| Scenario::new(format!("faults::{name}"), body);
    let refusal = |name: &str, reason: &'static str, remedy: &'static str| {
        Scenario::new(format!("faults::{name}"), move || {
            assert_fails(open(0, false), ErrorKind::DeviceUnavailable, reason, remedy);
        })
    };
    // The reason for an empty list depends on the machine that the test runs on.
    let mut scenarios = vec![
        refusal("a_stub", "libcuda.so.1 is a CUDA toolkit's stub", "LD_LIBRARY_PATH").with("FAULT", "stub"),
        refusal("no_ptx_compiler", "libnvidia-ptxjitcompiler.so.1", "from the host").with("FAULT", "no-compiler"),
        refusal("an_old_driver", "too old: it serves CUDA 11.2", "470").with("VERSION", 11_020),
        refusal("a_mismatch", "does not match its kernel module", "restart").with("FAULT", "mismatch"),
        refusal("an_old_card", "compute capability 5.2", "wgpu").with("CARDS", "5.2"),
        refusal("no_card", "finds no GPU", "").with("CARDS", ""),
        refusal("all_cards_hidden", "finds no GPU", "").env("CUDA_VISIBLE_DEVICES", "-1"),
        scenario("the_oldest_driver_serves", || assert_right(&case("matrix_products", 1), &device(), false))
            .with("VERSION", 11_040),
        scenario("some_cards_hidden", some_cards_hidden)
            .with("CARDS", "6.1,7.5,8.6")
            .env("CUDA_VISIBLE_DEVICES", "2,0"),
        scenario("a_turing_card_without_tensor_cores", a_turing_card_without_tensor_cores)
            .with("CARDS", "7.5")
            .with("NAME", "GeForce GTX 1660 Ti"),
        scenario("out_of_memory", out_of_memory).with("MEMORY", 1 << 20),
        scenario("wrong_matrices_fall_back", wrong_matrices_fall_back)
            .with("FAULT", "wrong-matrices")
            .logs("failed their known-answer check, so the plain kernels run", 9),
    ];
    // Between two kernels of a plain run, and within a graph.
    for kernels in [1, 9] {
        let lost = Scenario::new(format!("faults::lost_after_{kernels}_kernels"), move || lost(kernels / 2));
        scenarios.push(lost.with("FAULT", format!("lost-after-{kernels}")));
    }
    scenarios
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, reason: &str, remedy: &str) {
    let error = outcome.err().expect("it worked");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.message().contains(reason) && error.help().is_some_and(|help| help.contains(remedy)), "{error}");
}

fn some_cards_hidden() {
    let cards = tensorweft_cuda::cards().unwrap();
    let listed: Vec<_> = cards.iter().map(|card| (card.ordinal, &card.architecture[..], &card.pci_id[..])).collect();
    assert_eq!(listed, [(0, "sm_86", "0000:a3:00.0"), (1, "sm_61", "0000:a1:00.0")]);
    assert_eq!((cards[0].memory_bytes, cards[0].compute_capability), (4 << 30, Some((8, 6))));
    assert_runs(&program(&open(1, false).unwrap()), 5, 100);
}

fn out_of_memory() {
    let program = program(&device());
    // The input takes 640 KiB, which leaves no room for the output.
    let reason = "asked for 655360 bytes (0.6 MiB), with 393216 bytes (0.4 MiB) free";
    assert_fails(run(&program, &[counting(0, 160 << 10)]), ErrorKind::OutOfMemory, reason, "smaller");
    // These leave idle blocks, which the last run needs to have back.
    [15_000, 7_000, 120 << 10].into_iter().for_each(|len| assert_runs(&program, 3, len));
}

fn lost(good_runs: i32) {
    let program = program(&device());
    for round in 0..good_runs {
        assert_total_added(&run(&program, &[counting(round, 50)]).unwrap(), round, 50);
    }
    for len in [50, 50, 7] {
        assert_fails(run(&program, &[counting(0, len)]), ErrorKind::DeviceUnavailable, "device was lost", "again");
    }
}

fn wrong_matrices_fall_back() {
    let device = open(0, true).unwrap();
    for case in MATRIX_FAMILIES.into_iter().flat_map(|family| [0, 1, 2].map(|number| case(family, number))) {
        assert!(!uses_matrices(&case, &device), "{}", case.name);
        assert_right(&case, &device, false);
    }
    // Matmul, conv, attention and the last two's gradients in three dtypes each; packed weights likewise; and bytes.
    assert_eq!(device.failed_checks().len(), 6 * 3 + 1, "{:?}", device.failed_checks());
}

fn a_turing_card_without_tensor_cores() {
    let (device, case) = (device(), case("matrix_products", 0));
    assert_eq!(tensorweft_cuda::cards().unwrap()[0].features, [""; 0]);
    assert!(!uses_matrices(&case, &device));
    assert_right(&case, &device, false);
}
