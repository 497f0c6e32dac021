//! Hands factorisations to JavaScript, which has another module for them.

use std::future::poll_fn;
use std::task::Poll;

use js_sys::Float64Array;
use tensorweft::bindings::factorise::Factorisation;
use tensorweft::bindings::factorise::FactorisationTask;
use tensorweft::bindings::steps::Pending;
use tensorweft::{Error, ErrorKind};
use wasm_bindgen::prelude::*;

use crate::host::with_host;

#[wasm_bindgen]
extern "C" {
    /// It gets its `elements` or its `failure`, and then the host wakes all tasks.
    pub type Factorising;
    #[wasm_bindgen(method, getter)]
    fn elements(job: &Factorising) -> Option<Float64Array>;
    #[wasm_bindgen(method, getter)]
    fn failure(job: &Factorising) -> Option<Failure>;

    type Failure;
    #[wasm_bindgen(method, getter)]
    fn kind(failure: &Failure) -> String;
    #[wasm_bindgen(method, getter)]
    fn cause(failure: &Failure) -> String;
    #[wasm_bindgen(method, getter)]
    fn help(failure: &Failure) -> Option<String>;
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = [ErrorKind::Io, ErrorKind::OutOfMemory].into_iter().find(|kind| kind.to_string() == failure.kind());
        let error = Error::new(kind.unwrap_or(ErrorKind::InvalidInput), failure.cause());
        match failure.help() {
            Some(help) => error.with_help(help),
            None => error,
        }
    }
}

pub fn on_host(task: FactorisationTask<'_>) -> Pending<'_, Vec<f64>> {
    let method = Factorisation::ALL.iter().position(|&method| method == task.method).expect("all are listed");
    let mut operands = Vec::new();
    for (elements, rows, columns) in task.operands {
        operands.extend([rows as f64, columns as f64]);
        operands.extend_from_slice(elements);
    }
    let job = with_host(|host| host.factorise(method, task.is_complex, Float64Array::from(&operands[..])));
    let job = job.expect("helper threads run only kernels");
    Box::pin(poll_fn(move |_| match (job.elements(), job.failure()) {
        (Some(elements), _) => Poll::Ready(Ok(elements.to_vec())),
        (_, Some(failure)) => Poll::Ready(Err(failure.into())),
        (None, None) => Poll::Pending,
    }))
}
