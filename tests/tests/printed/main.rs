//! The vendors' own compilers take the printed kernels, with no device: ptxas the PTX and hiprtc the HIP.
//!
//! An ordinary run takes a sample that has every generator, and gives ptxas the kernels that need most registers too:
//! all the matrix cases, and the workloads at full size. `WEFT_TEST_TIER=full` takes every kernel of every case. A test
//! whose compiler `scripts/setup.sh` has not installed is skipped.

mod bands;
mod hiprtc;
mod kernels;
mod ptxas;
mod tiles;
mod training;
mod workloads;

use std::path::{Path, PathBuf};

use libtest_mimic::{Arguments, Trial};
use tensorweft_kernels::{HipTarget, PtxTarget, Target};

use self::kernels::Wanted;

const PTXAS: &str = "ptxas/nvidia/cuda_nvcc/bin/ptxas";

fn cached(name: &str, path: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.cache").join(path);
    tensorweft_tests::expect_if_installed(name, path.exists().then_some(path))
}

fn trial(name: String, tool: Option<PathBuf>, run: impl FnOnce(&Path) -> Result<(), String> + Send + 'static) -> Trial {
    let absent = tool.is_none();
    Trial::test(name, move || Ok(run(&tool.ok_or("the compiler is absent")?)?)).with_ignored_flag(absent)
}

fn main() {
    use Wanted::{Both, Matrix, Plain};
    let mut trials = Vec::new();
    for (gfx, wave, wanted) in
        [("gfx900", 64, Plain), ("gfx90a", 64, Both), ("gfx942", 64, Matrix), ("gfx1100", 32, Both)]
    {
        trials.push(trial(format!("hiprtc::{gfx}"), cached("hiprtc", "hip/lib/libhiprtc.so"), move |library| {
            let kernels =
                kernels::of(&Target::Hip(HipTarget { gfx: gfx.into(), wave, matrix: true, cores: None }), wanted)?;
            kernels.chunks(kernels::BATCH).try_for_each(|batch| hiprtc::compile(library, gfx, batch))
        }));
    }
    // sm_120 stands for a card that is newer than the printer.
    let cards = [(61, false, Plain), (70, false, Plain), (75, false, Both), (80, false, Both), (90, false, Both)];
    for (sm, tf32, wanted) in cards.into_iter().chain([(80, true, Matrix), (90, true, Matrix), (120, false, Matrix)]) {
        let name = format!("ptxas::sm_{sm}{}", if tf32 { "_tf32" } else { "" });
        trials.push(trial(name, cached("ptxas", PTXAS), move |program| {
            let kernels =
                kernels::of(&Target::Ptx(PtxTarget { sm, matrix: true, tf32, wgmma: false, cores: None }), wanted)?;
            kernels.chunks(kernels::BATCH).try_for_each(|batch| ptxas::assemble(program, &format!("sm_{sm}"), batch))
        }));
    }
    trials.push(trial("ptxas::sm_90a".into(), cached("ptxas", PTXAS), |program| {
        ptxas::assemble(program, "sm_90a", &kernels::for_sm_90a())
    }));
    let counts: [(&str, fn()); 8] = [
        ("bands::are_found_in_exported_masks", bands::are_found_in_exported_masks),
        ("matrix_instructions_are_used_only_where_allowed", kernels::matrix_instructions_are_used_only_where_allowed),
        ("nbody_stores_no_pairs", workloads::nbody_stores_no_pairs),
        ("tiles::follow_the_batch", tiles::follow_the_batch),
        ("tiles::new_sizes_seldom_compile", tiles::new_sizes_seldom_compile),
        ("tiles::pointwise_convs_take_wgmma", tiles::pointwise_convs_take_wgmma),
        ("training::attention_stores_no_scores", training::attention_stores_no_scores_in_its_backward_pass),
        ("training::resnet50_takes_at_most_600_launches", training::resnet50_takes_at_most_600_launches),
    ];
    for (name, test) in counts {
        trials.push(Trial::test(name, move || {
            test();
            Ok(())
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
