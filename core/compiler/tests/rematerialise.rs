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
    expect![[r#"
        b3 over [4, 4] = it where it = matmul(b0, b1)
        b4 over [16] = gelu(b3)
        b5 over [4, 4] = it where it = matmul(b4, b1)
        b6 over [4, 64] = it where it = matmul(b5, b2)
        b7 over [4, 4] = it where it = matmul(b6, b2[1, 64])
        b8 over [4, 4] = it where it = matmul(b7, b1)
        b11 over [16] = gelu(b3)
        b10 over [4, 4] = mul(it, b3) where it = matmul(b11, b8)
    "#]]
    .assert_eq(&plan.to_string());
    Ok(())
}

#[test]
fn a_small_plan_stays_as_it_is() -> Result<()> {
    let mut plan = step()?;
    rematerialise(&mut plan, 1 << 20);
    assert_eq!(plan.to_string(), step()?.to_string());
    Ok(())
}
