//! `weft check`.

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tensorweft::internal::files::{entries, path_inside};
use tensorweft::internal::models::decode_value;
use tensorweft::internal::plans::overview;
use tensorweft::{CompileOptions, Device, Error, ErrorKind, Port, Result, Tensor, load_tensors, read_file};

use super::run_to_host;
use crate::console::{self, counted, note};
use crate::device::{DeviceArgs, with_device_keys};
use crate::model::read_json;
use crate::tolerance::Tolerance;

const DATA_SET: &str = "test_data_set_";
const TOLERANCE_FILE: &str = "data.json";
const LAYOUT: &str = "a case is a folder with model.onnx and test_data_set_N/{input_N.pb, output_N.pb}";

#[derive(clap::Args)]
#[command(after_help = "\
Floats must be within rtol 1e-3 and atol 1e-5, or what the folder's data.json says; all else must be equal.
Exit status: 0 if all passed, 1 if any failed, else 2 if any was unsupported or could not be run.")]
pub struct Args {
    /// A folder with model.onnx and test_data_set_N/{input_N.pb, output_N.pb}, or a folder of such folders
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// Keep every op a kernel of its own, to tell a fault in fusion from one in a kernel
    #[arg(long)]
    no_fuse: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

/// A case that ran to its end.
#[derive(Default)]
struct Ran {
    data_sets: usize,
    differences: Vec<String>,
    host_ops: Vec<String>,
}

struct Case {
    folder: PathBuf,
    outcome: Result<Ran>,
}

impl Case {
    fn status(&self) -> &'static str {
        match &self.outcome {
            Ok(ran) if ran.differences.is_empty() => "passed",
            Ok(_) => "failed",
            Err(error) if error.kind() == ErrorKind::Unsupported => "unsupported",
            Err(_) => "error",
        }
    }

    fn details(&self) -> Vec<String> {
        match &self.outcome {
            Ok(ran) => ran.differences.clone(),
            Err(error) => error.to_string().lines().map(String::from).collect(),
        }
    }

    fn host_ops(&self) -> &[String] {
        self.outcome.as_ref().map_or(&[], |ran| &ran.host_ops)
    }

    fn lines(&self) -> Vec<String> {
        let host = match self.host_ops() {
            [] => String::new(),
            ops => format!(" (on the host: {})", ops.join(", ")),
        };
        let heading = format!("{:<11}  {}{host}", self.status(), self.folder.display());
        [heading].into_iter().chain(self.details().iter().map(|line| format!("    {line}"))).collect()
    }

    fn document(&self) -> Value {
        json!({
            "path": self.folder.to_string_lossy(),
            "name": self.folder.file_name().unwrap_or(self.folder.as_os_str()).to_string_lossy(),
            "status": self.status(),
            "data_sets": self.outcome.as_ref().map_or(0, |ran| ran.data_sets),
            "host_ops": self.host_ops().len(),
            "message": self.details().join("\n"),
        })
    }
}

/// Whether no comparison failed. If none did but some case did not run, that is an error.
pub fn execute(args: &Args, json: bool) -> Result<bool> {
    let device = args.device.open()?;
    if !json {
        console::print(&[format!("device: {device}")])?;
    }
    let mut cases = Vec::new();
    for folder in args.folders.iter().flat_map(|folder| find_cases(folder)) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| run_case(&folder, &device, !args.no_fuse)));
        let case = match outcome.unwrap_or_else(|_| Err(Error::invalid("weft panicked, which is a fault in weft"))) {
            Err(error) if error.kind() == ErrorKind::DeviceUnavailable => return Err(error.at(folder.display())),
            outcome => Case { folder, outcome },
        };
        if !json {
            console::print(&case.lines())?;
        }
        cases.push(case);
    }

    let with_status = |status| cases.iter().filter(move |case| case.status() == status);
    let [passed, failed, unsupported, errors] =
        ["passed", "failed", "unsupported", "error"].map(|status| with_status(status).count());
    let with_host_ops = with_status("passed").filter(|case| !case.host_ops().is_empty()).count();
    if json {
        let report = json!({
            "passed": passed,
            "failed": failed,
            "unsupported": unsupported,
            "errors": errors,
            "passed_with_host_ops": with_host_ops,
            "cases": cases.iter().map(Case::document).collect::<Value>(),
        });
        console::print_json(&with_device_keys(report, &device))?;
    } else {
        let errors = counted(errors, "error");
        console::print(&[format!(
            "{passed} passed ({with_host_ops} with host ops), {failed} failed, {unsupported} unsupported, {errors}"
        )])?;
    }
    match with_status("error").chain(with_status("unsupported")).find_map(|case| case.outcome.as_ref().err()) {
        Some(error) if failed == 0 && cases.len() == 1 => Err(error.clone()),
        Some(error) if failed == 0 => Err(error.clone().at(format_args!(
            "{} of {} cases did not run, such as",
            unsupported + errors,
            cases.len()
        ))),
        _ => Ok(failed == 0),
    }
}

/// The cases in `folder`, or else the folder itself, so that one with nothing to check is reported.
fn find_cases(folder: &Path) -> Vec<PathBuf> {
    let names = |folder: &Path| entries(folder).unwrap_or_default();
    let is_case = |folder: &Path| {
        entries(folder)
            .map_or(true, |names| names.iter().any(|name| name.starts_with(DATA_SET) || name == "model.onnx"))
    };
    let inner = names(folder).into_iter().map(|name| folder.join(name)).filter(|path| path.is_dir());
    let (cases, others): (Vec<PathBuf>, Vec<PathBuf>) = inner.partition(|inner| is_case(inner));
    if is_case(folder) || cases.is_empty() {
        return vec![folder.to_owned()];
    }
    others.iter().for_each(|other| note(format_args!("passing over {}, which is not a case", other.display())));
    cases
}

fn run_case(folder: &Path, device: &Device, fuse: bool) -> Result<Ran> {
    let data_sets = numbered(folder, DATA_SET, "")?;
    if data_sets.is_empty() {
        return Err(Error::invalid(format!("{} has no {DATA_SET}N folder", folder.display())).with_help(LAYOUT));
    }
    let tolerance = tolerance(folder)?;
    let model = crate::model::open(folder)?;
    let session = model.compile_with(device, &CompileOptions::default().fuse(fuse))?;
    let mut ran = Ran { data_sets: data_sets.len(), ..Ran::default() };
    for data_set in &data_sets {
        let (inputs, name) = (
            read_tensors(folder, data_set, "input", &model.inputs())?,
            data_set.file_name().unwrap_or_default().display(),
        );
        let expected = read_tensors(folder, data_set, "output", &model.outputs())?;
        let outputs = run_to_host(&session, &inputs).map_err(|error| error.at(&name))?;
        let given: Vec<&str> = outputs.iter().map(|(name, _)| name).collect();
        let wanted: Vec<&str> = expected.iter().map(|(name, _)| &name[..]).collect();
        ran.differences
            .extend((given != wanted).then(|| format!("{name}: got the outputs {given:?}, expected {wanted:?}")));
        for ((output, actual), (_, expected)) in outputs.iter().zip(&expected) {
            ran.differences.extend(
                tolerance.difference(actual, expected)?.map(|what| format!("{name}, output {output:?}: {what}")),
            );
        }
        let host_ops = pollster::block_on(overview(&session, &inputs))?.host_ops;
        if host_ops.len() > ran.host_ops.len() {
            ran.host_ops = host_ops;
        }
    }
    Ok(ran)
}

fn tolerance(case: &Path) -> Result<Tolerance> {
    let path = case.join(TOLERANCE_FILE);
    let tolerance =
        if path.exists() { read_json(&path_inside(case, Path::new(TOLERANCE_FILE))?)? } else { Tolerance::default() };
    if tolerance.rtol < 0.0 || tolerance.atol < 0.0 {
        return Err(Error::invalid(format!("{} has a negative tolerance", path.display()))
            .with_help("make rtol and atol zero or more"));
    }
    Ok(tolerance)
}

/// The value of each port, from `input_N.pb` or `output_N.pb`, under the names that a run uses.
fn read_tensors(case: &Path, data_set: &Path, kind: &str, ports: &[Port]) -> Result<Vec<(String, Tensor)>> {
    let files = numbered(data_set, &format!("{kind}_"), ".pb")?;
    // Further inputs are those that have default values, which the run knows by their names.
    if files.len() < ports.len() || (files.len() > ports.len() && kind == "output") {
        let (found, declared) = (counted(files.len(), kind), ports.len());
        return Err(Error::invalid(format!("{} holds {found}, but the model has {declared}", data_set.display()))
            .with_help(LAYOUT));
    }
    let mut tensors = Vec::new();
    for (file, port) in files.iter().zip(ports) {
        path_inside(case, file.strip_prefix(case).unwrap_or(file))?;
        match port.is_sequence() || port.is_optional() || port.vocabulary().is_some() {
            true => tensors.extend(decode_value(read_file(file)?, port).map_err(|error| error.at(file.display()))?),
            false => {
                tensors.extend(load_tensors(file)?.into_iter().map(|(_, tensor)| (port.name().to_owned(), tensor)))
            }
        }
    }
    for file in &files[ports.len()..] {
        tensors.extend(load_tensors(path_inside(case, file.strip_prefix(case).unwrap_or(file))?)?);
    }
    Ok(tensors)
}

/// The entries called `prefix`, a number and `suffix`, in the order of their numbers.
fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Result<Vec<PathBuf>> {
    let number = |name: &str| name.to_lowercase().strip_prefix(prefix)?.strip_suffix(suffix)?.parse::<u64>().ok();
    let mut found: Vec<_> =
        entries(folder)?.iter().filter_map(|name| Some((number(name)?, folder.join(name)))).collect();
    found.sort();
    Ok(found.into_iter().map(|(_, path)| path).collect())
}
