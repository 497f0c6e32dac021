//! AMD cards on Linux, through ROCm 5.7 to 7: the HIP runtime and its compiler hiprtc are opened at run time, and
//! kernels are compiled for whatever target the card reports.
//!
//! This crate is a binding for `tensorweft-driver`, and says why when there is no card. It knows nothing of plans or
//! ops. It is internal: its API is outside the compatibility promise.

mod api;
mod cache;
mod cards;
mod compiler;
mod context;
mod diagnosis;
mod library;

use std::sync::Arc;

use tensorweft_compiler::Backend;
use tensorweft_driver::{Card, OpenOptions};
use tensorweft_graph::Result;
use tensorweft_kernels::{HipTarget, Target};

use crate::api::Api;
pub use crate::cards::cards;
use crate::compiler::Compiler;
use crate::context::Context;
use crate::diagnosis::Symptom;

/// Opens one of [`cards`] as `rocm:N`. No kernel for AMD's cards uses TF32.
pub fn open(card: &Card, _: &OpenOptions) -> Result<Arc<dyn Backend>> {
    let (api, ordinal) = (Api::get()?, card.ordinal as i32);
    let wave = cards::wave_size(api, ordinal).map_err(Symptom::from)?;
    let context = Context::open(api, ordinal, Compiler::new(api, &card.architecture, wave)?)?;
    let target = HipTarget { gfx: card.architecture.clone(), wave, matrix: true };
    tensorweft_driver::backend(format!("rocm:{ordinal}"), context, Target::Hip(target))
}
