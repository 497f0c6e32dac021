//! What can end a run early.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tensorweft_graph::{Error, ErrorKind, Result};

/// What can end a run early. The session stays usable after that.
///
/// Both are checked at each iteration of a loop, and on the CPU before each kernel. A kernel that has begun is
/// finished, and so is what a GPU has been given.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RunOptions {
    timeout: Option<Duration>,
    cancelled: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl RunOptions {
    /// A run that has taken this long ends with [`ErrorKind::TimedOut`]. By default there is no limit.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// A run ends with [`ErrorKind::Interrupted`] once `cancelled` gives true. It is called often, on the thread of the
    /// run, so it should only read a flag.
    #[must_use]
    pub fn cancel_if(self, cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { cancelled: Some(Arc::new(cancelled)), ..self }
    }

    /// The check of a run that starts now.
    pub(crate) fn start(&self) -> impl Fn() -> Result<()> + '_ {
        let limit = self.timeout.map(|timeout| (Instant::now(), timeout));
        move || {
            if self.cancelled.as_ref().is_some_and(|cancelled| cancelled()) {
                return Err(Error::new(ErrorKind::Interrupted, "the run was cancelled"));
            }
            let Some((_, timeout)) = limit.filter(|(start, timeout)| start.elapsed() >= *timeout) else {
                return Ok(());
            };
            Err(Error::new(ErrorKind::TimedOut, format!("the run has reached its time limit of {timeout:?}"))
                .with_help("allow it more time; if the model has a loop, check that these inputs let it end"))
        }
    }
}

impl fmt::Debug for RunOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunOptions").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
