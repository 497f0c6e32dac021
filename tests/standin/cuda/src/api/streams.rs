//! Streams, events and graphs. There is no default stream.

use super::context::{Context, Event, Stream, Work, with_current};
use super::{Handle, Out, entry_points, give};
use crate::settings::{Fault, SETTINGS};
use crate::status::{Outcome, Status};

const STREAM_NON_BLOCKING: u32 = 1;
const STREAM_CAPTURE_MODE_RELAXED: u32 = 2;

fn only(flags: u32, modelled: u32) -> Outcome {
    if flags == modelled { Ok(()) } else { Err(Status::NotSupported.because(format!("{flags} is not modelled here"))) }
}

fn drain(context: &mut Context, handle: Handle) -> Outcome {
    match context.streams.get(handle)? {
        stream if stream.capture.is_some() => Err(stream.spoil_capture()),
        _ => context.advance(handle, usize::MAX),
    }
}

entry_points! {
    fn cuStreamCreate(stream: Out<Handle>, flags: u32) {
        only(flags, STREAM_NON_BLOCKING)?;
        with_current(|context| give(stream, context.streams.add(Stream::default())))
    }

    fn cuStreamSynchronize(stream: Handle) {
        super::nccl::drain(stream);
        with_current(|context| drain(context, stream))
    }

    fn cuCtxSynchronize() {
        with_current(|context| context.streams.handles().into_iter().try_for_each(|stream| drain(context, stream)))
    }

    fn cuStreamDestroy_v2(stream: Handle) {
        with_current(|context| drain(context, stream).and_then(|()| context.streams.remove(stream)))
    }

    fn cuEventCreate(event: Out<Handle>, flags: u32) {
        only(flags, 0)?;
        with_current(|context| give(event, context.events.add(Event::default())))
    }

    fn cuEventRecord(event: Handle, stream: Handle) {
        with_current(|context| {
            context.events.get(event)?;
            context.enqueue(stream, Work::Record(event))?;
            let count = context.streams.get(stream).map(|stream| stream.done + stream.queue.len())?;
            *context.events.get(event)? = Event { position: Some((stream, count)), reached: None };
            Ok(())
        })
    }

    fn cuEventSynchronize(event: Handle) {
        with_current(|context| match *context.events.get(event)? {
            Event { position: Some((stream, count)), reached: None } => context.advance(stream, count),
            _ => Ok(()),
        })
    }

    fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) {
        let time = |event| with_current(|context| match context.events.get(event)? {
            Event { position: None, .. } => Err(Status::InvalidHandle.because("an event was never recorded")),
            Event { reached, .. } => reached.ok_or(Status::NotReady),
        });
        give(milliseconds, time(end)?.duration_since(time(start)?).as_secs_f32() * 1e3)
    }

    fn cuEventDestroy_v2(event: Handle) {
        with_current(|context| context.events.remove(event))
    }

    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) {
        only(mode, STREAM_CAPTURE_MODE_RELAXED)?;
        with_current(|context| match &mut context.streams.get(stream)?.capture {
            _ if SETTINGS.has(Fault::NoGraphs) => Err(Status::NotSupported),
            Some(_) => Err(Status::IllegalState.because("the stream is being captured already")),
            capture => {
                *capture = Some(Ok(Vec::new()));
                Ok(())
            }
        })
    }

    fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) {
        let ended = with_current(|context| {
            let capture = context.streams.get(stream)?.capture.take();
            let nodes = capture.ok_or_else(|| Status::IllegalState.because("the stream is not being captured"))??;
            Ok(context.graphs.add(nodes))
        });
        give(graph, ended.unwrap_or_default()).and(ended.map(drop))
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, flags: u64) {
        only(flags as u32, 0)?;
        let first = usize::from(SETTINGS.has(Fault::StaleGraphs));
        with_current(|context| give(executable, context.executables.add(context.graphs.get(graph)?[first..].into())))
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        with_current(|context| {
            let nodes = context.executables.get(executable)?.clone();
            context.enqueue(stream, Work::Graph(nodes))
        })
    }

    fn cuGraphDestroy(graph: Handle) {
        with_current(|context| context.graphs.remove(graph))
    }

    fn cuGraphExecDestroy(executable: Handle) {
        with_current(|context| context.executables.remove(executable))
    }
}
