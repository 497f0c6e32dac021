//! The tests can fail: the stand-in damages the printed PTX as it loads it, and the damage is caught.

use tensorweft_graph::ErrorKind;
use tensorweft_runtime::Program;
use tensorweft_tests::standin::Scenario;
use tensorweft_tests::{Case, check};

use crate::faults::assert_fails;
use crate::kernels::case;
use crate::{device, run};

pub fn scenarios() -> Vec<Scenario> {
    let (plain_matmul, half_matmul) = (("matrix_products", 2), ("matrix_products", 0));
    let (softmax, half_attention) = (("team_rows", 0), ("matrix_attention", 0));
    let mutant = |name: &str, (family, number): (&'static str, usize), body: fn(&Case), edit: [&str; 3]| {
        Scenario::new(format!("mutants::{name}"), move || body(&case(family, number))).with("EDIT", edit.join("|"))
    };
    let (barrier, shared, stored) = ("bar.sync", "ld.shared", "st.global");
    vec![
        mutant("matmul_without_a_barrier", plain_matmul, stops, [barrier, "bar.sync 0;", ""]).finds("race"),
        mutant("softmax_without_a_barrier", softmax, stops, [barrier, "bar.sync 0;", ""]).finds("race"),
        mutant("matrix_matmul_without_a_barrier", half_matmul, stops, [barrier, "bar.sync 0;", ""]).finds("race"),
        mutant("attention_without_a_barrier", half_attention, stops, [barrier, "bar.sync 0;", ""]).finds("race"),
        mutant("copies_that_are_not_committed", half_matmul, stops, ["commit_group", "cp.async.commit_group;", ""])
            .finds("race"),
        mutant("a_store_past_the_end", softmax, stops, [stored, "]", "+16384]"]).finds("out of bounds"),
        mutant("a_store_off_its_alignment", softmax, stops, [stored, "]", "+2]"]).finds("misaligned"),
        mutant("a_load_shifted_within_its_tile", plain_matmul, differs, [shared, "]", "+16]"]),
        mutant("a_shuffle_with_the_wrong_lane", softmax, differs, ["shfl.sync", ", 1, 31,", ", 2, 31,"]),
        mutant(
            "a_matrix_load_not_transposed",
            half_matmul,
            |case| check(case, &device()).unwrap(),
            [".trans", ".trans", ""],
        )
        .logs("failed their known-answer check", 1),
    ]
}

fn stops(case: &Case) {
    let outcome = Program::compile(case.graph.clone(), &device(), true).and_then(|program| run(&program, &case.inputs));
    assert_fails(outcome, ErrorKind::DeviceUnavailable, "device was lost", "");
}

fn differs(case: &Case) {
    let problem = check(case, &device()).unwrap_err();
    assert!(problem.contains("instead of"), "{problem}");
}
