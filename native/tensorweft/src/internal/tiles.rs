//! Judges the cases that are meant for a GPU's tiles, and keeps a list of the tiles that they reached.

use std::collections::BTreeSet;
use std::sync::Mutex;

use tensorweft_cases::{Case, difference_from};
use tensorweft_compiler::{Data, Launch, Tuning, lock};
use tensorweft_graph::{Array, reference};
use tensorweft_runtime::{DeviceHandle, Program};

use crate::{DType, Result};

pub struct Tiles<'a> {
    device: &'a DeviceHandle,
    /// Has the precision that f32 operands keep.
    operands: DType,
    reached: Mutex<BTreeSet<String>>,
}

impl<'a> Tiles<'a> {
    pub fn new(device: &'a DeviceHandle, operands: DType) -> Self {
        Self { device, operands, reached: Mutex::default() }
    }

    /// Such as `wgmma 128x256`.
    pub fn reached(&self) -> BTreeSet<String> {
        lock(&self.reached).clone()
    }

    /// Runs the case as a model would, and holds it to the CPU's kernels, which the other families hold to the reference.
    pub fn at_full_size(&self, case: &Case) -> Result<Option<String>> {
        let on_cpu = Program::compile(case.graph.clone(), &DeviceHandle::cpu()?, true)?;
        let outputs = pollster::block_on(on_cpu.run(case.inputs.iter().cloned().map(Data::Host).collect()))?;
        let expected = outputs.iter().map(|output| pollster::block_on(output.read())).collect::<Result<Vec<_>>>()?;
        self.judge(case, &self.launches(case)?, &expected)
    }

    /// Runs the case's matmul with each tile that `weft tune` could choose. It changes the device's tuning meanwhile,
    /// so nothing else may be running there.
    pub fn with_every_tile(&self, case: &Case, tuning: &Tuning) -> Result<Option<String>> {
        let expected = reference::evaluate(&case.graph, &case.inputs)?;
        let (usual, products) = tuning.gemms_of(|| self.launches(case));
        usual?;
        let (name, product) = products.first_key_value().expect("the case has a product");
        let tilings = tensorweft_kernels::candidates(&product.plan.kernels[0], &product.sizes)?;
        let tuned = tuning.chosen().remove(name);
        let try_each = || {
            let mut seen = BTreeSet::new();
            for tiling in tilings.into_iter().filter(|tiling| tiling.split_k == 1) {
                tuning.choose(name, Some(tiling));
                let launches = self.launches(case)?;
                let is_new = seen.insert(launches.iter().map(|launch| launch.kernel.clone()).collect::<Vec<_>>());
                if is_new && let Some(problem) = self.judge(case, &launches, &expected)? {
                    return Ok(Some(format!("as {tiling}, {problem}")));
                }
            }
            Ok(None)
        };
        let verdict = try_each();
        tuning.choose(name, tuned);
        verdict
    }

    fn launches(&self, case: &Case) -> Result<Vec<Launch>> {
        let program = Program::compile(case.graph.clone(), self.device, true)?;
        let sizes = program.sizes_for(case.inputs.iter().map(Array::shape)).expect("a case fits its own graph");
        Ok(program.overview(&sizes)?.launches)
    }

    fn judge(&self, case: &Case, launches: &[Launch], expected: &[Array]) -> Result<Option<String>> {
        let problem = pollster::block_on(difference_from(expected, case, self.device, self.operands, true))?;
        for grid in launches.iter().filter_map(|launch| launch.grid) {
            if let Some([rows, columns]) = grid.tile {
                lock(&self.reached).insert(format!("{} {rows}x{columns}", grid.unit.name()));
            }
        }
        Ok(problem)
    }
}
