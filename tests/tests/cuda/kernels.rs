//! Every kernel family on each generation of card.

use std::collections::HashSet;

use tensorweft_graph::DType::{self, BF16, F16, F32, I8, U8};
use tensorweft_runtime::DeviceHandle;
use tensorweft_tests::standin::Scenario;
use tensorweft_tests::{Case, FAMILIES, Family, GPU_FAMILIES, cores_for, every_tiling_is_right, random};

use crate::{device, math, open, sources};

/// Their cases take f16, bf16 and f32 in turn, or else bytes, and each is meant for matrix instructions.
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

/// A name, a compute capability, and the dtypes that go through matrix instructions: f32 only if TF32 is asked for.
/// The last card is newer than any that the build knows.
const CARDS: [(&str, &str, &[DType]); 5] = [
    ("sm_61", "6.1", &[]),
    ("sm_75", "7.5", &[I8, U8, F16]),
    ("sm_80", "8.0", &[I8, U8, F16, BF16]),
    ("sm_80_tf32", "8.0", &[I8, U8, F16, BF16, F32]),
    ("sm_150", "15.0", &[I8, U8, F16, BF16]),
];

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for (position, (card, capability, _)) in CARDS.into_iter().enumerate() {
        for family in FAMILIES.iter().chain(GPU_FAMILIES) {
            let scenario = Scenario::new(format!("{card}::{}", family.name), move || run_family(family, position));
            scenarios
                .push(scenario.with("CARDS", capability).with("CORES", cores_for(family)).never_logs("known-answer"));
        }
    }
    let tilings = Scenario::new("sm_80::every_tiling_is_right", || every_tiling_is_right(&device()));
    scenarios.push(tilings.with("CARDS", "8.0").never_logs("known-answer"));
    scenarios.extend(math::TESTS.map(|(name, test)| Scenario::new(format!("sm_80::{name}"), move || test(&device()))));
    // Seeds go to the cards in turn, which here are one without matrix instructions and two with.
    let cards = || [0, 1, 2].map(|card| open(card, false).unwrap());
    let graphs = Scenario::new("random::graphs", move || _ = random::assert_right(&cards(), random::seeds(90)));
    scenarios.push(graphs.with("CARDS", "6.1,7.5,8.0").never_logs("known-answer"));
    scenarios.push(Scenario::new("random::mended", || random::assert_mended(&device())));
    scenarios
}

pub fn case(family: &str, number: usize) -> Case {
    GPU_FAMILIES.iter().find(|known| known.name == family).unwrap().case(number)
}

pub fn uses_matrices(case: &Case, device: &DeviceHandle) -> bool {
    sources(case, device).iter().any(|(_, source)| source.contains("mma.sync"))
}

pub fn assert_right(case: &Case, device: &DeviceHandle, tf32: bool) {
    if let Some(problem) = tensorweft_cases::difference(case, device, if tf32 { F16 } else { F32 }).unwrap() {
        panic!("{problem}");
    }
}

/// Outside the full tier the cards share the cases out. Each also takes the first case with each kind of kernel, and
/// all that are meant for its matrix instructions.
fn run_family(family: &Family, card: usize) {
    let (on_matrices, is_full) = (CARDS[card].2, std::env::var("WEFT_TEST_TIER").is_ok_and(|tier| tier == "full"));
    let tf32 = on_matrices.contains(&F32);
    let (device, mut kinds) = (open(0, tf32).unwrap(), HashSet::new());
    for (number, case) in family.cases().enumerate() {
        let (known, mut is_meant) = (kinds.len(), false);
        kinds.extend(sources(&case, &device).into_iter().map(|(kind, source)| (kind, source.contains("mma.sync"))));
        if MATRIX_FAMILIES.contains(&family.name) {
            let dtype = case.inputs[0].dtype();
            let head_size = case.inputs[0].shape()[2];
            // In f32, the tiles of a wider head do not fit in shared memory.
            let fits = !family.name.starts_with("matrix_attention") || dtype != F32 || head_size <= 64;
            is_meant = on_matrices.contains(&dtype) && fits;
            assert_eq!(uses_matrices(&case, &device), is_meant, "whether {} uses matrix instructions", case.name);
        }
        if is_full || is_meant || number % CARDS.len() == card || kinds.len() > known {
            assert_right(&case, &device, tf32);
        }
    }
    assert!(!kinds.is_empty());
}
