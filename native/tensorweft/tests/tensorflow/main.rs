//! TensorFlow's formats, on small files whose bytes are built here and whose results follow from the ops' definitions.
//! The full tier holds them to TensorFlow itself.

#![cfg(all(feature = "saved-model", feature = "tfjs", feature = "tflite"))]

mod graphs;
mod lite;
mod tfjs;

use tensorweft::{Device, Model, Result, Tensor};

fn floats(values: &[f32], shape: &[usize]) -> Tensor {
    Tensor::from_vec(values.to_vec(), shape).unwrap()
}

fn bytes_of(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn run(model: &Model, input: (&str, Tensor), output: &str) -> Tensor {
    model.compile(&Device::open("cpu").unwrap()).unwrap().run([input]).unwrap()[output].clone()
}

#[track_caller]
fn assert_refused(model: Result<Model>, words: &[&str]) {
    let message = model.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)) && message.contains("help: "), "{message}");
}

#[cfg(unix)]
fn assert_link_out_is_refused(folder: &std::path::Path, name: &str) {
    let outside = tempfile::tempdir().unwrap();
    let target = outside.path().join("moved");
    std::fs::rename(folder.join(name), &target).unwrap();
    std::os::unix::fs::symlink(&target, folder.join(name)).unwrap();
    assert_refused(Model::load(folder), &["outside the model's folder", "hard link"]);
}

/// Loads the file cut off at each length, and with each byte changed. Any outcome is right but a panic or a hang.
fn survives_damage(file: &[u8]) {
    for at in 0..file.len() {
        let mut changed = file.to_vec();
        changed[at] = [changed[at].wrapping_add(1), 0xff, 0][at % 3];
        _ = (Model::from_bytes(file[..at].to_vec()), Model::from_bytes(changed));
    }
}

#[test]
fn the_manual_lists_every_op_of_a_graph() {
    let manual = include_str!("../../../../docs/from-tensorflow.md");
    let listed: Vec<&str> = manual.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
    let absent: Vec<&str> = tensorweft_formats::tensorflow::graph_ops().filter(|op| !listed.contains(op)).collect();
    assert_eq!(absent, [""; 0]);
}
