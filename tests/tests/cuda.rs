//! The real CUDA back end, on a stand-in driver that interprets its PTX.

#[path = "cuda/executor.rs"]
mod executor;
#[path = "cuda/faults.rs"]
mod faults;
#[path = "cuda/hopper.rs"]
mod hopper;
#[path = "cuda/kernels.rs"]
mod kernels;
#[path = "wgpu/math.rs"]
mod math;
#[path = "cuda/mutants.rs"]
mod mutants;

use std::sync::Arc;

use pollster::block_on;
use tensorweft_compiler::{Backend, Data};
use tensorweft_driver::OpenOptions;
use tensorweft_graph::{Array, Result};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::Case;
use tensorweft_tests::cuda_standin::CUDA;

/// For the executor's tests, which the ROCm back end takes too.
const GRAPH_LAUNCH: &str = "trace: cuGraphLaunch";
const TWO_CARDS: &str = "8.0,6.1";

fn backend(ordinal: usize, tf32: bool) -> Result<Arc<dyn Backend>> {
    let card = tensorweft_cuda::cards()?.remove(ordinal);
    assert!(card.name.starts_with("Stand-in"), "{} is a real card", card.name);
    tensorweft_cuda::open(&card, &OpenOptions { tf32, ..OpenOptions::default() })
}

fn open(ordinal: usize, tf32: bool) -> Result<DeviceHandle> {
    backend(ordinal, tf32).map(with_host)
}

fn with_host(backend: Arc<dyn Backend>) -> DeviceHandle {
    let options = tensorweft_cpu::Options { threads: Some(1), ..Default::default() };
    DeviceHandle::new(backend, tensorweft_cpu::backend(&options).unwrap())
}

fn device() -> DeviceHandle {
    open(0, false).unwrap()
}

/// The first output.
fn run(program: &Program, inputs: &[Array]) -> Result<Array> {
    block_on(async { program.run(inputs.iter().cloned().map(Data::Host).collect()).await?[0].read().await })
}

/// The source of each kernel that a case launches when it is fused, after the kind of that kernel.
fn sources(case: &Case, device: &DeviceHandle) -> Vec<(String, Arc<str>)> {
    let program = Program::compile(case.graph.clone(), device, true).unwrap();
    let sizes = program.sizes_for(case.inputs.iter().map(Array::shape)).unwrap();
    let launches = program.overview(&sizes).unwrap().launches.into_iter();
    launches.map(|launch| (launch.kernel.rsplit_once('_').unwrap().0.into(), launch.source.unwrap())).collect()
}

fn main() {
    let groups = [executor::scenarios, faults::scenarios, mutants::scenarios, hopper::scenarios, kernels::scenarios];
    CUDA.run_all(groups.into_iter().flat_map(|scenarios| scenarios()).collect());
}
