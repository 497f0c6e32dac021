//! The op graph that every Tensorweft program becomes: dtypes, symbolic dims, primitives, composite ops, and a plain
//! evaluator that defines what each op means.
//!
//! This crate knows nothing of devices or files. It is internal: its API is outside the compatibility promise.

mod array;
mod band;
mod bytes;
mod compose;
mod decompose;
mod decompose_quantised;
mod decompose_recurrent;
mod decompose_sample;
mod decompose_search;
mod definition;
mod derived;
mod dim;
mod dtype;
mod error;
pub mod formula;
mod gradient;
mod graph;
mod host_program;
mod identity;
mod infer;
mod op;
mod parameters;
mod random;
mod recurrent;
pub mod reference;
mod remote;
mod results;
mod room;
mod scalar;
mod scan_loop;
mod specialise;
mod storage;
mod transposed_conv;
mod types;
mod unroll;
mod weight_format;

pub use array::Array;
pub use band::BandMask;
pub use bytes::{Bytes, Storage};
pub use decompose_quantised::EXACT_K;
pub use decompose_sample::SAMPLE_SETTINGS;
pub use definition::{Built, InputSpec, ModelDefinition, Port, State, Subgraph};
pub use dim::{Dim, DimPart, Sizes};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use graph::{Graph, Guard, Moved, Node, Value};
pub use host_program::{Action, Block, HostOp, HostProgram, HostStep, ListOp, Loop, RNG_KEY, Slot};
pub use identity::Identity;
pub use op::{Composite, MASKED, MapOp, NormKind, Op, PoolOp, Real, ReduceOp, SCATTER_STEPS, Window};
pub use parameters::{Effect, GraphRequest, Parameter, ParameterKind, ParametricGraph};
pub use recurrent::{Activation, Cell, Direction, Recurrence, RecurrentOperands};
pub use remote::RemoteFile;
pub use room::{ensure_room, ensure_room_to_grow, out_of_memory};
pub use scalar::Scalar;
pub use scan_loop::{LoopInput, ScanLoop};
pub use storage::Narrowing;
pub use types::{List, MAX_RANK, TensorType, dims, element_count, ensure_countable, inverse_permutation};
pub use unroll::MAX_TRIP_COUNT;
pub use weight_format::{Activations, WeightFormat};
