//! The programs of a model's subgraphs.
//!
//! One program, compiled over symbolic dims, normally serves every run. Where its guards fail, or a subgraph's
//! structure depends on an input's shape or value, the subgraph is built again for those inputs. When that happens a
//! second time, the sizes that changed become symbols, so that there is seldom a third.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tensorweft_compiler::Data;
use tensorweft_graph::{Built, Error, Graph, HostStep, InputSpec, Result, Sizes, Subgraph};

use crate::cache::Variants;
use crate::host_values::HostValues;
use crate::indices::IndexChecks;
use crate::signature::{Given, bind, exactly, generalised};
use crate::{DeviceHandle, Program, lock};

/// So many of a subgraph's variants keep their temporaries on the device between runs.
const WARM_VARIANTS: usize = 4;

pub(crate) struct SubgraphPrograms {
    pub(crate) device: DeviceHandle,
    fuse: bool,
    /// By the subgraph's address, which its entry keeps from being used again.
    entries: Mutex<HashMap<usize, Arc<Entry>>>,
}

struct Entry {
    subgraph: Arc<dyn Subgraph>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For the types that the model declares.
    declared: Option<Variant>,
    variants: Variants<Variant>,
    /// The inputs on whose values the structure is known to depend.
    structural: Vec<usize>,
    steps: Option<Arc<[HostStep]>>,
    /// The last general specs that gave no program for the inputs at hand.
    refused: String,
}

struct Variant {
    specs: Vec<InputSpec>,
    program: Arc<Program>,
}

pub(crate) enum Resolved {
    Program(Arc<Program>, Sizes),
    /// To be run in the subgraph's place.
    Steps(Arc<[HostStep]>),
}

impl State {
    fn find(&mut self, given: &[Given]) -> Option<Resolved> {
        let fit = |variant: &Variant| {
            let sizes = bind(&variant.specs, given).filter(|sizes| variant.program.accepts(sizes))?;
            Some(Resolved::Program(variant.program.clone(), sizes))
        };
        if let Some(found) = self.declared.as_ref().and_then(fit) {
            return Some(found);
        }
        let found = self.variants.find(|variant| fit(variant));
        self.release_cold_variant();
        found.or_else(|| self.steps.clone().map(Resolved::Steps))
    }

    /// To be called whenever a variant has become the most recently used, which moves the others down by one.
    fn release_cold_variant(&self) {
        if let Some(cold) = self.variants.iter().nth(WARM_VARIANTS) {
            cold.program.release_temporaries();
        }
    }
}

impl SubgraphPrograms {
    pub(crate) fn new(device: &DeviceHandle, fuse: bool) -> Self {
        Self { device: device.clone(), fuse, entries: Mutex::default() }
    }

    fn entry(&self, subgraph: &Arc<dyn Subgraph>) -> Arc<Entry> {
        let new = || Arc::new(Entry { subgraph: subgraph.clone(), state: Mutex::default() });
        lock(&self.entries).entry(Arc::as_ptr(subgraph).addr()).or_insert_with(new).clone()
    }

    /// Compiles a subgraph for its declared types, if those suffice. Returns the steps that stand for it, if some do.
    pub(crate) async fn declare(
        &self,
        subgraph: &Arc<dyn Subgraph>,
        specs: Vec<InputSpec>,
    ) -> Result<Option<Arc<[HostStep]>>> {
        let entry = self.entry(subgraph);
        match subgraph.build(&specs)? {
            Built::Graph(graph) => {
                let program = self.compile(graph).await?;
                lock(&entry.state).declared = Some(Variant { specs, program });
            }
            Built::Steps(steps) => lock(&entry.state).steps = Some(steps.into()),
            Built::NeedsShapes | Built::NeedsValues(_) => {}
        }
        Ok(lock(&entry.state).steps.clone())
    }

    /// No lock is held while compiling, so other threads keep running what is cached. `explain` gets the errors of builds.
    pub(crate) async fn resolve(
        &self,
        subgraph: &Arc<dyn Subgraph>,
        inputs: &[Data],
        explain: impl Fn(Error) -> Error,
    ) -> Result<Resolved> {
        let entry = self.entry(subgraph);
        loop {
            let (mut given, structural): (Vec<Given>, _) =
                (inputs.iter().map(|data| (data, None)).collect(), lock(&entry.state).structural.clone());
            for &input in &structural {
                given[input].1 = Some(inputs[input].read().await?);
            }
            if let Some(found) = lock(&entry.state).find(&given) {
                return Ok(found);
            }
            let exact = exactly(&given);
            let latest = lock(&entry.state).variants.iter().next().cloned();
            if let Some(latest) = latest
                && let Some((specs, graph, sizes)) = entry.generalise(&latest, &exact, &given)
            {
                let resolved = self.keep(&entry, specs, graph, sizes).await?;
                // Only now, so that its weights stayed in the store for its successor.
                lock(&entry.state).variants.remove(&latest);
                return Ok(resolved);
            }
            match subgraph.build(&exact).map_err(&explain)? {
                Built::Graph(graph) => return self.keep(&entry, exact, graph, Sizes::new()).await,
                Built::Steps(steps) => _ = lock(&entry.state).steps.get_or_insert(steps.into()),
                Built::NeedsValues(wanted) if wanted.iter().any(|input| !structural.contains(input)) => {
                    lock(&entry.state).structural.extend(wanted)
                }
                Built::NeedsValues(_) | Built::NeedsShapes => {
                    return Err(Error::unsupported("its shapes cannot be worked out even from the inputs"));
                }
            }
        }
    }

    async fn compile(&self, graph: Graph) -> Result<Arc<Program>> {
        // First, so that the host can work out the findings too.
        let (graph, index_checks) = IndexChecks::take_from(graph)?;
        let host_values = if self.device.is_cpu() { None } else { Some(Box::new(HostValues::of(&graph)?)) };
        let mut program = Program::compile_in_steps(graph, &self.device, self.fuse).await?;
        program.host_values = host_values;
        program.index_checks = index_checks;
        Ok(program.into())
    }

    async fn keep(&self, entry: &Entry, specs: Vec<InputSpec>, graph: Graph, sizes: Sizes) -> Result<Resolved> {
        let program = self.compile(graph).await?;
        let state = &mut *lock(&entry.state);
        state.variants.insert(Arc::new(Variant { specs, program: program.clone() }));
        state.release_cold_variant();
        Ok(Resolved::Program(program, sizes))
    }
}

impl Entry {
    /// A graph for both `given` and the inputs of the `latest` variant.
    fn generalise(
        &self,
        latest: &Variant,
        exact: &[InputSpec],
        given: &[Given],
    ) -> Option<(Vec<InputSpec>, Graph, Sizes)> {
        let specs = generalised(&latest.specs, exact)?;
        let description = format!("{specs:?}");
        (lock(&self.state).refused != description).then_some(())?;
        let sizes = bind(&specs, given)?;
        match self.subgraph.build(&specs) {
            Ok(Built::Graph(graph)) if graph.guards().iter().all(|guard| guard.holds(&sizes)) => {
                Some((specs, graph, sizes))
            }
            _ => {
                lock(&self.state).refused = description;
                None
            }
        }
    }
}
