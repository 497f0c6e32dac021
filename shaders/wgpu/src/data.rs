//! Arrays that live on the device.

use std::any::Any;
use std::sync::Arc;

use tensorweft_compiler::{Data, DeviceData, Pending};
use tensorweft_graph::{Array, Bytes, DType};
use tensorweft_kernels::byte_len;

use crate::buffer::Buffer;
use crate::gpu::Gpu;

/// Only the run or upload that made the buffer writes to it, unless its owner gives it to an update.
pub(crate) struct GpuArray {
    gpu: Arc<Gpu>,
    pub(crate) buffer: Buffer,
    dtype: DType,
    shape: Vec<usize>,
}

impl GpuArray {
    pub(crate) fn data(gpu: &Arc<Gpu>, buffer: Buffer, dtype: DType, shape: &[usize]) -> Data {
        Data::Device(Arc::new(Self { gpu: gpu.clone(), buffer, dtype, shape: shape.to_vec() }))
    }

    /// `data` as one of these, if `gpu` holds it.
    pub(crate) fn on<'a>(gpu: &Arc<Gpu>, data: &'a dyn DeviceData) -> Option<&'a Self> {
        (data as &dyn Any).downcast_ref::<Self>().filter(|array| Arc::ptr_eq(&array.gpu, gpu))
    }
}

impl Drop for GpuArray {
    fn drop(&mut self) {
        match self.gpu.opener().is_current() {
            true => self.gpu.give_back(self.buffer.clone()),
            false => std::mem::forget((self.gpu.clone(), self.buffer.clone())),
        }
    }
}

impl DeviceData for GpuArray {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&self) -> Pending<'_, Array> {
        let bytes = self.gpu.read(&self.buffer, byte_len(self.dtype, &self.shape));
        Box::pin(async { Array::from_bytes(self.dtype, self.shape.clone(), Bytes::new(bytes.await?)) })
    }
}

/// The browser's own object for `data`. The commands that wait are submitted, so that the caller's come after them.
#[cfg(target_family = "wasm")]
pub fn web_buffer(
    backend: &dyn tensorweft_compiler::Backend,
    data: &Data,
) -> tensorweft_graph::Result<wgpu::webgpu::GpuBuffer> {
    let array = match data {
        Data::Device(data) if backend.holds(&**data) => (&**data as &dyn Any).downcast_ref::<GpuArray>(),
        _ => None,
    };
    let array = array.ok_or_else(|| {
        tensorweft_graph::Error::invalid("the tensor is not on the WebGPU device that is in use")
            .with_help("move it there, with await tensor.to(\"webgpu\")")
    })?;
    array.gpu.submit(None)?;
    Ok(array.buffer.as_webgpu().expect("a browser has only WebGPU").clone())
}
