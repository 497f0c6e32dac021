//! Each op of the Python and TypeScript packages, declared once.
//!
//! A declaration gives [`apply`] an arm, and gives both packages a method with its types, defaults and doc comment:
//! `WEFT_UPDATE_DOCS=1 cargo test --workspace --test bindings` writes those.

mod parameters;

pub use parameters::{Argument, Kind};
use parameters::{Arguments, Axes, Branch, Indices, Order, Parameter};
use tensorweft_graph::{Dim, Error, MapOp, Result};

use super::{ConvOptions, Operand, PoolOptions, Size, Tensor, promotion};

pub struct Declaration {
    pub name: &'static str,
    pub doc: &'static str,
    /// Those after the tensor whose method it is.
    pub parameters: &'static [ParameterDeclaration],
    /// Keywords in Python, and in TypeScript the fields of an interface of this name.
    pub options: Option<(&'static str, &'static [ParameterDeclaration])>,
    pub result: ResultType,
    /// The remedy for an argument that other libraries' op of this name takes.
    pub surplus_help: Option<&'static str>,
}

pub struct ParameterDeclaration {
    pub name: &'static str,
    pub doc: &'static str,
    pub kind: Kind,
    pub is_optional: bool,
    pub default: Option<f64>,
}

/// The dtype of a result, beside that of the tensor whose method it is. Most have a TypeScript type of that name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResultType {
    Same,
    Bool,
    I64,
    Promoted,
    Quotient,
    Widened,
    Floating,
    /// That of its [`Kind::Branch`].
    Chosen,
}

macro_rules! optional {
    () => {
        None
    };
    ($value:expr) => {
        Some($value)
    };
}

macro_rules! parameter {
    ($name:ident: $ty:ty $(= $default:literal)? $(, $doc:literal)*) => {
        ParameterDeclaration {
            name: stringify!($name),
            doc: concat!($($doc),*),
            kind: <$ty as Parameter>::KIND,
            is_optional: <$ty as Parameter>::IS_OPTIONAL,
            default: optional!($($default as f64)?),
        }
    };
}

macro_rules! declare {
    ($(
        $(#[doc = $doc:literal])+
        $name:ident(
            $this:ident: $this_ty:ty $(, $parameter:ident: $ty:ty $(= $default:literal)?)*
            $(; $options:ident { $($(#[doc = $option_doc:literal])+ $option:ident: $option_ty:ty $(= $option_default:literal)?,)+ })?
        ) -> $result:ident $(or $surplus_help:ident)? $body:block
    )*) => {
        pub const DECLARATIONS: &[Declaration] = &[$(Declaration {
            name: stringify!($name),
            doc: concat!($($doc),+),
            parameters: &[$(parameter!($parameter: $ty $(= $default)?)),*],
            options: optional!($(
                (stringify!($options), &[$(parameter!($option: $option_ty $(= $option_default)? $(, $option_doc)+)),+])
            )?),
            result: ResultType::$result,
            surplus_help: optional!($($surplus_help)?),
        }),*];

        /// Records an op. The arguments are the tensor, the parameters and the options, in their order.
        pub fn apply(name: &str, arguments: Vec<Argument>) -> Result<Tensor> {
            let mut arguments = Arguments::new(arguments);
            Ok(match name {
                $(stringify!($name) => {
                    let $this: $this_ty = arguments.next("the tensor")?;
                    $(let $parameter: $ty = arguments.next(stringify!($parameter))?;)*
                    $($(let $option: $option_ty = arguments.next(stringify!($option))?;)+)?
                    $body
                })*
                _ => return Err(Error::invalid(format!("there is no op {name}"))),
            })
        }
    };
}

const KEEP_AXIS: &str = "the axes are removed; unsqueeze puts one back";
const USE_PERMUTE: &str = "it swaps the last two axes; use permute for others";

declare! {
    /// The negative.
    neg(x: Tensor) -> Same { -x }
    /// The absolute value.
    abs(x: Tensor) -> Same { x.abs() }
    /// The next whole number down.
    floor(x: Tensor) -> Same { x.floor() }
    /// The next whole number up.
    ceil(x: Tensor) -> Same { x.ceil() }
    /// The nearest whole number; halves go to the even one.
    round(x: Tensor) -> Same { x.round() }
    /// The square root.
    sqrt(x: Tensor) -> Same { x.sqrt() }
    /// e to the power of each element.
    exp(x: Tensor) -> Same { x.exp() }
    /// The natural logarithm.
    log(x: Tensor) -> Same { x.log() }
    /// The sine.
    sin(x: Tensor) -> Same { x.sin() }
    /// The cosine.
    cos(x: Tensor) -> Same { x.cos() }
    /// The hyperbolic tangent.
    tanh(x: Tensor) -> Same { x.tanh() }
    /// The error function.
    erf(x: Tensor) -> Same { x.erf() }
    /// `1 / (1 + exp(-x))`.
    sigmoid(x: Tensor) -> Same { x.sigmoid() }
    /// GELU in its exact form, with `erf`.
    gelu(x: Tensor) -> Same { x.gelu() }
    /// `max(x, 0)`.
    relu(x: Tensor) -> Same { x.relu() }
    /// True where an element is NaN.
    is_nan(x: Tensor) -> Bool { x.is_nan() }
    /// The same values, which `grad` takes for constants.
    stop_gradient(x: Tensor) -> Same { x.stop_gradient() }

    /// The sum. A number takes this tensor's dtype, except that a fraction makes floats of integers.
    add(x: Operand, other: Operand) -> Promoted { promotion::binary(MapOp::Add, x, other)? }
    /// The difference.
    sub(x: Operand, other: Operand) -> Promoted { promotion::binary(MapOp::Sub, x, other)? }
    /// The product.
    mul(x: Operand, other: Operand) -> Promoted { promotion::binary(MapOp::Mul, x, other)? }
    /// True division. Integers of up to 16 bits give `f32`, and wider ones `f64`.
    div(x: Operand, other: Operand) -> Quotient { promotion::binary(MapOp::Div, x, other)? }
    /// Each element to a power.
    pow(x: Operand, other: Operand) -> Promoted { promotion::binary(MapOp::Pow, x, other)? }
    /// The lesser of each pair; NaN wins.
    minimum(x: Operand, other: Operand) -> Promoted { promotion::binary(MapOp::Min, x, other)? }
    /// The greater of each pair; NaN wins.
    maximum(x: Operand, other: Operand) -> Promoted { promotion::binary(MapOp::Max, x, other)? }
    /// True where the elements are equal.
    equal(x: Operand, other: Operand) -> Bool { promotion::binary(MapOp::Equal, x, other)? }
    /// True where this tensor's element is the lesser.
    less(x: Operand, other: Operand) -> Bool { promotion::binary(MapOp::Less, x, other)? }
    /// True where this tensor's element is the greater.
    greater(x: Operand, other: Operand) -> Bool { promotion::binary(MapOp::Less, other, x)? }
    /// `yes` where this bool tensor is true, and `no` elsewhere.
    select(x: Tensor, yes: Branch, no: Operand) -> Chosen { promotion::select(&x, yes.0, no)? }

    /// The sum over `axes`, which are removed; by default, all. Integers and bools are summed in 64 bits.
    sum(x: Tensor, axes: Option<Axes>) -> Widened or KEEP_AXIS { promotion::sum(&x, &or_all(axes, &x)?) }
    /// The mean over `axes`, which are removed; by default, all. Integers and bools give floats.
    mean(x: Tensor, axes: Option<Axes>) -> Floating or KEEP_AXIS { promotion::mean(&x, &or_all(axes, &x)?) }
    /// The least element over `axes`, which are removed; by default, all.
    min(x: Tensor, axes: Option<Axes>) -> Same or KEEP_AXIS { x.min(&or_all(axes, &x)?) }
    /// The greatest element over `axes`, which are removed; by default, all.
    max(x: Tensor, axes: Option<Axes>) -> Same or KEEP_AXIS { x.max(&or_all(axes, &x)?) }
    /// The position of the first greatest element along `axis`, which is removed.
    argmax(x: Tensor, axis: isize = -1) -> I64 or KEEP_AXIS { x.argmax(axis) }
    /// The running sum along `axis`. Integers and bools are summed in 64 bits.
    cumsum(x: Tensor, axis: isize = -1) -> Widened { promotion::cumsum(&x, axis) }
    /// The elements along `axis` in rising order, with NaN last.
    sort(x: Tensor, axis: isize = -1) -> Same { x.sort(axis) }
    /// The positions that sorting takes its elements from. Equal elements keep their order.
    argsort(x: Tensor, axis: isize = -1) -> I64 { x.argsort(axis) }
    /// The `k` greatest elements along `axis`, the greatest first. NaN is greater than any number.
    top_k(x: Tensor, k: Size, axis: isize = -1) -> Same { x.top_k(k, axis) }
    /// The positions of the `k` greatest elements along `axis`, the greatest first.
    arg_top_k(x: Tensor, k: Size, axis: isize = -1) -> I64 { x.arg_top_k(k, axis) }

    /// The same elements, in row-major order, under another shape. One size may be -1, for what is left.
    reshape(x: Tensor, shape: Vec<Size>) -> Same { x.view(&shape) }
    /// Axis `i` of the result is axis `order[i]` of this tensor.
    permute(x: Tensor, order: Order) -> Same { x.permute(&order.of_rank(x.sizes()?.len())?) }
    /// Swaps the last two axes.
    transpose(x: Tensor) -> Same or USE_PERMUTE { x.transpose() }
    /// Repeats axes of size 1, and adds leading axes, to reach `shape`.
    broadcast_to(x: Tensor, shape: Vec<Size>) -> Same { x.expand(&shape) }
    /// Inserts an axis of size 1, which becomes `axis` of the result.
    unsqueeze(x: Tensor, axis: isize) -> Same { x.unsqueeze(axis) }
    /// Removes an axis of size 1.
    squeeze(x: Tensor, axis: isize) -> Same { x.squeeze(axis) }
    /// The positions from `start` up to `end` of one axis. A negative one counts from the end, and one past an end is
    /// that end.
    slice(x: Tensor, axis: isize, start: Size, end: Option<Size>) -> Same { slice(&x, axis, start, end)? }
    /// Picks positions of one axis, which is replaced by the axes of `indices`. A negative index counts from the end,
    /// and one out of range is an error.
    take(x: Tensor, axis: isize, indices: Indices) -> Same { x.take(axis, &indices.0) }

    /// The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast.
    matmul(x: Tensor, other: Tensor) -> Same { x.matmul(&other) }
    /// `exp(x)` over its sum along `axis`.
    softmax(x: Tensor, axis: isize = -1) -> Same { x.softmax(axis) }
    /// The logarithm of the softmax, which stays finite where that would round to zero.
    log_softmax(x: Tensor, axis: isize = -1) -> Same { x.log_softmax(axis) }
    /// `(x - mean) / sqrt(variance + epsilon)` along the last axis.
    layer_norm(x: Tensor, epsilon: f32 = 1e-5) -> Same { x.layer_norm(epsilon) }
    /// `x / sqrt(mean(x * x) + epsilon)` along the last axis.
    rms_norm(x: Tensor, epsilon: f32 = 1e-5) -> Same { x.rms_norm(epsilon) }
    /// `softmax(x @ transpose(keys) / sqrt(d) + bias) @ values`, for queries `[.., m, d]`, keys `[.., n, d]` and values
    /// `[.., n, e]`.
    attention(x: Tensor, keys: Tensor, values: Tensor, bias: Option<Tensor>) -> Same {
        x.attention(&keys, &values, bias.as_ref())
    }
    /// Attention in which no query sees a later key. The last query lines up with the last key.
    causal_attention(x: Tensor, keys: Tensor, values: Tensor, bias: Option<Tensor>) -> Same {
        x.causal_attention(&keys, &values, bias.as_ref())
    }
    /// Rotary position embedding as in Llama: each element of the last axis' first half turns with its partner in the
    /// second. `cosines` and `sines` have an entry for each pair.
    rope(x: Tensor, cosines: Tensor, sines: Tensor) -> Same { x.rope(&cosines, &sines) }
    /// Interpolates the last axes linearly to `sizes`, with the pixels' outer edges aligned and no antialiasing.
    resize(x: Tensor, sizes: Vec<Size>) -> Same { x.resize(&sizes) }
    /// The one-sided short-time Fourier transform of `[batch, samples]`, which is not padded. The result is
    /// `[batch, frames, bins, 2]`, with the real part first.
    stft(x: Tensor, window: Tensor, hop_length: usize) -> Same { x.stft(&window, hop_length) }
    /// Convolves `[batch, channels, space..]` with `filters[out channels, channels / groups, window..]`. Each option
    /// holds for every spatial axis.
    conv(x: Tensor, filters: Tensor; ConvOptions {
        /// The step between windows.
        stride: usize = 1,
        /// The zeros added at both ends.
        padding: usize = 0,
        /// The step between a filter's taps.
        dilation: usize = 1,
        /// The number of groups into which the channels are split.
        groups: usize = 1,
    }) -> Same {
        x.conv(&filters, ConvOptions::default().stride(stride).padding(padding).dilation(dilation).groups(groups))
    }
    /// The greatest element of each window of `size` over `[batch, channels, space..]`. Padding never wins.
    max_pool(x: Tensor, size: usize; PoolOptions {
        /// The step between windows; their size by default.
        stride: Option<usize>,
        /// How far windows reach past both ends.
        padding: usize = 0,
    }) -> Same { x.max_pool(pool(size, stride, padding)) }
    /// The mean of each window of `size` over `[batch, channels, space..]`. Padding counts as zeros.
    avg_pool(x: Tensor, size: usize; PoolOptions {
        /// The step between windows; their size by default.
        stride: Option<usize>,
        /// How far windows reach past both ends.
        padding: usize = 0,
    }) -> Same { x.avg_pool(pool(size, stride, padding)) }
}

fn or_all(axes: Option<Axes>, x: &Tensor) -> Result<Vec<isize>> {
    axes.map_or_else(|| Ok((0..x.sizes()?.len() as isize).collect()), |axes| Ok(axes.0))
}

fn pool(size: usize, stride: Option<usize>, padding: usize) -> PoolOptions {
    PoolOptions::new(size).stride(stride.unwrap_or(size)).padding(padding)
}

/// An end that is a symbol, or lies on an axis that is one, is taken to be within the axis, which a run checks.
fn slice(x: &Tensor, axis: isize, start: Size, end: Option<Size>) -> Result<Tensor> {
    let len = x.size(axis)?.0;
    let position = |Size(given): Size| {
        let counted = if (-&given - 1).is_non_negative() { &len + given } else { given };
        counted.known().zip(len.known()).map_or(counted, |(counted, len)| counted.clamp(0, len).into())
    };
    let start = position(start);
    let count = end.map_or_else(|| len.clone(), position) - &start;
    Ok(x.narrow(axis, Size(start), Size(count.known().map_or(count, |count| Dim::from(count.max(0))))))
}
