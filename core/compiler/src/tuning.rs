//! The GEMM tilings that were measured to suit one device, and the GEMMs that could be measured.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Mutex;

use tensorweft_graph::{DType, Dim, List, Result, Sizes, TensorType};

use crate::{Access, Buffer, BufferId, Expr, Kernel, Plan, Role, Term, View, Work};

/// How a matmul or conv is cut up. Any tiling is right for any sizes; it decides only the speed and the order of sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The most rows and columns that a workgroup computes, or `None` for a matmul that goes row by row.
    pub tile: Option<[u32; 2]>,
    /// K is cut into this many parts, which a second launch adds.
    pub split_k: u32,
}

impl Tiling {
    pub const MAX_SPLIT_K: u32 = 16;
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tile {
            Some([rows, columns]) => write!(f, "{rows}x{columns}/{}", self.split_k),
            None => write!(f, "rows/{}", self.split_k),
        }
    }
}

impl FromStr for Tiling {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (tile, split_k) = text.split_once('/')?;
            let tile = match tile.split_once('x') {
                Some((rows, columns)) => Some([rows.parse().ok()?, columns.parse().ok()?]),
                None => (tile == "rows").then_some(None)?,
            };
            Some(Self {
                tile,
                split_k: split_k.parse().ok().filter(|split_k| (1..=Self::MAX_SPLIT_K).contains(split_k))?,
            })
        };
        parse().ok_or_else(|| format!("{text:?} is not a tiling"))
    }
}

/// What the plans of one device share. A plan looks its GEMMs up when it first runs at some sizes.
#[derive(Default)]
pub struct Tuning(Mutex<State>);

#[derive(Default)]
struct State {
    chosen: BTreeMap<String, Tiling>,
    met: Option<BTreeMap<String, TunableGemm>>,
}

/// One GEMM by itself, with no epilogue: a plan of one kernel, whose inputs are numbered in the order of its buffers.
#[derive(Clone)]
pub struct TunableGemm {
    pub plan: Plan,
    pub sizes: Sizes,
}

impl Tuning {
    fn state(&self) -> crate::LockGuard<'_, State> {
        crate::lock(&self.0)
    }

    /// By the GEMM's description.
    pub fn chosen(&self) -> BTreeMap<String, Tiling> {
        self.state().chosen.clone()
    }

    /// With `None`, the GEMM goes back to its usual tiling.
    pub fn choose(&self, gemm: &str, tiling: Option<Tiling>) {
        match tiling {
            Some(tiling) => self.state().chosen.insert(gemm.into(), tiling),
            None => self.state().chosen.remove(gemm),
        };
    }

    /// The GEMMs that are looked up during `work`, by their descriptions.
    pub fn gemms_of<T>(&self, work: impl FnOnce() -> T) -> (T, BTreeMap<String, TunableGemm>) {
        self.state().met = Some(BTreeMap::new());
        let result = work();
        (result, self.state().met.take().unwrap_or_default())
    }

    /// The choice for a kernel that is a matmul, a conv or a filter's gradient.
    pub fn look_up(&self, plan: &Plan, kernel: &Kernel, sizes: &Sizes) -> Result<Option<Tiling>> {
        let State { chosen, met } = &mut *self.state();
        if chosen.is_empty() && met.is_none() {
            return Ok(None);
        }
        let description = describe(plan, kernel, sizes)?;
        let choice = chosen.get(&description).copied();
        if let Some(met) = met {
            met.entry(description).or_insert_with(|| TunableGemm { plan: alone(plan, kernel), sizes: sizes.clone() });
        }
        Ok(choice)
    }
}

/// Such as `matmul f32[≤128, 384] f32[384, 1536]`. A symbolic size counts as the next power of two, so that near sizes
/// share a choice, and `'` marks an operand whose last axis is not contiguous.
fn describe(plan: &Plan, kernel: &Kernel, sizes: &Sizes) -> Result<String> {
    let bucket = |dim: &Dim| match dim.known() {
        Some(size) => Ok(size.to_string()),
        None => dim.size_at(sizes).map(|size| format!("≤{}", size.next_power_of_two())),
    };
    let mut text = kernel.work.name().to_owned();
    if let Work::Conv { window, .. } | Work::FilterGradient { window, .. } = kernel.work.gemm() {
        text += &format!(" {window}");
    }
    for Access { buffer, view } in kernel.work.gemm().operands() {
        let shape = view.shape.iter().map(bucket).collect::<Result<Vec<_>>>()?;
        let mark = if view.strides.last() == Some(&Dim::ONE) { "" } else { "'" };
        text += &format!(" {}{}{mark}", plan.buffer(*buffer).dtype, List(&shape));
    }
    Ok(text)
}

fn alone(plan: &Plan, kernel: &Kernel) -> Plan {
    let mut buffers = vec![Buffer { dtype: DType::F32, len: Dim::ZERO, role: Role::Unused }; plan.buffers.len()];
    let mut operands: Vec<BufferId> = kernel.work.operands().into_iter().map(|access| access.buffer).collect();
    let dtype = if matches!(kernel.work, Work::Integer { .. }) { DType::I32 } else { plan.buffer(operands[0]).dtype };
    operands.sort();
    operands.dedup();
    for (position, id) in operands.into_iter().enumerate() {
        let Buffer { dtype, len, .. } = plan.buffer(id);
        buffers[id.0] = Buffer { dtype: *dtype, len: len.clone(), role: Role::Input(position) };
    }
    let output = Access { buffer: BufferId(buffers.len()), view: View::dense(kernel.shape()) };
    buffers.push(Buffer { dtype, len: output.view.count(), role: Role::Output(0) });
    let outputs = vec![TensorType::new(dtype, kernel.shape().to_vec())];
    Plan {
        buffers,
        kernels: vec![Kernel { epilogue: Expr::of(dtype, Term::Result), output, ..kernel.clone() }],
        outputs,
        varying: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tiling_is_read_as_it_is_written() {
        for text in ["64x16/1", "rows/16"] {
            assert_eq!(text.parse::<Tiling>().unwrap().to_string(), text);
        }
        for text in ["", "64x64", "64/2", "rows/0", "rows/17", "-1x4/1"] {
            assert!(text.parse::<Tiling>().is_err(), "{text}");
        }
    }
}
