//! Where a model comes from: a folder with its side files, or a network.

use std::fs;

use tensorweft::train::{BatchNorm, Dense, Network, Sequential};
use tensorweft::{DType, Device, Model, Result, Tensor, jit, sizes};

#[test]
fn a_folder_gives_its_model_and_the_nearest_side_file() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("onnx")).unwrap();
    let traced = jit(|trace| {
        trace.output("y", &(trace.input("x", DType::F32, &sizes!["batch"]) * 2));
        Ok(())
    })?;
    traced.export(at("onnx/model.onnx"))?;
    traced.export(at("onnx/model_quantized.onnx"))?;
    for name in ["tokenizer.json", "config.json", "onnx/config.json"] {
        fs::write(at(name), "{}").unwrap();
    }

    let model = Model::load(folder.path())?;
    let real = |path: std::path::PathBuf| path.canonicalize().unwrap();
    assert_eq!(model.files(), [at("onnx/model.onnx")]);
    assert_eq!(model.inputs()[0].type_name(), "f32[batch]");
    assert_eq!(model.side_file("config.json")?.map(real), Some(real(at("onnx/config.json"))));
    assert_eq!(model.side_file("tokenizer.json")?.map(real), Some(real(at("tokenizer.json"))));
    assert_eq!(model.side_file("vocab.json")?, None);
    assert_eq!((traced.files().len(), traced.side_file("config.json")?), (0, None));
    Ok(())
}

#[test]
fn a_network_becomes_a_model_with_an_open_batch_and_its_weights_names() -> Result<()> {
    let device = Device::cpu()?;
    let layers = Sequential::new().then(Dense::new(1)).then(BatchNorm::default());
    let example = Tensor::full(0f32, &[1, 2]);
    let mut network = Network::new(layers, &[&example], 0, &device)?;
    let weights = network.weights().into_iter().map(|(name, weight)| {
        let value = if name.ends_with("running_var") { 4f32 } else { 1.0 };
        (name, Tensor::full(value, weight.shape().unwrap()))
    });
    network.load_weights(weights.collect::<Vec<_>>())?;

    let model = Model::from_network(&network)?;
    let x = Tensor::from_vec(vec![0f32, 0.0, 1.0, 1.0, 2.0, 4.0], &[3, 2])?;
    let output = model.compile(&device)?.run([("input", x)])?["output"].to_vec::<f32>()?;
    // The sum plus the bias, less the mean, over the deviation of 2, plus the shift.
    assert_eq!(output.iter().map(|value| (value * 1e3).round()).collect::<Vec<_>>(), [1e3, 2e3, 4e3]);

    let names = |network: &Network| network.weights().into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    assert_eq!(names(&Network::new(model.layer(), &[&example], 0, &device)?), names(&network));
    Ok(())
}
