//! The real ROCm back end, on a stand-in runtime that compiles its HIP for the host.

#[path = "cuda/executor.rs"]
mod executor;
#[path = "rocm/faults.rs"]
mod faults;
#[path = "rocm/installations.rs"]
mod installations;
#[path = "rocm/kernels.rs"]
mod kernels;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use pollster::block_on;
use tensorweft_compiler::{Backend, Data};
use tensorweft_driver::OpenOptions;
use tensorweft_graph::{Array, ErrorKind, Result};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::rocm_standin::ROCM;

const GRAPH_LAUNCH: &str = "trace: hipGraphLaunch";
const TWO_CARDS: &str = "gfx90a/64,gfx1100/32";

fn cached_files() -> Vec<PathBuf> {
    let folder = PathBuf::from(std::env::var_os("WEFT_CACHE_DIR").unwrap()).join("rocm");
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn backend(ordinal: usize, tf32: bool) -> Result<Arc<dyn Backend>> {
    let card = tensorweft_rocm::cards()?.remove(ordinal);
    assert!(card.name.starts_with("Stand-in"), "{} is a real card", card.name);
    tensorweft_rocm::open(&card, &OpenOptions { tf32, ..OpenOptions::default() })
}

fn open(ordinal: usize, tf32: bool) -> Result<DeviceHandle> {
    let options = tensorweft_cpu::Options { threads: Some(1), ..Default::default() };
    Ok(DeviceHandle::new(backend(ordinal, tf32)?, tensorweft_cpu::backend(&options)?))
}

fn device() -> DeviceHandle {
    open(0, false).unwrap()
}

/// The first output.
fn run(program: &Program, inputs: &[Array]) -> Result<Array> {
    block_on(async { program.run(inputs.iter().cloned().map(Data::Host).collect()).await?[0].read().await })
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, reason: &str) {
    let error = outcome.err().expect("it worked");
    assert!(error.kind() == kind && error.message().contains(reason) && error.help().is_some(), "{error}");
}

fn main() {
    // The shim needs `_Float16`, which C++ has from GCC 12 on.
    let version = Command::new("g++").arg("-dumpversion").output().map(|output| output.stdout).unwrap_or_default();
    let major = String::from_utf8_lossy(&version).trim().split('.').next().and_then(|major| major.parse().ok());
    let groups = [executor::scenarios, faults::scenarios, installations::scenarios, kernels::scenarios];
    let scenarios = groups.into_iter().flat_map(|scenarios| scenarios());
    ROCM.run_all(scenarios.map(|scenario| scenario.only_if(major >= Some(12))).collect());
}
