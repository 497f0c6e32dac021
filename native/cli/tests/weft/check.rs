//! `weft check`.

use serde_json::{Value, json};

use crate::onnx::{F32, F64, I64, dense, echo, tensor, unsupported};
use crate::support::Folder;

/// A data set for the dense model, whose right answer is `[1.5, 2, 1]`.
fn write_case(folder: &Folder, case: &str, set: usize, expected: &[f64]) {
    folder.write(&format!("{case}/model.onnx"), dense());
    folder.write(&format!("{case}/test_data_set_{set}/input_0.pb"), tensor("x", F32, &[1, 2], &[1.0, 2.0]));
    folder.write(&format!("{case}/test_data_set_{set}/output_0.pb"), tensor("y", F32, &[1, 3], expected));
}

fn counts(report: &Value) -> Value {
    json!(["passed", "failed", "unsupported", "errors", "passed_with_host_ops"].map(|key| &report[key]))
}

#[test]
fn a_right_case_passes_fused_and_unfused() {
    let folder = Folder::new();
    write_case(&folder, "a", 0, &[1.5, 2.0019, 1.0]);
    folder.weft("check a --no-fuse").exits(0).prints(&["1 passed"]);
    assert_eq!(counts(&folder.weft("check a --json").exits(0).json()), json!([1, 0, 0, 0, 0]));
}

#[test]
fn any_data_set_can_fail_and_shows_its_worst_element() {
    let folder = Folder::new();
    write_case(&folder, "a", 0, &[1.5, 2.0, 1.0]);
    write_case(&folder, "a", 10, &[1.51, 2.0, 1.25]);
    folder.weft("check a").exits(1).prints(&["test_data_set_10", "\"y\"", "2 of 3", "[0, 2]: got 1.0, expected 1.25"]);
    folder.write("a/data.json", "\u{feff}{\"atol\": 0.25,\r\n\"model_name\": \"a\"}");
    folder.weft("check a").exits(0);
    folder.write("a/data.json", r#"{"atol": -1}"#);
    folder.weft("check a").refuses(&["data.json"]);
}

#[test]
fn shapes_and_dtypes_must_match() {
    let folder = Folder::new();
    write_case(&folder, "a", 0, &[0.0; 3]);
    for (dtype, shape, shown) in [(F32, &[3][..], "expected f32[3]"), (F64, &[1, 3], "expected f64[1, 3]")] {
        folder.write("a/test_data_set_0/output_0.pb", tensor("y", dtype, shape, &[1.5, 2.0, 1.0]));
        folder.weft("check a").exits(1).prints(&[shown]);
    }
}

#[test]
fn nan_equals_nan_and_integers_are_exact() {
    for (dtype, given, expected, status) in
        [(F32, f64::NAN, f64::NAN, 0), (F32, f64::NAN, 1.0, 1), (I64, 1e6, 1e6 + 1.0, 1)]
    {
        let folder = Folder::with_model(echo(&[("x", dtype, "1")]));
        folder.write("test_data_set_0/input_0.pb", tensor("", dtype, &[1], &[given]));
        folder.write("test_data_set_0/output_0.pb", tensor("", dtype, &[1], &[expected]));
        assert_eq!(folder.weft("check . --json").exits(status).json()["failed"], status);
    }
}

#[test]
fn files_go_in_numeric_order() {
    let sizes: Vec<String> = (0..12).map(|size| size.to_string()).collect();
    let folder = Folder::with_model(echo(&sizes.iter().map(|size| (&size[..], F32, &size[..])).collect::<Vec<_>>()));
    for size in 0..12 {
        for kind in ["input", "output"] {
            folder
                .write(&format!("test_data_set_0/{kind}_{size}.pb"), tensor("", F32, &[size as u64], &vec![1.0; size]));
        }
    }
    folder.weft("check .").exits(0);
}

#[test]
fn one_bad_case_does_not_stop_the_rest() {
    let folder = Folder::new();
    for case in ["all/cut", "all/odd", "all/right"] {
        write_case(&folder, case, 0, &[1.5, 2.0, 1.0]);
    }
    folder.write("all/cut/model.onnx", &dense()[..20]);
    folder.write("all/odd/model.onnx", unsupported());
    write_case(&folder, "wrong", 0, &[0.0; 3]);

    let report = folder.weft("check all wrong --json").exits(1).json();
    assert_eq!(counts(&report), json!([1, 1, 1, 1, 0]));
    let statuses: Vec<&Value> = report["cases"].as_array().unwrap().iter().map(|case| &case["status"]).collect();
    assert_eq!(statuses, ["error", "unsupported", "passed", "failed"]);
    assert_eq!(
        counts(&folder.weft("check all/odd all/right --json").refuses(&["Twiddle"]).json()),
        json!([1, 0, 1, 0, 0])
    );
}

#[test]
fn nothing_to_compare_is_never_a_pass() {
    Folder::new().weft("check .").refuses(&["test_data_set_N"]);
    Folder::new().weft("check absent").refuses(&["absent"]);
    let folder = Folder::with_model(dense());
    folder.weft("check .").refuses(&["test_data_set_N"]);
    folder.write("test_data_set_0/input_0.pb", tensor("x", F32, &[1, 2], &[1.0, 2.0]));
    folder.weft("check .").refuses(&["0 outputs"]);
}
