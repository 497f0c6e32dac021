//! Corners of ops that the standard's own cases leave out. The expected values are worked out from its definitions.

use tensorweft_graph::{Array, InputSpec, ModelDefinition, Op, Sizes, reference};

use crate::model::*;

fn of_x(shape: &str) -> Model {
    Model::default().input("x", F32, shape).output("y", F32)
}

fn apply(model: Model, shape: &[usize]) -> Vec<f32> {
    values(&run(&model.load().unwrap(), &[counting(shape)]))
}

#[test]
fn softmax_flattens_before_opset_13() {
    let model = of_x("1 2 2").node_with("y = Softmax x", &[int_attribute("axis", 1)]);
    let zeros = [Array::from_vec(vec![0f32; 4], &[1, 2, 2]).unwrap()];
    for (opset, share) in [(11, 0.25), (13, 0.5)] {
        assert_eq!(values::<f32>(&run(&load(model.file(opset)).unwrap(), &zeros)), [share; 4]);
    }
}

#[test]
fn gemm_with_default_factors_is_a_matmul_and_a_sum() {
    let model = of_x("n 2").floats("w", &[1, 2], &[2.0, 3.0]).floats("b", &[1], &[10.0]);
    let model = model.node_with("y = Gemm x w b", &[int_attribute("transB", 1)]);
    let graph = graph(build(&model.load().unwrap()));
    let computes = |op: &&Op| matches!(op, Op::Map(_) | Op::Composite(_));
    assert_eq!(
        graph.nodes().map(|(_, node)| &node.op).filter(computes).map(Op::name).collect::<Vec<_>>(),
        ["matmul", "add"]
    );
    assert_eq!(apply(model, &[2, 2]), [13.0, 23.0]);
}

#[test]
fn an_average_counts_declared_padding_but_not_that_of_ceil_mode() {
    let pool = |count_pads| {
        let window = [("kernel_shape", &[3][..]), ("strides", &[2]), ("pads", &[1, 0])];
        let flags = [int_attribute("ceil_mode", 1), int_attribute("count_include_pad", count_pads)];
        let attributes = [&window.map(|(name, list)| ints_attribute(name, list))[..], &flags].concat();
        apply(of_x("1 1 5").node_with("y = AveragePool x", &attributes), &[1, 1, 5])
    };
    assert_eq!(pool(0), [0.5, 2.0, 3.5]);
    assert_eq!(pool(1), [1.0 / 3.0, 2.0, 3.5]);
}

#[test]
fn a_transposed_convolution_may_crop_more_than_its_kernel_adds() {
    let attributes = [ints_attribute("strides", &[2]), ints_attribute("pads", &[3, 0])];
    let model = of_x("1 1 3").floats("w", &[1, 1, 2], &[1.0, 10.0]).node_with("y = ConvTranspose x w", &attributes);
    assert_eq!(apply(model, &[1, 1, 3]), [10.0, 2.0, 20.0]);
}

#[test]
fn pads_may_be_negative_or_longer_than_the_axis() {
    let pad = |mode, pads| {
        apply(of_x("3").ints("p", &[2], pads).node_with("y = Pad x p", &[text_attribute("mode", mode)]), &[3])
    };
    assert_eq!(pad("constant", &[-2, 1]), [2.0, 0.0]);
    assert_eq!(pad("reflect", &[5, 0]), [1.0, 0.0, 1.0, 2.0, 1.0, 0.0, 1.0, 2.0]);
    assert_eq!(pad("wrap", &[4, 0]), [2.0, 0.0, 1.0, 2.0, 0.0, 1.0, 2.0]);
    assert_eq!(pad("edge", &[1, -1]), [0.0, 0.0, 1.0]);
}

#[test]
fn resizing_by_repetition_stays_symbolic() {
    let resize = |scale| of_x("n").floats("scale", &[1], &[scale]).node("y = Resize x _ scale");
    let outputs = reference::evaluate(&graph(build(&resize(2.0).load().unwrap())), &[counting(&[2])]).unwrap();
    assert_eq!(values::<f32>(&outputs[0]), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(apply(resize(0.7), &[10]), [0.0, 2.0, 3.0, 4.0, 6.0, 7.0, 9.0]);
}

#[test]
fn einsum_takes_diagonals_and_chains_matmuls() {
    let einsum = |line, equation| apply(of_x("2 2").node_with(line, &[text_attribute("equation", equation)]), &[2, 2]);
    assert_eq!(einsum("y = Einsum x", "ii"), [3.0]);
    assert_eq!(einsum("y = Einsum x", "ba"), [0.0, 2.0, 1.0, 3.0]);
    assert_eq!(einsum("y = Einsum x x x", "ij, jk, kl -> li"), [6.0, 22.0, 11.0, 39.0]);
    assert_eq!(einsum("y = Einsum x x", "...i,...i->..."), [1.0, 13.0]);
}

#[test]
fn composed_functions_keep_their_precision_at_the_extremes() {
    let functions = [
        ("Sinh", f64::sinh as fn(f64) -> f64, &[1e-20f32, -1e-4, 89.0][..]),
        ("Cosh", f64::cosh, &[0.0, -89.0]),
        ("Asinh", f64::asinh, &[1e-20, -1e-4, -1e30]),
        ("Acosh", f64::acosh, &[1.0, 1.000_001, 1e30]),
        ("Atanh", f64::atanh, &[1e-20, -0.999]),
        ("Softplus", |x| x.exp().ln_1p(), &[-60.0, -12.0, 200.0]),
    ];
    for (op, exact, points) in functions {
        let model = of_x("n").node(&format!("y = {op} x")).load().unwrap();
        let results = run(&model, &[Array::from_vec(points.to_vec(), &[points.len()]).unwrap()]);
        for (&x, y) in points.iter().zip(values::<f32>(&results)) {
            let expected = exact(x.into());
            assert!((f64::from(y) - expected).abs() <= 1e-6 * expected.abs(), "{op}({x}) is {expected}, not {y}");
        }
    }
}

fn refusal(model: &Model, shape: &[usize]) -> String {
    let built = model.load().unwrap().host_program().build(&[InputSpec::Type(counting(shape).ty())]);
    built.err().expect("it is refused").to_string()
}

fn guards_hold(model: &Model, n: i64) -> bool {
    let sizes = Sizes::from([("n".into(), n)]);
    graph(build(&model.load().unwrap())).guards().iter().all(|guard| guard.holds(&sizes))
}

#[test]
fn a_sequence_longer_than_its_table_of_positions_is_refused() {
    let model = of_x("n").floats("table", &[4], &[5.0, 6.0, 7.0, 8.0]).ints("one", &[], &[1]).node("n = Size x");
    let model = model.node("end = Add n one").node("positions = Range one end one").node("y = Gather table positions");
    assert_eq!([3, 4].map(|n| guards_hold(&model, n)), [true, false]);
    assert!(refusal(&model, &[4]).contains("5 positions in a table of 4"));
    assert_eq!(apply(model, &[3]), [6.0, 7.0, 8.0]);
}

#[test]
fn an_input_smaller_than_the_window_is_refused() {
    let model = of_x("1 1 n").floats("w", &[1, 1, 3], &[1.0; 3]).node("y = Conv x w");
    assert_eq!([3, 2].map(|n| guards_hold(&model, n)), [true, false]);
    assert!(refusal(&model, &[1, 1, 2]).contains("the window spans 3, and the padded input only 2"));
}
