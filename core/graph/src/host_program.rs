//! What the host does between graphs: control flow, lists, and host ops whose results have sizes that depend on values.
//!
//! Most models are a host program of one step. Steps pass values through numbered slots, which nested blocks share.

use std::sync::Arc;

use crate::{Array, Built, InputSpec, Result, Subgraph};

pub type Slot = usize;

/// Each read of this slot gives two new u32 keys for random ops. The first, for those with a seed, follows the same
/// series in every session. The second, for the others, does not.
pub const RNG_KEY: Slot = 0;

#[derive(Clone, Default)]
pub struct HostProgram {
    pub slots: usize,
    pub inputs: Vec<Slot>,
    pub body: Block,
}

#[derive(Clone, Default)]
pub struct Block {
    pub steps: Vec<HostStep>,
    pub results: Vec<Slot>,
}

#[derive(Clone)]
pub struct HostStep {
    pub action: Action,
    /// `None`, here and in `outputs`, is an optional one left out. A subgraph has none such.
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    /// The slots that nothing reads after this step.
    pub frees: Vec<Slot>,
    /// The step's node, for messages. A subgraph names its own.
    pub label: String,
}

pub type HostOp = Arc<dyn Fn(&[Option<Array>]) -> Result<Vec<Array>> + Send + Sync>;

#[derive(Clone)]
pub enum Action {
    Subgraph(Arc<dyn Subgraph>),
    /// Runs on the host, whatever the device.
    HostOp(HostOp),
    List(ListOp),
    /// Gives the results of the first block if its input is true, and else those of the second.
    If([Block; 2]),
    /// Its inputs are the most iterations, whether to start, and the first values to carry; without the second, the
    /// body's own condition does not count. Its outputs are the last carried values, and each further result stacked.
    Loop(Loop),
}

#[derive(Clone)]
pub struct Loop {
    /// The iteration as an i64 scalar, the condition, and the carried values.
    pub inputs: Vec<Slot>,
    /// Its results are whether to go on, the values to carry, and those to stack.
    pub body: Block,
    /// What each stack is after zero iterations, where that is known.
    pub empty_stacks: Vec<Option<Array>>,
}

/// An op on lists of tensors, or on values that may be absent. The tensors stay on their device. A position or an axis
/// may count from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListOp {
    /// A list of the inputs.
    Collect,
    /// List, tensor, and a position if it is not the end.
    Insert,
    /// List, and a position if it is not the last.
    Erase,
    At,
    Length,
    Concat {
        axis: i64,
        new_axis: bool,
    },
    /// A tensor, and the size of every part or of each. Without sizes, the parts are single positions.
    Split {
        axis: i64,
        keep_axis: bool,
    },
    /// Its input, or absence if there is none.
    Wrap,
    IsPresent,
    Unwrap,
}

impl HostProgram {
    /// A host program that is one subgraph.
    pub fn of(subgraph: Arc<dyn Subgraph>, inputs: usize, outputs: usize) -> Self {
        let slots = 1 + inputs + outputs;
        let (inputs, results): (Vec<Slot>, Vec<Slot>) = ((1..=inputs).collect(), (1 + inputs..slots).collect());
        let [reads, writes] = [&inputs, &results].map(|slots| slots.iter().copied().map(Some).collect());
        let step = HostStep {
            action: Action::Subgraph(subgraph),
            inputs: reads,
            outputs: writes,
            frees: Vec::new(),
            label: String::new(),
        };
        Self { slots, inputs, body: Block { steps: vec![step], results } }
    }

    /// Builds the whole host program as one graph, with its inputs and its results. [`Built::Steps`] if it is not one.
    pub fn build(&self, specs: &[InputSpec]) -> Result<Built> {
        let are = |given: &[Option<Slot>], expected: &[Slot]| given.iter().flatten().eq(expected);
        match &self.body.steps[..] {
            [HostStep { action: Action::Subgraph(subgraph), inputs, outputs, .. }]
                if are(inputs, &self.inputs) && are(outputs, &self.body.results) =>
            {
                subgraph.build(specs)
            }
            steps => Ok(Built::Steps(steps.to_vec())),
        }
    }
}
