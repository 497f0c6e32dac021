//! The built-in workloads at the sizes of `benches/hardware.py`, planned for a target and never run.

use std::sync::{Arc, Mutex};

use tensorweft_compiler::{Backend, Data, DeviceData, Executable, Placement, Plan, Report};
use tensorweft_graph::DType::{self, BF16, F16, F32};
use tensorweft_graph::{Array, Bytes, Op, Result, Sizes, TensorType};
use tensorweft_kernels::{PtxTarget, Target, offline};
use tensorweft_runtime::{DeviceHandle, tensor};
use tensorweft_workloads::{Settings, Workload};

/// Each with its size, batch and dtypes.
const FULL_SIZES: [(&str, usize, usize, &[DType]); 5] = [
    ("matmul", 4096, 1, &[F16, BF16, F32]),
    ("conv", 56, 32, &[F16, BF16, F32]),
    ("attention", 2048, 4, &[F16, BF16, F32]),
    ("copy", 1 << 26, 1, &[F32]),
    ("nbody", 10_240, 1, &[F32]),
];

/// An offline back end that keeps the report of the plan that it is given, and leaves arrays on the host.
struct Recorder(Arc<dyn Backend>, Mutex<Option<Report>>);

impl Backend for Recorder {
    fn id(&self) -> String {
        self.0.id()
    }

    fn placement(&self, op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
        self.0.placement(op, operands, result)
    }

    fn max_buffers(&self) -> usize {
        self.0.max_buffers()
    }

    fn load(&self, plan: Plan) -> Result<Box<dyn Executable>> {
        let executable = self.0.load(plan)?;
        *self.1.lock().unwrap() = Some(executable.report(&Sizes::new())?);
        Ok(executable)
    }

    fn upload(&self, array: &Array) -> Result<Data> {
        Ok(Data::Host(array.clone()))
    }

    fn holds(&self, _: &dyn DeviceData) -> bool {
        false
    }
}

fn report(name: &str, settings: Settings, target: &Target) -> Report {
    let recorder = Arc::new(Recorder(offline(target.clone()), Mutex::default()));
    let device = DeviceHandle::new(recorder.clone(), tensorweft_cpu::backend(&Default::default()).unwrap());
    let zeros = |(_, shape): (_, Vec<usize>)| {
        let bytes = Bytes::new(vec![0u8; shape.iter().product::<usize>() * settings.dtype.size()]);
        tensor::from_array(Array::from_bytes(settings.dtype, shape, bytes).unwrap()).to(&device)
    };
    let workload = Workload::named(name).unwrap();
    let inputs: Vec<_> = (workload.inputs)(settings).into_iter().map(zeros).collect();
    let refusal = (workload.record)(settings, &inputs).eval().expect_err("an offline plan cannot run");
    recorder.1.lock().unwrap().take().unwrap_or_else(|| panic!("{name}: {refusal}"))
}

/// Each workload's name, and what it would launch.
pub fn reports(target: &Target) -> impl Iterator<Item = (String, Report)> {
    FULL_SIZES.into_iter().flat_map(move |(name, size, batch, dtypes)| {
        let of =
            move |&dtype| (format!("{dtype} {name} at {size}"), report(name, Settings { size, batch, dtype }, target));
        dtypes.iter().map(of)
    })
}

pub fn nbody_stores_no_pairs() {
    let target = Target::Ptx(PtxTarget { sm: 80, matrix: true, tf32: false, wgmma: false, cores: None });
    let peak = report("nbody", Settings { size: 10_240, batch: 1, dtype: F32 }, &target).peak_bytes;
    assert!((3 * 4 * 10_240..1 << 20).contains(&peak), "it takes {peak} bytes");
}
