//! Matrix instructions earn their place on each card. A wrong idea of how a tile lies across a warp's registers gives
//! wrong sums and no error, so each path first computes small cases whose answers the reference evaluator knows.

mod halves;
mod quantised;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tensorweft_compiler::{Data, Kernel, Pending, Plan, Tiling, Tuning, Work, lock, note, plan_for};
use tensorweft_graph::{
    Activations, Array, Composite, DType, Error, ErrorKind, Graph, Op, Real, Result, Scalar, Sizes, Value, Window,
    reference,
};

use crate::{GpuPlan, HipTarget, MAX_BUFFERS, PtxTarget, Target, Weight, WgslTarget};

/// Runs a plan that has no symbols on the device, and reads its first output.
type Run<'a> = &'a dyn Fn(GpuPlan, Vec<Weight>, Vec<Data>) -> Pending<'a, Array>;

/// The verdicts on one device.
pub struct Checks {
    id: String,
    target: Target,
    verdicts: Mutex<HashMap<Path, Verdict>>,
    failures: Mutex<Vec<String>>,
    rounds_halves: Mutex<Option<bool>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    kind: PathKind,
    dtype: DType,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PathKind {
    MatMul,
    /// A large matmul or 1×1 conv on Hopper, which falls back on the other.
    Wgmma,
    /// The same with strides, which another mode of TMA loads.
    StridedWgmma,
    Conv,
    FilterGradient,
    Attention,
    AttentionGradient,
    Quantised(Activations),
    Integer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    /// The target has no matrix instructions for this path.
    Plain,
    Passed,
    Failed,
}

impl Checks {
    pub fn new(id: String, target: Target) -> Self {
        Self { id, target, verdicts: Mutex::default(), failures: Mutex::default(), rounds_halves: Mutex::default() }
    }

    pub fn failures(&self) -> Vec<String> {
        lock(&self.failures).clone()
    }

    /// The card's target, without matrix instructions unless those that `plan` could use have passed.
    pub async fn target_for(&self, plan: &Plan, run: Run<'_>) -> Result<Target> {
        let paths = plan.kernels.iter().filter_map(|kernel| Some((Path::of(kernel, plan)?, kernel.work.name())));
        let paths: Vec<(Path, &str)> = paths.collect();
        let matrix = self.have_passed(&paths, run).await?;
        Ok(match self.target.clone() {
            Target::Ptx(target) => {
                let large: Vec<_> = plan.kernels.iter().flat_map(|kernel| Path::on_wgmma(kernel, plan)).collect();
                let wgmma = matrix && target.wgmma && self.have_passed(&large, run).await?;
                Target::Ptx(PtxTarget { matrix, wgmma, ..target })
            }
            Target::Hip(target) => Target::Hip(HipTarget { matrix, ..target }),
            Target::Wgsl(wgsl) => {
                let rounds_halves = wgsl.f16 && halves::are_rounded_in(plan) && self.rounds_halves(wgsl, run).await?;
                Target::Wgsl(WgslTarget { cooperative: wgsl.cooperative.filter(|_| matrix), rounds_halves, ..wgsl })
            }
        })
    }

    /// Whether matmuls use the card's matrix instructions, and are right on them.
    pub async fn matmuls_pass(&self, run: Run<'_>) -> Result<bool> {
        let paths = [DType::F16, DType::F32].map(|dtype| (Path { kind: PathKind::MatMul, dtype }, "matmul"));
        self.have_passed(&paths, run).await
    }

    async fn have_passed(&self, paths: &[(Path, &str)], run: Run<'_>) -> Result<bool> {
        let mut found = Vec::new();
        for &(path, name) in paths {
            let known = lock(&self.verdicts).get(&path).copied();
            let verdict = match known {
                Some(verdict) => verdict,
                None => self.judge(run, path, name).await?,
            };
            lock(&self.verdicts).insert(path, verdict);
            found.push(verdict);
        }
        Ok(found.contains(&Verdict::Passed) && !found.contains(&Verdict::Failed))
    }

    /// A failure is no fault of the device, and changes no result.
    async fn rounds_halves(&self, target: WgslTarget, run: Run<'_>) -> Result<bool> {
        if let Some(verdict) = *lock(&self.rounds_halves) {
            return Ok(verdict);
        }
        let verdict = halves::round_rightly(target, run).await?;
        Ok(*lock(&self.rounds_halves).insert(verdict))
    }

    async fn judge(&self, run: Run<'_>, path: Path, name: &str) -> Result<Verdict> {
        let mut verdict = Verdict::Plain;
        if matches!(&self.target, Target::Wgsl(target) if target.cooperative.is_none()) {
            return Ok(verdict);
        }
        for case in path.cases()? {
            match case.run(run, &self.target).await {
                Ok(true) => verdict = Verdict::Passed,
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    self.report(path, name, error.message());
                    return Ok(Verdict::Failed);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(verdict)
    }

    fn report(&self, path: Path, name: &str, why: &str) {
        let is_wgmma = matches!(path.kind, PathKind::Wgmma | PathKind::StridedWgmma);
        let (kind, instead) = if is_wgmma { ("wgmma", "mma") } else { ("matrix", "plain") };
        let failed = format!("the {kind} instructions for {} {name} failed their known-answer check", path.dtype);
        let failure = format!("{failed}: {why}");
        let mut failures = lock(&self.failures);
        if !failures.contains(&failure) {
            note(format_args!("on {}, {failed}, so the {instead} kernels run: {why}", self.id));
            failures.push(failure);
        }
    }
}

impl Path {
    fn of(kernel: &Kernel, plan: &Plan) -> Option<Self> {
        let (kind, operand) = match &kernel.work {
            Work::MatMul { a, .. } => (PathKind::MatMul, a),
            Work::Conv { x, .. } => (PathKind::Conv, x),
            Work::FilterGradient { x, .. } => (PathKind::FilterGradient, x),
            Work::Attention { q, .. } => (PathKind::Attention, q),
            Work::AttentionGradient { operands, .. } => (PathKind::AttentionGradient, &operands[0]),
            Work::Integer { .. } | Work::Quantised { activations: Activations::Uint8ByTensor, .. } => {
                return Some(Self { kind: PathKind::Integer, dtype: DType::I8 });
            }
            Work::Quantised { activations, .. } => (PathKind::Quantised(*activations), kernel.work.operands()[0]),
            _ => return None,
        };
        Some(Self { kind, dtype: plan.buffer(operand.buffer).dtype })
    }

    fn on_wgmma(kernel: &Kernel, plan: &Plan) -> Vec<(Self, &'static str)> {
        let is_gemm = |path: &Self| matches!(path.kind, PathKind::MatMul | PathKind::Conv) && path.dtype.size() == 2;
        let Some(path) = Self::of(kernel, plan).filter(is_gemm) else { return Vec::new() };
        let mut paths = vec![(Self { kind: PathKind::Wgmma, ..path }, "matmul")];
        if let Work::Conv { window, .. } = &kernel.work
            && window.size.iter().all(|&size| size == 1)
            && window.strides.iter().any(|&step| step > 1)
        {
            paths.push((Self { kind: PathKind::StridedWgmma, ..path }, "strided conv"));
        }
        paths
    }

    /// Each takes several steps along its sum and ends within a tile. Operands that lie differently in memory are
    /// loaded by different instructions, so a matmul has a case for each way.
    fn cases(self) -> Result<Vec<Case>> {
        let case = |build: fn(&mut Case) -> Result<Value>| {
            let (graph, rng) = (Graph::new(), Rng::with_seed(1));
            let mut case = Case { graph, inputs: Vec::new(), dtype: self.dtype, rng, tile: None };
            case.graph.outputs = vec![build(&mut case)?];
            Ok(case)
        };
        match self.kind {
            PathKind::MatMul => [weighted_matmul, transposed_matmul].into_iter().map(case).collect(),
            PathKind::Wgmma => {
                let builds: [fn(&mut Case) -> Result<Value>; 4] = [
                    |case| large_matmul(case, [1, 136, 200, 136], [false, false]),
                    |case| large_matmul(case, [1, 72, 72, 136], [true, true]),
                    |case| large_matmul(case, [1, 72, 200, 72], [false, true]),
                    |case| large_matmul(case, [2, 72, 72, 56], [true, false]),
                ];
                builds.into_iter().map(case).collect()
            }
            PathKind::Quantised(Activations::Float) => {
                case(|case| quantised::matmul(case, Activations::Float)).map(|case| vec![case])
            }
            PathKind::Quantised(_) => {
                case(|case| quantised::matmul(case, Activations::Int8ByBlock)).map(|case| vec![case])
            }
            PathKind::Integer => case(quantised::integer_conv).map(|case| vec![case]),
            PathKind::StridedWgmma => case(strided_conv).map(|case| vec![case]),
            PathKind::Conv => case(conv).map(|case| vec![case]),
            PathKind::FilterGradient => case(filter_gradient).map(|case| vec![case]),
            PathKind::Attention => case(attention).map(|case| vec![case]),
            PathKind::AttentionGradient => case(attention_gradient).map(|case| vec![case]),
        }
    }
}

fn weighted_matmul(case: &mut Case) -> Result<Value> {
    let (a, b) = (case.input(&[40, 136])?, case.weights(&[136, 72])?);
    case.graph.matmul(a, b)
}

fn transposed_matmul(case: &mut Case) -> Result<Value> {
    let (a, b) = (case.input(&[72, 40])?, case.input(&[40, 72])?);
    let (a, b) = (case.graph.transpose(a)?, case.graph.transpose(b)?);
    case.graph.matmul(a, b)
}

/// On the tile that its columns need. The rows reach the second warpgroup or a second tile, and a longer K reuses the
/// pipeline stages.
fn large_matmul(case: &mut Case, [batch, m, k, n]: [usize; 4], transposed: [bool; 2]) -> Result<Value> {
    case.tile = Some([128, n.next_power_of_two() as u32]);
    let mut matrix = |rows, columns, transposed| match transposed {
        true => case.input(&[batch, columns, rows]).and_then(|stored| case.graph.transpose(stored)),
        false => case.input(&[batch, rows, columns]),
    };
    let (a, b) = (matrix(m, k, transposed[0])?, matrix(k, n, transposed[1])?);
    case.graph.matmul(a, b)
}

fn conv(case: &mut Case) -> Result<Value> {
    let operands = [case.input(&[1, 6, 7, 16])?, case.weights(&[40, 3, 3, 16])?];
    let window = Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) };
    case.graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &operands)
}

/// Its tiles start within an image, and the last runs past the batch.
fn strided_conv(case: &mut Case) -> Result<Value> {
    case.tile = Some([128, 64]);
    let operands = [case.input(&[9, 9, 11, 72])?, case.weights(&[56, 1, 1, 72])?];
    let window = Window { strides: vec![2, 3], ..Window::new(&[1, 1]) };
    case.graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &operands)
}

fn filter_gradient(case: &mut Case) -> Result<Value> {
    let operands = [case.input(&[3, 6, 7, 16])?, case.input(&[3, 6, 7, 40])?];
    let window = Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) };
    case.graph.push(Op::Composite(Composite::FilterGradient { window, groups: 1, split_k: 1 }), &operands)
}

fn attention(case: &mut Case) -> Result<Value> {
    let qkv = [case.input(&[40, 32])?, case.input(&[72, 32])?, case.input(&[72, 32])?];
    case.graph.attention(qkv, None, 1.0, false)
}

/// The scale keeps the weights, and so their rounding errors, small.
fn attention_gradient(case: &mut Case) -> Result<Value> {
    let operands = [40, 72, 72, 40, 40].into_iter().map(|rows| case.input(&[rows, 32])).collect::<Result<Vec<_>>>()?;
    case.graph
        .push(Op::Composite(Composite::AttentionGradient { scale: Real(0.5), zero_nan: false, band: None }), &operands)
}

struct Case {
    graph: Graph,
    inputs: Vec<Array>,
    dtype: DType,
    rng: Rng,
    /// In place of the one that so small a GEMM would get.
    tile: Option<[u32; 2]>,
}

impl Case {
    /// Quarters within ±1, whose products and sums are exact even in TF32.
    fn array(&mut self, shape: &[usize]) -> Result<Array> {
        let values = (0..shape.iter().product()).map(|_| Scalar::from(f64::from(self.rng.i8(-4..=4)) / 4.0));
        Array::from_scalars(self.dtype, shape, values)
    }

    fn input(&mut self, shape: &[usize]) -> Result<Value> {
        let array = self.array(shape)?;
        let value = self.graph.input(array.ty());
        self.inputs.push(array);
        Ok(value)
    }

    fn weights(&mut self, shape: &[usize]) -> Result<Value> {
        self.array(shape).map(|array| self.graph.constant(array))
    }

    /// Whether the case uses matrix instructions; it is only run if so. A wrong answer is `ErrorKind::Unsupported`.
    async fn run(&self, run: Run<'_>, target: &Target) -> Result<bool> {
        let (plan, tuning) = (plan_for(&self.graph, MAX_BUFFERS, true), Arc::<Tuning>::default());
        let (mut plan, weights) = GpuPlan::new(plan, target.clone(), tuning.clone());
        plan.put_on_trial();
        if self.tile.is_some() {
            let (_, problems) = tuning.gemms_of(|| plan.schedule(&Sizes::new()));
            problems.keys().for_each(|problem| tuning.choose(problem, Some(Tiling { tile: self.tile, split_k: 1 })));
        }
        if !plan.schedule(&Sizes::new())?.dispatches.iter().any(|dispatch| dispatch.shader.uses_matrix) {
            return Ok(false);
        }
        let inputs: Vec<Data> = self.inputs.iter().cloned().map(Data::Host).collect();
        let output = run(plan, weights, inputs).await?;
        let expected = reference::evaluate(&self.graph, &self.inputs)?;
        // A few roundings of the result, and of attention's weights. A misplaced element is off by far more.
        let precision = if self.dtype == DType::BF16 { 3e-2 } else { 4e-3 };
        for (index, (found, expected)) in output.scalars().zip(expected[0].scalars()).enumerate() {
            let close = (found.as_f64() - expected.as_f64()).abs() <= precision * expected.as_f64().abs().max(1.0);
            if !close {
                return Err(Error::unsupported(format!("element {index} is {found} instead of {expected}")));
            }
        }
        Ok(true)
    }
}
