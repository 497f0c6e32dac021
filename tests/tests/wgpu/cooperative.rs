//! GEMMs on cooperative matrices. `scripts/test` runs these on a newer lavapipe, which has them for f16 and f32.

use tensorweft_graph::DType;
use tensorweft_runtime::DeviceHandle;
use tensorweft_tests::{GPU_FAMILIES, check, every_tiling_is_right, kernel_names};

type Test = fn(&DeviceHandle);

pub const TESTS: [(&str, Test); 5] = [
    ("gemms", |device| family("matrix_products", device)),
    ("gemms_of_packed_weights", |device| family("matrix_dequantised", device)),
    ("convs", |device| family("matrix_convs", device)),
    ("filter_gradients", |device| family("matrix_filter_gradients", device)),
    ("every_tiling_is_right", every_tiling_is_right),
];

/// Outside the full tier it takes the first case alone.
fn family(name: &str, device: &DeviceHandle) {
    let is_full = std::env::var("WEFT_TEST_TIER").is_ok_and(|tier| tier == "full");
    let cases = GPU_FAMILIES.iter().find(|family| family.name == name).unwrap().cases();
    let mut on_matrices = 0;
    for case in cases.filter(|case| case.inputs[0].dtype() != DType::BF16).take(if is_full { usize::MAX } else { 1 }) {
        check(&case, device).unwrap_or_else(|problem| panic!("{problem}"));
        on_matrices += kernel_names(&case, device).iter().filter(|name| name.contains("_mma_")).count();
    }
    assert_eq!(device.failed_checks(), [""; 0]);
    assert!(on_matrices > 0);
}
