//! The loop of a recurrent layer. One product takes the inputs of all steps through their weights beforehand.

use super::prelude::*;

/// From what the input adds to the gates, and the states, to the next states. The first is also the output.
pub type Cell<'c, 'a> = &'c dyn Fn(Value<'a>, &[Value<'a>]) -> Result<Vec<Value<'a>>>;

pub struct Steps<'a> {
    /// `[batch, time, gates]`.
    pub fed: Value<'a>,
    /// `[batch, time]`. A step where it is false leaves the states as they are, and repeats the last output.
    pub mask: Option<Value<'a>>,
    /// Whether such a step gives zeros instead.
    pub zero_masked: bool,
    /// The outputs are then last step first too.
    pub backwards: bool,
    /// Whether the output is that of every step, rather than of the last.
    pub every_output: bool,
}

impl<'a> Steps<'a> {
    /// A state of zeros.
    pub fn zeros(&self, units: Value<'a>) -> Value<'a> {
        self.fed.number(0.0).expand(self.fed.builder.join(&[self.fed.len(0), units]))
    }

    /// The output, and the last states.
    pub fn run(&self, first: &[Value<'a>], cell: Cell<'_, 'a>) -> Result<(Value<'a>, Vec<Value<'a>>)> {
        let (builder, count) = (self.fed.builder, first.len());
        let in_order = |x: Value<'a>| if self.backwards { x.flip(1) } else { x };
        let (fed, mask) = (in_order(self.fed), self.mask.map(|mask| in_order(mask).unsqueeze(&[2])));
        // With a mask the output can differ from the first state, and is carried after the states.
        let carried: Vec<Value> = first.iter().copied().chain(mask.map(|_| self.zeros(first[0].len(1)))).collect();
        let output = if mask.is_some() { count } else { 0 };
        let mut results = builder.repeat([fed.len(1), builder.absent()], &carried, |turn, before| {
            let mut after = cell(fed.take(1, turn), &before[..count])?;
            if let Some(counts) = mask.map(|mask| mask.take(1, turn)) {
                after.push(after[0].only_if(counts, if self.zero_masked { fed.number(0.0) } else { before[count] }));
                (0..count).for_each(|state| after[state] = after[state].only_if(counts, before[state]));
            }
            let stacked = self.every_output.then_some(after[output]);
            Ok([builder.scalar(DType::Bool, 1.0)].into_iter().chain(after).chain(stacked).collect())
        })?;
        let output = results.get(carried.len()).map_or(results[output], |stack| stack.permute(&[1, 0, 2]));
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
