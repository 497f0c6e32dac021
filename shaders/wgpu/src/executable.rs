//! A plan whose weights are on the device.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tensorweft_compiler::{Data, Executable, Pending, Plan, Report};
use tensorweft_graph::{Result, Sizes};
use tensorweft_kernels::{GpuPlan, Target, WgslTarget};

use crate::gpu::Gpu;
use crate::instance::Instance;
use crate::recent::Recent;
use crate::{lock, profile};

/// Beside the newest instance, at most this many are kept, with at most this much memory between them.
const IDLE_INSTANCES: u64 = 15;
const IDLE_BYTES: u64 = 256 << 20;

pub(crate) struct Loaded {
    gpu: Arc<Gpu>,
    plan: GpuPlan,
    weights: Arc<[wgpu::Buffer]>,
    instances: Mutex<Recent<Sizes, Arc<Instance>>>,
}

impl Loaded {
    pub(crate) fn new(gpu: Arc<Gpu>, plan: Plan, target: WgslTarget) -> Result<Self> {
        let (plan, weights) = GpuPlan::new(plan, Target::Wgsl(target));
        let weights = weights.into_iter().map(|weight| weight.upload(|bytes| gpu.upload(bytes)));
        Ok(Self { weights: weights.collect::<Result<_>>()?, gpu, plan, instances: Mutex::default() })
    }

    fn instantiate(&self, sizes: &Sizes) -> Result<Instance> {
        Instance::new(self.gpu.clone(), self.plan.schedule(sizes)?, self.weights.clone())
    }

    fn instance(&self, sizes: &Sizes) -> Result<Arc<Instance>> {
        let mut instances = lock(&self.instances);
        if let Some(instance) = instances.get(sizes) {
            return Ok(instance);
        }
        instances.shrink_to(IDLE_INSTANCES, |_| 1);
        instances.shrink_to(IDLE_BYTES, |instance| instance.bytes());
        let instance = Arc::new(self.instantiate(sizes)?);
        instances.insert(sizes.clone(), instance.clone());
        Ok(instance)
    }
}

impl Executable for Loaded {
    fn run(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Data>> {
        self.instance(sizes)?.run(inputs)
    }

    fn profile<'a>(&'a self, sizes: &'a Sizes, inputs: &'a [Data]) -> Pending<'a, Vec<Duration>> {
        // It waits between launches, and so takes an instance that no other run can reach.
        Box::pin(async { profile::profile(&self.gpu, &self.instantiate(sizes)?, inputs).await })
    }

    fn report(&self, sizes: &Sizes) -> Result<Report> {
        self.plan.report(sizes)
    }
}
