//! The CPU with its helper threads, and the browser's GPU.

use tensorweft_runtime::DeviceHandle;
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::task::Task;

#[wasm_bindgen]
pub struct Device(pub(crate) DeviceHandle);

#[wasm_bindgen]
impl Device {
    pub fn cpu() -> Throws<Device> {
        Ok(Self(DeviceHandle::cpu()?))
    }

    /// Gives a `Device` that has passed a known-answer check.
    pub fn webgpu() -> Task {
        Task::new(async { tensorweft::open_webgpu().await.map(Self) })
    }

    /// Whether it has failed for good, and must be opened again.
    pub fn is_lost(&self) -> bool {
        self.0.is_lost()
    }
}

/// Called on a helper thread, before the CPU is first used: offers it to the CPU's pool.
#[wasm_bindgen]
pub fn enlist_thread() {
    tensorweft_cpu::lent::enlist();
}

/// Called on that thread next, and never returns.
#[wasm_bindgen]
pub fn serve_thread() {
    tensorweft_cpu::lent::serve();
}

/// Called on a helper thread after a trap, so that nobody waits for it.
#[wasm_bindgen]
pub fn abandon_thread() {
    tensorweft_cpu::lent::abandon();
}
