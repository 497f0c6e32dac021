//! NVIDIA cards, through the driver alone: it is opened at run time, and compiles our PTX itself.
//!
//! This crate is a binding for `tensorweft-driver`, and says why when there is no card. It knows nothing of plans or
//! ops. It is internal: its API is outside the compatibility promise.

mod api;
mod binding;
mod cards;
mod diagnosis;
mod tensor_map;

use std::sync::Arc;

use tensorweft_compiler::Backend;
use tensorweft_driver::{Card, OpenOptions};
use tensorweft_graph::Result;
use tensorweft_kernels::{PtxTarget, Target};

pub use crate::cards::cards;
use crate::diagnosis::{OLDEST_CAPABILITY, Symptom};

/// Opens one of [`cards`] as `cuda:N`.
pub fn open(card: &Card, options: &OpenOptions) -> Result<Arc<dyn Backend>> {
    let (major, minor) = card.compute_capability.unwrap_or_default();
    if (major, minor) < OLDEST_CAPABILITY {
        return Err(Symptom::OldCard { name: card.name.clone(), capability: (major, minor) }.into());
    }
    let matrix = !cards::lacks_tensor_cores(&card.name, (major, minor));
    let wgmma = card.features.iter().any(|feature| feature == cards::WGMMA);
    let target = PtxTarget { sm: major * 10 + minor, matrix, tf32: options.tf32, wgmma, cores: card.cores };
    let context = binding::open(card.ordinal)?;
    tensorweft_driver::backend(format!("cuda:{}", card.ordinal), context, Target::Ptx(target), &options.disabled)
}
