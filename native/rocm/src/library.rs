//! Finds ROCm's libraries, and makes tables of their entry points.

#![allow(unsafe_code)]

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use libloading::Library;
use tensorweft_driver::machine::loader_message;

use crate::diagnosis::Symptom;

/// The name with no version comes last, since only a development package installs it.
const SUFFIXES: [&str; 5] = [".8", ".7", ".6", ".5", ""];

/// Those of an installation. Newer ones keep each version in a folder such as `core-7.14`, and the newest comes first.
fn library_folders(root: &Path) -> Vec<PathBuf> {
    let version = |folder: &PathBuf| {
        let numbers = folder.file_name()?.to_str()?.strip_prefix("core-")?.split('.');
        Some(numbers.map_while(|number| number.parse().ok()).collect::<Vec<u32>>())
    };
    let entries = std::fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut cores: Vec<PathBuf> = entries.filter(|folder| version(folder).is_some()).collect();
    cores.sort_by_key(|folder| Reverse(version(folder)));
    [root.join("lib"), root.join("lib64")].into_iter().chain(cores.iter().map(|core| core.join("lib"))).collect()
}

/// A library that stays open for good.
#[derive(Clone)]
pub(crate) struct Found {
    library: &'static Library,
    /// Empty for the loader's own search.
    folder: PathBuf,
    suffix: &'static str,
}

impl Found {
    /// Looks under `ROCM_PATH`, which is the user's choice, then where the loader does, then under `/opt/rocm`.
    pub(crate) fn search(name: &'static str) -> Result<Self, Symptom> {
        let chosen = std::env::var_os("ROCM_PATH").filter(|root| !root.is_empty()).map(PathBuf::from);
        let chosen = chosen.into_iter().flat_map(|root| library_folders(&root));
        let folders = chosen.chain([PathBuf::new()]).chain(library_folders(Path::new("/opt/rocm")));
        Self::first(name, folders.flat_map(|folder| SUFFIXES.map(|suffix| (folder.clone(), suffix))))
    }

    /// Another library of the same installation. Code from a newer compiler would not load in an older runtime.
    pub(crate) fn sibling(&self, name: &'static str) -> Result<Self, Symptom> {
        Self::first(name, [(self.folder.clone(), self.suffix)])
    }

    /// The file `name` of the same installation, or else the bare name, for the loader to find.
    pub(crate) fn beside(&self, name: &str) -> PathBuf {
        Some(self.folder.join(name)).filter(|path| path.is_absolute() && path.exists()).unwrap_or(name.into())
    }

    fn first(name: &'static str, places: impl IntoIterator<Item = (PathBuf, &'static str)>) -> Result<Self, Symptom> {
        for (folder, suffix) in places {
            let path = folder.join(format!("{name}{suffix}"));
            // SAFETY: ROCm's initialisers are sound to run on any thread.
            let message = match unsafe { Library::new(&path) } {
                Ok(library) => return Ok(Self { library: Box::leak(Box::new(library)), folder, suffix }),
                Err(error) => loader_message(&error),
            };
            // The loader names the file that it could not use. Another name means that it did find this one.
            let named = message.starts_with(&format!("{}:", path.display()));
            if cfg!(target_os = "linux") && (!named || (path.is_absolute() && path.exists())) {
                return Err(Symptom::BrokenLibrary { path, message });
            }
        }
        Err(Symptom::NoLibrary(name))
    }

    /// # Safety
    /// `F` is the function's type.
    pub(crate) unsafe fn symbol<F: Copy>(&self, name: &'static str) -> Result<F, Symptom> {
        // SAFETY: the caller vouches for the type, and the library is never closed.
        unsafe { self.library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| Symptom::MissingSymbol(name))
    }
}

/// Declares a table of C functions, with `resolve` to fill it.
macro_rules! entry_points {
    ($table:ident { $($name:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $table {
            fn resolve(found: &$crate::library::Found) -> Result<Self, $crate::diagnosis::Symptom> {
                // SAFETY: the table's declaration follows the header.
                Ok(unsafe { Self { $($name: found.symbol(stringify!($name))?,)* } })
            }
        }
    };
}
pub(crate) use entry_points;
