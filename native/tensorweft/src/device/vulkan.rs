//! Why wgpu finds no hardware GPU, and what to do about it.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use tensorweft_wgpu::Loader;

use super::request::unavailable;
use crate::Error;

const INSTALL_DRIVER: &str = "install the GPU's Vulkan driver: mesa-vulkan-drivers for AMD and Intel, or NVIDIA's own. \
    A container needs --device /dev/dri, or --gpus all with graphics in NVIDIA_DRIVER_CAPABILITIES";

/// `software` says that it found software adapters.
pub fn why_no_gpu(software: bool) -> Error {
    let loader = if software { Loader::Working } else { tensorweft_wgpu::loader() };
    explain(&loader, software, forbidden_render_node())
}

fn explain(loader: &Loader, software: bool, forbidden: Option<PathBuf>) -> Error {
    let found = if software { "only a software adapter was found" } else { "no adapter was found" };
    match (loader, forbidden) {
        (Loader::Missing(cause), _) if !cfg!(windows) => unavailable(
            format!("the Vulkan loader was not found ({cause})"),
            "install it: the package is libvulkan1 on Debian and Ubuntu, and vulkan-loader on Fedora",
        ),
        _ if cfg!(any(windows, target_vendor = "apple")) => {
            unavailable(found, "update the system and its graphics driver; a virtual machine must be given a GPU")
        }
        (_, Some(node)) => unavailable(
            format!("{found}, and this user may not open {}", node.display()),
            "add the user to the group that owns it, usually render, and log in again",
        ),
        (Loader::NoDriver(cause), None) => {
            unavailable(format!("the Vulkan loader has no driver that works ({cause})"), INSTALL_DRIVER)
        }
        (_, None) => unavailable(format!("{found} through Vulkan"), INSTALL_DRIVER),
    }
}

/// Mesa's drivers skip a card whose node they cannot open, and say nothing.
fn forbidden_render_node() -> Option<PathBuf> {
    let nodes = fs::read_dir("/dev/dri").ok()?.flatten();
    let forbidden = |node: &PathBuf| {
        File::options().read(true).write(true).open(node).is_err_and(|e| e.kind() == io::ErrorKind::PermissionDenied)
    };
    nodes
        .filter(|node| node.file_name().to_string_lossy().starts_with("renderD"))
        .map(|node| node.path())
        .find(forbidden)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn each_cause_has_its_own_reason_and_remedy() {
        let node = || Some(PathBuf::from("/dev/dri/renderD128"));
        for (error, reason, remedy) in [
            (explain(&Loader::Missing("libvulkan.so.1".into()), false, node()), "libvulkan.so.1", "libvulkan1"),
            (explain(&Loader::NoDriver("why".into()), false, None), "no driver", "mesa-vulkan-drivers"),
            (explain(&Loader::Working, false, None), "no adapter", "NVIDIA_DRIVER_CAPABILITIES"),
            (explain(&Loader::Working, true, None), "only a software adapter", "mesa-vulkan-drivers"),
            (explain(&Loader::Working, true, node()), "may not open /dev/dri/renderD128", "group"),
        ] {
            assert!(error.message().contains(reason) && error.help().unwrap().contains(remedy), "{error}");
        }
    }
}
