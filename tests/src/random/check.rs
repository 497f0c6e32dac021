//! Holds a device to the bounds of a graph.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pollster::block_on;
use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Dim, Graph, Op, Result, Sizes, reference};
use tensorweft_runtime::{DeviceHandle, Program};

use super::ball::Ball;
use super::bounds::{Bounds, sizes};

/// A graph, and the inputs of one run.
#[derive(Clone)]
pub struct Sample {
    pub graph: Graph,
    pub inputs: Vec<Array>,
}

/// How closely the elements of outputs were held.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub exact: usize,
    /// Within a thousandth of their output's largest value.
    pub close: usize,
    pub wide: usize,
    pub unknown: usize,
}

impl Tally {
    pub fn share(&self, part: usize) -> f64 {
        part as f64 / (self.exact + self.close + self.wide + self.unknown) as f64
    }

    fn count(&mut self, balls: &[Ball]) {
        let largest = balls.iter().map(|ball| ball.value.abs()).filter(|size| size.is_finite()).fold(0.0, f64::max);
        for ball in balls {
            *match ball {
                _ if ball.is_exact() => &mut self.exact,
                _ if ball.is_unknown() => &mut self.unknown,
                _ if ball.radius <= 1e-3 * largest.max(1e-30) => &mut self.close,
                _ => &mut self.wide,
            } += 1;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [exact, close, wide, unknown] =
            [self.exact, self.close, self.wide, self.unknown].map(|n| 100.0 * self.share(n));
        write!(f, "{exact:.1}% of elements exact, {close:.1}% within 1e-3, {wide:.1}% wider, {unknown:.1}% unbounded")
    }
}

impl Sample {
    /// The same graph on the start of each input, if it allows these `sizes`.
    pub fn cropped(&self, sizes: &Sizes) -> Option<Self> {
        self.graph.guards().iter().all(|guard| guard.holds(sizes)).then_some(())?;
        let crop = |(&input, array): (_, &Array)| {
            let mut graph = Graph::new();
            let mut x = graph.constant(array.clone());
            for (axis, len) in self.graph.ty(input).shape_at(sizes)?.into_iter().enumerate() {
                x = graph.slice(x, axis, Dim::ZERO, 1, len.into())?;
            }
            graph.outputs = vec![x];
            Ok(reference::evaluate(&graph, &[])?.remove(0))
        };
        let inputs = self.graph.inputs().iter().zip(&self.inputs).map(crop).collect::<Result<_>>();
        Some(Self { graph: self.graph.clone(), inputs: inputs.expect("the sizes are no larger") })
    }

    /// Runs it as it is, and again with its symbols at a third of their sizes. Describes the first fault.
    pub fn fault(&self, device: &DeviceHandle, tally: &mut Tally) -> Option<String> {
        let thirds: Sizes = sizes(&self.graph, &self.inputs).into_iter().map(|(name, size)| (name, size / 3)).collect();
        let smaller = if thirds.is_empty() { None } else { self.cropped(&thirds) };
        let mut runs = Vec::new();
        for Self { graph, inputs } in [self].into_iter().chain(&smaller) {
            let (bounds, outputs) = match Bounds::of(graph, inputs) {
                Ok(bounded) => bounded,
                Err(error) => return Some(format!("the reference: {error}")),
            };
            let outputs: Vec<_> = outputs.into_iter().map(|output| (bounds.balls(&output), output.values)).collect();
            outputs.iter().for_each(|(balls, _)| tally.count(balls));
            runs.push((inputs, outputs));
        }
        // Unfused, a graph has several times the shaders, which are slow to compile and hold nothing new.
        let modes = if device.id() == "cpu" { 2 } else { 1 };
        [(true, "fused"), (false, "unfused")].into_iter().take(modes).find_map(|(fuse, mode)| {
            let attempt = || {
                let program = Program::compile(self.graph.clone(), device, fuse)?;
                for (inputs, expected) in &runs {
                    let found = block_on(program.run(inputs.iter().cloned().map(Data::Host).collect()))?;
                    assert_eq!(found.len(), expected.len());
                    for (position, (found, (balls, values))) in found.iter().zip(expected).enumerate() {
                        if let Some(miss) = miss(&block_on(found.read())?, values, balls) {
                            return Ok(Some(format!("output {position} at {:?}: {miss}", sizes(&self.graph, inputs))));
                        }
                    }
                }
                Result::<_>::Ok(None)
            };
            let outcome = catch_unwind(AssertUnwindSafe(attempt)).unwrap_or(Ok(Some("it panics".into())));
            Some(format!("{mode}, {}", outcome.unwrap_or_else(|error| Some(error.to_string()))?))
        })
    }
}

fn miss(found: &Array, expected: &Array, balls: &[Ball]) -> Option<String> {
    if found.ty() != expected.ty() {
        return Some(format!("got {} instead of {}", found.ty(), expected.ty()));
    }
    found.scalars().zip(expected.scalars()).zip(balls).enumerate().find_map(|(at, ((found, expected), ball))| {
        let (x, y) = (found.as_f64(), expected.as_f64());
        let near = !ball.is_exact() && (x - y).abs() <= ball.radius;
        let fits = found == expected || near || ball.is_unknown() || (x.is_nan() && y.is_nan());
        (!fits).then(|| format!("element {at} is {found} instead of {expected} ± {:.1e}", ball.radius))
    })
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |values: &[_]| values.iter().map(|value| format!(" {value}")).collect::<String>();
        for (value, node) in self.graph.nodes() {
            let op = match &node.op {
                Op::Input(position) => format!("input {:?}", self.inputs[*position]),
                Op::Composite(composite) => format!("{composite:?}"),
                op => op.to_string(),
            };
            writeln!(f, "{value}: {} = {op}{}", node.ty, names(&node.inputs))?;
        }
        writeln!(f, "return{}", names(&self.graph.outputs))
    }
}
