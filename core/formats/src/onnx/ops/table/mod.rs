//! The table of ops. To add one, write its function in the file of its family and give it a row.
//!
//! A browser fetches the code of all but the `common` ops on demand. `web/bindgen/src/split.rs` lists their modules.

/// An op that a function over a `Composer` writes as several nodes.
macro_rules! composed {
    ($compose:path) => {
        Composed(|slots, node| Composer::expand(slots, node, $compose))
    };
}

mod common;
mod microsoft;
mod ml;
mod rare;

use super::operator::Operator;
use crate::onnx::node::Import;

const fn op(name: &'static str, attributes: &'static str, import: Import) -> Operator {
    Operator { name, attributes, import }
}

pub const DOMAINS: [(&str, &[Operator]); 5] = [
    ("ai.onnx", common::OPS),
    ("ai.onnx", rare::OPS),
    ("ai.onnx.ml", ml::OPS),
    ("ai.onnx.preview", rare::PREVIEW),
    ("com.microsoft", microsoft::OPS),
];

pub fn is_common(op_type: &str) -> bool {
    common::OPS.iter().any(|op| op.name == op_type)
}
