//! Exports the seeded cases into a folder, each with its inputs and the reference's outputs, for ONNX Runtime to run.

use std::path::PathBuf;

use tensorweft_formats::{onnx, tensors};
use tensorweft_graph::{DType, Graph, Result, reference};
use tensorweft_tests::FAMILIES;

/// These are of ops that no tensor records, or hold what ONNX leaves undefined: NaN, overflow, indices out of range.
const LEFT_OUT: &[&str] = &[
    "edge_values",
    "casts",
    "gather",
    "scatter",
    "masked_garbage",
    "storage_types",
    "integer_products",
    "integer_depthwise",
    "long_reduce",
    "cache_updates",
    "sample",
];

/// ONNX Runtime lacks many ops for other dtypes, and treats empty tensors its own way.
fn is_plain(graph: &Graph) -> bool {
    graph.nodes().all(|(_, node)| {
        matches!(node.ty.dtype, DType::F32 | DType::I64 | DType::Bool) && node.ty.count().known() > Some(0)
    })
}

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).expect("give a folder"));
    for family in FAMILIES.iter().filter(|family| !LEFT_OUT.contains(&family.name)) {
        for (number, case) in family.cases().enumerate().filter(|(_, case)| is_plain(&case.graph)) {
            let [inputs, outputs] = [("x", case.inputs.len()), ("y", case.graph.outputs.len())]
                .map(|(name, count)| (0..count).map(|at| format!("{name}{at}")).collect::<Vec<_>>());
            let path = folder.join(format!("{}_{number}.onnx", family.name));
            match onnx::export(&case.graph, &inputs, &[], &outputs) {
                Ok(file) => std::fs::write(&path, file).expect("the folder is writable"),
                Err(error) => {
                    println!("{}", error.message());
                    continue;
                }
            }
            let arrays = case.inputs.iter().cloned().chain(reference::evaluate(&case.graph, &case.inputs)?);
            tensors::write(
                &path.with_extension("npz"),
                &inputs.into_iter().chain(outputs).zip(arrays).collect::<Vec<_>>(),
            )?;
        }
    }
    Ok(())
}
