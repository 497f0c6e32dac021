//! Finds the fastest tiling of one matmul or conv.
//!
//! Its operands are made so that every sum is exact in any order. A tiling must therefore give the very values of the
//! usual one, which `weft selftest` holds to the reference.

use std::time::Instant;

use fastrand::Rng;
use pollster::block_on;
use tensorweft_compiler::{
    Access, Buffer, BufferId, Data, Executable, Expr, Kernel, Plan, Role, Term, Tiling, TunableGemm, Tuning, View, Work,
};
use tensorweft_graph::{Array, Dim, Scalar, TensorType};

use crate::{AsDevice, Device, Error, Result};

/// A smaller gain is lost in the noise.
const LEAST_GAIN: f64 = 0.05;
const TIMED_RUNS: usize = 7;

/// Starting a run and waiting for it can take longer than a kernel does. So a run repeats a short one, to last this long.
const RUN_MS: f64 = 2.0;
const MOST_REPEATS: f64 = 32.0;

pub struct Found {
    pub tiling: Option<Tiling>,
    pub tried: usize,
    pub wrong: Vec<Tiling>,
    pub usual_ms: f64,
    pub ms: f64,
}

struct Bench<'a> {
    device: &'a Device,
    tuning: &'a Tuning,
    name: &'a str,
    product: &'a TunableGemm,
    inputs: Vec<Data>,
}

pub fn search(device: &Device, tuning: &Tuning, name: &str, product: &TunableGemm) -> Result<Found> {
    let bench = Bench { device, tuning, name, product, inputs: operands(device, product)? };
    let once = bench.load(None, 1)?;
    let expected = bench.result(&*once)?;
    let repeats = (RUN_MS / bench.time(&*once)?).clamp(1.0, MOST_REPEATS) as usize;
    let (mut seen, mut wrong, mut timed) = (vec![bench.kernels(&*bench.load(None, repeats)?)?], Vec::new(), Vec::new());
    for tiling in tensorweft_kernels::candidates(&product.plan.kernels[0], &product.sizes)? {
        let loaded = bench.load(Some(tiling), repeats)?;
        let kernels = bench.kernels(&*loaded)?;
        if seen.contains(&kernels) {
            continue;
        }
        seen.push(kernels);
        match bench.result(&*loaded)?.scalars().map(Scalar::as_f64).eq(expected.scalars().map(Scalar::as_f64)) {
            true => timed.push((bench.time(&*loaded)?, tiling)),
            false => wrong.push(tiling),
        }
    }

    // The least of many times flatters its tiling, so the winner is timed afresh beside the usual one.
    let winner = timed.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, tiling)| tiling);
    let usual_ms = bench.time(&*bench.load(None, repeats)?)? / repeats as f64;
    let rival = winner.map(|tiling| bench.time(&*bench.load(Some(tiling), repeats)?)).transpose()?;
    let faster = rival.map(|ms| ms / repeats as f64).filter(|&ms| ms < usual_ms * (1.0 - LEAST_GAIN));
    let tiling = faster.and(winner);
    tuning.choose(name, tiling);
    Ok(Found { tiling, tried: seen.len() - 1, wrong, usual_ms, ms: faster.unwrap_or(usual_ms) })
}

impl Bench<'_> {
    /// The plan takes the tiling when it first runs, which it must do before the next is loaded.
    fn load(&self, tiling: Option<Tiling>, repeats: usize) -> Result<Box<dyn Executable>> {
        self.tuning.choose(self.name, tiling);
        self.device.handle().load(repeated(&self.product.plan, repeats))
    }

    fn kernels(&self, loaded: &dyn Executable) -> Result<Vec<String>> {
        Ok(loaded.report(&self.product.sizes)?.launches.into_iter().map(|launch| launch.kernel).collect())
    }

    fn result(&self, loaded: &dyn Executable) -> Result<Array> {
        block_on(loaded.run(&self.product.sizes, &self.inputs)?[0].read())
    }

    /// Of a whole run, once it is warm enough to be replayed as a graph.
    fn time(&self, loaded: &dyn Executable) -> Result<f64> {
        const WARM_UP_RUNS: usize = 2;
        let run = |_| {
            let start = Instant::now();
            block_on(loaded.run(&self.product.sizes, &self.inputs)?[1].read())
                .map(|_| start.elapsed().as_secs_f64() * 1e3)
        };
        let mut times = (0..WARM_UP_RUNS + TIMED_RUNS).map(run).collect::<Result<Vec<_>, Error>>()?;
        let warm = &mut times[WARM_UP_RUNS..];
        warm.sort_by(f64::total_cmp);
        Ok(warm[TIMED_RUNS / 2])
    }
}

/// The kernel several times over, with its first element as a second output that is cheap to wait for.
fn repeated(plan: &Plan, repeats: usize) -> Plan {
    let (mut plan, product) = (plan.clone(), plan.kernels[0].clone());
    let (dtype, view) = (product.epilogue.dtype(), View::dense(&[Dim::ONE]));
    let epilogue = Expr::of(dtype, Term::Load(Access { buffer: product.output.buffer, view: view.clone() }));
    let output = Access { buffer: BufferId(plan.buffers.len()), view };
    plan.buffers.push(Buffer { dtype, len: Dim::ONE, role: Role::Output(1) });
    plan.outputs.push(TensorType::new(dtype, vec![Dim::ONE]));
    plan.kernels = vec![product.clone(); repeats];
    plan.kernels.push(Kernel { work: Work::Map, epilogue, output, ..product });
    plan
}

/// Floats are halves within ±1, and quantised values have a bit in each of their pairs.
fn operands(device: &Device, TunableGemm { plan, sizes }: &TunableGemm) -> Result<Vec<Data>> {
    let mut rng = Rng::with_seed(1);
    let operand = |Buffer { dtype, len, .. }: &Buffer| {
        let draw = |_| match dtype.is_float() {
            true => Scalar::from(f64::from(rng.i8(-2..=2)) / 2.0),
            false => Scalar::from(rng.i64(0..256) & 0x55),
        };
        let len = len.size_at(sizes)?;
        device.handle().upload(&Array::from_scalars(*dtype, &[len], (0..len).map(draw))?)
    };
    plan.buffers.iter().filter(|buffer| matches!(buffer.role, Role::Input(_))).map(operand).collect()
}
