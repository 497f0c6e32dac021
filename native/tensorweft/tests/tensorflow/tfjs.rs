//! TF.js models, and through them Keras' layers.

use std::fs;

use tempfile::TempDir;
use tensorweft::{Model, Tensor};

use crate::{assert_refused, bytes_of, floats, run};

/// The weights are cut into two shards, inside a number.
fn save(topology: &str, weights: &str, bytes: &[u8]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let manifest = format!(r#"[{{"paths": ["a.bin", "b.bin"], "weights": [{weights}]}}]"#);
    let (first, second) = bytes.split_at(bytes.len().min(3));
    let json = format!(r#"{{"modelTopology": {topology}, "weightsManifest": {manifest}}}"#);
    for (name, content) in [("model.json", json.as_bytes()), ("a.bin", first), ("b.bin", second)] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

fn sequential(layers: &str) -> String {
    let input =
        r#"{"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [null, null], "dtype": "int32"}}"#;
    format!(r#"{{"class_name": "Sequential", "config": {{"layers": [{input}, {layers}]}}}}"#)
}

#[test]
fn a_fused_matmul_reads_packed_weights_from_shards() {
    // The attribute is "BiasAdd" and "Relu".
    let topology = r#"{"node": [
        {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": "DT_FLOAT"}}},
        {"name": "w", "op": "Const", "attr": {"value": {"tensor": {"dtype": "DT_FLOAT"}}}},
        {"name": "b", "op": "Const", "attr": {"value": {"tensor": {"dtype": "DT_FLOAT"}}}},
        {"name": "y", "op": "_FusedMatMul", "input": ["x", "w", "b"],
         "attr": {"fused_ops": {"list": {"s": ["Qmlhc0FkZA==", "UmVsdQ=="]}}}}]}"#;
    let weights = r#"
        {"name": "b", "shape": [2], "dtype": "float32", "quantization": {"dtype": "float16"}},
        {"name": "w", "shape": [1, 2], "dtype": "float32", "quantization": {"dtype": "uint8", "scale": 0.5, "min": -4}}"#;
    // The halves 1 and 2, and the quantised values of 3 and -3.
    let folder = save(topology, weights, &[0x00, 0x3c, 0x00, 0x40, 14, 2]);
    let y = run(&Model::load(folder.path()).unwrap(), ("x", floats(&[2.0, 0.5], &[2, 1])), "y");
    assert_eq!(y.to_vec::<f32>().unwrap(), [7.0, 0.0, 2.5, 0.5]);

    fs::write(folder.path().join("b.bin"), [0x40]).unwrap();
    assert_refused(Model::load(folder.path()), &["weight \"w\"", "fewer bytes"]);
    fs::remove_file(folder.path().join("b.bin")).unwrap();
    assert_refused(Model::load(folder.path()), &["b.bin", "a shard of the weights is missing"]);
}

#[test]
fn a_recurrent_layer_passes_over_masked_steps() {
    let layers = r#"
        {"class_name": "Embedding", "config": {"name": "table", "mask_zero": true}},
        {"class_name": "SimpleRNN", "config": {"name": "y", "activation": "linear", "use_bias": false}}"#;
    let weights = [("table/embeddings", 3), ("y/kernel", 1), ("y/recurrent_kernel", 1)]
        .map(|(name, rows)| format!(r#"{{"name": "{name}", "shape": [{rows}, 1], "dtype": "float32"}}"#));
    let folder = save(&sequential(layers), &weights.join(","), &bytes_of(&[9.0, 1.0, 2.0, 1.0, 10.0]));
    let ids = Tensor::from_vec(vec![1i32, 0, 2, 2, 1, 0], &[2, 3]).unwrap();
    assert_eq!(run(&Model::load(folder.path()).unwrap(), ("x", ids), "y").to_vec::<f32>().unwrap(), [12.0, 21.0]);
}

#[test]
fn an_lstm_without_a_mask_has_the_gates_of_keras() {
    let layers = r#"
        {"class_name": "Embedding", "config": {"name": "table"}},
        {"class_name": "LSTM", "config": {
            "name": "y", "activation": "tanh", "recurrent_activation": "sigmoid", "go_backwards": true}}"#;
    let weights = [("table/embeddings", "3, 1"), ("y/kernel", "1, 4"), ("y/recurrent_kernel", "1, 4"), ("y/bias", "4")]
        .map(|(name, shape)| format!(r#"{{"name": "{name}", "shape": [{shape}], "dtype": "float32"}}"#));
    let values = [-1.0, 0.5, 2.0, 0.5, -1.0, 1.5, 2.0, 1.0, 0.25, -0.5, -2.0, 0.0, 1.0, 0.25, -0.5];
    let folder = save(&sequential(layers), &weights.join(","), &bytes_of(&values));
    let ids = Tensor::from_vec(vec![1i32, 0, 2, 2, 1, 0], &[2, 3]).unwrap();
    let found = run(&Model::load(folder.path()).unwrap(), ("x", ids), "y").to_vec::<f32>().unwrap();
    // From Keras 3.16.
    assert!((found[0] - 0.3038).abs() < 1e-4 && (found[1] - 0.6481).abs() < 1e-4, "{found:?}");
}

#[test]
fn layers_with_code_of_their_own_are_refused_by_name() {
    let layers = r#"
        {"class_name": "Lambda", "config": {"name": "first", "function": "print(1)"}},
        {"class_name": "own>Dense", "config": {"name": "second"}},
        {"class_name": "Hashing", "config": {"name": "third"}}"#;
    let words = ["Lambda layer", "layer \"first\"", "custom layer own>Dense: layer \"second\"", "layer Hashing"];
    assert_refused(Model::load(save(&sequential(layers), "", &[]).path()), &words);
}

const X: &str = r#"{"class_name": "__keras_tensor__", "config": {"keras_history": ["x", 0, 0]}}"#;
const LAYER: &str = r#", "trainable": true"#;

/// A model of Keras 3 whose one layer or operation has these further `settings`, and is called with `args`.
fn called(dtype: &str, class: &str, settings: &str, args: &str) -> tensorweft::Result<Model> {
    let topology = format!(
        r#"{{"keras_version": "3.16.0", "class_name": "Functional", "config": {{"layers": [
            {{"class_name": "InputLayer", "config": {{"name": "x", "batch_shape": [null, 2], "dtype": "{dtype}"}}}},
            {{"class_name": "{class}", "config": {{"name": "y"{settings}}}, "inbound_nodes": [{{"args": [{args}]}}]}}],
            "input_layers": ["x", 0, 0], "output_layers": ["y", 0, 0]}}}}"#
    );
    Model::load(save(&topology, "", &[]).path())
}

fn array(values: &str, dtype: &str) -> String {
    format!(r#"{{"class_name": "__tensor__", "config": {{"value": {values}, "dtype": "{dtype}"}}}}"#)
}

#[test]
fn a_setting_or_an_argument_that_nothing_reads_is_refused() {
    assert_refused(called("float32", "Exp", r#", "base": 2"#, X), &["the setting base of Exp: layer \"y\""]);
    assert_refused(called("float32", "Exp", "", &format!("{X}, 2")), &["the argument number 2 of Exp: layer \"y\""]);
    assert_refused(
        called("float32", "Flatten", &format!(r#"{LAYER}, "keep": false"#), X),
        &["setting keep of Flatten"],
    );
    assert_refused(called("float32", "Softmax", LAYER, &format!("{X}, null, {X}")), &["argument number 3 of Softmax"]);
    assert!(called("float32", "Exp", r#", "base": null"#, &format!("{X}, null")).is_ok());
}

#[test]
fn settings_constants_and_positional_arguments_count() {
    let result = |class, settings: &str, args: &str, x: [f32; 4]| {
        run(&called("float32", class, settings, args).unwrap(), ("x", floats(&x, &[2, 2])), "y")
            .to_vec::<f32>()
            .unwrap()
    };
    let summands = format!("[{X}, {}]", array("[[10.0, 20.0]]", "float32"));
    assert_eq!(result("Add", LAYER, &summands, [1.0, 2.0, 3.0, 4.0]), [11.0, 22.0, 13.0, 24.0]);
    assert_eq!(result("ReLU", r#", "max_value": 6.0"#, X, [-1.0, 2.0, 6.5, 9.0]), [0.0, 2.0, 6.0, 6.0]);
    assert_eq!(result("Softmax", &format!(r#"{LAYER}, "axis": null"#), X, [3.0; 4]), [0.25; 4]);
    let masked = format!("{X}, {}", array("[[true, false]]", "bool"));
    assert_eq!(result("Softmax", LAYER, &masked, [3.0; 4]), [1.0, 0.0, 1.0, 0.0]);
}

#[test]
fn bytes_are_widened_and_taken_for_truths_as_in_keras() {
    let result = |class, args: &str| {
        let x = Tensor::from_vec(vec![200u8, 100], &[1, 2]).unwrap();
        run(&called("uint8", class, "", args).unwrap(), ("x", x), "y")
    };
    assert_eq!(result("Sum", X).to_vec::<u32>().unwrap(), [300]);
    assert_eq!(result("Add", &format!("{X}, {}", array("[100, -101]", "int8"))).to_vec::<i16>().unwrap(), [300, -1]);
    assert_eq!(result("Less", &format!("{X}, 300")).to_vec::<bool>().unwrap(), [true, true]);
    assert_eq!(result("LogicalAnd", &format!("{X}, 1")).to_vec::<bool>().unwrap(), [true, true]);
}

#[test]
fn shards_outside_the_folder_are_not_read() {
    let json = r#"{"modelTopology": {}, "weightsManifest": [{"paths": ["../other.bin"], "weights": []}]}"#;
    assert_refused(Model::from_bytes(json.into()), &["not inside the model's folder"]);
    #[cfg(unix)]
    for name in ["model.json", "b.bin"] {
        crate::assert_link_out_is_refused(save("{}", "", &[]).path(), name);
    }
}
