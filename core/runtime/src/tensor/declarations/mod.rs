//! Each op of the Python and TypeScript packages, declared once.
//!
//! A declaration gives [`apply`] an arm, and gives both packages a method or a function with its types, defaults and doc
//! comment: `WEFT_UPDATE_DOCS=1 cargo test --workspace --test bindings` writes those. Names and defaults are those of
//! the Python array API standard, where it has them.

use tensorweft_graph::{Error, Result};

pub use self::parameters::{Argument, Kind};
use self::parameters::{Arguments, Axes};
use super::Tensor;

pub struct Declaration {
    pub namespace: Namespace,
    pub name: &'static str,
    /// What [`apply`] knows it by.
    pub key: &'static str,
    /// The name of its function in Python. `None` where that is written by hand, since its arguments differ.
    pub python_function: Option<&'static str>,
    pub doc: &'static str,
    /// The first of a method is the tensor whose method it is.
    pub parameters: &'static [ParameterDeclaration],
    /// Keywords in Python, and in TypeScript the fields of an interface of this name.
    pub options: Option<(&'static str, &'static [ParameterDeclaration])>,
    pub result: ResultType,
    /// The remedy for an argument that other libraries' op of this name takes.
    pub surplus_help: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Namespace {
    /// A method of tensors, and in Python a function too.
    Method,
    Function,
    Linalg,
    Fft,
    Random,
}

pub struct ParameterDeclaration {
    pub name: &'static str,
    pub doc: &'static str,
    pub kind: Kind,
    pub is_optional: bool,
    /// As it is written in Rust.
    pub default: Option<&'static str>,
}

/// The dtype of a result, beside that of the first tensor. Most have a TypeScript type of that name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResultType {
    Same,
    Bool,
    I64,
    Promoted,
    Quotient,
    Widened,
    Floating,
    /// That of its parts, if it is complex.
    Real,
    /// That of its [`Kind::Branch`].
    Chosen,
    Any,
    /// Any number of tensors.
    List,
    /// Several tensors, by these names.
    Named(&'static [&'static str]),
}

macro_rules! optional {
    () => {
        None
    };
    ($value:expr) => {
        Some($value)
    };
}

macro_rules! python_function {
    ($name:ident as _) => {
        None
    };
    ($name:ident as $function:ident) => {
        Some(stringify!($function))
    };
    ($name:ident) => {
        Some(stringify!($name))
    };
}

macro_rules! parameter {
    ($name:ident: $ty:ty $(= $default:literal)? $(, $doc:literal)*) => {
        super::ParameterDeclaration {
            name: stringify!($name),
            doc: concat!($($doc),*),
            kind: <$ty as super::parameters::Parameter>::KIND,
            is_optional: <$ty as super::parameters::Parameter>::IS_OPTIONAL,
            default: optional!($(stringify!($default))?),
        }
    };
}

/// `name as other` gives its function in Python another name, and `name as _` gives it none.
macro_rules! declare {
    ($namespace:ident $prefix:literal; $(
        $(#[doc = $doc:literal])+
        $name:ident $(as $function:tt)? (
            $($parameter:ident: $ty:ty $(= $default:literal)?),*
            $(; $options:ident { $($(#[doc = $option_doc:literal])* $option:ident: $option_ty:ty $(= $option_default:literal)?),+ $(,)? })?
        ) -> $result:ident $([$($result_name:ident),+])? $(or $surplus_help:ident)? $body:block
    )*) => {
        pub(super) const DECLARATIONS: &[super::Declaration] = &[$(super::Declaration {
            namespace: super::Namespace::$namespace,
            name: stringify!($name),
            key: concat!($prefix, stringify!($name)),
            python_function: python_function!($name $(as $function)?),
            doc: concat!($($doc),+),
            parameters: &[$(parameter!($parameter: $ty $(= $default)?)),*],
            options: optional!($(
                (stringify!($options), &[$(parameter!($option: $option_ty $(= $option_default)? $(, $option_doc)*)),+])
            )?),
            result: super::ResultType::$result $((&[$(stringify!($result_name)),+]))?,
            surplus_help: optional!($($surplus_help)?),
        }),*];

        pub(super) fn find(key: &str) -> Option<super::Recorder> {
            Some(match key.strip_prefix($prefix)? {
                $(stringify!($name) => |arguments| {
                    $(let $parameter: $ty = arguments.next(stringify!($parameter))?;)*
                    $($(let $option: $option_ty = arguments.next(stringify!($option))?;)+)?
                    Ok(super::Results::into_list($body))
                },)*
                _ => return None,
            })
        }
    };
}

mod elementwise;
mod fft;
mod functions;
mod linalg;
mod movement;
mod nn;
mod parameters;
mod random;
mod recurrent;
mod reductions;

type Recorder = fn(&mut Arguments) -> Result<Vec<Tensor>>;

trait Results {
    fn into_list(self) -> Vec<Tensor>;
}

impl Results for Tensor {
    fn into_list(self) -> Vec<Tensor> {
        vec![self]
    }
}

impl Results for Vec<Tensor> {
    fn into_list(self) -> Vec<Tensor> {
        self
    }
}

impl<const N: usize> Results for [Tensor; N] {
    fn into_list(self) -> Vec<Tensor> {
        self.into()
    }
}

macro_rules! families {
    ($($family:ident),*) => {
        pub fn declarations() -> impl Iterator<Item = &'static Declaration> {
            [$($family::DECLARATIONS),*].into_iter().flatten()
        }

        /// Records an op. The arguments are its parameters and its options, in their order.
        pub fn apply(key: &str, arguments: Vec<Argument>) -> Result<Vec<Tensor>> {
            let record = [$($family::find),*].iter().find_map(|find| find(key));
            record.ok_or_else(|| Error::invalid(format!("there is no op {key}")))?(&mut Arguments::new(arguments))
        }
    };
}

families!(elementwise, reductions, movement, nn, recurrent, functions, linalg, fft, random);

fn or_all(axes: Option<Axes>, x: &Tensor) -> Vec<isize> {
    axes.map_or_else(|| x.all_axes(), |axes| axes.0)
}

/// `x` and `axis`, or without one all of `x` as a vector.
fn or_flat(x: Tensor, axis: Option<isize>) -> (Tensor, isize) {
    axis.map_or_else(|| (x.flatten(), 0), |axis| (x.clone(), axis))
}

/// `x` in the dtype in which a function of real numbers is taken of it.
fn floating(x: &Tensor) -> Tensor {
    x.dtype().map_or_else(super::failed, |dtype| x.cast(super::promotion::float_for(dtype)))
}

/// What `reduce` makes of `x` over `axes`, or over all.
fn reduced(x: &Tensor, axes: Option<Axes>, keepdims: bool, reduce: &dyn Fn(&Tensor, &[isize]) -> Tensor) -> Tensor {
    let axes = or_all(axes, x);
    let result = reduce(x, &axes);
    if keepdims { x.with_axes_kept(&result, &axes) } else { result }
}
