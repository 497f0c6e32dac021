//! Integer ops on symbolic dims. What cannot be proved is guessed, and the guess becomes a guard of the graph.

use tensorweft_graph::{DType, Dim, Error, ErrorKind, Graph, InputSpec, MapOp, Scalar, Sizes};

/// A comparison is guessed to come out as it would if every symbol had this size: more than the 1 or 2 of a special
/// case, and less than a model's limits.
const TYPICAL_SIZE: i64 = 32;

/// Expanded products grow exponentially, so larger expressions are left to a build with concrete shapes.
const MAX_DIM_TEXT: usize = 1024;

/// Whether an undecided comparison may be guessed.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Prove,
    Guess,
}

pub struct SizeRules {
    typical: Sizes,
    guessed: bool,
}

impl SizeRules {
    pub fn new(specs: &[InputSpec]) -> Self {
        let values = |spec: &InputSpec| if let InputSpec::Sizes(_, dims) = spec { dims.clone() } else { Vec::new() };
        let dims = specs.iter().flat_map(|spec| [spec.ty().shape, values(spec)].concat());
        Self { typical: dims.flat_map(|dim| dim.symbols()).map(|name| (name, TYPICAL_SIZE)).collect(), guessed: false }
    }

    /// A size that nothing is known of.
    #[cfg(feature = "translate")]
    pub fn new_symbol(&mut self) -> Dim {
        let name = format!("n{}", self.typical.len());
        self.typical.insert(name.as_str().into(), TYPICAL_SIZE);
        Dim::symbol(&name)
    }

    /// Whether `error` could be the result of a wrong guess.
    pub fn may_explain(&self, error: &Error) -> bool {
        self.guessed && error.kind() == ErrorKind::InvalidInput
    }

    /// Whether `a <= b`, taking it to be `likely` unless that is provably wrong.
    pub fn assume(&mut self, graph: &mut Graph, a: &Dim, b: &Dim, likely: bool) -> bool {
        proved_at_most(a, b).unwrap_or_else(|| {
            self.guessed = true;
            if likely { graph.assume_at_most(a, b) } else { !graph.assume_at_most(&(b + 1), a) }
        })
    }

    /// Whether `a <= b`, as it is for typical sizes.
    pub fn guess(&mut self, graph: &mut Graph, a: &Dim, b: &Dim) -> bool {
        self.assume(graph, a, b, a.eval(&self.typical) <= b.eval(&self.typical))
    }

    /// `op` over `args`, giving `dtype`, if a dim can express the result.
    pub fn apply(&mut self, graph: &mut Graph, mode: Mode, op: MapOp, dtype: DType, args: &[&Dim]) -> Option<Dim> {
        if let Some(known) = args.iter().map(|arg| arg.known().map(Scalar::from)).collect::<Option<Vec<_>>>() {
            return Some((op.apply(dtype, &known).as_int() as i64).into());
        }
        let mut at_most = |a: &Dim, b: &Dim| match mode {
            Mode::Prove => proved_at_most(a, b),
            Mode::Guess => Some(self.guess(graph, a, b)),
        };
        let truth = |holds: bool| Dim::from(i64::from(holds));
        let result = match (op, args) {
            (MapOp::Cast(DType::Bool), &[a]) => truth(!(at_most(a, &Dim::ZERO)? && at_most(&Dim::ZERO, a)?)),
            (MapOp::Cast(_), &[a]) => a.clone(),
            (MapOp::Neg, &[a]) => -a,
            (MapOp::Abs, &[a]) => a * if at_most(&Dim::ZERO, a)? { 1 } else { -1 },
            (MapOp::Sign, &[a]) => truth(at_most(&Dim::ONE, a)?) - truth(!at_most(&Dim::ZERO, a)?),
            (MapOp::Add, &[a, b]) => a + b,
            (MapOp::Sub, &[a, b]) => a - b,
            (MapOp::Mul, &[a, b]) => a * b,
            (MapOp::Div | MapOp::Rem, &[a, b]) => {
                at_most(&Dim::ONE, b)?.then_some(())?;
                let quotient = if at_most(&Dim::ZERO, a)? { a.div_floor(b) } else { -&(-a).div_floor(b) };
                if op == MapOp::Div { quotient } else { a - quotient * b }
            }
            (MapOp::Min, &[a, b]) => if at_most(a, b)? { a } else { b }.clone(),
            (MapOp::Max, &[a, b]) => if at_most(b, a)? { a } else { b }.clone(),
            (MapOp::Less, &[a, b]) => truth(!at_most(b, a)?),
            (MapOp::LessEqual, &[a, b]) => truth(at_most(a, b)?),
            (MapOp::Equal, &[a, b]) if proved_at_most(b, a) == Some(false) => Dim::ZERO,
            (MapOp::Equal, &[a, b]) => truth(at_most(a, b)? && at_most(b, a)?),
            (MapOp::Select, &[condition, yes, no]) => if condition.known()? != 0 { yes } else { no }.clone(),
            _ => return None,
        };
        // Narrow integers wrap and dims do not, so the result has to be in range.
        let [low, high] = [Scalar::lowest(dtype), Scalar::highest(dtype)].map(|end| Dim::from(end.as_int() as i64));
        let fits = dtype == DType::I64 || (at_most(&low, &result)? && at_most(&result, &high)?);
        (fits && result.to_string().len() <= MAX_DIM_TEXT).then_some(result)
    }
}

fn proved_at_most(a: &Dim, b: &Dim) -> Option<bool> {
    match (a.known(), b.known()) {
        (Some(a), Some(b)) => Some(a <= b),
        (Some(i64::MIN), _) | (_, Some(i64::MAX)) => Some(true),
        _ if (b - a).is_non_negative() => Some(true),
        _ => (a - b - 1).is_non_negative().then_some(false),
    }
}
