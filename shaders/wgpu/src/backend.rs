//! The device as the compiler sees it.

use std::sync::Arc;

use tensorweft_compiler::steps::at_once;
use tensorweft_compiler::{Backend, Data, DeviceData, Executable, Pending, Placement, Plan};
use tensorweft_graph::{Array, Op, Result, TensorType};
use tensorweft_kernels::{MAX_BUFFERS, WgslTarget, placement};

use crate::data::GpuArray;
use crate::executable::Loaded;
use crate::gpu::Gpu;

pub(crate) struct WgpuBackend {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) target: WgslTarget,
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
        Box::pin(async { Ok(Box::new(Loaded::new(self.gpu.clone(), plan, self.target).await?) as _) })
    }

    fn upload(&self, array: &Array) -> Result<Data> {
        Ok(GpuArray::data(&self.gpu, self.gpu.upload(array.bytes())?, array.dtype(), array.shape()))
    }

    fn holds(&self, data: &dyn DeviceData) -> bool {
        GpuArray::on(&self.gpu, data).is_some()
    }
}
