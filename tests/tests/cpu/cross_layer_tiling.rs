//! Cross-layer tiling: runs of layers that the CPU takes a few rows at a time.

use libtest_mimic::Failed;
use tensorweft_graph::{Composite, DType, MapOp, NormKind, Op, PoolOp, Result, Sizes, Value, Window, dims};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::{Builder, Family, compare};

use super::gemm::run;

fn constant(case: &mut Builder, shape: &[usize]) -> Value {
    let array = case.array(DType::F32, shape);
    case.graph.constant(array)
}

fn conv(case: &mut Builder, x: Value, window: Window, [filters, groups]: [usize; 2]) -> Result<Value> {
    let depth = Builder::size_of(&case.graph.shape(x)[case.graph.rank(x) - 1]) / groups;
    let filter = constant(case, &[&[filters], &window.size[..], &[depth]].concat());
    case.graph.push(Op::Composite(Composite::Conv { window, groups }), &[x, filter])
}

/// One that mostly keeps the size, so that there are residuals.
fn window(case: &mut Builder, space: &[usize]) -> Window {
    let mut window = Window::new(&space.iter().map(|_| case.pick(&[1, 2, 3, 3, 3, 5])).collect::<Vec<_>>());
    let plain = !case.one_in(3);
    for (axis, &size) in space.iter().enumerate() {
        if !plain && size > 20 {
            (window.strides[axis], window.dilations[axis]) = (case.pick(&[1, 2, 2, 3]), case.pick(&[1, 1, 2]));
        }
        let extra = (window.size[axis] - 1) * window.dilations[axis];
        let uneven = !plain && size > 20;
        window.pads[axis] = if uneven {
            (case.rng.usize(..=extra + 1), case.rng.usize(..=extra))
        } else {
            (extra / 2, extra - extra / 2)
        };
    }
    window
}

/// Every layer's result, the last first.
fn layers(case: &mut Builder) -> Result<Vec<Value>> {
    let space = match case.rng.usize(..6) {
        0 => vec![case.rng.usize(3000..6000)],
        1 => vec![case.rng.usize(30..50), 9, 8],
        _ => vec![case.rng.usize(40..130), case.rng.usize(20..60)],
    };
    let shape = [&[case.pick(&[1, 1, 2, 3])], &space[..], &[case.pick(&[3, 8, 20])]].concat();
    let mut values = vec![case.dense(DType::F32, &case.dims(&shape, 2))];
    let mut sizes = vec![shape];
    for _ in 0..case.rng.usize(2..10) {
        let (x, mut shape) = (values[values.len() - 1], sizes[sizes.len() - 1].clone());
        let (last, width) = (shape.len() - 1, case.pick(&[5, 8, 16, 24, 31]));
        let (kind, window) = (case.rng.usize(..10), window(case, &shape[1..last]));
        if kind < 5 {
            for (axis, size) in shape[1..last].iter_mut().enumerate() {
                *size = Builder::size_of(&window.positions(axis, &(*size).into()));
            }
        }
        let mut y = match kind {
            0..3 => conv(case, x, window, [shape[last]; 2])?,
            3 => conv(case, x, window, [width, 1])?,
            4 => case.graph.push(Op::Composite(Composite::Pool { op: PoolOp::Sum, window }), &[x])?,
            5 | 6 => conv(case, x, Window::new(&vec![1; last - 1]), [width, 1])?,
            7 => {
                let weights = constant(case, &[shape[last], width]);
                case.graph.matmul(x, weights)?
            }
            8 => case.graph.norm(NormKind::Rms, x, last, 1e-3)?,
            _ => {
                let fill = case.graph.scalar(DType::F32, 0.5);
                case.graph.pad(x, last, 0.into(), 3.into(), fill)?
            }
        };
        shape[last] = Builder::size_of(&case.graph.shape(y)[last]);
        let alike = values.iter().rfind(|&&earlier| case.graph.shape(earlier) == case.graph.shape(y));
        if let Some(&earlier) = alike.filter(|_| case.rng.bool()) {
            y = case.graph.map(MapOp::Add, &[y, earlier])?;
        }
        values.push(y);
        sizes.push(shape);
    }
    Ok(values.into_iter().skip(1).rev().collect())
}

/// A result that is an output exists whole, so with all of them no run is tiled.
pub fn tiling_changes_no_bit(device: &DeviceHandle) -> Result<(), Failed> {
    for case in (Family { name: "layers", count: 100, build: layers }).cases() {
        let whole = run(&Program::compile(case.graph.clone(), device, true)?, &case.inputs)?;
        for kept in [vec![0], vec![0, whole.len() / 2]] {
            let mut graph = case.graph.clone();
            graph.outputs = kept.iter().map(|&output| graph.outputs[output]).collect();
            for (found, &output) in run(&Program::compile(graph, device, true)?, &case.inputs)?.iter().zip(&kept) {
                if found.bytes()[..] != whole[output].bytes()[..] {
                    compare(found, &whole[output], 0.0, 0.0)
                        .map_err(|problem| format!("{}: {problem}\n{}", case.name, case.graph))?;
                }
            }
        }
    }
    Ok(())
}

pub fn an_inverted_bottleneck_is_never_stored(device: &DeviceHandle) -> Result<(), Failed> {
    fn build(case: &mut Builder) -> Result<Vec<Value>> {
        let x = case.graph.input(tensorweft_graph::TensorType::new(DType::F32, dims(&[1, 512, 64, 16])));
        let wide = conv(case, x, Window::new(&[1, 1]), [96, 1])?;
        let mixed = conv(case, wide, Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) }, [96, 96])?;
        Ok(vec![conv(case, mixed, Window::new(&[1, 1]), [16, 1])?])
    }
    let program = Program::compile(Family { name: "bottleneck", count: 1, build }.case(0).graph, device, true)?;
    let (needed, one_layer) = (program.overview(&Sizes::new())?.temporary_bytes, 512 * 64 * 96 * 4);
    assert!(needed < one_layer / 4, "it needs {needed} bytes");
    Ok(())
}
