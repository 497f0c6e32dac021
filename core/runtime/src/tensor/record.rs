//! Records an op: builds its fragment, and makes the tensors that wait for it.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use lru::LruCache;
use tensorweft_graph::{DType, Error, Graph, Identity, Misuse, Result, Value};

use super::fragment::Fragment;
use super::{Inner, Shape, State, Tensor, common_device, failed, trace};

/// The most ops in a row that are compiled together. A longer chain is computed in pieces, which a loop makes alike.
pub(super) const MAX_DEPTH: u32 = 256;
const REMEMBERED_FRAGMENTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// An op with its operands. Its results share it.
pub(super) struct Application {
    pub fragment: Arc<Fragment>,
    pub operands: Vec<Arc<Inner>>,
    /// The longest chain of ops that are still to be computed, and their work, when it was recorded.
    pub depth: u32,
    pub work: u64,
    /// Whether it is made from a placeholder.
    pub is_abstract: bool,
    /// Whether a run has gone through it without keeping its results.
    pub was_computed: AtomicBool,
    /// If there are several.
    pub results: OnceLock<Vec<Weak<Inner>>>,
}

impl Application {
    fn new(fragment: Arc<Fragment>, operands: Vec<Arc<Inner>>, is_traced: bool) -> Self {
        let mut depth = 0;
        let mut work = fragment.work;
        let mut is_abstract = false;
        for operand in &operands {
            match &*operand.state() {
                State::Pending(earlier, _) => {
                    depth = depth.max(if earlier.was_computed.load(Ordering::Relaxed) { 0 } else { earlier.depth });
                    work = work.saturating_add(earlier.work);
                    is_abstract |= earlier.is_abstract;
                }
                State::Placeholder(_) => is_abstract = true,
                _ if operand.is_lent => depth = depth.max(MAX_DEPTH),
                State::Moved(_) => work = u64::MAX,
                State::Ready(_) | State::Number(_) => {}
            }
        }
        // A value and its gradients are best computed together, so a trace is never cut.
        depth = depth.saturating_add(u32::from(!is_traced));
        if fragment.has_call {
            depth = depth.max(MAX_DEPTH);
        }
        Self { fragment, operands, depth, work, is_abstract, was_computed: false.into(), results: OnceLock::new() }
    }
}

/// The tensor that `build` makes of `operands`.
pub fn record(operands: &[&Tensor], build: impl FnOnce(&mut Graph, &[Value]) -> Result<Value>) -> Tensor {
    Tensor::record(operands, build)
}

/// The tensors that `build` makes of `operands`, which share one graph.
pub fn record_all(
    operands: &[&Tensor],
    build: impl FnOnce(&mut Graph, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Tensor>> {
    refuse_complex(operands)?;
    record_stored(operands, build)
}

/// [`record_all`], where a complex operand has a last axis for its parts.
pub(super) fn record_stored(
    operands: &[&Tensor],
    build: impl FnOnce(&mut Graph, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Tensor>> {
    let mut build = Some(build);
    let operands = inners(operands)?;
    let fragment = built(&operands, &mut |graph, inputs| build.take().expect("it is called once")(graph, inputs))?;
    applied(fragment, operands)
}

type Build<'a> = &'a mut dyn FnMut(&mut Graph, &[Value]) -> Result<Vec<Value>>;

pub(super) fn inners(operands: &[&Tensor]) -> Result<Vec<Arc<Inner>>> {
    operands.iter().map(|operand| operand.inner().cloned()).collect()
}

pub(super) fn refuse_complex(operands: &[&Tensor]) -> Result<()> {
    let complex = operands.iter().filter_map(|operand| operand.0.as_ref().ok()).find(|inner| inner.dtype.is_complex());
    complex.map_or(Ok(()), |inner| {
        Err(Error::misused(Misuse::DType, format!("this takes real numbers, and is given {}", inner.ty()))
            .with_help("take `real`, `imag`, `abs` or `view_as_real` first"))
    })
}

fn built(operands: &[Arc<Inner>], build: Build) -> Result<Arc<Fragment>> {
    let mut graph = Graph::new();
    graph.set_label(trace::label());
    let inputs: Vec<Value> = operands.iter().map(|operand| graph.input(operand.stored_ty())).collect();
    graph.outputs = build(&mut graph, &inputs)?;
    Fragment::new(graph).map(Arc::new)
}

/// One tensor for each output of `graph`, which takes `operands`.
pub(super) fn outputs_of(graph: Graph, operands: Vec<Arc<Inner>>) -> Result<Vec<Tensor>> {
    applied(Arc::new(Fragment::new(graph)?), operands)
}

fn applied(fragment: Arc<Fragment>, operands: Vec<Arc<Inner>>) -> Result<Vec<Tensor>> {
    let device = common_device(&operands)?;
    let trace = trace::outermost(&operands);
    let application = Arc::new(Application::new(fragment, operands, trace.strong_count() > 0));
    let tensor = |(position, (dtype, shape)): (usize, &(DType, Shape))| {
        Tensor::traced(
            *dtype,
            shape.clone(),
            device.clone(),
            State::Pending(application.clone(), position),
            trace.clone(),
        )
    };
    let results: Vec<Tensor> = application.fragment.results.iter().enumerate().map(tensor).collect();
    if results.len() > 1 {
        _ = application
            .results
            .set(results.iter().filter_map(|result| result.0.as_ref().ok()).map(Arc::downgrade).collect());
    }
    Ok(results)
}

/// Operands whose shapes have no symbols, by their types.
struct KnownTypes<'a>(&'a [Arc<Inner>]);

impl Hash for KnownTypes<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for operand in self.0 {
            if let Shape::Known(shape) = &operand.shape {
                (operand.dtype as u8, shape).hash(state);
            }
        }
    }
}

/// An op's name, and all its settings.
pub(super) type OpKey<'a> = (&'static str, &'a [i64]);

fn remembered(key: OpKey, operands: Vec<Arc<Inner>>, build: Build) -> Result<Vec<Tensor>> {
    thread_local!(static FRAGMENTS: RefCell<LruCache<Identity, Arc<Fragment>>> = LruCache::sparse(REMEMBERED_FRAGMENTS).into());
    if !trace::label().is_empty() || operands.iter().any(|operand| !matches!(operand.shape, Shape::Known(_))) {
        return applied(built(&operands, build)?, operands);
    }
    let identity = Identity::of(&(key, KnownTypes(&operands)));
    let fragment = match FRAGMENTS.with_borrow_mut(|fragments| fragments.get(&identity).cloned()) {
        Some(fragment) => fragment,
        None => built(&operands, build)
            .inspect(|new| _ = FRAGMENTS.with_borrow_mut(|all| all.put(identity, new.clone())))?,
    };
    applied(fragment, operands)
}

fn only(results: Result<Vec<Tensor>>) -> Tensor {
    results.map_or_else(failed, |mut results| results.swap_remove(0))
}

impl Tensor {
    /// The tensor that `build` makes of `operands`, none of which may be complex.
    pub(super) fn record(operands: &[&Tensor], build: impl FnOnce(&mut Graph, &[Value]) -> Result<Value>) -> Self {
        only(record_all(operands, |graph, inputs| Ok(vec![build(graph, inputs)?])))
    }

    /// For an op that `key` describes in full. Its graph is built once for operands of the same types. A complex one
    /// has a last axis for its parts.
    pub(super) fn record_as(
        key: OpKey,
        operands: &[&Tensor],
        build: &dyn Fn(&mut Graph, &[Value]) -> Result<Value>,
    ) -> Self {
        only(
            inners(operands)
                .and_then(|operands| remembered(key, operands, &mut |graph, inputs| Ok(vec![build(graph, inputs)?]))),
        )
    }

    /// The tensor that `compose` makes from others, or one that carries its error.
    pub(super) fn attempt(compose: impl FnOnce() -> Result<Tensor>) -> Self {
        compose().unwrap_or_else(failed)
    }

    /// Another tensor with the same value.
    pub(super) fn identity(&self) -> Self {
        Self::record_as(("identity", &[]), &[self], &|_, x| Ok(x[0])).stored_for(self)
    }

    pub(super) fn apply(&self, build: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Self {
        Self::record(&[self], |graph, operands| build(graph, operands[0]))
    }

    pub(super) fn along(&self, axis: isize, build: impl FnOnce(&mut Graph, Value, usize) -> Result<Value>) -> Self {
        Self::attempt(|| self.axis(axis).map(|axis| self.apply(|graph, x| build(graph, x, axis))))
    }
}
