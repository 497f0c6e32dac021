//! How a device is opened, and what it must be.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use tensorweft_runtime::demand::Demand;

use super::DeviceInfo;
use super::info::mebibytes;
use super::request::Api;
#[cfg(not(target_family = "wasm"))]
use crate::Result;
use crate::{Model, Tensor};

/// How a device is opened, and what it must be.
///
/// A requirement is never waived. `auto` and `gpu` pass over a device that falls short, and a named one is an error.
/// Each requirement rules out the CPU and software adapters.
///
/// ```
/// use tensorweft::{Device, DeviceOptions, ErrorKind};
///
/// let options = DeviceOptions::default().min_compute_capability(8, 0).min_memory(16 << 30);
/// assert_eq!(Device::open_with("cpu", &options).unwrap_err().kind(), ErrorKind::DeviceUnavailable);
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[cfg_attr(target_family = "wasm", expect(dead_code, reason = "a browser has no use for the first four"))]
pub struct DeviceOptions {
    pub(super) threads: Option<usize>,
    pub(super) tf32: bool,
    pub(super) bf16: bool,
    pub(super) local_rank: usize,
    gpu: bool,
    cuda: bool,
    compute_capability: Option<(u32, u32)>,
    memory_bytes: Option<u64>,
    demand: Option<SharedDemand>,
}

#[derive(Clone)]
struct SharedDemand(Arc<Demand>);

// A demand is only read, but for one value that is set once.
impl UnwindSafe for SharedDemand {}
impl RefUnwindSafe for SharedDemand {}

impl fmt::Debug for SharedDemand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a model")
    }
}

impl DeviceOptions {
    /// The threads that work on the CPU, the caller's included. The default is `WEFT_THREADS`, or else all that the
    /// machine and its scheduler allow the process.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// How many threads that comes to.
    ///
    /// # Errors
    /// As for [`Device::cpu`](crate::Device::cpu).
    #[cfg(not(target_family = "wasm"))]
    pub fn thread_count(&self) -> Result<usize> {
        let (_, threads) = tensorweft_cpu::Options { threads: self.threads, ..Default::default() }.resolve()?;
        Ok(threads)
    }

    /// Whether f32 matmul, conv and attention may round their operands to TF32, which keeps 10 of f32's 23 fraction
    /// bits. It is off by default. CUDA uses it from compute capability 8.0, and other devices stay with f32.
    #[must_use]
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Whether f32 matmul and conv may round their operands to bf16, which keeps 7 of f32's 23 fraction bits. Sums stay
    /// f32. It is off by default. A CPU whose [features](crate::DeviceInfo::features) have `bf16` uses it for the
    /// matmuls and convs that it makes faster, and other devices stay with f32.
    #[must_use]
    pub fn bf16(self, bf16: bool) -> Self {
        Self { bf16, ..self }
    }

    /// This process's number among those that share the node's GPUs. Unless a name has a number of its own, it gets the
    /// usable GPU at that position, counting round again where there are fewer.
    #[must_use]
    pub fn local_rank(self, local_rank: usize) -> Self {
        Self { local_rank, ..self }
    }

    /// The model that the device is for. `auto` then keeps it on the CPU if a run is too small to pay for a GPU, and
    /// passes over a GPU that cannot hold its weights. An open batch size counts as 1.
    #[must_use]
    pub fn for_model(self, model: &Model) -> Self {
        self.for_demand(Arc::new(model.demand()))
    }

    /// [`DeviceOptions::for_model`], for runs on inputs that have the shapes of these. None of them is computed.
    #[must_use]
    pub fn for_runs(self, model: &Model, inputs: &[(impl AsRef<str>, Tensor)]) -> Self {
        self.for_demand(Arc::new(model.demand().with_shapes(shapes(inputs))))
    }

    /// [`DeviceOptions::for_runs`] for steps of training, which take more work and memory.
    #[must_use]
    pub fn for_training(self, model: &Model, inputs: &[(impl AsRef<str>, Tensor)]) -> Self {
        self.for_demand(Arc::new(model.demand().with_shapes(shapes(inputs)).in_training()))
    }

    #[doc(hidden)]
    #[must_use]
    pub fn for_demand(self, demand: Arc<Demand>) -> Self {
        Self { demand: Some(SharedDemand(demand)), ..self }
    }

    pub(super) fn demand(&self) -> Option<&Demand> {
        self.demand.as_ref().map(|shared| &*shared.0)
    }

    /// Requires a hardware GPU.
    #[must_use]
    pub fn require_gpu(self) -> Self {
        Self { gpu: true, ..self }
    }

    /// Requires a GPU that is reached through CUDA.
    #[must_use]
    pub fn require_cuda(self) -> Self {
        Self { gpu: true, cuda: true, ..self }
    }

    /// Requires CUDA, with at least this compute capability.
    #[must_use]
    pub fn min_compute_capability(self, major: u32, minor: u32) -> Self {
        Self { compute_capability: Some((major, minor)), ..self.require_cuda() }
    }

    /// Requires a GPU whose [`DeviceInfo::memory_bytes`] is known, and is at least `bytes`.
    #[must_use]
    pub fn min_memory(self, bytes: u64) -> Self {
        Self { memory_bytes: Some(bytes), ..self.require_gpu() }
    }

    pub(super) fn allows(&self, api: Api) -> bool {
        if self.cuda { api == Api::Cuda } else { !self.gpu || api != Api::Cpu }
    }

    /// The requirement that a device misses, in words that follow its name.
    pub(super) fn shortfall(&self, api: Api, info: &DeviceInfo) -> Option<String> {
        if !self.allows(api) || (self.gpu && info.software) {
            return Some(format!("is not a {} GPU, which is required", if self.cuda { "CUDA" } else { "hardware" }));
        }
        if let Some((major, minor)) = self.compute_capability.filter(|&least| info.compute_capability < Some(least)) {
            let actual = info.compute_capability.map_or("unknown".into(), |(major, minor)| format!("{major}.{minor}"));
            return Some(format!("has compute capability {actual}, and {major}.{minor} is required"));
        }
        let least = self.memory_bytes.filter(|&least| info.memory_bytes < Some(least))?;
        let actual = info.memory_bytes.map_or("an unknown amount".into(), mebibytes);
        Some(format!("has {actual} of memory, and {} MiB is required", least.div_ceil(1 << 20)))
    }
}

/// A tensor that carries an error is left out; its run will report it.
fn shapes(inputs: &[(impl AsRef<str>, Tensor)]) -> Vec<(String, Vec<usize>)> {
    inputs.iter().filter_map(|(name, input)| Some((name.as_ref().to_owned(), input.shape().ok()?.to_vec()))).collect()
}
