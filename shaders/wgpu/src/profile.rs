//! Times each launch of a run: by the device's timestamps where it has them, else by the host's clock.

use std::sync::Arc;
use std::time::Duration;

use tensorweft_compiler::Data;
use tensorweft_graph::{Result, Sizes};
use web_time::Instant;
use wgpu::BufferUsages;

use crate::gpu::Gpu;
use crate::instance::{DispatchCall, Ends, Instance, RunState};

pub(crate) async fn profile(
    gpu: &Arc<Gpu>,
    instance: &Instance,
    sizes: &Sizes,
    inputs: &[Data],
) -> Result<Vec<Duration>> {
    let ends = instance.ends(sizes, inputs, &mut RunState::default())?;
    let mut times = vec![Duration::ZERO; instance.calls.last().map_or(0, |call| call.launch + 1)];
    for calls in instance.calls.chunks(wgpu::QUERY_SET_MAX_QUERIES as usize / 2) {
        let measured = match gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            true => by_timestamps(gpu, instance, calls, &ends).await?,
            false => by_clock(gpu, instance, calls, &ends).await?,
        };
        calls.iter().zip(measured).for_each(|(call, time)| times[call.launch] += time);
    }
    Ok(times)
}

async fn by_timestamps(
    gpu: &Arc<Gpu>,
    instance: &Instance,
    calls: &[DispatchCall],
    ends: &Ends,
) -> Result<Vec<Duration>> {
    let count = 2 * calls.len() as u32;
    let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
    let query_set = gpu.checked(|| gpu.device.create_query_set(&descriptor))?;
    for (at, call) in (0..).zip(calls.chunks(1)) {
        let writes = wgpu::ComputePassTimestampWrites {
            query_set: &query_set,
            beginning_of_pass_write_index: Some(2 * at),
            end_of_pass_write_index: Some(2 * at + 1),
        };
        let mut encoder = gpu.encoder();
        instance.encode(&mut encoder, call, ends, Some(writes))?;
        gpu.submit(Some(encoder))?;
    }
    gpu.idle().await?;
    let bytes = count as usize * size_of::<u64>();
    let resolved = gpu.buffer(bytes as u64, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
    let mut encoder = gpu.encoder();
    encoder.resolve_query_set(&query_set, 0..count, &resolved, 0);
    gpu.submit(Some(encoder))?;

    let ticks: Vec<u64> = bytemuck::pod_collect_to_vec(&gpu.read(&resolved, bytes).await?);
    let period = f64::from(gpu.queue.get_timestamp_period());
    let time = |pair: &[u64]| Duration::from_nanos((pair[1].saturating_sub(pair[0]) as f64 * period) as u64);
    Ok(ticks.chunks(2).map(time).collect())
}

async fn by_clock(gpu: &Arc<Gpu>, instance: &Instance, calls: &[DispatchCall], ends: &Ends) -> Result<Vec<Duration>> {
    gpu.submit(None)?;
    gpu.idle().await?;
    let mut times = Vec::new();
    for call in calls.chunks(1) {
        let mut encoder = gpu.encoder();
        instance.encode(&mut encoder, call, ends, None)?;
        let start = Instant::now();
        gpu.submit(Some(encoder))?;
        gpu.idle().await?;
        times.push(start.elapsed());
    }
    Ok(times)
}
