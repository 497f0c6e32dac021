//! The card as the compiler sees it.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tensorweft_compiler::steps::at_once;
use tensorweft_compiler::{Backend, Counts, Data, DeviceData, Executable, Pending, Placement, Plan, Tuning};
use tensorweft_graph::{Array, DType, Op, Result, Sizes, TensorType};
use tensorweft_kernels::{Checks, Disabled, Feature, MAX_BUFFERS, Target, placement};

use crate::Driver;
use crate::data::GpuArray;
use crate::executable::Loaded;
use crate::gpu::Gpu;

/// The back end named `id`, which prints its kernels for `target` and runs them through `driver`.
pub fn backend(
    id: String,
    driver: impl Driver + 'static,
    target: Target,
    disabled: &Disabled,
) -> Result<Arc<dyn Backend>> {
    let checks = Checks::new(id.clone(), disabled.apply(target));
    let gpu = Gpu::new(id, Box::new(driver))?;
    gpu.graphs.fetch_and(!disabled.contains(Feature::Graphs), Ordering::Relaxed);
    Ok(Arc::new(DriverBackend { gpu: Arc::new(gpu), checks }))
}

struct DriverBackend {
    gpu: Arc<Gpu>,
    checks: Checks,
}

impl Backend for DriverBackend {
    fn id(&self) -> String {
        self.gpu.link.id.clone()
    }

    fn placement(&self, op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
        placement(op, operands, result)
    }

    fn max_buffers(&self) -> usize {
        MAX_BUFFERS
    }

    fn load(&self, plan: Plan) -> Result<Box<dyn Executable>> {
        self.gpu.link.healthy()?;
        let run = |plan, weights, inputs: Vec<Data>| -> Pending<'_, Array> {
            Box::pin(async move {
                let instance = Loaded::upload(self.gpu.clone(), plan, weights)?.instance(&Sizes::new())?;
                instance.run(&Sizes::new(), &inputs)?[0].to_host()
            })
        };
        let target = at_once(self.checks.target_for(&plan, &run))?;
        Ok(Box::new(Loaded::new(self.gpu.clone(), plan, target)?))
    }

    fn upload(&self, array: &Array) -> Result<Data> {
        Ok(GpuArray::new(&self.gpu, self.gpu.upload(array.bytes())?, array.dtype(), array.shape()).into_data())
    }

    fn holds(&self, data: &dyn DeviceData) -> bool {
        GpuArray::on(&self.gpu, data).is_some()
    }

    fn address_of(&self, data: &dyn DeviceData) -> Option<usize> {
        GpuArray::on(&self.gpu, data).map(|array| array.buffer.address().0)
    }

    fn adopt(&self, address: usize, dtype: DType, shape: &[usize], owner: Box<dyn Any + Send + Sync>) -> Option<Data> {
        let buffer = self.gpu.pool.foreign(address, shape.iter().product::<usize>() * dtype.size(), owner)?;
        Some(GpuArray::new(&self.gpu, buffer, dtype, shape).into_data())
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.link.call(|driver| driver.synchronize_card())
    }

    fn counts(&self) -> Counts {
        self.gpu.link.counters.read()
    }

    fn tuning(&self) -> Option<&Tuning> {
        Some(&self.gpu.tuning)
    }

    fn failed_checks(&self) -> Vec<String> {
        self.checks.failures()
    }
}
