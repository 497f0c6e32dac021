//! What this module asks of the JavaScript around it.

use std::cell::OnceCell;

use js_sys::Float64Array;
use tensorweft::Error;
use wasm_bindgen::prelude::*;

use crate::factorise::{self, Factorising};

#[wasm_bindgen]
extern "C" {
    pub type Host;
    /// Some task may be able to go on.
    #[wasm_bindgen(method)]
    pub fn wake(host: &Host);
    #[wasm_bindgen(method)]
    fn notice(host: &Host, text: &str);
    #[wasm_bindgen(method)]
    fn error(host: &Host, kind: &str, message: &str, help: Option<&str>) -> JsValue;
    #[wasm_bindgen(method, js_name = linkNow)]
    fn link_now(host: &Host, chunk: u32);
    #[wasm_bindgen(method, js_name = filterLogits)]
    pub fn filter_logits(host: &Host, filter: usize, row: usize, tokens: &[u32], logits: &mut [f32]);
    /// The arguments are those of `web/linalg`.
    #[wasm_bindgen(method)]
    pub fn factorise(host: &Host, method: usize, is_complex: bool, operands: Float64Array) -> Factorising;
}

thread_local!(static HOST: OnceCell<Host> = const { OnceCell::new() });

/// Called once, before anything else.
#[wasm_bindgen]
pub fn start(host: Host) {
    HOST.with(|cell| _ = cell.set(host));
    tensorweft::redirect_notes(|text| _ = with_host(|host| host.notice(text)));
    tensorweft::bindings::factorise::set_factoriser(factorise::on_host);
}

/// A call into a chunk that has not been linked comes here first.
#[wasm_bindgen]
pub fn link_now(chunk: u32) {
    with_host(|host| host.link_now(chunk));
}

/// A helper thread has no host.
pub fn with_host<T>(call: impl FnOnce(&Host) -> T) -> Option<T> {
    HOST.with(|host| host.get().map(call))
}

/// An error on its way to being thrown.
pub struct Thrown(Error);

pub type Throws<T> = Result<T, Thrown>;

impl From<Error> for Thrown {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Thrown> for JsValue {
    fn from(Thrown(error): Thrown) -> Self {
        let kind = error.kind().to_string();
        with_host(|host| host.error(&kind, error.message(), error.help())).into()
    }
}
