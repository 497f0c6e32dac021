//! The kernels that the seeded cases print for a target.

use std::collections::BTreeSet;
use std::sync::Arc;

use tensorweft_compiler::Launch;
use tensorweft_graph::{Array, DType};
use tensorweft_kernels::{HipTarget, PtxTarget, Target, WgslTarget, offline};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::{Case, FAMILIES, Family, GPU_FAMILIES, HOPPER_GEMMS, cores_for, hopper_case};

use crate::workloads;

/// Kernels in one module, which spares a compiler's start-up for each.
pub const BATCH: usize = 48;

const PLAIN: [&str; 33] = [
    "activation_range",
    "attention",
    "attention_join",
    "attention_of_keys",
    "attention_of_queries",
    "conv",
    "depthwise",
    "filter_gradient",
    "flash_decoding",
    "gemv",
    "map",
    "matmul",
    "norm",
    "pool",
    "pool_gradient",
    "quantise",
    "quantised_conv",
    "quantised_gemv",
    "quantised_matmul",
    "recurrent",
    "recurrent_gradient",
    "recurrent_reset",
    "reduce",
    "reduce_part",
    "reductions",
    "reductions_part",
    "sample",
    "scan",
    "scatter",
    "softmax",
    "top_k",
    "top_k_merge",
    "updates",
];
/// Where bytes have no matrix instruction.
const PLAIN_BYTES: [&str; 2] = ["integer_conv", "integer_matmul"];
const MATRIX: [&str; 10] = [
    "attention_mma",
    "attention_of_keys_mma",
    "attention_of_queries_mma",
    "conv_mma",
    "filter_gradient_mma",
    "integer_conv_mma",
    "integer_matmul_mma",
    "matmul_mma",
    "quantised_conv_mma",
    "quantised_matmul_mma",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Plain,
    Matrix,
    Both,
}

pub struct Kernel {
    pub name: String,
    pub case: String,
    source: Arc<str>,
}

impl Kernel {
    fn generator(&self) -> &str {
        self.name.rsplit_once('_').expect("a name ends in a hash").0
    }

    /// The text, with an entry point that is named after the kernel.
    pub fn renamed(&self) -> String {
        self.source.replace("weft_main", &self.name)
    }
}

pub fn open(target: &Target) -> DeviceHandle {
    DeviceHandle::new(offline(target.clone()), tensorweft_cpu::backend(&Default::default()).unwrap())
}

fn with_cores(target: Target, cores: Option<u32>) -> Target {
    match target {
        Target::Wgsl(target) => Target::Wgsl(WgslTarget { cores, ..target }),
        Target::Ptx(target) => Target::Ptx(PtxTarget { cores, ..target }),
        Target::Hip(target) => Target::Hip(HipTarget { cores, ..target }),
    }
}

fn print(case: &Case, target: &Target, fuse: bool) -> Vec<Kernel> {
    print_on(case, &open(target), fuse)
}

fn print_on(case: &Case, device: &DeviceHandle, fuse: bool) -> Vec<Kernel> {
    let program = Program::compile(case.graph.clone(), device, fuse).unwrap();
    let sizes = program.sizes_for(case.inputs.iter().map(Array::shape)).unwrap();
    launched(&case.name, program.overview(&sizes).unwrap().launches)
}

fn launched(case: &str, launches: Vec<Launch>) -> Vec<Kernel> {
    launches
        .into_iter()
        .filter_map(|it| Some(Kernel { name: it.kernel, case: case.into(), source: it.source? }))
        .collect()
}

fn is_for_matrices(family: &Family) -> bool {
    family.name.starts_with("matrix_")
}

/// Distinct kernels, among them some of every generator that is wanted.
pub fn of(target: &Target, wanted: Wanted) -> Result<Vec<Kernel>, String> {
    let full = std::env::var("WEFT_TEST_TIER").is_ok_and(|tier| tier == "full");
    let mut expected = match wanted {
        Wanted::Plain => [&PLAIN[..], &PLAIN_BYTES].concat(),
        Wanted::Matrix => MATRIX.to_vec(),
        Wanted::Both => [&PLAIN[..], &MATRIX].concat(),
    };
    // These cards have dot products, and no matrices of bf16.
    if wanted != Wanted::Matrix && matches!(target, Target::Ptx(card) if card.sm < 80) {
        expected.push("block_dot_matmul");
    }
    // Only ptxas is asked about spills.
    let takes_heaviest = full || matches!(target, Target::Ptx(_));
    let is_wanted = |kernel: &Kernel| wanted != Wanted::Matrix || MATRIX.contains(&kernel.generator());
    let (mut kernels, mut names, mut sampled) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for family in FAMILIES.iter().chain(GPU_FAMILIES) {
        let target = &with_cores(target.clone(), Some(cores_for(family)));
        for (number, case) in family.cases().enumerate().take(if full { usize::MAX } else { 15 }) {
            for kernel in
                [true, false].into_iter().take(1 + usize::from(full)).flat_map(|fuse| print(&case, target, fuse))
            {
                // The sample has a family's first kernel from each generator, and for matrices one of each dtype.
                let slot = (family.name, kernel.generator().to_owned(), is_for_matrices(family).then_some(number % 3));
                let takes_all = full || (takes_heaviest && is_for_matrices(family));
                if is_wanted(&kernel) && (sampled.insert(slot) || takes_all) && names.insert(kernel.name.clone()) {
                    kernels.push(kernel);
                }
            }
        }
    }
    if takes_heaviest {
        let heaviest = workloads::reports(target).flat_map(|(name, report)| launched(&name, report.launches));
        kernels.extend(heaviest.filter(|kernel| is_wanted(kernel) && names.insert(kernel.name.clone())));
    }
    let found: BTreeSet<&str> = kernels.iter().map(Kernel::generator).collect();
    if found != expected.iter().copied().collect() {
        return Err(format!("the kernels come from {found:?}, and should come from {expected:?}"));
    }
    Ok(kernels)
}

/// Those on `wgmma`: of its own cases, and of the matmul workload, which must get it untuned.
pub fn for_sm_90a() -> Vec<Kernel> {
    let target = Target::Ptx(PtxTarget { sm: 90, matrix: true, tf32: false, wgmma: true, cores: None });
    let (device, is_wanted) = (open(&target), |kernel: &Kernel| kernel.generator().ends_with("_wgmma"));
    let matmuls = workloads::reports(&target).take(2).flat_map(|(name, report)| launched(&name, report.launches));
    let mut kernels: Vec<Kernel> = matmuls.filter(is_wanted).collect();
    assert_eq!(kernels.len(), 2, "one each for f16 and bf16");
    for number in 0..HOPPER_GEMMS.count {
        kernels.extend(print_on(&hopper_case(number, &device).0, &device, true).into_iter().filter(is_wanted));
    }
    kernels
}

pub fn matrix_instructions_are_used_only_where_allowed() {
    use DType::{BF16, F16, F32, I8, U8};
    let ptx = |sm, matrix, tf32| Target::Ptx(PtxTarget { sm, matrix, tf32, wgmma: true, cores: None });
    let hip = |gfx: &str, wave, matrix| Target::Hip(HipTarget { gfx: gfx.into(), wave, matrix, cores: None });
    let targets: [(Target, &[DType]); 10] = [
        (ptx(70, true, true), &[]),
        (ptx(75, true, true), &[I8, U8, F16]),
        (ptx(86, true, false), &[I8, U8, F16, BF16]),
        (ptx(200, true, true), &[I8, U8, F16, BF16, F32]),
        (ptx(90, false, true), &[]),
        (hip("gfx90a:xnack-", 64, true), &[I8, U8, F16, BF16]),
        (hip("gfx942", 64, false), &[]),
        (hip("gfx1151", 32, true), &[I8, U8, F16, BF16]),
        (hip("gfx1100", 64, true), &[]),
        (hip("gfx1201", 32, true), &[]),
    ];
    for case in GPU_FAMILIES.iter().filter(|family| is_for_matrices(family)).flat_map(|family| family.cases().take(3)) {
        for (target, dtypes) in &targets {
            let uses = |kernel: &Kernel| ["mma.sync", "_mfma_", "_wmma_"].iter().any(|it| kernel.source.contains(it));
            let found = print(&case, target, true).iter().any(uses);
            assert_eq!(found, dtypes.contains(&case.inputs[0].dtype()), "{} on {target:?}", case.name);
        }
    }
}
