//! A folder to work in, and what a call of `weft` left behind.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use tensorweft::{Element, load_tensors};

use crate::onnx::{self, F32, F64, I32, I64};

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `model.onnx`.
    pub fn with_model(model: Vec<u8>) -> Self {
        let folder = Self::new();
        folder.write("model.onnx", model);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// `weft` in this folder, on the CPU. `line` is split at spaces, and `~` stands for a space within an argument.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weft"));
        command.args(line.split_whitespace().map(|argument| argument.replace('~', " "))).current_dir(self.0.path());
        command.env("WEFT_DEVICE", "cpu").env("WEFT_THREADS", "1").env("HF_HUB_OFFLINE", "1");
        command.env("HF_HUB_CACHE", self.path("hub-cache"));
        command
    }

    pub fn weft(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// The shape and values of an array in `out.npz`.
    pub fn saved<T: Element>(&self, name: &str) -> (Vec<usize>, Vec<T>) {
        let (_, tensor) = load_tensors(self.path("out.npz")).unwrap().into_iter().find(|(key, _)| key == name).unwrap();
        (tensor.shape().unwrap().to_vec(), tensor.to_vec().unwrap())
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(self.stdout.contains(part), "no {part:?} on stdout: {self:#?}");
        }
        self
    }

    #[track_caller]
    pub fn logs(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(self.stderr.contains(part), "no {part:?} on stderr: {self:#?}");
        }
        self
    }

    /// Bad input: status 2, a cause and a remedy.
    #[track_caller]
    pub fn refuses(self, parts: &[&str]) -> Self {
        self.exits(2).logs(&["error: ", "\n  help: "]).logs(parts)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A `.npy` file. `shape` is a Python tuple.
pub fn npy(dtype: u64, shape: &str, values: &[f64]) -> Vec<u8> {
    let (_, code) = [(F32, "<f4"), (F64, "<f8"), (I32, "<i4"), (I64, "<i8")]
        .into_iter()
        .find(|(known, _)| *known == dtype)
        .unwrap();
    let header = format!("{:117}\n", format!("{{'descr': '{code}', 'fortran_order': False, 'shape': {shape}, }}"));
    [&b"\x93NUMPY\x01\x00\x76\x00"[..], header.as_bytes(), &onnx::raw(dtype, values)].concat()
}

#[track_caller]
pub fn assert_close(actual: &[impl Into<f64> + Copy + std::fmt::Debug], expected: &[f64]) {
    let close = actual.iter().zip(expected).all(|(&actual, expected)| (actual.into() - expected).abs() < 1e-4);
    assert!(close && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}
