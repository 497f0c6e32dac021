//! The tokenizers crate panics on some files that it cannot use.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use tensorweft_graph::{Error, ErrorKind, Result};

thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });

/// Does `work` with the tokenizer of `file`, and explains its failure.
pub fn contained<T>(file: &str, work: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    static QUIETEN: Once = Once::new();
    QUIETEN.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CONTAINED.get() {
                report(panic);
            }
        }));
    });
    IS_CONTAINED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(false);
    result.unwrap_or_else(|_| Err("a part of it is missing or does not fit the rest".into())).map_err(|cause| {
        Error::new(ErrorKind::InvalidFile, format!("cannot tokenise with {file}: {cause}"))
            .with_help("use the tokenizer's files that were published with the model")
    })
}
