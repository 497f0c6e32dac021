//! The ONNX ops that a model may use.

use tensorweft_formats::onnx::operators;

/// An op that the importer knows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OnnxOp {
    /// Such as `ai.onnx` or `com.microsoft`.
    pub domain: &'static str,
    /// Its `op_type`.
    pub name: &'static str,
    /// Those that it takes. One that is a choice of words has them after it, as in `mode=edge|wrap`.
    pub attributes: Vec<&'static str>,
}

/// Every ONNX op that a model may use.
pub fn onnx_ops() -> impl Iterator<Item = OnnxOp> {
    let mut all = Vec::from_iter(operators());
    all.sort_by_key(|(domain, op)| (*domain, op.name));
    all.into_iter().map(|(domain, op)| {
        // An empty word stands for the default, and is not shown.
        let attributes = op.attributes.split_whitespace().map(|entry| entry.trim_end_matches('|')).collect();
        OnnxOp { domain, name: op.name, attributes }
    })
}
