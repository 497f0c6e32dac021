//! The training API as a user meets it, on the CPU.

use std::fs;
use std::ops::ControlFlow;

use tensorweft::train::*;
use tensorweft::{
    ConvOptions, Device, ErrorKind, Model, PoolOptions, Result, Tensor, grad, load_tensors, save_tensors,
    value_and_grad,
};

fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

fn vector<T: tensorweft::Element>(values: &[T]) -> Tensor {
    Tensor::from_vec(values.to_vec(), &[values.len()]).unwrap()
}

fn wave(shape: &[usize]) -> Tensor {
    Tensor::arange(shape.iter().product()).cast(tensorweft::DType::F32).pow(2).sin().reshape(shape)
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &[f32]) {
    let found = floats(found);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4),
        "{found:?} instead of {expected:?}"
    );
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, reason: &str) {
    let error = outcome.err().expect("it worked");
    assert!(error.message().contains(reason), "{error}");
}

fn linear(units: usize, optimizer: Optimizer) -> Trainer {
    Trainer::new(
        Network::new(Sequential::new().then(Dense::new(units)), &[&wave(&[1, 4])], 0, &cpu()).unwrap(),
        Loss::cross_entropy(),
        optimizer,
    )
    .unwrap()
}

#[test]
fn gradients_nest_and_stop() {
    let x = vector(&[1f32, 2.0]);
    let slope = |x: &Tensor| grad(|x| x[0].pow(3).sum(&[0]), &[x]).remove(0);
    assert_eq!(floats(&grad(|x| slope(&x[0]).sum(&[0]), &[&x])[0]), [6.0, 12.0]);
    // The inner gradient is of its own argument, and not of the same tensor where it is captured.
    let outer =
        grad(|outer| (&outer[0] * &grad(|inner| (&inner[0] * &outer[0]).sum(&[0]), &[&outer[0]])[0]).sum(&[0]), &[&x]);
    assert_eq!(floats(&outer[0]), [2.0, 4.0]);
    let (value, both) = value_and_grad(|x| (&x[0] * x[1].stop_gradient().eval().unwrap()).sum(&[0]), &[&x, &x]);
    Tensor::eval_all(both.iter().chain([&value])).unwrap();
    assert_eq!([&value, &both[0], &both[1]].map(floats), [vec![5.0], vec![1.0, 2.0], vec![0.0, 0.0]]);
}

#[test]
fn what_has_no_gradient_is_refused() {
    let x = vector(&[1f32, 2.0]);
    assert_refused(grad(|x| x[0].exp(), &[&x])[0].shape(), "a gradient is of one number");
    assert_refused(grad(|x| x[0].sum(&[0]), &[&vector(&[1i32])])[0].shape(), "no gradient of or for i32");
    drop(grad(
        |x| {
            assert_refused(x[0].exp().eval(), "cannot be read inside a function that `grad` differentiates");
            assert_refused(x[0].to_vec::<f32>(), &format!("{}:{}:", file!(), line!()));
            x[0].sum(&[0])
        },
        &[&x],
    ));
}

/// The values are those of `torch.nn.functional`.
#[test]
fn losses_and_their_slopes() {
    let (output, target) = (vector(&[0f32, -3.0, 80.0]), vector(&[1f32, 0.0, 0.5]));
    let expected = [
        (Loss::binary_cross_entropy(), 13.580_578, [-0.166_667, 0.015_809, 0.166_667]),
        (Loss::mean_absolute_error(), 27.833_334, [-0.333_333, -0.333_333, 0.333_333]),
        (Loss::huber(2.0), 53.833_332, [-0.333_333, -0.666_667, 0.666_667]),
        (Loss::custom(|output, target| (output * target).sum(&[0])), 40.0, [1.0, 0.0, 0.5]),
    ];
    for (loss, value, slopes) in expected {
        let (found, gradients) = value_and_grad(|x| loss.of(&x[0], &target), &[&output]);
        assert_close(&found, &[value]);
        assert_close(&gradients[0], &slopes);
    }
    let logits = Tensor::from_vec(vec![0f32, 1000.0], &[1, 2]).unwrap();
    assert_close(&Loss::cross_entropy().of(&logits, &vector(&[0u8])), &[1000.0]);
    assert_close(&Loss::cross_entropy().of(&logits, &Tensor::full(0.5f32, &[1, 2])), &[500.0]);
    assert_refused(Loss::mean_squared_error().of(&wave(&[3, 3]), &target).shape(), "the target has shape [3]");
}

#[test]
fn initialisers_and_dropout_have_their_statistics() {
    let deviation = |x: &Tensor| floats(&x.pow(2).mean(&[0, 1]).sqrt())[0];
    for (init, expected) in
        [(Init::GlorotUniform, 0.0577), (Init::HeNormal, 0.1), (Init::Normal(2.0), 2.0), (Init::Uniform(3.0), 1.732)]
    {
        let network = Network::new(Dense::new(400).init(init), &[&wave(&[1, 200])], 0, &cpu()).unwrap();
        assert!((deviation(&network.weights()[0].1) / expected - 1.0).abs() < 0.01, "{init:?}");
    }
    let dropping = |x: &Tensor, scope: &Scope| {
        Dropout::new(0.75).forward(x, scope) * scope.weight("one", &[], Init::Constant(1.0))
    };
    let (ones, zeros) = (Tensor::full(1f32, &[200, 200]), Tensor::full(0f32, &[200, 200]));
    let mut trainer = Trainer::new(
        Network::new(dropping, &[&ones], 0, &cpu()).unwrap(),
        Loss::mean_squared_error(),
        Optimizer::sgd(0.0),
    )
    .unwrap();
    let [first, second] = [(); 2].map(|()| trainer.step(&[&ones], &zeros).unwrap().loss);
    assert!(first != second && (first - 4.0).abs() < 0.15 && (second - 4.0).abs() < 0.15, "{first}, {second}");
    assert_eq!(deviation(&trainer.network().predict(&[&ones])), 1.0);
}

#[test]
fn frozen_weights_and_their_statistics_stay() {
    let layers = Sequential::new().then(Dense::new(3)).then(BatchNorm::default()).then(Dense::new(2));
    let (x, y) = (wave(&[6, 4]), vector(&[0i64, 1, 1, 0, 1, 0]));
    let before = Network::new(layers, &[&x], 0, &cpu()).unwrap().freeze("").unwrap();
    assert_refused(Trainer::new(before.clone(), Loss::cross_entropy(), Optimizer::adam(0.1)), "no weights to train");
    assert_refused(before.clone().unfreeze("fc"), "no weight's name starts with \"fc\"");
    let mut trainer = Trainer::new(
        before.clone().unfreeze("2.").unwrap(),
        Loss::cross_entropy(),
        Optimizer::adamw(0.1).clip_value(0.01),
    )
    .unwrap();
    trainer.step(&[&x], &y).unwrap();
    let changed = before
        .weights()
        .into_iter()
        .zip(trainer.network().weights())
        .filter(|(old, new)| floats(&old.1) != floats(&new.1));
    assert_eq!(changed.map(|(old, _)| old.0).collect::<Vec<_>>(), ["2.weight", "2.bias"]);
}

#[test]
fn frozen_weights_are_packed_once_and_again_when_they_are_restored() {
    use tensorweft_compiler::Counter;
    use tensorweft_runtime::AsDevice;

    const WIDTH: usize = 128;
    // With a thread count of its own, so that no other test counts on it.
    let device = Device::open_with("cpu", &tensorweft::DeviceOptions::default().threads(1)).unwrap();
    let packed = || device.handle().counts()[Counter::BytesPacked] as usize;
    let (x, y) = (wave(&[6, WIDTH]), vector(&[0i64, 1, 1, 0, 1, 0]));
    let trainer = |seed: u64, learning: &str| {
        let layers = Sequential::new().then(Dense::new(WIDTH)).then(Dense::new(2));
        let network = Network::new(layers, &[&x], seed, &device).unwrap();
        Trainer::new(
            network.freeze("").unwrap().unfreeze(learning).unwrap(),
            Loss::cross_entropy(),
            Optimizer::sgd(0.1),
        )
        .unwrap()
    };
    let assert_step_uses_its_weights = |trainer: &mut Trainer| {
        let expected = trainer.evaluate(&Dataset::new(&[&x], &y).unwrap(), 6).unwrap().loss;
        let found = trainer.step(&[&x], &y).unwrap().loss;
        assert!((found - expected).abs() < 1e-5, "{found} instead of {expected}");
    };

    let mut head = trainer(0, "1.");
    assert_step_uses_its_weights(&mut head);
    assert_eq!(packed(), 4 * WIDTH * WIDTH);
    assert_step_uses_its_weights(&mut head);
    head.step(&[&x.slice(0, ..3)], &y.slice(0, ..3)).unwrap();
    assert_eq!(packed(), 4 * WIDTH * WIDTH);

    let folder = tempfile::tempdir().unwrap();
    let checkpoint = folder.path().join("other.safetensors");
    trainer(1, "1.").save(&checkpoint).unwrap();
    head.restore(&checkpoint).unwrap();
    assert_step_uses_its_weights(&mut head);
    assert_eq!(packed(), 2 * 4 * WIDTH * WIDTH);

    // The backward pass goes through the frozen layer, which is then not packed twice over.
    assert_step_uses_its_weights(&mut trainer(0, "0."));
    assert_eq!(packed(), 2 * 4 * WIDTH * WIDTH);
}

#[test]
fn bad_data_is_refused_before_the_first_step() {
    let (mut trainer, options) = (linear(3, Optimizer::sgd(0.1)), FitOptions::default().batch(2).quiet());
    let data = |width: usize, labels: &[i64]| Dataset::new(&[&wave(&[4, width])], &vector(labels));
    assert_refused(data(4, &[0, 1]), "there are 2 targets, but the inputs have shape [4, 4]");
    assert_refused(
        trainer.fit(&data(4, &[0, 1, 2, 3]).unwrap(), &options),
        "the target of example 3 is 3, but the network has 3 classes",
    );
    assert_refused(
        trainer.fit(&data(5, &[0; 4]).unwrap(), &options),
        "layer \"0\": \"0.weight\" has shape [3, 4], and this input needs [3, 5]",
    );
    assert_refused(
        trainer.fit(&data(4, &[0; 4]).unwrap(), &options.validation(&data(4, &[0, 0, 0, -1]).unwrap())),
        "the validation data",
    );
    assert_refused(trainer.step(&[&wave(&[1, 4])], &vector(&[7i32])), "labels run from 0 to 2");
    assert_refused(trainer.step(&[&wave(&[1, 2, 4])], &vector(&[0i32])), "the network was made for [1, 4]");
    assert_eq!(trainer.steps(), 0);
    assert_refused(
        Trainer::new(trainer.network().clone(), Loss::cross_entropy(), Optimizer::adam(f64::NAN)),
        "learning rate is NaN",
    );
    let sgd = Optimizer::sgd(0.1);
    for stray in [sgd.betas(0.5, 0.5), sgd.epsilon(0.1), Optimizer::adam(0.1).momentum(0.5)] {
        assert_refused(Trainer::new(trainer.network().clone(), Loss::cross_entropy(), stray), "does not use");
    }
    let data = data(4, &[0; 4]).unwrap();
    assert_refused(trainer.fit(&data, &FitOptions::default().checkpoint_every(1)), "no file to save to");
}

#[test]
fn a_checkpoint_that_does_not_fit_lists_the_differences() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.safetensors");
    linear(3, Optimizer::sgd(0.1).momentum(0.9)).save(&path).unwrap();
    let mut other = linear(5, Optimizer::adam(0.1));
    for difference in [
        "\"0.bias\" is f32[3], not f32[5]",
        "\"optimizer/first_moment/0.weight\" is missing",
        "\"optimizer/velocity/0.bias\" is only in the checkpoint",
    ] {
        assert_refused(other.restore(&path), difference);
    }
    let (whole, mut network) = (fs::read(&path).unwrap(), linear(3, Optimizer::sgd(0.1)).network().clone());
    network.load_weights(load_tensors(&path).unwrap()).unwrap();
    let version = whole.windows(4).position(|text| text == b":\"2\"").unwrap() + 2;
    fs::write(&path, [&whole[..version], b"9", &whole[version + 1..]].concat()).unwrap();
    assert_refused(other.restore(&path), "of version \"9\"");
    fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    assert_eq!(other.restore(&path).unwrap_err().kind(), ErrorKind::InvalidFile);
    save_tensors(&path, network.weights()).unwrap();
    assert_refused(other.restore(&path), "is not a checkpoint");
}

fn names(network: &Network) -> Vec<String> {
    network.weights().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn layers_on_one_scope_keep_their_own_weights() {
    let x = wave(&[2, 4]);
    let names_of = |layer: fn(&Tensor, &Scope) -> Tensor| names(&Network::new(layer, &[&x], 0, &cpu()).unwrap());
    fn twice(x: &Tensor, scope: &Scope) -> Tensor {
        (0..2).fold(x.clone(), |x, _| Dense::new(4).without_bias().forward(&x, scope))
    }
    assert_eq!(names_of(twice), ["weight", "weight#2"]);
    assert_eq!(names_of(|x, scope| scope.apply("a", &twice, &scope.apply("a", &twice, x))), ["a.weight", "a.weight#2"]);
    let same = |x: &Tensor, scope: &Scope| {
        let dense = Dense::new(4);
        dense.forward(&dense.forward(x, scope), scope)
    };
    assert_eq!(names_of(same), ["weight", "bias"]);
    let nested =
        |x: &Tensor, scope: &Scope| (0..2).fold(x.clone(), |x, _| Sequential::new().then(twice).forward(&x, scope));
    assert_eq!(names_of(nested), ["0.weight", "0.weight#2", "0.weight#3", "0.weight#2#2"]);

    let sometimes = |x: &Tensor, scope: &Scope| {
        let x = if scope.is_training() { Dense::new(4).forward(x, scope) } else { x.clone() };
        Dense::new(4).forward(&x, scope)
    };
    assert_refused(Network::new(sometimes, &[&x], 0, &cpu()), "not all of them always run");
}

#[test]
fn each_fit_trains_more_and_a_program_that_runs_again_ends_at_the_same_epoch() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let data = Dataset::new(&[&wave(&[4, 4])], &vector(&[0i64, 1, 2, 0])).unwrap();
    let fit = |trainer: &mut Trainer, options: &FitOptions, epochs| -> Vec<u64> {
        trainer.fit(&data, &options.clone().epochs(epochs)).unwrap().iter().map(|epoch| epoch.number).collect()
    };
    let plain = FitOptions::default().quiet();
    let mut whole = linear(3, Optimizer::adam(0.1));
    assert_eq!(fit(&mut whole, &plain, 3), [1, 2, 3]);
    assert_eq!(fit(&mut whole, &plain, 3), [4, 5, 6]);

    let saving = plain.clone().checkpoint(&path);
    let mut killed = linear(3, Optimizer::adam(0.1));
    assert_eq!(fit(&mut killed, &saving, 3), [1, 2, 3]);
    assert_eq!(fit(&mut killed, &saving, 1), [4]);
    let mut restored = linear(3, Optimizer::adam(0.1));
    restored.restore(&path).unwrap();
    assert_eq!(fit(&mut restored, &plain, 5), [5]);
    let mut again = linear(3, Optimizer::adam(0.1));
    assert!(fit(&mut again, &saving, 3).is_empty());
    assert_eq!(fit(&mut again, &saving, 3), [5, 6]);
    assert_eq!(floats(&again.network().weights()[0].1), floats(&whole.network().weights()[0].1));

    let other = Dataset::new(&[&wave(&[4, 4])], &vector(&[0i64, 1, 2, 1])).unwrap();
    let mut stranger = linear(3, Optimizer::adam(0.1));
    assert_refused(stranger.fit(&other, &saving), "a checkpoint of other training data");
    assert_eq!(stranger.steps(), 0);
}

#[test]
fn an_endless_iterator_trains_until_its_callback_stops() {
    let batch = Batch::new(&[&wave(&[3, 4])], &[&vector(&[0i64, 1, 1])]);
    let mut trainer = linear(2, Optimizer::adam(0.1));
    let mut losses = Vec::new();
    let stop_when_low = |_: &mut Trainer, event| {
        let FitEvent::Step(metrics) = event else { return Ok(ControlFlow::Continue(())) };
        losses.push(metrics.loss);
        Ok(if metrics.loss < 0.05 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    };
    let options = FitOptions::default().epochs(3).quiet();
    let history = trainer.fit_batches_with(|_| std::iter::repeat(Ok(batch.clone())), &options, stop_when_low).unwrap();
    assert_eq!(losses.iter().position(|&loss| loss < 0.05), Some(trainer.steps() as usize - 1));
    assert_eq!(history.len(), 1);

    let mut asked = Vec::new();
    let batches = |epoch| {
        asked.push(epoch);
        [Ok(batch.clone())]
    };
    trainer.fit_batches(batches, &options).unwrap();
    assert_eq!(asked, [2, 3, 4]);
}

#[test]
fn an_input_that_is_cast_by_the_batch_trains_and_resumes_as_one_that_was_cast_whole() {
    let (bytes, y) = ((wave(&[6, 4]).abs() * 9).cast(tensorweft::DType::U8), vector(&[0i64, 1, 1, 0, 1, 0]));
    let narrow = Dataset::new(&[&bytes], &y).unwrap().cast_input(0, tensorweft::DType::F32).unwrap();
    let wide = Dataset::new(&[&bytes.cast(tensorweft::DType::F32)], &y).unwrap();
    assert_eq!(floats(&narrow.batch(&[4, 1]).unwrap().0[0]), floats(&wide.batch(&[4, 1]).unwrap().0[0]));
    assert_refused(narrow.clone().cast_input(1, tensorweft::DType::F32), "no input 1");

    let folder = tempfile::tempdir().unwrap();
    let options = FitOptions::default().batch(4).epochs(2).quiet();
    let saving = options.clone().checkpoint(folder.path().join("state"));
    let fit = |data, options: &FitOptions| linear(2, Optimizer::adam(0.1)).fit(data, options).unwrap();
    fit(&wide, &saving.clone().epochs(1));
    assert_eq!(fit(&narrow, &saving), fit(&wide, &options)[1..]);
}

#[test]
fn the_rate_can_be_changed_between_steps() {
    let (x, y) = (vector(&[1f32]), vector(&[1f32]));
    let layer = |x: &Tensor, scope: &Scope| x * scope.weight("w", &[1], Init::Constant(0.0));
    let network = Network::new(layer, &[&x], 0, &cpu()).unwrap();
    let mut trainer = Trainer::new(network, Loss::mean_squared_error(), Optimizer::sgd(0.25)).unwrap();
    trainer.step(&[&x], &y).unwrap();
    trainer.set_rate(0.1).unwrap();
    assert!(trainer.set_rate(f64::NAN).is_err());
    trainer.step(&[&x], &y).unwrap();
    assert_close(&trainer.network().predict(&[&x]), &[0.6]);
}

#[test]
fn an_export_keeps_its_sizes_open_through_reshapes_to_numbers() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("net.onnx");
    let layer = |ids: &Tensor, scope: &Scope| {
        let &[batch, tokens] = ids.shape().unwrap() else { panic!("it has two axes") };
        let rows = scope.weight("table", &[5, 6], Init::Normal(1.0)).take(0, ids).reshape(&[batch * tokens, 6]);
        scope.apply("head", &Dense::new(4), &rows).reshape(&[batch, tokens, 2, 2]).softmax(-1)
    };
    let ids = |batch: usize, tokens: usize| Tensor::arange(batch * tokens).minimum(4i64).reshape(&[batch, tokens]);
    for (batch, tokens) in [(1, 1), (2, 2), (3, 6)] {
        let network = Network::new(layer, &[&ids(batch, tokens)], 0, &cpu()).unwrap();
        network.export(&path).unwrap();
        let outputs = Model::load(&path).unwrap().compile(&cpu()).unwrap().run([("input", &ids(5, 3))]).unwrap();
        assert_close(&outputs["output"], &floats(&network.predict(&[&ids(5, 3)])));
    }
}

#[test]
fn an_export_takes_any_batch_and_can_be_trained_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("net.onnx");
    let layer = |x: &Tensor, scope: &Scope| {
        let x = scope
            .apply("norm", &BatchNorm::default(), &scope.apply("conv", &Conv::new(4, 3).padding(1), x))
            .relu()
            .max_pool(PoolOptions::new(2));
        let x = x.conv(&wave(&[4, 1, 1, 1]), ConvOptions::default().groups(4)).reshape(&[x.shape().unwrap()[0], 4, 6]);
        let x = scope.apply(
            "attention",
            &SelfAttention::new(2).causal().mask_input(1),
            &scope.apply("even", &LayerNorm::default(), &x),
        );
        scope.apply("head", &Dense::new(3), &Flatten.forward(&x, scope)).softmax(-1)
    };
    let inputs = |batch: usize| [wave(&[batch, 2, 4, 6]), wave(&[batch, 4]).greater(0)];
    let network = Network::new(layer, &inputs(1).each_ref(), 0, &cpu()).unwrap();
    network.export(&path).unwrap();
    let (model, [x, mask]) = (Model::load(&path).unwrap(), inputs(5));
    assert_eq!(model.inputs()[0].to_string(), "input: f32[batch, 2, 4, 6]");
    let run = |model: &Model| {
        model.compile(&cpu()).unwrap().run([("input", &x), ("input_1", &mask)]).unwrap()["output"].clone()
    };
    assert_close(&run(&model), &floats(&network.predict(&[&x, &mask])));

    let tuned = Network::new(model.layer().logits(), &[&x, &mask], 0, &cpu())
        .unwrap()
        .freeze("")
        .unwrap()
        .unfreeze("head")
        .unwrap();
    // These are still alike, and must not have become one.
    let names: Vec<String> = tuned.weights().into_iter().map(|(name, _)| name).collect();
    assert!(["conv.bias", "norm.bias"].iter().all(|name| names.iter().any(|other| other == name)), "{names:?}");
    assert!(!names.iter().any(|name| name.contains("running")), "{names:?}");
    let (mut trainer, labels) =
        (Trainer::new(tuned, Loss::cross_entropy(), Optimizer::adam(0.1)).unwrap(), vector(&[2i64, 0, 1, 1, 0]));
    (0..60).for_each(|_| _ = trainer.step(&[&x, &mask], &labels).unwrap());
    trainer.network().export(&path).unwrap();
    let probabilities = run(&Model::load(&path).unwrap());
    assert_eq!(probabilities.argmax(-1).to_vec::<i64>().unwrap(), [2, 0, 1, 1, 0]);
    assert_close(&probabilities.sum(&[1]), &[1.0; 5]);
}

#[test]
fn a_model_is_cut_and_a_layer_on_its_matmul_learns_alone() {
    fn lora(x: &Tensor, scope: &Scope) -> Tensor {
        let y = scope.input(1);
        let width = |x: &Tensor| x.shape().map_or(0, |shape| shape[shape.len() - 1]);
        let down = scope.weight("down", &[width(x), 2], Init::Normal(0.5));
        let up = scope.weight("up", &[2, width(&y)], Init::Constant(0.0));
        y + x.matmul(&down).matmul(&up)
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let x = wave(&[2, 3]);
    let layers = Sequential::new().then(Dense::new(4)).map(Tensor::tanh).then(Dense::new(1));
    let original = Network::new(layers, &[&x], 0, &cpu()).unwrap();
    original.export(&path).unwrap();
    let [(_, weight), (_, bias), ..] = &original.weights()[..] else { panic!("it has two layers") };
    let hidden = (x.matmul(&weight.permute(&[1, 0])) + bias).tanh();

    let layer = Model::load(&path).unwrap().layer();
    let name = layer.value_names().into_iter().find(|name| name.contains("Tanh")).unwrap();
    let adapted = layer.cut(&[&name]).unwrap().attach("lora", "0.weight", lora);
    let network = Network::new(adapted, &[&x], 0, &cpu()).unwrap().freeze("0.").unwrap();
    assert_close(&network.predict(&[&x]), &floats(&hidden));
    let names: Vec<String> = network.weights().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["0.weight", "0.bias", "lora.0.weight.down", "lora.0.weight.up"]);

    let target = &hidden * 0.5;
    let mut trainer = Trainer::new(network, Loss::mean_squared_error(), Optimizer::adam(0.02)).unwrap();
    let losses: Vec<f64> = (0..200).map(|_| trainer.step(&[&x], &target).unwrap().loss).collect();
    assert!(losses[199] < losses[0] / 100.0, "{losses:?}");
    assert_eq!(floats(&trainer.network().weights()[0].1), floats(weight));
}

#[test]
fn data_comes_from_idx_files_and_folders_of_images() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::write(at("x"), [0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 0, 51, 102, 255]).unwrap();
    fs::write(at("y"), [0, 0, 0x0b, 1, 0, 0, 0, 2, 0, 7, 1, 2]).unwrap();
    let (x, y) = Dataset::from_idx(at("x"), at("y")).unwrap().batch(&[1]).unwrap();
    assert_eq!(
        (x[0].shape().unwrap(), floats(&x[0]), y.to_vec::<i16>().unwrap()),
        (&[1, 1, 1, 2][..], vec![0.4, 1.0], vec![258])
    );
    fs::write(at("y"), [0, 0, 8, 1, 0x7f, 0, 0, 2, 0]).unwrap();
    assert_refused(Dataset::from_idx(at("x"), at("y")), "it does not hold the 2130706434 bytes");

    ["pets/dog", "pets/cat", "pets/.cache"].iter().for_each(|name| fs::create_dir_all(at(name)).unwrap());
    assert_refused(Dataset::from_image_folder(at("pets"), [2, 2]), "cat holds no images");
    // Only the middle third is left by the crop.
    let striped =
        image::RgbImage::from_fn(12, 4, |x, _| image::Rgb(if (4..8).contains(&x) { [255, 0, 51] } else { [9; 3] }));
    striped.save(at("pets/dog/a.PNG")).unwrap();
    ["pets/cat/broken.jpg", "pets/cat/notes.txt", "pets/cat/._a.png"]
        .iter()
        .for_each(|name| fs::write(at(name), "text").unwrap());
    let data = Dataset::from_image_folder(at("pets"), [1, 1]).unwrap();
    let (x, y) = data.batch(&[1]).unwrap();
    assert_eq!(
        (data.len(), data.classes().join(" "), floats(&x[0]), y.to_vec::<i64>().unwrap()),
        (2, "cat dog".into(), vec![1.0, 0.0, 0.2], vec![1])
    );
    assert_refused(data.batch(&[0]), "broken.jpg: it is not a PNG or JPEG image");
}

/// `scripts/test full` downloads the weights.
#[test]
#[ignore = "it needs the real models"]
fn resnet50_with_the_weights_of_timm_gives_its_logits() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.cache/models/resnet50");
    let [x, expected] = ["input", "output"]
        .map(|kind| load_tensors(folder.join(format!("test_data_set_1/{kind}_0.pb"))).unwrap().remove(0).1);
    let mut network = Network::new(ResNet50::new(1000), &[&x], 0, &cpu()).unwrap();
    network.load_weights(load_tensors(folder.join("timm.safetensors")).unwrap()).unwrap();
    assert_close(&network.predict(&[&x]), &floats(&expected));
}

#[test]
fn layers_that_cannot_be_told_apart_never_share_a_weight_unasked() {
    fn gain(x: &Tensor, scope: &Scope) -> Tensor {
        x * scope.weight("weight", &[1, 1], Init::Constant(2.0))
    }
    let (device, x) = (Device::cpu().unwrap(), Tensor::full(1f32, &[1, 1]));
    let names = |layer: fn(&Tensor, &Scope) -> Tensor| {
        let network = Network::new(layer, &[&x], 0, &device)?;
        Ok::<Vec<String>, tensorweft::Error>(network.weights().into_iter().map(|(name, _)| name).collect())
    };
    let refusal = names(|x, scope| gain(&gain(x, scope), scope)).unwrap_err();
    assert!(refusal.to_string().contains("\"weight\" is asked for twice"), "{refusal}");
    assert_eq!(names(|x, scope| scope.apply("a", &gain, &scope.apply("a", &gain, x))).unwrap(), ["a.weight"]);
    assert_eq!(
        names(|x, scope| Dense::new(1).forward(&gain(x, scope), scope)).unwrap(),
        ["weight", "weight#2", "bias"]
    );
}
