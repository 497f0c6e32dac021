//! Futures that JavaScript polls itself. It can then see a trap, which would leave a promise made here pending for
//! ever, and can choose when a pause lets the page draw.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use tensorweft::Result;
use tensorweft::bindings::steps::Pending;
use wasm_bindgen::prelude::*;

use crate::host::{Host, Throws, with_host};

/// Freeing it cancels the work.
#[wasm_bindgen]
pub struct Task(Pending<'static, JsValue>);

impl Task {
    pub fn new<T: Into<JsValue>>(work: impl Future<Output = Result<T>> + 'static) -> Self {
        Self(Box::pin(async { work.await.map(Into::into) }))
    }
}

#[wasm_bindgen]
impl Task {
    /// The result, alone in an array, or `undefined` until the host is woken.
    pub fn poll(&mut self) -> Throws<Option<Vec<JsValue>>> {
        match self.0.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::new(WakeHost)))) {
            Poll::Ready(result) => Ok(Some(vec![result?])),
            Poll::Pending => Ok(None),
        }
    }
}

struct WakeHost;

impl Wake for WakeHost {
    fn wake(self: Arc<Self>) {
        with_host(Host::wake);
    }
}
