//! Compiles a schedule's shaders side by side. A driver takes from a tenth of a second to a second over each.

use std::collections::HashSet;
use std::sync::Mutex;
use std::thread;

use crate::Dispatch;

/// A driver's compiler takes a few hundred megabytes a thread.
const MOST_THREADS: usize = 8;

/// Calls `compile` once for each distinct shader that is `lacking`, until it returns false. It is a head start only:
/// `compile` fills a cache, and whatever failed or was left out is met again, and reported, by the caller's own pass.
pub fn compile_side_by_side(
    dispatches: &[Dispatch],
    lacking: impl Fn(&Dispatch) -> bool,
    compile: impl Fn(&Dispatch) -> bool + Sync,
) {
    let mut names = HashSet::new();
    let wanted: Vec<&Dispatch> = dispatches.iter().filter(|it| names.insert(&it.shader.name) && lacking(it)).collect();
    if wanted.len() < 2 {
        return;
    }
    let threads = thread::available_parallelism().map_or(1, usize::from).min(wanted.len()).min(MOST_THREADS);
    let queue = Mutex::new(wanted.into_iter());
    let next = || queue.lock().ok()?.next();
    let work = || while next().is_some_and(&compile) {};
    thread::scope(|scope| {
        // Where no thread can be had, the caller does it all.
        (1..threads).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
}
