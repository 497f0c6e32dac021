//! What the user must be told although it is no error, such as a slower way that is taken.

use std::fmt::Arguments;
use std::io::Write;
use std::sync::OnceLock;

use crate::fork::ForkGuard;

static LISTENER: OnceLock<fn(&str)> = OnceLock::new();

/// Sends notes to `listener` instead of stderr, which a browser does not have. The first listener stays.
///
/// A note tells of what is no error, such as a download or a slower way that is taken.
pub fn redirect_notes(listener: fn(&str)) {
    _ = LISTENER.set(listener);
}

pub fn note(text: Arguments<'_>) {
    // stderr has a lock.
    let _fork = ForkGuard::enter();
    match LISTENER.get() {
        Some(listener) => listener(&text.to_string()),
        None => _ = writeln!(std::io::stderr(), "note: {text}"),
    }
}
