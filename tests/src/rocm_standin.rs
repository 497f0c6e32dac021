//! Puts the stand-in in the place of ROCm.

use std::path::Path;
use std::process::Command;

use crate::standin::StandIn;

pub const ROCM: StandIn = StandIn { name: "rocm", install };

/// Makes `folder` an installation of ROCm 6, and gives it a cache of its own.
fn install(library: &Path, folder: &Path, child: &mut Command) -> std::io::Result<()> {
    std::fs::create_dir(folder.join("lib"))?;
    for name in ["libamdhip64.so.6", "libhiprtc.so.6"] {
        std::fs::copy(library, folder.join("lib").join(name))?;
    }
    child.env("ROCM_PATH", folder).env("WEFT_CACHE_DIR", folder.join("cache"));
    for selector in ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"] {
        child.env_remove(selector);
    }
    Ok(())
}
