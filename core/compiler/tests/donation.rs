//! Outputs that take the place of inputs. `UPDATE_EXPECT=1` rewrites the snapshots.

use expect_test::expect;
use tensorweft_compiler::{Donation, donate, plan_for};
use tensorweft_graph::MapOp::{Add, Mul, Sub};
use tensorweft_graph::{DType, Graph, Result, TensorType, Value, dims};

fn matrices<const N: usize>(graph: &mut Graph) -> [Value; N] {
    [(); N].map(|()| graph.input(TensorType::new(DType::F32, dims(&[4, 4]))))
}

/// Each output replaces the input at its own position.
fn donated(graph: &Graph) -> String {
    let mut plan = plan_for(graph, 8, true);
    donate(&mut plan, &Vec::from_iter((0..graph.outputs.len()).map(|at| Donation { input: at, output: at })));
    assert!(plan.outputs.is_empty());
    plan.to_string()
}

#[test]
fn maps_store_over_their_inputs() -> Result<()> {
    let mut graph = Graph::new();
    let [weight, velocity, gradient] = matrices(&mut graph);
    let velocity = graph.map(Add, &[velocity, gradient])?;
    graph.outputs = vec![graph.map(Sub, &[weight, velocity])?, velocity];
    expect![[r#"
        b1 over [16] = add(b1, b2)
        b0 over [16] = sub(b0, b1)
    "#]]
    .assert_eq(&donated(&graph));
    Ok(())
}

#[test]
fn an_input_that_is_read_later_or_elsewhere_is_replaced_by_a_copy() -> Result<()> {
    let mut graph = Graph::new();
    let [a, b, c] = matrices(&mut graph);
    let transposed = graph.transpose(b)?;
    graph.outputs = vec![graph.map(Mul, &[a, a])?, graph.map(Add, &[b, transposed])?, graph.matmul(a, c)?];
    expect![[r#"
        b3 over [16] = mul(b0, b0)
        b4 over [4, 4] = add(b1, b1[1, 4])
        b1 over [16] = b4
        b5 over [4, 4] = it where it = matmul(b0, b2)
        b0 over [16] = b3
        b2 over [16] = b5
    "#]]
    .assert_eq(&donated(&graph));
    Ok(())
}
