//! Long work that can be interrupted, so that a browser's thread gets to draw while a model loads.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use web_time::Instant;

const SLICE: Duration = Duration::from_millis(8);

/// The time since the last pause, for steps that are too many to pause after each. It runs only in a browser.
pub struct Slice(Option<Instant>);

impl Slice {
    pub fn begin() -> Self {
        Self(cfg!(target_family = "wasm").then(Instant::now))
    }

    pub async fn pause_if_over(&mut self) {
        if cfg!(target_family = "wasm") && self.0.is_some_and(|start| start.elapsed() > SLICE) {
            pause().await;
            *self = Self::begin();
        }
    }
}

/// Hands control to whoever polls, who may go on at once or do something else first.
pub async fn pause() {
    let mut paused = false;
    poll_fn(|context| {
        if std::mem::replace(&mut paused, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Does all of `work`, which waits for nothing but [`pause`].
pub fn at_once<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return result;
        }
    }
}
