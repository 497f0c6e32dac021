//! An open device: its buffers, its queue, and the transfers between them and the host.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use futures_channel::oneshot;
use tensorweft_compiler::fork::Process;
use tensorweft_compiler::retention::start_timer;
use tensorweft_compiler::{Counter, Counters, Tuning, WeightStore};
use tensorweft_graph::{Error, ErrorKind, Result};
use tensorweft_kernels::{Windows, buffer_bytes};
use wgpu::BufferUsages;

use crate::batch::{Batch, Used};
use crate::buffer::Buffer;
use crate::faults::Faults;
use crate::idle::IdleWatch;
use crate::pipelines::Pipelines;
use crate::pool::Pool;
use crate::{IN_BROWSER, lock};

/// Uploads wait in staging memory until a submit, so one is forced after this many bytes.
const STAGED_BYTES: usize = 16 << 20;
/// A larger upload is not worth a second copy: the commands that wait are submitted before it instead.
const BATCHED_UPLOAD_BYTES: usize = 1 << 20;

type Mapped = oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>;

pub(crate) struct Gpu {
    pub(crate) id: String,
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) pipelines: Pipelines,
    pub(crate) tuning: Arc<Tuning>,
    pub(crate) counters: Counters,
    pub(crate) pool: Pool,
    pub(crate) weights: WeightStore<Buffer>,
    pub(crate) idle_watch: IdleWatch,
    #[cfg(target_family = "wasm")]
    pub(crate) async_compiler: crate::async_compiler::AsyncCompiler,
    /// How often one thread may loop. Past it, lavapipe ends every loop early and says nothing.
    pub(crate) max_iterations: u64,
    faults: Faults,
    batch: Mutex<Batch>,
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
            weights: WeightStore::default(),
            idle_watch: IdleWatch::default(),
            #[cfg(target_family = "wasm")]
            async_compiler: Default::default(),
            max_iterations: if device.adapter_info().name.contains("llvmpipe") { 65_535 } else { u64::MAX },
            batch: Mutex::default(),
            staged: AtomicUsize::new(0),
            unawaited: AtomicUsize::new(0),
            id,
            device,
            queue,
        }
    }

    pub(crate) fn opener(&self) -> Process {
        self.faults.opener
    }

    /// Fails in a forked child.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.opener().check_gpu(&self.id)
    }

    /// Has wgpu free the buffers that were destroyed while work used them.
    pub(crate) fn collect(&self) {
        _ = self.faults.poll(&self.device, wgpu::PollType::Poll);
    }

    /// Runs `work`, and fails if a wgpu call in it did.
    pub(crate) fn checked<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        self.faults.checked(&self.device, work)
    }

    /// A buffer with any contents.
    pub(crate) fn buffer(&self, size: u64, usage: BufferUsages) -> Result<Buffer> {
        self.check_process()?;
        if let Some(buffer) = self.pool.take(size, usage) {
            return self.faults.healthy().map(|()| buffer);
        }
        match self.allocate(size, usage) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.pool.clear() => self.allocate(size, usage),
            outcome => outcome,
        }
    }

    /// Keeps `buffer` for reuse.
    pub(crate) fn give_back(self: &Arc<Self>, buffer: Buffer) {
        self.pool.give_back(buffer);
        if !IN_BROWSER && self.pool.holds_much() {
            start_timer(self);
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

    /// A buffer for a tensor of `bytes`, which the device clears with its next submit.
    pub(crate) fn zeros(&self, bytes: usize) -> Result<Buffer> {
        let buffer = self.storage(bytes)?;
        self.checked(|| {
            lock(&self.batch).add(&self.device, 0, Box::new(buffer.clone())).clear_buffer(&buffer, 0, None)
        })?;
        Ok(buffer)
    }

    /// Copies `bytes` to the start of `buffer`, after all the commands so far and before all later ones.
    pub(crate) fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        let batch = &mut *lock(&self.batch);
        if batch.is_empty() || bytes.len() > BATCHED_UPLOAD_BYTES {
            self.flush(batch)?;
            return self.write_through_queue(batch, buffer, bytes);
        }
        let size = (bytes.len() as u64).next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        let staging = self.buffer(buffer_bytes(bytes.len()), BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
        self.write_through_queue(batch, &staging, bytes)?;
        self.checked(|| batch.add_upload(&self.device, staging, buffer, size))
    }

    /// The queue's own write, which comes before the commands that wait.
    fn write_through_queue(&self, batch: &mut Batch, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        let (words, tail) = bytes.split_at(bytes.len() / 4 * 4);
        let mut last = [0; 4];
        last[..tail.len()].copy_from_slice(tail);
        let mut offset = 0;
        for chunk in words.chunks(STAGED_BYTES).chain((!tail.is_empty()).then_some(&last[..])) {
            if self.staged.fetch_add(chunk.len(), Ordering::Relaxed) >= STAGED_BYTES {
                self.wait(self.submit_with(batch, None)?)?;
            }
            self.checked(|| self.queue.write_buffer(buffer, offset, chunk))?;
            offset += chunk.len() as u64;
        }
        Ok(())
    }

    pub(crate) fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Submits the commands that wait, and then these.
    pub(crate) fn submit(&self, encoder: Option<wgpu::CommandEncoder>) -> Result<Option<wgpu::SubmissionIndex>> {
        let last = self.checked(|| encoder.map(wgpu::CommandEncoder::finish))?;
        self.submit_with(&mut lock(&self.batch), last)
    }

    fn submit_with(
        &self,
        batch: &mut Batch,
        last: Option<wgpu::CommandBuffer>,
    ) -> Result<Option<wgpu::SubmissionIndex>> {
        self.staged.store(0, Ordering::Relaxed);
        self.counters.add(Counter::Submits, 1);
        self.pool.note_submit();
        let has_others = !batch.is_empty();
        let mut waiting = batch.take();
        let submitted = self.checked(|| {
            self.queue.submit(waiting.encoder.take().map(wgpu::CommandEncoder::finish).into_iter().chain(last))
        });
        waiting.staging.drain(..).for_each(|buffer| self.pool.give_back(buffer));
        // Their callers were told that they had succeeded, and may have built on them.
        submitted.map_err(|error| if has_others { self.faults.lose(error.message()) } else { error })
    }

    /// Submits the commands that wait, if there are any.
    fn flush(&self, batch: &mut Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.check_process()?;
        let submitted = self.submit_with(batch, None)?;
        batch.overdue(submitted).map_or(Ok(()), |earlier| self.wait(Some(earlier)))
    }

    pub(crate) fn begin_batch(&self) {
        lock(&self.batch).open += 1;
    }

    pub(crate) fn end_batch(&self) -> Result<()> {
        let batch = &mut *lock(&self.batch);
        batch.open -= 1;
        self.flush(batch)
    }

    /// Has `record` add its commands to the open batch, or else submits them and gives that submission.
    pub(crate) fn enqueue(
        &self,
        instructions: u64,
        used: impl FnOnce() -> Used,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<()>,
    ) -> Result<Option<wgpu::SubmissionIndex>> {
        let mut batch = lock(&self.batch);
        if !batch.has_room_for(instructions) {
            self.flush(&mut batch)?;
        }
        if batch.open > 0 {
            return record(batch.add(&self.device, instructions, used())).map(|()| None);
        }
        drop(batch);
        let mut encoder = self.encoder();
        record(&mut encoder)?;
        self.submit(Some(encoder))
    }

    /// Natively, blocks until a submission (or else the latest) is done, and runs the callbacks that are due.
    pub(crate) fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        self.counters.add(Counter::Waits, 1);
        if !IN_BROWSER {
            self.idle_watch.waiters.fetch_add(1, Ordering::Relaxed);
            let waited = self.faults.poll(&self.device, wgpu::PollType::Wait { submission_index, timeout: None });
            self.idle_watch.waiters.fetch_sub(1, Ordering::Relaxed);
            waited?;
        }
        self.faults.healthy()
    }

    /// Called before each run: a browser cannot block, so this is where a caller that never reads is held back.
    #[cfg(target_family = "wasm")]
    pub(crate) async fn keep_pace(&self) -> Result<()> {
        const RUNS_AHEAD: usize = 16;
        if !lock(&self.batch).is_empty() {
            return Ok(());
        }
        if self.unawaited.fetch_add(1, Ordering::Relaxed) >= RUNS_AHEAD { self.idle().await } else { Ok(()) }
    }

    /// Waits for all the commands so far.
    pub(crate) async fn idle(&self) -> Result<()> {
        self.flush(&mut lock(&self.batch))?;
        self.unawaited.store(0, Ordering::Relaxed);
        let (sender, done) = oneshot::channel();
        self.queue.on_submitted_work_done(move || _ = sender.send(()));
        self.wait(None)?;
        done.await.map_err(|_| self.faults.lose("its work never finished"))?;
        self.faults.await_verdicts().await
    }

    /// The first `len` bytes of `buffer`, after all the commands so far. Reads that are all asked for before the first
    /// is awaited share a submit and a wait.
    pub(crate) fn read(
        self: &Arc<Self>,
        buffer: &Buffer,
        len: usize,
    ) -> impl Future<Output = Result<Vec<u8>>> + use<'_> {
        let started = self.start_read(buffer, len);
        async move {
            let (staging, mut mapped) = started?;
            let mapped = match mapped.try_recv() {
                Ok(Some(done)) => Ok(done),
                _ => {
                    self.catch_up()?;
                    mapped.await
                }
            };
            self.faults.await_verdicts().await?;
            let view = mapped.ok().and_then(Result::ok).and_then(|()| staging.get_mapped_range(..).ok());
            let bytes = view.ok_or_else(|| self.faults.lose("a result could not be read back"))?[..len].to_vec();
            staging.unmap();
            self.give_back(staging);
            Ok(bytes)
        }
    }

    fn start_read(&self, buffer: &Buffer, len: usize) -> Result<(Buffer, Mapped)> {
        let size = (len as u64).max(1).next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        self.counters.add(Counter::BytesReadBack, len);
        let staging = self.buffer(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        let (sender, mapped) = oneshot::channel();
        self.checked(|| {
            let batch = &mut *lock(&self.batch);
            let encoder = batch.add(&self.device, 0, Box::new([buffer.clone(), staging.clone()]));
            encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, size);
            encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        })?;
        Ok((staging, mapped))
    }

    /// Submits the commands that wait, and natively waits for them.
    fn catch_up(&self) -> Result<()> {
        self.unawaited.store(0, Ordering::Relaxed);
        let mut batch = lock(&self.batch);
        batch.catch_up();
        let submitted = if batch.is_empty() { None } else { self.submit_with(&mut batch, None)? };
        drop(batch);
        self.wait(submitted)
    }
}
