//! Every tiling that `weft tune` may choose, with split-K and without, held to the reference.

use std::collections::BTreeSet;

use tensorweft_compiler::Tiling;
use tensorweft_graph::Array;
use tensorweft_runtime::{DeviceHandle, Program};

use crate::{Case, Family, GPU_FAMILIES, check};

const TILINGS: [&str; 8] =
    ["16x32/2", "64x64/4", "rows/16", "32x32/1", "64x16/16", "128x128/2", "128x256/4", "128x64/2"];

/// The cores that a device should claim for a family. With one, small cases take the tiles of large ones.
pub fn cores_for(family: &Family) -> u32 {
    let on_large_tiles =
        ["matrix_convs", "matrix_band_attention", "matrix_dequantised", "matrix_bytes", "block_activations"];
    if on_large_tiles.contains(&family.name) { 1 } else { 128 }
}

/// What a case launches when it is fused.
pub fn kernel_names(case: &Case, device: &DeviceHandle) -> Vec<String> {
    let program = Program::compile(case.graph.clone(), device, true).unwrap();
    let sizes = program.sizes_for(case.inputs.iter().map(Array::shape)).unwrap();
    program.overview(&sizes).unwrap().launches.into_iter().map(|launch| launch.kernel).collect()
}

/// Outside the full tier, each of the large-K GEMMs takes one of the tilings, and the f16 one the last three too.
pub fn every_tiling_is_right(device: &DeviceHandle) {
    let is_full = std::env::var("WEFT_TEST_TIER").is_ok_and(|tier| tier == "full");
    let tuning = device.tuning().unwrap();
    for (number, case) in GPU_FAMILIES.iter().find(|family| family.name == "deep_products").unwrap().cases().enumerate()
    {
        let (usual, gemms) = tuning.gemms_of(|| kernel_names(&case, device));
        assert_eq!((usual.len(), gemms.len()), (2, 1), "{} is one GEMM in two launches", case.name);
        let gemm = gemms.keys().next().unwrap();
        let mut forms = BTreeSet::from([usual]);
        for (_, text) in (0..).zip(TILINGS).filter(|&(at, _)| is_full || at == number || (number == 1 && at >= 5)) {
            let tiling: Tiling = text.parse().unwrap();
            tuning.choose(gemm, Some(tiling));
            let launched = kernel_names(&case, device);
            assert_eq!(launched.len(), tiling.split_k.min(2) as usize, "{} as {tiling}", case.name);
            forms.insert(launched);
            check(&case, device).unwrap_or_else(|problem| panic!("as {tiling}, {problem}"));
        }
        assert!(forms.len() > 1, "no tiling changed the kernels of {}", case.name);
        tuning.choose(gemm, None);
    }
}
