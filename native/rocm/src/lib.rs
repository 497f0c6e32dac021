//! AMD cards on Linux, through ROCm 5.7 or later: the HIP runtime and its compiler hiprtc are opened at run time, and
//! kernels are compiled for whatever target the card reports.
//!
//! This crate is a binding for `tensorweft-driver`, and says why when there is no card. It knows nothing of plans or
//! ops. It is internal: its API is outside the compatibility promise.

mod api;
mod binding;
mod cache;
mod cards;
mod comgr;
mod compiler;
mod diagnosis;
mod library;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tensorweft_compiler::Backend;
use tensorweft_driver::{Card, OpenOptions};
use tensorweft_graph::Result;
use tensorweft_kernels::Target;

use crate::api::Api;
pub use crate::cards::cards;
use crate::compiler::Compiler;
use crate::diagnosis::Symptom;

static IN_USE: AtomicBool = AtomicBool::new(false);

/// Whether this process has begun to open a card. From then on the runtime may call `abort()`, which is how it reports
/// a queue error or a memory fault. A signal handler may ask this.
pub fn is_in_use() -> bool {
    IN_USE.load(Ordering::Relaxed)
}

/// Opens one of [`cards`] as `rocm:N`. No kernel for AMD's cards uses TF32.
pub fn open(card: &Card, options: &OpenOptions) -> Result<Arc<dyn Backend>> {
    let (api, ordinal) = (Api::get()?, card.ordinal as i32);
    IN_USE.store(true, Ordering::Relaxed);
    let target = cards::target(api, ordinal, &card.architecture).map_err(Symptom::from)?;
    let context = binding::open(api, ordinal, Compiler::new(api, &target.gfx, target.wave)?)?;
    tensorweft_driver::backend(format!("rocm:{ordinal}"), context, Target::Hip(target), &options.disabled)
}
