//! Maps that are computed again rather than kept. `UPDATE_EXPECT=1` rewrites the snapshot.

use expect_test::expect;
use tensorweft_compiler::{Plan, plan_for, rematerialise};
use tensorweft_graph::MapOp::{Gelu, Mul};
use tensorweft_graph::{DType, Graph, Result, TensorType, dims};

/// An activation that is read before a wide middle and after it, where its input is read too.
fn step() -> Result<Plan> {
    let mut graph = Graph::new();
    let [x, square, wide] =
        [[4, 4], [4, 4], [4, 64]].map(|shape| graph.input(TensorType::new(DType::F32, dims(&shape))));
    let before = graph.matmul(x, square)?;
    let after = graph.map(Gelu, &[before])?;
    let middle = graph.matmul(after, square).and_then(|y| graph.matmul(y, wide))?;
    let back = graph.transpose(wide).and_then(|wide| graph.matmul(middle, wide))?;
    let slope = graph.matmul(back, square).and_then(|back| graph.matmul(after, back))?;
    graph.outputs = vec![graph.map(Mul, &[slope, before])?];
    Ok(plan_for(&graph, 8, true))
}

#[test]
fn an_activation_is_computed_again_after_the_peak() -> Result<()> {
    let mut plan = step()?;
    rematerialise(&mut plan, 0);
    expect![[r#""#]].assert_eq(&plan.to_string());
    Ok(())
}

#[test]
fn a_small_plan_stays_as_it_is() -> Result<()> {
    let mut plan = step()?;
    rematerialise(&mut plan, 1 << 20);
    assert_eq!(plan.to_string(), step()?.to_string());
    Ok(())
}
