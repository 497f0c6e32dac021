//! The kernel families on each kind of card.

use tensorweft_graph::{Array, DType, Graph, Scalar};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::standin::Scenario;
use tensorweft_tests::{Case, FAMILIES, Family, GPU_FAMILIES, check};

use crate::device;

/// Their cases take f16, bf16 and f32 in turn, or else bytes, and all but f32 are meant for matrix instructions.
pub const MATRIX_FAMILIES: [&str; 8] = [
    "matrix_products",
    "matrix_convs",
    "matrix_filter_gradients",
    "matrix_attention",
    "matrix_band_attention",
    "matrix_attention_gradients",
    "matrix_dequantised",
    "matrix_bytes",
];

/// A target, its wave size, and whether it has matrix instructions.
const CARDS: [(&str, u32, bool); 3] = [("gfx90a", 64, true), ("gfx1100", 32, true), ("gfx1030", 64, false)];

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for (card, (gfx, wave, _)) in CARDS.into_iter().enumerate() {
        for (position, family) in FAMILIES.iter().chain(GPU_FAMILIES).enumerate() {
            let numbers = numbers(family, position, card);
            if !numbers.is_empty() {
                let scenario = Scenario::new(format!("{gfx}::{}", family.name), move || run(family, &numbers, card));
                let scenario = scenario.with("CORES", tensorweft_tests::cores_for(family));
                scenarios.push(scenario.with("CARDS", format!("{gfx}/{wave}")).never_logs("known-answer"));
            }
        }
    }
    // Its instruction for bytes is deeper than that of gfx90a.
    let bytes = Scenario::new("gfx942::matrix_bytes", || check(&case("matrix_bytes", 1), &device()).unwrap());
    scenarios.push(bytes.with("CARDS", "gfx942/64").never_logs("known-answer"));
    scenarios.push(Scenario::new("gfx90a::small_attention_weights_count", small_attention_weights_count));
    scenarios.push(Scenario::new("gfx90a::subnormal_halves_count", subnormal_halves_count));
    // gfx90a does not use the instruction for f16.
    let halves = Scenario::new("gfx942::matrix_products", subnormal_halves_count);
    scenarios.push(halves.with("CARDS", "gfx942/64").never_logs("known-answer"));
    scenarios
}

/// The first key has all but 3% of the weight. Each of the others has e⁻¹⁰ of it, which is a subnormal f16.
fn small_attention_weights_count() {
    let matrix = |rows: usize, first_row: f64, other_rows: f64| {
        let values = (0..rows * 32).map(|at| Scalar::from(if at < 32 { first_row } else { other_rows }));
        Array::from_scalars(DType::F16, &[rows, 32], values).unwrap()
    };
    let (mut graph, inputs) = (Graph::new(), [matrix(40, 1.0, 1.0), matrix(640, 1.0, 0.0), matrix(640, 0.0, 1.0)]);
    let qkv = inputs.each_ref().map(|input| graph.input(input.ty()));
    graph.outputs = vec![graph.attention(qkv, None, 10.0 / 32.0, false).unwrap()];
    let (case, device) =
        (Case { name: "small weights".into(), graph, inputs: inputs.into(), magnitude: 0.0 }, device());
    assert!(uses_matrices(&case, &device));
    check(&case, &device).unwrap();
}

/// Each result is 64 · 2⁻¹⁶ · 2¹⁰ = 1.
fn subnormal_halves_count() {
    let matrix = |value: f64| Array::from_scalars(DType::F16, &[64, 64], [Scalar::from(value); 64 * 64]).unwrap();
    let inputs = [matrix(2f64.powi(-16)), matrix(1024.0)];
    let mut graph = Graph::new();
    let [left, right] = inputs.each_ref().map(|input| graph.input(input.ty()));
    graph.outputs = vec![graph.matmul(left, right).unwrap()];
    let case = Case { name: "subnormal halves".into(), graph, inputs: inputs.into(), magnitude: 0.0 };
    let device = device();
    assert!(uses_matrices(&case, &device));
    check(&case, &device).unwrap();
}

/// g++ takes a while over each kernel. So outside the full tier a family has a few cases on one of the first two
/// cards, or on both if it is for matrix instructions.
fn numbers(family: &Family, position: usize, card: usize) -> Vec<usize> {
    match card {
        _ if std::env::var("WEFT_TEST_TIER").is_ok_and(|tier| tier == "full") => (0..family.count).collect(),
        0 | 1 if MATRIX_FAMILIES.contains(&family.name) => vec![0, 4],
        _ if position % 2 == card => (1..family.count).step_by(21).collect(),
        _ => Vec::new(),
    }
}

fn run(family: &Family, numbers: &[usize], card: usize) {
    let device = device();
    for case in numbers.iter().map(|&number| family.case(number)) {
        if MATRIX_FAMILIES.contains(&family.name) {
            let is_meant = CARDS[card].2 && case.inputs[0].dtype() != DType::F32;
            assert_eq!(uses_matrices(&case, &device), is_meant, "whether {} uses matrix instructions", case.name);
        }
        check(&case, &device).unwrap_or_else(|problem| panic!("{problem}"));
    }
}

pub fn case(family: &str, number: usize) -> Case {
    GPU_FAMILIES.iter().find(|known| known.name == family).unwrap().case(number)
}

pub fn uses_matrices(case: &Case, device: &DeviceHandle) -> bool {
    let program = Program::compile(case.graph.clone(), device, true).unwrap();
    let sizes = program.sizes_for(case.inputs.iter().map(Array::shape)).unwrap();
    let launches = program.overview(&sizes).unwrap().launches;
    launches.into_iter().any(|launch| launch.source.unwrap().contains("32_16x16x"))
}
