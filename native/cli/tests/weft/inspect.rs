//! `weft inspect`, and made-up inputs.

use std::fs;

use serde_json::json;

use crate::onnx::{F32, F64, Graph, I64, dense, echo};
use crate::support::Folder;

#[test]
fn shows_ports_ops_and_the_plan() {
    let folder = Folder::with_model(dense());
    folder.weft("inspect .").exits(0).prints(&["x  f32[batch, 2]", "y  f32[batch, 3]", "1  MatMul", "kernel launches"]);
    let report = folder.weft("inspect . --json --shape x=1000x2").exits(0).json();
    assert_eq!(
        report["inputs"],
        json!([{"name": "x", "dtype": "f32", "shape": ["batch", 2], "is_sequence": false, "is_optional": false}])
    );
    assert_eq!(report["ops"], json!({"MatMul": 1, "Add": 1, "Relu": 1}));
    assert_eq!([&report["kernel_launches"], &report["distinct_kernels"], &report["host_ops"]], [1, 1, 0]);
    assert!(report["peak_bytes"].as_u64().unwrap() >= 1000 * 3 * 4);
}

#[test]
fn a_launch_has_its_tile_workgroups_bytes_and_unit() {
    let folder = Folder::with_model(dense());
    let line = "inspect . --emit wgsl --out k --shape x=1000x2";
    folder.weft(line).exits(0).prints(&["workgroups", "64x16", "fma"]);
    let launch = &folder.weft(&format!("{line} --json")).exits(0).json()["launches"][0];
    assert_eq!(
        [&launch["tile"], &launch["workgroups"], &launch["unit"]],
        [&json!([64, 16]), &json!(16), &json!("fma")]
    );
    assert_eq!(launch["bytes"], 4 * (1000 * 2 + 2 * 3 + 3 + 1000 * 3));
    let on_cpu = folder.weft("inspect . --device cpu --json").exits(0).json();
    assert!(on_cpu["launches"][0]["unit"].is_null());
}

#[test]
fn a_step_of_training_has_the_backward_pass_and_the_update() {
    let folder = Folder::with_model(dense());
    for device in ["--device cpu", "--emit ptx --out k"] {
        let report = folder.weft(&format!("inspect . --train --batch 100 {device} --json")).exits(0).json();
        let launches = report["launches"].as_array().unwrap();
        // The matmul and its weights' gradient.
        let flops: u64 = launches.iter().map(|launch| launch["flops"].as_u64().unwrap()).sum();
        assert_eq!(flops, 2 * (2 * 100 * 2 * 3));
        assert!(launches.iter().any(|launch| launch["node"] == "update"), "{report}");
    }
    Folder::with_model(echo(&[("x", F32, "1 2 3")])).weft("inspect . --train").refuses(&["classifier"]);
}

#[test]
fn open_sizes_follow_the_flags_and_each_other() {
    let inputs = [("ids", I64, "batch tokens"), ("mask", I64, "batch ?"), ("image", F32, "batch c h w")];
    let folder = Folder::with_model(echo(&inputs));
    let shapes =
        |flags: &str| folder.weft(&format!("inspect . --json {flags}")).exits(0).json()["input_shapes"].clone();
    assert_eq!(shapes(""), json!({"ids": [1, 128], "mask": [1, 128], "image": [1, 3, 224, 224]}));
    assert_eq!(shapes("--batch 2"), json!({"ids": [2, 128], "mask": [2, 128], "image": [2, 3, 224, 224]}));
    assert_eq!(shapes("--shape ids=3x7"), json!({"ids": [3, 7], "mask": [3, 7], "image": [3, 3, 224, 224]}));
    folder.weft("inspect .").logs(&["batch = 1", "tokens = 128", "h = 224"]);
}

#[test]
fn shapes_that_do_not_fit_are_refused() {
    let folder = Folder::with_model(dense());
    folder.weft("inspect . --shape y=1x2").refuses(&["no input named \"y\""]);
    folder.weft("inspect . --shape x=1x3").refuses(&["[1, 3]"]);
    folder.weft("inspect . --shape x=9000000000x2").refuses(&["limit"]);
    folder.weft("inspect . --shape x=1x2 --batch 4").refuses(&["--batch 4"]);
    Folder::with_model(echo(&[("x", F32, "1 2")])).weft("bench . --batch 4").refuses(&["--batch 4"]);
}

#[test]
fn wgsl_is_written_without_a_device() {
    let folder = Folder::with_model(dense());
    let report = folder.weft("inspect . --emit wgsl --out new/kernels --device cuda:99 --json").exits(0).json();
    let files: Vec<_> = fs::read_dir(folder.path("new/kernels")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty() && report["distinct_kernels"] == files.len());
    for file in files {
        assert!(file.extension().unwrap() == "wgsl" && fs::read_to_string(file).unwrap().contains("@compute"));
    }
    folder.weft("inspect . --emit wgsl --out model.onnx").refuses(&["model.onnx"]);
}

#[test]
fn host_ops_are_counted_and_named() {
    // WGSL has no f64.
    let folder = Folder::with_model(
        Graph::default().input("x", F64, "4").node("Sqrt", &["x"], "y").output("y", F64, "4").model(),
    );
    assert_eq!(folder.weft("inspect . --emit wgsl --out k --json").exits(0).logs(&["CPU"]).json()["host_ops"], 1);
}

#[test]
fn ptx_and_hip_are_written_for_the_target_without_a_device() {
    for (language, target, mark) in
        [("ptx", "sm_61", ".target sm_61"), ("ptx", "sm_80", ".target sm_80"), ("hip", "gfx90a", "weft_main")]
    {
        let folder = Folder::with_model(dense());
        let line = format!("inspect . --out k --emit {language} --target {target} --device cuda:99 --json");
        let report = folder.weft(&line).exits(0).json();
        let [file] = &report["files"].as_array().unwrap()[..] else { panic!("{report}") };
        let path = folder.path("k").join(file.as_str().unwrap());
        assert!(path.extension().unwrap() == language && fs::read_to_string(path).unwrap().contains(mark));
    }
}

#[test]
fn a_target_of_another_language_is_refused() {
    for flags in [
        "ptx --target gfx90a",
        "ptx --target sm_52",
        "ptx --target sm_80a",
        "hip --target sm_80",
        "hip --target gfx9",
        "wgsl --target x",
    ] {
        Folder::with_model(dense()).weft(&format!("inspect . --out k --emit {flags}")).refuses(&[]);
    }
}
