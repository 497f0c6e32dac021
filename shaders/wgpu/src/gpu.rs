//! An open device: its buffers, its queue, and the transfers between them and the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_channel::oneshot;
use tensorweft_compiler::{Counter, Counters, Tuning};
use tensorweft_graph::{Error, ErrorKind, Result};
use tensorweft_kernels::{Windows, buffer_bytes};
use wgpu::BufferUsages;

use crate::IN_BROWSER;
use crate::buffer::Buffer;
use crate::faults::Faults;
use crate::pipelines::Pipelines;
use crate::pool::Pool;

/// Uploads wait in staging memory until a submit, so one is forced after this many bytes.
const STAGED_BYTES: usize = 16 << 20;

pub(crate) struct Gpu {
    pub(crate) id: String,
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) pipelines: Pipelines,
    pub(crate) tuning: Arc<Tuning>,
    pub(crate) counters: Counters,
    pub(crate) pool: Pool,
    #[cfg(target_family = "wasm")]
    pub(crate) ahead: crate::ahead::Ahead,
    /// How often one thread may loop. Past it, lavapipe ends every loop early and says nothing.
    pub(crate) max_iterations: u64,
    faults: Faults,
    staged: AtomicUsize,
    /// Runs since the host last waited for the device.
    unawaited: AtomicUsize,
}

impl Gpu {
    pub(crate) fn new(id: String, device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self {
            faults: Faults::watch(&id, &device),
            pipelines: Pipelines::default(),
            tuning: Arc::default(),
            counters: Counters::default(),
            pool: Pool::default(),
            #[cfg(target_family = "wasm")]
            ahead: Default::default(),
            max_iterations: if device.adapter_info().name.contains("llvmpipe") { 65_535 } else { u64::MAX },
            staged: AtomicUsize::new(0),
            unawaited: AtomicUsize::new(0),
            id,
            device,
            queue,
        }
    }

    /// Runs `work`, and fails if a wgpu call in it did.
    pub(crate) fn checked<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        self.faults.checked(&self.device, work)
    }

    /// A buffer with any contents.
    pub(crate) fn buffer(&self, size: u64, usage: BufferUsages) -> Result<Buffer> {
        if let Some(buffer) = self.pool.take(size, usage) {
            return self.faults.healthy().map(|()| buffer);
        }
        match self.allocate(size, usage) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.pool.clear() => self.allocate(size, usage),
            outcome => outcome,
        }
    }

    fn allocate(&self, size: u64, usage: BufferUsages) -> Result<Buffer> {
        let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.counters.add(Counter::Buffers, 1);
        self.checked(|| Buffer::new(self.device.create_buffer(&descriptor))).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => error.at(format_args!("allocating {size} bytes")),
            _ => error,
        })
    }

    /// A buffer for a tensor of `bytes`.
    pub(crate) fn storage(&self, bytes: usize) -> Result<Buffer> {
        let limit = self.device.limits().max_buffer_size;
        if buffer_bytes(bytes) > limit {
            let message = format!("a tensor of {bytes} bytes is over the limit of {limit} that {} can hold", self.id);
            return Err(Error::unsupported(message).with_help("use a smaller batch or input, or run on the cpu device"));
        }
        self.buffer(buffer_bytes(bytes), BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// How to bind tensors of these sizes in one launch.
    pub(crate) fn windows(&self, sizes: &[u64]) -> Result<Windows> {
        let limits = self.device.limits();
        let (whole, most) =
            (limits.max_storage_buffer_binding_size, limits.max_storage_buffers_per_shader_stage as usize);
        let bytes = 1 << whole.ilog2();
        let counts: Vec<usize> =
            sizes.iter().map(|&size| if size <= whole { 1 } else { size.div_ceil(bytes) as usize }).collect();
        match counts.iter().sum::<usize>() {
            needed if needed > most => Err(Error::unsupported(format!(
                "its tensors take {needed} bindings of {bytes} bytes, and {} has {most}",
                self.id
            ))
            .with_help("use a smaller batch or input, or run on the cpu device")),
            _ => Ok(Windows { bytes, counts }),
        }
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.storage(bytes.len())?;
        self.write(&buffer, bytes)?;
        Ok(buffer)
    }

    /// Copies `bytes` to the start of `buffer`, after all that has been submitted and before all that will be.
    pub(crate) fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        let (words, tail) = bytes.split_at(bytes.len() / 4 * 4);
        let mut last = [0; 4];
        last[..tail.len()].copy_from_slice(tail);
        let mut offset = 0;
        for chunk in words.chunks(STAGED_BYTES).chain((!tail.is_empty()).then_some(&last[..])) {
            if self.staged.fetch_add(chunk.len(), Ordering::Relaxed) >= STAGED_BYTES {
                self.wait(self.submit(None)?)?;
            }
            self.checked(|| self.queue.write_buffer(buffer, offset, chunk))?;
            offset += chunk.len() as u64;
        }
        Ok(())
    }

    pub(crate) fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub(crate) fn submit(&self, encoder: Option<wgpu::CommandEncoder>) -> Result<Option<wgpu::SubmissionIndex>> {
        self.staged.store(0, Ordering::Relaxed);
        self.counters.add(Counter::Submits, 1);
        self.pool.note_submit();
        self.checked(|| self.queue.submit(encoder.map(wgpu::CommandEncoder::finish)))
    }

    /// Natively, blocks until a submission (or else the latest) is done, and runs the callbacks that are due.
    pub(crate) fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        self.counters.add(Counter::Waits, 1);
        if !IN_BROWSER {
            self.faults.poll(&self.device, wgpu::PollType::Wait { submission_index, timeout: None })?;
        }
        self.faults.healthy()
    }

    /// Called before each run: a browser cannot block, so this is where a caller that never reads is held back.
    #[cfg(target_family = "wasm")]
    pub(crate) async fn keep_pace(&self) -> Result<()> {
        const RUNS_AHEAD: usize = 16;
        if self.unawaited.fetch_add(1, Ordering::Relaxed) >= RUNS_AHEAD { self.idle().await } else { Ok(()) }
    }

    /// Waits for all that has been submitted.
    pub(crate) async fn idle(&self) -> Result<()> {
        self.unawaited.store(0, Ordering::Relaxed);
        let (sender, done) = oneshot::channel();
        self.queue.on_submitted_work_done(move || _ = sender.send(()));
        self.wait(None)?;
        done.await.map_err(|_| self.faults.lose("its work never finished"))?;
        self.faults.settled().await
    }

    /// The first `len` bytes of `buffer`, once all that has been submitted is done.
    pub(crate) async fn read(&self, buffer: &Buffer, len: usize) -> Result<Vec<u8>> {
        let size = (len as u64).max(1).next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        self.counters.add(Counter::BytesReadBack, len);
        let staging = self.buffer(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        let mut encoder = self.encoder();
        encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, size);
        self.unawaited.store(0, Ordering::Relaxed);
        let (sender, mapped) = oneshot::channel();
        encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        self.wait(self.submit(Some(encoder))?)?;
        let mapped = mapped.await;
        self.faults.settled().await?;
        let view = mapped.ok().and_then(Result::ok).and_then(|()| staging.get_mapped_range(..).ok());
        let bytes = view.ok_or_else(|| self.faults.lose("a result could not be read back"))?[..len].to_vec();
        staging.unmap();
        self.pool.give_back(staging);
        Ok(bytes)
    }
}
