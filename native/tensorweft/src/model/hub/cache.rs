//! One repository in the cache that the hub's clients share.
//!
//! ```text
//! models--OWNER--REPO/blobs/HASH              content; HASH.incomplete while it arrives
//!                     snapshots/COMMIT/FILE   a link to a blob
//!                     refs/REVISION           the commit of a branch or a tag
//!                     .weft/                  ours alone: listings, each revision's past commits, and what was verified
//! .locks/models--OWNER--REPO/HASH.lock
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use tensorweft_compiler::note;
use tensorweft_formats::io_error;

use super::client::{Listing, Metadata};
use super::hash::has_hash;
use super::name::is_hash;
use crate::Result;

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

/// What a snapshot holds for a file.
#[derive(PartialEq)]
pub enum Entry {
    Absent,
    Damaged,
    Intact,
    /// It is not a link to a hash, so only the hub can tell whether it is right.
    Unnamed,
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.folder.join("blobs").join(etag)
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.folder.join(".weft/listings").join(commit)
    }

    fn expectation_path(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".weft/expected").join(commit).join(file)
    }

    fn ref_path(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    fn history_path(&self, revision: &str) -> PathBuf {
        self.folder.join(".weft/history").join(revision)
    }

    pub fn ensure_writable(&self) -> Result<()> {
        let blobs = self.folder.join("blobs");
        let trial = fs::create_dir_all(&blobs).and_then(|()| fs::create_dir_all(self.snapshot("")));
        trial
            .and_then(|()| tempfile::tempfile_in(&blobs))
            .map(drop)
            .map_err(|cause| io_error("write to", &blobs, &cause))
    }

    /// The cached commits that `revision` has meant, the latest first.
    pub fn listings(&self, revision: &str) -> Vec<Listing> {
        let commits = match is_hash(revision) {
            true => revision.to_owned(),
            false => {
                format!("{}\n{}", read_or_empty(&self.ref_path(revision)), read_or_empty(&self.history_path(revision)))
            }
        };
        commits.split_whitespace().filter(|commit| is_hash(commit)).filter_map(|commit| self.listing(commit)).collect()
    }

    /// Of another client's snapshot, only what it has fetched is known.
    fn listing(&self, commit: &str) -> Option<Listing> {
        let snapshot = Some(self.snapshot(commit)).filter(|snapshot| snapshot.is_dir())?;
        let stored = serde_json::from_str(&read_or_empty(&self.listing_path(commit)));
        Some(stored.unwrap_or_else(|_| Listing { commit: commit.into(), files: files_under(&snapshot) }))
    }

    /// Makes `listing` what `revision` means without the hub.
    pub fn remember(&self, revision: &str, listing: &Listing) -> Result<()> {
        let commit = &listing.commit;
        let text = serde_json::to_string(listing).expect("a listing holds only strings");
        write_if_different(&self.listing_path(commit), &text)?;
        if revision == commit {
            return Ok(());
        }
        let history = self.history_path(revision);
        let earlier = read_or_empty(&history).replace(&format!("{commit}\n"), "");
        write_if_different(&history, &format!("{commit}\n{earlier}"))?;
        write_if_different(&self.ref_path(revision), commit)
    }

    pub fn entry(&self, commit: &str, file: &str) -> Entry {
        let path = self.snapshot(commit).join(file);
        let blob = path.read_link().unwrap_or_default();
        match blob.file_name().and_then(|name| name.to_str()).filter(|name| is_hash(name)) {
            _ if !path.is_file() => Entry::Absent,
            Some(hash) if self.is_verified(&path, hash) => Entry::Intact,
            Some(_) => Entry::Damaged,
            None => match serde_json::from_str(&read_or_empty(&self.expectation_path(commit, file))) {
                Ok(expected) if !self.matches(&path, &expected) => Entry::Damaged,
                _ => Entry::Unnamed,
            },
        }
    }

    /// Keeps what a snapshot's file should have been, so that a wrong copy is known without the hub too. If that cannot
    /// be written, the copy is removed.
    pub fn note_mismatch(&self, commit: &str, file: &str, expected: &Metadata) {
        let path = self.snapshot(commit).join(file);
        let text = serde_json::to_string(expected).expect("it holds a string and a number");
        if path.is_file() && write_if_different(&self.expectation_path(commit, file), &text).is_err() {
            _ = fs::remove_file(path);
        }
    }

    pub fn matches(&self, path: &Path, Metadata { etag, size }: &Metadata) -> bool {
        path.metadata().is_ok_and(|found| found.len() == *size) && (!is_hash(etag) || self.is_verified(path, etag))
    }

    /// Whether the file has this hash. Not every client checks what it caches, so each is hashed once, and again if its
    /// size or time changes.
    fn is_verified(&self, path: &Path, hash: &str) -> bool {
        let Ok(found) = path.metadata() else { return false };
        let modified = found.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        let stamp = format!("{} {}", found.len(), modified.as_nanos());
        let record = self.folder.join(".weft/verified").join(hash);
        if read_or_empty(&record) == stamp {
            return true;
        }
        let is_right = has_hash(path, hash).unwrap_or(false);
        if is_right {
            _ = create_parent(&record).and_then(|()| fs::write(&record, stamp));
        }
        is_right
    }

    /// Keeps other clients from fetching the same blob. Some file systems have no locks.
    pub fn lock(&self, etag: &str, name: &str) -> Option<File> {
        fs::create_dir_all(&self.locks).ok()?;
        let file = File::create(self.locks.join(format!("{etag}.lock"))).ok()?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            note(format_args!("waiting for another process, which is downloading {name}"));
            file.lock().ok()?;
        }
        Some(file)
    }

    /// Puts a blob into a snapshot. Where there are no links it is moved there, as Python's client does.
    pub fn link(&self, commit: &str, file: &str, etag: &str) -> Result<()> {
        let path = self.snapshot(commit).join(file);
        let to_repository: PathBuf = std::iter::repeat_n("..", file.split('/').count() + 1).collect();
        let target = to_repository.join("blobs").join(etag);
        if path.read_link().is_ok_and(|present| present == target) {
            return Ok(());
        }
        _ = fs::remove_file(&path);
        let linked = create_parent(&path).and_then(|()| match symlink(&target, &path) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => fs::rename(self.blob(etag), &path),
            _ => Ok(()),
        });
        linked.map_err(|cause| io_error("write", &path, &cause))
    }
}

fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    std::os::windows::fs::symlink_file(target, link)
}

fn create_parent(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
}

fn read_or_empty(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn write_if_different(path: &Path, text: &str) -> Result<()> {
    if read_or_empty(path) == text {
        return Ok(());
    }
    create_parent(path).map_err(|cause| io_error("write", path, &cause))?;
    tensorweft_formats::write_file(path, |file| file.write_all(text.as_bytes()))
}

/// Sorted, with slashes.
fn files_under(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => files.extend(files_under(&entry.path()).iter().map(|inner| format!("{name}/{inner}"))),
            false => files.push(name),
        }
    }
    files.sort();
    files
}
