//! A plan whose weights are on the card.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lru::LruCache;
use tensorweft_compiler::{Counter, Data, Executable, Pending, Plan, Report};
use tensorweft_graph::{Result, Sizes};
use tensorweft_kernels::{GpuPlan, Target, Weight};

use crate::data::GpuArray;
use crate::gpu::Gpu;
use crate::instance::Instance;
use crate::lock;
use crate::weights::{self, Weights};

const CACHED_INSTANCES: NonZeroUsize = NonZeroUsize::new(32).unwrap();

pub(crate) struct Loaded {
    gpu: Arc<Gpu>,
    plan: GpuPlan,
    weights: Weights,
    instances: Mutex<LruCache<Sizes, Arc<Instance>>>,
}

impl Loaded {
    pub(crate) fn new(gpu: Arc<Gpu>, plan: Plan, target: Target) -> Result<Self> {
        let (plan, weights) = GpuPlan::new(plan, target, gpu.tuning.clone());
        Self::upload(gpu, plan, weights)
    }

    pub(crate) fn upload(gpu: Arc<Gpu>, plan: GpuPlan, weights: Vec<Weight>) -> Result<Self> {
        let weights = weights::upload(&gpu, weights)?;
        Ok(Self { gpu, plan, weights, instances: LruCache::sparse(CACHED_INSTANCES).into() })
    }

    pub(crate) fn instance(&self, sizes: &Sizes) -> Result<Arc<Instance>> {
        self.gpu.link.healthy()?;
        let sizes = &*self.plan.schedule_sizes(sizes);
        let mut instances = lock(&self.instances);
        if let Some(instance) = instances.get(sizes) {
            return Ok(instance.clone());
        }
        self.gpu.link.counters.add(Counter::Plans, 1);
        let instance = Arc::new(Instance::new(self.gpu.clone(), &self.plan, sizes, self.weights.clone())?);
        instances.put(sizes.clone(), instance.clone());
        Ok(instance)
    }
}

impl Executable for Loaded {
    fn run(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Data>> {
        Ok(self.instance(sizes)?.run(sizes, inputs)?.into_iter().map(GpuArray::into_data).collect())
    }

    fn profile<'a>(&'a self, sizes: &'a Sizes, inputs: &'a [Data]) -> Pending<'a, Vec<Duration>> {
        Box::pin(async { self.instance(sizes)?.profile(sizes, inputs) })
    }

    fn report(&self, sizes: &Sizes) -> Result<Report> {
        self.plan.report(sizes)
    }
}
