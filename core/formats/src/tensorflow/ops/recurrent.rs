//! The loop of a recurrent layer. One matmul takes the inputs of all steps through their weights beforehand.

use super::movement::stack;
use super::prelude::*;

/// A layer of more steps keeps its loop.
const MAX_UNROLLED: i64 = 1024;

/// From what the input adds to the gates, and the states, to the next states. The first is also the output.
pub type Cell<'c, 'a> = &'c dyn Fn(Value<'a>, &[Value<'a>]) -> Result<Vec<Value<'a>>>;

#[derive(Clone, Copy)]
pub struct TimeLoop<'a> {
    /// `[batch, time, .., gates]`.
    pub fed: Value<'a>,
    /// `[batch, time]`. A step where it is false leaves the states as they are, and repeats the last output.
    pub mask: Option<Value<'a>>,
    /// Whether such a step gives zeros instead.
    pub zero_masked: bool,
    /// The outputs are then last step first too.
    pub backwards: bool,
    /// Whether the output is that of every step, rather than of the last.
    pub every_output: bool,
    /// Whether to write out each step, so that the model has no loop and can be trained.
    pub unrolled: bool,
}

impl<'a> TimeLoop<'a> {
    /// A state of zeros.
    pub fn zeros(&self, units: Value<'a>) -> Value<'a> {
        self.fed.number(0.0).expand(self.fed.builder.join(&[self.fed.len(0), self.fed.shape_of(2, -1), units]))
    }

    /// The output, and the last states.
    pub fn run(&self, first: &[Value<'a>], cell: Cell<'_, 'a>) -> Result<(Value<'a>, Vec<Value<'a>>)> {
        let (builder, count) = (self.fed.builder, first.len());
        let in_order = |x: Value<'a>| if self.backwards { x.flip(1) } else { x };
        let features: Vec<i64> = (2..self.fed.rank().unwrap_or(3)).collect();
        let (fed, mask) = (in_order(self.fed), self.mask.map(|mask| in_order(mask).unsqueeze(&features)));
        // With a mask the output can differ from the first state, and is carried after the states.
        let carried: Vec<Value> = first.iter().copied().chain(mask.map(|_| self.zeros(first[0].len(-1)))).collect();
        let output = if mask.is_some() { count } else { 0 };
        let step = |iteration, before: &[Value<'a>]| {
            let mut after = cell(fed.take(1, iteration), &before[..count])?;
            if let Some(counts) = mask.map(|mask| mask.take(1, iteration)) {
                after.push(after[0].only_if(counts, if self.zero_masked { fed.number(0.0) } else { before[count] }));
                (0..count).for_each(|state| after[state] = after[state].only_if(counts, before[state]));
            }
            Result::<_>::Ok(after)
        };
        let (every, mut results) = match self.fed.size(1).filter(|_| self.unrolled) {
            Some(trip_count @ 1..=MAX_UNROLLED) => {
                let (mut outputs, mut states) = (Vec::new(), carried);
                for iteration in 0..trip_count {
                    states = step(builder.int(iteration), &states)?;
                    outputs.push(states[output]);
                }
                (self.every_output.then(|| stack(builder, &outputs, 1)), states)
            }
            _ => {
                let results = builder.repeat([fed.len(1), builder.absent()], &carried, |iteration, before| {
                    let after = step(iteration, before)?;
                    let stacked = self.every_output.then_some(after[output]);
                    Ok([builder.scalar(DType::Bool, 1.0)].into_iter().chain(after).chain(stacked).collect())
                })?;
                (results.get(carried.len()).map(|stack| stack.permute(&[&[1, 0], &features[..]].concat())), results)
            }
        };
        let output = every.unwrap_or(results[output]);
        results.truncate(count);
        Ok((output, results))
    }
}

pub type Activation<'c, 'a> = &'c dyn Fn(Value<'a>) -> Result<Value<'a>>;

/// The output and the memory of an LSTM, from the sums of its input, forget, candidate and output gates.
pub fn long_short_term<'a>(
    sums: Value<'a>,
    memory: Value<'a>,
    [gate, activation]: [Activation<'_, 'a>; 2],
    limit: Option<f64>,
) -> Result<Vec<Value<'a>>> {
    let sums = sums.split(-1, 4);
    let memory = gate(sums[1])? * memory + gate(sums[0])? * activation(sums[2])?;
    let memory = limit.map_or(memory, |limit| memory.clip(-limit, limit));
    Ok(vec![gate(sums[3])? * activation(memory)?, memory])
}
