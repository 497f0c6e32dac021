//! A graph, compiled and loaded on a device.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tensorweft_compiler::steps::{at_once, pause};
use tensorweft_compiler::{
    Backend, CancelCheck, Data, Executable, Launch, Plan, Stage, Varying, compile_in_steps, note,
};
use tensorweft_graph::{Error, Graph, Guard, Result, Sizes, TensorType};

use crate::DeviceHandle;
use crate::calls::{CallSequence, is_call};
use crate::host_values::HostValues;
use crate::indices::{self, IndexChecks};

/// Serves every input shape that [`Program::sizes_for`] accepts.
pub struct Program {
    pub(crate) stages: Vec<Stage<Box<dyn Executable>>>,
    /// In place of stages, for a graph that has calls.
    calls: Option<CallSequence>,
    device: Arc<dyn Backend>,
    inputs: Vec<TensorType>,
    guards: Vec<Guard>,
    pub(crate) index_checks: IndexChecks,
    /// Only the subgraphs of a host program on a GPU have them.
    pub(crate) host_values: Option<Box<HostValues>>,
}

type Adapt<'a> = &'a dyn Fn(&mut [Stage<Plan>], &IndexChecks);

/// What one run would do.
#[derive(Debug, Default)]
pub struct Overview {
    /// On the device; the host's share is in `host_ops`.
    pub launches: Vec<Launch>,
    pub host_ops: Vec<String>,
    pub peak_bytes: usize,
    pub temporary_bytes: usize,
}

pub(crate) fn announce_on_host(device: &DeviceHandle, ops: &str) {
    note(format_args!("{} cannot run these ops, so the CPU does: {ops}", device.id()));
}

impl Program {
    /// Ops that the device leaves to the host are named to the user: a fallback is never silent.
    pub fn compile(graph: Graph, device: &DeviceHandle, fuse: bool) -> Result<Self> {
        at_once(Self::compile_in_steps(graph, device, fuse))
    }

    /// [`Program::compile`], with pauses.
    pub async fn compile_in_steps(graph: Graph, device: &DeviceHandle, fuse: bool) -> Result<Self> {
        Self::compile_varying(graph, device, fuse, None).await
    }

    /// [`Program::compile_in_steps`], for runs in each of which one size is new.
    pub(crate) async fn compile_varying(
        graph: Graph,
        device: &DeviceHandle,
        fuse: bool,
        varying: Option<Varying>,
    ) -> Result<Self> {
        let vary = |plans: &mut [Stage<Plan>], _: &IndexChecks| {
            plans.iter_mut().for_each(|stage| stage.body.varying.clone_from(&varying));
        };
        Self::compile_adapted(graph, device, fuse, &vary).await
    }

    /// `adapt` may change the plans before they are loaded.
    pub(crate) async fn compile_adapted(
        graph: Graph,
        device: &DeviceHandle,
        fuse: bool,
        adapt: Adapt<'_>,
    ) -> Result<Self> {
        pause().await;
        device.compilations.fetch_add(1, Ordering::Relaxed);
        let inputs = graph.inputs().iter().map(|&input| graph.ty(input).clone()).collect();
        let guards = graph.guards().to_vec();
        let (graph, index_checks) = IndexChecks::take_from(graph)?;
        let mut calls = None;
        let mut plans = Vec::new();
        let has_calls = graph.nodes().any(|(_, node)| is_call(&node.op));
        match has_calls {
            true => calls = Some(CallSequence::compile(&graph, device, fuse).await?),
            false => plans = compile_in_steps(graph, &*device.backend, &*device.host, fuse).await?,
        }
        let mut stages = Vec::new();
        adapt(&mut plans, &index_checks);
        for Stage { body, inputs, on_host, host_ops } in plans {
            let body = if on_host { &device.host } else { &device.backend }.load_in_steps(body).await?;
            stages.push(Stage { body, inputs, on_host, host_ops });
        }
        let program =
            Self { stages, calls, device: device.backend.clone(), inputs, guards, index_checks, host_values: None };
        if let host_ops @ [_, ..] = &program.host_ops()[..]
            && !device.is_cpu()
        {
            announce_on_host(device, &host_ops.join(", "));
        }
        Ok(program)
    }

    /// See [`Executable::release_temporaries`].
    pub(crate) fn release_temporaries(&self) {
        self.stages.iter().for_each(|stage| stage.body.release_temporaries());
    }

    pub fn host_ops(&self) -> Vec<String> {
        let factorisations = self.calls.iter().flat_map(CallSequence::factorisations);
        self.stages.iter().flat_map(|stage| stage.host_ops.clone()).chain(factorisations).collect()
    }

    /// The size of each symbol, if inputs of these shapes fit the program and its guards.
    pub fn sizes_for<'a>(&self, shapes: impl IntoIterator<Item = &'a [usize]>) -> Option<Sizes> {
        let mut sizes = Sizes::new();
        for (ty, shape) in self.inputs.iter().zip(shapes) {
            (ty.shape.len() == shape.len()).then_some(())?;
            for (dim, &size) in ty.shape.iter().zip(shape) {
                let bound = dim.as_symbol().map(|name| *sizes.entry(name.clone()).or_insert(size as i64));
                (bound.or(dim.known())? == size as i64).then_some(())?;
            }
        }
        self.accepts(&sizes).then_some(sizes)
    }

    pub(crate) fn accepts(&self, sizes: &Sizes) -> bool {
        self.guards.iter().all(|guard| guard.holds(sizes))
    }

    /// For a program that cannot be built again for other sizes.
    pub(crate) fn ensure_accepts(&self, sizes: &Sizes) -> Result<()> {
        let broken = self.guards.iter().find(|guard| !guard.holds(sizes));
        broken.map_or(Ok(()), |guard| Err(guard.broken(|symbol| sizes.get(symbol).map(|&size| size.into()))))
    }

    /// Runs on inputs of the graph's types, wherever they are.
    pub async fn run(&self, inputs: Vec<Data>) -> Result<Vec<Data>> {
        let sizes = self.sizes_for(inputs.iter().map(Data::shape)).filter(|_| inputs.len() == self.inputs.len());
        let sizes = sizes.ok_or_else(|| Error::invalid("the inputs do not fit the program"))?;
        self.run_at(&sizes, inputs).await
    }

    /// Runs it, and times each launch.
    pub async fn profile(&self, inputs: Vec<Data>) -> Result<Vec<(Launch, Duration)>> {
        let sizes = self.sizes_for(inputs.iter().map(Data::shape)).unwrap_or_default();
        let mut timings = Vec::new();
        self.run_while(&sizes, inputs, &|| Ok(()), Some(&mut timings)).await.map(|_| timings)
    }

    /// Compiles what a run at these sizes needs, where the device can do that without blocking.
    pub(crate) async fn prepare(&self, sizes: &Sizes) -> Result<()> {
        for stage in &self.stages {
            stage.body.prepare(sizes).await?;
        }
        Ok(())
    }

    pub(crate) async fn run_at(&self, sizes: &Sizes, inputs: Vec<Data>) -> Result<Vec<Data>> {
        self.run_checked(sizes, inputs, &|| Ok(())).await
    }

    pub(crate) async fn run_checked(
        &self,
        sizes: &Sizes,
        inputs: Vec<Data>,
        check_cancelled: CancelCheck<'_>,
    ) -> Result<Vec<Data>> {
        let mut unread = Vec::new();
        self.index_checks.check_inputs(&inputs, sizes, |_| None, &mut unread)?;
        let mut outputs = self.run_while(sizes, inputs, check_cancelled, None).await?;
        unread.extend(self.index_checks.take_findings(&mut outputs, sizes));
        indices::verify(unread).await.map(|()| outputs)
    }

    /// The caller sees to [`Program::index_checks`]. With `timings`, each stage is also run launch by launch.
    pub(crate) async fn run_while(
        &self,
        sizes: &Sizes,
        mut slots: Vec<Data>,
        check_cancelled: CancelCheck<'_>,
        mut timings: Option<&mut Vec<(Launch, Duration)>>,
    ) -> Result<Vec<Data>> {
        if let Some(calls) = &self.calls {
            return Box::pin(calls.run(sizes, slots, check_cancelled)).await;
        }
        self.prepare(sizes).await?;
        let mut first_output = 0;
        for stage in &self.stages {
            let mut inputs = Vec::with_capacity(stage.inputs.len());
            for &slot in &stage.inputs {
                inputs.push(match &slots[slot] {
                    Data::Device(data) if stage.on_host || !self.device.holds(&**data) => {
                        Data::Host(data.read().await?)
                    }
                    data => data.clone(),
                });
            }
            if let Some(timings) = &mut timings {
                let times = stage.body.profile(sizes, &inputs).await?;
                timings.extend(stage.body.report(sizes)?.launches.into_iter().zip(times));
            }
            first_output = slots.len();
            slots.extend(stage.body.run_while(sizes, &inputs, check_cancelled).await?);
        }
        Ok(slots.split_off(first_output))
    }

    pub fn overview(&self, sizes: &Sizes) -> Result<Overview> {
        let mut overview = Overview { host_ops: self.host_ops(), ..Overview::default() };
        let programs = self.calls.iter().flat_map(CallSequence::programs).chain([self]);
        for stage in programs.flat_map(|program| &program.stages).filter(|stage| !stage.on_host) {
            let report = stage.body.report(sizes)?;
            overview.launches.extend(report.launches);
            overview.peak_bytes += report.peak_bytes;
            overview.temporary_bytes += report.temporary_bytes;
        }
        Ok(overview)
    }
}
