//! Shape arithmetic: symbolic where it can be, and exact where it is not.

use tensorweft_graph::{
    Array, Built, DType, Dim, ErrorKind, Graph, InputSpec, ModelDefinition, Op, Sizes, TensorType, reference,
};

use crate::model::*;

#[test]
fn shape_arithmetic_leaves_no_nodes() {
    let model = Model::default()
        .input("x", F32, "batch sequence 12")
        .ints("one", &[], &[1])
        .ints("first", &[1], &[0])
        .ints("heads", &[1], &[3])
        .ints("open", &[1], &[-1])
        .node("shape = Shape x")
        .node("length = Gather shape one")
        .node("lengths = Unsqueeze length first")
        .node("width = Gather shape open")
        .node("size = Div width heads")
        .node_with("wanted = Concat open lengths heads size", &[int_attribute("axis", 0)])
        .node("y = Reshape x wanted")
        .output("y", F32);
    let graph = graph(build(&model.load().unwrap()));
    let expected = "%0: f32[batch, sequence, 12] = input 0\n%1: f32[batch, sequence, 3, 4] = reshape %0\nreturn %1\n";
    assert_eq!(graph.to_string(), expected);
    assert_eq!(graph.guards(), []);
    assert_eq!(&*graph.node(graph.outputs[0]).label, "make_y");
}

#[test]
fn the_exporters_idiom_for_expand_needs_no_guess() {
    let model = Model::default()
        .input("x", F32, "n")
        .floats("token", &[1, 2], &[5.0, 6.0])
        .ints("open", &[1], &[-1])
        .ints("one", &[], &[1])
        .node("n = Shape x")
        .node_with("asked = Concat n open", &[int_attribute("axis", 0)])
        .node("kept = Equal asked open")
        .node("target = Where kept one asked")
        .node("y = Expand token target")
        .output("y", F32);
    let graph = graph(build(&model.load().unwrap()));
    assert_eq!((graph.ty(graph.outputs[0]).to_string(), graph.guards()), ("f32[n, 2]".into(), &[][..]));
}

#[test]
fn sizes_read_as_data_are_exact_without_guards() {
    let model = Model::default().input("x", F32, "n 3").ints("cap", &[], &[4]).node("s = Shape x");
    let graph = graph(build(&model.node("y = Min s cap").output("y", I64).load().unwrap()));
    for (rows, expected) in [(0, [0, 3]), (2, [2, 3]), (9, [4, 3])] {
        assert_eq!(values::<i64>(&reference::evaluate(&graph, &[counting(&[rows, 3])]).unwrap()[0]), expected);
    }
}

#[test]
fn a_guessed_slice_is_guarded_and_a_concrete_one_clamps() {
    let model = Model::default().input("x", F32, "n").ints("table", &[4], &[7, 8, 9, 10]).ints("zero", &[1], &[0]);
    let model = model.node("n = Shape x").node("y = Slice table zero n").output("y", I64).load().unwrap();
    let graph = graph(build(&model));
    assert_eq!(graph.shape(graph.outputs[0]), [Dim::symbol("n")]);
    let holds = |n| graph.guards().iter().all(|guard| guard.holds(&Sizes::from([("n".into(), n)])));
    assert_eq!([holds(1), holds(4), holds(5)], [true, true, false]);
    assert_eq!(values::<i64>(&run(&model, &[counting(&[5])])), [7, 8, 9, 10]);
}

#[test]
fn a_symbolic_slice_is_right_wherever_its_guards_hold() {
    let bounds = [i64::MIN, -1 << 30, -4, -1, 0, 1, 3, 1 << 30, i64::MAX];
    let mut agreed = 0;
    for (start, end) in bounds.iter().flat_map(|&start| bounds.map(|end| (start, end))) {
        for step in [1, 2, -1, -3, i64::MAX, i64::MIN] {
            let model = Model::default().input("x", F32, "n").ints("a", &[1], &[start]).ints("b", &[1], &[end]);
            let model = model.ints("step", &[1], &[step]).node("y = Slice x a b _ step").output("y", F32);
            let model = model.load().unwrap();
            let symbolic = build(&model).unwrap();
            for n in 0..8 {
                let resolve = |index: i64| if index < 0 { index + n } else { index };
                let expected: Vec<i64> = match step {
                    1.. => (resolve(start).max(0)..resolve(end).min(n)).step_by(step as usize).collect(),
                    _ => (resolve(end).clamp(-1, n) + 1..=resolve(start).max(0).min(n - 1))
                        .rev()
                        .step_by(step.unsigned_abs() as usize)
                        .collect(),
                };
                let expected: Vec<f32> = expected.into_iter().map(|index| index as f32).collect();
                let x = [counting(&[n as usize])];
                assert_eq!(values::<f32>(&run(&model, &x)), expected, "{start}:{end}:{step} of {n}");
                if let Built::Graph(graph) = &symbolic
                    && let Ok(outputs) = reference::evaluate(graph, &x)
                {
                    assert_eq!(values::<f32>(&outputs[0]), expected, "{start}:{end}:{step} of a symbolic {n}");
                    agreed += 1;
                }
            }
        }
    }
    assert!(agreed > 2000, "only {agreed} cases ran on the symbolic graph");
}

/// `y` is zeros, as many as the square root of the length of `x`.
fn root_of_length(shape: &str) -> Model {
    let model = Model::default().input("x", F32, shape).node("n = Shape x");
    let model = model.node_with("real = Cast n", &[int_attribute("to", F32)]).node("root = Sqrt real");
    model.node_with("size = Cast root", &[int_attribute("to", I64)]).node("y = ConstantOfShape size").output("y", F32)
}

#[test]
fn what_a_dim_cannot_express_needs_shapes() {
    let model = root_of_length("n").load().unwrap();
    assert!(matches!(build(&model), Ok(Built::NeedsShapes)));
    assert_eq!(run(&model, &[counting(&[10])]).shape(), [3]);
    let graph = graph(build(&root_of_length("16").load().unwrap()));
    assert_eq!(graph.shape(graph.outputs[0]), [Dim::from(4)]);
}

#[test]
fn a_shape_that_is_an_input_needs_its_value() {
    let model = Model::default().input("x", F32, "n").input("half", I64, "2").node("shape = Add half half");
    let model = model.node("y = Reshape x shape").output("y", F32).load().unwrap();
    assert!(matches!(build(&model), Ok(Built::NeedsValues(inputs)) if inputs == [1]));

    let half = Array::from_vec(vec![1i64, 2], &[2]).unwrap();
    let x = InputSpec::Type(TensorType::new(DType::F32, vec![Dim::symbol("n")]));
    let graph = graph(model.host_program().build(&[x, InputSpec::Value(half.clone())]));
    assert_eq!(reference::evaluate(&graph, &[counting(&[8]), half]).unwrap()[0].shape(), [2, 4]);
}

#[test]
fn a_constant_index_is_a_slice_and_must_be_in_range() {
    let gather = |shape: &[i64], indices: &[i64]| {
        let model = Model::default().input("x", F32, "3 2").ints("i", shape, indices);
        model.node("y = Gather x i").output("y", F32).load().unwrap()
    };
    assert_eq!(values::<f32>(&run(&gather(&[], &[-1]), &[counting(&[3, 2])])), [4.0, 5.0]);
    assert!(graph(build(&gather(&[], &[-1]))).nodes().all(|(_, node)| node.op.is_view() || node.op == Op::Input(0)));
    for index in [3, -4, i64::MAX, i64::MIN] {
        let error = build(&gather(&[2], &[0, index])).err().unwrap();
        let expected = format!("node \"make_y\" (Gather): index {index} is out of range for an axis of size 3");
        assert_eq!((error.kind(), error.message()), (ErrorKind::InvalidInput, &expected[..]));
    }
}

fn holds_at(graph: &Graph, height: i64) -> bool {
    graph.guards().iter().all(|guard| guard.holds(&Sizes::from([("h".into(), height)])))
}

#[test]
fn one_graph_serves_each_image_size_under_resize_and_same_padding() {
    let image = Model::default().input("x", F32, "1 1 h").output("y", F32);
    let linear = [text_attribute("mode", "linear")];
    let resized = image.clone().ints("sizes", &[3], &[1, 1, 24]).node_with("y = Resize x _ _ sizes", &linear);
    let resized = graph(build(&resized.load().unwrap()));
    assert!((1..100).all(|height| holds_at(&resized, height)));

    let same = [text_attribute("auto_pad", "SAME_UPPER"), ints_attribute("strides", &[2])];
    let conv = image.floats("k", &[1, 1, 3], &[1.0, 10.0, 100.0]).node_with("y = Conv x k", &same);
    let conv = graph(build(&conv.load().unwrap()));
    assert!((1..100).all(|height| holds_at(&conv, height) == (height % 2 == 0)));
    assert_eq!(values::<f32>(&reference::evaluate(&conv, &[counting(&[1, 1, 4])]).unwrap()[0]), [210.0, 32.0]);
}

#[test]
fn the_resize_of_a_feature_pyramid_is_a_view() {
    let halving = [ints_attribute("kernel_shape", &[2]), ints_attribute("strides", &[2])];
    let model = Model::default().input("x", F32, "1 1 h").node_with("half = MaxPool x", &halving);
    let model = model.node("sizes = Shape x").node("y = Resize half _ _ sizes").output("y", F32);
    let graph = graph(build(&model.load().unwrap()));
    assert!(!graph.nodes().any(|(_, node)| matches!(node.op, Op::Gather { .. })));
    assert!(holds_at(&graph, 8) && !holds_at(&graph, 9));
}
