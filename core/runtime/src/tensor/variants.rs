//! The programs of expressions. The first of a structure has its sizes and numbers as constants. In a later one, a size
//! that has changed is a symbol and a number that has changed is an input, so that further changes compile nothing.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use tensorweft_compiler::Data;
use tensorweft_compiler::steps::at_once;
use tensorweft_graph::{Array, Dim, Graph, Guard, Result, Scalar, Sizes, TensorType, Value};

use super::expression::{Expression, Instruction, Structure};
use crate::{DeviceHandle, Program, lock};

/// Of one structure.
const MAX_VARIANTS: usize = 16;
/// An axis of 0 or 1 changes what ops mean.
const LEAST_SYMBOL: i64 = 2;
/// From here on, the CPU compiles in less time than a fusion saves.
const HEAVY_WORK: u64 = 1 << 22;

pub(crate) struct ExpressionCache(Mutex<LruCache<Structure, Vec<Arc<Variant>>>>);

struct Variant {
    sizes: Vec<Dim>,
    /// `None` for an input.
    numbers: Vec<Option<u64>>,
    /// Whether some symbols stand for what follows from others. The compiler cannot see that, and may fuse less.
    has_dependent_symbols: bool,
    program: Program,
}

impl ExpressionCache {
    pub(crate) fn new(capacity: NonZeroUsize) -> Self {
        Self(LruCache::sparse(capacity).into())
    }
}

impl Expression {
    pub(super) async fn run(&mut self, device: &DeviceHandle) -> Result<Vec<Data>> {
        let (variant, sizes) = self.variant(device)?;
        let mut inputs = std::mem::take(&mut self.inputs);
        for (&(dtype, bits), _) in self.numbers.iter().zip(&variant.numbers).filter(|(_, fixed)| fixed.is_none()) {
            inputs.push(Data::Host(Array::scalar(dtype, Scalar::from_bits(dtype, bits))));
        }
        variant.program.run_at(&sizes, inputs).await
    }

    /// The lock is not held while compiling, so other threads keep running what is cached.
    fn variant(&self, device: &DeviceHandle) -> Result<(Arc<Variant>, Sizes)> {
        let fit = |variant: &Arc<Variant>| Some((variant.clone(), self.sizes_in(variant, device)?));
        let mut cache = lock(&device.expressions.0);
        let known = cache.get(&self.structure).map_or(&[][..], Vec::as_slice);
        if let Some(found) = known.iter().find_map(fit) {
            return Ok(found);
        }
        let earlier = known.to_vec();
        drop(cache);

        let exact_sizes: Vec<Dim> = self.sizes.iter().map(|&size| size.into()).collect();
        let fixed_if_same = |(fixed, &(_, bits)): (&Option<u64>, _)| fixed.filter(|&fixed| fixed == bits);
        let numbers: Vec<Option<u64>> = match earlier.last() {
            Some(latest) => latest.numbers.iter().zip(&self.numbers).map(fixed_if_same).collect(),
            None => self.numbers.iter().map(|&(_, bits)| Some(bits)).collect(),
        };
        let is_rigid = self.applications.iter().any(|application| application.fragment.is_rigid);
        let general = earlier.iter().rev().filter(|_| !is_rigid).find_map(|variant| self.with_symbols(&variant.sizes));
        // An error that is not due to the symbols comes again.
        let general = general.and_then(|sizes| self.compile(sizes, numbers.clone(), device).ok().flatten());
        let found = match general.as_ref().and_then(fit) {
            Some(found) => found,
            None => (self.compile(exact_sizes, numbers, device)?.expect("it has no symbols"), Sizes::new()),
        };
        let mut cache = lock(&device.expressions.0);
        let variants = cache.get_or_insert_mut(self.structure.clone(), Vec::new);
        if variants.len() == MAX_VARIANTS {
            variants.remove(0);
        }
        variants.push(found.0.clone());
        Ok(found)
    }

    fn must_fuse_fully(&self, device: &DeviceHandle) -> bool {
        device.is_cpu() && self.applications.iter().any(|application| application.fragment.work >= HEAVY_WORK)
    }

    /// The size of each symbol, if the variant serves this expression.
    fn sizes_in(&self, variant: &Variant, device: &DeviceHandle) -> Option<Sizes> {
        let mut bound = Sizes::new();
        let mut unify = |(dim, &size): (&Dim, &i64)| match dim.as_symbol() {
            Some(name) => size >= LEAST_SYMBOL && *bound.entry(name.clone()).or_insert(size) == size,
            None => *dim == size,
        };
        let fits = variant
            .numbers
            .iter()
            .zip(&self.numbers)
            .all(|(fixed, (_, bits))| fixed.is_none_or(|fixed| fixed == *bits))
            && variant.sizes.iter().zip(&self.sizes).all(&mut unify)
            && !(variant.has_dependent_symbols && self.must_fuse_fully(device));
        (fits && variant.program.accepts(&bound)).then_some(bound)
    }

    /// Its sizes, with a symbol for each that was another in `earlier`. Those that changed alike share one.
    fn with_symbols(&self, earlier: &[Dim]) -> Option<Vec<Dim>> {
        let mut changes: Vec<(&Dim, i64)> = Vec::new();
        let mut sizes = Vec::new();
        for (before, &now) in earlier.iter().zip(&self.sizes) {
            if *before == now {
                sizes.push(before.clone());
                continue;
            }
            if now.min(before.known().unwrap_or(now)) < LEAST_SYMBOL {
                return None;
            }
            let number = changes.iter().position(|&change| change == (before, now)).unwrap_or(changes.len());
            if number == changes.len() {
                changes.push((before, now));
            }
            sizes.push(Dim::symbol(&format!("n{number}")));
        }
        Some(sizes)
    }

    /// `None` if these symbols would cost too much.
    fn compile(
        &self,
        sizes: Vec<Dim>,
        numbers: Vec<Option<u64>>,
        device: &DeviceHandle,
    ) -> Result<Option<Arc<Variant>>> {
        let graph = self.graph(&sizes, &numbers)?;
        let has_dependent_symbols = graph.guards().iter().any(|guard| matches!(guard, Guard::Zero(_)));
        if has_dependent_symbols && self.must_fuse_fully(device) {
            return Ok(None);
        }
        let program = at_once(Program::compile_in_steps(graph, device, true))?;
        Ok(Some(Arc::new(Variant { sizes, numbers, has_dependent_symbols, program })))
    }

    fn graph(&self, sizes: &[Dim], numbers: &[Option<u64>]) -> Result<Graph> {
        let mut graph = Graph::new();
        let mut inputs = Vec::new();
        let mut applications = self.applications.iter();
        let mut rest = sizes;
        // The tensors are the first inputs, and the numbers follow.
        let mut sizes_by_application = Vec::new();
        for instruction in &self.structure.instructions {
            let mut next = |count: usize| rest.split_off(..count).expect("each instruction has its sizes");
            match instruction {
                Instruction::Input { dtype, rank } => {
                    inputs.push(graph.input(TensorType::new(*dtype, next(*rank).to_vec())))
                }
                Instruction::Number(_) => {}
                Instruction::Apply { .. } => {
                    let fragment = &applications.next().expect("each has its op").fragment;
                    sizes_by_application.push((fragment, next(fragment.digest().sizes.len())));
                }
            }
        }
        let mut inputs = inputs.into_iter();
        let mut numbers = numbers.iter();
        let mut fragments = sizes_by_application.into_iter();
        let mut values: Vec<Value> = Vec::new();
        for instruction in &self.structure.instructions {
            match instruction {
                Instruction::Input { .. } => values.extend(inputs.next()),
                Instruction::Number(dtype) => values.push(match numbers.next() {
                    Some(&Some(bits)) => graph.scalar(*dtype, Scalar::from_bits(*dtype, bits)),
                    _ => graph.input(TensorType::new(*dtype, Vec::new())),
                }),
                Instruction::Apply { operands, .. } => {
                    let (fragment, sizes) = fragments.next().expect("each has its op");
                    let operands: Vec<Value> = operands.iter().map(|&operand| values[operand]).collect();
                    values.extend(fragment.inline_with(&mut graph, &operands, &mut sizes.iter().cloned())?);
                }
            }
        }
        graph.outputs = self.structure.outputs.iter().map(|&output| values[output]).collect();
        Ok(graph)
    }
}
