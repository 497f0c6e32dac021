//! What the passes for a language model's layer make of small graphs. `UPDATE_EXPECT=1` rewrites the snapshots.

use expect_test::expect;
use tensorweft_compiler::{passes, plan_for};
use tensorweft_graph::MapOp::{Add, Mul, Neg};
use tensorweft_graph::{Array, Composite, DType, Dim, Graph, Op, Result, TensorType, Value, WeightFormat, dims};

/// These sizes, with a symbol in place of each zero.
fn shape(sizes: &[usize]) -> Vec<Dim> {
    sizes.iter().map(|&size| if size == 0 { Dim::symbol("t") } else { size.into() }).collect()
}

fn input(graph: &mut Graph, sizes: &[usize]) -> Value {
    graph.input(TensorType::new(DType::F32, shape(sizes)))
}

fn plan_after(pass: fn(Graph) -> Result<Graph>, graph: Graph) -> Result<String> {
    Ok(plan_for(&passes::simplify(pass(passes::simplify(graph)?)?)?, 8, true).to_string())
}

#[test]
fn repeated_heads_are_read_where_they_lie() -> Result<()> {
    let mut graph = Graph::new();
    let q = input(&mut graph, &[1, 6, 1, 8]);
    let [k, v] = [(); 2].map(|()| input(&mut graph, &[1, 2, 1, 0, 8]));
    let k = graph.broadcast(k, &shape(&[1, 2, 3, 0, 8]))?;
    let k = graph.reshape(k, &shape(&[6, 0, 8]))?;
    let k = graph.transpose(k)?;
    let k = graph.reshape(k, &shape(&[1, 6, 8, 0]))?;
    let k = graph.transpose(k)?;
    let v = graph.broadcast(v, &shape(&[1, 2, 3, 0, 8]))?;
    let v = graph.reshape(v, &shape(&[1, 6, 0, 8]))?;
    graph.outputs = vec![graph.attention([q, k, v], None, 1.0, false)?];
    expect![[r#"
        b3 over [6, 8] = it where it = attention(b0, b1[8*t, 0, 8, 1], b2[8*t, 0, 8, 1])
    "#]]
    .assert_eq(&plan_after(passes::group_queries, graph)?);
    Ok(())
}

#[test]
fn rotary_embedding_fuses_with_the_kv_cache_update() -> Result<()> {
    let mut graph = Graph::new();
    let x = input(&mut graph, &[2, 0, 8]);
    let [cos, sin] = [(); 2].map(|()| input(&mut graph, &[0, 8]));
    let kv_cache = input(&mut graph, &[2, 99, 8]);
    let first = graph.slice(x, 2, Dim::ZERO, 1, 4.into())?;
    let second = graph.slice(x, 2, 4.into(), 1, 4.into())?;
    let second = graph.map(Neg, &[second])?;
    let swapped = graph.concat(&[second, first], 2)?;
    let terms = [graph.map(Mul, &[x, cos])?, graph.map(Mul, &[swapped, sin])?];
    let rotated = graph.map(Add, &terms)?;
    let updated = graph.push(Op::Update { axis: 1, start: 7.into() }, &[kv_cache, rotated])?;
    graph.outputs = vec![graph.slice(updated, 0, Dim::ZERO, 1, Dim::ZERO)?];
    expect![[r#"
        b3[792, 8, 4, 1]+56 over [2, t, 2, 4] = add(mul(b0, b1[0, 8, 4, 1]), mul(mul(b0[8*t, 8, -4, 1]+4, b4[0, 0, 1, 0]), b2[0, 8, 4, 1]))
    "#]].assert_eq(&plan_after(passes::fuse_rotary, graph)?);
    Ok(())
}

#[test]
fn quantised_matmuls_of_one_format_are_fused() -> Result<()> {
    let mut graph = Graph::new();
    let x = input(&mut graph, &[0, 16]);
    for (columns, block) in [(3, 8), (5, 8), (4, 16)] {
        let quants = graph.constant(Array::from_vec((0..8 * columns as u8).collect(), &[8, columns])?);
        let blocks = [16 / block, columns];
        let scales = graph.constant(Array::from_vec((0..16 / block * columns).map(|at| at as f32).collect(), &blocks)?);
        let zeros = graph.full(DType::F32, 8, &dims(&blocks))?;
        let composite = Composite::MatMul.quantised(WeightFormat::Uint4 { block });
        let matmul = graph.push(Op::Composite(composite), &[x, quants, zeros, scales])?;
        graph.outputs.push(matmul);
    }
    expect![[r#"
        b4 over [t, 8] = it where it = quantised_matmul(b0, b1, b3[0, 0], b2)
        b8 over [t, 4] = it where it = quantised_matmul(b0, b5, b7[0, 0], b6)
        b9 over [t, 3] = b4[8, 1]
        b10 over [t, 5] = b4[8, 1]+3
    "#]]
    .assert_eq(&plan_after(passes::fuse_qkv, graph)?);
    Ok(())
}
