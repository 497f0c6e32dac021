//! One open card of any vendor: its streams, and the order of the calls that load a module or capture a graph.

#![allow(unsafe_code)]

use std::path::PathBuf;
use std::time::Duration;

use tensorweft_graph::Result;

use crate::binding::{Binding, Request};
use crate::driver::{Call, Direction, Driver, Handle, Kind};

pub struct Context<B: Binding> {
    binding: B,
    queue: Handle,
    /// Graphs are captured on a separate stream, so that other threads can go on using the queue.
    recorder: Handle,
}

impl<B: Binding> Context<B> {
    pub fn open(binding: B) -> Result<Self, B::Fault> {
        let mut context = Self { binding, queue: Handle::default(), recorder: Handle::default() };
        context.queue = context.stream()?;
        context.recorder = context.stream()?;
        Ok(context)
    }

    /// Loads `code` and unloads it, which shows whether the card can run any kernel.
    ///
    /// # Safety
    /// `code` is whole, and in the form that [`Binding::code`] gives.
    pub unsafe fn try_to_load(&self, code: Vec<u8>) -> Result<(), B::Fault> {
        // SAFETY: the caller vouches for the code, and nothing has been launched from its module.
        unsafe { self.load(code).map(|(module, _)| self.release(Kind::Module, module)) }
    }

    /// # Safety
    /// As for [`Binding::call`], but the card need not be current.
    unsafe fn call(&self, request: Request<'_>) -> Result<Handle, B::Fault> {
        // SAFETY: the card is now current, and the caller vouches for the rest.
        self.binding.with_current(|| unsafe { self.binding.call(request) })
    }

    /// # Safety
    /// As for [`Context::call`].
    unsafe fn make(&self, request: Request<'_>) -> Result<Handle> {
        // SAFETY: the caller vouches for the request.
        unsafe { self.call(request) }.map_err(Into::into)
    }

    /// # Safety
    /// As for [`Context::call`].
    unsafe fn perform(&self, request: Request<'_>) -> Result<()> {
        // SAFETY: the caller vouches for the request.
        unsafe { self.make(request) }.map(drop)
    }

    fn stream(&self) -> Result<Handle, B::Fault> {
        // SAFETY: it takes no handle.
        unsafe { self.call(Request::CreateStream) }
    }

    /// # Safety
    /// As for [`Context::try_to_load`].
    unsafe fn load(&self, code: Vec<u8>) -> Result<(Handle, Handle), B::Fault> {
        // SAFETY: the caller vouches for the code. The module is released only if it is not returned.
        unsafe {
            let module = self.call(Request::LoadModule { code })?;
            let function = self.call(Request::GetFunction { module });
            function.map(|function| (module, function)).inspect_err(|_| self.release(Kind::Module, module))
        }
    }

    /// # Safety
    /// As for [`Driver::launch`], with the card current.
    unsafe fn launch_on(&self, stream: Handle, calls: &[Call<'_>]) -> Result<(), B::Fault> {
        // SAFETY: the caller vouches for the calls.
        calls.iter().try_for_each(|call| unsafe { self.binding.call(Request::Launch { call, stream }) }.map(drop))
    }
}

// SAFETY: all work goes to the one stream `queue`, which keeps its order.
unsafe impl<B: Binding> Driver for Context<B> {
    fn memory(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it takes no handle.
        unsafe { self.perform(Request::MemoryInfo { free: &mut free, total: &mut total }) }?;
        Ok((free, total))
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: it takes no handle.
        unsafe { self.make(Request::Allocate { bytes }) }
    }

    fn pin(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: it takes no handle.
        unsafe { self.make(Request::Pin { bytes }) }
    }

    fn compile(&self, source: &str) -> Result<(Handle, Handle)> {
        let code = self.binding.code(source)?;
        // SAFETY: the code is the binding's.
        unsafe { self.load(code) }.map_err(Into::into)
    }

    fn event(&self) -> Result<Handle> {
        // SAFETY: it takes no handle.
        unsafe { self.make(Request::CreateEvent) }
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { self.drain(self.queue) }
    }

    fn synchronize_card(&self) -> Result<()> {
        // SAFETY: it takes no handle.
        unsafe { self.perform(Request::SynchronizeCard) }
    }

    fn collectives(&self) -> (&'static str, PathBuf) {
        self.binding.collectives()
    }

    fn with_card(&self, work: &mut dyn FnMut()) -> Result<()> {
        let outcome = self.binding.with_current(|| {
            work();
            Ok(())
        });
        outcome.map_err(Into::into)
    }

    fn side_queue(&self) -> Result<Handle> {
        self.stream().map_err(Into::into)
    }

    unsafe fn drain(&self, queue: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.perform(Request::Synchronize { stream: queue }) }
    }

    fn has_graphs(&self) -> bool {
        self.binding.has_graphs()
    }

    unsafe fn release(&self, kind: Kind, handle: Handle) {
        // SAFETY: the caller vouches for the handle and its kind.
        _ = unsafe { self.call(Request::Release { kind, handle }) };
    }

    unsafe fn copy(&self, direction: Direction, device: Handle, pinned: Handle, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.perform(Request::Copy { direction, device, pinned, bytes, stream: self.queue }) }
    }

    unsafe fn launch(&self, calls: &[Call<'_>]) -> Result<()> {
        // SAFETY: the caller vouches for the calls.
        self.binding.with_current(|| unsafe { self.launch_on(self.queue, calls) }).map_err(Into::into)
    }

    unsafe fn record_graph(&self, calls: &[Call<'_>]) -> Result<Handle> {
        let binding = &self.binding;
        let stream = self.recorder;
        // SAFETY: the caller has the recorder to itself. The capture is ended, and its graph destroyed, on every path.
        let graph = binding.with_current(|| unsafe {
            binding.call(Request::BeginCapture { stream })?;
            let launched = self.launch_on(stream, calls);
            let captured = match binding.call(Request::EndCapture { stream }) {
                Ok(captured) => captured,
                // A launch that failed is the cause.
                Err(fault) => return launched.and(Err(fault)),
            };
            let graph = launched.and_then(|()| binding.call(Request::Instantiate { captured }));
            if captured != Handle::default() {
                _ = binding.call(Request::DestroyCaptured { captured });
            }
            graph
        });
        graph.map_err(Into::into)
    }

    unsafe fn launch_graph(&self, graph: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the graph.
        unsafe { self.perform(Request::LaunchGraph { graph, stream: self.queue }) }
    }

    unsafe fn mark(&self, event: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the event.
        unsafe { self.perform(Request::RecordEvent { event, stream: self.queue }) }
    }

    unsafe fn wait(&self, event: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the event.
        unsafe { self.perform(Request::WaitForEvent { event }) }
    }

    unsafe fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: the caller vouches for the events.
        unsafe { self.perform(Request::Elapsed { start, end, milliseconds: &mut milliseconds }) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl<B: Binding> Drop for Context<B> {
    fn drop(&mut self) {
        for stream in [self.queue, self.recorder].into_iter().filter(|&stream| stream != Handle::default()) {
            // SAFETY: the stream is this context's, and nothing else can reach it now.
            unsafe { self.release(Kind::Queue, stream) };
        }
    }
}
