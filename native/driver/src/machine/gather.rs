//! Reads the facts about this machine. Where a system does not have these files, nothing is claimed.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Barrier, Machine, Scheduler, Vendor};

/// Each scheduler, the variable that marks one of its jobs, and those that show that the job has GPUs.
const SCHEDULERS: [(Scheduler, &str, &[&str]); 3] = [
    (
        Scheduler { name: "Slurm", request: "--gres=gpu:1" },
        "SLURM_JOB_ID",
        &["SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"],
    ),
    (Scheduler { name: "PBS", request: "-l select=1:ngpus=1" }, "PBS_JOBID", &["PBS_GPUFILE"]),
    (Scheduler { name: "LSF", request: "-gpu num=1" }, "LSB_JOBID", &["CUDA_VISIBLE_DEVICES_ORIG"]),
];

const CONTAINER_FILES: [&str; 3] = ["/.dockerenv", "/run/.containerenv", "/.singularity.d"];
const CONTAINER_VARIABLES: [&str; 2] = ["container", "KUBERNETES_SERVICE_HOST"];

impl Machine {
    pub fn gather(vendor: &Vendor) -> Self {
        Self::under(Path::new("/"), &|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()), vendor)
    }

    fn under(root: &Path, variable: &dyn Fn(&str) -> Option<String>, vendor: &Vendor) -> Self {
        let at = |path: &str| root.join(path.trim_start_matches('/'));
        let selectors: Vec<(String, String)> =
            vendor.selectors.iter().filter_map(|&name| Some((name.into(), variable(name)?))).collect();
        let names_a_card = |value: &str| value.starts_with(|c: char| c.is_ascii_digit()) || value.contains("GPU-");
        let job = SCHEDULERS.iter().find(|(_, job, grants)| {
            variable(job).is_some()
                && grants.iter().all(|name| variable(name).is_none())
                && !selectors.iter().any(|(_, value)| names_a_card(value))
        });
        let mut machine = Self {
            in_container: CONTAINER_FILES.iter().any(|path| at(path).exists())
                || CONTAINER_VARIABLES.iter().any(|name| variable(name).is_some()),
            job_without_gpu: job.map(|(scheduler, ..)| *scheduler),
            selectors,
            ..Self::default()
        };
        // Under WSL the cards belong to Windows, and are all reached through /dev/dxg.
        if cfg!(target_os = "linux") && !at("/dev/dxg").exists() {
            let (bus, module) = (entries(&at("/sys/bus/pci/devices")), at("/sys/module").join(vendor.kernel_module));
            machine.no_card_on_bus = !bus.is_empty() && !bus.iter().any(|device| is_card(device, vendor));
            machine.module_missing = at("/proc/modules").exists() && !module.exists();
            machine.module_version = text(&module.join("version"));
            let control = barrier_at(&at(vendor.control_node)).map(|barrier| (vendor.control_node.into(), barrier));
            machine.barrier = control.or_else(|| card_barrier(&at(vendor.card_nodes.0), vendor));
        }
        machine
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn text(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Display controllers are of class 3, and accelerators with no display of class 0x12.
fn is_card(device: &Path, vendor: &Vendor) -> bool {
    text(&device.join("vendor")) == Some(format!("{:#06x}", vendor.pci_vendor))
        && text(&device.join("class")).is_some_and(|class| class.starts_with("0x03") || class.starts_with("0x12"))
}

fn barrier_at(node: &Path) -> Option<Barrier> {
    const EPERM: i32 = 1;
    let error = File::options().read(true).write(true).open(node).err()?;
    match error.kind() {
        ErrorKind::NotFound => Some(Barrier::Missing),
        ErrorKind::PermissionDenied if error.raw_os_error() == Some(EPERM) => Some(Barrier::Forbidden),
        ErrorKind::PermissionDenied => Some(Barrier::Denied),
        _ => None,
    }
}

/// What bars the first card, if every card is barred.
fn card_barrier(folder: &Path, vendor: &Vendor) -> Option<(String, Barrier)> {
    let (shown, prefix) = vendor.card_nodes;
    let number = |node: &PathBuf| node.file_name()?.to_str()?.strip_prefix(prefix)?.parse::<u32>().ok();
    let barrier =
        |number| Some((format!("{shown}/{prefix}{number}"), barrier_at(&folder.join(format!("{prefix}{number}")))?));
    let barriers: Vec<_> = entries(folder).iter().filter_map(number).map(barrier).collect::<Option<_>>()?;
    Some(barriers.into_iter().next().unwrap_or((format!("{shown}/{prefix}*"), Barrier::Missing)))
}

/// The file, with links resolved, of the loaded library whose name begins with `name`.
pub fn mapped_library(name: &str) -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let mut paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    paths.find(|path| path.file_name().is_some_and(|file| file.to_string_lossy().starts_with(name))).map(Path::to_owned)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    const VENDOR: Vendor = Vendor {
        name: "ACME",
        pci_vendor: 0x0abc,
        kernel_module: "acme",
        control_node: "/dev/acmectl",
        card_nodes: ("/dev", "acme"),
        selectors: &["ACME_VISIBLE_DEVICES"],
        container_flags: "",
    };

    fn gather(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Machine {
        let root = tempfile::tempdir().unwrap();
        for (path, contents) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Machine::under(root.path(), &variable, &VENDOR)
    }

    #[test]
    fn only_a_visible_bus_can_lack_a_card() {
        let on_bus = |vendor, class| [("sys/bus/pci/devices/a/vendor", vendor), ("sys/bus/pci/devices/a/class", class)];
        assert!(!gather(&[], &[]).no_card_on_bus);
        assert!(!gather(&on_bus("0x0abc\n", "0x030200\n"), &[]).no_card_on_bus);
        assert!(!gather(&on_bus("0x0abc\n", "0x120000\n"), &[]).no_card_on_bus);
        assert!(gather(&on_bus("0x0abc\n", "0x040300\n"), &[]).no_card_on_bus);
        assert!(gather(&on_bus("0x8086\n", "0x030000\n"), &[]).no_card_on_bus);
        assert!(!gather(&[("dev/dxg", ""), ("sys/bus/pci/devices/a/vendor", "0x1414")], &[]).no_card_on_bus);
    }

    #[test]
    fn the_first_missing_node_is_named() {
        let missing = |node: &str| Some((node.to_owned(), Barrier::Missing));
        assert_eq!(gather(&[], &[]).barrier, missing("/dev/acmectl"));
        assert_eq!(gather(&[("dev/acmectl", "")], &[]).barrier, missing("/dev/acme*"));
        assert_eq!(gather(&[("dev/acmectl", ""), ("dev/acme3", "")], &[]).barrier, None);
    }

    #[test]
    fn modules_and_containers_are_seen() {
        let loaded = gather(&[("proc/modules", ""), ("sys/module/acme/version", "1.2\n")], &[]);
        assert!(!loaded.module_missing && !loaded.in_container);
        assert_eq!(loaded.module_version.as_deref(), Some("1.2"));
        let bare = gather(&[("proc/modules", ""), (".dockerenv", "")], &[]);
        assert!(bare.module_missing && bare.in_container);
    }

    #[test]
    fn a_job_that_has_a_gpu_is_not_blamed() {
        let job = |also| gather(&[], &[("SLURM_JOB_ID", "7"), also]).job_without_gpu.map(|scheduler| scheduler.name);
        assert_eq!(job(("ACME_VISIBLE_DEVICES", "NoDevFiles")), Some("Slurm"));
        assert_eq!(job(("ACME_VISIBLE_DEVICES", "1")), None);
        assert_eq!(job(("SLURM_JOB_GPUS", "0")), None);
    }
}
