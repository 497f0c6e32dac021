//! The launches of a batch of clusters (`launch_fusion`). Each cluster has a run of the grid's workgroups.
//!
//! A cluster's reductions walk their elements together. The thread that ends up with their totals then takes its
//! position through all the cluster's kernels. Those that are split leave partial results in an earlier launch.

use tensorweft_compiler::{Buffer, BufferId, Expr, Kernel, Work};
use tensorweft_graph::{DType, Dim, ReduceOp, Result, Sizes};

use super::context::Context;
use super::index::{count, div_ceil, guess, lanes_for, last, unravel};
use super::reduce::{self, SPLITS};
use super::reduction_group::{Fold, ReductionGroup, lies_across};
use super::{Form, Generated, SCRATCH};
use crate::ir::{Builder, Type, Val, Var};
use crate::launch_fusion::mean_for;
use crate::library::dtypes::register;
use crate::target::Abilities;

const THREADS: u32 = 256;

pub(crate) struct Cluster<'a> {
    pub(crate) kernels: &'a [Kernel],
    pub(crate) is_split: bool,
}

/// Whether a kernel is a reduction that would leave most of a GPU idle in one launch.
pub(crate) fn splits_cluster(kernel: &Kernel, sizes: &Sizes) -> Result<bool> {
    let Work::Reduce { source, shape, kept, .. } = &kernel.work else { return Ok(false) };
    let results = count(&shape[..*kept]).size_at(sizes)?;
    let len = count(&shape[*kept..]).size_at(sizes)?;
    // A workgroup takes 32 results that lie side by side.
    let is_narrow = lies_across(source, kept - 1, shape.len() - 1) && results <= 4096 && len >= 1 << 13;
    Ok(is_narrow || reduce::should_split(kernel, sizes)?)
}

/// How a reduction keeps what it has seen.
#[derive(Clone, Copy)]
enum Summary {
    Total(ReduceOp, DType),
    /// The count, the mean and the sum of squared deviations from it, which are joined by Chan's method.
    Deviations,
}

/// The values of a summary, for each of a thread's results.
type Summaries<'b> = Vec<Vec<Val<'b>>>;

impl Summary {
    fn types(self) -> Vec<Type> {
        match self {
            Self::Total(_, dtype) => vec![register(dtype)],
            Self::Deviations => vec![Type::F32; 3],
        }
    }

    fn of_none<'b>(self, cx: &Context<'b>) -> Vec<Val<'b>> {
        match self {
            Self::Total(op, dtype) => vec![Fold::Exact(op, dtype).identity(cx)],
            Self::Deviations => vec![cx.b.f32(0.0); 3],
        }
    }

    fn of_one(self, x: Val<'_>) -> Vec<Val<'_>> {
        match self {
            Self::Total(..) => vec![x],
            Self::Deviations => vec![x.builder.f32(1.0), x, x.builder.f32(0.0)],
        }
    }

    fn join<'b>(self, a: &[Val<'b>], b: &[Val<'b>]) -> Vec<Val<'b>> {
        if let Self::Total(op, dtype) = self {
            return vec![Fold::Exact(op, dtype).join(a[0], b[0])];
        }
        let count = a[0] + b[0];
        let gap = (b[1] - a[1]).opaque();
        let step = gap * (b[0] / count.max(1.0));
        vec![count, a[1] + step, a[2] + b[2] + step * a[0] * gap]
    }

    fn across_group<'b>(self, cx: &Context<'b>, group: ReductionGroup, held: &Summaries<'b>) -> Summaries<'b> {
        let fold = |fold: Fold, term: &dyn Fn(usize) -> Val<'b>| {
            let totals = group.fold(cx, fold, &Vec::from_iter((0..held.len()).map(term)));
            if group.size > 1 {
                cx.b.barrier();
                cx.release_shared();
            }
            totals
        };
        if let Self::Total(op, dtype) = self {
            return fold(Fold::Exact(op, dtype), &|lane| held[lane][0]).into_iter().map(|total| vec![total]).collect();
        }
        let counts = fold(Fold::SUM, &|lane| held[lane][0]);
        let means = fold(Fold::SUM, &|lane| held[lane][1] * (held[lane][0] / counts[lane].max(1.0)));
        let squares = fold(Fold::SUM, &|lane| {
            let gap = (held[lane][1] - means[lane]).opaque();
            held[lane][2] + gap * held[lane][0] * gap
        });
        (0..held.len()).map(|lane| vec![counts[lane], means[lane], squares[lane]]).collect()
    }
}

/// The reductions of a cluster.
struct Reductions<'a> {
    members: Vec<(Summary, &'a Expr)>,
    kept: &'a [Dim],
    folded: &'a [Dim],
    across: bool,
    /// The results that one thread has.
    lanes: u32,
}

impl<'a> Cluster<'a> {
    fn results(&self) -> Dim {
        self.kernels[0].output.view.count()
    }

    fn lanes(&self) -> u32 {
        self.kernels.iter().map(|kernel| lanes_for(last(kernel.shape()))).min().unwrap_or(1)
    }

    fn reductions(&self) -> Option<Reductions<'a>> {
        let mut members = Vec::new();
        let mut axes = None;
        for kernel in self.kernels {
            let Work::Reduce { op, source, shape, kept } = &kernel.work else { continue };
            axes = Some(shape.split_at(*kept));
            members.push(match mean_for(kernel, self.kernels).and_then(|mean| mean.work.source()) {
                Some(terms) => (Summary::Deviations, terms),
                None => (Summary::Total(*op, source.dtype().accumulator()), source),
            });
        }
        let (kept, folded) = axes?;
        let across = lies_across(members[0].1, kept.len() - 1, kept.len() + folded.len() - 1);
        let lanes = if across { self.lanes().min(lanes_for(last(kept))) } else { 1 };
        Some(Reductions { members, kept, folded, across, lanes })
    }

    /// The 32-bit words of partial results that it leaves in the scratch.
    pub(crate) fn scratch_words(&self) -> Dim {
        let members = self.reductions().filter(|_| self.is_split).into_iter().flat_map(|all| all.members);
        self.results() * SPLITS * members.map(|(summary, _)| summary.types().len()).sum::<usize>()
    }

    /// Takes `lanes` positions from `first` through the kernels. `totals` has the results of each reduction in turn.
    fn finish<'b>(
        &self,
        cx: &Context<'b>,
        first: Val<'b>,
        lanes: u32,
        totals: &[Summaries<'b>],
        internal: &[BufferId],
    ) {
        let mut totals = totals.iter();
        cx.at_one_position(|| {
            for kernel in self.kernels {
                let mut results = Vec::new();
                if let Work::Reduce { op, shape, kept, .. } = &kernel.work {
                    let len = cx.b.dim(&count(&shape[*kept..])).to(Type::F32);
                    let summaries = totals.next().expect("each reduction has its totals");
                    let of_lanes = summaries.iter().map(|summary| summary[summary.len() - 1]);
                    results
                        .extend(of_lanes.map(|total| if *op == ReduceOp::Mean { total.quotient(len) } else { total }));
                }
                let at = unravel(first, kernel.shape());
                let values = cx.evaluate(&kernel.epilogue, &at, at.len() - 1, lanes, &results);
                cx.hold(&kernel.output, &values);
                if !internal.contains(&kernel.output.buffer) {
                    cx.store(kernel, &at, &values);
                }
            }
        });
    }
}

/// What a reduction group walks over.
#[derive(Clone, Copy, PartialEq)]
enum Walk {
    Whole,
    OneSplit,
    PartialResults,
}

impl Reductions<'_> {
    /// The elements that a thread loads at once.
    fn load_lanes(&self) -> u32 {
        if self.across { 1 } else { lanes_for(last(self.folded)) }
    }

    fn rows(&self) -> Dim {
        div_ceil(&count(self.kept), self.lanes)
    }

    fn loads(&self, walk: Walk) -> Dim {
        if walk == Walk::PartialResults { SPLITS.into() } else { div_ceil(&count(self.folded), self.load_lanes()) }
    }

    fn group(&self, walk: Walk) -> ReductionGroup {
        let expected = if walk == Walk::OneSplit { u64::MAX } else { guess(&self.loads(walk)) };
        let group = match self.across || walk == Walk::PartialResults {
            true => ReductionGroup::across(expected, guess(&self.rows()), 32 / self.lanes),
            false => ReductionGroup::along(expected),
        };
        ReductionGroup { per_workgroup: THREADS / group.size, ..group }
    }

    fn workgroups(&self, walk: Walk) -> Dim {
        self.group(walk).workgroups(&self.rows()) * if walk == Walk::OneSplit { SPLITS } else { 1 }
    }

    /// Where one value of a split's summaries lies, in the cluster's part of the scratch.
    fn partial_place<'b>(&self, plane: u32, split: Val<'b>, result: Val<'b>) -> Val<'b> {
        (split + plane * SPLITS as u32) * &count(self.kept) + result
    }

    /// By member and by result, the summaries of one load.
    fn load<'b>(&self, cx: &Context<'b>, first: Val<'b>, load: Val<'b>) -> Vec<Summaries<'b>> {
        let at = [unravel(first, self.kept), unravel(load * self.load_lanes(), self.folded)].concat();
        let axis = if self.across { self.kept.len() - 1 } else { at.len() - 1 };
        let summarise = |&(summary, source): &(Summary, &Expr)| {
            let values = cx.evaluate(source, &at, axis, self.lanes * self.load_lanes(), &[]);
            let each = values.into_iter().map(|x| summary.of_one(x));
            if self.across { each.collect() } else { Vec::from_iter(each.reduce(|a, b| summary.join(&a, &b))) }
        };
        cx.at_one_position(|| self.members.iter().map(summarise).collect())
    }

    fn load_partial<'b>(&self, cx: &Context<'b>, start: &Dim, first: Val<'b>, split: Val<'b>) -> Vec<Summaries<'b>> {
        let scratch = cx.typed_source(SCRATCH, DType::U32);
        let mut planes = 0..;
        let mut load = |summary: Summary| {
            let mut summaries = vec![Vec::new(); self.lanes as usize];
            for (ty, plane) in summary.types().into_iter().zip(&mut planes) {
                let words = scratch.load(self.partial_place(plane, split, first) + start, self.lanes);
                summaries.iter_mut().zip(words).for_each(|(summary, word)| summary.push(from_word(word, ty)));
            }
            summaries
        };
        self.members.iter().map(|&(summary, _)| load(summary)).collect()
    }

    fn store_partial<'b>(&self, cx: &Context<'b>, start: &Dim, first: Val<'b>, split: Val<'b>, all: &[Summaries<'b>]) {
        let planes = all.iter().flat_map(|summaries| (0..summaries[0].len()).map(move |value| (summaries, value)));
        for (plane, (summaries, value)) in (0..).zip(planes) {
            let words = Vec::from_iter(summaries.iter().map(|summary| to_word(summary[value])));
            cx.output().store((self.partial_place(plane, split, first) + start) / self.lanes, &words);
        }
    }

    /// Calls `finish` in one thread for each result, with its position, the split and the summaries.
    fn run<'b>(
        &self,
        cx: &Context<'b>,
        (walk, scratch_start): (Walk, &Dim),
        workgroup: Val<'b>,
        finish: &dyn Fn(Val<'b>, Val<'b>, &[Summaries<'b>]),
    ) {
        let b = cx.b;
        let (group, loads) = (self.group(walk), self.loads(walk));
        let splits = if walk == Walk::OneSplit { SPLITS as u32 } else { 1 };
        let split = workgroup % splits;
        let row = group.number(cx, workgroup / splits);
        let (is_active, first) = (row.below(&self.rows()), row * self.lanes);
        let start = |summary: Summary| Vec::from_iter(summary.of_none(cx).into_iter().map(|x| b.var(x)));
        let running: Vec<Vec<Vec<Var<'b>>>> =
            self.members.iter().map(|&(summary, _)| (0..self.lanes).map(|_| start(summary)).collect()).collect();
        let get = |vars: &Vec<Var<'b>>| Vec::from_iter(vars.iter().map(|var| var.get()));
        b.repeat(&div_ceil(&loads, group.size * splits), |step| {
            let load = step * (group.size * splits) + (split * group.size + group.member(cx));
            b.when(is_active & load.below(&loads), || {
                let loaded = match walk {
                    Walk::PartialResults => self.load_partial(cx, scratch_start, first, load),
                    _ => self.load(cx, first, load),
                };
                for ((&(summary, _), running), loaded) in self.members.iter().zip(&running).zip(loaded) {
                    for (vars, loaded) in running.iter().zip(loaded) {
                        vars.iter().zip(summary.join(&get(vars), &loaded)).for_each(|(var, x)| var.set(x));
                    }
                }
            });
        });
        let members = self.members.iter().zip(&running);
        let totals =
            members.map(|(&(summary, _), running)| summary.across_group(cx, group, &running.iter().map(get).collect()));
        let totals: Vec<Summaries<'b>> = totals.collect();
        b.when(is_active & group.member(cx).equals(0), || finish(first, split, &totals));
    }
}

fn to_word(x: Val<'_>) -> Val<'_> {
    if x.ty() == Type::F32 { x.bits() } else { x.to(Type::U32) }
}

fn from_word(word: Val<'_>, ty: Type) -> Val<'_> {
    match ty {
        Type::F32 => word.as_float(),
        Type::Bool => word.above(0),
        _ => word,
    }
}

/// `internal` are the temporaries that are not stored.
pub(crate) fn generate_batch(
    clusters: &[Cluster],
    internal: &[BufferId],
    buffers: &[Buffer],
    can: &Abilities,
) -> Vec<Generated> {
    let launch = |is_partial: bool| {
        let b = Builder::default();
        let cx = Context::without_output(&b, &clusters[0].kernels[0], Form::GENERAL, buffers, can);
        let kernels = || clusters.iter().flat_map(|cluster| cluster.kernels);
        if is_partial {
            cx.bind_output(SCRATCH, DType::U32);
        }
        for kernel in kernels().filter(|kernel| !is_partial && !internal.contains(&kernel.output.buffer)) {
            cx.bind_output(kernel.output.buffer, kernel.epilogue.dtype());
        }
        let (mut groups, mut scratch_start) = (Dim::ZERO, Dim::ZERO);
        for cluster in clusters.iter().filter(|cluster| cluster.is_split || !is_partial) {
            // It wraps for the workgroups of earlier clusters.
            let workgroup = b.group() - &groups;
            groups = groups + generate_cluster(&cx, cluster, workgroup, (is_partial, &scratch_start), internal);
            scratch_start = scratch_start + cluster.scratch_words();
        }
        let name = match kernels().all(|kernel| kernel.work == Work::Map) {
            true => "updates",
            false if is_partial => "reductions_part",
            false => "reductions",
        };
        let (buffers, maps) = cx.into_bindings();
        Generated { name, program: b.finish(THREADS), buffers, maps, groups, tile: None, is_main: false }
    };
    let is_split = clusters.iter().any(|cluster| cluster.is_split);
    is_split.then(|| launch(true)).into_iter().chain([launch(false)]).collect()
}

/// Gives the number of its workgroups.
fn generate_cluster<'b>(
    cx: &Context<'b>,
    cluster: &Cluster,
    workgroup: Val<'b>,
    (is_partial, scratch_start): (bool, &Dim),
    internal: &[BufferId],
) -> Dim {
    let b = cx.b;
    let Some(reductions) = cluster.reductions() else {
        let (lanes, results) = (cluster.lanes(), cluster.results());
        let groups = div_ceil(&results, THREADS * lanes);
        b.when(workgroup.below(&groups), || {
            let first = (workgroup * THREADS + b.thread()) * lanes;
            b.when(first.below(&results), || cluster.finish(cx, first, lanes, &[], internal));
        });
        return groups;
    };
    let walk = match is_partial {
        true => Walk::OneSplit,
        false if cluster.is_split => Walk::PartialResults,
        false => Walk::Whole,
    };
    let groups = reductions.workgroups(walk);
    b.when(workgroup.below(&groups), || {
        reductions.run(cx, (walk, scratch_start), workgroup, &|first, split, totals| match walk {
            Walk::OneSplit => reductions.store_partial(cx, scratch_start, first, split, totals),
            _ => cluster.finish(cx, first, reductions.lanes, totals, internal),
        });
    });
    groups
}
