//! `weft selftest`.

use std::fs;

use tensorweft::internal::kernels::{FAMILIES, GPU_FAMILIES, WARM_RUNS};

use crate::support::Folder;

#[test]
fn every_family_runs_and_is_in_the_junit_file() {
    let (folder, families) = (Folder::new(), [FAMILIES, GPU_FAMILIES, &[WARM_RUNS]].concat());
    let report = folder.weft("selftest --seconds 0 --junit out.xml --json").exits(0).json();
    assert_eq!([&report["passed"], &report["failed"], &report["cases"]], [families.len(), 0, 2 * families.len()]);
    let xml = fs::read_to_string(folder.path("out.xml")).unwrap();
    assert!(xml.contains(&format!(r#"tests="{}" failures="0" errors="0" skipped="0""#, families.len())), "{xml}");
    assert!(families.iter().all(|family| xml.contains(&format!(r#" name="{}""#, family.name))));
}

#[test]
fn with_time_enough_a_family_runs_whole() {
    Folder::new().weft("selftest --family casts --seconds 999").exits(0).prints(&["1 passed, 0 failed; 13 of 13"]);
    Folder::new().weft("selftest --family nothing").exits(2).logs(&["nothing"]);
}

#[test]
fn an_absent_device_is_an_error_in_the_junit_file_too() {
    let folder = Folder::new();
    folder.weft("selftest --device cuda:99 --junit out.xml").exits(3).logs(&["cuda:99"]);
    let xml = fs::read_to_string(folder.path("out.xml")).unwrap();
    assert!(xml.contains(r#"errors="1""#) && xml.contains("cuda:99"), "{xml}");
    folder.weft("selftest --junit no/such/folder.xml").refuses(&["folder.xml"]);
}
