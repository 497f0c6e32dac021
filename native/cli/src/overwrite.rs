//! Keeps a command from writing over a file that it reads, or writing two things to one file.
//!
//! Files are compared, not their names: a link, a hard link or another spelling is the same file.

use std::path::{Component, Path, PathBuf};

use tensorweft::{Error, Result};

/// As many as Linux follows. A path with more is a loop, and cannot be opened.
const MAX_LINKS: usize = 40;

/// A path, and what the user knows it as: a flag, or words such as "the model".
pub type Named = (&'static str, PathBuf);

/// The paths that a flag was given.
pub fn named<'a>(name: &'static str, paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<Named> {
    paths.into_iter().map(|path| (name, path.clone())).collect()
}

/// Refuses if a file that is `written` is one that is `kept`, or is another that is written, or a folder above either.
pub fn check(written: &[Named], kept: &[Named]) -> Result<()> {
    let places: Vec<_> = written.iter().chain(kept).map(|named| (named, Place::of(&named.1))).collect();
    for (position, ((flag, path), place)) in places[..written.len()].iter().enumerate() {
        let clash = places.iter().enumerate().find(|(other, (_, theirs))| *other != position && place.covers(theirs));
        if let Some((_, ((other, other_path), _))) = clash {
            let message = format!("{flag} {} would overwrite {other}, {}", path.display(), other_path.display());
            return Err(Error::invalid(message).with_help(format!("give {flag} a path of its own")));
        }
    }
    Ok(())
}

/// Where a path leads, whether or not anything is there yet.
struct Place {
    /// The nearest file or folder that exists.
    existing: Option<FileId>,
    /// The rest of the way from there.
    missing: PathBuf,
}

impl Place {
    fn of(path: &Path) -> Self {
        let mut resolved = std::env::current_dir().unwrap_or_default();
        let mut links_left = MAX_LINKS;
        follow(&mut resolved, path, &mut links_left);
        let found = resolved.ancestors().find_map(|at| Some((file_id(at)?, resolved.strip_prefix(at).ok()?)));
        let (existing, missing) = found.map_or((None, &*resolved), |(id, rest)| (Some(id), rest));
        // By default, these systems ignore case.
        let ignores_case = cfg!(any(target_os = "macos", windows));
        let missing = if ignores_case { missing.to_string_lossy().to_lowercase().into() } else { missing.into() };
        Self { existing, missing }
    }

    fn covers(&self, other: &Self) -> bool {
        self.existing == other.existing && other.missing.starts_with(&self.missing)
    }
}

/// Walks `path` from `resolved`. Unlike `canonicalize`, it also follows a link to a file that the run has yet to make.
fn follow(resolved: &mut PathBuf, path: &Path, links_left: &mut usize) {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = resolved.pop(),
            _ => {
                resolved.push(part);
                if let Ok(target) = resolved.read_link()
                    && *links_left > 0
                {
                    *links_left -= 1;
                    resolved.pop();
                    follow(resolved, &target, links_left);
                }
            }
        }
    }
}

/// The device and the inode.
#[cfg(unix)]
type FileId = (u64, u64);

#[cfg(unix)]
fn file_id(path: &Path) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// It misses hard links. They come to no harm, since a file is replaced by renaming.
#[cfg(not(unix))]
type FileId = PathBuf;

#[cfg(not(unix))]
fn file_id(path: &Path) -> Option<FileId> {
    path.canonicalize().ok()
}
