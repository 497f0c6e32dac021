//! What each pass makes of a small graph. That values are kept is tested in the workspace's `tests` crate.
//! `UPDATE_EXPECT=1 cargo test` rewrites the snapshots.

use expect_test::expect;
use tensorweft_compiler::{passes, plan_for};
use tensorweft_graph::MapOp::{Add, Div, Erf, Floor, Less, Max, Mul, Pow, Select, Sigmoid, Sqrt, Sub};
use tensorweft_graph::{Array, DType, Dim, Graph, NormKind, ReduceOp, Result, TensorType, Value, Window};

/// Dims from text such as `"batch 3 8"`.
fn shape(text: &str) -> Vec<Dim> {
    text.split_whitespace().map(|dim| dim.parse::<i64>().map_or_else(|_| Dim::symbol(dim), Dim::from)).collect()
}

fn input(graph: &mut Graph, dims: &str) -> Value {
    graph.input(TensorType::new(DType::F32, shape(dims)))
}

/// The constant 1, 2, 3, ….
fn counting(graph: &mut Graph, shape: &[usize]) -> Value {
    graph.constant(Array::from_vec((1..=shape.iter().product()).map(|n: usize| n as f32).collect(), shape).unwrap())
}

fn graph_of(build: impl FnOnce(&mut Graph) -> Result<Value>) -> Graph {
    let mut graph = Graph::new();
    graph.outputs = vec![build(&mut graph).unwrap()];
    graph
}

fn optimised(graph: Graph) -> Graph {
    passes::simplify(graph).and_then(passes::raise).and_then(passes::fold_affine).and_then(passes::simplify).unwrap()
}

fn plan(graph: Graph, max_buffers: usize) -> String {
    plan_for(&optimised(graph), max_buffers, true).to_string()
}

#[test]
fn constants_fold_and_a_roundabout_transpose_becomes_one() {
    let graph = graph_of(|g| {
        let (x, c) = (input(g, "b 2 3 4"), counting(g, &[3]));
        let x = g.reshape(x, &[Dim::symbol("b") * 2, 3.into(), 4.into()]).and_then(|x| g.transpose(x))?;
        let (x, squares) = (g.reshape(x, &shape("b 2 4 3"))?, g.map_scalar(Pow, c, 2)?);
        g.map(Add, &[x, squares])
    });
    expect![[r#"
        %0: f32[b, 2, 3, 4] = input 0
        %1: f32[b, 2, 4, 3] = permute [0, 1, 3, 2] %0
        %2: f32[3] = constant [1.0, 4.0, 9.0]
        %3: f32[1, 1, 1, 3] = reshape %2
        %4: f32[b, 2, 4, 3] = broadcast %3
        %5: f32[b, 2, 4, 3] = add %1 %4
        return %5
    "#]]
    .assert_eq(&optimised(graph).to_string());
}

#[test]
fn batch_norm_folds_into_the_filter() {
    let graph = graph_of(|g| {
        let (x, w, per_channel) = (input(g, "b 2 4 4"), counting(g, &[2, 2, 1, 1]), counting(g, &[2, 1, 1]));
        let y = g.conv_channels_first(x, w, Window::new(&[1, 1]), 1)?;
        [Add, Mul, Sub].into_iter().try_fold(y, |y, op| g.map(op, &[y, per_channel]))
    });
    expect![[r#"
        %0: f32[b, 2, 4, 4] = input 0
        %1: f32[b, 4, 4, 2] = permute [0, 2, 3, 1] %0
        %2: f32[2, 2, 1, 1] = constant [1.0, 2.0, 6.0, 8.0]
        %3: f32[2, 1, 1, 2] = permute [0, 2, 3, 1] %2
        %4: f32[b, 4, 4, 2] = conv 1x1 groups=1 %1 %3
        %5: f32[2] = constant [0.0, 2.0]
        %6: f32[1, 1, 1, 2] = reshape %5
        %7: f32[b, 4, 4, 2] = broadcast %6
        %8: f32[b, 4, 4, 2] = add %4 %7
        %9: f32[b, 2, 4, 4] = permute [0, 3, 1, 2] %8
        return %9
    "#]]
    .assert_eq(&optimised(graph).to_string());
}

#[test]
fn a_batch_norm_that_divides_folds_unless_its_quotient_shows() {
    let divides = |end: fn(&mut Graph, Value) -> Result<Value>| {
        let graph = graph_of(|g| {
            let (x, w, mean) = (input(g, "b 2 4 4"), counting(g, &[2, 2, 1, 1]), counting(g, &[2, 1, 1]));
            let y = g.conv_channels_first(x, w, Window::new(&[1, 1]), 1)?;
            let y = [Sub, Div].into_iter().try_fold(y, |y, op| g.map(op, &[y, mean]))?;
            let (is_negative, leak) = (g.map_scalar(Less, y, 0)?, g.map_scalar(Mul, y, 0.1)?);
            let y = g.map(Select, &[is_negative, leak, y])?;
            end(g, y)
        });
        optimised(graph).to_string().contains("= div")
    };
    assert!(!divides(|g, y| g.matmul(y, y)));
    assert!(divides(|_, y| Ok(y)));
    assert!(divides(|g, y| g.map(Floor, &[y]).and_then(|y| g.matmul(y, y))));
}

#[test]
fn layer_norm_and_gelu_are_raised() {
    let graph = graph_of(|g| {
        let x = input(g, "b 8");
        let d = g.reduce(ReduceOp::Mean, x, &[1]).and_then(|mean| g.map(Sub, &[x, mean]))?;
        let variance = g.map_scalar(Pow, d, 2).and_then(|squares| g.reduce(ReduceOp::Mean, squares, &[1]))?;
        let deviation = g.map_scalar(Add, variance, 0.25).and_then(|sum| g.map(Sqrt, &[sum]))?;
        let y = g.map(Div, &[d, deviation])?;
        let curve = g.map_scalar(Div, y, 2f32.sqrt()).and_then(|inner| g.map(Erf, &[inner]))?;
        let whole = g.map_scalar(Add, curve, 1).and_then(|gate| g.map(Mul, &[y, gate]))?;
        g.map_scalar(Mul, whole, 0.5)
    });
    expect![[r#"
        %0: f32[b, 8] = input 0
        %1: f32[b, 8] = norm Layer epsilon=0.25 %0
        %2: f32[b, 8] = gelu %1
        return %2
    "#]]
    .assert_eq(&optimised(graph).to_string());
}

#[test]
fn attention_is_one_kernel_that_reads_and_writes_heads_in_place() {
    let graph = graph_of(|g| {
        let [q, k, v] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
            let x = input(g, "b t 8");
            g.reshape(x, &shape("b t 2 4")).and_then(|x| g.permute(x, &order)).unwrap()
        });
        let mask = input(g, "b 1 1 t");
        let scores = g.matmul(q, k).and_then(|scores| g.map_scalar(Div, scores, 2))?;
        let weights = g.map(Add, &[scores, mask]).and_then(|scores| g.softmax(scores, 3))?;
        let mixed = g.matmul(weights, v).and_then(|x| g.permute(x, &[0, 2, 1, 3]))?;
        g.reshape(mixed, &shape("b t 8"))
    });
    expect![[r#"
        b5[8*t, 4, 8, 1] over [b, 2, t, 4] = it where it = attention(b0[8*t, 4, 8, 1], b1[8*t, 4, 8, 1], b2[8*t, 4, 8, 1], b3[t, 0, 0, 1])
    "#]].assert_eq(&plan(graph, 8));
}

#[test]
fn a_conv_region_stays_channels_last_and_takes_its_maps() {
    let graph = graph_of(|g| {
        let (x, w) = (input(g, "b 2 4 4"), counting(g, &[2, 2, 1, 1]));
        let first = g.conv_channels_first(x, w, Window::new(&[1, 1]), 1).and_then(|y| g.map_scalar(Max, y, 0))?;
        let second = g.conv_channels_first(first, w, Window::new(&[1, 1]), 1)?;
        let gated = g.map(Sigmoid, &[second]).and_then(|gate| g.map(Mul, &[second, gate]))?;
        let sum = g.map(Add, &[gated, first])?;
        g.reduce(ReduceOp::Mean, sum, &[2, 3])
    });
    expect![[r#"
        b2 over [b, 16, 2] = b0[32, 1, 16]
        b4 over [16*b, 2] = max(it, 0.0) where it = conv(b2, b1)
        b5 over [16*b, 2] = it where it = conv(b4, b1)
        b9 over [2*b] = it where it = reduce(add(mul(b5[32, 1, 2], sigmoid(b5[32, 1, 2])), b4[32, 1, 2]))
    "#]]
    .assert_eq(&plan(graph, 8));
}

#[test]
fn a_norm_takes_a_gather_before_it_and_maps_after_it() {
    let graph = graph_of(|g| {
        let ids = g.input(TensorType::new(DType::I64, shape("b t")));
        let (table, gain) = (counting(g, &[10, 4]), counting(g, &[4]));
        let normal = g.take(table, ids, 0).and_then(|x| g.norm(NormKind::Layer, x, 2, 1e-5))?;
        g.map(Mul, &[normal, gain])
    });
    expect![[r#"
        b5 over [b*t, 4] = mul(it, b2[0, 1]) where it = norm(gather(b1[0, 1], b0[1, 0]))
    "#]]
    .assert_eq(&plan(graph, 8));
}

#[test]
fn producers_write_straight_into_a_concatenation() {
    let graph = graph_of(|g| {
        let (x, w) = (input(g, "b 3"), counting(g, &[3, 5]));
        let parts = [g.matmul(x, w)?, g.map(Sigmoid, &[x])?];
        g.concat(&parts, 1)
    });
    expect![[r#"
        b4[8, 1] over [b, 5] = it where it = matmul(b0, b1)
        b4[8, 1]+5 over [b, 3] = sigmoid(b0)
    "#]]
    .assert_eq(&plan(graph, 8));
}

#[test]
fn fusion_stops_at_the_binding_limit() {
    let graph = graph_of(|g| {
        let inputs: Vec<Value> = (0..7).map(|_| input(g, "n")).collect();
        inputs[1..].iter().try_fold(inputs[0], |sum, &x| g.map(Add, &[sum, x]))
    });
    expect![[r#"
        b9 over [n] = add(add(add(b0, b1), b2), b3)
        b12 over [n] = add(add(add(b9, b4), b5), b6)
    "#]]
    .assert_eq(&plan(graph, 5));
}

#[test]
fn half_weights_are_widened_under_their_views() {
    for dtype in [DType::F16, DType::BF16] {
        let graph = graph_of(|graph| {
            let weights = Array::from_scalars(dtype, &[300, 250], (0..75_000).map(|at: i32| (at % 97).into()))?;
            let weights = graph.constant(weights);
            graph.transpose(weights).and_then(|weights| graph.cast(weights, DType::F32))
        });
        let folded = passes::simplify(graph).unwrap();
        assert!(!folded.to_string().contains("cast"));
        let values = tensorweft_graph::reference::evaluate(&folded, &[]).unwrap()[0].to_vec::<f32>().unwrap();
        assert_eq!([values[1], values[300]], [(250 % 97) as f32, 1.0]);
    }
}

#[test]
fn qkv_matmuls_of_the_same_rows_become_one() {
    let mut graph = Graph::new();
    let x = input(&mut graph, "t 3");
    for columns in [2, 3, 4] {
        let (weights, bias) = (counting(&mut graph, &[3, columns]), counting(&mut graph, &[columns]));
        let y = graph.matmul(x, weights).unwrap();
        let y = if columns == 3 { y } else { graph.map(Add, &[y, bias]).unwrap() };
        graph.outputs.push(y);
    }
    let merged = passes::simplify(graph).and_then(passes::fuse_qkv).and_then(passes::simplify).unwrap();
    expect![[r#"
        %0: f32[t, 3] = input 0
        %1: f32[3, 9] = constant 27 values
        %2: f32[t, 9] = matmul %0 %1
        %3: f32[9] = constant 9 values
        %4: f32[1, 9] = reshape %3
        %5: f32[t, 9] = broadcast %4
        %6: f32[t, 9] = add %2 %5
        %7: f32[t, 2] = slice axis=1 start=0 step=1 %6
        %8: f32[t, 3] = slice axis=1 start=2 step=1 %6
        %9: f32[t, 4] = slice axis=1 start=5 step=1 %6
        return %7 %8 %9
    "#]]
    .assert_eq(&merged.to_string());
}

#[test]
fn tied_weights_are_joined_once_and_a_wide_result_is_not_made() {
    let weights_and_matmuls = |columns: usize| {
        let mut graph = Graph::new();
        let weights = [0, 1, 2].map(|extra| counting(&mut graph, &[64, columns + extra]));
        for _ in 0..5 {
            let x = input(&mut graph, "t 64");
            let matmuls = weights.map(|weights| graph.matmul(x, weights).unwrap());
            graph.outputs.extend(matmuls);
        }
        let merged = passes::fuse_qkv(graph).and_then(passes::simplify).unwrap().to_string();
        ["constant", "matmul"].map(|op| merged.matches(op).count())
    };
    assert_eq!([weights_and_matmuls(64), weights_and_matmuls(100)], [[1, 5], [3, 15]]);
}

#[test]
fn a_large_filter_is_left_as_it_is_and_its_results_are_scaled() {
    let graph = graph_of(|g| {
        let (x, w, per_channel) = (input(g, "b 300 4 4"), counting(g, &[256, 300, 1, 1]), counting(g, &[256, 1, 1]));
        let y = g.conv_channels_first(x, w, Window::new(&[1, 1]), 1)?;
        [Add, Mul, Sub].into_iter().try_fold(y, |y, op| g.map(op, &[y, per_channel]))
    });
    expect![[r#"
        b2 over [b, 16, 300] = b0[4800, 1, 16]
        b8[4096, 1, 16] over [b, 16, 256] = add(mul(it, b4[0, 0, 1]), b6[0, 0, 1]) where it = conv(b2, b1)
    "#]]
    .assert_eq(&plan(graph, 8));
}
