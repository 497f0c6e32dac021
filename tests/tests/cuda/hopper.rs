//! Matmul on `wgmma`: its answers, the cards that get it, and what happens when it goes wrong.

use tensorweft_cases::warm_difference;
use tensorweft_graph::{DType, ErrorKind};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::standin::Scenario;
use tensorweft_tests::{Case, HOPPER_GEMMS, hopper_case, kernel_names};

use crate::faults::assert_fails;
use crate::kernels::assert_right;
use crate::{GRAPH_LAUNCH, device, run};

const FALLS_BACK: &str =
    "the wgmma instructions for f16 matmul failed their known-answer check, so the mma kernels run";

/// A small one of f16, in two launches.
const SPLIT: usize = 2;

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name: &str, body: fn()| Scenario::new(format!("hopper::{name}"), body).with("CARDS", "9.0");
    let wrong = |name: &str, edit: &str| scenario(name, falls_back).with("EDIT", edit).logs(FALLS_BACK, 1);
    let racy =
        |name: &str, edit: &str, finding: &str| scenario(name, stops).with("EDIT", edit).finds("race").logs(finding, 1);
    vec![
        // With two cores, a persistent workgroup takes several tiles.
        scenario("gemms", gemms).with("CORES", 2).never_logs("known-answer"),
        scenario("graphs_keep_their_tensor_maps", replayed).with("TRACE", 1).logs(GRAPH_LAUNCH, 1),
        scenario("not_on_a_later_card", takes_mma).with("CARDS", "10.0").never_logs("known-answer"),
        scenario("not_with_an_old_driver", takes_mma).with("VERSION", 11_080).never_logs("known-answer"),
        scenario("a_wait_that_runs_out_fails_the_check", falls_back)
            .with("FAULT", "silent-after-0")
            .logs(&format!("{FALLS_BACK}: element 0 is NaN"), 1),
        // The checks of both kinds of instructions run six kernels.
        scenario("a_wait_that_runs_out_later_is_an_error", stops)
            .with("FAULT", "silent-after-6")
            .finds("trap")
            .never_logs("known-answer"),
        scenario("a_refused_module_fails_the_check", falls_back)
            .with("EDIT", "sm_90a|sm_90a|sm_90")
            .finds("line")
            .logs(FALLS_BACK, 1),
        wrong("mutants::another_swizzle", "0x40000040|0x40000040|0x80000040"),
        wrong("mutants::another_stride", "0x40000040|0x40000040|0x40000020"),
        wrong("mutants::another_leading_offset", "0x2000000|0x2000000|0x1000000"),
        wrong("mutants::an_operand_not_transposed", "wgmma.mma_async|0, 1;|0, 0;"),
        racy("mutants::the_last_wgmmas_not_awaited", "wait_group.sync.aligned 0|0|1", "before it was waited for"),
        racy("mutants::a_block_refilled_too_soon", "wait_group.sync.aligned 1|1|2", "may be reading it"),
        racy("mutants::too_few_bytes_expected", "expect_tx|49152|16384", "has not been waited for"),
        racy("mutants::no_fence_before_wgmmas", "wgmma.fence|wgmma.fence.sync.aligned;|", "no wgmma.fence"),
        racy("mutants::no_proxy_fence", "fence.proxy|fence.proxy.async.shared::cta;|", "no proxy fence"),
    ]
}

fn unit(case: &Case, device: &DeviceHandle) -> String {
    kernel_names(case, device)[0].rsplit_once('_').unwrap().0.into()
}

fn gemms() {
    let device = device();
    for number in 0..HOPPER_GEMMS.count {
        let (case, is_meant) = hopper_case(number, &device);
        let generator = unit(&case, &device);
        assert!(generator.ends_with(if is_meant { "_wgmma" } else { "_mma" }), "{} takes {generator}", case.name);
        assert_right(&case, &device, false);
    }
}

fn replayed() {
    let device = device();
    let (case, _) = hopper_case(SPLIT, &device);
    assert_eq!(unit(&case, &device), "matmul_wgmma");
    assert_eq!(warm_difference(&case, &device, DType::F32).unwrap(), None);
}

fn assert_takes_mma(failed_checks: usize) {
    let device = device();
    let (case, _) = hopper_case(SPLIT, &device);
    assert_eq!((&unit(&case, &device)[..], device.failed_checks().len()), ("matmul_mma", failed_checks));
    assert_right(&case, &device, false);
}

fn takes_mma() {
    assert_takes_mma(0);
}

fn falls_back() {
    assert_takes_mma(1);
}

fn stops() {
    let (device, case) = (device(), HOPPER_GEMMS.case(SPLIT));
    let outcome = Program::compile(case.graph.clone(), &device, true).and_then(|_| {
        let (case, _) = hopper_case(SPLIT, &device);
        run(&Program::compile(case.graph, &device, true)?, &case.inputs)
    });
    assert_fails(outcome, ErrorKind::DeviceUnavailable, "device was lost", "");
}
