//! Loops whose number of iterations follows from shapes and constants.
//!
//! An innermost counted loop over tensors of steady types becomes a [`ScanLoop`]. Any other is unrolled here, where the folder
//! works out each iteration's condition and positions. TensorFlow's `While`, with its counter and lists, is one such.

use std::collections::BTreeSet;

use tensorweft_graph::{
    Built, DType, Dim, InputSpec, LoopInput, MAX_TRIP_COUNT, Op, RNG_KEY, ScanLoop, Slot, TensorType, Value,
};

use super::{Held, Imported, Importer, build, untrainable};
use crate::onnx::context::{invalid, known};
use crate::onnx::node::{Body, Import, Node, nested};
use crate::onnx::stop::{ImportResult, Stop};

/// The inputs of a `Loop` and of its body, before the carried values.
const COUNTERS: usize = 2;

impl Importer<'_> {
    /// The caller has checked that the body fits the node.
    pub(super) fn repeat(&mut self, node: &Node) -> ImportResult<Vec<Held>> {
        let body = node.body("body")?;
        let captured: BTreeSet<Slot> = Node { inputs: Vec::new(), ..node.clone() }.reads().into_iter().collect();
        if captured.contains(&RNG_KEY) {
            let help = "export the model with its random ops and dropout outside the loop";
            return Err(untrainable("its body draws random numbers").with_help(help).into());
        }
        let captured = Vec::from_iter(captured);
        self.constants(captured.clone())?;
        self.graph.set_label(&node.name[..]);

        let input = |index: usize| node.inputs.get(index).copied().flatten();
        let trip_count = self.size(input(0), "its number of iterations")?;
        let starts = self.size(input(1), "its condition")?.as_ref().map(known).transpose()?;
        let Some(first) = node.inputs.iter().skip(COUNTERS).copied().collect::<Option<Vec<Slot>>>() else {
            return invalid("a carried value is missing");
        };
        let trip_count = match trip_count {
            _ if starts == Some(0) => Some(Dim::ZERO),
            Some(count) if count.known().is_some_and(|count| count < 0) => Some(Dim::ZERO),
            count => count,
        };
        let has_condition = starts.is_some() && trip_count != Some(Dim::ZERO);
        if let Some(trip_count) = &trip_count
            && let Some(results) = self.scan(body, trip_count, has_condition, &first, &captured)?
        {
            return Ok(results.into_iter().map(Held::Tensor).collect());
        }
        let trip_count = trip_count.as_ref().map(known).transpose()?;
        self.unroll(body, trip_count.unwrap_or(i64::MAX), has_condition, &first)
    }

    /// The one integer or bool in a slot.
    pub(super) fn size(&mut self, slot: Option<Slot>, what: &str) -> ImportResult<Option<Dim>> {
        let Some(slot) = slot else { return Ok(None) };
        let value = self.tensor(slot)?;
        match self.folder.dims(&mut self.graph, value) {
            Err(Stop::NeedsValues { .. }) => Err(untrainable(format!("{what} depends on computed values")).into()),
            dims => match &dims?[..] {
                [only] => Ok(Some(only.clone())),
                _ => invalid(format!("{what} is {}, and must be one value", self.graph.ty(value))),
            },
        }
    }

    /// `None` if the loop is not a scan.
    fn scan(
        &mut self,
        body: &Body,
        trip_count: &Dim,
        has_condition: bool,
        first: &[Slot],
        captured: &[Slot],
    ) -> ImportResult<Option<Vec<Value>>> {
        // Trying both ways at each level of a nest would take exponential time.
        if nested(&body.nodes).iter().any(|node| matches!(node.import, Import::Loop)) {
            return Ok(None);
        }
        let tensors = |slots: &[Slot]| -> Option<Vec<Value>> {
            slots.iter().map(|slot| self.values.get(slot).copied()).collect()
        };
        let (Some(carried), Some(invariants)) = (tensors(first), tensors(captured)) else { return Ok(None) };
        let going = self.graph.scalar(DType::Bool, 1);
        let invariants = [&[going], &invariants[..]].concat();

        let slots = [&body.inputs[COUNTERS..], &body.inputs[..COUNTERS], captured].concat();
        let mut specs: Vec<InputSpec> = carried.iter().map(|&x| InputSpec::Type(self.graph.ty(x).clone())).collect();
        specs.push(InputSpec::Type(TensorType::new(DType::I64, Vec::new())));
        specs.extend(invariants.iter().map(|&x| self.spec_of(x)));
        // Whatever stops this either goes away or is met again when the loop is unrolled.
        let Ok(Imported::Built(Built::Graph(mut step))) =
            build(self.slots, &body.nodes, [&slots, &body.results], &specs)
        else {
            return Ok(None);
        };
        let goes_on = step.outputs.remove(0);
        let never_stops =
            step.as_constant(goes_on).is_some_and(|truth| truth.len() == 1 && truth.get(0).as_f64() != 0.0);
        let is_steady = carried.iter().zip(&step.outputs).all(|(&x, &next)| self.graph.ty(x) == step.ty(next));
        if (has_condition && !never_stops) || !is_steady {
            return Ok(None);
        }

        let iterations = self.graph.push(Op::Iota(trip_count.clone()), &[])?;
        let mut inputs = vec![LoopInput::Carried; carried.len()];
        inputs.push(LoopInput::Scanned);
        inputs.resize(slots.len(), LoopInput::Captured);
        let scan = ScanLoop { body: step, inputs, trip_count: trip_count.clone(), reverse: false };
        Ok(Some(self.graph.push_loop(&scan, &[&carried[..], &[iterations], &invariants].concat())?))
    }

    /// All that is known of a value, for a body that captures it.
    fn spec_of(&mut self, value: Value) -> InputSpec {
        let ty = self.graph.ty(value).clone();
        if let Some(array) = self.graph.as_constant(value) {
            return InputSpec::Value(array.clone());
        }
        match self.folder.peek(&mut self.graph, value) {
            Some(elements) => InputSpec::Sizes(ty, elements.to_vec()),
            None => InputSpec::Type(ty),
        }
    }

    fn unroll(&mut self, body: &Body, trip_count: i64, has_condition: bool, first: &[Slot]) -> ImportResult<Vec<Held>> {
        let mut carried: Vec<Held> = first.iter().map(|&slot| self.held(slot)).collect();
        let stacked = &body.results[1 + carried.len()..];
        let mut stacks = vec![Vec::new(); stacked.len()];
        let mut going = Held::Tensor(self.graph.scalar(DType::Bool, 1));
        for iteration in 0..trip_count {
            self.unrolled_iterations += 1;
            if self.unrolled_iterations > MAX_TRIP_COUNT {
                let why = format!("the model's loops have more than {MAX_TRIP_COUNT} iterations");
                return Err(untrainable(why).with_help("cut the sequence into shorter ones").into());
            }
            let number = Held::Tensor(self.graph.scalar(DType::I64, iteration));
            for (&slot, held) in body.inputs.iter().zip([number, going].into_iter().chain(carried)) {
                self.hold(slot, held);
            }
            carried = self.inline(body)?;
            going = carried.remove(0);
            carried.truncate(first.len());
            for (entries, &slot) in stacks.iter_mut().zip(stacked) {
                entries.push(self.tensor(slot)?);
            }
            let condition = self.size(has_condition.then_some(body.results[0]), "its condition")?;
            if condition.as_ref().map(known).transpose()? == Some(0) {
                break;
            }
        }
        for entries in stacks {
            if entries.is_empty() {
                return Err(untrainable("it runs zero iterations").with_help("give it longer sequences").into());
            }
            carried.push(Held::Tensor(self.graph.stack(&entries, 0)?));
        }
        Ok(carried)
    }
}
