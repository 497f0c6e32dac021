//! An opened device, with what runs beside it.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use tensorweft_compiler::{Backend, Counts, Data, Executable, Limits, Plan, Tuning};
use tensorweft_graph::{Array, DType, Graph, Result};

use crate::cache::ProgramCache;
use crate::tensor::ExpressionCache;

/// Distinct tensor expressions, and other graphs, whose compiled form a device keeps.
const CACHED_EXPRESSIONS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// A back end, the CPU back end for the ops that it lacks, and its compiled tensor expressions.
#[derive(Clone)]
pub struct DeviceHandle {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) host: Arc<dyn Backend>,
    pub(crate) expressions: Arc<ExpressionCache>,
    pub(crate) programs: Arc<ProgramCache<Graph>>,
    pub(crate) compilations: Arc<AtomicUsize>,
}

impl DeviceHandle {
    pub fn new(backend: Arc<dyn Backend>, host: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            host,
            expressions: Arc::new(ExpressionCache::new(CACHED_EXPRESSIONS)),
            programs: Arc::new(ProgramCache::new(CACHED_EXPRESSIONS)),
            compilations: Arc::default(),
        }
    }

    /// The CPU with its default settings, shared by the process. Tensors that were never moved are computed here.
    pub fn cpu() -> Result<Self> {
        let open = || tensorweft_cpu::backend(&Default::default()).map(|cpu| Self::new(cpu.clone(), cpu));
        #[cfg(not(target_family = "wasm"))]
        {
            static CPU: OnceLock<Result<DeviceHandle>> = OnceLock::new();
            tensorweft_compiler::get_or_init(&CPU, open).clone()
        }
        #[cfg(target_family = "wasm")]
        {
            thread_local!(static CPU: OnceLock<Result<DeviceHandle>> = const { OnceLock::new() });
            CPU.with(|cpu| cpu.get_or_init(open).clone())
        }
    }

    /// `backend`, with this device as its host.
    pub fn beside(&self, backend: Arc<dyn Backend>) -> Self {
        Self::new(backend, self.backend.clone())
    }

    /// Whether the device has failed for good.
    pub fn is_lost(&self) -> bool {
        self.backend.upload(&Array::scalar(DType::U32, 0)).is_err()
    }

    /// Moves an array to the device.
    pub fn upload(&self, array: &Array) -> Result<Data> {
        self.backend.upload(array)
    }

    pub fn id(&self) -> String {
        self.backend.id()
    }

    /// See [`Backend::failed_checks`].
    pub fn failed_checks(&self) -> Vec<String> {
        self.backend.failed_checks()
    }

    /// See [`Backend::counts`].
    pub fn counts(&self) -> Counts {
        self.backend.counts()
    }

    /// How many programs have been compiled for the device.
    pub fn compilations(&self) -> usize {
        self.compilations.load(Ordering::Relaxed)
    }

    /// See [`Backend::load`].
    pub fn load(&self, plan: Plan) -> Result<Box<dyn Executable>> {
        self.backend.load(plan)
    }

    /// See [`Backend::tuning`].
    pub fn tuning(&self) -> Option<&Tuning> {
        self.backend.tuning()
    }

    /// See [`Backend::limits`].
    pub fn limits(&self) -> Result<Option<Limits>> {
        self.backend.limits()
    }

    /// For sharing its memory with other libraries.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub(crate) fn is_cpu(&self) -> bool {
        Arc::ptr_eq(&self.backend, &self.host)
    }
}

/// Where a tensor can be moved: a `Device`. It is not to be implemented elsewhere, as its members are internal.
pub trait AsDevice {
    #[doc(hidden)]
    fn handle(&self) -> &DeviceHandle;
}

impl<T: AsDevice> AsDevice for &T {
    fn handle(&self) -> &DeviceHandle {
        T::handle(self)
    }
}

#[doc(hidden)]
impl AsDevice for DeviceHandle {
    fn handle(&self) -> &Self {
        self
    }
}
