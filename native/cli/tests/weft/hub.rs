//! `hf:` models, against a stand-in hub that the tests serve on the loopback interface.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::onnx::{F32, Graph, I64, raw};
use crate::support::{Folder, Outcome};
use crate::text::tokenizer;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves `files` as the repository `team/net`, and returns the address.
fn serve(files: Vec<(&'static str, Vec<u8>)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let siblings: Vec<_> = files.iter().map(|(name, _)| json!({"rfilename": name})).collect();
    let listing = json!({"id": "team/net", "sha": COMMIT, "siblings": siblings}).to_string().into_bytes();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let [method, path, ..] = head[0].split(' ').collect::<Vec<_>>()[..] else { continue };
            let file = path.strip_prefix("/team/net/resolve/").and_then(|rest| rest.split_once('/'));
            let body = match file {
                Some((_, wanted)) => files.iter().find(|(name, _)| *name == wanted).map(|(_, body)| body),
                None => path.starts_with("/api/models/team/net").then_some(&listing),
            };
            let (status, body) = body.map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
            let tag = BuildHasherDefault::<DefaultHasher>::default().hash_one(body);
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\nETag: \"{tag}\"\r\nX-Repo-Commit: {COMMIT}\r\n\r\n",
                body.len()
            );
            let _ = (&stream).write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { body }].concat());
        }
    });
    address
}

fn online(folder: &Folder, hub: &str, line: &str) -> Outcome {
    served_by(hub, folder.command(line))
}

fn served_by(hub: &str, mut command: std::process::Command) -> Outcome {
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", hub).env("NO_PROXY", "127.0.0.1");
    Outcome::of(command.env_remove("HF_TOKEN").env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"))
}

#[test]
fn a_model_comes_with_its_data_and_side_files_and_then_works_offline() {
    let graph = Graph::default().input("input_ids", I64, "batch tokens").external_weight("table", &[4], "table.bin");
    let model = graph.node("Gather", &["table", "input_ids"], "y").output("y", F32, "batch tokens").model();
    let hub = serve(vec![
        ("onnx/model.onnx", model),
        ("onnx/model_quantized.onnx", b"not wanted".to_vec()),
        ("onnx/table.bin", raw(F32, &[5.0, 6.0, 7.0, 8.0])),
        ("tokenizer.json", tokenizer().into_bytes()),
    ]);
    let (folder, line, answer) = (Folder::new(), "run hf:team/net --text north~east", ["[5.0000, 7.0000, 6.0000]"]);
    folder.weft(line).refuses(&["HF_HUB_OFFLINE", "not in the cache"]);
    online(&folder, &hub, line).exits(0).prints(&answer);
    let snapshot = folder.path("hub-cache/models--team--net/snapshots").join(COMMIT);
    assert!(snapshot.join("onnx/table.bin").exists() && !snapshot.join("onnx/model_quantized.onnx").exists());

    folder.weft(line).exits(0).prints(&answer).logs(&["using the cached"]);
    folder.weft("run hf:team/net/onnx/model.onnx --text north~east").exits(0).prints(&answer);
    online(&folder, &format!("{hub}/out-of-order"), line).exits(0).prints(&answer).logs(&["using the cached"]);
    online(&folder, &hub, "inspect hf:team/net/net.onnx").refuses(&["no file net.onnx", "onnx/model.onnx"]);
    online(&folder, &hub, "inspect hf:team/net --signature serve").refuses(&["a signature is named"]);
}

#[test]
fn jobs_fill_one_cache_at_once() {
    let model = Graph::default().input("x", F32, "2").node("Relu", &["x"], "y").output("y", F32, "2").model();
    let (folder, hub) = (Folder::new(), serve(vec![("model.onnx", model)]));
    let job = || _ = online(&folder, &hub, "inspect hf:team/net").exits(0).prints(&["Relu"]);
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(job)));
    folder.weft("inspect hf:team/net").exits(0).logs(&["using the cached"]);
}

#[test]
fn a_cache_that_cannot_be_written_is_no_error() {
    let model = Graph::default().input("x", F32, "2").node("Relu", &["x"], "y").output("y", F32, "2").model();
    let (folder, hub) = (Folder::new(), serve(vec![("model.onnx", model)]));
    // A file in the folder's place stops even root.
    folder.write("hub-cache", "");
    folder.write("scratch/other", "");
    let mut command = folder.command("inspect hf:team/net");
    command.env("TMPDIR", folder.path("scratch"));
    served_by(&hub, command).exits(0).prints(&["Relu"]).logs(&["for this run only", "HF_HOME"]);
    assert_eq!(std::fs::read_dir(folder.path("scratch")).unwrap().count(), 1);
}

#[test]
fn names_that_lead_to_no_model_get_a_remedy() {
    let (folder, hub) = (Folder::new(), serve(vec![("model.safetensors", vec![0])]));
    online(&folder, &hub, "inspect hf:team/net").refuses(&["no .onnx file", "export"]);
    online(&folder, &hub, "inspect hf:team/other").refuses(&["hf:team/other", "does not exist", "spelling"]);
    for name in ["hf:", "hf:net", "hf:team/net/../x.onnx"] {
        folder.weft(&format!("inspect {name}")).refuses(&["hf:OWNER/REPO"]);
    }
}

#[test]
fn a_model_in_a_subfolder_has_that_folders_side_files() {
    let model = || crate::onnx::echo(&[("input_ids", I64, "batch tokens")]);
    let limit = |key: &str, tokens: usize| json!({key: tokens}).to_string().into_bytes();
    let hub = serve(vec![
        ("config.json", limit("n_positions", 2)),
        ("tokenizer_config.json", limit("model_max_length", 3)),
        ("tokenizer.json", tokenizer().into_bytes()),
        ("fp16/model.onnx", model()),
        ("other/onnx/model.onnx", model()),
        ("other/config.json", limit("n_positions", 4)),
        ("other/tokenizer.json", tokenizer().into_bytes()),
    ]);
    let folder = Folder::new();
    for (file, tokens) in [("fp16/model.onnx", 2), ("other/onnx/model.onnx", 4)] {
        let outcome = online(&folder, &hub, &format!("run hf:team/net/{file} --json --text {}", "east~".repeat(9)));
        assert_eq!(outcome.exits(0).json()["input_shapes"]["input_ids"], json!([1, tokens]));
    }
}
