//! Translates the nodes of a graph that some of its tensors need.

use std::collections::HashMap;
use std::rc::Rc;

use tensorweft_graph::{Array, DType, Error, Result};

use super::assertions::{self, Assertions};
use super::effects::{changes_state, is_variable};
use super::flow::{Exit, Flow};
use super::model::{Graph, Library, Node, OutputRef};
use crate::diagnose::damaged;
use crate::onnx::builder::{Builder, NoteKind, Value};
use crate::tensorflow::call::{Attr, Call, unsupported};
use crate::tensorflow::ops;

/// How the names of the statistics of Keras' norms end.
const STATISTICS: [&str; 4] = ["moving_mean", "moving_variance", "/mean", "/variance"];

pub struct Variable {
    pub value: Array,
    /// `None` if the file does not say.
    pub is_trainable: Option<bool>,
}

/// The variable whose node has this name, if the model holds it.
pub type Variables<'v> = &'v dyn Fn(&str) -> Result<Option<Variable>>;

type Values<'a> = Result<Vec<Value<'a>>>;

/// A variable's handle is its value, as nothing changes it.
pub struct Lowering<'a> {
    pub builder: &'a Builder,
    pub library: &'a Library<'a>,
    pub variables: Variables<'a>,
    /// If so, those are the model's weights, and training leaves its constants alone.
    pub has_variables: bool,
    pub assertions: Assertions<'a>,
}

#[derive(Clone)]
enum Progress<'a> {
    Waiting,
    Started,
    Lacking,
    Done(Rc<[Value<'a>]>),
}

/// What has been translated of one graph. An arm or a loop's body gets a copy, since its values end with it.
#[derive(Clone)]
struct Scope<'g, 'a> {
    graph: &'g Graph,
    flow: &'g Flow<'g>,
    given: &'g HashMap<OutputRef, Value<'a>>,
    /// The nodes that may fail the run, each with the loop that it is in.
    asserting: &'g [(usize, Option<&'g str>)],
    nodes: Vec<Progress<'a>>,
    /// The last values of each frame's variables.
    loops: HashMap<String, Vec<Value<'a>>>,
}

impl<'a> Lowering<'a> {
    /// `runs` marks the nodes that TensorFlow would run.
    pub fn graph(
        &self,
        graph: &Graph,
        given: HashMap<OutputRef, Value<'a>>,
        wanted: &[OutputRef],
        runs: &[bool],
    ) -> Values<'a> {
        self.builder.read_through(graph.nodes.len());
        let flow = &Flow::new(graph)?;
        let asserting = self.assertions.among(graph, runs, |source| given.contains_key(&source))?;
        let asserting: &Vec<_> = &asserting.into_iter().map(|node| (node, flow.frame_of(node))).collect();
        let nodes = vec![Progress::Waiting; graph.nodes.len()];
        self.body(&mut Scope { graph, flow, given: &given, asserting, nodes, loops: HashMap::new() }, wanted, None)
    }

    /// The values that are `wanted` of a graph or of one of its loops, and then the assertions in that `frame`.
    fn body(&self, scope: &mut Scope<'_, 'a>, wanted: &[OutputRef], frame: Option<&str>) -> Values<'a> {
        let results = self.values(scope, wanted)?;
        for &(node, _) in scope.asserting.iter().filter(|&&(_, its_frame)| its_frame == frame) {
            if matches!(scope.nodes[node], Progress::Waiting) {
                let conditions = scope.flow.conditions(node);
                self.builder.for_assertions(|| self.run_under(scope, node, &conditions))?;
            }
        }
        Ok(results)
    }

    /// Translates a node for its assertions, which count only where all the `conditions` have their truth.
    fn run_under(&self, scope: &mut Scope<'_, 'a>, node: usize, conditions: &[(OutputRef, bool)]) -> Values<'a> {
        let Some((&(condition, wanted), inner)) = conditions.split_first() else {
            return self.values(scope, &[OutputRef { node, output: 0 }]).map(|_| Vec::new());
        };
        let condition = self.values(scope, &[condition])?[0];
        self.builder.read_through(scope.nodes.len());
        let arm =
            |truth| if truth == wanted { self.run_under(&mut scope.clone(), node, inner) } else { Ok(Vec::new()) };
        self.builder.branch(condition, &arm)
    }

    /// It keeps a stack of its own, as graphs are deep.
    fn values(&self, scope: &mut Scope<'_, 'a>, wanted: &[OutputRef]) -> Values<'a> {
        let (graph, given) = (scope.graph, scope.given);
        let computed = |sources: &[OutputRef]| {
            sources
                .iter()
                .rev()
                .filter(|source| !given.contains_key(source))
                .map(|source| (source.node, false))
                .collect::<Vec<_>>()
        };
        let mut pending = computed(wanted);
        while let Some((node, is_ready)) = pending.pop() {
            match scope.nodes[node] {
                _ if is_ready => {
                    let results = self.builder.within("node", &graph.nodes[node].name, || self.node(scope, node))?;
                    scope.nodes[node] = results.map_or(Progress::Lacking, |results| Progress::Done(results.into()));
                }
                Progress::Waiting => {
                    scope.nodes[node] = Progress::Started;
                    pending.push((node, true));
                    pending.extend(computed(&scope.flow.needs(node)));
                }
                Progress::Started => return Err(damaged("its inputs depend on a cycle").at(graph.label(node))),
                Progress::Lacking | Progress::Done(_) => {}
            }
        }
        wanted.iter().map(|&source| self.value(scope, source)).collect()
    }

    fn value(&self, scope: &Scope<'_, 'a>, source: OutputRef) -> Result<Value<'a>> {
        let Node { name, op, .. } = &scope.graph.nodes[source.node];
        let found = match (scope.given.get(&source), &scope.nodes[source.node]) {
            (Some(&given), _) => Some(given),
            (_, Progress::Done(results)) if source.output < results.len() => Some(results[source.output]),
            (_, Progress::Done(_)) => {
                self.builder.within("node", name, || unsupported(format!("a later result of {op}")))?
            }
            _ => None,
        };
        Ok(found.unwrap_or(self.builder.lacking()))
    }

    fn node(&self, scope: &mut Scope<'_, 'a>, position: usize) -> Values<'a> {
        let (builder, flow, node) = (self.builder, scope.flow, &scope.graph.nodes[position]);
        builder.count(&node.op);
        match &node.op[..] {
            "Exit" => return self.exit(scope, &flow.exit(position)?),
            "Merge" if node.inputs.len() != 1 => {
                let choice = flow.merge(position)?;
                let arm = |truth: bool| self.values(&mut scope.clone(), &[choice.arms[usize::from(truth)]]);
                return builder.branch(self.value(scope, choice.condition)?, &arm);
            }
            _ => {}
        }
        let inputs = node.operands().iter().map(|&source| self.value(scope, source)).collect::<Result<_>>()?;
        let results = self.op(scope.graph, node, &Call { builder, inputs, attrs: node.attrs.clone() })?;
        // What changes a variable is refused, if it matters, for that.
        if !changes_state(&node.op) {
            node.attrs.finish(&node.op)?;
        }
        Ok(results)
    }

    fn op(&self, graph: &Graph, node: &Node, c: &Call<'a>) -> Values<'a> {
        let builder = self.builder;
        Ok(vec![match &node.op[..] {
            "Assert" => {
                builder.assert(c.only()?, &assertions::message(graph, node));
                c.only()?
            }
            "Const" if matches!(c.get("value"), Some(Attr::List(_))) => return unsupported("dtype string"),
            "Const" if c.is_complex("dtype") => ops::complex::unstacked(builder.constant(c.tensor("value")?)),
            "Const" if self.has_variables => builder.constant(c.tensor("value")?),
            "Const" => builder.weight(&node.name, c.tensor("value")?),
            op if is_variable(op) => match (self.variables)(&node.name)? {
                Some(variable) => self.variable(&node.name, variable),
                None => {
                    return unsupported(
                        "a variable whose value is not in the file (freeze the graph, or give its SavedModel)",
                    );
                }
            },
            "Placeholder" => {
                return Err(Error::invalid("the outputs need this placeholder, which is not an input")
                    .with_help("save the model with it among the signature's inputs"));
            }
            "VarIsInitializedOp" => builder.scalar(DType::Bool, 1.0),
            "Enter" => c.text("frame_name", "").and(c.only())?,
            "LoopCond" | "Merge" | "NextIteration" => c.only()?,
            "Switch" => return c.operands().map(|[x, _]| vec![x; 2]),
            "PartitionedCall" | "StatefulPartitionedCall" => return self.call(c.function("f")?, &c.inputs),
            "If" | "StatelessIf" => return self.branch(c),
            "Case" | "StatelessCase" => {
                return c
                    .leading()
                    .and_then(|([index], inputs)| self.case(index, 0, &c.functions("branches")?, inputs));
            }
            "While" | "StatelessWhile" => return self.repeat(c),
            op if self.library.has(op) => return self.call(op, &c.inputs),
            // It has been listed, or its variable withheld.
            op if changes_state(op) => builder.lacking(),
            op => return ops::apply(op, c),
        }])
    }

    /// A statistic is a state, so that unfreezing its layer does not make it learn.
    fn variable(&self, node: &str, Variable { value, is_trainable }: Variable) -> Value<'a> {
        let kind = is_trainable.filter(|_| value.dtype().is_float()).map(|is_trainable| match is_trainable {
            true => NoteKind::Learning,
            false if STATISTICS.iter().any(|ending| unnumbered(node).ends_with(ending)) => NoteKind::State,
            false => NoteKind::Frozen,
        });
        let weight = self.builder.weight(weight_name(node), value);
        if let Some(kind) = kind {
            self.builder.note(kind, "", &[weight]);
        }
        weight
    }

    fn call(&self, name: &str, inputs: &[Value<'a>]) -> Values<'a> {
        let function = self.library.get(name)?;
        if function.parameters != inputs.len() {
            return Err(damaged(format!(
                "function {name:?} takes {} inputs, not {}",
                function.parameters,
                inputs.len()
            )));
        }
        let given = inputs.iter().enumerate().map(|(node, &value)| (OutputRef { node, output: 0 }, value));
        self.graph(&function.graph, given.collect(), &function.results, &vec![true; function.graph.nodes.len()])
    }

    /// A scalar is true unless it is zero, and any other tensor unless it is empty.
    fn branch(&self, c: &Call<'a>) -> Values<'a> {
        let ([condition], inputs) = c.leading()?;
        let is_scalar = condition.sizes().is_none_or(|sizes| sizes.is_empty());
        let condition = if is_scalar { condition } else { condition.map("Size") }.cast(DType::Bool);
        let arms = [c.function("else_branch")?, c.function("then_branch")?];
        self.builder.branch(condition, &|truth| self.call(arms[usize::from(truth)], inputs))
    }

    /// The last of `branches`, which are numbered from `first`, also takes every index that has none.
    fn case(&self, index: Value<'a>, first: usize, branches: &[&str], inputs: &[Value<'a>]) -> Values<'a> {
        let (low, high) = match branches {
            [] => return Err(damaged("it has no branches")),
            [only] => return self.call(only, inputs),
            _ => branches.split_at(branches.len() / 2),
        };
        let is_low = index.greater(-1.0).with("And", index.less((first + low.len()) as f64));
        let arm = |truth| {
            if truth { self.case(index, first, low, inputs) } else { self.case(index, first + low.len(), high, inputs) }
        };
        self.builder.branch(is_low, &arm)
    }

    fn repeat(&self, c: &Call<'a>) -> Values<'a> {
        let (condition, body) = (c.function("cond")?, c.function("body")?);
        let function = self.library.get(body)?;
        let stays =
            |node: usize| function.results.get(node).is_some_and(|&next| function.graph.original(next).node == node);
        let changing: Vec<usize> = (0..c.inputs.len()).filter(|&position| !stays(position)).collect();
        let condition =
            |all: &[Value<'a>]| self.call(condition, all)?.pop().ok_or_else(|| damaged("its condition gives nothing"));
        self.builder.repeat_while(&c.inputs, &changing, &condition, &|all| self.call(body, all))
    }

    /// The first Exit of a frame translates the whole loop.
    fn exit(&self, scope: &mut Scope<'_, 'a>, exit: &Exit) -> Values<'a> {
        if !scope.loops.contains_key(exit.name) {
            let variables = &exit.frame.variables;
            let first =
                variables.iter().map(|variable| self.value(scope, variable.first)).collect::<Result<Vec<_>>>()?;
            let changing: Vec<usize> = (0..variables.len()).filter(|&position| variables[position].changes).collect();
            let inside = |all: &[Value<'a>]| {
                let mut inner = scope.clone();
                variables
                    .iter()
                    .zip(all)
                    .for_each(|(variable, &value)| inner.nodes[variable.merge] = Progress::Done([value].into()));
                inner
            };
            let next: Vec<OutputRef> = variables.iter().map(|variable| variable.next).collect();
            let condition = |all: &[Value<'a>]| Ok(self.values(&mut inside(all), &[exit.condition])?[0]);
            let body = |all: &[Value<'a>]| self.body(&mut inside(all), &next, Some(exit.name));
            let last = self.builder.repeat_while(&first, &changing, &condition, &body)?;
            scope.loops.insert(exit.name.to_owned(), last);
        }
        Ok(vec![scope.loops[exit.name][exit.variable]])
    }
}

/// Training knows a batch norm's statistics by the ends of their names, to which an export may have added a number.
fn weight_name(node: &str) -> &str {
    let stem = unnumbered(node);
    if stem.ends_with("moving_mean") || stem.ends_with("moving_variance") { stem } else { node }
}

fn unnumbered(node: &str) -> &str {
    node.trim_end_matches(|letter: char| letter.is_ascii_digit()).trim_end_matches('_')
}
