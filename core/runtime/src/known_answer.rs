//! One small kernel that tells a working device from one that merely opens.

use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Error, ErrorKind, Graph, MapOp, ReduceOp, Result};

use crate::{DeviceHandle, Program};

const ROWS: usize = 3;
/// Long enough that the threads of a row must exchange their sums, and ragged for every size of reduction group.
const COLUMNS: usize = 777;

/// Sums the squares of small whole numbers, which is exact in any order.
pub async fn check_known_answer(device: &DeviceHandle) -> Result<()> {
    let values: Vec<f32> = (0..ROWS * COLUMNS).map(|at| (at * at % 101) as f32 - 50.0).collect();
    let expected: Vec<f32> = values.chunks(COLUMNS).map(|row| row.iter().map(|x| x * x).sum()).collect();
    let values = Array::from_vec(values, &[ROWS, COLUMNS])?;
    // Not `Tensor` code, which a page that runs only models never fetches.
    let mut graph = Graph::new();
    let x = graph.input(values.ty());
    let squares = graph.map(MapOp::Mul, &[x, x])?;
    graph.outputs = vec![graph.reduce(ReduceOp::Sum, squares, &[1])?];
    let sums = Program::compile_in_steps(graph, device, true).await?.run(vec![Data::Host(values)]).await?;
    let found = sums[0].read().await?.to_vec::<f32>()?;
    if found == expected {
        return Ok(());
    }
    let help = "update the driver; `weft selftest` shows which kernels go wrong";
    Err(Error::new(ErrorKind::DeviceUnavailable, format!("it gave {found:?} instead of {expected:?}")).with_help(help))
}
