//! Chooses the instruction set and the number of threads.

#[cfg(not(target_family = "wasm"))]
mod allowance;

use std::fmt;

use tensorweft_graph::{Error, ErrorKind, Result};

const MAX_THREADS: usize = 1024;

/// The instruction sets that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// AVX-512, with GEMMs of bytes and of bf16 on the matrix unit.
    Amx,
    Avx512,
    /// AVX2 with FMA.
    Avx2,
    Neon,
    /// wasm's vectors.
    Simd128,
    /// Plain Rust, which the compiler vectorises for the target's baseline.
    Portable,
    /// The portable code with AVX-512's vector width and tiles, so that any processor can test that geometry.
    /// It is built only with the feature of its name.
    PortableWide,
}

impl Isa {
    /// Best first.
    pub const ALL: [Isa; 7] =
        [Self::Amx, Self::Avx512, Self::Avx2, Self::Neon, Self::Simd128, Self::Portable, Self::PortableWide];

    pub fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Amx => crate::known_answer::amx_is_usable(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => crate::simd::Avx512::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => crate::simd::Avx2::detect().is_some(),
            Self::Neon => cfg!(target_arch = "aarch64"),
            Self::Simd128 => cfg!(target_feature = "simd128"),
            Self::PortableWide => cfg!(feature = "portable-wide"),
            other => other == Self::Portable,
        }
    }

    /// Whether [`Options::bf16`] takes effect.
    pub fn has_bf16(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Amx | Self::Avx512 => {
                crate::simd::Avx512::detect().and_then(crate::simd::Avx512::rounding_to_bf16).is_some()
            }
            _ => false,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amx => "amx",
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Simd128 => "simd128",
            Self::Portable => "portable",
            Self::PortableWide => "portable-wide",
        })
    }
}

/// What is left open comes from `WEFT_CPU_ISA` and `WEFT_THREADS`, or else from the machine and its scheduler.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub threads: Option<usize>,
    pub isa: Option<Isa>,
    /// Whether f32 GEMMs may round their operands to bf16.
    pub bf16: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Options {
    pub fn resolve(&self) -> Result<(Isa, usize)> {
        let isa = match (self.isa, variable("WEFT_CPU_ISA")) {
            (Some(isa), _) => isa,
            (None, Some(name)) => Isa::ALL.into_iter().find(|isa| isa.to_string() == name).ok_or_else(|| {
                Error::invalid(format!("WEFT_CPU_ISA is {name:?}"))
                    .with_help("set it to amx, avx512, avx2, neon or portable")
            })?,
            (None, None) => Isa::ALL.into_iter().find(|isa| isa.is_available()).unwrap_or(Isa::Portable),
        };
        if !isa.is_available() {
            return Err(Error::new(ErrorKind::DeviceUnavailable, format!("this processor does not have {isa}"))
                .with_help("unset WEFT_CPU_ISA, and the best instruction set that it has is used"));
        }
        let refuse = |what: String| Error::invalid(what).with_help(format!("give a number from 1 to {MAX_THREADS}"));
        let threads = match (self.threads, variable("WEFT_THREADS")) {
            (Some(threads), _) => threads,
            (None, Some(text)) => text.parse().map_err(|_| refuse(format!("WEFT_THREADS is {text:?}")))?,
            #[cfg(target_family = "wasm")]
            (None, None) => crate::pool::available_threads().min(MAX_THREADS),
            #[cfg(not(target_family = "wasm"))]
            (None, None) => allowance::tightest().threads.min(MAX_THREADS),
        };
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(refuse(format!("the CPU cannot run on {threads} threads")));
        }
        Ok((isa, threads))
    }

    /// What decides the number of threads: a variable's name, or a few words.
    #[cfg(not(target_family = "wasm"))]
    pub fn threads_decided_by(&self) -> &'static str {
        match (self.threads, variable("WEFT_THREADS")) {
            (Some(_), _) => "the caller",
            (None, Some(_)) => "WEFT_THREADS",
            (None, None) => allowance::tightest().source,
        }
    }
}

/// What the processor calls itself, or else its architecture.
pub fn processor_name() -> String {
    #[cfg(target_arch = "x86_64")]
    if let Some(brand) = raw_cpuid::CpuId::new().get_processor_brand_string() {
        return brand.as_str().trim().into();
    }
    format!("{} processor", std::env::consts::ARCH)
}
