//! Builds a model of standard ONNX ops, which is how every other format is read.
//!
//! A translator says what each of its ops means with [`Value`]s, and leaves shapes to the importer. Where ONNX wants an
//! attribute that the other format works out from its operands, the `probe` tells their types.
//!
//! Imports point down this list: `control`; `assertions` and `training`; `value`; `nodes` and `encode`; `state`; `probe`.

// Each format uses its own share.
#![cfg_attr(
    not(all(feature = "keras", feature = "saved-model", feature = "tfjs", feature = "tflite")),
    allow(dead_code)
)]

mod assertions;
mod control;
mod encode;
mod nodes;
mod probe;
mod state;
mod training;
mod value;

use tensorweft_graph::{Error, Result};

pub use self::encode::Translation;
pub use self::nodes::{Builder, Draft, Value};
pub use self::probe::Sizes;
use self::state::LACKING;
pub use self::value::END;
pub use super::notes::NoteKind;
use crate::diagnose::damaged;

impl Builder {
    pub fn finish(&self, outputs: &[(String, Value)]) -> Result<Translation> {
        self.emit_assertions();
        let mut state = self.0.take();
        for node in std::mem::take(&mut state.unchecked) {
            let refusal = Error::unsupported("an assertion whose condition is made with what is not supported");
            state.missing.note::<()>("node", &node, Err(refusal))?;
        }
        for (name, value) in outputs {
            state.origin.clone_from(name);
            state.admits(&[value.id]);
        }
        if outputs.iter().any(|(_, value)| value.id == LACKING) {
            for (node, what) in std::mem::take(&mut state.withheld) {
                state.missing.note::<()>("node", &node, Err(Error::unsupported(what)))?;
            }
        }
        let help = "save the model without them; docs/from-tensorflow.md lists the ops and layers that are supported";
        std::mem::take(&mut state.missing).into_result().map_err(|error| error.with_help(help))?;
        if outputs.is_empty() || outputs.iter().any(|(_, value)| value.id <= LACKING) {
            return Err(damaged("it defines no outputs, or not all of them"));
        }
        Ok(Translation::new(state, outputs.iter().map(|(name, value)| (name.clone(), value.id)).collect()))
    }
}
