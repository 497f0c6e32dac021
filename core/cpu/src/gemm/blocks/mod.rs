//! GEMM of weights in blocks, on integer dot products with activations that are quantised by block.
//!
//! One kernel serves one row and many. It unpacks a step of 32 along K of a panel into registers, and takes each row
//! past it. So weights are read once for a tile of rows, and a row's result does not depend on the others.

mod activations;
mod micro;
mod weights;

pub use activations::{Record, quantise};
pub use weights::BlockWeights;

use crate::simd::Simd;

/// The K of a step.
pub const STEP: usize = tensorweft_graph::Activations::BLOCK;

/// Across a panel. A step takes eight registers for each.
pub const fn vectors<S: Simd>() -> usize {
    S::TILE_VECTORS / 2
}

/// The columns of a panel.
pub const fn panel_width<S: Simd>() -> usize {
    vectors::<S>() * S::LANES
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use tensorweft_cases::{CPU_FAMILIES, FAMILIES, check};
    use tensorweft_runtime::DeviceHandle;

    use crate::backend::open;
    use crate::simd::{Avx2, Avx512};

    #[test]
    #[cfg_attr(not(target_os = "linux"), ignore = "it needs AVX2, which CI's Linux has")]
    fn processors_without_vnni_give_the_same_products() {
        let avx2 = open(Avx2::detect().unwrap().without_vnni(), 2);
        for cpu in [avx2].into_iter().chain(Avx512::detect().map(|simd| open(simd.without_vnni(), 2))) {
            let device = DeviceHandle::new(cpu.clone(), cpu);
            let families = FAMILIES.iter().chain(CPU_FAMILIES).filter(|family| family.name.starts_with("block_"));
            let results: Vec<_> =
                families.flat_map(|family| family.cases()).map(|case| check(&case, &device)).collect();
            assert!(results.len() > 40 && results.iter().all(Result::is_ok), "{results:?}");
        }
    }
}
