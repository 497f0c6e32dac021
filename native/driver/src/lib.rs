//! Runs plans through a vendor's driver. A back end is a [`Binding`], which names the vendor's calls and no more.
//!
//! All of a card's work goes into one queue, in order. So memory can be handed out again as soon as its last use has
//! been queued, and one arena serves the temporaries of every run.
//!
//! This crate opens no library but NCCL or RCCL, and knows nothing of what an op means. It is internal: its API is
//! outside the compatibility promise.

mod backend;
mod binding;
mod card;
mod collective;
mod context;
mod data;
mod driver;
mod executable;
mod gpu;
mod instance;
mod link;
pub mod machine;
mod pool;
mod staging;
mod tables;
mod weights;

pub use backend::backend;
pub use binding::{Binding, Request};
pub use card::{Card, OpenOptions, text_in};
pub use collective::{Collectives, Ring};
pub use context::Context;
pub use driver::{Call, Direction, Driver, ENTRY, Failure, Handle, Kind};

pub use tensorweft_compiler::{lock, note};

/// Where one kind of file is cached: under `WEFT_CACHE_DIR`, or else under the user's cache folder.
pub fn cache_folder(kind: &str) -> Option<std::path::PathBuf> {
    let chosen = std::env::var_os("WEFT_CACHE_DIR").filter(|folder| !folder.is_empty()).map(Into::into);
    chosen.or_else(|| Some(dirs::cache_dir()?.join("tensorweft"))).map(|root| root.join(kind))
}
