//! `weft bench` on its built-in workloads, and against a baseline.

use serde_json::{Value, json};

use crate::onnx::dense;
use crate::support::{Folder, assert_close};

#[test]
fn each_workload_is_checked_and_has_a_rate() {
    let folder = Folder::new();
    for name in ["matmul", "conv", "attention", "copy", "nbody"] {
        let unit = if name == "copy" { "GB/s" } else { "GFLOP/s" };
        folder.weft(&format!("bench {name} --size 9 --runs 1")).exits(0).prints(&[unit, "right"]);
    }
    let report = folder.weft("bench matmul --size 50 --batch 2 --precision f16 --repeat 2 --runs 3 --json");
    let report = report.exits(0).json();
    assert_eq!(report["input_shapes"], json!({"a": [2, 50, 50], "b": [50, 50]}));
    assert_eq!(
        [&report["precision"], &report["runs"], &report["check"]["passed"]],
        [&json!("f16"), &json!(3), &json!(true)]
    );
    assert_close(&[report["gflops_per_s"].as_f64().unwrap() * report["median_ms"].as_f64().unwrap()], &[0.5]);
}

#[test]
fn flags_that_do_not_apply_are_refused() {
    let folder = Folder::with_model(dense());
    folder.weft("bench . --precision f16").refuses(&["built-in"]);
    folder.weft("bench matmul --shape a=2x2").refuses(&["--size"]);
    folder.weft("bench nbody --precision f16").refuses(&["f16"]);
    folder.weft("bench matmul --size 999999").refuses(&["4 GiB"]);
    folder.weft("bench copy --size 8 --tf32").exits(0).logs(&["has no TF32"]);
}

#[test]
fn bf16_is_used_or_said_not_to_be() {
    let folder = Folder::with_model(dense());
    let has_it = tensorweft::Device::cpu().unwrap().info().features.iter().any(|feature| feature == "bf16");
    let outcome = folder.weft("bench matmul --size 128 --bf16 --json").exits(0);
    assert_eq!(outcome.json()["bf16"], has_it);
    if !has_it {
        outcome.logs(&["f32 stays f32"]);
    }
    assert_eq!(folder.weft("bench matmul --size 128 --json").exits(0).json()["bf16"], false);
}

#[test]
fn a_baseline_fails_past_its_threshold() {
    let folder = Folder::with_model(dense());
    let [model, copy] =
        [".", "copy --size 64"].map(|what| folder.weft(&format!("bench {what} --json")).exits(0).json());
    let with_median = |report: &Value, ms: f64| {
        let mut report = report.clone();
        report["median_ms"] = json!(ms);
        report
    };
    folder.write("base.json", format!("{:#}\n[{}]", with_median(&model, 1e6), with_median(&copy, 1e-6)));
    folder.weft("bench ./ --baseline base.json").exits(0).prints(&["within the threshold of 10%"]);
    let slower = folder.weft("bench copy --size 64 --baseline base.json --json").exits(1).json();
    assert_eq!(slower["baseline"]["passed"], false);
    let change = (slower["median_ms"].as_f64().unwrap() / 1e-6 - 1.0) * 100.0;
    assert_close(&[slower["baseline"]["change_percent"].as_f64().unwrap() / change], &[1.0]);
    folder.weft("bench copy --size 64 --baseline base.json --threshold 1e15").exits(0);

    for (flags, key) in [
        ("--size 65", "input_shapes"),
        ("--size 64 --precision f16", "precision"),
        ("--size 64 --threads 2", "threads"),
    ] {
        folder.weft(&format!("bench copy {flags} --baseline base.json")).refuses(&["no report of this run", key]);
    }
    let mut elsewhere = copy;
    elsewhere["device_name"] = json!("another");
    folder.write("base.json", elsewhere.to_string());
    folder.weft("bench copy --size 64 --baseline base.json").refuses(&["device_name is \"another\""]);
}

#[test]
fn a_file_that_is_no_baseline_is_refused() {
    let folder = Folder::new();
    for content in ["", "{", "[]", "3", r#"{"version": 1, "median_ms": 0}"#, r#"{"version": 2, "median_ms": 1}"#] {
        folder.write("base.json", content);
        folder.weft("bench copy --baseline base.json").refuses(&["base.json"]);
    }
}
