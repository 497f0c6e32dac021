//! A program that replaces some of its inputs, as a step of training does its weights.
//!
//! It stores over them, so what else holds one gets to keep the old array and the program takes a copy. Where a run may
//! fail after it has begun, or leaves the device, it makes new arrays and exchanges them at its end.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tensorweft_compiler::{Data, Donation, Launch, Plan, Stage, donate, rematerialise};
use tensorweft_graph::{Error, Graph, Result, Sizes, TensorType, dims};

use crate::indices::{self, IndexChecks};
use crate::{DeviceHandle, Overview, Program, lock};

/// A step whose temporaries would take more computes some of them twice. On a GPU that would add launches.
const REMATERIALISED_BYTES: i64 = 256 << 20;

pub struct DonatingProgram {
    pub(crate) program: Program,
    device: DeviceHandle,
    pub(crate) replaced: Vec<usize>,
    pub(crate) is_in_place: bool,
    /// The inputs that were last found shared on a GPU, and the program that copies them.
    copier: Mutex<Option<(Vec<usize>, Program)>>,
}

impl DonatingProgram {
    /// The last outputs of `graph` are the next values of the inputs at `replaced`.
    pub async fn compile(graph: Graph, replaced: Vec<usize>, device: &DeviceHandle) -> Result<Self> {
        let outputs = graph.outputs.len() - replaced.len()..;
        let donations = Vec::from_iter(replaced.iter().zip(outputs).map(|(&input, output)| Donation { input, output }));
        let is_in_place = Cell::new(false);
        let keeps_type = |each: &Donation| graph.ty(graph.inputs()[each.input]) == graph.ty(graph.outputs[each.output]);
        let may_donate = !donations.is_empty() && donations.iter().all(keeps_type);
        let adapt = |plans: &mut [Stage<Plan>], checks: &IndexChecks| {
            if may_donate && device.is_cpu() {
                plans.iter_mut().for_each(|stage| rematerialise(&mut stage.body, REMATERIALISED_BYTES));
            }
            if let [Stage { body, inputs, on_host: false, .. }] = plans
                && inputs.iter().copied().eq(0..inputs.len())
                && may_donate
                && !checks.has_findings()
            {
                donate(body, &donations);
                is_in_place.set(true);
            }
        };
        let program = Program::compile_adapted(graph, device, true, &adapt).await?;
        Ok(Self { program, device: device.clone(), replaced, is_in_place: is_in_place.get(), copier: Mutex::default() })
    }

    /// Gives the other outputs. After an error the inputs have the values that they had, unless the device has failed.
    pub async fn run(&self, inputs: &mut [&mut Data]) -> Result<Vec<Data>> {
        if !self.is_in_place {
            let mut outputs = self.program.run(cloned(inputs)).await?;
            let next = outputs.split_off(outputs.len() - self.replaced.len());
            self.replaced.iter().zip(next).for_each(|(&position, data)| *inputs[position] = data);
            return Ok(outputs);
        }
        let sizes = self.program.sizes_for(inputs.iter().map(|input| input.shape()));
        let sizes = sizes.ok_or_else(|| Error::invalid("the inputs do not fit the program"))?;
        let mut unread = Vec::new();
        self.program.index_checks.check_inputs(&cloned(inputs), &sizes, |_| None, &mut unread)?;
        indices::verify(unread).await?;
        self.program.prepare(&sizes).await?;
        self.take_hold(inputs).await?;
        self.program.stages[0].body.run_in_place(&sizes, inputs)
    }

    /// Times each launch, on copies of the inputs.
    pub async fn profile(&self, mut inputs: Vec<Data>) -> Result<Vec<(Launch, Duration)>> {
        self.take_hold(&mut Vec::from_iter(&mut inputs)).await?;
        self.program.profile(inputs).await
    }

    pub fn overview(&self) -> Result<Overview> {
        self.program.overview(&Sizes::new())
    }

    /// Brings the inputs where the device can read them, and makes those that it writes its own. The CPU does the
    /// latter itself.
    async fn take_hold(&self, inputs: &mut [&mut Data]) -> Result<()> {
        let backend = &self.device.backend;
        for input in inputs.iter_mut() {
            if matches!(&**input, Data::Device(data) if !backend.holds(&**data)) {
                **input = Data::Host(input.read().await?);
            }
        }
        let mut shared = Vec::new();
        for &position in &self.replaced {
            match &*inputs[position] {
                Data::Host(array) if !self.device.is_cpu() => *inputs[position] = backend.upload(array)?,
                Data::Device(data) if Arc::strong_count(data) > 1 => shared.push(position),
                _ => {}
            }
        }
        if shared.is_empty() {
            return Ok(());
        }
        let originals = Vec::from_iter(shared.iter().map(|&position| inputs[position].clone()));
        let copier = lock(&self.copier).take();
        let copier = match copier {
            Some((known, copier)) if known == shared => copier,
            _ => {
                let mut graph = Graph::new();
                let types = originals.iter().map(|data| TensorType::new(data.dtype(), dims(data.shape())));
                graph.outputs = types.map(|ty| graph.input(ty)).collect();
                Program::compile_in_steps(graph, &self.device, true).await?
            }
        };
        shared.iter().zip(copier.run(originals).await?).for_each(|(&position, copy)| *inputs[position] = copy);
        *lock(&self.copier) = Some((shared, copier));
        Ok(())
    }
}

fn cloned(inputs: &[&mut Data]) -> Vec<Data> {
    inputs.iter().map(|input| Data::clone(input)).collect()
}
