//! Transfers. They pass through a ring of pinned chunks, so that the host fills or empties one while the card copies
//! another.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use tensorweft_graph::{Error, ErrorKind, Result};

use crate::link::{Event, Link, Owned};
use crate::pool::Buffer;
use crate::{Direction, Handle, Kind};

const CHUNK_BYTES: usize = 4 << 20;
const CHUNKS: usize = 4;
const UPLOAD_ALIGNMENT: usize = 256;

pub(crate) struct Staging {
    link: Arc<Link>,
    /// The one that was used longest ago first.
    chunks: VecDeque<Chunk>,
}

struct Chunk {
    memory: Owned,
    bytes: usize,
    /// The bytes at its start that copies to the card may still be reading. Small ones share a chunk.
    uploading: usize,
    copied: Event,
    /// Whether that event has been waited for.
    is_idle: bool,
}

impl Chunk {
    fn unused(&self) -> Handle {
        self.memory.handle().offset(self.uploading)
    }
}

impl Staging {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        Self { link, chunks: VecDeque::new() }
    }

    /// Queues a copy of `bytes` into `buffer`.
    pub(crate) fn write(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        assert!(offset + bytes.len() <= buffer.len());
        for (at, part) in (offset..).step_by(CHUNK_BYTES).zip(bytes.chunks(CHUNK_BYTES)) {
            let has_room = |newest: &mut Chunk| newest.uploading > 0 && newest.uploading + part.len() <= newest.bytes;
            let chunk = self.chunks.pop_back_if(has_room).map_or_else(|| self.idle_chunk(part.len()), Ok)?;
            // SAFETY: the chunk has room from there on, which no copy is using.
            unsafe { part.as_ptr().copy_to_nonoverlapping(chunk.unused().pointer(), part.len()) };
            // SAFETY: the range is within the buffer, as asserted.
            unsafe { self.queue(chunk, Direction::ToDevice, buffer.address().offset(at), part.len()) }?;
        }
        Ok(())
    }

    /// The contents of `buffer`, once all that has been queued is done.
    pub(crate) fn read(&mut self, buffer: &Buffer) -> Result<Vec<u8>> {
        let (len, mut bytes) = (buffer.len(), Vec::new());
        bytes.try_reserve_exact(len).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, format!("the host cannot hold a result of {len} bytes"))
                .with_help("use a smaller batch or input")
        })?;
        let (mut queued, mut pending) = (0, 0);
        while bytes.len() < len {
            while queued < len && pending < CHUNKS {
                let part = CHUNK_BYTES.min(len - queued);
                let chunk = self.idle_chunk(part)?;
                // SAFETY: the range is within the buffer.
                unsafe { self.queue(chunk, Direction::ToHost, buffer.address().offset(queued), part) }?;
                (queued, pending) = (queued + part, pending + 1);
            }
            let oldest = self.chunks.len() - pending;
            let chunk = &mut self.chunks[oldest];
            let part = CHUNK_BYTES.min(len - bytes.len());
            chunk.copied.wait()?;
            chunk.is_idle = true;
            // SAFETY: the finished copy has filled this much of the chunk.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(chunk.memory.handle().pointer(), part) });
            pending -= 1;
        }
        self.link.healthy().map(|()| bytes)
    }

    /// Pinning is slow, so chunks are only as large as transfers have needed.
    fn idle_chunk(&mut self, bytes: usize) -> Result<Chunk> {
        let idle = self.chunks.iter().position(|chunk| chunk.is_idle && chunk.bytes >= bytes);
        if let Some(chunk) = idle.and_then(|at| self.chunks.remove(at)) {
            return Ok(chunk);
        }
        let oldest = if self.chunks.len() == CHUNKS { self.chunks.pop_front() } else { None };
        if let Some(chunk) = oldest.filter(|chunk| chunk.bytes >= bytes) {
            return chunk.copied.wait().map(|()| Chunk { uploading: 0, ..chunk });
        }
        let bytes = bytes.next_power_of_two().max(64 << 10);
        let memory = self.link.own(Kind::Pinned, |driver| driver.pin(bytes));
        let memory = memory.map_err(|error| error.at(format_args!("pinning {bytes} bytes of the host's memory")))?;
        Ok(Chunk { memory, bytes, uploading: 0, copied: Event::new(&self.link)?, is_idle: true })
    }

    /// # Safety
    /// `bytes` at `device` are within one buffer, and fit in the unused part of the chunk.
    unsafe fn queue(&mut self, chunk: Chunk, direction: Direction, device: Handle, bytes: usize) -> Result<()> {
        // SAFETY: neither range is freed before the queue drains, and the chunk is not touched before its event.
        self.link.call(|driver| unsafe { driver.copy(direction, device, chunk.unused(), bytes) })?;
        chunk.copied.mark()?;
        let uploading = match direction {
            Direction::ToDevice => (chunk.uploading + bytes).next_multiple_of(UPLOAD_ALIGNMENT),
            Direction::ToHost => 0,
        };
        self.chunks.push_back(Chunk { is_idle: false, uploading, ..chunk });
        Ok(())
    }
}
