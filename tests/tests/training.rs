//! Training on each device: beside PyTorch, whose losses `tests/python/pytorch_losses.py` prints, and beside itself.

use libtest_mimic::{Arguments, Trial};
use pollster::block_on;
use tensorweft_graph::{DType, ErrorKind};
use tensorweft_runtime::{DeviceHandle, PoolOptions, Tensor};
use tensorweft_train::*;

fn noise(name: &str, shape: &[usize]) -> Tensor {
    let key: u32 = name.bytes().zip(1u32..).map(|(byte, at)| u32::from(byte) * at.pow(3)).sum();
    let hash = |at: u32| (0..3).fold(at + key, |bits, _| (bits ^ bits >> 15).wrapping_mul(2_654_435_761));
    Tensor::from_vec(
        (0..shape.iter().product::<usize>() as u32).map(|at| (hash(at) >> 8) as f32 / 2f32.powi(23) - 1.0).collect(),
        shape,
    )
    .unwrap()
}

fn below(count: i32, name: &str, shape: &[usize]) -> Tensor {
    ((noise(name, shape) + 1) / 2 * count).cast(DType::I64)
}

fn images(number: usize) -> Batch {
    Batch::new(&[&noise(&format!("x{number}"), &[8, 3, 16, 16])], &[&below(5, &format!("y{number}"), &[8])])
}

fn texts(number: usize) -> Batch {
    let [x, y] = ["x", "y"].map(|name| below(11, &format!("{name}{number}"), &[4, 6]));
    Batch::new(&[&x], &[&y])
}

fn tagged_texts(number: usize) -> Batch {
    let is_padding = Tensor::arange(6).greater(below(6, &format!("lengths{number}"), &[4, 1]));
    let padded = |x: Tensor, padding: i64| is_padding.select(&x.full_like(padding), x);
    let ids = padded(below(10, &format!("x{number}"), &[4, 6]) + 1, 0);
    let tags = padded(below(3, &format!("y{number}"), &[4, 6]), -1);
    let flags = below(2, &format!("flag{number}"), &[4, 1]);
    Batch::new(&[&ids], &[&tags, &noise(&format!("score{number}"), &[4, 1]), &flags])
}

fn masks(number: usize) -> Batch {
    Batch::new(&[&noise(&format!("x{number}"), &[4, 3, 8, 8])], &[&below(4, &format!("y{number}"), &[4, 8, 8])])
}

fn tagger(ids: &Tensor, scope: &Scope) -> Tensor {
    let words = scope.apply("words", &Embedding::new(11, 5), ids);
    let states = scope.apply("lstm", &Lstm::new(6).bidirectional().mask_input(0), &words);
    let summary = scope.apply("gru", &Gru::new(7).bidirectional().mask_input(0).final_state(), &states);
    for name in ["score", "flag"] {
        scope.output(name, &scope.apply(name, &Dense::new(1), &summary));
    }
    scope.apply("tags", &Dense::new(3), &states)
}

fn unet(x: &Tensor, scope: &Scope) -> Tensor {
    let down = scope.apply("down", &Conv::new(4, 3).stride(2).same_padding(), x).tanh();
    let deep = scope.apply("deep", &Conv::new(6, 3).stride(2).padding(1), &down).tanh();
    let up = scope.apply("up", &ConvTranspose::new(4, 3).stride(2).padding(1).output_padding(1).groups(2), &deep);
    let joined = Tensor::concat(&[&down, &up, &Upsample::new(2).forward(&deep, scope)], 1);
    let skip = scope.apply("skip", &Conv::new(3, 3).same_padding(), &down);
    let out = scope.apply("out", &ConvTranspose::new(3, 4).stride(2).same_padding(), &joined);
    (out + Upsample::new(2).linear().forward(&skip, scope)).permute(&[0, 2, 3, 1])
}

fn residual(x: &Tensor, scope: &Scope) -> Tensor {
    let norm = |name, x| scope.apply(name, &BatchNorm::default(), &x);
    let x = norm("norm", scope.apply("stem", &Conv::new(8, 3).padding(1), x))
        .relu()
        .max_pool(PoolOptions::new(3).stride(2).padding(1));
    let conv = Conv::new(16, 3).padding(1).without_bias();
    let y = norm("bn1", scope.apply("conv1", &conv.stride(2), &x)).relu();
    let y = norm("bn2", scope.apply("conv2", &conv.groups(16), &y))
        + scope.apply("shortcut", &Conv::new(16, 1).stride(2), &x);
    scope.apply("fc", &Dense::new(5), &y.relu().avg_pool(PoolOptions::new(2)).mean(&[2, 3]))
}

fn transformer(ids: &Tensor, scope: &Scope) -> Tensor {
    let (norm, dense) = (
        |name, x: &Tensor| scope.apply(name, &LayerNorm::default(), x),
        |name, units, x| scope.apply(name, &Dense::new(units), &x),
    );
    let x = (scope.apply("words", &Embedding::new(11, 16), ids) + scope.weight("places", &[6, 16], Init::Normal(0.02)))
        .cast(scope.precision());
    let x = &x + scope.apply("attention", &SelfAttention::new(2).causal(), &norm("norm1", &x));
    dense("head", 11, &x + dense("down", 16, dense("up", 32, norm("norm2", &x)).gelu()))
}

type Batches = fn(usize) -> Batch;

fn follows(
    name: &str,
    (layer, batch): (fn(&Tensor, &Scope) -> Tensor, Batches),
    loss: Loss,
    optimizer: Optimizer,
    precision: DType,
    device: &DeviceHandle,
) {
    let mut network =
        Network::new(layer, &[&batch(0).inputs[0]], 0, device).unwrap().with_precision(precision).unwrap();
    let first = |(name, old): (String, Tensor)| {
        let is_scale = (name.contains("norm") || name.contains("bn")) && name.ends_with("weight");
        let new =
            if name.contains("running") { old } else { noise(&name, old.shape().unwrap()) * 0.3 + i32::from(is_scale) };
        (name, new)
    };
    network.load_weights(network.weights().into_iter().map(first)).unwrap();
    let mut trainer = Trainer::new(network, loss, optimizer).unwrap();
    let expected: serde_json::Value = serde_json::from_str(include_str!("training.json")).unwrap();
    // PyTorch's own are in f32, so halves can only stay near them.
    let tolerance = if precision == DType::F32 { 1e-3 } else { 5e-2 };
    for step in 0..=20 {
        let batch = batch(step % 3);
        let found = match &batch.targets[..] {
            _ if step < 20 => trainer.step_batch(&batch),
            [y] => trainer.evaluate(&Dataset::new(&[&batch.inputs[0]], y).unwrap(), 3),
            _ => trainer.evaluate_batches([Ok(batch)]),
        };
        let found = found.unwrap().loss;
        let expected = expected[name][step].as_f64().unwrap();
        assert!(
            (found - expected).abs() <= tolerance,
            "{name} in {precision}, step {step}: {found} instead of {expected}"
        );
    }
}

fn a_residual_net_follows_pytorch(device: &DeviceHandle) {
    for precision in [DType::F32, DType::BF16] {
        follows(
            "residual_sgd",
            (residual, images),
            Loss::cross_entropy(),
            Optimizer::sgd(0.05).momentum(0.9).weight_decay(1e-3),
            precision,
            device,
        );
    }
}

fn a_transformer_follows_pytorch(device: &DeviceHandle) {
    for precision in [DType::F32, DType::F16] {
        follows(
            "transformer_adam",
            (transformer, texts),
            Loss::cross_entropy(),
            Optimizer::adam(0.005),
            precision,
            device,
        );
    }
    let adamw = Optimizer::adamw(Schedule::cosine(0.01, 16).warm_up(4)).weight_decay(0.1).clip_norm(0.5);
    follows("transformer_adamw", (transformer, texts), Loss::smoothed_cross_entropy(0.1), adamw, DType::F32, device);
}

fn a_recurrent_net_of_three_outputs_follows_pytorch(device: &DeviceHandle) {
    let loss = Loss::weighted_sum([
        (1.0, Loss::smoothed_cross_entropy(0.1).ignore_label(-1).class_weights(&[0.5, 2.0, 1.0])),
        (0.5, Loss::mean_squared_error()),
        (0.25, Loss::binary_cross_entropy().class_weights(&[1.0, 3.0])),
    ]);
    for precision in [DType::F32, DType::BF16] {
        follows("tagger", (tagger, tagged_texts), loss.clone(), Optimizer::adam(0.01), precision, device);
    }
}

fn a_unet_follows_pytorch(device: &DeviceHandle) {
    follows("unet", (unet, masks), Loss::cross_entropy().ignore_label(3), Optimizer::adam(0.01), DType::F32, device);
}

/// The label is whether the two features have the same sign.
fn quadrants() -> Dataset {
    let x = noise("points", &[200, 2]);
    Dataset::new(&[&x], &(x.slice(1, ..1) * x.slice(1, 1..)).greater(0).cast(DType::I32)).unwrap()
}

fn perceptron(seed: u64, device: &DeviceHandle) -> Trainer {
    let layers = Sequential::new()
        .then(Dense::new(24))
        .then(BatchNorm::default())
        .map(Tensor::relu)
        .then(Dropout::new(0.1))
        .then(Dense::new(2));
    let network = Network::new(layers, &[&Tensor::full(0f32, &[1, 2])], seed, device).unwrap();
    Trainer::new(network, Loss::cross_entropy(), Optimizer::adam(Schedule::linear(0.05, 70))).unwrap()
}

fn a_small_net_learns_and_a_resumed_run_has_the_same_bits(device: &DeviceHandle) {
    let (folder, data, options) = (tempfile::tempdir().unwrap(), quadrants(), FitOptions::default().epochs(10).quiet());
    let (path, mut whole, mut broken) =
        (folder.path().join("checkpoint"), perceptron(1, device), perceptron(1, device));
    let history = whole.fit(&data, &options).unwrap();
    assert!(whole.evaluate(&data, 64).unwrap().accuracy > Some(0.93), "{history:?}");

    broken.fit(&data, &options.clone().epochs(3)).unwrap();
    let mut fourth_epoch = EpochLoop::begin(&mut broken, data.clone(), None, 1, 32, false);
    for _ in 0..2 {
        block_on(fourth_epoch.advance(&mut broken, &mut LocalRunner)).unwrap();
    }
    broken.save(&path).unwrap();
    let mut resumed = perceptron(2, device);
    assert_eq!(resumed.fit(&data, &options.clone().checkpoint(&path)).unwrap(), history[3..]);
    assert!(std::fs::read(&path).unwrap() == block_on(whole.to_checkpoint()).unwrap());
    assert_ne!(perceptron(2, device).fit(&data, &options.epochs(1)).unwrap(), history[..1]);
}

fn an_overflow_of_f16_skips_the_step_and_one_of_the_loss_stops(device: &DeviceHandle) {
    let (x, y) = (Tensor::full(8f32, &[1, 1]), Tensor::full(4f32, &[1, 1]));
    let network = Network::new(Dense::new(1).init(Init::Constant(0.0)).without_bias(), &[&x], 0, device).unwrap();
    let mut trainer = Trainer::new(
        network.with_precision(DType::F16).unwrap(),
        Loss::mean_squared_error(),
        Optimizer::sgd(1.0 / 256.0),
    )
    .unwrap();
    // The gradient is -64, which an f16 holds once the scale has fallen from 2¹⁶ to 2⁹.
    let losses: Vec<f64> = (0..10).map(|_| trainer.step(&[&x], &y).unwrap().loss).collect();
    assert_eq!(losses, [16.0, 16.0, 16.0, 16.0, 16.0, 16.0, 16.0, 16.0, 4.0, 1.0]);
    let error = trainer.step(&[&(&x * f32::NAN)], &y).unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Diverged, "step 11: the loss is NaN"));
    assert_eq!(trainer.step(&[&x], &y).unwrap().loss, 0.25);
}

fn values(named: &[(String, Tensor)]) -> Vec<Vec<f32>> {
    named.iter().map(|(_, tensor)| tensor.to_vec().unwrap()).collect()
}

fn an_update_in_place_leaves_what_was_handed_out_alone(device: &DeviceHandle) {
    let batch = quadrants().batch_all(&[0, 1, 2, 3]).unwrap();
    let [mut watched, mut unwatched] = [(); 2].map(|()| perceptron(1, device));
    for _ in 0..3 {
        let (copy, before) = (watched.network().clone(), values(&unwatched.network().weights()));
        block_on(watched.profile(&[&batch.inputs[0]], &batch.targets[0])).unwrap();
        assert_eq!(watched.step_batch(&batch).unwrap(), unwatched.step_batch(&batch).unwrap());
        assert_eq!(values(&copy.weights()), before);
        assert_ne!(values(&watched.network().weights()), before);
    }
}

fn a_step_that_fails_changes_no_weight_state_or_moment(device: &DeviceHandle) {
    // The trainer can check these indices only once the step has run.
    let shifted = |ids: &Tensor, scope: &Scope| scope.apply("words", &Embedding::new(11, 11), &(ids + 1));
    let [ids, labels] = [below(10, "ids", &[4]), below(11, "labels", &[4])];
    let network = Network::new(shifted, &[&ids], 0, device).unwrap();
    let looking_up = Trainer::new(network, Loss::cross_entropy(), Optimizer::adam(0.1)).unwrap();
    let [points, classes] = [noise("points", &[4, 2]), below(2, "classes", &[4])];
    for (mut trainer, good, bad, y) in
        [(looking_up, &ids, &ids + 10, labels), (perceptron(1, device), &points, &points * f32::NAN, classes)]
    {
        let first = values(&trainer.network().weights());
        trainer.step(&[good], &y).unwrap();
        assert_ne!(values(&trainer.network().weights()), first);
        let before = block_on(trainer.to_checkpoint()).unwrap();
        trainer.step(&[&bad], &y).unwrap_err();
        assert!(block_on(trainer.to_checkpoint()).unwrap() == before);
    }
}

fn a_step_holds_no_second_copy_of_the_weights_nor_all_their_gradients(device: &DeviceHandle) {
    // On a GPU, up to 96 MiB of gradients wait so that their updates share a launch.
    let weight_bytes = 64 << 22;
    let x = noise("x", &[2, 1024]);
    let dense = Dense::new(1024).init(Init::Constant(0.0));
    let layers = (0..64).fold(Sequential::new(), |layers, _| layers.then(dense).map(Tensor::tanh));
    let network = Network::new(layers, &[&x], 0, &DeviceHandle::cpu().unwrap()).unwrap();
    for optimizer in [Optimizer::sgd(0.1), Optimizer::sgd(0.1).momentum(0.9), Optimizer::adamw(0.1)] {
        let trainer = Trainer::new(network.clone(), Loss::mean_squared_error(), optimizer).unwrap();
        let overview = block_on(trainer.overview(&[&x], &x, device)).unwrap();
        assert!(overview.peak_bytes < weight_bytes / 2, "{optimizer:?}: {} bytes", overview.peak_bytes);
    }
}

fn a_sparse_update_of_an_embedding_equals_the_dense_one(device: &DeviceHandle) {
    let ids = Tensor::from_vec(vec![7i64, 4999, 7, -1, 0, 7, 31, 7], &[2, 4]).unwrap();
    let y = noise("y", &[2, 4, 64]);
    // Clipping that never bites keeps the update dense.
    let [(sparse, sparse_bytes), (dense, dense_bytes)] = [Optimizer::sgd(3.0), Optimizer::sgd(3.0).clip_value(1e9)]
        .map(|optimizer| {
            let network = Network::new(Embedding::new(5000, 64), &[&ids], 0, device).unwrap();
            let mut trainer = Trainer::new(network, Loss::mean_squared_error(), optimizer).unwrap();
            let losses = [(); 3].map(|()| trainer.step(&[&ids], &y).unwrap().loss);
            assert!(losses[2] < losses[0]);
            trainer.step(&[&ids], &(&y * f32::NAN)).unwrap_err();
            let overview = block_on(trainer.overview(&[&ids], &y, device)).unwrap();
            (values(&trainer.network().weights()), overview.temporary_bytes)
        });
    assert!(sparse == dense);
    let table_bytes = 5000 * 64 * 4;
    assert!(sparse_bytes < table_bytes / 10 && dense_bytes >= table_bytes, "{sparse_bytes} and {dense_bytes} bytes");
}

fn main() {
    let cpu = DeviceHandle::cpu().unwrap();
    let adapters = block_on(tensorweft_wgpu::adapters());
    let wgpu = tensorweft_tests::expect_if_installed("lavapipe", adapters.first())
        .map(|adapter| cpu.beside(block_on(adapter.open(adapter.features)).unwrap()));
    macro_rules! named { ($($test:ident),*) => { [$((stringify!($test), $test as fn(&DeviceHandle))),*] }; }
    let tests = named![
        a_residual_net_follows_pytorch,
        a_transformer_follows_pytorch,
        a_recurrent_net_of_three_outputs_follows_pytorch,
        a_unet_follows_pytorch,
        a_sparse_update_of_an_embedding_equals_the_dense_one,
        an_update_in_place_leaves_what_was_handed_out_alone,
        a_step_that_fails_changes_no_weight_state_or_moment,
        a_step_holds_no_second_copy_of_the_weights_nor_all_their_gradients,
        a_small_net_learns_and_a_resumed_run_has_the_same_bits,
        an_overflow_of_f16_skips_the_step_and_one_of_the_loss_stops
    ];
    let trials = [("cpu", Some(cpu)), ("wgpu", wgpu)].into_iter().flat_map(|(prefix, device)| {
        tests.map(|(name, test)| {
            let test_device = device.clone();
            Trial::test(format!("{prefix}::{name}"), move || {
                test_device.as_ref().map(test).ok_or("the device is absent".into())
            })
            .with_ignored_flag(device.is_none())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}
