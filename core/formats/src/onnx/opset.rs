//! The operator sets that a model or a function imports.

use tensorweft_graph::{Error, Result};

use super::wire::Message;

pub const NEWEST_OPSET: i64 = 28;

const OPSET_DOMAIN: u64 = 1;
pub const OPSET_VERSION: u64 = 2;

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub fn standard_opset(imports: &[Message]) -> Result<Option<i64>> {
    let mut version = None;
    for opset in imports {
        if is_standard(&opset.text(OPSET_DOMAIN)?) {
            version = version.max(opset.int(OPSET_VERSION)?);
        }
    }
    match version {
        Some(version) if !(1..=NEWEST_OPSET).contains(&version) => {
            Err(Error::unsupported(format!("opset {version} is not supported"))
                .with_help(format!("export the model for an opset from 7 to {NEWEST_OPSET}")))
        }
        _ => Ok(version),
    }
}
