//! GraphDefs, as frozen graphs, SavedModels and TF.js graph models hold them.
//!
//! Only the nodes that the outputs need are translated (`lower`). Calls are inlined, and both generations of control
//! flow become branches and loops: the functional ops directly, and Switch and Merge through `flow`.

mod assertions;
mod effects;
mod flow;
#[cfg(any(feature = "keras", feature = "tfjs"))]
pub mod json;
mod lower;
pub mod model;
pub mod ports;
pub mod proto;

use tensorweft_graph::{Bytes, Result};

pub use self::lower::Variable;
use super::Translation;
use crate::load_options::LoadOptions;
use crate::onnx::wire::Message;

/// A frozen graph.
pub fn translate(bytes: &Bytes, options: &LoadOptions) -> Result<Translation> {
    let (graph, library) = proto::graph(&Message::parse(bytes)?)?;
    ports::Ports::default().complete(&graph, options)?.translate(&graph, &library, &|_| Ok(None))
}
