//! The device as the compiler sees it.

use std::sync::Arc;

use tensorweft_compiler::steps::at_once;
use tensorweft_compiler::{Backend, Counts, Data, DeviceData, Executable, Pending, Placement, Plan, Tuning};
use tensorweft_graph::{Array, DType, Op, Result, Sizes, TensorType};
use tensorweft_kernels::{Checks, GpuPlan, MAX_BUFFERS, Target, Weight, WgslTarget, byte_len, placement};

use crate::IN_BROWSER;
use crate::data::GpuArray;
use crate::executable::Loaded;
use crate::gpu::Gpu;

pub(crate) struct WgpuBackend {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) target: WgslTarget,
    pub(crate) checks: Checks,
}

impl WgpuBackend {
    /// A plan of a known-answer check.
    fn trial(&self, plan: GpuPlan, weights: Vec<Weight>, inputs: Vec<Data>) -> Pending<'_, Array> {
        Box::pin(async move {
            let loaded = Loaded::new(self.gpu.clone(), plan, weights, self.target).await?;
            loaded.run(&Sizes::new(), &inputs)?[0].read().await
        })
    }

    /// A browser's matrices are checked as it opens, since a plan may be loaded where nothing can wait for a read.
    pub(crate) async fn checked(mut self) -> Result<Self> {
        if IN_BROWSER
            && self.target.cooperative.is_some()
            && !self.checks.matmuls_pass(&|plan, weights, inputs| self.trial(plan, weights, inputs)).await?
        {
            self.target.cooperative = None;
        }
        Ok(self)
    }

    async fn target_for(&self, plan: &Plan) -> Result<Target> {
        if IN_BROWSER {
            return Ok(Target::Wgsl(self.target));
        }
        self.checks.target_for(plan, &|plan, weights, inputs| self.trial(plan, weights, inputs)).await
    }
}

impl Drop for WgpuBackend {
    fn drop(&mut self) {
        self.gpu.opener().leak_in_child(&self.gpu);
    }
}

impl Backend for WgpuBackend {
    fn id(&self) -> String {
        self.gpu.id.clone()
    }

    fn placement(&self, op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
        placement(op, operands, result)
    }

    fn max_buffers(&self) -> usize {
        MAX_BUFFERS
    }

    fn load(&self, plan: Plan) -> Result<Box<dyn Executable>> {
        at_once(self.load_in_steps(plan))
    }

    fn load_in_steps(&self, plan: Plan) -> Pending<'_, Box<dyn Executable>> {
        Box::pin(async {
            self.gpu.check_process()?;
            let target = self.target_for(&plan).await?;
            let (plan, weights) = GpuPlan::new(plan, target, self.gpu.tuning.clone());
            Ok(Box::new(Loaded::new(self.gpu.clone(), plan, weights, self.target).await?) as _)
        })
    }

    fn upload(&self, array: &Array) -> Result<Data> {
        Ok(GpuArray::data(&self.gpu, self.gpu.upload(array.bytes())?, array.dtype(), array.shape()))
    }

    fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Data> {
        Ok(GpuArray::data(&self.gpu, self.gpu.zeros(byte_len(dtype, shape))?, dtype, shape))
    }

    fn begin_batch(&self) {
        self.gpu.begin_batch();
    }

    fn end_batch(&self) -> Result<()> {
        self.gpu.end_batch()
    }

    fn holds(&self, data: &dyn DeviceData) -> bool {
        GpuArray::on(&self.gpu, data).is_some()
    }

    fn failed_checks(&self) -> Vec<String> {
        self.checks.failures()
    }

    fn counts(&self) -> Counts {
        self.gpu.counters.read()
    }

    fn tuning(&self) -> Option<&Tuning> {
        Some(&self.gpu.tuning)
    }
}
