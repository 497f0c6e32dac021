//! Reading the file: weights, ports, order, and what is refused.

use std::fs;

use tensorweft_formats::onnx::{self, OnnxModel};
use tensorweft_formats::tensors;
use tensorweft_graph::{Bytes, DType, Error, ErrorKind, ModelDefinition};

use crate::model::*;

/// `y = x + w`, lacking `w`.
fn sum() -> Model {
    Model::default().input("x", F32, "2").node("y = Add x w").output("y", F32)
}

fn small() -> Model {
    let image = Model::default().input("x", F32, "n 1 4 4").floats("w", &[1, 1, 2, 2], &[1.0; 4]);
    image
        .node_with("c = Conv x w", &[ints_attribute("strides", &[2, 2]), ints_attribute("pads", &[0, 0, 1, 1])])
        .ints("rows", &[2], &[0, -1])
        .node("r = Reshape c rows")
        .ints("from", &[1], &[1])
        .ints("to", &[1], &[3])
        .node("s = Slice r from to from")
        .node_with("y = Softmax s", &[int_attribute("axis", 1)])
        .output("y", F32)
}

#[track_caller]
fn assert_error(error: Error, kind: ErrorKind, parts: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    parts.iter().for_each(|part| assert!(error.to_string().contains(part), "{part:?} is not in: {error}"));
}

#[test]
fn weights_stay_slices_of_the_file() {
    let data = float_bytes(&[10.0, 20.0]);
    let attribute = [blob(1, "value"), blob(5, tensor("", F32, &[2], &blob(9, &data))), int(20, 4)].concat();
    let raw = sum().floats("w", &[2], &[10.0, 20.0]);
    let packed = sum().field(5, tensor("w", F32, &[2], &blob(4, &data)));
    for model in [raw, packed, sum().node_with("w = Constant", &[attribute])] {
        let file = Bytes::new(model.file(19));
        let model = OnnxModel::from_bytes("m.onnx", file.clone()).unwrap();
        let graph = graph(build(&model));
        let weight = graph.nodes().find_map(|(value, _)| graph.as_constant(value)).unwrap();
        assert!(file.as_ptr_range().contains(&weight.bytes().as_ptr()));
        assert_eq!(values::<f32>(&run(&model, &[counting(&[2])])), [10.0, 21.0]);
    }
}

#[test]
fn tensors_are_read_from_each_typed_list() {
    let unpacked = |value: f32| [&[4 << 3 | 5][..], &value.to_le_bytes()].concat();
    let cases = [
        (F32, [unpacked(1.5), unpacked(-2.0)].concat(), DType::F32, [1.5, -2.0]),
        (3, blob(5, [varint(-3), varint(4)].concat()), DType::I8, [-3.0, 4.0]),
        (9, [int(5, 0), int(5, 2)].concat(), DType::Bool, [0.0, 1.0]),
        (10, [int(5, 0x3c00), int(5, 0xc000)].concat(), DType::F16, [1.0, -2.0]),
        (11, blob(10, [0.5f64.to_le_bytes(), 3f64.to_le_bytes()].concat()), DType::F64, [0.5, 3.0]),
        (12, [int(11, 4_000_000_000), int(11, 1)].concat(), DType::U32, [4e9, 1.0]),
    ];
    for (code, data, dtype, expected) in cases {
        let (name, array) = tensors::decode("t.pb", Bytes::new(tensor("t", code, &[2], &data))).unwrap().remove(0);
        assert_eq!((name.as_deref(), array.dtype()), (Some("t"), dtype));
        assert_eq!(array.scalars().map(|value| value.as_f64()).collect::<Vec<_>>(), expected);
    }
    let huge = tensors::decode("t.pb", Bytes::new(tensor("t", F32, &[1 << 39], &[])));
    assert_error(huge.unwrap_err(), ErrorKind::InvalidFile, &["t.pb", "0 were given"]);
}

fn with_external(location: &str, offset: &str) -> Model {
    let entry = |key: &str, value: &str| blob(13, [blob(1, key), blob(2, value)].concat());
    sum().field(5, tensor("w", F32, &[2], &[entry("location", location), entry("offset", offset), int(14, 1)].concat()))
}

#[test]
fn external_data_is_found_beside_the_model_and_nowhere_else() {
    let root = tempfile::tempdir().unwrap();
    let (folder, data) = (root.path().join("model"), [&[0; 3][..], &float_bytes(&[10.0, 20.0])].concat());
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("weights"), &data).unwrap();
    fs::write(root.path().join("outside"), &data).unwrap();
    let load = |location: &str, offset: &str| {
        fs::write(folder.join("m.onnx"), with_external(location, offset).file(19)).unwrap();
        OnnxModel::load(&folder.join("m.onnx"))
    };
    assert_eq!(values::<f32>(&run(&load("./weights", "3").unwrap(), &[counting(&[2])])), [10.0, 21.0]);
    for location in ["../outside", root.path().join("outside").to_str().unwrap()] {
        assert_error(load(location, "3").unwrap_err(), ErrorKind::InvalidFile, &["not inside the model's folder"]);
    }
    assert_error(load("weights", "4").unwrap_err(), ErrorKind::InvalidFile, &["weight \"w\"", "weights is cut off"]);
    assert_error(load("absent", "0").unwrap_err(), ErrorKind::Io, &["m.onnx", "absent", "same folder"]);
    assert_error(with_external("weights", "3").load().unwrap_err(), ErrorKind::Io, &["load the model by its path"]);
}

#[cfg(unix)]
#[test]
fn a_model_and_its_data_may_be_links_into_their_repository() {
    let cache = tempfile::tempdir().unwrap();
    let [blobs, snapshot] = ["blobs", "snapshots/0a"].map(|name| cache.path().join("models--team--net").join(name));
    [&blobs, &snapshot].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let files = [("a1", "m.onnx", with_external("m.data", "0").file(19)), ("b2", "m.data", float_bytes(&[1.0, 2.0]))];
    for (hash, name, content) in files {
        fs::write(blobs.join(hash), content).unwrap();
        std::os::unix::fs::symlink(blobs.join(hash), snapshot.join(name)).unwrap();
    }
    let model = OnnxModel::load(&snapshot.join("m.onnx")).unwrap();
    assert_eq!(values::<f32>(&run(&model, &[counting(&[2])])), [1.0, 3.0]);
}

#[test]
fn open_dims_get_symbols_of_their_own_and_weights_are_not_inputs() {
    let model = sum().input("w", F32, "2").floats("w", &[2], &[0.0; 2]).input("z", I64, "n ? -1 ? 0").load().unwrap();
    let shapes: Vec<String> = model.inputs().iter().map(|port| format!("{} {:?}", port.name, port.shape)).collect();
    assert_eq!(shapes, ["x Some([2])", "z Some([n, z[1], z[2], z[3], 0])"]);
    assert_eq!(graph(build(&model)).inputs().len(), 2);
    assert_eq!((model.opset(), model.op_counts()), (19, [("Add".to_owned(), 1)].into()));
}

#[test]
fn an_output_without_a_type_takes_the_one_it_is_computed_in() {
    let model = sum().node("w = Neg x").node("s = Shape y").field(12, blob(1, "s")).load().unwrap();
    assert_eq!(model.outputs()[1].dtype, DType::I64);
}

#[test]
fn nodes_may_come_in_any_order_but_must_link_up() {
    let model = sum().node("w = Mul v v").node("v = Add x x").load().unwrap();
    assert_eq!(values::<f32>(&run(&model, &[counting(&[2])])), [0.0, 5.0]);
    let broken = [
        (sum(), "node \"make_y\": nothing defines its input \"w\""),
        (sum().node("w = Neg y"), "cycle"),
        (sum().node("w = Neg x").node("w = Abs x"), "\"w\" is defined twice"),
        (sum().node("w = Neg x").output("z", F32), "nothing defines output \"z\""),
    ];
    for (model, cause) in broken {
        assert_error(model.load().unwrap_err(), ErrorKind::InvalidFile, &["m.onnx", cause]);
    }
}

#[test]
fn everything_unsupported_is_listed_at_once() {
    let model = sum()
        .node("a = StringSplit x")
        .node("b = StringSplit a")
        .node("w = ImageDecoder b")
        .node_with("c = Cast x", &[int_attribute("to", 14)])
        .field(1, [blob(3, "fused"), blob(4, "Relu"), blob(7, "com.microsoft")].concat())
        .input("words", 8, "1")
        .field(11, [blob(1, "list"), blob(2, blob(5, []))].concat());
    let error = model.load().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    let expected = r#"m.onnx: the model uses what this version does not support:
  dtype complex: node "make_c"
  map type: input "list"
  op ImageDecoder: node "make_w"
  op StringSplit: node "make_a", node "make_b"
  op com.microsoft.Relu: node "fused""#;
    assert_eq!(error.message(), expected);
    assert_error(load(small().file(99)).unwrap_err(), ErrorKind::Unsupported, &["opset 99"]);
}

#[test]
fn no_attribute_input_or_output_is_ignored() {
    let image = Model::default().input("x", F32, "1 1 2").output("y", F32);
    let at_load = [
        (image.clone().node_with("y = Relu x", &[int_attribute("slope", 2)]), "attribute \"slope\" of Relu"),
        (image.clone().node_with("y = Gelu x", &[text_attribute("approximate", "fast")]), "\"fast\""),
    ];
    for (model, cause) in at_load {
        assert_error(model.load().unwrap_err(), ErrorKind::Unsupported, &["node \"make_y", cause]);
    }
    for (model, cause) in [
        (image.clone().node("y = Relu x x"), "(Relu): input 1"),
        (image.node("y i = Relu x").output("i", I64), "output \"i\""),
    ] {
        assert_error(build(&model.load().unwrap()).err().unwrap(), ErrorKind::Unsupported, &["node \"make_y", cause]);
    }
}

#[test]
fn other_kinds_of_file_are_named() {
    let torch = [&b"PK\x03\x04"[..], &[0; 22], &[14, 0, 0, 0], b"model/data.pkl"].concat();
    let files: [(&[u8], _); 6] = [
        (b"", "empty file"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"\x80\x02\x8a\x0a", "pickle"),
        (&torch, "torch.onnx.export"),
    ];
    for (content, hint) in files {
        assert_error(load(content.to_vec()).unwrap_err(), ErrorKind::InvalidFile, &["m.onnx", hint, "help:"]);
    }
}

#[test]
fn every_truncation_is_refused() {
    let file = small().file(19);
    assert_eq!(run(&load(file.clone()).unwrap(), &[counting(&[3, 1, 4, 4])]).shape(), [3, 2]);
    for len in 0..file.len() {
        assert_error(load(file[..len].to_vec()).unwrap_err(), ErrorKind::InvalidFile, &["m.onnx", "help:"]);
    }
}

#[test]
fn a_changed_byte_never_causes_a_panic() {
    let (mut random, mut built) = (fastrand::Rng::with_seed(1), 0);
    let original = small().file(19);
    for _ in 0..5000 {
        let mut file = original.clone();
        file[random.usize(..original.len())] = if random.bool() { random.u8(..) } else { random.u8(..20) };
        built += usize::from(load(file).and_then(|model| build(&model)).is_ok());
    }
    assert!((100..4000).contains(&built), "{built} builds succeeded, so the changes miss either the reader or the ops");
}

#[test]
fn a_model_past_the_limit_is_saved_with_external_data() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    let ramp = |step: f32| (0..300).map(|at| at as f32 * step).collect::<Vec<_>>();
    let model = Model::default().input("x", F32, "300").output("y", F32);
    let model = model.floats("a", &[300], &ramp(2.0)).floats("small", &[1], &[0.5]).floats("b", &[300], &ramp(4.0));
    let file = model.node("p = Add x a").node("q = Add p small").node("y = Add q b").file(17);

    onnx::save(&path, file.clone(), file.len()).unwrap();
    assert!(fs::read(&path).unwrap() == file && !onnx::data_path(&path).exists());
    assert_eq!(onnx::save(&path, file.clone(), 100).unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(fs::read(&path).unwrap() == file && !onnx::data_path(&path).exists());

    onnx::save(&path, file, 1000).unwrap();
    assert!(path.metadata().unwrap().len() <= 1000 && folder.path().join("m.onnx.data").exists());
    let sums = run(&OnnxModel::load(&path).unwrap(), &[counting(&[300])]);
    assert_eq!(values::<f32>(&sums), ramp(7.0).iter().map(|sum| sum + 0.5).collect::<Vec<_>>());
}
