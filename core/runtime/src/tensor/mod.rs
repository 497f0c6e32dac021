//! The lazy tensor: ops record graph fragments, and reading a value compiles and runs them.

mod complex;
mod composed;
mod control;
mod create;
pub mod declarations;
mod elementwise;
mod evaluate;
mod expression;
pub mod fft;
mod fragment;
mod gradient;
mod index;
mod join;
pub mod linalg;
mod movement;
mod nn;
mod operators;
mod products;
pub mod promotion;
pub mod random;
mod record;
mod recurrent;
mod reductions;
mod scalars;
mod scan;
mod scatter;
mod search;
mod size;
mod trace;
mod unreadable;
mod variants;
mod vmap;
mod window;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub use crate::calls::Summation;
pub use composed::Interpolation;
pub use control::{all_reduce, cond, try_cond, try_while_loop, while_loop};
pub(crate) use evaluate::compiled;
pub use evaluate::{compute_together, data, is_due, is_quick, stored_data, take_data};
pub use gradient::{custom_gradient, grad, try_custom_gradient, try_value_and_grad, value_and_grad};
pub use index::Index;
pub use movement::PadMode;
pub use nn::AttentionOptions;
pub use operators::Operand;
use record::Application;
pub use record::{record, record_all};
pub use recurrent::{CellActivation, RecurrentOptions};
pub use scan::{scan, try_scan};
pub use scatter::Join;
pub use search::Unique;
pub(crate) use size::dims_of;
pub use size::{Size, with_example_sizes};
use tensorweft_compiler::Data;
use tensorweft_graph::{Array, DType, Dim, Element, Error, Misuse, Result, Scalar, Sizes, TensorType, dims};
use trace::TraceId;
pub(crate) use trace::TraceKind;
pub use trace::{Trace, dependencies, labelled};
pub(crate) use unreadable::leak_in;
pub(crate) use variants::ExpressionCache;
pub use vmap::{try_vmap, vmap};
pub use window::{ConvOptions, Padding, PerAxis, PoolOptions};

use crate::{AsDevice, DeviceHandle};

/// An n-dimensional array whose dtype, shape and device are run-time values. Cloning is cheap.
///
/// Ops only record what to compute. Reading a value compiles the whole expression into fused kernels, caches them, and
/// runs them. An op checks its operands at once; if they do not fit, its result carries the error through any further
/// ops, and reading it returns that error.
///
/// A tensor is computed on the CPU unless it, or one that it is made from, was moved with [`Tensor::to`].
#[derive(Clone)]
#[must_use]
pub struct Tensor(Result<Arc<Inner>>);

struct Inner {
    dtype: DType,
    shape: Shape,
    /// `None` follows the other operands of an op.
    device: Option<DeviceHandle>,
    state: Mutex<State>,
    /// Tensors and traces are numbered as they are made.
    born: u64,
    /// The outermost [`Trace`] that it depends on. While that lives, it cannot be read.
    trace: Weak<TraceId>,
    /// Whether another library may change its memory.
    is_lent: bool,
}

#[derive(Clone)]
enum Shape {
    Known(Vec<usize>),
    /// With its numbers in the call that is being traced, if there is one.
    Symbolic {
        dims: Vec<Dim>,
        example: Option<Vec<usize>>,
    },
}

impl Shape {
    fn of(ty: &TensorType) -> Result<Self> {
        if ty.shape.iter().all(|dim| dim.known().is_some()) {
            return ty.shape_at(&Sizes::new()).map(Self::Known);
        }
        let example = ty.shape.iter().map(|dim| size::example_of(dim)?.try_into().ok()).collect();
        Ok(Self::Symbolic { dims: ty.shape.clone(), example })
    }
}

/// Graphs and devices hold a complex tensor as real numbers, with a last axis for its two parts.
#[derive(Clone)]
enum State {
    Ready(Data),
    /// One result of an op.
    Pending(Arc<Application>, usize),
    /// One element, which a program has as a constant until it changes.
    Number(Scalar),
    /// To be brought over from another device.
    Moved(Arc<Inner>),
    /// It stands for an input of a trace, and has no value.
    Placeholder(TraceKind),
}

impl Inner {
    fn state(&self) -> tensorweft_compiler::LockGuard<'_, State> {
        crate::lock(&self.state)
    }

    fn is_traced(&self) -> bool {
        self.trace.strong_count() > 0
    }

    fn ty(&self) -> TensorType {
        match &self.shape {
            Shape::Known(shape) => TensorType::new(self.dtype, dims(shape)),
            Shape::Symbolic { dims, .. } => TensorType::new(self.dtype, dims.clone()),
        }
    }

    /// The type that a graph sees.
    fn stored_ty(&self) -> TensorType {
        let TensorType { dtype, mut shape } = self.ty();
        shape.extend(dtype.is_complex().then(|| 2.into()));
        TensorType::new(dtype.real(), shape)
    }

    fn take_operands(&mut self) -> Vec<Arc<Inner>> {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        match std::mem::replace(state, State::Number(Scalar::Int(0))) {
            State::Pending(application, _) => {
                Arc::into_inner(application).map(|last| last.operands).unwrap_or_default()
            }
            State::Moved(source) => vec![source],
            _ => Vec::new(),
        }
    }
}

// A loop can record a chain of any length, which a recursive drop would overflow the stack on.
impl Drop for Inner {
    fn drop(&mut self) {
        let mut pending = self.take_operands();
        while let Some(operand) = pending.pop() {
            pending.extend(Arc::into_inner(operand).map(|mut last| last.take_operands()).unwrap_or_default());
        }
    }
}

/// A tensor over an array on the host.
pub fn from_array(array: Array) -> Tensor {
    Tensor::with_state(array.dtype(), Shape::Known(array.shape().to_vec()), None, State::Ready(Data::Host(array)))
}

/// A tensor over memory that another library may change. Its caller computes what is made of it when [`is_due`] says so.
pub fn lent(data: Data, device: Option<&DeviceHandle>) -> Tensor {
    Tensor::with_state(data.dtype(), Shape::Known(data.shape().to_vec()), device.cloned(), State::Ready(data))
        .changed(|inner| inner.is_lent = true)
}

/// A tensor with the same value, which changes to any memory that was lent no longer reach once it is computed.
pub fn detached(tensor: &Tensor) -> Tensor {
    if tensor.inner().is_ok_and(|inner| inner.is_lent) { tensor.identity() } else { tensor.clone() }
}

/// The tensor's elements on the host, computing them if need be.
pub async fn to_array(tensor: &Tensor) -> Result<Array> {
    data(tensor).await?.read().await
}

/// [`to_array`] of each, with one wait for the device where it can.
pub async fn to_arrays(tensors: &[Tensor]) -> Result<Vec<Array>> {
    let mut computed = Vec::new();
    for tensor in tensors {
        computed.push(data(tensor).await?);
    }
    let reads: Vec<_> = computed.iter().map(Data::read).collect();
    let mut arrays = Vec::new();
    for read in reads {
        arrays.push(read.await?);
    }
    Ok(arrays)
}

/// Where the tensor is, or will be computed.
pub fn device_id(tensor: &Tensor) -> String {
    tensor.0.as_ref().ok().and_then(|inner| inner.device.as_ref()).map_or("cpu".into(), DeviceHandle::id)
}

/// The device that it was moved to, if any.
pub fn device_of(tensor: &Tensor) -> Option<DeviceHandle> {
    tensor.0.as_ref().ok()?.device.clone()
}

/// Its dtype and shape, which inside a trace may have symbols.
pub fn ty(tensor: &Tensor) -> Result<TensorType> {
    Ok(tensor.inner()?.ty())
}

/// The type that a graph sees.
pub(crate) fn stored_ty(tensor: &Tensor) -> Result<TensorType> {
    Ok(tensor.inner()?.stored_ty())
}

/// Whether it belongs to a trace that is going on, and so has no value.
pub fn is_traced(tensor: &Tensor) -> bool {
    tensor.inner().is_ok_and(|inner| inner.is_traced() || matches!(inner.shape, Shape::Symbolic { .. }))
}

/// The elements of a tensor that is not complex, if they are on the host already.
pub fn on_host(tensor: &Tensor) -> Option<Array> {
    let inner = tensor.0.as_ref().ok().filter(|inner| !inner.dtype.is_complex())?;
    if let State::Ready(Data::Host(array)) = &*inner.state() { Some(array.clone()) } else { None }
}

/// A tensor that carries `error`.
pub fn failed(error: Error) -> Tensor {
    Tensor(Err(error))
}

/// A tensor over data that is on `device`.
pub fn computed(data: Data, device: &DeviceHandle) -> Tensor {
    Tensor::with_state(data.dtype(), Shape::Known(data.shape().to_vec()), Some(device.clone()), State::Ready(data))
}

impl Tensor {
    /// A tensor of `values` in row-major order.
    ///
    /// # Errors
    /// If their number is not the product of `shape`.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: &[usize]) -> Result<Self> {
        Array::from_vec(values, shape).map(from_array)
    }

    /// The size of each axis. Nothing is computed.
    ///
    /// # Errors
    /// If an op that led to this tensor was refused; or inside `jit`, if a size is a symbol. [`Tensor::sizes`] has those.
    pub fn shape(&self) -> Result<&[usize]> {
        match &self.inner()?.shape {
            Shape::Known(shape) => Ok(shape),
            Shape::Symbolic { dims, example } => {
                dims.iter().try_for_each(|dim| size::assume(dim).map(drop))?;
                example.as_deref().ok_or_else(|| Error::invalid("a tensor is used outside its trace"))
            }
        }
    }

    /// The size of each axis, which inside `jit` may be a symbol.
    ///
    /// # Errors
    /// If an op that led to this tensor was refused.
    pub fn sizes(&self) -> Result<Vec<Size>> {
        Ok(self.inner()?.ty().shape.into_iter().map(Size).collect())
    }

    /// The number of axes.
    ///
    /// # Errors
    /// If an op that led to this tensor was refused.
    pub fn rank(&self) -> Result<usize> {
        Ok(match &self.inner()?.shape {
            Shape::Known(shape) => shape.len(),
            Shape::Symbolic { dims, .. } => dims.len(),
        })
    }

    /// Resolves an axis that may count from the end.
    fn axis(&self, axis: isize) -> Result<usize> {
        let rank = self.rank()?;
        let position = if axis < 0 { rank.wrapping_add_signed(axis) } else { axis as usize };
        if position < rank {
            Ok(position)
        } else {
            Err(Error::misused(Misuse::Axis, format!("{} has no axis {axis}", ty(self)?)))
        }
    }

    /// The size of one axis, which inside `jit` may be a symbol.
    ///
    /// # Errors
    /// If an op that led to this tensor was refused, or it has no such axis.
    pub fn size(&self, axis: isize) -> Result<Size> {
        let axis = self.axis(axis)?;
        Ok(Size(self.inner()?.ty().shape.swap_remove(axis)))
    }

    /// The type of the elements. Nothing is computed.
    ///
    /// # Errors
    /// If an op that led to this tensor was refused.
    pub fn dtype(&self) -> Result<DType> {
        Ok(self.inner()?.dtype)
    }

    /// This tensor on `device`, where ops on it then run. It is uploaded once, when first needed.
    pub fn to(&self, device: &impl AsDevice) -> Self {
        let device = device.handle();
        match &self.0 {
            Ok(inner)
                if !inner.device.as_ref().is_some_and(|current| Arc::ptr_eq(&current.backend, &device.backend)) =>
            {
                if inner.is_traced() {
                    return match &inner.device {
                        None => self.identity().changed(|moved| moved.device = Some(device.clone())),
                        Some(current) => failed(
                            Error::invalid(format!(
                                "a tensor that is being traced or differentiated cannot move from {} to {}",
                                current.id(),
                                device.id()
                            ))
                            .with_help("move it before the function"),
                        ),
                    };
                }
                Self::with_state(inner.dtype, inner.shape.clone(), Some(device.clone()), State::Moved(inner.clone()))
                    .changed(|moved| moved.is_lent = inner.is_lent)
            }
            _ => self.clone(),
        }
    }

    /// Computes the tensor and keeps its value on its device, so that later expressions start from it.
    ///
    /// # Errors
    /// If an op that led to this tensor was refused, or the device fails.
    #[cfg(not(target_family = "wasm"))]
    #[track_caller]
    pub fn eval(&self) -> Result<Self> {
        unreadable::check_at_caller(self)?;
        pollster::block_on(self.eval_async())
    }

    /// [`Tensor::eval`] without blocking.
    ///
    /// # Errors
    /// As for [`Tensor::eval`].
    pub async fn eval_async(&self) -> Result<Self> {
        compute_together(&[self]).await.map(|()| self.clone())
    }

    /// [`Tensor::eval`] for several tensors in one run, so that what they share, as gradients do, is computed once.
    ///
    /// # Errors
    /// As for [`Tensor::eval`].
    #[cfg(not(target_family = "wasm"))]
    #[track_caller]
    pub fn eval_all<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        let tensors: Vec<&Tensor> = tensors.into_iter().collect();
        for tensor in &tensors {
            unreadable::check_at_caller(tensor)?;
        }
        pollster::block_on(Self::eval_all_async(tensors))
    }

    /// [`Tensor::eval_all`] without blocking.
    ///
    /// # Errors
    /// As for [`Tensor::eval`].
    pub async fn eval_all_async<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        compute_together(&tensors.into_iter().collect::<Vec<_>>()).await
    }

    /// Computes the tensor and copies its elements to the host, in row-major order.
    ///
    /// # Errors
    /// As for [`Tensor::eval`], or if `T` is not the tensor's dtype.
    #[cfg(not(target_family = "wasm"))]
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        unreadable::check_at_caller(self)?;
        pollster::block_on(self.to_vec_async())
    }

    /// [`Tensor::to_vec`] without blocking.
    ///
    /// # Errors
    /// As for [`Tensor::to_vec`].
    pub async fn to_vec_async<T: Element>(&self) -> Result<Vec<T>> {
        to_array(self).await?.to_vec()
    }

    fn inner(&self) -> Result<&Arc<Inner>> {
        self.0.as_ref().map_err(Error::clone)
    }

    fn with_state(dtype: DType, shape: Shape, device: Option<DeviceHandle>, state: State) -> Self {
        Self::traced(dtype, shape, device, state, Weak::new())
    }

    fn traced(dtype: DType, shape: Shape, device: Option<DeviceHandle>, state: State, trace: Weak<TraceId>) -> Self {
        Self(Ok(Arc::new(Inner {
            dtype,
            shape,
            device,
            state: Mutex::new(state),
            born: trace::next_number(),
            trace,
            is_lent: false,
        })))
    }

    /// Changes a tensor that has just been made.
    fn changed(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        if let Ok(inner) = &mut self.0 {
            change(Arc::get_mut(inner).expect("nothing else holds it yet"));
        }
        self
    }
}

fn common_device(operands: &[Arc<Inner>]) -> Result<Option<DeviceHandle>> {
    let mut devices = operands.iter().filter_map(|operand| operand.device.as_ref());
    let Some(first) = devices.next() else { return Ok(None) };
    let together =
        |other: &DeviceHandle| Arc::ptr_eq(&first.backend, &other.backend) || (first.is_cpu() && other.is_cpu());
    match devices.find(|other| !together(other)) {
        None => Ok(Some(first.clone())),
        Some(other) => {
            let place = if other.id() == first.id() { "a second opening of it".into() } else { other.id() };
            Err(Error::invalid(format!("one operand is on {} and another on {place}", first.id()))
                .with_help("move them to the same `Device` with `to`"))
        }
    }
}

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(inner) => write!(f, "Tensor({} on {})", inner.ty(), device_id(self)),
            Err(error) => write!(f, "Tensor(error: {})", error.message()),
        }
    }
}
