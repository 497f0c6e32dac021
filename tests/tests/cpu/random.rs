//! Random graphs on the CPU, and the proof that their check finds faults and shrinks them.

use std::sync::Arc;

use libtest_mimic::Trial;
use tensorweft_compiler::{Backend, Data, DeviceData, Executable, Kernel, Placement, Plan, RowOp, Term, Work};
use tensorweft_cpu::{Isa, Options, backend};
use tensorweft_graph::{Array, MapOp, Op, Real, Result, TensorType};
use tensorweft_runtime::DeviceHandle;
use tensorweft_tests::random::{Sample, Tally, assert_mended, assert_right, sample, seeds, shrink};

const COUNT: usize = 600;

type Fault = fn(&mut Kernel);

/// A name, a fault, and the most ops that are needed to show it.
const FAULTS: [(&str, Fault, usize); 3] = [
    ("operands_swapped_in_an_epilogue", swap_operands, 4),
    ("the_other_gelu", use_the_other_gelu, 1),
    ("an_epsilon_off_by_a_thousandth", raise_epsilon, 1),
];

/// The instruction sets that this processor has share the seeds.
pub fn trials(sets: &[(Isa, usize)]) -> Vec<Trial> {
    let open =
        |&(isa, threads): &(Isa, usize)| backend(&Options { isa: Some(isa), threads: Some(threads), bf16: false });
    let cpus: Vec<_> = sets.iter().filter(|(isa, _)| isa.is_available()).map(|set| open(set).unwrap()).collect();
    let planted = FAULTS.map(|(name, fault, most_ops)| {
        let device = DeviceHandle::new(Arc::new(Faulty { cpu: cpus[0].clone(), fault }), cpus[0].clone());
        Trial::test(format!("random::finds_{name}"), move || Ok(is_found_and_shrunk(&device, most_ops)?))
    });
    let device = DeviceHandle::new(cpus[0].clone(), cpus[0].clone());
    let mended = Trial::test("random::mended", move || {
        assert_mended(&device);
        Ok(())
    });
    let graphs = Trial::test("random::graphs", move || {
        let devices: Vec<_> = cpus.into_iter().map(|cpu| DeviceHandle::new(cpu.clone(), cpu)).collect();
        let tally = assert_right(&devices, seeds(COUNT));
        // Bounds that had grown wide would let anything pass.
        assert!(seeds(COUNT).len() < COUNT || tally.share(tally.exact + tally.close) > 0.8, "{tally}");
        Ok(())
    });
    planted.into_iter().chain([mended, graphs]).collect()
}

fn is_found_and_shrunk(device: &DeviceHandle, most_ops: usize) -> Result<(), String> {
    let fails = |sample: &Sample| sample.fault(device, &mut Tally::default()).is_some();
    let ops = |sample: &Sample| sample.graph.nodes().filter(|(_, node)| !node.inputs.is_empty()).count();
    let large = (0..COUNT).map(sample).filter(|sample| ops(sample) > 12).find(fails).ok_or("no graph shows it")?;
    let small = shrink(large, fails);
    if fails(&small) && ops(&small) <= most_ops { Ok(()) } else { Err(format!("it shrank only to\n{small}")) }
}

fn swap_operands(kernel: &mut Kernel) {
    for step in kernel.epilogue.nodes.iter_mut().filter(|_| kernel.work != Work::Map) {
        if let Term::Map(MapOp::Sub, operands) = &mut step.term {
            operands.reverse();
        }
    }
}

/// The two differ by less than 5e-4.
fn use_the_other_gelu(kernel: &mut Kernel) {
    for step in &mut kernel.epilogue.nodes {
        if let Term::Map(op @ MapOp::GeluTanh, _) = &mut step.term {
            *op = MapOp::Gelu;
        }
    }
}

fn raise_epsilon(kernel: &mut Kernel) {
    if let Work::Rows { op: RowOp::Norm { epsilon: Real(epsilon @ 0.1), .. }, .. } = &mut kernel.work {
        *epsilon *= 1.001;
    }
}

struct Faulty {
    cpu: Arc<dyn Backend>,
    fault: Fault,
}

impl Backend for Faulty {
    fn id(&self) -> String {
        "faulty".into()
    }

    fn placement(&self, op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
        self.cpu.placement(op, operands, result)
    }

    fn max_buffers(&self) -> usize {
        self.cpu.max_buffers()
    }

    fn load(&self, mut plan: Plan) -> Result<Box<dyn Executable>> {
        plan.kernels.iter_mut().for_each(self.fault);
        self.cpu.load(plan)
    }

    fn upload(&self, array: &Array) -> Result<Data> {
        self.cpu.upload(array)
    }

    fn holds(&self, data: &dyn DeviceData) -> bool {
        self.cpu.holds(data)
    }
}
