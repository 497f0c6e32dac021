//! The gradient of a loop is a loop that runs the other way. It scans the values that were carried into each iteration,
//! and carries their gradients and the sums of those of the captured values.

use crate::scan_loop::LoopBuilder;
use crate::{Graph, LoopInput, MapOp, Result, ScanLoop, Value};

/// The body of a backward loop, before it has its sums and its outputs.
struct BackwardStep {
    /// Its inputs are those of the forward body, and then a gradient for each of `seeded`.
    graph: Graph,
    /// The positions of the forward body's outputs that have a gradient.
    seeded: Vec<usize>,
    /// By input of the forward body.
    gradients: Vec<Option<Value>>,
}

impl BackwardStep {
    fn of(scan: &ScanLoop, mut seeded: Vec<usize>, wanted: &[bool]) -> Result<Self> {
        let carried_count = scan.carried_count();
        // A carried value that has a gradient before a step has one after the step before, so the set grows.
        loop {
            let mut graph = scan.body.clone();
            let mut seeds = Vec::new();
            for &position in &seeded {
                let output = graph.outputs[position];
                seeds.push((output, graph.input(graph.ty(output).clone())));
            }
            let followed = (0..wanted.len()).filter(|&position| position < carried_count || wanted[position]);
            let inputs: Vec<Value> = followed.clone().map(|position| graph.inputs()[position]).collect();
            let mut gradients = vec![None; wanted.len()];
            for (position, gradient) in followed.zip(graph.gradients_of_all(&seeds, &inputs)?) {
                gradients[position] = gradient;
            }
            let is_new = |position: &usize| gradients[*position].is_some() && !seeded.contains(position);
            let reached: Vec<usize> = (0..carried_count).filter(is_new).collect();
            if reached.is_empty() {
                return Ok(Self { graph, seeded, gradients });
            }
            seeded.extend(reached);
        }
    }
}

impl Graph {
    /// The gradient of each operand that is `wanted` and has one, given the `seeds` of the loop's results.
    pub(super) fn loop_gradients(
        &mut self,
        scan: &ScanLoop,
        operands: &[Value],
        seeds: &[Option<Value>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Value>>> {
        let seeded = (0..seeds.len()).filter(|&position| seeds[position].is_some()).collect();
        let step = BackwardStep::of(scan, seeded, wanted)?;
        let carried_count = scan.carried_count();
        let with_gradient = |role: LoopInput| -> Vec<usize> {
            let has_one = |&position: &usize| scan.inputs[position] == role && step.gradients[position].is_some();
            (0..operands.len()).filter(has_one).collect()
        };
        let carried: Vec<usize> = step.seeded.iter().copied().filter(|&position| position < carried_count).collect();
        let captured = with_gradient(LoopInput::Captured);
        let scanned = with_gradient(LoopInput::Scanned);

        let mut backward = LoopBuilder::default();
        let mut seeds_inside = vec![None; seeds.len()];
        for &position in &carried {
            let last = seeds[position].map_or_else(|| self.zeros_like(operands[position]), Ok)?;
            seeds_inside[position] = Some(backward.input(self, LoopInput::Carried, last));
        }
        let mut sums = Vec::new();
        for &position in &captured {
            let zeros = self.zeros_like(operands[position])?;
            let zeros = self.cast(zeros, self.dtype(zeros).accumulator())?;
            sums.push(backward.input(self, LoopInput::Carried, zeros));
        }
        for position in carried_count..seeds.len() {
            seeds_inside[position] = seeds[position].map(|seed| backward.input(self, LoopInput::Scanned, seed));
        }
        let mut step_inputs = Vec::new();
        for history in self.carried_histories(scan, operands)? {
            step_inputs.push(backward.input(self, LoopInput::Scanned, history));
        }
        for (&role, &operand) in scan.inputs.iter().zip(operands).skip(carried_count) {
            step_inputs.push(backward.input(self, role, operand));
        }
        step_inputs.extend(step.seeded.iter().filter_map(|&position| seeds_inside[position]));

        let positions = [&carried[..], &captured, &scanned].concat();
        let BackwardStep { graph: mut step, gradients: of_inputs, .. } = step;
        step.outputs.clear();
        for &position in &positions {
            let gradient = of_inputs[position].map_or_else(|| step.zeros_like(step.inputs()[position]), Ok)?;
            step.outputs.push(gradient);
        }
        let body = &mut backward.body;
        let mut outputs = body.inline(&step, &step_inputs)?;
        for (term, sum) in outputs[carried.len()..].iter_mut().zip(sums) {
            let wide = body.cast(*term, body.dtype(sum))?;
            *term = body.map(MapOp::Add, &[sum, wide])?;
        }
        let results = backward.finish(self, outputs, scan.trip_count.clone(), !scan.reverse)?;

        let mut gradients = vec![None; operands.len()];
        for (position, result) in positions.into_iter().zip(results) {
            if wanted[position] {
                gradients[position] = Some(self.cast(result, self.dtype(operands[position]))?);
            }
        }
        Ok(gradients)
    }

    /// For each carried value, the stack of what it is before each iteration.
    fn carried_histories(&mut self, scan: &ScanLoop, operands: &[Value]) -> Result<Vec<Value>> {
        let carried_count = scan.carried_count();
        let mut body = scan.body.clone();
        body.outputs = [&body.outputs[..carried_count], &body.inputs()[..carried_count]].concat();
        let recording =
            ScanLoop { body, inputs: scan.inputs.clone(), trip_count: scan.trip_count.clone(), reverse: scan.reverse };
        Ok(self.push_loop(&recording, operands)?.split_off(carried_count))
    }
}
