//! ROCm of several versions, with parts missing, and as AMD builds it. A child changes its own copy before it opens it.

use std::fs;
use std::path::{Path, PathBuf};

use tensorweft_graph::ErrorKind::DeviceUnavailable;
use tensorweft_tests::standin::Scenario;

use crate::executor::{assert_runs, program};
use crate::{assert_fails, cached_files, device, open};

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name: &str, body: fn()| Scenario::new(format!("installations::{name}"), body);
    let refusal = |name: &str, reason: &'static str| {
        Scenario::new(format!("installations::{name}"), move || assert_fails(open(0, false), DeviceUnavailable, reason))
    };
    let has_real = real().join("lib/libhiprtc.so.6").exists();
    // The reason for an empty list depends on the machine that the test runs on.
    vec![
        scenario("rocm_5_7_serves", rocm_5_7_serves).with("VERSION", 50_731_921),
        scenario("rocm_7_serves", || serves(".7", "ROCm 7.1")).with("VERSION", 70_125_424),
        scenario("the_newest_core_folder_serves", the_newest_core_folder_serves).with("VERSION", 71_400_000),
        refusal("rocm_5_4_is_too_old", "ROCm 5.4 is too old").with("VERSION", 50_422_803),
        refusal("no_card", "finds no GPU").with("CARDS", ""),
        refusal("all_cards_hidden", "finds no GPU").env("HIP_VISIBLE_DEVICES", -1),
        refusal("a_job_with_no_gpu", "Slurm job asked for no GPU").with("CARDS", "").env("SLURM_JOB_ID", 7),
        refusal("a_card_newer_than_rocm", "for gfx1300: HIPRTC_ERROR_COMPILATION: invalid").with("CARDS", "gfx1300/32"),
        scenario("some_cards_hidden", some_cards_hidden)
            .with("CARDS", "gfx900/64,gfx942/64,gfx1201/32")
            .env("ROCR_VISIBLE_DEVICES", "2,0"),
        scenario("matrix_instructions_are_listed", || {
            let features = tensorweft_rocm::cards().unwrap().into_iter().map(|card| card.features.join(" "));
            assert_eq!(features.collect::<Vec<_>>(), ["wave64 MFMA", "wave32 WMMA", "wave64", "wave32"]);
        })
        .with("CARDS", "gfx942/64,gfx1100/32,gfx908/64,gfx1201/32"),
        scenario("no_compiler", || {
            fs::remove_file(installed("libhiprtc.so.6")).unwrap();
            assert_fails(open(0, false), DeviceUnavailable, "compiler libhiprtc.so was not found");
        }),
        scenario("a_broken_runtime", || {
            fs::write(installed("libamdhip64.so.6"), "").unwrap();
            assert_fails(open(0, false), DeviceUnavailable, "libamdhip64.so.6 could not be loaded");
        }),
        scenario("the_real_runtime_finds_no_card", || assert_fails(open(0, false), DeviceUnavailable, "finds no GPU"))
            .env("ROCM_PATH", real().display())
            .only_if(has_real && !Path::new("/dev/kfd").exists()),
        scenario("the_real_compiler_fills_the_cache", the_real_compiler_fills_the_cache)
            .with("CARDS", "gfx90a/64,gfx1100/32,gfx1030/64,gfx999/64")
            .env("LD_LIBRARY_PATH", real().join("lib").display())
            .only_if(has_real),
    ]
}

/// Where `scripts/test` installs AMD's own libraries.
fn real() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../.cache/hip")
}

fn installed(library: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("ROCM_PATH").unwrap()).join("lib").join(library)
}

fn serves(suffix: &str, driver: &str) {
    for name in ["libamdhip64.so", "libhiprtc.so"] {
        fs::rename(installed(&format!("{name}.6")), installed(&format!("{name}{suffix}"))).unwrap();
    }
    let card = tensorweft_rocm::cards().unwrap().remove(0);
    assert_eq!([card.architecture, card.driver], ["gfx90a", driver]);
    assert_runs(&program(&device()), 1, 100);
}

fn the_newest_core_folder_serves() {
    let root = PathBuf::from(std::env::var_os("ROCM_PATH").unwrap());
    for version in ["7.9", "7.14"] {
        fs::create_dir_all(root.join(format!("core-{version}/lib"))).unwrap();
    }
    for name in ["libamdhip64.so", "libhiprtc.so"] {
        fs::rename(installed(&format!("{name}.6")), root.join(format!("core-7.14/lib/{name}.8"))).unwrap();
        fs::write(root.join(format!("core-7.9/lib/{name}.8")), "").unwrap();
    }
    assert_runs(&program(&device()), 1, 100);
}

/// ROCm 5 lacks the newer function for a card's properties, so its name is spoilt.
fn rocm_5_7_serves() {
    let (path, name) = (installed("libamdhip64.so.6"), b"PropertiesR0600");
    let mut library = fs::read(&path).unwrap();
    let exported = library.windows(name.len()).position(|bytes| bytes == name).unwrap();
    library[exported] = b'_';
    fs::write(path, library).unwrap();
    serves(".5", "ROCm 5.7");
}

fn some_cards_hidden() {
    let cards = tensorweft_rocm::cards().unwrap();
    let listed = cards.iter().map(|card| format!("{} {} {}", card.architecture, card.pci_id, card.features[0]));
    assert_eq!(listed.collect::<Vec<_>>(), ["gfx1201 0000:c2:00.0 wave32", "gfx900 0000:c0:00.0 wave64"]);
    assert_runs(&program(&open(1, false).unwrap()), 5, 100);
}

/// The stand-in runtime cannot load what AMD's compiler makes, but by then it has been cached.
fn the_real_compiler_fills_the_cache() {
    fs::copy(real().join("lib/libhiprtc.so.6"), installed("libhiprtc.so.6")).unwrap();
    for (ordinal, gfx) in ["gfx90a", "gfx1100", "gfx1030"].into_iter().enumerate() {
        assert_fails(open(ordinal, false), DeviceUnavailable, "hipModuleLoadData gave");
        let mut objects = cached_files().into_iter().map(|path| fs::read(path).unwrap());
        let has = |object: &[u8], text: &str| String::from_utf8_lossy(object).contains(text);
        assert!(objects.any(|object| has(&object, "weft_main.kd") && has(&object, &format!("amdhsa--{gfx}"))));
    }
    assert_fails(open(3, false), DeviceUnavailable, "for gfx999: its compiler does not list");
}
