//! Branches and loops. A body may read any value that was made before it, and its own values end with it.

use tensorweft_graph::{DType, Result};

use super::nodes::{Builder, Value};
use super::probe::Typed;
use super::state::{Body, Id, Node};
use crate::diagnose::damaged;

type Values<'a> = Result<Vec<Value<'a>>>;

fn ids(values: &[Value]) -> Vec<Id> {
    values.iter().map(|value| value.id).collect()
}

impl Builder {
    fn body<'a>(&'a self, inputs: &[Value], build: impl FnOnce() -> Values<'a>) -> Result<Body> {
        let outer = std::mem::take(&mut self.0.borrow_mut().nodes);
        let outer_assertions = std::mem::take(&mut self.0.borrow_mut().assertions);
        let results = build();
        self.emit_assertions();
        self.0.borrow_mut().assertions = outer_assertions;
        let nodes = std::mem::replace(&mut self.0.borrow_mut().nodes, outer);
        Ok(Body { inputs: ids(inputs), nodes, results: ids(&results?) })
    }

    fn holder(
        &self,
        op: &'static str,
        inputs: Vec<Id>,
        types: Vec<Typed>,
        bodies: Vec<(&'static str, Body)>,
    ) -> Vec<Value<'_>> {
        let mut state = self.0.borrow_mut();
        if !state.admits(&inputs) || !bodies.iter().all(|(_, body)| state.admits(&body.results)) {
            if bodies.iter().any(|(_, body)| body.asserts()) {
                let origin = state.origin.clone();
                state.unchecked.push(origin);
            }
            return vec![self.lacking(); types.len()];
        }
        let outputs: Vec<Id> = types.into_iter().map(|typed| state.add(typed, false)).collect();
        state.nodes.push(Node { op, inputs, outputs: outputs.clone(), attributes: Default::default(), bodies });
        outputs.into_iter().map(|id| self.value(id)).collect()
    }

    /// The results of `arm`, given the truth of the bool `condition`.
    pub fn branch<'a>(&'a self, condition: Value<'a>, arm: &dyn Fn(bool) -> Values<'a>) -> Values<'a> {
        if let Some(truth) = condition.as_number() {
            return arm(truth != 0.0);
        }
        let [yes, no] = [true, false].map(|truth| {
            let first = self.0.borrow().values.len();
            let mut hoisted = Vec::new();
            let body = self.body(&[], || arm(truth).inspect(|_| hoisted = self.take_hoistable(first)));
            self.assert_hoisted(hoisted, condition, truth);
            body
        });
        let (mut yes, mut no) = (yes?, no?);
        if yes.results.len() != no.results.len() {
            return Err(damaged("its branches give different numbers of results"));
        }
        // What both pass on stays as it is, which for a weight is constant.
        let pairs: Vec<(Id, Id)> = yes.results.iter().copied().zip(no.results.iter().copied()).collect();
        (yes.results, no.results) = pairs.iter().copied().filter(|(yes, no)| yes != no).unzip();
        // A node needs an output.
        if yes.results.is_empty() {
            yes.results.push(condition.id);
            no.results.push(condition.id);
        }
        let either = |(&yes, &no): (&Id, &Id)| {
            let [yes, no] = [yes, no].map(|id| self.value(id).typed());
            self.0.borrow_mut().probe.either(yes, no)
        };
        let types = yes.results.iter().zip(&no.results).map(either).collect();
        let mut chosen = self.holder("If", vec![condition.id], types, vec![("then_branch", yes), ("else_branch", no)]);
        chosen.reverse();
        Ok(pairs
            .into_iter()
            .filter_map(|(yes, no)| if yes == no { Some(self.value(yes)) } else { chosen.pop() })
            .collect())
    }

    /// A loop of at most `trip_count` iterations, which starts if `going`; one of the two may be absent. `body` gets
    /// the iteration and the carried values, and gives whether to go on, the values to carry, and any to stack. This
    /// gives the last carried values, and the stacks.
    pub fn repeat<'a>(
        &'a self,
        [trip_count, going]: [Value<'a>; 2],
        first: &[Value<'a>],
        body: impl FnOnce(Value<'a>, &[Value<'a>]) -> Values<'a>,
    ) -> Values<'a> {
        let declare = |dtype, sizes| {
            let mut state = self.0.borrow_mut();
            let typed = state.probe.declared(dtype, sizes);
            self.value(state.add(typed, false))
        };
        let counters = [DType::I64, DType::Bool].map(|dtype| declare(dtype, Some(Vec::new())));
        let carried = first.iter().map(|&x| if x == self.lacking() { x } else { declare(x.dtype(), x.sizes()) });
        let inputs: Vec<Value> = counters.into_iter().chain(carried).collect();
        let body = self.body(&inputs, || body(inputs[0], &inputs[2..]))?;
        if body.results.len() <= first.len() {
            return Err(damaged("its body gives fewer values than it takes"));
        }
        // The body was typed for the first iteration. If one value changes its shape, any other may follow it later.
        let keeps = |(start, &id): (&Value, &Id)| {
            let sizes = start.sizes().zip(self.value(id).sizes());
            sizes.is_none_or(|(old, new)| old.iter().zip(&new).all(|(old, new)| old.is_none() || old == new))
        };
        let is_steady = first.iter().zip(&body.results[1..]).all(keeps);
        let result = |(position, &id): (usize, &Id)| {
            let (mut typed, start) = (self.value(id).typed(), first.get(position).map(|x| (x.typed(), x.sizes())));
            if let Some(sizes) = self.value(id).sizes().filter(|_| !is_steady) {
                typed = self.0.borrow_mut().probe.declared(typed.dtype, Some(vec![None; sizes.len()]));
            }
            let probe = &mut self.0.borrow_mut().probe;
            match start {
                // A list gets its type from what the loop puts in it.
                Some((_, None)) => probe.either(typed, typed),
                Some((start, _)) => probe.either(typed, start),
                None => probe.stacked(typed),
            }
        };
        let types = body.results[1..].iter().enumerate().map(result).collect();
        Ok(self.holder("Loop", ids(&[&[trip_count, going], first].concat()), types, vec![("body", body)]))
    }

    /// Replaces the values by `body` of them while `condition` of them holds. Only those at the positions `changing` are
    /// carried, so that a weight among the others stays a constant.
    pub fn repeat_while<'a>(
        &'a self,
        first: &[Value<'a>],
        changing: &[usize],
        condition: &dyn Fn(&[Value<'a>]) -> Result<Value<'a>>,
        body: &dyn Fn(&[Value<'a>]) -> Values<'a>,
    ) -> Values<'a> {
        let carried = |all: &[Value<'a>]| changing.iter().map(|&position| all[position]).collect::<Vec<_>>();
        let all = |carried: &[Value<'a>]| {
            let mut all = first.to_vec();
            changing.iter().zip(carried).for_each(|(&position, &value)| all[position] = value);
            all
        };
        let going = |all: &[Value<'a>]| Ok(condition(all)?.reshaped(&[]).cast(DType::Bool));
        let last = self.repeat([self.absent(), going(first)?], &carried(first), |_, state| {
            let next = body(&all(state))?;
            if next.len() != first.len() {
                return Err(damaged(format!("its body takes {} values, and gives {}", first.len(), next.len())));
            }
            Ok([vec![going(&all(&carried(&next)))?], carried(&next)].concat())
        })?;
        Ok(all(&last))
    }
}
