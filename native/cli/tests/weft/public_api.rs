//! `weft` is a client of the public library, so that it feels what users lack. Only diagnostics may look inside.

use std::fs;
use std::path::{Path, PathBuf};

/// Files in `src`, and the folders of their modules.
const DIAGNOSTICS: &[&str] = &[
    // It tells a crash of ROCm's runtime from any other.
    "abort",
    "commands/bench/profile",
    "commands/bench/trace",
    "commands/bench/training",
    "commands/bench/workload",
    "commands/check",
    "commands/compare",
    "commands/devices",
    "commands/doctor",
    "commands/inspect",
    "commands/selftest",
    "commands/tune",
];

/// The hidden module, and the hidden methods that lead to the same types.
const HIDDEN: &[&str] = &["internal", "handle()", "demand()"];

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn only_diagnostics_use_the_hidden_module() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let looks_inside = |file: &PathBuf| {
        let source = fs::read_to_string(file).unwrap();
        let mut code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
        code.any(|line| HIDDEN.iter().any(|name| line.contains(name)))
    };
    let (diagnostics, others): (Vec<PathBuf>, Vec<PathBuf>) = files_under(&root)
        .into_iter()
        .filter(looks_inside)
        .partition(|file| DIAGNOSTICS.iter().any(|module| file.with_extension("").starts_with(root.join(module))));
    assert!(!diagnostics.is_empty(), "the search finds nothing, so the hidden names have changed");
    assert!(others.is_empty(), "{others:?} use hidden items; make what they need public, and document it");
}
