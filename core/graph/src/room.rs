//! Asks for memory before it is taken. A system grants more than it has, and kills the process that then uses it.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Error, ErrorKind, Result};

/// The system is asked each time that requests add up to this, and must have this much to spare.
const STRIDE: usize = 32 << 20;

/// Fails unless the host can spare `len` more bytes. Nothing is touched or kept.
pub fn ensure_room(len: usize) -> Result<()> {
    static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
    if len < STRIDE && UNCHECKED.fetch_add(len, Ordering::Relaxed) < STRIDE {
        return Ok(());
    }
    UNCHECKED.store(0, Ordering::Relaxed);
    // wasm's memory never shrinks, so a trial there is for what is likely to fail.
    if cfg!(target_family = "wasm") && len <= 1 << 30 {
        return Ok(());
    }
    let (wanted, mut trial) = (len.saturating_add(STRIDE), Vec::<u8>::new());
    let granted = spare().is_none_or(|spare| wanted as u64 <= spare) && trial.try_reserve_exact(wanted).is_ok();
    // Or the compiler would leave the allocation out.
    std::hint::black_box(trial);
    if granted { Ok(()) } else { Err(out_of_memory(len)) }
}

/// [`ensure_room`] for a list of `len` that is about to get one more, and that takes `each` bytes an element.
pub fn ensure_room_to_grow(len: usize, each: usize) -> Result<()> {
    if len.is_power_of_two() { ensure_room(len.saturating_mul(2 * each)) } else { Ok(()) }
}

pub fn out_of_memory(len: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("the host cannot allocate {} MiB", len.div_ceil(1 << 20)))
        .with_help("use a smaller batch or input, or free some memory; a damaged model may also ask for this much")
}

/// The least of what the machine has available and what each control group around the process leaves it.
#[cfg(target_os = "linux")]
fn spare() -> Option<u64> {
    use std::fs::read_to_string;
    use std::path::Path;

    let field = |text: &str, key: &str| {
        Some(text.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok()?.saturating_mul(1024))
    };
    let machine = read_to_string("/proc/meminfo").ok()?;
    let (available, swap) = (field(&machine, "MemAvailable:")?, field(&machine, "SwapFree:")?);
    let resident = read_to_string("/proc/self/status").ok().and_then(|status| field(&status, "RssAnon:")).unwrap_or(0);
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
        ("", path) => Some((Path::new("/sys/fs/cgroup").join(path), "memory.max")),
        ("memory", path) => Some((Path::new("/sys/fs/cgroup/memory").join(path), "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = limits.filter_map(|(group, name)| {
        group.ancestors().filter_map(|outer| read_to_string(outer.join(name)).ok()?.trim().parse::<u64>().ok()).min()
    });
    Some(limits.map(|limit| limit.saturating_sub(resident)).fold(available, u64::min) + swap)
}

#[cfg(not(target_os = "linux"))]
fn spare() -> Option<u64> {
    None
}
