//! The kernel IR: typed, structured, and free of any one target.
//!
//! A [`Program`] is what one thread of a flat grid of workgroups runs. Registers are assigned once; what changes lives
//! in a [`Memory`]. Arithmetic is scalar, as a GPU's is, and vectors exist where they pay: in loads and stores.
//! Integers have no sign and wrap; the library builds signed arithmetic from them.

mod builder;
mod cost;
mod display;
mod fold;
mod hopper;
mod mma;
mod val;

pub use builder::{Builder, Mem, Var};
pub use cost::Cost;
pub use hopper::Hopper;
pub use mma::{Fragment, Mma, Unit};
use tensorweft_compiler::ComputeUnit;
use tensorweft_graph::Dim;
pub use val::{Operand, Val};

/// `U8`, `U16` and `F16` exist only in buffers; see [`Type::register`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Type {
    Bool,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
}

impl Type {
    /// What a load gives and a store takes. A store drops an integer's upper bits; a float must already fit.
    pub fn register(self) -> Type {
        match self {
            Self::U8 | Self::U16 => Self::U32,
            Self::F16 => Self::F32,
            other => other,
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::U8 => 8,
            Self::U16 | Self::F16 => 16,
            Self::U32 | Self::F32 => 32,
            Self::U64 => 64,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Value {
    Register(Type, u32),
    Constant(Type, u64),
}

impl Value {
    pub fn ty(self) -> Type {
        let (Self::Constant(ty, _) | Self::Register(ty, _)) = self;
        ty
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The `U32` at this position of [`Program::arguments`].
    Argument(usize),
    /// The thread's number within its workgroup.
    Thread,
    /// The workgroup's number.
    Group,
    /// The subgroup's number within its workgroup. Only for WGSL.
    SubgroupNumber,
    /// The workgroup's second coordinate, on targets that fold the grid.
    GroupRow,

    Neg,
    Abs,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    /// The hardware's 2ˣ. It is within a few units of the last place, and a result below the normal range may be zero.
    Exp2,
    IsNan,
    /// Of a `Bool`.
    Not,
    /// Of a `U32`.
    LeadingZeros,
    /// Between `U32`, `U64` and `F32`. A float must be in range, and loses its fraction.
    Convert,
    /// Between `U32` and `F32`.
    Bitcast,
    /// The nearest f16, as an `F32`. In legal WGSL a second operand is a 1 that the driver cannot see through.
    RoundToHalf,
    /// The `F32` that the low 16 bits of a `U32` stand for as an f16. This and the next two are not for WGSL.
    FromHalf,
    /// The bits of the nearest f16.
    ToHalf,
    /// The bits of the nearest TF32.
    ToTf32,
    /// The bits of the nearest f16 to each of two floats, those of the first in the low half. Not for WGSL.
    PackHalves,
    /// The same for bf16.
    PackBf16,

    Add,
    Sub,
    Mul,
    /// An integer divided by zero gives an unspecified value, here and in `Rem`.
    Div,
    /// Of floats, rounded to the nearest, which `Div` need not be.
    Quotient,
    /// Of integers.
    Rem,
    /// Unspecified for NaN, as are `Max` and the comparisons.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// By a `U32` below the type's width, as is `ShiftRight`.
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    LessEqual,

    /// `a · b + c`, rounded once or twice.
    MulAdd,
    /// `a · b + c`, where the words `a` and `b` are each a vector of four signed bytes.
    Dot4,
    /// `(a & b) | c`, which NVIDIA's assembler does not make one instruction by itself.
    AndOr,
    /// `condition ? yes : no`.
    Select,

    /// Over the threads of the subgroup. Like a barrier, every thread of the workgroup must reach these.
    SubgroupSum,
    SubgroupMax,
    /// The number of threads in the subgroup.
    SubgroupSize,
    /// The thread's number among them.
    SubgroupRank,
    /// The `U32` of the thread whose number differs from this one's in the bits of a constant, within a warp. In WGSL
    /// it is the number within the subgroup that counts.
    ShuffleXor,
}

impl Op {
    pub fn is_subgroup(self) -> bool {
        matches!(
            self,
            Self::SubgroupSum | Self::SubgroupMax | Self::SubgroupSize | Self::SubgroupRank | Self::ShuffleXor
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    And,
    Or,
}

/// What only some targets have. A chunk is 16 bytes, and an index here counts chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intrinsic {
    /// From the left operand's words, the right one's and the accumulators, to the new accumulators. A whole warp must
    /// reach it.
    Multiply(Mma),
    /// Four matrices of 8×8 16-bit values in workgroup memory. Thread `8i + j` of the warp gives the index of row `j` of
    /// matrix `i`, and thread `4j + w` gets word `w` of row `j` of each matrix, or of its transpose.
    LoadMatrices { memory: usize, transposed: bool },
    /// Starts to copy a chunk from a buffer to workgroup memory. It takes the index in `to`, the index in `from`, and
    /// the bytes to read: 16, or 0 to store zeros.
    Copy { to: usize, from: usize },
    /// Makes a group of the copies that this thread has started since the last group.
    CommitCopies,
    /// Waits for all of this thread's groups but so many of the latest.
    AwaitCopies(u32),
    /// Fills a [`Space::Matrix`] from workgroup memory, row by row. It takes the first element and the pitch, which
    /// count elements. Every thread of the workgroup must reach this and the next two.
    LoadMatrix { to: usize, from: usize },
    /// The same the other way.
    StoreMatrix { to: usize, from: usize },
    /// `accumulators += left · right`.
    MultiplyMatrices { accumulators: usize, left: usize, right: usize },
    /// `memory` is the program's only workgroup array.
    Hopper { op: Hopper, memory: usize },
}

impl Intrinsic {
    /// The type and the number of the results.
    fn results(self) -> (Type, u32) {
        match self {
            Self::Multiply(mma) => (mma.accumulator(), mma.fragments()[2].values()),
            Self::LoadMatrices { .. } => (Type::U32, 4),
            Self::Hopper { op: Hopper::AwaitMbarrier, .. } => (Type::Bool, 1),
            _ => (Type::U32, 0),
        }
    }
}

/// An access of `n` lanes (1, 2, 4 or 8) at `index` touches the elements from `n · index` on, so it is always aligned.
/// `memory` is a position in [`Program::memories`].
#[derive(Clone, Debug)]
pub enum Statement {
    Let {
        result: Value,
        op: Op,
        operands: Vec<Value>,
    },
    Load {
        lanes: Vec<Value>,
        memory: usize,
        index: Value,
    },
    Store {
        lanes: Vec<Value>,
        memory: usize,
        index: Value,
    },
    Atomic {
        op: AtomicOp,
        memory: usize,
        index: Value,
        value: Value,
    },
    If {
        condition: Value,
        body: Vec<Statement>,
    },
    /// `counter` runs from zero up to `count`, which is a constant, an argument, or at most the workgroup's size, so
    /// that [`Program::cost`] is a bound. PTX and HIP, whose launches are never cut, may count to anything.
    Loop {
        counter: Value,
        count: Value,
        body: Vec<Statement>,
    },
    /// Orders workgroup memory. Every thread of the workgroup must reach it.
    Barrier,
    Intrinsic {
        op: Intrinsic,
        results: Vec<Value>,
        operands: Vec<Value>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// A buffer that is only read. Every buffer holds a whole number of four-lane vectors, and at least one.
    Input,
    /// A buffer that is written. A thread may read back the elements that only it writes.
    Output,
    /// This many elements, shared by a workgroup and not initialised.
    Workgroup(u32),
    /// This many elements for each thread. With one, it is a variable.
    Private(u32),
    /// The bytes of this earlier memory, which is not private, as elements of another type. WGSL has only
    /// the words of a buffer of bytes.
    View(usize),
    /// A square matrix that each subgroup holds between its threads. Only for WGSL.
    Matrix { side: u32, role: MatrixUse },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixUse {
    Left,
    Right,
    Accumulator,
}

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub space: Space,
    pub element: Type,
}

/// A word that the host passes at each launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    /// The lower half of a dim in two's complement.
    Low(Dim),
    High(Dim),
    /// A launch covers the workgroups from `FirstGroup` up to `EndGroup`, in rows of `GridWidth`.
    FirstGroup,
    EndGroup,
    GridWidth,
    /// The first time step of a recurrent kernel's launch, and how many it takes.
    FirstStep,
    Steps,
    /// A number in a fused expression, so that kernels which differ only in those share a shader.
    Literal {
        /// Its step and its place there, which keep apart those that happen to be equal.
        position: (usize, usize),
        bits: u32,
    },
    /// A zero that the driver's compiler cannot see through.
    Zero,
}

#[derive(Clone, Debug)]
pub struct Program {
    /// Threads in a workgroup.
    pub threads: u32,
    /// Buffers are bound in the order in which they appear here.
    pub memories: Vec<Memory>,
    pub arguments: Vec<Argument>,
    pub body: Vec<Statement>,
}

/// Calls `visit` on every statement, outer ones first.
pub(crate) fn walk(body: &[Statement], visit: &mut impl FnMut(&Statement)) {
    for statement in body {
        visit(statement);
        if let Statement::If { body, .. } | Statement::Loop { body, .. } = statement {
            walk(body, visit);
        }
    }
}

impl Program {
    /// Calls `visit` on every statement, outer ones first.
    pub fn walk(&self, visit: &mut impl FnMut(&Statement)) {
        walk(&self.body, visit);
    }

    /// The memory whose bytes `memory` stands for: itself, unless it is a view.
    pub fn viewed(&self, memory: usize) -> usize {
        if let Space::View(of) = self.memories[memory].space { self.viewed(of) } else { memory }
    }

    /// Where those bytes are.
    pub fn space(&self, memory: usize) -> Space {
        self.memories[self.viewed(memory)].space
    }

    /// The best unit that the program multiplies on.
    pub fn compute_unit(&self) -> ComputeUnit {
        let mut unit = ComputeUnit::Fma;
        self.walk(&mut |statement| match statement {
            Statement::Let { op: Op::Dot4, .. } => unit = ComputeUnit::Dot,
            Statement::Intrinsic { op: Intrinsic::Multiply(_), .. } => unit = ComputeUnit::Mma,
            Statement::Intrinsic { op: Intrinsic::MultiplyMatrices { .. }, .. } => unit = ComputeUnit::Cooperative,
            Statement::Intrinsic { op: Intrinsic::Hopper { .. }, .. } => unit = ComputeUnit::Wgmma,
            _ => {}
        });
        unit
    }

    pub fn uses_matrix(&self) -> bool {
        matches!(self.compute_unit(), ComputeUnit::Mma | ComputeUnit::Wgmma | ComputeUnit::Cooperative)
    }

    /// For a program on Hopper's instructions, the bytes of workgroup memory. They are more than a kernel may declare,
    /// so each launch asks for them.
    pub fn hopper_bytes(&self) -> Option<u32> {
        (self.compute_unit() == ComputeUnit::Wgmma).then(|| self.workgroup_bytes())
    }

    pub fn workgroup_bytes(&self) -> u32 {
        let bytes = |memory: &Memory| match memory.space {
            Space::Workgroup(len) => len * memory.element.bits() / 8,
            _ => 0,
        };
        self.memories.iter().map(bytes).sum()
    }

    /// For each memory, the lanes of its narrowest access, or of one through a view of it. An atomic has one, and so has
    /// a matrix's.
    pub fn narrowest_accesses(&self) -> Vec<u32> {
        let mut narrowest: Vec<Option<u32>> = vec![None; self.memories.len()];
        let mut access = |memory: usize, lanes: usize| {
            let viewed = self.viewed(memory);
            let lanes = lanes as u32 * self.memories[memory].element.bits() / self.memories[viewed].element.bits();
            narrowest[viewed] = Some(narrowest[viewed].map_or(lanes, |least| least.min(lanes)));
        };
        self.walk(&mut |statement| match statement {
            Statement::Load { lanes, memory, .. } | Statement::Store { lanes, memory, .. } => {
                access(*memory, lanes.len())
            }
            Statement::Atomic { memory, .. }
            | Statement::Intrinsic {
                op: Intrinsic::LoadMatrix { from: memory, .. } | Intrinsic::StoreMatrix { to: memory, .. },
                ..
            } => access(*memory, 1),
            _ => {}
        });
        narrowest.into_iter().map(|lanes| lanes.unwrap_or(4)).collect()
    }
}
