//! A back end with no device, for looking at what one would run.

use std::sync::Arc;
use std::time::Duration;

use tensorweft_compiler::{Backend, Data, DeviceData, Executable, Pending, Placement, Plan, Report, Tuning};
use tensorweft_graph::{Array, Error, ErrorKind, Op, Result, Sizes, TensorType};

use crate::{GpuPlan, MAX_BUFFERS, Target, placement};

/// A back end whose executables report what a device of this kind would launch, and cannot run.
pub fn offline(target: Target) -> Arc<dyn Backend> {
    Arc::new(Offline(target, Arc::default()))
}

struct Offline(Target, Arc<Tuning>);

struct Unrunnable(GpuPlan);

fn no_device() -> Error {
    Error::new(ErrorKind::DeviceUnavailable, "this plan was compiled to text only, for no device")
        .with_help("compile the model for a device to run it")
}

impl Backend for Offline {
    fn id(&self) -> String {
        self.0.language().to_lowercase()
    }

    fn placement(&self, op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
        placement(op, operands, result)
    }

    fn max_buffers(&self) -> usize {
        MAX_BUFFERS
    }

    fn load(&self, plan: Plan) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Unrunnable(GpuPlan::new(plan, self.0.clone(), self.1.clone()).0)))
    }

    fn upload(&self, _: &Array) -> Result<Data> {
        Err(no_device())
    }

    fn holds(&self, _: &dyn DeviceData) -> bool {
        false
    }

    fn tuning(&self) -> Option<&Tuning> {
        Some(&self.1)
    }
}

impl Executable for Unrunnable {
    fn run(&self, _: &Sizes, _: &[Data]) -> Result<Vec<Data>> {
        Err(no_device())
    }

    fn profile<'a>(&'a self, _: &'a Sizes, _: &'a [Data]) -> Pending<'a, Vec<Duration>> {
        Box::pin(async { Err(no_device()) })
    }

    fn report(&self, sizes: &Sizes) -> Result<Report> {
        self.0.report(sizes)
    }
}
