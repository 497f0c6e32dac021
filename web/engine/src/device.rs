//! The CPU with its helper threads, and the browser's GPU.

use tensorweft::AsDevice;
use tensorweft::DType;
use tensorweft::bindings::devices::{lent, open_webgpu};
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::task::Task;

#[wasm_bindgen]
pub struct Device(pub(crate) tensorweft::Device);

#[wasm_bindgen]
impl Device {
    pub fn cpu() -> Throws<Device> {
        Ok(Self(tensorweft::Device::cpu()?))
    }

    /// Gives a `Device` that has passed a known-answer check. Its subgroups multiply square matrices of these sides.
    pub fn webgpu(subgroup: u32, f16_sides: Vec<u32>, f32_sides: Vec<u32>) -> Task {
        let halves = f16_sides.into_iter().map(|side| (side, DType::F16));
        let matrices: Vec<_> = halves.chain(f32_sides.into_iter().map(|side| (side, DType::F32))).collect();
        Task::new(async move { open_webgpu(subgroup, &matrices).await.map(Self) })
    }

    /// Whether it has failed for good, and must be opened again.
    pub fn is_lost(&self) -> bool {
        self.0.handle().is_lost()
    }
}

/// Called on a helper thread, before the CPU is first used: offers it to the CPU's pool.
#[wasm_bindgen]
pub fn enlist_thread() {
    lent::enlist();
}

/// Called on that thread next, and never returns.
#[wasm_bindgen]
pub fn serve_thread() {
    lent::serve();
}

/// Called on a helper thread after a trap, so that nobody waits for it.
#[wasm_bindgen]
pub fn abandon_thread() {
    lent::abandon();
}
