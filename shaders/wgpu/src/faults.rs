//! Turns wgpu's errors into ours. Left alone, wgpu panics on an error, or skips the work and leaves zeros behind.
//!
//! Natively an error is known as soon as the call returns. A browser tells later, when nobody can be sure what has
//! been built on the failure; so a late error, like a lost device, fails everything from then on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use tensorweft_compiler::fork::Process;
use tensorweft_graph::{Error, ErrorKind, Result};
use wgpu::ErrorFilter;

use crate::{IN_BROWSER, lock};

trait Verdict: Future<Output = Option<wgpu::Error>> + wgpu::WasmNotSend {}
impl<T: Future<Output = Option<wgpu::Error>> + wgpu::WasmNotSend> Verdict for T {}

pub(crate) struct Faults {
    id: String,
    pub(crate) opener: Process,
    fatal: Arc<OnceLock<Error>>,
    awaited: Mutex<Vec<Pin<Box<dyn Verdict>>>>,
}

impl Faults {
    pub(crate) fn watch(id: &str, device: &wgpu::Device) -> Self {
        let fatal = Arc::new(OnceLock::new());
        let device_id = id.to_string();
        let slot = fatal.clone();
        device.set_device_lost_callback(move |_, reason| _ = slot.set(lost(&device_id, reason)));
        let device_id = id.to_string();
        let slot = fatal.clone();
        device.on_uncaptured_error(Arc::new(move |error| {
            _ = slot.set(lost(&device_id, translate(&device_id, &error).message()))
        }));
        Self { id: id.into(), opener: Process::current(), fatal, awaited: Mutex::default() }
    }

    pub(crate) fn healthy(&self) -> Result<()> {
        self.opener.check_gpu(&self.id)?;
        self.fatal.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Records that the device is gone, and returns the first fatal error that it had.
    pub(crate) fn lose(&self, reason: impl std::fmt::Display) -> Error {
        self.fatal.get_or_init(|| lost(&self.id, reason)).clone()
    }

    pub(crate) fn poll(&self, device: &wgpu::Device, how: wgpu::PollType) -> Result<()> {
        self.opener.check_gpu(&self.id)?;
        // wgpu has no error for a device that is lost during a poll, and panics instead.
        let polled = catch_unwind(AssertUnwindSafe(|| device.poll(how)));
        polled.map_err(|_| self.lose("its driver failed"))?.map(drop).map_err(|error| self.lose(error))
    }

    /// Runs `work`, and fails if a wgpu call in it did.
    pub(crate) fn checked<T>(&self, device: &wgpu::Device, work: impl FnOnce() -> T) -> Result<T> {
        // A browser would keep the memory of a device that has failed, which its successor needs.
        if IN_BROWSER && self.fatal.get().is_some() {
            device.destroy();
        }
        self.healthy()?;
        // Memory is asked about first, since a failed allocation makes the calls after it invalid.
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| device.push_error_scope(filter));
        let result = work();

        let (mut context, mut failure) = (Context::from_waker(Waker::noop()), None);
        let mut awaited = lock(&self.awaited);
        awaited.retain_mut(|verdict| verdict.as_mut().poll(&mut context).map(|error| self.late(error)).is_pending());
        for scope in scopes.into_iter().rev() {
            let mut verdict: Pin<Box<dyn Verdict>> = Box::pin(scope.pop());
            match verdict.as_mut().poll(&mut context) {
                Poll::Ready(error) => failure = failure.or(error),
                Poll::Pending => awaited.push(verdict),
            }
        }
        drop(awaited);
        // A lost device makes calls invalid at once, but says that it is lost only when it is polled.
        if failure.is_some() && !IN_BROWSER {
            self.poll(device, wgpu::PollType::wait_indefinitely())?;
        }
        self.healthy()?;
        failure.map_or(Ok(result), |error| Err(translate(&self.id, &error)))
    }

    /// Waits for the verdict on all work so far.
    pub(crate) async fn await_verdicts(&self) -> Result<()> {
        let awaited = std::mem::take(&mut *lock(&self.awaited));
        for verdict in awaited {
            self.late(verdict.await);
        }
        self.healthy()
    }

    fn late(&self, error: Option<wgpu::Error>) {
        if let Some(error) = error {
            _ = self.fatal.set(lost(&self.id, translate(&self.id, &error).message()));
        }
    }
}

fn lost(id: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::DeviceUnavailable, format!("the device {id} was lost: {reason}")).with_help(
        "open the device, or load the model, again; if it is lost again, use a smaller input or another device",
    )
}

fn translate(id: &str, error: &wgpu::Error) -> Error {
    match error {
        wgpu::Error::OutOfMemory { .. } => Error::new(ErrorKind::OutOfMemory, format!("{id} is out of memory"))
            .with_help("use a smaller batch or input, or close other programs that use the GPU"),
        _ => Error::unsupported(format!("{id} refused the work: {}", error.to_string().trim()))
            .with_help("run on another device; this is a fault in Tensorweft or in the graphics driver"),
    }
}
