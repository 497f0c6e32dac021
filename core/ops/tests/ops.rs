//! What only callers other than the ONNX importer reach: symbolic dims, other ranks, and the errors. Expected values
//! are NumPy's. The ONNX node cases check the rest.

use tensorweft_graph::{Array, DType, Dim, Graph, Result, TensorType, Value, reference};
use tensorweft_ops::{self as ops, DftOptions, Order, ResizeAxis, ResizeOptions, ResizeTarget, RopeOptions};

/// A graph with one f32 input, whose axes are numbers or symbols.
fn graph_of(shape: &[&str]) -> (Graph, Value) {
    let dim = |size: &&str| size.parse::<i64>().map_or_else(|_| Dim::symbol(size), Dim::from);
    let mut graph = Graph::new();
    let x = graph.input(TensorType::new(DType::F32, shape.iter().map(dim).collect::<Vec<_>>()));
    (graph, x)
}

fn run(graph: &mut Graph, output: Value, input: &[f32], shape: &[usize]) -> Vec<f64> {
    graph.outputs = vec![output];
    let results = reference::evaluate(graph, &[Array::from_vec(input.to_vec(), shape).unwrap()]).unwrap();
    results[0].scalars().map(|element| element.as_f64()).collect()
}

fn refusal<T>(result: Result<T>) -> String {
    result.err().expect("it is refused").to_string()
}

#[test]
fn sort_is_stable_along_a_symbolic_axis() {
    let (mut graph, x) = graph_of(&["n"]);
    let length = graph.shape(x)[0].clone();
    let sorted = ops::top_k(&mut graph, x, 0, &length, Order::Ascending).unwrap();
    let values = ops::sort(&mut graph, x, 0, Order::Ascending).unwrap();
    let input = [3.0, 1.0, 3.0, -2.0];
    assert_eq!(run(&mut graph, values, &input, &[4]), [-2.0, 1.0, 3.0, 3.0]);
    assert_eq!(run(&mut graph, sorted.indices, &input, &[4]), [3.0, 1.0, 0.0, 2.0]);
}

#[test]
fn einsum_takes_the_diagonal_of_symbolic_axes() {
    let (mut graph, x) = graph_of(&["n", "n"]);
    let diagonal = ops::einsum(&mut graph, "ii->i", &[x]).unwrap();
    assert_eq!(run(&mut graph, diagonal, &[1.0, 2.0, 3.0, 4.0], &[2, 2]), [1.0, 4.0]);
    assert_eq!(run(&mut graph, diagonal, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], &[3, 3]), [0.0, 4.0, 8.0]);
}

#[test]
fn rope_takes_any_rank() {
    let (mut graph, x) = graph_of(&["rows", "4"]);
    // A quarter turn of the first pair, and none of the second.
    let cosines = graph.constant(Array::from_vec(vec![0.0f32, 1.0], &[2]).unwrap());
    let sines = graph.constant(Array::from_vec(vec![1.0f32, 0.0], &[2]).unwrap());
    for (interleaved, expected) in [(false, [-3.0, 2.0, 1.0, 4.0]), (true, [-2.0, 1.0, 3.0, 4.0])] {
        let options = RopeOptions { interleaved, rotary_dim: None };
        let rotated = ops::rope(&mut graph, x, cosines, sines, &options).unwrap();
        assert_eq!(run(&mut graph, rotated, &[1.0, 2.0, 3.0, 4.0], &[1, 4]), expected);
    }
}

#[test]
fn a_size_that_must_be_known_is_named() {
    let (mut graph, x) = graph_of(&["samples", "1"]);
    let error = ops::dft(&mut graph, x, 0, &DftOptions::default()).unwrap_err();
    assert!(error.needs_known_size());
    assert_eq!(error.message(), "the transform's length must be a fixed number, and is samples");
}

#[test]
fn bad_arguments_are_explained() {
    let (mut graph, x) = graph_of(&["2", "3"]);
    let graph = &mut graph;
    let resize = |graph: &mut Graph, axes: &[(usize, f64)]| {
        let axes: Vec<_> =
            axes.iter().map(|&(axis, scale)| ResizeAxis::new(axis, ResizeTarget::Scale(scale))).collect();
        refusal(ops::resize(graph, x, &axes, &ResizeOptions::default()))
    };
    let refusals = [
        (resize(graph, &[(2, 2.0)]), "has no axis 2"),
        (resize(graph, &[(1, 2.0), (1, 2.0)]), "axis 1 is resized twice"),
        (resize(graph, &[(1, 0.0)]), "the scale of axis 1 is 0"),
        (refusal(ops::top_k(graph, x, 1, &4.into(), Order::Descending)), "k is 4, and must be from 0 to 3"),
        (refusal(ops::einsum(graph, "ijk->i", &[x])), "does not fit operands of ranks [2]"),
        (refusal(ops::einsum(graph, "", &[])), "does not fit operands of ranks []"),
        (refusal(ops::rope(graph, x, x, x, &RopeOptions::default())), "an even number of the 3 elements"),
        (refusal(ops::dft(graph, x, 0, &DftOptions::default())), "a last axis of 1 or 2, not 3"),
    ];
    for (message, expected) in refusals {
        assert!(message.contains(expected), "{message}");
    }
}

/// ONNX Runtime is the oracle of both forms, in `test_ops.py`. This adds the ties, at which its f32 positions stray.
#[test]
fn a_symbolic_resize_agrees_with_the_tables_of_a_known_size() {
    use ops::Coordinates::*;
    use ops::Filter::{Cubic, Linear, Nearest};
    use ops::Rounding::*;
    let filters = [Nearest(HalfDown), Nearest(HalfUp), Nearest(Down), Nearest(Up), Linear, Cubic { a: -0.5 }];
    let all_coordinates = [HalfPixel, HalfPixelSymmetric, PytorchHalfPixel, AlignCorners, Asymmetric, Shifted];
    let sizes = [1, 6].map(|size| ResizeTarget::Size(size.into()));
    let targets = [&sizes[..], &[0.5, 1.25].map(ResizeTarget::Scale)].concat();
    for (filter, coordinates) in filters.into_iter().flat_map(|filter| all_coordinates.map(|each| (filter, each))) {
        let options = ResizeOptions { filter, coordinates, ..Default::default() };
        for (target, len) in targets.iter().flat_map(|target| [2, 3, 9, 23].map(|len| (target, len))) {
            let input: Vec<f32> = (0..len).map(|at| (at * at % 17) as f32).collect();
            let [symbolic, known] = ["n", &len.to_string()].map(|size| {
                let (mut graph, x) = graph_of(&[size]);
                let resized = ops::resize(&mut graph, x, &[ResizeAxis::new(0, target.clone())], &options).unwrap();
                run(&mut graph, resized, &input, &[len])
            });
            let agree = symbolic.len() == known.len() && symbolic.iter().zip(&known).all(|(a, b)| (a - b).abs() < 1e-4);
            assert!(agree, "{options:?} from {len} to {target:?}: {symbolic:?} and {known:?}");
        }
    }
}

#[test]
fn a_decimal_scale_stays_symbolic_only_where_it_gives_the_sizes_of_f32() {
    let mut symbolic = Vec::new();
    for hundredths in 1..400 {
        let scale = hundredths as f32 / 100.0;
        let (mut graph, x) = graph_of(&["n"]);
        let axis = ResizeAxis::new(0, ResizeTarget::Scale(scale.into()));
        let Ok(resized) = ops::resize(&mut graph, x, &[axis], &ResizeOptions::default()) else { continue };
        symbolic.push(hundredths);
        for len in 1..3000 {
            let found = graph.shape(resized)[0].eval(&[("n".into(), len)].into());
            assert_eq!(found, Some((len as f32 * scale) as i64), "{len} by {scale}");
        }
    }
    assert!([30, 70, 90, 110, 120].iter().all(|common| symbolic.contains(common)), "{symbolic:?}");
}
