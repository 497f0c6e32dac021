//! Every kernel of every case, for each set of features and with no device: naga validates it and translates it for
//! Metal, DX12 and Vulkan, and it stays within WebGPU's default limits. Mesa's compiler for AMD cards then compiles it
//! with no spill: outside the full tier, only fused and with the features that such a card has.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Arc;

use libtest_mimic::{Arguments, Trial};
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, Module};
use tensorweft_graph::{Array, DType, Dim, Graph, MapOp, ReduceOp, Sizes, TensorType};
use tensorweft_kernels::{Cooperative, Target, WgslTarget, offline};
use tensorweft_radv::Radv;
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::{FAMILIES, Family};

fn main() {
    let family = |family: &'static Family| Trial::test(family.name, || check_family(family).map_err(Into::into));
    let mut trials: Vec<Trial> = FAMILIES.iter().chain(tensorweft_tests::GPU_FAMILIES).map(family).collect();
    #[allow(unsafe_code)]
    // SAFETY: no trial has started, so there is one thread.
    let radv = unsafe { Radv::open() }.ok().map(Arc::new);
    let radv = tensorweft_tests::expect_if_installed("radv", radv);
    trials.extend(FAMILIES.iter().chain(tensorweft_tests::GPU_FAMILIES).map(|family| {
        let radv = radv.clone();
        let is_absent = radv.is_none();
        let run = move || Ok(compile_for_amd(&*radv.ok_or("RADV is absent")?, family)?);
        Trial::test(format!("radv::{}", family.name), run).with_ignored_flag(is_absent)
    }));
    let tests: [(&str, fn()); 2] = [
        ("text_depends_on_no_name_or_buffer", text_depends_on_no_name_or_buffer),
        ("a_browser_is_told_of_subgroups", a_browser_is_told_of_subgroups),
    ];
    trials.extend(tests.map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    }));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn compile(graph: &Graph, target: WgslTarget, fuse: bool) -> Program {
    let device =
        DeviceHandle::new(offline(Target::Wgsl(target)), tensorweft_cpu::backend(&Default::default()).unwrap());
    Program::compile(graph.clone(), &device, fuse).unwrap()
}

fn sources(program: &Program, sizes: &Sizes) -> Vec<Arc<str>> {
    program.overview(sizes).unwrap().launches.into_iter().map(|launch| launch.source.unwrap()).collect()
}

fn check_family(family: &Family) -> Result<(), String> {
    let mut checked = BTreeSet::new();
    for case in family.cases() {
        // Fewer features come first, so a text that several sets share is checked with the fewest.
        let features = [(false, false), (true, false), (false, true), (true, true)];
        let targets = features.map(|(f16, subgroups)| WgslTarget {
            f16,
            subgroups,
            dot_products: subgroups,
            rounds_halves: f16 && subgroups,
            ..WgslTarget::default()
        });
        // Those of Apple's GPUs and of NVIDIA's.
        let matrices = [8, 16].map(|side| Cooperative { side, subgroup: 32, f16: true, f32: side == 8 });
        let matrices = matrices.into_iter().filter(|_| family.name.starts_with("matrix_"));
        let cooperating = matrices.map(|shape| (WgslTarget { cooperative: Some(shape), ..targets[3] }, true));
        let plain = targets.into_iter().flat_map(|target| [(target, true), (target, false)]);
        for (target, fuse) in plain.chain(cooperating) {
            let program = compile(&case.graph, target, fuse);
            let sizes = program.sizes_for(case.inputs.iter().map(Array::shape)).ok_or("the inputs do not fit")?;
            for source in sources(&program, &sizes).into_iter().filter(|source| checked.insert(source.clone())) {
                check_source(&source, target).map_err(|error| format!("{}: {error}\n{source}", case.name))?;
            }
        }
    }
    if checked.is_empty() { Err("the family has no kernels".into()) } else { Ok(()) }
}

fn compile_for_amd(radv: &Radv, family: &Family) -> Result<(), String> {
    let is_full = std::env::var("WEFT_TEST_TIER").is_ok_and(|tier| tier == "full");
    let featured =
        WgslTarget { f16: true, subgroups: true, dot_products: true, rounds_halves: true, ..WgslTarget::default() };
    let forms = [(featured, true), (featured, false), (WgslTarget::default(), true), (WgslTarget::default(), false)];
    let mut compiled = BTreeSet::new();
    for case in family.cases() {
        for (target, fuse) in forms.into_iter().take(if is_full { forms.len() } else { 1 }) {
            let program = compile(&case.graph, target, fuse);
            let sizes = program.sizes_for(case.inputs.iter().map(Array::shape)).ok_or("the inputs do not fit")?;
            for launch in program.overview(&sizes).unwrap().launches {
                if !compiled.insert(launch.kernel.clone()) {
                    continue;
                }
                let located = |problem: String| format!("{} of {}: {problem}", launch.kernel, case.name);
                let statistics = radv.compile(&launch.source.unwrap()).map_err(|error| located(error.to_string()))?;
                if statistics["Instructions"] == 0 || statistics["Spilled VGPRs"] > 0 {
                    return Err(located(format!("{statistics:?}")));
                }
            }
        }
    }
    Ok(())
}

fn check_source(source: &str, target: WgslTarget) -> Result<(), Box<dyn Error>> {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    let mut capabilities = Capabilities::empty();
    capabilities.set(Capabilities::SHADER_FLOAT16, target.f16);
    capabilities.set(Capabilities::SUBGROUP, target.subgroups);
    capabilities.set(Capabilities::COOPERATIVE_MATRIX, target.cooperative.is_some());
    let validated = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = validated.map_err(|error| error.emit_to_string(source))?;
    check_limits(&module)?;

    let cooperates = source.contains("coop_mat");
    let options = msl::Options { lang_version: (2, if cooperates { 3 } else { 2 }), ..Default::default() };
    for entry_point in msl::write_string(&module, &info, &options, &Default::default())?.1.entry_point_names {
        entry_point?;
    }
    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None)?;
    if cooperates {
        // DX12 has none.
        return Ok(());
    }
    let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_2, ..Default::default() };
    let (mut text, pipeline) = (String::new(), Default::default());
    for entry_point in hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None)?.entry_point_names
    {
        entry_point?;
    }
    Ok(())
}

fn check_limits(module: &Module) -> Result<(), String> {
    let (mut buffers, mut shared) = (0, 0);
    for (_, variable) in module.global_variables.iter() {
        match variable.space {
            AddressSpace::Storage { .. } => buffers += 1,
            AddressSpace::WorkGroup => {
                shared += module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16)
            }
            _ => {}
        }
    }
    let threads: u32 = module.entry_points[0].workgroup_size.iter().product();
    match buffers <= 8 && shared <= 16 << 10 && threads <= 256 {
        true => Ok(()),
        false => Err(format!("{buffers} buffers, {shared} bytes of workgroup memory and {threads} threads")),
    }
}

/// For each name, the row sums of a sum of two inputs whose first dim has that name.
fn sums(names: &[&str]) -> (Graph, Sizes) {
    let mut graph = Graph::new();
    for name in names {
        graph.set_label(*name);
        let inputs = [(); 2].map(|()| graph.input(TensorType::new(DType::F32, vec![Dim::symbol(name), 1000.into()])));
        let sums = graph.map(MapOp::Add, &inputs).and_then(|x| graph.reduce(ReduceOp::Sum, x, &[1])).unwrap();
        graph.outputs.push(sums);
    }
    (graph, names.iter().map(|&name| (name.into(), 7)).collect())
}

fn text_depends_on_no_name_or_buffer() {
    let (graph, sizes) = sums(&["batch size", "*/ fn main() {} 名前"]);
    let sources = sources(&compile(&graph, WgslTarget::default(), true), &sizes);
    assert_eq!(sources.len(), 2);
    assert_eq!(sources[0], sources[1]);
}

fn a_browser_is_told_of_subgroups() {
    let (graph, sizes) = sums(&["n"]);
    let source = |browser| {
        let target = WgslTarget { subgroups: true, browser, ..WgslTarget::default() };
        sources(&compile(&graph, target, true), &sizes).remove(0)
    };
    assert!(source(false).contains("subgroupAdd"));
    assert_eq!(*source(true), format!("enable subgroups;\n{}", source(false)));
}
