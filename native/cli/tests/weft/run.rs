//! `weft run` on arrays.

use serde_json::json;
use tensorweft::{Tensor, save_tensors};

use crate::onnx::{self, F32, F64, I32, I64, dense, difference, echo};
use crate::support::{Folder, Outcome, assert_close, npy};

#[test]
fn shows_and_saves_the_outputs() {
    let folder = Folder::with_model(dense());
    folder.write("x.npy", npy(F32, "(2, 2)", &[1.0, 2.0, 3.0, -1.0]));
    let outcome = folder.weft("run model.onnx --input x.npy --output out.npz").exits(0);
    outcome.prints(&["device: cpu", "y: f32[2, 3]", "[1.5000, 2.0000, 1.0000, 3.5000, 0.0000, 0.0000]"]);
    assert_eq!(folder.saved::<f32>("y"), (vec![2, 3], vec![1.5, 2.0, 1.0, 3.5, 0.0, 0.0]));
}

#[test]
fn inputs_go_by_name_and_else_by_order() {
    let folder = Folder::with_model(difference());
    folder.write("five.npy", npy(F32, "(1,)", &[5.0]));
    folder.write("two.pb", onnx::tensor("", F32, &[1], &[2.0]));
    folder.write("b=é x.NPY", npy(F32, "(1,)", &[2.0]));
    let (five, two) = (Tensor::full(5f32, &[1]), Tensor::full(2f32, &[1]));
    save_tensors(folder.path("both.npz"), [("b", &two), ("a", &five)]).unwrap();
    save_tensors(folder.path("both.safetensors"), [("b", &two), ("a", &five)]).unwrap();
    save_tensors(folder.path("unnamed.npz"), [("arr_0", &five), ("arr_1", &two)]).unwrap();
    for files in [
        "five.npy two.pb",
        "b=two.pb a=five.npy",
        "two.pb a=five.npy",
        "five.npy b=é~x.NPY",
        "b=b=é~x.NPY five.npy",
        "both.npz",
        "both.safetensors",
        "unnamed.npz",
        "a=both.npz two.pb",
    ] {
        let report = folder.weft(&format!("run . --json --input {}", files.replace(' ', " --input "))).exits(0).json();
        assert_eq!(
            report["outputs"],
            json!([{"name": "y", "dtype": "f32", "shape": [1], "leading_values": [3.0]}]),
            "{files}"
        );
    }
}

#[test]
fn a_folder_gives_its_main_model() {
    for (main, other) in [("m/model.onnx", "m/a.onnx"), ("m/onnx/model.onnx", "m/a.onnx"), ("m/NET.ONNX", "m/a.txt")] {
        let folder = Folder::new();
        folder.write(main, dense());
        folder.write(other, "not a model");
        folder.write("x.npy", npy(F32, "(1, 2)", &[1.0, 2.0]));
        folder.weft("run m --input x.npy").exits(0).prints(&["[1.5000, 2.0000, 1.0000]"]);
    }
}

#[test]
fn numpy_default_widths_are_converted_with_a_notice() {
    let folder = Folder::with_model(echo(&[("x", F32, "1"), ("wide", I64, "1"), ("narrow", I32, "1")]));
    folder.write("f.npy", npy(F64, "(1,)", &[0.1]));
    folder.write("i.npy", npy(I32, "(1,)", &[-7.0]));
    folder.write("l.npy", npy(I64, "(1,)", &[9.0]));
    let outcome = folder.weft("run . --input f.npy --input i.npy --input l.npy --output out.npz").exits(0);
    outcome.logs(&["f.npy from f64 to f32", "i.npy from i32 to i64", "l.npy from i64 to i32"]);
    assert_eq!(folder.saved::<f32>("out_x").1, [0.1]);
    assert_eq!(folder.saved::<i64>("out_wide").1, [-7]);
    assert_eq!(folder.saved::<i32>("out_narrow").1, [9]);

    folder.write("l.npy", npy(I64, "(1,)", &[2147483648.0]));
    folder.weft("run . --input f.npy --input i.npy --input l.npy").refuses(&["\"narrow\"", "2147483648"]);
}

#[test]
fn json_stays_valid_with_nan() {
    let folder = Folder::with_model(echo(&[("x", F32, "3")]));
    folder.write("x.npy", npy(F32, "(3,)", &[f64::NAN, f64::NEG_INFINITY, 0.5]));
    let report = folder.weft("run . --input x.npy --json").exits(0).json();
    assert_eq!(report["outputs"][0]["leading_values"], json!(["NaN", "-Infinity", 0.5]));
    assert_eq!(report["device"], "cpu");
}

#[test]
fn labels_come_from_a_config_that_fits() {
    let folder = Folder::new();
    folder.write("onnx/model.onnx", echo(&[("x", F32, "n 3")]));
    folder.write("config.json", "\u{feff}{\r\n\"id2label\": {\"0\": \"ant\", \"1\": \"bee\", \"2\": \"cat\"}\r\n}");
    // The first row is logits, whose softmax is 1 : 5 : 2, and the second is probabilities already.
    folder.write("x.npy", npy(F32, "(2, 3)", &[0.0, 5f64.ln(), 2f64.ln(), 0.7, 0.1, 0.2]));
    let line = "run onnx/model.onnx --input x.npy";
    folder.weft(line).exits(0).prints(&["62.5%  bee\n  25.0%  cat\n  12.5%  ant", "70.0%  ant"]);
    let best = &folder.weft(&format!("{line} --json")).json()["labels"]["top"][0][0];
    assert_eq!((&best["index"], &best["label"]), (&json!(1), &json!("bee")));
    assert_close(&[best["probability"].as_f64().unwrap()], &[0.625]);

    folder.write("config.json", r#"{"id2label": {"0": "ant", "1": "bee"}}"#);
    assert!(!folder.weft(line).exits(0).stdout.contains("ant"));
    folder.write("config.json", "{");
    folder.weft(line).exits(0).logs(&["no labels", "config.json"]);
}

#[test]
fn names_from_a_model_stay_text() {
    let folder = Folder::with_model(echo(&[("x\u{1b}[2J\nforged", F32, "n\u{7}")]));
    folder.write("x.npy", npy(F32, "(1,)", &[1.0]));
    for line in ["run . --input x.npy", "run .", "inspect .", "bench . --runs 1 --profile"] {
        let Outcome { stdout, stderr, .. } = folder.weft(line);
        let text = stdout + &stderr;
        assert!(text.contains("forged") && !text.contains(['\u{1b}', '\u{7}']) && !text.contains("\nforged"), "{text}");
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = Folder::with_model(dense());
    for line in ["inspect .", "inspect . --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        Outcome::of(folder.command(line).stdout(writer.try_clone().unwrap()).stderr(writer)).exits(0);
    }
}
