//! What a device must provide. A back end sees kernels and buffers, never a model.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tensorweft_graph::{
    Array, Bytes, DType, Dim, Error, ErrorKind, Graph, Op, Result, Sizes, TensorType, Window, element_count,
};

use crate::{Counts, Kernel, Plan, Tuning};

/// Every type that is `Send + Sync`. In a browser, where GPU objects belong to one thread, it is every type.
#[cfg(not(target_family = "wasm"))]
pub trait Shareable: Send + Sync {}
#[cfg(not(target_family = "wasm"))]
impl<T: Send + Sync> Shareable for T {}
#[cfg(target_family = "wasm")]
pub trait Shareable {}
#[cfg(target_family = "wasm")]
impl<T> Shareable for T {}

/// A result that a device is still working on. A browser cannot block, so waiting is async; natively the future may
/// block when polled.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// Asked now and then during a run. Its error ends the run.
pub type CancelCheck<'a> = &'a dyn Fn() -> Result<()>;

/// How a device takes one op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Native,
    /// A composite op of half-precision operands, to be run in f32 between casts.
    Widened,
    /// A composite op, to be replaced with its decomposition.
    Decomposed,
    /// The host runs it, and the user is told.
    Host,
}

pub trait Backend: Shareable {
    /// The device as a user names it, such as `cpu` or `wgpu:0`.
    fn id(&self) -> String;

    fn placement(&self, op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement;

    /// The most buffers that one kernel may touch, its output included. At least 5.
    fn max_buffers(&self) -> usize;

    /// How many results of a GEMM keep the whole device busy. One with fewer uses split-K.
    fn results_at_once(&self) -> usize {
        1 << 21
    }

    /// Prepares kernels, and takes in the weights that its [`WeightStore`](crate::WeightStore) lacks.
    fn load(&self, plan: Plan) -> Result<Box<dyn Executable>>;

    /// [`Backend::load`], with a [pause](crate::steps::pause) now and then. It waits for nothing else.
    fn load_in_steps(&self, plan: Plan) -> Pending<'_, Box<dyn Executable>> {
        Box::pin(async { self.load(plan) })
    }

    /// Makes launches fewer, for a copy of some weights at load. A browser fetches the pass only with a GPU's chunk.
    fn merge_launches(&self, graph: Graph) -> Result<Graph> {
        crate::passes::fuse_qkv(graph)
    }

    /// Whether Winograd's method takes a conv of one group over a channels-last `x`.
    fn has_winograd_for(&self, _x: &[Dim], _filters: &Dim, _window: &Window) -> bool {
        false
    }

    /// Moves an array to the device.
    fn upload(&self, array: &Array) -> Result<Data>;

    /// Zeros that an update can change in place.
    fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Data> {
        let bytes = element_count(shape)? * dtype.size();
        let zeros = bytemuck::try_zeroed_vec::<u8>(bytes).map_err(|()| {
            Error::new(ErrorKind::OutOfMemory, format!("the host cannot allocate {} MiB", bytes >> 20))
        })?;
        self.upload(&Array::from_bytes(dtype, shape.to_vec(), Bytes::new(zeros))?)
    }

    /// Until the matching [`Backend::end_batch`], the device may gather runs and submit them together. Their order
    /// holds, and a read submits those before it.
    fn begin_batch(&self) {}

    fn end_batch(&self) -> Result<()> {
        Ok(())
    }

    /// Whether this device's executables can read `data` where it is.
    fn holds(&self, data: &dyn DeviceData) -> bool;

    /// Where `data` lies, on a device whose memory other libraries can use.
    fn address_of(&self, _data: &dyn DeviceData) -> Option<usize> {
        None
    }

    /// Another library's dense array, which `owner` keeps alive, if this device's kernels can read it at `address`.
    fn adopt(
        &self,
        _address: usize,
        _dtype: DType,
        _shape: &[usize],
        _owner: Box<dyn Any + Send + Sync>,
    ) -> Option<Data> {
        None
    }

    /// Waits for all that any library has queued on the device.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// The fast paths that have failed their known-answer check so far, and are not used. Each is a sentence.
    fn failed_checks(&self) -> Vec<String> {
        Vec::new()
    }

    /// What the device has done since it was opened.
    fn counts(&self) -> Counts {
        Counts::default()
    }

    /// The tilings of its GEMMs, on a device that has a choice of them.
    fn tuning(&self) -> Option<&Tuning> {
        None
    }

    /// Measures the device's peak rates, if it can. That takes about a second.
    fn limits(&self) -> Result<Option<Limits>> {
        Ok(None)
    }
}

/// The most that a device does in a second.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// In f32, and in int8. A multiply-add counts as two.
    pub flops: f64,
    pub byte_ops: f64,
    /// Read from main memory.
    pub bytes: f64,
}

/// A loaded plan. `sizes` binds every symbol; `inputs` have the plan's types, and are on the host or held by the device.
pub trait Executable: Shareable {
    /// Does without blocking what a run at these sizes would otherwise block on, such as compiling its kernels.
    fn prepare<'a>(&'a self, _sizes: &'a Sizes) -> Pending<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Frees any large temporaries that are kept for this plan alone, since it may not run again soon.
    fn release_temporaries(&self) {}

    /// Starts a run. Runs may overlap, from several threads.
    fn run(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Data>>;

    /// [`Executable::run`], which a device that works as it is called ends at the first error of `check_cancelled`.
    /// In a browser it also pauses now and then.
    fn run_while<'a>(
        &'a self,
        sizes: &'a Sizes,
        inputs: &'a [Data],
        _check_cancelled: CancelCheck<'a>,
    ) -> Pending<'a, Vec<Data>> {
        Box::pin(std::future::ready(self.run(sizes, inputs)))
    }

    /// [`Executable::run`], after which the inputs that the plan writes have their new values. Those that the device
    /// holds must not be shared, and only the CPU takes one that is on the host.
    fn run_in_place(&self, sizes: &Sizes, inputs: &mut [&mut Data]) -> Result<Vec<Data>> {
        self.run(sizes, &Vec::from_iter(inputs.iter().map(|input| Data::clone(input))))
    }

    /// Runs, and times each of the report's launches.
    fn profile<'a>(&'a self, sizes: &'a Sizes, inputs: &'a [Data]) -> Pending<'a, Vec<Duration>>;

    /// What a run at these sizes would do.
    fn report(&self, sizes: &Sizes) -> Result<Report>;
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub launches: Vec<Launch>,
    /// Weights, temporaries and outputs together.
    pub peak_bytes: usize,
    /// The temporaries alone.
    pub temporary_bytes: usize,
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// Launches that run the same code have the same name. It is safe as a file name.
    pub kernel: String,
    /// The kernel's source text, on devices that compile one.
    pub source: Option<Arc<str>>,
    pub summary: String,
    pub node: Arc<str>,
    pub flops: u64,
    /// What it reads and writes, each element counted once, and how much of that is weights.
    pub bytes: u64,
    pub weight_bytes: u64,
    /// `None` on the CPU.
    pub grid: Option<LaunchGrid>,
}

/// How a launch is spread over a GPU.
#[derive(Clone, Copy, Debug)]
pub struct LaunchGrid {
    pub workgroups: u32,
    /// The rows and columns of a workgroup's share of a GEMM, or attention's queries and keys in one step.
    pub tile: Option<[u32; 2]>,
    pub unit: ComputeUnit,
}

/// The part of a GPU that does a kernel's multiplications.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComputeUnit {
    /// Plain arithmetic.
    Fma,
    /// Dot products of four bytes: `dp4a`, `v_dot4` or `dot4I8Packed`.
    Dot,
    /// A warp's matrix instructions: `mma.sync`, MFMA or WMMA.
    Mma,
    /// Hopper's, for a warpgroup.
    Wgmma,
    /// The cooperative matrices of Vulkan, Metal and WebGPU.
    Cooperative,
}

impl ComputeUnit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fma => "fma",
            Self::Dot => "dot",
            Self::Mma => "mma",
            Self::Wgmma => "wgmma",
            Self::Cooperative => "cooperative",
        }
    }
}

impl Launch {
    pub fn of(plan: &Plan, kernel: &Kernel, name: String, source: Option<Arc<str>>, sizes: &Sizes) -> Result<Self> {
        let flops = kernel.flops().value_at(sizes)?.unsigned_abs();
        let [bytes, weight_bytes] = crate::traffic::traffic(plan, kernel, sizes)?;
        Ok(Self {
            kernel: name,
            bytes,
            weight_bytes,
            source,
            summary: kernel.summary(),
            node: kernel.label.clone(),
            flops,
            grid: None,
        })
    }
}

/// A dense array in a device's memory, perhaps still being computed.
pub trait DeviceData: Any + Shareable {
    fn dtype(&self) -> DType;
    fn shape(&self) -> &[usize];
    /// Reads that are all asked for before the first is awaited may share one transfer.
    fn read(&self) -> Pending<'_, Array>;
}

/// An array, wherever it is.
#[derive(Clone)]
pub enum Data {
    Host(Array),
    Device(Arc<dyn DeviceData>),
}

impl Data {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Host(array) => array.dtype(),
            Self::Device(data) => data.dtype(),
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(array) => array.shape(),
            Self::Device(data) => data.shape(),
        }
    }

    pub fn read(&self) -> Pending<'_, Array> {
        match self {
            Self::Host(array) => Box::pin(async { Ok(array.clone()) }),
            Self::Device(data) => data.read(),
        }
    }
}
