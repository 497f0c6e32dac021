//! Every gradient rule, and the gradient of each, against central differences in f64 on the reference evaluator.

use fastrand::Rng;
use tensorweft_graph::MapOp::*;
use tensorweft_graph::reference::evaluate;
use tensorweft_graph::{
    Activation, Array, BandMask, Cell, Composite, DType, Direction, Graph, LoopInput, MapOp, NormKind, Op, PoolOp,
    Real, Recurrence, ReduceOp, Result, ScanLoop, Value, Window, dims,
};

const STEP: f64 = 1e-6;

fn random(rng: &mut Rng, shape: &[usize]) -> Array {
    Array::from_vec((0..shape.iter().product()).map(|_| rng.f64() * 2.0 - 1.0).collect(), shape).unwrap()
}

/// `Σ values · fixed random numbers`.
fn weighed(graph: &mut Graph, values: &[Value], rng: &mut Rng) -> Result<Value> {
    let mut total = graph.scalar(DType::F64, 0);
    for &value in values {
        let shape = graph.ty(value).known_shape().unwrap();
        let weights = graph.constant(random(rng, &shape));
        let terms = graph.map(Mul, &[value, weights])?;
        let sum = graph
            .reduce(ReduceOp::Sum, terms, &(0..shape.len()).collect::<Vec<_>>())
            .and_then(|sum| graph.reshape(sum, &[]))?;
        total = graph.map(Add, &[total, sum])?;
    }
    Ok(total)
}

fn run(graph: &Graph, outputs: &[Value], inputs: &[Array]) -> Vec<Vec<f64>> {
    let mut graph = graph.clone();
    graph.outputs = outputs.to_vec();
    evaluate(&graph, inputs).unwrap().iter().map(|array| array.to_vec().unwrap()).collect()
}

#[track_caller]
fn check(shapes: &[&[usize]], build: impl FnOnce(&mut Graph, &[Value]) -> Result<Value>) {
    let (mut graph, mut rng) = (Graph::new(), Rng::with_seed(7));
    let arrays: Vec<Array> = shapes.iter().map(|shape| random(&mut rng, shape)).collect();
    let inputs: Vec<Value> = arrays.iter().map(|array| graph.input(array.ty())).collect();
    // The sine makes the gradient that reaches a linear op depend on the inputs too.
    let y = build(&mut graph, &inputs).unwrap();
    let mut values = vec![graph.map(Sin, &[y]).unwrap()];
    for order in 1..=2 {
        let (total, one) = (weighed(&mut graph, &values, &mut rng).unwrap(), graph.scalar(DType::F64, 1));
        let gradients = graph.gradients(total, one, &inputs).unwrap().into_iter().zip(shapes);
        values = gradients
            .map(|(gradient, shape)| gradient.unwrap_or_else(|| graph.full(DType::F64, 0, &dims(shape)).unwrap()))
            .collect();
        for (input, found) in run(&graph, &values, &arrays).into_iter().enumerate() {
            assert_eq!(graph.shape(values[input]), dims(shapes[input]));
            // Along random directions, each of which takes in every element.
            for direction in [(); 3].map(|()| random(&mut rng, shapes[input]).to_vec::<f64>().unwrap()) {
                let [above, below] = [STEP, -STEP].map(|step| {
                    let mut moved = arrays.clone();
                    moved[input] = Array::from_vec(
                        arrays[input].raw::<f64>().iter().zip(&direction).map(|(x, d)| x + step * d).collect(),
                        shapes[input],
                    )
                    .unwrap();
                    run(&graph, &[total], &moved)[0][0]
                });
                let (found, expected) =
                    (found.iter().zip(&direction).map(|(g, d)| g * d).sum::<f64>(), (above - below) / (2.0 * STEP));
                assert!(
                    (found - expected).abs() <= 1e-6 * expected.abs().max(1.0),
                    "order {order}, input {input}: {found} instead of {expected}, for {}",
                    graph.node(y).op
                );
            }
        }
    }
}

fn indices(graph: &mut Graph, values: &[i64], shape: &[usize]) -> Value {
    graph.constant(Array::from_vec(values.to_vec(), shape).unwrap())
}

fn positive(graph: &mut Graph, x: Value) -> Result<Value> {
    graph.map_scalar(Add, x, 1.5)
}

#[test]
fn maps() {
    for op in [Neg, Abs, Sign, Floor, Ceil, Round, Exp, Sin, Cos, Tanh, Erf, Sigmoid, Gelu, GeluTanh] {
        check(&[&[2, 5]], |graph, x| graph.map_scalar(Mul, x[0], 3).and_then(|x| graph.map(op, &[x])));
    }
    for op in [Sqrt, Log] {
        check(&[&[7]], |graph, x| positive(graph, x[0]).and_then(|x| graph.map(op, &[x])));
    }
    for op in [Add, Sub, Mul, Min, Max] {
        check(&[&[3, 4], &[4]], |graph, x| graph.map(op, x));
    }
    for op in [Div, Rem, Pow] {
        check(&[&[3, 4], &[3, 1]], |graph, x| {
            let operands = [graph.map_scalar(Add, x[0], 3)?, positive(graph, x[1])?];
            graph.map(op, &operands)
        });
    }
    for power in [0, 1, 2, 3] {
        check(&[&[6]], |graph, x| graph.map_scalar(Pow, x[0], power));
    }
    check(&[&[9], &[9]], |graph, x| graph.map(Less, x).and_then(|first| graph.map(Select, &[first, x[1], x[0]])));
}

#[test]
fn views_and_copies() {
    check(&[&[2, 3, 4]], |graph, x| graph.permute(x[0], &[1, 2, 0]).and_then(|x| graph.reshape(x, &dims(&[6, 4]))));
    check(&[&[1, 3, 1]], |graph, x| graph.broadcast(x[0], &dims(&[2, 2, 3, 4])));
    for (start, step, len) in [(1, 1, 4), (0, 3, 3), (7, -2, 3), (2, 5, 1), (3, 1, 0)] {
        check(&[&[2, 8]], |graph, x| graph.slice(x[0], 1, start.into(), step, len.into()));
    }
    check(&[&[2, 3], &[2, 0], &[2, 1]], |graph, x| graph.concat(&[x[0], x[1], x[2], x[0]], 1));
    check(&[&[2, 6], &[2, 2]], |graph, x| graph.push(Op::Update { axis: 1, start: 3.into() }, x));
    check(&[&[2, 5, 3]], |graph, x| {
        let at = indices(graph, &[0, 4, -1, 4, 9, 2], &[2, 3]);
        graph.take(x[0], at, 1)
    });
}

#[test]
fn folds() {
    for op in [ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max] {
        check(&[&[3, 2, 3]], |graph, x| graph.reduce(op, x[0], &[0, 2]));
        if op == ReduceOp::Mean {
            continue;
        }
        check(&[&[5, 2]], |graph, x| graph.scan(op, x[0], 0));
    }
    // A factor is exactly zero where the gradient is taken.
    check(&[&[4]], |graph, x| {
        let at = graph.constant(random(&mut Rng::with_seed(7), &[4]));
        let first = graph.iota_along(at, 0).and_then(|places| graph.map_scalar(Equal, places, 0))?;
        let factors =
            graph.formula(tensorweft_graph::formula::select(first, tensorweft_graph::formula::sub(x[0], at), x[0]))?;
        graph.reduce(ReduceOp::Product, factors, &[0])
    });
}

#[test]
fn scatters() {
    for join in [None, Some(ReduceOp::Sum), Some(ReduceOp::Product), Some(ReduceOp::Min), Some(ReduceOp::Max)] {
        check(&[&[2, 4], &[2, 5]], |graph, x| {
            let at = indices(graph, &[0, 3, -1, 3, 7, 1, 1, 2, -9, 0], &[2, 5]);
            graph.scatter([x[0], at, x[1]], 1, join)
        });
    }
}

#[test]
fn matmuls() {
    let pairs: [[&[usize]; 2]; 6] = [
        [&[3, 4], &[4, 2]],
        [&[2, 3, 4], &[4, 5]],
        [&[2, 3, 4], &[2, 4, 2]],
        [&[3, 4], &[2, 1, 4, 2]],
        [&[4], &[4, 3]],
        [&[2, 4], &[4]],
    ];
    pairs.iter().for_each(|shapes| check(shapes, |graph, x| graph.matmul(x[0], x[1])));
    check(&[&[2, 3, 4], &[5, 4]], |graph, x| graph.transpose(x[1]).and_then(|w| graph.matmul(x[0], w)));
    check(&[&[3, 3]], |graph, x| graph.matmul(x[0], x[0]));
}

/// Strides up to 5 against windows up to 4, so that phases have several taps, one and none.
fn windows() -> impl Iterator<Item = (Window, Vec<usize>)> {
    let mut rng = Rng::with_seed(3);
    (0..36).map(move |number| {
        let rank = [1, 1, 2, 1, 2, 3][number % 6];
        let (mut window, mut space) =
            (Window::new(&(0..rank).map(|_| rng.usize(1..=5 - rank)).collect::<Vec<_>>()), Vec::new());
        for axis in 0..rank {
            (window.strides[axis], window.dilations[axis]) = (rng.usize(1..=6 - rank), rng.usize(1..=2));
            window.pads[axis] = (rng.usize(..=window.size[axis]), rng.usize(..=window.size[axis]));
            space.push(window.span(axis).as_usize().unwrap() + rng.usize(..8 - 2 * rank));
        }
        (window, space)
    })
}

#[test]
fn convs() {
    for ((window, space), [groups, group_channels, filters]) in
        windows().zip([[1, 2, 3], [2, 2, 2], [3, 1, 1], [2, 1, 2], [1, 1, 1]].into_iter().cycle())
    {
        let shapes = [
            [&[2], &space[..], &[groups * group_channels]].concat(),
            [&[groups * filters], &window.size[..], &[group_channels]].concat(),
        ];
        check(&[&shapes[0], &shapes[1]], |graph, x| graph.push(Op::Composite(Composite::Conv { window, groups }), x));
    }
    check(&[&[2, 5, 2], &[2, 3, 3]], |graph, x| {
        graph.push(Op::Composite(Composite::FilterGradient { window: Window::new(&[3]), groups: 1, split_k: 3 }), x)
    });
}

#[test]
fn pools() {
    for ((window, space), op) in
        windows().zip([PoolOp::Max, PoolOp::Sum, PoolOp::Max, PoolOp::Max, PoolOp::Sum].into_iter().cycle())
    {
        check(&[&[&[2], &space[..], &[2]].concat()], |graph, x| {
            // A window that holds only padding gives minus infinity.
            graph
                .push(Op::Composite(Composite::Pool { op, window }), x)
                .and_then(|pooled| graph.map_scalar(Max, pooled, -99))
        });
    }
}

#[test]
fn rows() {
    check(&[&[3, 4, 2]], |graph, x| graph.softmax(x[0], 1));
    for kind in [NormKind::Layer, NormKind::Rms] {
        check(&[&[3, 2, 3]], |graph, x| graph.norm(kind, x[0], 1, 0.01));
    }
    check(&[&[2, 3, 4], &[2, 5, 4], &[1, 5, 2], &[3, 5]], |graph, x| {
        graph.attention([x[0], x[1], x[2]], Some(x[3]), 0.7, false)
    });
    check(&[&[3, 4]], |graph, x| {
        let mask = graph.constant(Array::from_vec(
            vec![0.0, -1e35, 0.0, 0.0, 0.0, f64::NEG_INFINITY, -1e35, -1e35, -1e35],
            &[3, 3],
        )?);
        graph.attention([x[0]; 3], Some(mask), 0.7, true)
    });
    let window = BandMask::causal(2.into()).with_window(3);
    let first_query_sees_nothing = BandMask { fill: Real(-1e35), ..BandMask::causal((-1).into()) };
    let added = BandMask { fill: Real(-1e5), is_added: true, ..BandMask::causal(0.into()) };
    for band in [window, first_query_sees_nothing, added] {
        check(&[&[3, 4], &[5, 4], &[5, 2], &[3, 5]], |graph, x| {
            graph.banded_attention([x[0], x[1], x[2]], Some(x[3]), Some(band.clone()), 0.7, false)
        });
    }
}

/// The gradients of the sum of `build`'s result, in f32.
fn at(values: &[&[f32]], build: impl FnOnce(&mut Graph, &[Value]) -> Result<Value>) -> Vec<Option<Vec<f32>>> {
    let mut graph = Graph::new();
    let arrays: Vec<Array> =
        values.iter().map(|row| Array::from_vec(row.to_vec(), &[1, row.len(), 1]).unwrap()).collect();
    let inputs: Vec<Value> = arrays.iter().map(|array| graph.input(array.ty())).collect();
    let y = build(&mut graph, &inputs).unwrap();
    let ones = graph.full(graph.dtype(y), 1, &Vec::from(graph.shape(y))).unwrap();
    let read = |gradient: Value, mut graph: Graph| {
        graph.outputs = vec![gradient];
        evaluate(&graph, &arrays).unwrap()[0].to_vec().unwrap()
    };
    graph
        .gradients(y, ones, &inputs)
        .unwrap()
        .into_iter()
        .map(|gradient| gradient.map(|value| read(value, graph.clone())))
        .collect()
}

/// Differences cannot judge these. The values are PyTorch's for `relu`, `amax`, `max_pool1d` and `detach`.
#[test]
fn ties_and_stops() {
    assert_eq!(at(&[&[-1.0, 0.0, 2.0]], |graph, x| graph.map_scalar(Max, x[0], 0)), [Some(vec![0.0, 0.0, 1.0])]);
    assert_eq!(
        at(&[&[2.0, 1.0, 2.0]], |graph, x| graph.reduce(ReduceOp::Max, x[0], &[1])),
        [Some(vec![0.5, 0.0, 0.5])]
    );
    let pool = Op::Composite(Composite::Pool { op: PoolOp::Max, window: Window::new(&[2]) });
    assert_eq!(at(&[&[2.0, 2.0, 2.0]], |graph, x| graph.push(pool, x)), [Some(vec![1.0, 1.0, 0.0])]);
    let stopped = |graph: &mut Graph, x: &[Value]| {
        graph.push(Op::StopGradient, &x[1..]).and_then(|fixed| graph.map(Mul, &[x[0], fixed]))
    };
    assert_eq!(at(&[&[2.0], &[3.0]], stopped), [Some(vec![3.0]), None]);
}

/// These ops have no f64 form. They are linear or flat in each operand.
#[test]
fn ops_of_f32() {
    let (operands, map): ([&[f32]; 3], _) =
        ([&[7.0], &[0.5], &[3.0]], |op: MapOp| move |graph: &mut Graph, x: &[Value]| graph.map(op, x));
    assert_eq!(at(&operands, map(Dequantise)), [Some(vec![0.5]), Some(vec![4.0]), Some(vec![-0.5])]);
    assert_eq!(at(&operands, map(Quantise)), [None, None, Some(vec![1.0])]);
    assert_eq!(at(&operands[..1], |graph, x| graph.cast(x[0], DType::F16)), [Some(vec![1.0])]);
    let quantised = |graph: &mut Graph, x: &[Value]| {
        let row = graph.reshape(x[0], &dims(&[1, 2]))?;
        let quants = graph.constant(Array::from_vec(vec![5u8, 9], &[2, 1])?);
        let [zeros, scales] = [1.0, 0.25].map(|number| graph.full(DType::F32, number, &dims(&[1, 1])));
        graph.push(
            Op::Composite(Composite::MatMul.quantised(tensorweft_graph::WeightFormat::PER_COLUMN)),
            &[row, quants, zeros?, scales?],
        )
    };
    assert_eq!(at(&[&[1.0, 1.0]], quantised), [Some(vec![1.0, 2.0])]);
}

#[test]
fn recurrent_layers() {
    let activations = [Activation::Sigmoid, Activation::Tanh, Activation::Tanh];
    for cell in [
        Cell::Rnn,
        Cell::RESET_FIRST_GRU,
        Cell::Gru { linear_before_reset: true },
        Cell::Lstm { has_peepholes: false, input_forget: false },
    ] {
        let directions = vec![Direction { reverse: true, activations }];
        let recurrence = Recurrence { cell, directions, clip: None, has_mask: true, records_tape: false };
        let fourth: Option<&[usize]> = match cell {
            Cell::Lstm { .. } => Some(&[2, 1, 2]),
            Cell::Gru { linear_before_reset: true } => Some(&[1, 2]),
            _ => None,
        };
        let shapes: [&[usize]; 3] = [&[2, 2, 1, cell.gates(), 2], &[1, cell.gates(), 2, 2], &[2, 1, 2]];
        check(&Vec::from_iter(shapes.into_iter().chain(fourth)), |graph, x| {
            let mask = graph.constant(Array::from_vec(vec![1, 1, 1, 0], &[2, 2])?);
            graph.push(Op::Composite(Composite::Recurrent(recurrence)), &[x, &[mask]].concat())
        });
    }
}

/// A loop over `[hidden, memory, xs, weights]` that also carries an integer, and takes rows of `xs` by its iteration.
fn gated_loop(graph: &mut Graph, x: &[Value], reverse: bool) -> Result<Vec<Value>> {
    use LoopInput::*;
    let trip_count = graph.shape(x[2])[0].clone();
    let count = graph.scalar(DType::I64, 0);
    let iterations = graph.push(Op::Iota(trip_count.clone()), &[])?;
    let mut body = Graph::new();
    let [hidden, memory, counted, iteration, xs, weights] =
        [x[0], x[1], count, count, x[2], x[3]].map(|like| body.input(graph.ty(like).clone()));
    let row = body.take(xs, iteration, 0)?;
    let squared = body.map(Mul, &[weights, weights])?;
    let recalled = body.matmul(memory, squared)?;
    let sum = body.map(Add, &[recalled, row])?;
    let factor = body.cast(counted, DType::F64)?;
    let scaled = body.map(Mul, &[sum, factor])?;
    let next_hidden = body.map(Tanh, &[sum])?;
    body.outputs = vec![next_hidden, hidden, body.map_scalar(Add, counted, 1)?, scaled, next_hidden];
    let inputs = vec![Carried, Carried, Carried, Scanned, Captured, Captured];
    graph.push_loop(&ScanLoop { body, inputs, trip_count, reverse }, &[x[0], x[1], count, iterations, x[2], x[3]])
}

#[test]
fn loops() {
    for (trip_count, reverse) in [(4, false), (3, true), (1, false)] {
        let shapes: [&[usize]; 4] = [&[2], &[2], &[trip_count, 2], &[2, 2]];
        for results in [&[0][..], &[1], &[3], &[0, 1, 3, 4]] {
            check(&shapes, |graph, x| {
                let all = gated_loop(graph, x, reverse)?;
                results.iter().try_fold(x[0], |sum, &result| graph.map(Add, &[sum, all[result]]))
            });
        }
    }
}

#[test]
fn a_loop_of_open_length_has_a_gradient_of_fixed_size() {
    let mut graph = Graph::new();
    let shapes = [dims(&[1]), dims(&[1]), vec![tensorweft_graph::Dim::symbol("t"), 1.into()], dims(&[1, 1])];
    let inputs = shapes.map(|shape| graph.input(tensorweft_graph::TensorType::new(DType::F64, shape)));
    let scaled = gated_loop(&mut graph, &inputs, false).unwrap()[3];
    let ones = graph.full(DType::F64, 1, &Vec::from(graph.shape(scaled))).unwrap();
    let of_xs = graph.gradients(scaled, ones, &inputs).unwrap()[2].unwrap();
    for len in [0, 1, 5] {
        // With weights of zero, output `i` is `i * xs[i]`.
        let filled = |value: f64, shape: &[usize]| Array::from_vec(vec![value; shape[0]], shape).unwrap();
        let arrays = [filled(1.0, &[1]), filled(1.0, &[1]), filled(3.0, &[len, 1]), filled(0.0, &[1, 1])];
        let times = |factor: f64| (0..len).map(|i| i as f64 * factor).collect::<Vec<_>>();
        assert_eq!(run(&graph, &[scaled, of_xs], &arrays), [times(3.0), times(1.0)]);
    }
}

#[test]
fn entries_that_are_read_one_at_a_time() {
    check(&[&[5, 2]], |graph, x| {
        let mut entries = vec![graph.entry(x[0], 0, 1)?, graph.entry(x[0], 0, 3)?];
        for position in [2, 3, -1, 7] {
            let index = graph.scalar(DType::I64, position);
            entries.push(graph.take(x[0], index, 0)?);
        }
        entries.push(graph.entry(x[0], 1, 1)?);
        graph.concat(&entries, 0)
    });
}
