//! Which of an adapter's cooperative matrices kernels can use.

use tensorweft_graph::DType;
use tensorweft_kernels::Cooperative;
use wgpu::CooperativeScalarType::{F16, F32};
use wgpu::{CooperativeMatrixProperties, Features};

pub(crate) fn of(adapter: &wgpu::Adapter) -> Option<Cooperative> {
    let (info, features) = (adapter.get_info(), adapter.features());
    // Kernels must know how many subgroups they have. Metal does not say, but those of Apple's GPUs have 32 threads.
    let subgroup = match info.backend {
        _ if !features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SUBGROUP) => return None,
        wgpu::Backend::Metal if info.name.starts_with("Apple") => 32,
        _ if info.subgroup_min_size == info.subgroup_max_size && info.subgroup_max_size <= 64 => info.subgroup_max_size,
        _ => return None,
    };
    best(&adapter.cooperative_matrix_properties(), subgroup, features.contains(Features::SHADER_F16))
}

/// The largest square ones that sum in f32.
fn best(advertised: &[CooperativeMatrixProperties], subgroup: u32, has_f16: bool) -> Option<Cooperative> {
    let takes = |side: u32, dtype| {
        let wanted = ([side; 3], if dtype == DType::F16 { F16 } else { F32 }, F32);
        advertised.iter().any(|it| ([it.m_size, it.n_size, it.k_size], it.ab_type, it.cr_type) == wanted)
    };
    largest(takes, subgroup, has_f16)
}

pub(crate) fn largest(takes: impl Fn(u32, DType) -> bool, subgroup: u32, has_f16: bool) -> Option<Cooperative> {
    let of_side =
        |side| Cooperative { side, subgroup, f16: has_f16 && takes(side, DType::F16), f32: takes(side, DType::F32) };
    [16, 8].into_iter().map(of_side).find(|matrices| matrices.f16 || matrices.f32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_square_matrices_with_sums_in_f32_are_taken() {
        let shape = |[m_size, n_size, k_size]: [u32; 3], ab_type, cr_type| CooperativeMatrixProperties {
            m_size,
            n_size,
            k_size,
            ab_type,
            cr_type,
            saturating_accumulation: false,
        };
        let advertised = [shape([16, 8, 16], F16, F32), shape([16; 3], F16, F16), shape([16; 3], F16, F32)];
        assert_eq!(best(&advertised, 32, true), Some(Cooperative { side: 16, subgroup: 32, f16: true, f32: false }));
        assert_eq!([best(&advertised[..2], 32, true), best(&advertised, 32, false)], [None; 2]);
    }
}
