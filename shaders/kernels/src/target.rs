//! What kernels are printed for, and what each target lets a generator use.

use tensorweft_graph::DType;

use crate::ir::{Argument, Mma, Program, Unit};
use crate::{Cooperative, WgslTarget, native, wgsl};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Wgsl(WgslTarget),
    Ptx(PtxTarget),
    Hip(HipTarget),
}

/// An NVIDIA card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PtxTarget {
    /// The compute capability times ten: 61 or more, with no upper bound.
    pub sm: u32,
    /// Allows matrix instructions, where the card has them.
    pub matrix: bool,
    /// Allows those instructions to round f32 operands to TF32.
    pub tf32: bool,
    /// Allows those of sm_90a too, which only compute capability 9.0 has.
    pub wgmma: bool,
    /// The multiprocessors, if known.
    pub cores: Option<u32>,
}

/// An AMD card.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HipTarget {
    /// Such as `gfx90a`. Features after a colon are ignored.
    pub gfx: String,
    /// The threads of a wave: 32 or 64.
    pub wave: u32,
    /// Allows matrix instructions, where the card has them.
    pub matrix: bool,
    /// The compute units, if known.
    pub cores: Option<u32>,
}

impl HipTarget {
    /// The name of the matrix instructions that kernels use, if any.
    pub fn matrix_instructions(&self) -> Option<&'static str> {
        self.unit().map(|unit| if unit == Unit::Mfma { "MFMA" } else { "WMMA" })
    }

    /// The name without its features.
    pub(crate) fn processor(&self) -> &str {
        self.gfx.split(':').next().unwrap_or_default()
    }

    /// From RDNA 3 on, `v_dot4_i32_iu8` takes the place of `v_dot4_i32_i8`.
    pub(crate) fn has_mixed_sign_dot(&self) -> bool {
        ["gfx11", "gfx120"].iter().any(|family| self.gfx.starts_with(family))
    }

    fn has_dot_products(&self) -> bool {
        let families = ["gfx906", "gfx908", "gfx90a", "gfx94", "gfx950", "gfx1011", "gfx1012", "gfx103"];
        self.has_mixed_sign_dot() || families.iter().any(|family| self.gfx.starts_with(family))
    }

    fn unit(&self) -> Option<Unit> {
        match (self.processor(), self.wave) {
            ("gfx90a" | "gfx942", 64) if self.matrix => Some(Unit::Mfma),
            (gfx, 32) if self.matrix && gfx.starts_with("gfx11") => Some(Unit::Wmma),
            _ => None,
        }
    }
}

/// All that a generator knows of its target.
#[derive(Clone, Debug, Default)]
pub(crate) struct Abilities {
    /// Subgroup reductions, over threads that the target chooses.
    pub(crate) subgroups: bool,
    /// This many consecutive threads run together, and can shuffle. Such a target also has [`NATIVE_SHARED_BYTES`] of
    /// workgroup memory and some 250 registers a thread.
    pub(crate) warp: Option<u32>,
    /// At most one for each dtype.
    pub(crate) matrix: Vec<Mma>,
    /// One instruction does an [`Op::Dot4`](crate::ir::Op::Dot4).
    pub(crate) dot_products: bool,
    /// Workgroup memory may hold f16.
    pub(crate) half_tiles: bool,
    /// The driver's compiler may regroup float arithmetic, and its roots may be inexact.
    pub(crate) fast_math: bool,
    pub(crate) async_copies: bool,
    /// One instruction rounds two floats to halves.
    pub(crate) packed_conversions: bool,
    pub(crate) cooperative: Option<Cooperative>,
    wgmma: bool,
    cores: Option<u32>,
    /// The kernel is for a known-answer check, and must not abort.
    pub(crate) on_trial: bool,
}

impl Abilities {
    pub(crate) fn has_wgmma(&self) -> bool {
        !IN_BROWSER && self.wgmma
    }

    /// The buffers that one launch may bind. CUDA and ROCm pass each as a pointer, in 4 KB of arguments.
    pub(crate) fn launch_buffers(&self) -> usize {
        if self.warp.is_some() { 128 } else { crate::MAX_BUFFERS }
    }

    pub(crate) fn cores(&self) -> u32 {
        const USUAL_CORES: u32 = 128;
        self.cores.unwrap_or(USUAL_CORES).max(1)
    }

    /// Enough workgroups to occupy the device. A larger tile is worth leaving a quarter of the cores idle.
    pub(crate) fn full_grid(&self) -> u64 {
        (u64::from(self.cores()) * 3).div_ceil(4)
    }

    /// The matrix instruction for operands of this dtype.
    pub(crate) fn mma_for(&self, dtype: DType) -> Option<Mma> {
        self.matrix.iter().copied().find(|mma| !IN_BROWSER && mma.dtype == dtype)
    }

    pub(crate) fn without_wgmma(&self) -> Self {
        Self { wgmma: false, ..self.clone() }
    }

    /// The cooperative matrices, if they take operands of this dtype.
    pub(crate) fn cooperative_for(&self, dtype: DType) -> Option<Cooperative> {
        let takes =
            |matrices: &Cooperative| (matrices.f16 && dtype == DType::F16) || (matrices.f32 && dtype == DType::F32);
        self.cooperative.filter(takes)
    }
}

/// The most that CUDA lets a kernel declare. ROCm allows more.
pub(crate) const NATIVE_SHARED_BYTES: u32 = 48 << 10;

/// A browser has only WGSL, and its download leaves the other printers out.
pub(crate) const IN_BROWSER: bool = cfg!(target_family = "wasm");

impl Target {
    pub(crate) fn language(&self) -> &'static str {
        match self {
            Self::Wgsl(_) => "WGSL",
            Self::Ptx(_) => "PTX",
            Self::Hip(_) => "HIP",
        }
    }

    fn cores(&self) -> Option<u32> {
        match self {
            Self::Wgsl(target) => target.cores,
            Self::Ptx(target) => target.cores,
            Self::Hip(target) => target.cores,
        }
    }

    pub(crate) fn abilities(&self) -> Abilities {
        use DType::{BF16, F16, F32, I8};
        let on = |unit, dtypes: &[DType]| dtypes.iter().map(|&dtype| Mma { unit, dtype }).collect();
        let basic = Abilities { cores: self.cores(), ..Abilities::default() };
        match self {
            Self::Wgsl(target) => Abilities {
                subgroups: target.subgroups,
                dot_products: target.dot_products,
                half_tiles: target.f16,
                fast_math: true,
                cooperative: target.cooperative,
                ..basic
            },
            _ if IN_BROWSER => unreachable!(),
            Self::Ptx(target) => {
                let matrix = match target.sm {
                    80.. if target.matrix && target.tf32 => on(Unit::Ampere, &[F16, BF16, I8, F32]),
                    80.. if target.matrix => on(Unit::Ampere, &[F16, BF16, I8]),
                    75.. if target.matrix => on(Unit::Turing, &[F16, I8]),
                    _ => Vec::new(),
                };
                let wgmma = target.wgmma && target.matrix && target.sm == 90;
                Abilities {
                    warp: Some(32),
                    matrix,
                    dot_products: true,
                    async_copies: target.sm >= 80,
                    packed_conversions: target.sm >= 80,
                    wgmma,
                    ..basic
                }
            }
            Self::Hip(target) => {
                let matrix = target.unit().map_or_else(Vec::new, |unit| on(unit, &[F16, BF16, I8]));
                Abilities { warp: Some(target.wave), matrix, dot_products: target.has_dot_products(), ..basic }
            }
        }
    }

    /// Whether a warm run is replayed with the arguments that it was recorded with.
    pub(crate) fn bakes_arguments(&self) -> bool {
        !IN_BROWSER && !matches!(self, Self::Wgsl(_))
    }

    /// With `loaded`, those arguments come from memory; see [`Arguments::table`](crate::Arguments::table).
    pub(crate) fn legalise(&self, program: &Program, loaded: Option<&[Argument]>) -> Program {
        match self {
            Self::Wgsl(target) => wgsl::legalise(program, *target),
            _ if IN_BROWSER => unreachable!(),
            Self::Ptx(_) | Self::Hip(_) => native::legalise(program, &self.abilities(), loaded),
        }
    }

    pub(crate) fn print(&self, legal: &Program) -> String {
        match self {
            Self::Wgsl(target) => wgsl::print(legal, *target, &Default::default()),
            _ if IN_BROWSER => unreachable!(),
            Self::Ptx(target) => native::ptx::print(legal, target.sm),
            Self::Hip(target) => native::hip::print(legal, target),
        }
    }
}
