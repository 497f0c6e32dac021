//! The one op that is not ONNX's: it ends a run with its message unless its input is true.

use std::sync::Arc;

use tensorweft_graph::{Error, HostOp, Result};

use super::operand;
use crate::onnx::attributes::Attributes;

pub const DOMAIN: &str = "tensorweft";
pub const OP: &str = "Assert";

pub fn assert(attributes: &Attributes) -> Result<HostOp> {
    let message = attributes.required::<&str>("message")?.to_owned();
    Ok(Arc::new(move |inputs| {
        let condition = operand(inputs, 0)?;
        if condition.scalars().all(|truth| truth.is_true()) {
            return Ok(vec![condition.clone()]);
        }
        Err(Error::invalid(format!("assertion failed: {message}")).with_help("give inputs that the model accepts"))
    }))
}
