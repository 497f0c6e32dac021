//! A scan loop as ONNX's `Loop`.

use tensorweft_graph::{DType, LoopInput, Result, ScanLoop, TensorType};

use super::nodes::{Nodes, int};
use super::{GRAPH_NAME, port, with_standard_ops, write_graph};
use crate::onnx::resolve::field::{GRAPH_INPUTS, GRAPH_OUTPUTS};

/// Returns the names of its results.
pub fn write(out: &mut Nodes, scan: &ScanLoop, operands: &[String]) -> Result<Vec<String>> {
    let body = with_standard_ops(scan.body.clone())?;
    let carried_count = scan.carried_count();
    let trip_count = out.sizes(std::slice::from_ref(&scan.trip_count))?;
    let trip_count = out.add("Squeeze", &[&trip_count], Vec::new());
    let mut entries = operands.to_vec();
    for (entry, role) in entries.iter_mut().zip(&scan.inputs) {
        if scan.reverse && *role == LoopInput::Scanned {
            *entry = reversed(out, entry);
        }
    }

    let outer = out.open_scope();
    let iteration = out.fresh("iteration");
    let condition = out.fresh("condition");
    let flag = TensorType::new(DType::Bool, Vec::new());
    let mut inputs = vec![port(&iteration, &TensorType::new(DType::I64, Vec::new())), port(&condition, &flag)];
    for ((entry, role), &input) in entries.iter_mut().zip(&scan.inputs).zip(body.inputs()) {
        match role {
            LoopInput::Carried => {
                *entry = out.fresh("carried");
                inputs.push(port(entry, body.ty(input)));
            }
            LoopInput::Scanned => *entry = out.add("Gather", &[entry, &iteration], vec![int("axis", 0)]),
            LoopInput::Captured => {}
        }
    }
    let values = [vec![condition], write_graph(out, &body, &entries)?].concat();
    // A body's outputs must be its own values, and differ from each other.
    let results: Vec<String> = values.iter().map(|value| out.add("Identity", &[value], Vec::new())).collect();
    let types = [&flag].into_iter().chain(body.outputs.iter().map(|&output| body.ty(output)));
    let outputs: Vec<_> = results.iter().zip(types).map(|(name, ty)| port(name, ty)).collect();
    let (nodes, captured) = out.close_scope(outer, &results);
    let graph = nodes.bytes(GRAPH_NAME, &iteration).each(GRAPH_INPUTS, inputs).each(GRAPH_OUTPUTS, outputs);

    let given = [&[trip_count, String::new()], &operands[..carried_count]].concat();
    let mut results = out.add_loop(given, graph, captured, body.outputs.len());
    if scan.reverse {
        for stack in &mut results[carried_count..] {
            *stack = reversed(out, stack);
        }
    }
    Ok(results)
}

fn reversed(out: &mut Nodes, x: &str) -> String {
    let [start, end, axis, step] = [-1, i64::MIN, 0, -1].map(|number| out.numbers(&[number]));
    out.add("Slice", &[x, &start, &end, &axis, &step], Vec::new())
}
