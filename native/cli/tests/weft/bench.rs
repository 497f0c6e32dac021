//! `weft bench`.

use serde_json::json;

use crate::onnx::{F32, Graph, I64, dense};
use crate::support::{Folder, assert_close};

#[test]
fn the_metrics_come_from_exactly_the_runs_asked_for() {
    let report = Folder::with_model(dense()).weft("bench . --runs 4 --threads 2 --batch 5 --json").exits(0).json();
    for (key, value) in
        [("version", json!(1)), ("device", json!("cpu")), ("software", json!(false)), ("threads", json!(2))]
    {
        assert_eq!(report[key], value);
    }
    assert_eq!(report["input_shapes"], json!({"x": [5, 2]}));
    let mut times: Vec<f64> = serde_json::from_value(report["times_ms"].clone()).unwrap();
    times.sort_by(f64::total_cmp);
    let [a, b, c, d] = times[..] else { panic!("{times:?}") };
    let metric = |key: &str| report[key].as_f64().unwrap();
    assert_close(&["min_ms", "median_ms", "mean_ms"].map(metric), &[a, (b + c) / 2.0, (a + b + c + d) / 4.0]);
    assert!(a > 0.0 && metric("load_ms") > 0.0 && metric("first_run_ms") > 0.0);
}

#[test]
fn the_profile_has_each_kernel() {
    let folder = Folder::with_model(dense());
    folder.weft("bench . --runs 1 --profile").exits(0).prints(&["median:", "GFLOP/s", "100.0%"]);
    let report = folder.weft("bench . --runs 1 --batch 10 --profile --json").exits(0).json();
    let [kernel] = &report["profile"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&kernel["launches"], &kernel["share"]), (&json!(1), &json!(1.0)));
    assert!(kernel["flops"].as_u64().unwrap() >= 2 * 10 * 2 * 3 && kernel["gflops_per_s"].as_f64().unwrap() > 0.0);
}

#[test]
fn the_profile_counts_bytes_and_writes_a_trace() {
    let graph = Graph::default().input("x", F32, "batch 2").weight("w", &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let graph = graph.node("MatMul", &["x", "w"], "h").node("Softmax", &["h"], "y");
    let folder = Folder::with_model(graph.output("y", F32, "batch 3").model());
    let report =
        folder.weft("bench . --runs 1 --batch 10 --device cpu --profile --trace t.json --json").exits(0).json();
    let matmul = report["profile"].as_array().unwrap().iter().find(|kernel| kernel["kernel"] == "matmul").unwrap();
    assert_eq!((&matmul["bytes"], &matmul["weight_bytes"]), (&json!(4 * (20 + 6 + 30)), &json!(4 * 6)));
    let limit = |key: &str| report["limits"][key].as_f64().unwrap();
    let least_ms = (120.0 / limit("gflops_per_s")).max(24.0 / limit("gb_per_s")) / 1e6;
    assert!((limit("least_ms") / least_ms - 1.0).abs() < 1e-9, "{report}");

    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(folder.path("t.json")).unwrap()).unwrap();
    let [_, first, second] = &trace["traceEvents"].as_array().unwrap()[..] else { panic!("{trace}") };
    assert_eq!((&first["cat"], &second["cat"], &second["ts"]), (&json!("matmul"), &json!("softmax"), &first["dur"]));
    folder.weft("bench . --trace t.json").exits(2);
}

#[test]
fn made_up_ids_fit_a_small_table() {
    let graph = Graph::default().input("ids", I64, "batch tokens").weight("table", &[2], &[1.0, 2.0]);
    let model = graph.node("Gather", &["table", "ids"], "y").output("y", F32, "batch tokens").model();
    Folder::with_model(model).weft("bench . --runs 1").exits(0).prints(&["ids i64[1, 128]"]);
}
