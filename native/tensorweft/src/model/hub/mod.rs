//! Models on the Hugging Face hub, kept in the cache that its other clients use.
//!
//! One request lists the repository, and every file comes from that listing's commit. If one cannot be had, the commit
//! that was used last serves, with none of the new files.

mod cache;
mod client;
mod download;
mod hash;
mod name;
mod progress;
#[cfg(feature = "pipelines")]
mod repository;
mod retry;
mod settings;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tensorweft_compiler::note;

use self::cache::{Cache, Entry};
use self::client::{Client, Listing};
use self::name::Name;
#[cfg(feature = "pipelines")]
pub use self::repository::with_repository;
use super::source::{Home, Source, is_onnx, is_whole, main_model};
use crate::{Error, ErrorKind, LoadOptions, Result};

/// How long a model that is in the cache waits for the hub to answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// A model's file at one commit, with the files that belong to it.
struct Snapshot {
    place: String,
    cache: Cache,
    /// Without one, only what is cached can be had.
    client: Option<Client>,
    listing: Listing,
    model: String,
    /// The cache of this run alone, if the user's cannot be written.
    _scratch: Option<TempDir>,
}

/// Opens `OWNER/REPO[@REVISION][/FILE]`.
pub fn open(name: &str, options: &LoadOptions) -> Result<Source> {
    with_snapshot(&Name::parse(name)?, model_among, &|snapshot| snapshot.load(&snapshot.model, options))
}

/// Picks the file that a name stands for, given all that the repository has.
type Choice = fn(&Name, &[String]) -> Result<String>;
type Work<'a, T> = &'a dyn Fn(&Arc<Snapshot>) -> Result<T>;

/// Does `work` with the latest commit, or else with one in the cache.
fn with_snapshot<T>(name: &Name, choice: Choice, work: Work<'_, T>) -> Result<T> {
    let cached = Snapshot::cached(name, choice);
    let mut failure = match open_online(name, choice, cached.first().map(Arc::as_ref), work) {
        Err(error) if error.kind() == ErrorKind::Io => error,
        opened => return opened,
    };
    let why = failure.message().to_owned();
    for snapshot in cached {
        match work(&snapshot) {
            Ok(model) => {
                let path = snapshot.cache.snapshot(&snapshot.listing.commit).join(&snapshot.model);
                note(format_args!("{why}; using the cached {}", path.display()));
                return Ok(model);
            }
            Err(error) if error.kind() != ErrorKind::Io => return Err(error),
            Err(error) if settings::is_offline() => failure = error,
            Err(_) => {}
        }
    }
    Err(failure)
}

fn open_online<T>(name: &Name, choice: Choice, cached: Option<&Snapshot>, work: Work<'_, T>) -> Result<T> {
    let listing = list(name, cached.is_some())?;
    let model = choice(name, &listing.files)?;
    let mut cache = Cache::new(&settings::cache_folder(), &name.repository);
    let mut scratch = None;
    if let Err(error) = cache.ensure_writable() {
        if cached.is_some() {
            return Err(error);
        }
        let folder = TempDir::new().map_err(|_| error.clone().with_help("move the cache with HF_HOME"))?;
        note(format_args!("{}; the model is fetched for this run only, unless HF_HOME is set", error.message()));
        cache = Cache::new(scratch.insert(folder).path(), &name.repository);
        cache.ensure_writable()?;
    }
    let client = Some(Client::new(&name.repository, None));
    let snapshot = Arc::new(Snapshot { place: name.place(), cache, client, listing, model, _scratch: scratch });
    let model = work(&snapshot)?;

    // The revision moves on only when the new commit can do all that the old one could.
    if let Some(old) = cached.filter(|old| old.listing.commit != snapshot.listing.commit) {
        for file in old.cached_side_files().filter(|file| snapshot.listing.files.contains(file)) {
            snapshot.file(file)?;
        }
    }
    if let Err(error) = snapshot.cache.remember(&name.revision, &snapshot.listing) {
        note(format_args!("{}; the model may not be found offline", error.message()));
    }
    Ok(model)
}

fn list(name: &Name, is_cached: bool) -> Result<Listing> {
    let place = name.place();
    if settings::is_offline() {
        return Err(Error::new(ErrorKind::Io, format!("{place} is not fetched, as HF_HUB_OFFLINE is set"))
            .with_help("the model is not in the cache; run once without HF_HUB_OFFLINE"));
    }
    let list = |deadline| Client::new(&name.repository, deadline).list(&name.revision);
    match is_cached {
        true => retry::while_busy(&place, PATIENCE, |left| list(Some(left))),
        false => retry::with_retries(&place, || list(None)),
    }
}

fn model_among(name: &Name, files: &[String]) -> Result<String> {
    let place = name.place();
    match &name.file {
        None => main_model(&place, files).map(str::to_owned),
        Some(file) if files.contains(file) => Ok(file.clone()),
        Some(folder) if !inside(&format!("{folder}/"), files).is_empty() => {
            let files = inside(&format!("{folder}/"), files);
            main_model(&format!("{place}/{folder}"), &files).map(|file| format!("{folder}/{file}"))
        }
        Some(file) => {
            let models: Vec<&str> =
                files.iter().map(String::as_str).filter(|file| is_onnx(file) || is_whole(file)).collect();
            let models = if models.is_empty() { "none".into() } else { models.join(", ") };
            Err(Error::invalid(format!("{place} has no file {file}")).with_help(format!("its models are: {models}")))
        }
    }
}

/// The files under a folder, by their paths from it.
fn inside(folder: &str, files: &[String]) -> Vec<String> {
    files.iter().filter_map(|file| file.strip_prefix(folder)).map(String::from).collect()
}

/// Empty, or ending in a slash.
fn folder_of(file: &str) -> &str {
    file.trim_end_matches(|letter| letter != '/')
}

impl Snapshot {
    /// The revision's commits whose model is in the cache, the latest first.
    fn cached(name: &Name, choice: Choice) -> Vec<Arc<Self>> {
        let cache = || Cache::new(&settings::cache_folder(), &name.repository);
        let snapshot = |listing: Listing| {
            let model = choice(name, &listing.files).ok()?;
            Some(Arc::new(Self { place: name.place(), cache: cache(), client: None, listing, model, _scratch: None }))
        };
        let snapshots = cache().listings(&name.revision).into_iter().filter_map(snapshot);
        snapshots.filter(|snapshot| snapshot.is_cached(&snapshot.model)).collect()
    }

    fn is_cached(&self, file: &str) -> bool {
        self.cache.snapshot(&self.listing.commit).join(file).is_file()
    }

    /// The model's folder and those above it, up to the first that has a `config.json`: what lies further up describes
    /// another model. A folder named `onnx` always belongs to the one above.
    fn side_folders(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(folder_of(&self.model)), |folder| {
            let bare = folder.strip_suffix('/')?;
            let is_export = bare[folder_of(bare).len()..].eq_ignore_ascii_case("onnx");
            (is_export || !self.listing.files.contains(&format!("{folder}config.json"))).then(|| folder_of(bare))
        })
    }

    fn cached_side_files(&self) -> impl Iterator<Item = &String> {
        let is_near = |file: &str| self.side_folders().any(|folder| file.starts_with(folder));
        let is_text = |file: &str| [".json", ".jinja", ".txt"].iter().any(|ending| file.ends_with(ending));
        self.listing.files.iter().filter(move |file| is_near(file) && is_text(file) && self.is_cached(file))
    }

    fn load(self: &Arc<Self>, model: &str, options: &LoadOptions) -> Result<Source> {
        let home = Fetched { snapshot: self.clone(), folder: folder_of(model).into() };
        Source::load(&self.file(model)?, None, options, home)
    }

    /// The path of a listed file, which has been verified.
    fn file(&self, file: &str) -> Result<PathBuf> {
        let commit = &self.listing.commit;
        let name = format!("{}/{file}", self.place);
        let unusable = |why: &str| {
            Error::new(ErrorKind::Io, format!("{name} {why}, and the hub is not in use"))
                .with_help("run the same command once where the hub can be reached, without HF_HUB_OFFLINE")
        };
        match (self.cache.entry(commit, file), &self.client) {
            (Entry::Intact, _) | (Entry::Unnamed, None) => {}
            (_, Some(client)) => download::download(client, &self.cache, commit, file, &name)?,
            (Entry::Absent, None) => return Err(unusable("is not in the cache")),
            (Entry::Damaged, None) => return Err(unusable("is damaged in the cache")),
        }
        tensorweft_formats::path_inside(&self.cache.snapshot(commit), Path::new(file))
    }

    fn listed(&self, file: &str) -> Result<Option<PathBuf>> {
        self.listing.files.iter().any(|listed| listed == file).then(|| self.file(file)).transpose()
    }

    fn side_file(&self, name: &str) -> Result<Option<PathBuf>> {
        let mut candidates = self.side_folders().map(|folder| format!("{folder}{name}"));
        candidates.find(|file| self.listing.files.contains(file)).map(|file| self.file(&file)).transpose()
    }
}

/// Where a model that has been loaded came from.
struct Fetched {
    snapshot: Arc<Snapshot>,
    folder: String,
}

impl Home for Fetched {
    fn side_file(&self, name: &str) -> Result<Option<PathBuf>> {
        self.snapshot.side_file(name)
    }

    fn fetch(&self, location: &Path) -> Result<()> {
        let parts = location.components().filter(|part| *part != Component::CurDir);
        let parts: Vec<_> = parts.map(|part| part.as_os_str().to_string_lossy()).collect();
        self.snapshot.listed(&format!("{}{}", self.folder, parts.join("/"))).map(drop)
    }
}
