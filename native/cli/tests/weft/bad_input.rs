//! Each mistake gets status 2, a cause and a remedy.

use crate::onnx::{F32, I64, dense, difference, unsupported};
use crate::support::{Folder, npy};

fn folder() -> Folder {
    let folder = Folder::with_model(dense());
    folder.write("x.npy", npy(F32, "(1, 2)", &[1.0, 2.0]));
    folder
}

#[test]
fn missing_files() {
    folder().weft("run absent.onnx --input x.npy").refuses(&["absent.onnx"]);
    folder().weft("run . --input absent.npy").refuses(&["absent.npy"]);
    folder().weft("run . --input x=absent.npy").refuses(&["cannot read absent.npy"]);
}

#[test]
fn cut_off_files() {
    let folder = folder();
    folder.write("cut.npy", &npy(F32, "(1, 2)", &[1.0, 2.0])[..131]);
    folder.weft("run . --input cut.npy").refuses(&["cut.npy"]);
    for length in [0, 10, dense().len() / 2, dense().len() - 1] {
        folder.write("cut.onnx", &dense()[..length]);
        folder.weft("run cut.onnx --input x.npy").refuses(&["cut.onnx"]);
    }
}

#[test]
fn a_folder_without_one_clear_model() {
    let folder = Folder::new();
    folder.weft("inspect .").refuses(&["no .onnx file"]);
    folder.write("a.onnx", dense());
    folder.write("b.onnx", dense());
    folder.weft("inspect .").refuses(&["a.onnx, b.onnx"]);
}

#[test]
fn a_wrong_shape_or_dtype() {
    let folder = folder();
    folder.write("long.npy", npy(F32, "(1, 3)", &[1.0, 2.0, 3.0]));
    folder.write("whole.npy", npy(I64, "(1, 2)", &[1.0, 2.0]));
    folder.weft("run . --input long.npy").refuses(&["\"x\"", "[1, 3]", "[batch, 2]"]);
    folder.weft("run . --input whole.npy").refuses(&["\"x\"", "i64", "f32"]);
}

#[test]
fn unknown_missing_repeated_and_surplus_inputs() {
    let folder = folder();
    folder.weft("run . --input image=x.npy").refuses(&["no input named \"image\"", "\"x\" f32[batch, 2]"]);
    folder.weft("run . --input x=x.npy --input x=x.npy").refuses(&["\"x\" is given twice"]);
    folder.weft("run . --input x.npy --input x.npy").refuses(&["the model has 1 input"]);
    folder.weft("run . --input x.npy --mean 0.5").refuses(&["no image"]);
    folder.write("two.onnx", difference());
    folder.weft("run two.onnx").refuses(&["\"a\" and \"b\""]);
}

#[test]
fn all_unsupported_ops_are_listed_with_their_nodes() {
    for command in ["run", "inspect", "bench"] {
        let outcome = Folder::with_model(unsupported()).weft(&format!("{command} . --json"));
        assert_eq!(outcome.refuses(&["Frobnicate", "make_t", "Twiddle", "make_y"]).stdout, "");
    }
}

#[test]
fn a_bad_output_path_is_refused_before_the_model_is_opened() {
    let folder = folder();
    folder.write("taken.npz/file", "");
    for (path, cause) in [("absent/out.npz", "not found"), ("out.txt", "extension"), ("taken.npz", "folder")] {
        folder.weft(&format!("run absent.onnx --output {path}")).refuses(&[&format!("cannot write {path}"), cause]);
    }
}

#[test]
fn bad_usage() {
    for line in [
        "",
        "fly",
        "run",
        "check",
        "bench . --runs 0",
        "bench . --threads 0",
        "bench . --shape x=1x-2",
        "inspect . --emit wgsl",
    ] {
        let outcome = folder().weft(line).exits(2);
        assert!(outcome.stdout.is_empty() && !outcome.stderr.is_empty(), "{line}");
    }
}
