//! Writes out the iterations of a [`ScanLoop`]. This defines it, and is how every device runs it.

use std::collections::HashMap;

use crate::{Dim, Error, Graph, LoopInput, Result, ScanLoop, Value};

/// The most iterations of a loop that is part of a graph.
pub const MAX_TRIP_COUNT: usize = 1 << 16;

/// The entries of the stacks that have been made. A loop that scans one reads these, so a backward loop finds the very
/// values of the forward loop, and what it would compute again is shared instead.
type Stacks = HashMap<Value, Vec<Value>>;

impl Graph {
    /// Whether a loop has a trip count that is a symbol, and so cannot be unrolled yet.
    pub fn has_open_loop(&self) -> bool {
        let mut loops = self.nodes().filter_map(|(_, node)| node.as_loop());
        loops.any(|(scan, _)| scan.trip_count.known().is_none() || scan.body.has_open_loop())
    }

    /// This graph with no loops.
    pub fn unroll_loops(mut self) -> Result<Graph> {
        // Each round leaves the loops that were nested in others.
        while self.nodes().any(|(_, node)| node.as_loop().is_some()) {
            let mut stacks = Stacks::new();
            let mut unrolled: HashMap<_, Vec<Value>> = HashMap::new();
            let with_dead_nodes = self.rewrite(|new, value, moved| {
                let node = self.node(value);
                let Some((scan, result)) = node.as_loop() else { return Ok(None) };
                let key = (scan, &node.inputs);
                if let Some(results) = unrolled.get(&key) {
                    return Ok(Some(results[result]));
                }
                let results = new.unroll_loop(scan, &moved.all(&node.inputs), &mut stacks)?;
                Ok(Some(unrolled.entry(key).or_insert(results)[result]))
            })?;
            self = with_dead_nodes.rewrite(|_, _, _| Ok(None))?;
        }
        Ok(self)
    }

    pub(crate) fn unroll_loop(
        &mut self,
        scan: &ScanLoop,
        operands: &[Value],
        stacks: &mut Stacks,
    ) -> Result<Vec<Value>> {
        let trip_count = scan.trip_count.as_usize();
        let trip_count = trip_count.ok_or_else(|| Error::symbolic_size("the length of a scan", &scan.trip_count))?;
        if trip_count > MAX_TRIP_COUNT {
            let message = format!("a loop of {trip_count} iterations is past the limit of {MAX_TRIP_COUNT}");
            return Err(Error::unsupported(message).with_help("cut the sequence into shorter ones"));
        }
        let carried_count = scan.carried_count();
        let stacked = &scan.body.outputs[carried_count..];
        let mut inputs = operands.to_vec();
        let mut entries = vec![Vec::new(); stacked.len()];
        for iteration in 0..trip_count {
            let now = if scan.reverse { trip_count - 1 - iteration } else { iteration };
            for position in (0..inputs.len()).filter(|&position| scan.inputs[position] == LoopInput::Scanned) {
                inputs[position] = match stacks.get(&operands[position]) {
                    Some(entries) => entries[now],
                    None => self.entry(operands[position], 0, now)?,
                };
            }
            let outputs = self.inline(&scan.body, &inputs)?;
            inputs[..carried_count].copy_from_slice(&outputs[..carried_count]);
            entries.iter_mut().zip(&outputs[carried_count..]).for_each(|(entries, &entry)| entries.push(entry));
        }
        let mut results = inputs[..carried_count].to_vec();
        for (mut entries, &output) in entries.into_iter().zip(stacked) {
            if scan.reverse {
                entries.reverse();
            }
            let stack = match trip_count {
                0 => self.full(scan.body.dtype(output), 0, &[&[Dim::ZERO], scan.body.shape(output)].concat())?,
                _ => self.stack(&entries, 0)?,
            };
            stacks.insert(stack, entries);
            results.push(stack);
        }
        Ok(results)
    }
}
