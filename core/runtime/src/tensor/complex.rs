//! Complex tensors. A graph has only real numbers, so each op is composed from its operands' parts.

use tensorweft_graph::formula::{self, Formula};
use tensorweft_graph::{Array, DType, Error, Graph, MapOp, Misuse, Result, Value};
use tensorweft_ops::Complex;
use tensorweft_ops::math::Math;

use super::record::OpKey;
use super::{Inner, Shape, State, Tensor, failed, ty};
use tensorweft_compiler::Data;

/// The complex dtype that holds `dtype`, which is a float or complex.
pub(super) fn complex_for(dtype: DType) -> DType {
    if dtype.real() == DType::F64 { DType::C128 } else { DType::C64 }
}

/// Results of a graph, made complex where their counterparts in `like` are.
pub(super) fn stored_for_each(results: Vec<Tensor>, like: &[Tensor]) -> Vec<Tensor> {
    results
        .into_iter()
        .zip(like)
        .map(|(result, like)| if like.is_complex() { result.view_as_complex() } else { result })
        .collect()
}

/// For an `op` that is linear in each operand, as a product is: it is applied to each choice of their parts.
pub(super) fn multilinear(operands: &[&Tensor], op: &dyn Fn(&[&Tensor]) -> Tensor) -> Tensor {
    let Some(position) = operands.iter().position(|operand| operand.is_complex()) else { return op(operands) };
    let [of_real, of_imaginary] = [operands[position].real(), operands[position].imag()].map(|part| {
        let mut operands = operands.to_vec();
        operands[position] = &part;
        multilinear(&operands, op)
    });
    match of_real.is_complex() {
        true => Tensor::complex(&(of_real.real() - of_imaginary.imag()), &(of_real.imag() + of_imaginary.real())),
        false => Tensor::complex(&of_real, &of_imaginary),
    }
}

/// For an `op` that only moves or adds up the elements of its operands: it is applied to each part in turn.
pub(super) fn by_parts(operands: &[&Tensor], op: &dyn Fn(&[&Tensor]) -> Tensor) -> Tensor {
    if !operands.iter().any(|operand| operand.is_complex()) {
        return op(operands);
    }
    let [real, imaginary] = [Tensor::real, Tensor::imag].map(|part| {
        let parts: Vec<Tensor> = operands.iter().map(|operand| part(operand)).collect();
        op(&Vec::from_iter(&parts))
    });
    Tensor::complex(&real, &imaginary)
}

impl Inner {
    fn become_complex(&mut self) {
        self.dtype = complex_for(self.dtype);
        match &mut self.shape {
            Shape::Known(shape) => _ = shape.pop(),
            Shape::Symbolic { dims, example } => {
                dims.pop();
                example.iter_mut().for_each(|example| _ = example.pop());
            }
        }
    }
}

impl Tensor {
    /// Complex numbers from their parts, which are both f32 or both f64, and broadcast.
    pub fn complex(real: &Tensor, imaginary: &Tensor) -> Tensor {
        Self::attempt(|| {
            super::record::refuse_complex(&[real, imaginary])?;
            let pairs = Self::record_as(("complex", &[]), &[real, imaginary], &|graph, x| {
                Complex::new(x[0], x[1]).build(graph)
            });
            pairs.check_pairs()?;
            Ok(pairs.changed(Inner::become_complex))
        })
    }

    /// The real parts. A real tensor is its own.
    pub fn real(&self) -> Tensor {
        if self.is_complex() { self.part(0) } else { self.clone() }
    }

    /// The imaginary parts, which for a real tensor are zeros.
    pub fn imag(&self) -> Tensor {
        if self.is_complex() { self.part(1) } else { self.full_like(0) }
    }

    fn part(&self, which: i64) -> Tensor {
        Self::record_as(("part", &[which]), &[self], &|graph, x| {
            graph.entry(x[0], graph.rank(x[0]) - 1, which as usize)
        })
    }

    /// The complex conjugate. A real tensor is its own.
    pub fn conj(&self) -> Tensor {
        if self.is_complex() { Self::complex(&self.real(), &-self.imag()) } else { self.clone() }
    }

    /// The angle from the positive real axis, from -π to π.
    pub fn angle(&self) -> Tensor {
        self.imag().atan2(self.real())
    }

    /// A complex tensor as real numbers, with a last axis for its two parts. This is how to read one.
    pub fn view_as_real(&self) -> Tensor {
        Self::attempt(|| {
            let inner = self.inner()?;
            if !self.is_complex() {
                return Err(Error::misused(
                    Misuse::DType,
                    format!("view_as_real of {}: it is not complex", inner.ty()),
                ));
            }
            Ok(self.stored())
        })
    }

    /// The inverse of [`Tensor::view_as_real`].
    pub fn view_as_complex(&self) -> Tensor {
        self.check_pairs().map_or_else(failed, |()| self.stored().changed(Inner::become_complex))
    }

    /// A new tensor with what a graph sees of this one.
    fn stored(&self) -> Tensor {
        let ready = |inner: &Inner| match &*inner.state() {
            State::Ready(data) => Some::<Data>(data.clone()),
            _ => None,
        };
        match self.inner().ok().and_then(|inner| Some((inner, ready(inner)?))) {
            Some((inner, data)) => Self::with_state(
                data.dtype(),
                Shape::Known(data.shape().to_vec()),
                inner.device.clone(),
                State::Ready(data),
            )
            .changed(|view| view.is_lent = inner.is_lent),
            None => Self::record_as(("identity", &[]), &[self], &|_, x| Ok(x[0])),
        }
    }

    fn check_pairs(&self) -> Result<()> {
        let ty = ty(self)?;
        if matches!(ty.dtype, DType::F32 | DType::F64) && ty.shape.last().is_some_and(|size| *size == 2) {
            return Ok(());
        }
        Err(Error::misused(Misuse::DType, format!("complex numbers are pairs of f32 or f64, and these are {ty}")))
    }

    pub(crate) fn is_complex(&self) -> bool {
        self.0.as_ref().is_ok_and(|inner| inner.dtype.is_complex())
    }

    /// The one result of a graph, which has just been recorded, made complex if `like` is.
    pub(super) fn stored_for(self, like: &Tensor) -> Tensor {
        if like.is_complex() { self.changed(Inner::become_complex) } else { self }
    }

    /// [`Tensor::apply`] for an op that only moves or adds up elements.
    pub(super) fn apply_linear(&self, build: &dyn Fn(&mut Graph, Value) -> Result<Value>) -> Tensor {
        by_parts(&[self], &|parts| parts[0].apply(build))
    }

    /// [`Tensor::along`] for such an op.
    pub(super) fn along_linear(
        &self,
        axis: isize,
        build: &dyn Fn(&mut Graph, Value, usize) -> Result<Value>,
    ) -> Tensor {
        Self::attempt(|| self.axis(axis).map(|axis| self.apply_linear(&|graph, x| build(graph, x, axis))))
    }

    /// An elementwise `function` of complex operands of one dtype.
    pub(super) fn complex_function(
        key: OpKey,
        operands: &[&Tensor],
        function: &dyn Fn(&Math, &[Complex]) -> Complex,
    ) -> Tensor {
        Self::of_parts(key, operands, &|graph, math, z| function(math, z).build(graph)).changed(Inner::become_complex)
    }

    /// The same, where the result is real or a bool.
    pub(super) fn real_function(
        key: OpKey,
        operands: &[&Tensor],
        function: &dyn Fn(&Math, &[Complex]) -> Formula,
    ) -> Tensor {
        Self::of_parts(key, operands, &|graph, math, z| function(math, z).build(graph))
    }

    fn of_parts(key: OpKey, operands: &[&Tensor], build: &OfParts) -> Tensor {
        Self::attempt(|| {
            let types = operands.iter().map(|operand| ty(operand)).collect::<Result<Vec<_>>>()?;
            if types.iter().any(|ty| ty.dtype != types[0].dtype) {
                let message =
                    format!("{} of {} and {}: the dtypes differ; cast one to the other", key.0, types[0], types[1]);
                return Err(Error::misused(Misuse::DType, message));
            }
            Ok(Self::record_as(key, operands, &|graph, pairs| {
                let numbers = pairs.iter().map(|&pairs| Complex::of(graph, pairs)).collect::<Result<Vec<_>>>()?;
                let math = Math::new(graph, graph.dtype(pairs[0]));
                build(graph, &math, &numbers)
            }))
        })
    }

    /// A primitive of which some operand is complex.
    pub(super) fn complex_map(op: MapOp, key: OpKey, operands: &[&Tensor]) -> Tensor {
        let function: fn(&Math, &[Complex]) -> Complex = match op {
            MapOp::Select => return by_parts(&operands[1..], &|parts| operands[0].select(parts[0], parts[1])),
            MapOp::Abs => return Self::real_function(key, operands, &|math, z| z[0].abs(math)),
            MapOp::Equal => return Self::real_function(key, operands, &|_, z| z[0].equal(&z[1])),
            MapOp::IsNan => {
                return Self::real_function(key, operands, &|_, z| z[0].either_part(|part| formula::is_nan(part)));
            }
            MapOp::Neg => |_, z| z[0].each_part(|part| -part),
            MapOp::Round => |_, z| z[0].each_part(|part| formula::round(part)),
            MapOp::Add => |_, z| z[0].plus(&z[1]),
            MapOp::Sub => |_, z| z[0].minus(&z[1]),
            MapOp::Mul => |_, z| z[0].times(&z[1]),
            MapOp::Div => |_, z| z[0].over(&z[1]),
            MapOp::Pow => |math, z| z[0].pow(math, &z[1]),
            MapOp::Sign => |math, z| z[0].sign(math),
            MapOp::Sqrt => |math, z| z[0].sqrt(math),
            MapOp::Exp => |math, z| z[0].exp(math),
            MapOp::Log => |math, z| z[0].log(math),
            MapOp::Sin => |math, z| z[0].sin(math),
            MapOp::Cos => |math, z| z[0].cos(math),
            MapOp::Tanh => |math, z| z[0].tanh(math),
            _ => return Self::record(operands, |graph, operands| graph.map(op, operands)),
        };
        Self::complex_function(key, operands, &function)
    }

    /// A cast from or to a complex dtype.
    pub(super) fn complex_cast(&self, dtype: DType) -> Tensor {
        match dtype {
            _ if dtype.is_complex() => Self::complex(&self.real().cast(dtype.real()), &self.imag().cast(dtype.real())),
            DType::Bool => Self::real_function(("is_true", &[]), &[self], &|_, z| !z[0].is_zero()),
            _ => Self::attempt(|| {
                Err(Error::misused(
                    Misuse::DType,
                    format!("a cast of {} to {dtype} would drop the imaginary parts", ty(self)?),
                )
                .with_help("take `real` or `abs` first"))
            }),
        }
    }

    /// One complex number, which is no constant of a program.
    pub(super) fn complex_number(parts: [f64; 2], dtype: DType) -> Tensor {
        let pair = Array::from_scalars(dtype.real(), &[2], parts.map(Into::into));
        pair.map_or_else(failed, |pair| super::from_array(pair).view_as_complex())
    }
}

type OfParts<'a> = dyn Fn(&mut Graph, &Math, &[Complex]) -> Result<Value> + 'a;
