//! Reads whose content outlasts any change to the file, and atomic writes.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tensorweft_graph::{Bytes, Error, ErrorKind, Result, ensure_room};

use crate::diagnose::io_error;
use crate::links::{is_hub_blob, path_inside};
use crate::mapped::{map_copy, map_hub_blob};

/// A smaller file is read to the heap.
const WORTH_MAPPING: u64 = 1 << 20;

/// The content of a file as it is now. That of a large one takes memory only while it is in use.
pub fn read_file(path: &Path) -> Result<Bytes> {
    let failed = |cause: io::Error| io_error("read", path, &cause);
    let before = path.metadata().map_err(failed)?;
    if before.is_dir() {
        return Err(failed(io::ErrorKind::IsADirectory.into()));
    }
    if !before.is_file() || before.len() < WORTH_MAPPING {
        return copy_of_file(path);
    }
    let file = File::open(path).map_err(failed)?;
    if is_hub_blob(path) {
        return map_hub_blob(&file).map_err(failed);
    }
    let state = || file.metadata().map(|found| (found.len(), found.modified().ok())).map_err(failed);
    let (len, modified) = state()?;
    let content = match map_copy(&file, len) {
        Some(content) => content,
        None => ensure_room(len.try_into().unwrap_or(usize::MAX)).and_then(|()| copy_of_file(path))?,
    };
    if state()? != (len, modified) {
        return Err(Error::new(ErrorKind::Io, format!("{} changed while it was read", path.display()))
            .with_help("try again once it has been written"));
    }
    Ok(content)
}

/// A file that a model names by its `location` in `folder`. It may not be a device or a pipe, which need never end.
pub fn read_inside(folder: &Path, location: &Path) -> Result<Bytes> {
    let path = path_inside(folder, location)?;
    if !path.is_file() {
        return Err(Error::new(ErrorKind::Io, format!("cannot read {}: it is not a regular file", path.display())));
    }
    read_file(&path)
}

/// The content of a file or a pipe, on the heap.
pub fn copy_of_file(path: &Path) -> Result<Bytes> {
    std::fs::read(path).map(Bytes::new).map_err(|error| io_error("read", path, &error))
}

/// Writes beside `path` and renames, so that `path` holds either its old content or all of the new.
pub fn write_file(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let replace = || {
        let (path, folder, prefix) = &places(path);
        // Opening the file here gives it the usual permissions rather than a temporary file's private ones.
        let temporary = tempfile::Builder::new().prefix(prefix).make_in(folder, |name| File::create_new(name))?;
        if let Ok(old) = path.metadata() {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        let mut writer = BufWriter::new(temporary.as_file());
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        // Some file systems report a full disk only here, and a crash must not leave the name on half a file.
        temporary.as_file().sync_all()?;
        temporary.persist(path)?;
        Ok(())
    };
    replace().map_err(|error| io_error("write", path, &error))
}

/// Removes what killed processes had begun to write for `path`. Nothing else may be writing it.
pub fn remove_unfinished(path: &Path) {
    let (_, folder, prefix) = places(path);
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            _ = std::fs::remove_file(entry.path());
        }
    }
}

/// The file to replace, its folder, and how the names of its temporary files start.
fn places(path: &Path) -> (PathBuf, PathBuf, String) {
    // A link keeps pointing at the file.
    let (path, mut name) = (path.canonicalize().unwrap_or_else(|_| path.into()), DefaultHasher::new());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")).into();
    // The name itself may be too long to add to.
    path.file_name().hash(&mut name);
    (path, folder, format!(".weft-{:016x}-", name.finish()))
}
