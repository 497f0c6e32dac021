//! The tiles that one program takes as its batch changes.

use std::collections::BTreeSet;

use tensorweft_compiler::{ComputeUnit, Launch};
use tensorweft_graph::{Composite, DType, Dim, Graph, Op, Sizes, TensorType, Value, Window, dims};
use tensorweft_kernels::{PtxTarget, Target, WgslTarget};
use tensorweft_runtime::Program;

use crate::kernels::open;

fn conv(graph: &mut Graph, x: Value, filters: usize, side: usize, stride: usize) -> Value {
    let channels = graph.shape(x)[3].as_usize().unwrap();
    let w = graph.input(TensorType::new(graph.dtype(x), dims(&[filters, side, side, channels])));
    let window = Window { strides: vec![stride; 2], pads: vec![(side / 2, side / 2); 2], ..Window::new(&[side; 2]) };
    graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &[x, w]).unwrap()
}

/// The convs of ResNet-50's bottleneck blocks, over a symbolic batch.
fn bottlenecks(dtype: DType, target: &Target) -> Program {
    let mut graph = Graph::new();
    let mut x = graph.input(TensorType::new(dtype, vec![Dim::symbol("batch"), 56.into(), 56.into(), 64.into()]));
    for stage in 0..4 {
        let width = 64 << stage;
        x = conv(&mut graph, x, width, 1, 1);
        x = conv(&mut graph, x, width, 3, if stage == 0 { 1 } else { 2 });
        x = conv(&mut graph, x, 4 * width, 1, 1);
    }
    graph.outputs = vec![x];
    Program::compile(graph, &open(target), true).unwrap()
}

fn launches(program: &Program, batch: i64) -> Vec<Launch> {
    program.overview(&Sizes::from([("batch".into(), batch)])).unwrap().launches
}

/// The share of the FLOPs on tiles of 32×32 or less.
fn on_small_tiles(launches: &[Launch]) -> f64 {
    let is_small = |launch: &&Launch| launch.grid.unwrap().tile.is_some_and(|[rows, columns]| rows * columns <= 1024);
    let small: u64 = launches.iter().filter(is_small).map(|launch| launch.flops).sum();
    small as f64 / launches.iter().map(|launch| launch.flops).sum::<u64>() as f64
}

fn a100() -> Target {
    Target::Ptx(PtxTarget { sm: 80, matrix: true, tf32: false, wgmma: false, cores: Some(108) })
}

pub fn follow_the_batch() {
    for (dtype, target) in [(DType::F32, Target::Wgsl(WgslTarget::default())), (DType::F16, a100())] {
        let program = bottlenecks(dtype, &target);
        assert!(on_small_tiles(&launches(&program, 1)) > 0.5, "{target:?}");
        assert!(on_small_tiles(&launches(&program, 256)) <= 0.02, "{target:?}");
    }
}

pub fn new_sizes_seldom_compile() {
    let program = bottlenecks(DType::F16, &a100());
    let mut compiled = BTreeSet::new();
    let compiles = |&batch: &i64| {
        let before = compiled.len();
        compiled.extend(launches(&program, batch).into_iter().map(|launch| launch.kernel));
        compiled.len() > before
    };
    let batches: Vec<i64> = (1..=256).filter(compiles).collect();
    assert!(batches.len() <= 16, "batches of {batches:?} compile something");
}

pub fn pointwise_convs_take_wgmma() {
    let h100 = Target::Ptx(PtxTarget { sm: 90, matrix: true, tf32: false, wgmma: true, cores: Some(132) });
    for launch in launches(&bottlenecks(DType::F16, &h100), 256) {
        let grid = launch.grid.unwrap();
        assert_eq!(grid.unit == ComputeUnit::Wgmma, launch.summary.starts_with("conv 1x1"), "{}", launch.summary);
        // The widest tile's kernel is persistent.
        assert_eq!(grid.workgroups == 132, grid.tile == Some([128, 256]), "{}", launch.summary);
    }
}
