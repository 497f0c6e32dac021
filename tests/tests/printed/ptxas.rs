//! Assembles PTX, and holds that every kernel keeps all of its values in registers.

use std::path::Path;
use std::process::Command;

use crate::kernels::Kernel;

const NO_SPILLS: &str = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";

pub fn assemble(ptxas: &Path, card: &str, kernels: &[Kernel]) -> Result<(), String> {
    // A module has one header, which ends at the first empty line.
    let texts: Vec<String> = kernels.iter().map(Kernel::renamed).collect();
    let entries = texts[1..].iter().map(|text| text.split_once("\n\n").expect("there is a header").1);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("module.ptx"), texts[0].clone() + &entries.collect::<String>()).unwrap();

    let arguments = ["--verbose", &format!("--gpu-name={card}"), "module.ptx"];
    let output =
        Command::new(ptxas).args(arguments).current_dir(&folder).output().map_err(|error| error.to_string())?;
    let log = String::from_utf8_lossy(&output.stderr);
    // It only remarks on `wgmma`s that it makes wait for each other.
    if !output.status.success() || log.contains("Performance Loss") {
        return Err(format!("ptxas refused {}/module.ptx:\n{log}", folder.keep().display()));
    }
    let spills = |kernel: &Kernel| {
        let mut lines = log.lines().skip_while(|line| !line.ends_with(&format!("properties for {}", kernel.name)));
        let usage = lines.nth(1).map_or("no report", str::trim);
        (usage != NO_SPILLS).then(|| format!("{} of {}: {usage}", kernel.name, kernel.case))
    };
    let problems: Vec<String> = kernels.iter().filter_map(spills).collect();
    if problems.is_empty() { Ok(()) } else { Err(problems.join("\n")) }
}
