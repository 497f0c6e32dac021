//! Maps content that nothing else can change, so that a loaded model never depends on its file.
//!
//! Weights are read late, and again for each program that is compiled. A copy on the heap would stay beside their packed
//! form, and double a model's memory. So the copy is a file without a name, whose pages can be given back.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use memmap2::Mmap;
use tensorweft_graph::{Bytes, Storage};

/// Maps a blob of the hub's cache where it lies.
pub fn map_hub_blob(file: &File) -> io::Result<Bytes> {
    // SAFETY: a blob is named by the hash of its content, and the hub's clients replace it only by renaming.
    Ok(Bytes::new(Mapped(unsafe { Mmap::map(file) }?)))
}

/// Maps a private copy of the next `len` bytes of `source`. It is `None` if there is no place for one.
pub fn map_copy(source: &File, len: u64) -> Option<Bytes> {
    let mut copy = scratch_folders()
        .into_iter()
        .find_map(|folder| tempfile::tempfile_in(folder).ok().filter(|copy| has_room(copy, len)))?;
    // Linux copies inside the kernel, and shares the blocks where the file system can.
    io::copy(&mut source.take(len), &mut copy).ok()?;
    // SAFETY: the copy has no name, and its only handle is closed here.
    Some(Bytes::new(Mapped(unsafe { Mmap::map(&copy) }.ok()?)))
}

/// `/tmp` is often held in memory, and `/var/tmp` seldom.
fn scratch_folders() -> Vec<PathBuf> {
    match cfg!(unix) && std::env::var_os("TMPDIR").is_none() {
        true => vec!["/var/tmp".into(), std::env::temp_dir()],
        false => vec![std::env::temp_dir()],
    }
}

/// A copy may take half of what is free. Past the process's limit on a file's size, it would be killed.
#[cfg(unix)]
fn has_room(file: &File, len: u64) -> bool {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    let free = rustix::fs::fstatvfs(file).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    len <= free / 2 && limit.is_none_or(|limit| len < limit)
}

#[cfg(not(unix))]
fn has_room(_: &File, _: u64) -> bool {
    true
}

struct Mapped(Mmap);

impl Storage for Mapped {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[cfg(unix)]
    fn release(&self, range: std::ops::Range<usize>) {
        let page = rustix::param::page_size();
        let (start, end) = (range.start.next_multiple_of(page), range.end.min(self.0.len()) / page * page);
        if start < end {
            // SAFETY: the mapping is shared and read-only, so a dropped page comes back from the file unchanged.
            // A failure only leaves the pages resident.
            let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
        }
    }
}
