//! What shows only after many runs, among many threads, or in a big graph. Each test is a process of its own, so that
//! its memory can be measured, and an overflow of its stack ends no other.

#[path = "long_runs/big_graphs.rs"]
mod big_graphs;
#[path = "long_runs/memory.rs"]
mod memory;
#[path = "long_runs/threads.rs"]
mod threads;
#[path = "long_runs/weight_store.rs"]
mod weight_store;
#[path = "long_runs/work.rs"]
mod work;

use pollster::block_on;
use tensorweft_runtime::DeviceHandle;
use tensorweft_tests::cuda_standin::CUDA;
use tensorweft_tests::standin::Scenario;

#[derive(Clone, Copy, PartialEq)]
enum Device {
    Cpu,
    Wgpu,
    Cuda,
}

impl Device {
    const ALL: [Self; 3] = [Self::Cpu, Self::Wgpu, Self::Cuda];

    fn open(self) -> DeviceHandle {
        let cpu = tensorweft_cpu::backend(&tensorweft_cpu::Options { threads: Some(2), ..Default::default() }).unwrap();
        let backend = match self {
            Self::Cpu => cpu.clone(),
            Self::Wgpu => {
                let adapter = block_on(tensorweft_wgpu::adapters()).remove(0);
                block_on(adapter.open(adapter.features)).unwrap()
            }
            Self::Cuda => tensorweft_cuda::open(&tensorweft_cuda::cards().unwrap()[0], &Default::default()).unwrap(),
        };
        DeviceHandle::new(backend, cpu)
    }

    fn scenario(self, name: &str, test: impl FnOnce(&DeviceHandle) + Send + 'static) -> Scenario {
        static HAS_ADAPTER: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            tensorweft_tests::expect_if_installed("lavapipe", block_on(tensorweft_wgpu::adapters()).first()).is_some()
        });
        let name = format!("{}::{name}", ["cpu", "wgpu", "cuda"][self as usize]);
        Scenario::new(name, move || test(&self.open())).only_if(self != Self::Wgpu || *HAS_ADAPTER)
    }
}

fn by_tier(quick: usize, full: usize) -> usize {
    if std::env::var("WEFT_TEST_TIER").is_ok_and(|tier| tier == "full") { full } else { quick }
}

fn main() {
    let groups = [big_graphs::scenarios, memory::scenarios, threads::scenarios, weight_store::scenarios];
    CUDA.run_all(groups.into_iter().flat_map(|scenarios| scenarios()).collect());
}
