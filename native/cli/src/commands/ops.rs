//! `weft ops`.

use serde_json::{Value, json};
use tensorweft::{OnnxOp, Result, onnx_ops};

use crate::console::{print, print_json, table};

pub fn execute(json: bool) -> Result<()> {
    if json {
        let document = |op: OnnxOp| json!({"domain": op.domain, "name": op.name, "attributes": op.attributes});
        return print_json(&json!({"ops": onnx_ops().map(document).collect::<Value>()}));
    }
    print(&table(onnx_ops().map(|op| [op.domain.into(), op.name.into(), op.attributes.join(" ")]), &[]))
}
