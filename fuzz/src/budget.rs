//! The CPU with an allowance of work. A valid model may ask for days of it, or loop for ever, and that is no fault.

use std::pin::pin;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tensorweft_compiler::{Backend, Data, DeviceData, Executable, Kernel, Pending, Placement, Plan, Report, Work};
use tensorweft_graph::{Array, DType, Dim, Error, Graph, Op, Result, Sizes, TensorType};
use tensorweft_runtime::DeviceHandle;

/// In elements visited, for all the runs of one input.
const WORK: i64 = 1 << 23;
/// Each iteration of a loop is a pause, and so is each program and each weight that is loaded.
const PAUSES: usize = 2000;

static CPU: LazyLock<Arc<dyn Backend>> = LazyLock::new(|| {
    tensorweft_cpu::backend(&tensorweft_cpu::Options { threads: Some(1), ..Default::default() }).expect("it opens")
});

pub fn device() -> DeviceHandle {
    let cpu = Arc::new(Thrifty(Arc::new(WORK.into())));
    DeviceHandle::new(cpu.clone(), cpu)
}

/// Does `work`, unless it pauses too often.
pub fn finish<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = pin!(work);
    for _ in 0..PAUSES {
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return result;
        }
    }
    Err(spent())
}

fn spent() -> Error {
    Error::unsupported("the allowance of work is spent")
}

fn cost(kernel: &Kernel) -> Dim {
    let results = kernel.shape().iter().product::<Dim>();
    let visited = match &kernel.work {
        Work::Reduce { shape, .. } | Work::Rows { shape, .. } | Work::TopK { shape, .. } => shape.iter().product(),
        Work::Pool { window, .. } => &results * window.size.iter().copied().product::<Dim>(),
        work => work.operands().iter().map(|operand| operand.view.shape.iter().product::<Dim>()).sum(),
    };
    results + visited + kernel.flops().div_floor(&8.into())
}

struct Thrifty(Arc<AtomicI64>);

impl Backend for Thrifty {
    fn id(&self) -> String {
        CPU.id()
    }

    fn placement(&self, op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
        CPU.placement(op, operands, result)
    }

    fn max_buffers(&self) -> usize {
        CPU.max_buffers()
    }

    fn results_at_once(&self) -> usize {
        CPU.results_at_once()
    }

    fn merge_launches(&self, graph: Graph) -> Result<Graph> {
        CPU.merge_launches(graph)
    }

    fn load(&self, plan: Plan) -> Result<Box<dyn Executable>> {
        let costs = plan.kernels.iter().map(cost).collect();
        Ok(Box::new(Charged { costs, left: self.0.clone(), program: CPU.load(plan)? }))
    }

    fn upload(&self, array: &Array) -> Result<Data> {
        CPU.upload(array)
    }

    fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Data> {
        CPU.allocate(dtype, shape)
    }

    fn holds(&self, data: &dyn DeviceData) -> bool {
        CPU.holds(data)
    }
}

struct Charged {
    costs: Vec<Dim>,
    left: Arc<AtomicI64>,
    program: Box<dyn Executable>,
}

impl Executable for Charged {
    fn run(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Data>> {
        // Kernels are bound and memory is planned however costly the run is.
        self.program.report(sizes)?;
        for cost in &self.costs {
            let cost = cost.value_at(sizes)?.clamp(1, WORK + 1);
            if self.left.fetch_sub(cost, Ordering::Relaxed) < cost {
                return Err(spent());
            }
        }
        self.program.run(sizes, inputs)
    }

    fn profile<'a>(&'a self, sizes: &'a Sizes, inputs: &'a [Data]) -> Pending<'a, Vec<Duration>> {
        self.program.profile(sizes, inputs)
    }

    fn report(&self, sizes: &Sizes) -> Result<Report> {
        self.program.report(sizes)
    }
}
