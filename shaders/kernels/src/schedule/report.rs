//! Describes a run's launches. A run itself formats nothing.

use tensorweft_compiler::{Launch, LaunchGrid, Report};
use tensorweft_graph::{Result, Sizes};

use super::{Dispatch, GpuPlan, Schedule, Shader, buffer_bytes};

/// The kernels of one launch that its summary lists.
const MOST_NAMED: usize = 4;

impl GpuPlan {
    pub fn report(&self, sizes: &Sizes) -> Result<Report> {
        let Schedule { dispatches, slots, outputs, .. } = self.schedule(&self.schedule_sizes(sizes))?;
        let outputs = outputs.iter().map(|(dtype, shape)| shape.iter().product::<usize>() * dtype.size());
        let temporaries: u64 = slots.into_iter().map(buffer_bytes).sum();
        let bytes = self.weight_bytes + temporaries + outputs.map(buffer_bytes).sum::<u64>();
        Ok(Report {
            launches: dispatches.iter().map(|dispatch| self.describe(dispatch, sizes)).collect::<Result<_>>()?,
            temporary_bytes: temporaries.try_into().unwrap_or(usize::MAX),
            peak_bytes: bytes.try_into().unwrap_or(usize::MAX),
        })
    }

    fn describe(&self, dispatch: &Dispatch, sizes: &Sizes) -> Result<Launch> {
        let Shader { name, source, .. } = dispatch.shader.clone();
        let (last, fused) = self.plan.kernels[dispatch.kernels.clone()].split_last().expect("a launch has a kernel");
        let mut launch = Launch::of(&self.plan, last, name, Some(source), sizes)?;
        if fused.len() >= MOST_NAMED {
            launch.summary = format!("{} kernels; {}", fused.len(), launch.summary);
        }
        for kernel in fused.iter().rev().filter(|_| fused.len() < MOST_NAMED) {
            let alone = Launch::of(&self.plan, kernel, String::new(), None, sizes)?;
            launch.summary = format!("{}; {}", alone.summary, launch.summary);
            launch.bytes += alone.bytes;
            launch.weight_bytes += alone.weight_bytes;
        }
        let workgroups = dispatch.arguments.groups(sizes)?;
        launch.grid = Some(LaunchGrid { workgroups, tile: dispatch.tile, unit: dispatch.unit });
        // A step of decoding updates only a part of the buffers that it binds.
        if !dispatch.is_main && (self.plan.varying.is_none() || fused.is_empty()) {
            launch = Launch { flops: 0, weight_bytes: 0, bytes: dispatch.bytes.iter().sum(), ..launch };
        }
        if let [steps, time @ (2..)] = dispatch.share {
            launch.flops = launch.flops / time * steps;
            // Each launch reads all the weights, and its share of the rest.
            let streamed = (launch.bytes - launch.weight_bytes) as f64;
            launch.bytes = launch.weight_bytes + (streamed * steps as f64 / time as f64) as u64;
        }
        Ok(launch)
    }
}
