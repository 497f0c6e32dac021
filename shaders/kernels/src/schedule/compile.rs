//! Generates, legalises and prints each kernel once for each form that a run needs it in.

use std::ops::Range;
use std::sync::Arc;

use tensorweft_compiler::{BufferId, ComputeUnit, Kernel, lock, stable_hash};
use tensorweft_graph::Dim;

use super::{GpuPlan, Shader};
use crate::Arguments;
use crate::generate::{Form, Generated};
use crate::ir::{Argument, Program, Space};
use crate::tensor_map::Mapped;

/// The launches of a kernel and of those that are fused with it, by their number and the form of the last. There are
/// none if they did not fit in one.
pub(super) type Forms = Vec<((usize, Form), Arc<[Compiled]>)>;

pub(super) struct Compiled {
    pub(super) shader: Shader,
    pub(super) program: Arc<Program>,
    pub(super) buffers: Vec<BufferId>,
    pub(super) maps: Vec<Mapped>,
    pub(super) arguments: Arc<Arguments>,
    pub(super) tile: Option<[u32; 2]>,
    pub(super) unit: ComputeUnit,
    pub(super) is_main: bool,
}

impl GpuPlan {
    pub(super) fn launches(
        &self,
        kernels: &Range<usize>,
        form: Form,
        generate: &dyn Fn() -> Vec<Generated>,
    ) -> Arc<[Compiled]> {
        let mut forms = lock(&self.compiled[kernels.start]);
        let key = (kernels.len(), form);
        let known = forms.iter().find(|(known, _)| *known == key).map(|(_, launches)| launches.clone());
        known.unwrap_or_else(|| {
            let launches = self.compile(&self.plan.kernels[kernels.clone()], generate());
            forms.push((key, launches.clone()));
            launches
        })
    }

    fn compile(&self, kernels: &[Kernel], generated: Vec<Generated>) -> Arc<[Compiled]> {
        let compile = |Generated { name, program, buffers, maps, groups, tile, is_main }| {
            let results = kernels.iter().map(|kernel| kernel.output.view.count()).sum();
            let (program, arguments) = self.legalise(&program, groups, results);
            let source = self.target.print(&program);
            // A kernel keeps its name from one build to the next.
            let hash = stable_hash(source.bytes());
            let (uses_matrix, shared_bytes) = (program.uses_matrix(), program.hopper_bytes().unwrap_or(0));
            let unit = program.compute_unit();
            let suffix = match uses_matrix {
                true if unit == ComputeUnit::Wgmma => "_wgmma",
                true => "_mma",
                false => "",
            };
            let name = format!("{name}{suffix}_{:012x}", hash >> 16);
            let outputs = program.memories.iter().filter(|memory| memory.space == Space::Output).count();
            let shader =
                Shader { name, source: source.into(), outputs, threads: program.threads, uses_matrix, shared_bytes };
            Compiled {
                shader,
                program: Arc::new(program),
                buffers,
                maps,
                arguments: Arc::new(arguments),
                tile,
                unit,
                is_main,
            }
        };
        generated.into_iter().map(compile).collect()
    }

    fn legalise(&self, program: &Program, groups: Dim, results: Dim) -> (Program, Arguments) {
        let varying = self.plan.varying.as_ref().filter(|_| self.bounds.is_some());
        let is_varying = |argument: &&Argument| varying.is_some_and(|varying| argument.varies_with(varying));
        let mut loaded: Vec<Argument> = program.arguments.iter().filter(is_varying).cloned().collect();
        let varies =
            !loaded.is_empty() || varying.is_some_and(|varying| varying.affects(&groups) || varying.affects(&results));
        let loads = varies && self.target.bakes_arguments();
        loaded.retain(|_| loads);
        let program = self.target.legalise(program, loads.then_some(&loaded));
        let arguments = Arguments { passed: program.arguments.clone(), loaded, groups, results, varies };
        (program, arguments)
    }
}
