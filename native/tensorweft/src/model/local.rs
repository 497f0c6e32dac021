//! Models on disk.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tensorweft_formats::{io_error, path_inside};

use super::source::{Home, Source, main_model};
use crate::{Error, ErrorKind, LoadOptions, Result};

/// The folders that may hold side files, nearest first. Each lies in the next.
struct Folders(Vec<PathBuf>);

impl Home for Folders {
    fn side_file(&self, name: &str) -> Result<Option<PathBuf>> {
        let Some(path) = self.0.iter().map(|folder| folder.join(name)).find(|path| path.is_file()) else {
            return Ok(None);
        };
        let outermost = self.0.last().expect("one of them has the file");
        let absolute = std::path::absolute(&path).map_err(|cause| io_error("read", &path, &cause))?;
        path_inside(outermost, &absolute).map(|_| Some(path))
    }
}

impl Folders {
    fn beside(folder: &Path) -> Self {
        Self([folder.to_owned()].into_iter().chain(above_onnx_folder(folder)).collect())
    }
}

fn ensure_exists(name: &Path) -> Result<()> {
    if matches!(name.try_exists(), Ok(false)) {
        return Err(Error::new(ErrorKind::Io, format!("cannot read {}: there is no such file", name.display()))
            .with_help(
                "check the path; a model is a file, a folder that holds one, or hf:OWNER/REPO[@REVISION][/FILE]",
            ));
    }
    Ok(())
}

pub fn open(name: &Path, options: &LoadOptions) -> Result<Source> {
    ensure_exists(name)?;
    let path = if name.is_dir() { in_folder(name)? } else { name.to_owned() };
    let folders = Folders::beside(path.parent().unwrap_or(&path));
    Source::load(&path, name.is_dir().then_some(name), options, folders)
}

/// A folder, or that of a model's file.
#[cfg(feature = "pipelines")]
pub struct Folder {
    given: PathBuf,
    name: String,
    folder: PathBuf,
}

#[cfg(feature = "pipelines")]
impl Folder {
    pub fn new(given: &Path) -> Result<Self> {
        ensure_exists(given)?;
        let folder = given.parent().filter(|_| !given.is_dir()).unwrap_or(given).into();
        Ok(Self { given: given.into(), name: given.display().to_string(), folder })
    }
}

#[cfg(feature = "pipelines")]
impl super::repository::Repository for Folder {
    fn name(&self) -> &str {
        &self.name
    }

    fn named_file(&self) -> Option<&str> {
        self.given.file_name().filter(|_| self.given != self.folder)?.to_str()
    }

    fn is_gguf(&self) -> bool {
        let main = if self.given.is_dir() { in_folder(&self.given).ok() } else { Some(self.given.clone()) };
        main.is_some_and(|main| super::pretrained::is_gguf(&main))
    }

    fn has(&self, file: &str) -> bool {
        self.folder.join(file).is_file()
    }

    fn side_file(&self, name: &str) -> Result<Option<PathBuf>> {
        Folders::beside(&self.folder).side_file(name)
    }

    fn source(&self, file: Option<&str>) -> Result<Source> {
        let options = &LoadOptions::default();
        let Some(file) = file else { return open(&self.given, options) };
        let path = path_inside(&self.folder, Path::new(file))?;
        Source::load(&path, Some(&self.folder), options, Folders::beside(&self.folder))
    }
}

/// A model in a folder named `onnx` has its side files in the one above.
pub fn above_onnx_folder(folder: &Path) -> Option<PathBuf> {
    // The written path may be `model.onnx` or `../model.onnx`, which does not show the folder's name.
    let real = Path::new(".").join(folder).canonicalize().ok()?;
    real.parent().filter(|_| real.file_name().is_some_and(|name| name.eq_ignore_ascii_case("onnx"))).map(Path::to_owned)
}

/// The main model of a folder.
fn in_folder(folder: &Path) -> Result<PathBuf> {
    let mut files = entries(folder)?;
    if folder.join("onnx").is_dir() {
        files.extend(entries(&folder.join("onnx"))?.iter().map(|name| format!("onnx/{name}")));
    }
    path_inside(folder, Path::new(main_model(&folder.display().to_string(), &files)?))
}

/// The names in a folder, sorted, without the hidden ones.
pub fn entries(folder: &Path) -> Result<Vec<String>> {
    let list = || -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    };
    let mut names = list().map_err(|cause| {
        io_error("list", folder, &cause).with_help("check that the path names a folder, and its permissions")
    })?;
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}
