//! What a launcher such as `mpirun` or `srun` tells a process before it has asked MPI.

use std::fs::File;
use std::io::Read;

use crate::{Error, Result};

/// The sizes that Open MPI, MPICH and its kin, LSF's `jsrun` and Flux give.
const SIZES: [&str; 5] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE", "FLUX_JOB_SIZE"];
/// `SLURM_NTASKS` will not do: a job's script has it too, and runs once.
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";
/// A process's own number, which is all that some launchers give.
const RANKS: [&str; 4] = ["PALS_RANKID", "PMIX_RANK", "PMI_RANK", "ALPS_APP_PE"];

struct Launch {
    /// The number of processes, or where `size_variable` is `None` the least that there can be.
    count: usize,
    size_variable: Option<&'static str>,
}

fn number(variable: &str) -> Option<usize> {
    std::env::var(variable).ok()?.parse().ok()
}

fn sized(variable: &'static str) -> Option<Launch> {
    Some(Launch { count: number(variable)?, size_variable: Some(variable) })
}

fn at_least(count: usize) -> Option<Launch> {
    (count > 1).then_some(Launch { count, size_variable: None })
}

/// Cray's PALS has the total only in a file. Its variables give the ranks on this node, and this rank's and node's numbers.
fn pals() -> Option<Launch> {
    let highest = number("PALS_RANKID").max(number("PALS_NODEID")).unwrap_or(0);
    let counts = [Some(highest.saturating_add(1)), number("PALS_LOCAL_SIZE"), pals_total()];
    at_least(counts.into_iter().flatten().max()?)
}

/// `npes` in the header of the apinfo file, which has the same place from version 1 to 5.
fn pals_total() -> Option<usize> {
    const NPES: usize = 20;
    let mut header = [[0; 4]; NPES + 1];
    File::open(std::env::var_os("PALS_APINFO")?).ok()?.read_exact(header.as_flattened_mut()).ok()?;
    let is_known = (1..=5).contains(&i32::from_ne_bytes(header[0]));
    usize::try_from(i32::from_ne_bytes(header[NPES])).ok().filter(|_| is_known)
}

/// A script may export `WORLD_SIZE` and run once, but `torchrun` also gives each process its `RANK`.
fn torchrun() -> Option<Launch> {
    number("RANK").and_then(|_| sized("WORLD_SIZE"))
}

/// The launch, if it is known to be of several processes. Slurm comes after the launchers that use `srun` to reach the
/// nodes, or run within one of its steps.
fn several() -> Option<Launch> {
    let by_rank = || at_least(RANKS.into_iter().filter_map(number).max()?.saturating_add(1));
    let launch = SIZES.into_iter().find_map(sized).or_else(pals).or_else(torchrun);
    launch.or_else(|| sized(SLURM_SIZE)).or_else(by_rank).filter(|launch| launch.count > 1)
}

/// Whether there may be other ranks.
#[cfg(feature = "mpi")]
pub fn is_at_work() -> bool {
    several().is_some() || RANKS.iter().any(|name| std::env::var_os(name).is_some())
}

/// For a process that would train alone.
pub fn refuse_copies(cause: &str, remedy: &str) -> Result<()> {
    let Some(Launch { count, size_variable }) = several() else { return Ok(()) };
    let bound = if size_variable.is_some() { "" } else { "at least " };
    let variable = size_variable.unwrap_or("PMI_SIZE");
    let message = format!("{bound}{count} ranks were started, but {cause}, so each would train a copy of its own");
    Err(Error::unsupported(message)
        .with_help(format!("{remedy}; if the runs are meant to be separate, set {variable}=1 in each")))
}
