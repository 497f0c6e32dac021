//! How many threads the machine and its scheduler allow this process: the least of all their limits.

use super::variable;

/// Slurm's, PBS's, LSF's, Grid Engine's and OpenMP's.
const THREAD_VARIABLES: [&str; 5] = ["SLURM_CPUS_PER_TASK", "NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS", "OMP_NUM_THREADS"];
/// How Open MPI, MPICH and Cray's launcher tell the number of ranks on this node.
const RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"];

pub struct Limit {
    pub threads: usize,
    pub source: &'static str,
}

/// Of equal limits the first decides, so one is named only if it takes something away.
pub fn tightest() -> Limit {
    // The standard library gives the lesser of the affinity and the cgroup's quota.
    let available = crate::pool::available_threads();
    let [online, affine] = online_and_affine().unwrap_or([available; 2]);
    let ranks = RANK_VARIABLES.into_iter().find_map(count_in).unwrap_or(1);
    let shared = if available < affine { available } else { online };
    let machine = [
        (online, "the machine's cores"),
        (affine, "the CPU affinity"),
        (available, "the cgroup's CPU quota"),
        ((shared / ranks).max(1), "the ranks that share this node"),
    ];
    let asked = THREAD_VARIABLES.into_iter().filter_map(|name| Some((count_in(name)?, name)));
    let (threads, source) = machine.into_iter().chain(asked).min_by_key(|limit| limit.0).unwrap_or(machine[0]);
    Limit { threads, source }
}

/// These variables are other programs', so one that holds no count is passed over. OpenMP's may list one for each level.
fn count_in(name: &str) -> Option<usize> {
    variable(name)?.split(',').next()?.trim().parse().ok().filter(|&count| count > 0)
}

/// The cores that are online, and those that this thread may run on.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn online_and_affine() -> Option<[usize; 2]> {
    // SAFETY: all zeros is an empty set, and the size given is the set's.
    let (online, affine) = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        (libc::sched_getaffinity(0, size_of_val(&set), &raw mut set) == 0).then_some(())?;
        (libc::sysconf(libc::_SC_NPROCESSORS_ONLN), libc::CPU_COUNT(&set))
    };
    Some([online.try_into().ok()?, affine.try_into().ok()?]).filter(|counts| !counts.contains(&0))
}

#[cfg(not(target_os = "linux"))]
fn online_and_affine() -> Option<[usize; 2]> {
    None
}
