//! What a step of training launches and moves on a GPU. `docs/gpu.md` has the counts that `--nocapture` prints.

use pollster::block_on;
use tensorweft_graph::{DType, Sizes};
use tensorweft_kernels::{HipTarget, PtxTarget, Target, WgslTarget};
use tensorweft_runtime::tensor::Trace;
use tensorweft_runtime::{DeviceHandle, Program, grad};
use tensorweft_train::synthetic;

use crate::kernels::open;

fn vendors() -> [Target; 2] {
    [
        Target::Ptx(PtxTarget { sm: 80, matrix: true, tf32: false, wgmma: false, cores: None }),
        Target::Hip(HipTarget { gfx: "gfx90a".into(), wave: 64, matrix: true, cores: None }),
    ]
}

pub fn resnet50_takes_at_most_600_launches() {
    let (trainer, images, labels) = synthetic::training(64, 224, DType::F16, &DeviceHandle::cpu().unwrap()).unwrap();
    for target in vendors() {
        let overview = block_on(trainer.overview(&[&images], &labels, &open(&target))).unwrap();
        assert!(overview.launches.len() <= 600 && overview.host_ops.is_empty(), "{}", overview.launches.len());
    }
}

pub fn attention_stores_no_scores_in_its_backward_pass() {
    let trace = Trace::default();
    let [q, k, v, slope] = [(); 4].map(|()| trace.placeholder(DType::F16, &[4, 12, 2048, 64]));
    let gradients = grad(|x| (x[0].attention(&x[1], &x[2], None) * &slope).sum(&[0, 1, 2, 3]), &[&q, &k, &v]);
    let graph = block_on(trace.graph(&[&q, &k, &v, &slope], &Vec::from_iter(&gradients))).unwrap();
    for target in vendors().into_iter().chain([Target::Wgsl(WgslTarget { f16: true, ..WgslTarget::default() })]) {
        let program = Program::compile(graph.clone(), &open(&target), true).unwrap();
        let launches = program.overview(&Sizes::new()).unwrap().launches;
        let (forward, backward) = launches.split_first().unwrap();
        let bytes: u64 = backward.iter().map(|launch| launch.bytes).sum();
        println!("{} launches move {bytes} bytes after {}", backward.len(), forward.kernel);
        assert!(forward.kernel.starts_with("attention") && bytes <= 400_000_000, "{}: {bytes}", forward.kernel);
    }
}
