//! A plan whose weights are on the device.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use tensorweft_compiler::retention::is_large;
use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{Counter, Data, Executable, Pending, Report};
use tensorweft_graph::{Result, Sizes};
use tensorweft_kernels::{GpuPlan, Weight, WgslTarget};

use crate::gpu::Gpu;
use crate::idle::Instances;
use crate::instance::{Instance, Weights};
use crate::{lock, profile};

const CACHED_INSTANCES: NonZeroUsize = NonZeroUsize::new(16).unwrap();
/// The most memory that the instances beside the newest hold between them.
const IDLE_BYTES: u64 = 256 << 20;
/// The most that they hold for a plan that has not run lately.
const COLD_BYTES: u64 = 1 << 20;

pub(crate) struct Loaded {
    gpu: Arc<Gpu>,
    plan: GpuPlan,
    target: WgslTarget,
    weights: Weights,
    instances: Arc<Instances>,
}

impl Drop for Loaded {
    /// There may be no later submit to age the buffers of this program's outputs.
    fn drop(&mut self) {
        match self.gpu.opener().is_current() {
            true => self.gpu.pool.free_large(),
            false => std::mem::forget((self.gpu.clone(), self.weights.clone(), self.instances.clone())),
        }
    }
}

impl Loaded {
    pub(crate) async fn new(gpu: Arc<Gpu>, plan: GpuPlan, weights: Vec<Weight>, target: WgslTarget) -> Result<Self> {
        let mut uploaded = Vec::new();
        for weight in weights {
            pause().await;
            uploaded.push(gpu.weights.get_or_make(weight.identity(), || {
                gpu.counters.add(Counter::BytesPacked, weight.byte_len());
                weight.upload(|bytes| gpu.upload(bytes))
            })?);
        }
        let instances = Arc::new(LruCache::sparse(CACHED_INSTANCES).into());
        Ok(Self { weights: uploaded.into(), gpu, plan, target, instances })
    }

    fn instantiate(&self, sizes: &Sizes) -> Result<Instance> {
        self.gpu.check_process()?;
        self.gpu.counters.add(Counter::Plans, 1);
        Instance::new(self.gpu.clone(), &self.plan, sizes, self.target, self.weights.clone())
    }

    fn instance(&self, sizes: &Sizes) -> Result<Arc<Instance>> {
        self.gpu.check_process()?;
        let mut instances = lock(&self.instances);
        if let Some(instance) = instances.get(sizes) {
            return Ok(instance.clone());
        }
        shrink_to(&mut instances, IDLE_BYTES);
        let instance = Arc::new(self.instantiate(sizes)?);
        instances.put(sizes.clone(), instance.clone());
        if is_large(instance.bytes() as usize) {
            self.gpu.watch(&self.instances);
        }
        Ok(instance)
    }
}

/// Drops the least recently used instances until the rest hold at most `bytes`.
fn shrink_to(instances: &mut LruCache<Sizes, Arc<Instance>>, bytes: u64) {
    while instances.iter().map(|(_, instance)| instance.bytes()).sum::<u64>() > bytes {
        instances.pop_lru();
    }
}

impl Executable for Loaded {
    #[cfg(target_family = "wasm")]
    fn prepare<'a>(&'a self, sizes: &'a Sizes) -> Pending<'a, ()> {
        Box::pin(async {
            let sizes = &*self.plan.schedule_sizes(sizes);
            if lock(&self.instances).get(sizes).is_none() {
                self.plan.generate_in_steps(sizes).await?;
                self.gpu.precompile(&self.plan.schedule(sizes)?.dispatches).await?;
                self.instance(sizes)?;
            }
            self.gpu.keep_pace().await
        })
    }

    fn release_temporaries(&self) {
        if self.gpu.opener().is_current() {
            shrink_to(&mut lock(&self.instances), COLD_BYTES);
        }
    }

    fn run(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Data>> {
        self.instance(&self.plan.schedule_sizes(sizes))?.run(sizes, inputs)
    }

    fn profile<'a>(&'a self, sizes: &'a Sizes, inputs: &'a [Data]) -> Pending<'a, Vec<Duration>> {
        // It waits between launches, and so takes an instance that no other run can reach.
        Box::pin(async {
            profile::profile(&self.gpu, &self.instantiate(&self.plan.schedule_sizes(sizes))?, sizes, inputs).await
        })
    }

    fn report(&self, sizes: &Sizes) -> Result<Report> {
        self.plan.report(sizes)
    }
}
