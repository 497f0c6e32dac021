//! What set-up has installed must be found. Otherwise a fault in finding it would only skip its tests.

use std::path::Path;

/// Passes on what was `found`, unless that is nothing although `scripts/setup.sh` has recorded `name`.
///
/// # Panics
/// In that case.
pub fn expect_if_installed<T>(name: &str, found: Option<T>) -> Option<T> {
    let record = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.cache/installed").join(name);
    assert!(
        found.is_some() || !record.exists(),
        "{name} was not found, but set-up installed it: see {}",
        record.display()
    );
    found
}
