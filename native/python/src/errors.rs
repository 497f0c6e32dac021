//! Errors as exceptions, and exceptions of the user's functions carried through the Rust library and back.

use std::cell::RefCell;

use pyo3::prelude::*;
use tensorweft::Error;

const CARRIED: &str = "a Python function raised";

thread_local!(static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) });

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for tensorweft::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

/// An error that becomes `raised` again when it reaches Python on this thread.
pub fn carried(raised: PyErr) -> Error {
    let error = Error::invalid(format!("{CARRIED} {raised}"));
    RAISED.set(Some(raised));
    error
}

pub fn exception(error: Error) -> PyErr {
    if let Some(raised) = RAISED.take().filter(|_| error.message().contains(CARRIED)) {
        return raised;
    }
    let kind = error.kind().to_string();
    Python::attach(|py| {
        let make = py.import("tensorweft._errors").and_then(|module| module.getattr("failure"));
        let misuse = error.misuse().map(|misuse| format!("{misuse:?}"));
        let made = make.and_then(|make| make.call1((kind, error.message(), error.help(), misuse)));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}
