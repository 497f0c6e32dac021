//! The hot kernels, at shapes from real models: `cargo bench -p tensorweft-benches`.
//!
//! They run on the device that `WEFT_DEVICE` names, or the best one. Throughput is in floating-point operations for
//! matmuls and convs, and in bytes for the rest.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tensorweft::{AsDevice, Device};
use tensorweft_benches::Workload;
use tensorweft_graph::{Composite, MapOp, NormKind, Op, PoolOp, Result, Value, Window};

fn kernels(criterion: &mut Criterion) {
    let device = Device::auto().expect("the device opens");
    // The device is in every name, so that a software adapter's time is never taken for a GPU's.
    let mut group = criterion.benchmark_group(device.to_string());
    let mut measure = |name: String, work: Throughput, build: &dyn Fn(&mut Workload) -> Result<Value>| {
        let run = Workload::compile(device.handle(), build).expect("the workload compiles");
        group.throughput(work).bench_function(name, |bencher| bencher.iter(|| run().expect("the workload runs")));
    };
    let flops = |multiply_adds: usize| Throughput::Elements(2 * multiply_adds as u64);
    let bytes = |floats: usize| Throughput::Bytes(4 * floats as u64);

    for [m, k, n] in [[128, 384, 1536], [197, 3072, 768], [1024, 1024, 1024], [1, 2048, 1000]] {
        measure(format!("matmul {m}x{k}x{n}"), flops(m * k * n), &|work| {
            let (a, b) = (work.input(&[m, k])?, work.weights(&[k, n])?);
            work.graph.matmul(a, b)
        });
    }

    let window = |size: usize, stride: usize| Window {
        strides: vec![stride; 2],
        pads: vec![(size / 2, size / 2); 2],
        ..Window::new(&[size; 2])
    };
    let convs = [
        [7, 2, 224, 3, 64, 1],
        [3, 1, 56, 64, 64, 1],
        [1, 1, 14, 1024, 256, 1],
        [3, 1, 7, 512, 512, 1],
        [3, 1, 56, 144, 144, 144],
    ];
    for [size, stride, side, channels, filters, groups] in convs {
        let multiply_adds = usize::pow(side / stride * size, 2) * channels / groups * filters;
        measure(
            format!("conv {size}x{size} on {side}² {channels}→{filters} in {groups} groups"),
            flops(multiply_adds),
            &|work| {
                let (x, w) =
                    (work.input(&[1, side, side, channels])?, work.weights(&[filters, size, size, channels / groups])?);
                work.graph.push(Op::Composite(Composite::Conv { window: window(size, stride), groups }), &[x, w])
            },
        );
    }

    for shape @ [heads, tokens, head_dim] in [[12, 128, 32], [12, 197, 64]] {
        measure(
            format!("attention {heads}x{tokens}x{head_dim}"),
            flops(2 * heads * tokens * tokens * head_dim),
            &|work| {
                let qkv = [work.input(&shape)?, work.input(&shape)?, work.input(&shape)?];
                work.graph.attention(qkv, None, 0.125, false)
            },
        );
    }

    let softmax = Op::Composite(Composite::Softmax);
    let norm = Op::Composite(Composite::Norm { kind: NormKind::Layer, epsilon: tensorweft_graph::Real(1e-5) });
    for op in [softmax, norm, Op::Map(MapOp::Gelu)] {
        measure(format!("{} 197x768", op.name()), bytes(2 * 197 * 768), &|work| {
            let x = work.input(&[197, 768])?;
            work.graph.push(op.clone(), &[x])
        });
    }
    measure("max pool 3x3 on 112² 64".into(), bytes((112 * 112 + 56 * 56) * 64), &|work| {
        let x = work.input(&[1, 112, 112, 64])?;
        work.graph.push(Op::Composite(Composite::Pool { op: PoolOp::Max, window: window(3, 2) }), &[x])
    });
}

criterion_group!(benches, kernels);
criterion_main!(benches);
