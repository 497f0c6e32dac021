//! Where the links in a model's folder may lead: within that folder, or within its repository in the hub's cache.
//!
//! ```text
//! CACHE/models--OWNER--REPO/snapshots/COMMIT/FILE -> CACHE/models--OWNER--REPO/blobs/HASH [-> CACHE/blobs/XX/HASH]
//! ```

use std::path::{Path, PathBuf};

use tensorweft_graph::{Error, ErrorKind, Result};

use crate::diagnose::io_error;

/// Python's client leaves this in the folder of blobs that repositories share.
const SHARED_BLOBS_MARKER: &str = ".huggingface-shared-blobs";

/// The path of the file at `location` in a model's `folder`, unless links lead it out of there.
pub fn path_inside(folder: &Path, location: &Path) -> Result<PathBuf> {
    let path = folder.join(location);
    let resolve =
        |part: &Path| Path::new(".").join(part).canonicalize().map_err(|cause| io_error("read", &path, &cause));
    let target = resolve(&path)?;
    let folder = resolve(folder)?;
    let in_repository = repository_of(&folder).is_some_and(|repository| belongs_to(repository, &path, &target));
    if target.starts_with(&folder) || in_repository {
        return Ok(path);
    }
    let message = format!("{} leads by a link to {}, outside the model's folder", path.display(), target.display());
    Err(Error::new(ErrorKind::InvalidFile, message)
        .with_help("if that file belongs to the model, replace the link with a copy or a hard link"))
}

/// Whether `path` leads to a file of the hub's cache that is named by its content, and so never changes.
pub fn is_hub_blob(path: &Path) -> bool {
    let Ok(target) = path.canonicalize() else { return false };
    let in_repository = target.parent().is_some_and(|blobs| is_repository_folder(blobs, "blobs"));
    is_named_by_hash(&target) && (in_repository || shared_blobs_of(&target).is_some())
}

fn repository_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|outer| is_repository_folder(outer, "snapshots"))?.parent()
}

fn is_repository_folder(folder: &Path, name: &str) -> bool {
    let repository = folder.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    folder.ends_with(name) && matches!(repository.split_once("--"), Some(("models" | "datasets" | "spaces", _)))
}

/// A shared blob counts as the repository's if `link` reaches it through one of the repository's own.
fn belongs_to(repository: &Path, link: &Path, target: &Path) -> bool {
    let first_hop_folder =
        || Path::new(".").join(link).with_file_name(link.read_link().ok()?).parent()?.canonicalize().ok();
    let is_shared = shared_blobs_of(target).is_some_and(|blobs| blobs.parent() == repository.parent());
    target.starts_with(repository) || (is_shared && first_hop_folder() == Some(repository.join("blobs")))
}

fn shared_blobs_of(blob: &Path) -> Option<&Path> {
    blob.ancestors().nth(2).filter(|blobs| is_named_by_hash(blob) && blobs.join(SHARED_BLOBS_MARKER).is_file())
}

fn is_named_by_hash(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    matches!(name.len(), 40 | 64) && name.iter().all(u8::is_ascii_hexdigit)
}
