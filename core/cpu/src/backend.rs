//! The CPU as a back end: which ops it has kernels for, and what its sessions share.

use std::sync::Arc;

use tensorweft_compiler::steps::at_once;
use tensorweft_compiler::{
    Backend, Counters, Counts, Data, DeviceData, Executable, Pending, Placement, Plan, WeightStore,
};
use tensorweft_graph::{
    Activations, Array, Composite, DType, Dim, Error, Graph, Op, Result, TensorType, WeightFormat, Window,
};

use crate::executable::Loaded;
use crate::mutable::Mutable;
use crate::pool::Pool;
use crate::retained::Retained;
use crate::simd::{Portable, Simd};
use crate::weights::Packed;
use crate::{Isa, Options};

/// Opens the CPU. Its threads start with the first loop that needs them.
pub fn backend(options: &Options) -> Result<Arc<dyn Backend>> {
    let (isa, threads) = options.resolve()?;
    Ok(match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Amx | Isa::Avx512 => {
            let simd = crate::simd::Avx512::detect()
                .and_then(|simd| if isa == Isa::Amx { simd.with_amx() } else { Some(simd) });
            let simd = simd.expect("it is available");
            open(simd.rounding_to_bf16().filter(|_| options.bf16).unwrap_or(simd), threads)
        }
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => open(crate::simd::Avx2::detect().expect("it is available"), threads),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => open(crate::simd::Neon::detect(), threads),
        #[cfg(target_feature = "simd128")]
        Isa::Simd128 => open(crate::simd::Simd128, threads),
        #[cfg(feature = "portable-wide")]
        Isa::PortableWide => open(Portable::<16, 4>, threads),
        // A second set of kernels would only make the module larger.
        _ if cfg!(target_feature = "simd128") => {
            return Err(Error::unsupported(format!("this build has no {isa} kernels")));
        }
        _ => open(Portable::<4, 2>, threads),
    })
}

pub(crate) fn open<S: Simd>(simd: S, threads: usize) -> Arc<dyn Backend> {
    Arc::new(Cpu {
        simd,
        machine: Arc::new(Machine {
            pool: Pool::new(threads),
            counters: Counters::default(),
            retained: Arc::default(),
            weights: WeightStore::default(),
        }),
    })
}

struct Cpu<S> {
    simd: S,
    machine: Arc<Machine>,
}

pub struct Machine {
    pub pool: Pool,
    pub counters: Counters,
    pub retained: Arc<Retained>,
    pub weights: WeightStore<Packed>,
}

impl<S: Simd> Backend for Cpu<S> {
    fn id(&self) -> String {
        "cpu".into()
    }

    fn placement(&self, op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
        match (op, result.dtype) {
            (Op::Composite(Composite::Scatter { .. } | Composite::TopK { .. } | Composite::Integer { .. }), _) => {
                Placement::Native
            }
            (Op::Composite(Composite::Quantised { activations: Activations::Uint8ByTensor, .. }), _) => {
                Placement::Decomposed
            }
            (
                Op::Composite(Composite::Quantised {
                    format: WeightFormat::Blocks(_),
                    activations: Activations::Float,
                    ..
                }),
                _,
            ) => Placement::Decomposed,
            (Op::Composite(Composite::Sort { .. }), _) if !crate::SPECIALISES => Placement::Decomposed,
            (Op::Composite(composite), _) if !crate::SPECIALISES && composite.is_depthwise_gradient(operands) => {
                Placement::Decomposed
            }
            (Op::Composite(Composite::Sample), _) => Placement::Native,
            (Op::Composite(_), DType::F16 | DType::BF16) => Placement::Widened,
            (Op::Composite(Composite::MatMul), _) => Placement::Native,
            (Op::Composite(_), dtype) if dtype != DType::F32 => Placement::Decomposed,
            _ => Placement::Native,
        }
    }

    // Eight tasks of the largest size, whatever the threads, so that their number changes no result.
    fn results_at_once(&self) -> usize {
        1 << 19
    }

    // Cross-layer tiling already takes Q, K and V through one loop, and QKV fusion was no faster.
    fn merge_launches(&self, graph: Graph) -> Result<Graph> {
        Ok(graph)
    }

    fn has_winograd_for(&self, x: &[Dim], filters: &Dim, window: &Window) -> bool {
        crate::kernels::winograd::pays(x, filters, window)
    }

    fn max_buffers(&self) -> usize {
        usize::MAX
    }

    fn load(&self, plan: Plan) -> Result<Box<dyn Executable>> {
        at_once(self.load_in_steps(plan))
    }

    fn load_in_steps(&self, plan: Plan) -> Pending<'_, Box<dyn Executable>> {
        Box::pin(async { Ok(Box::new(Loaded::new(self.simd, self.machine.clone(), plan).await?) as _) })
    }

    fn upload(&self, array: &Array) -> Result<Data> {
        crate::weights::aligned(array).map(Data::Host)
    }

    fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Data> {
        Mutable::zeros(dtype, shape)
    }

    fn holds(&self, data: &dyn DeviceData) -> bool {
        Mutable::of(data).is_some()
    }

    fn counts(&self) -> Counts {
        self.machine.counters.read()
    }

    #[cfg(target_arch = "x86_64")]
    fn failed_checks(&self) -> Vec<String> {
        crate::known_answer::failure().into_iter().collect()
    }

    #[cfg(not(target_family = "wasm"))]
    fn limits(&self) -> Result<Option<tensorweft_compiler::Limits>> {
        crate::limits::measure(self.simd, &self.machine.pool).map(Some)
    }
}
