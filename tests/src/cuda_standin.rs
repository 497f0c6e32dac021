//! Puts the stand-in in the place of NVIDIA's driver.

use std::path::Path;
use std::process::Command;

use crate::standin::StandIn;

pub const CUDA: StandIn = StandIn { name: "cuda", install };

fn install(library: &Path, folder: &Path, child: &mut Command) -> std::io::Result<()> {
    child.env("LD_LIBRARY_PATH", folder).env_remove("CUDA_VISIBLE_DEVICES");
    std::fs::copy(library, folder.join("libcuda.so.1")).map(drop)
}
