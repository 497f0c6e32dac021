//! What the user must be told although it is no error.

use std::io::Write;
use std::sync::OnceLock;

static LISTENER: OnceLock<fn(&str)> = OnceLock::new();

/// Sends notices to `listener` instead of stderr, which a browser does not have. The first listener stays.
pub fn redirect_notices(listener: fn(&str)) {
    _ = LISTENER.set(listener);
}

pub(crate) fn notice(text: &str) {
    match LISTENER.get() {
        Some(listener) => listener(text),
        None => _ = writeln!(std::io::stderr(), "note: {text}"),
    }
}
