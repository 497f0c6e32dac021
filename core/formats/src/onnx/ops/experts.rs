//! Mixtures of experts, of the domain `com.microsoft`.
//!
//! One token runs through only the experts that it is routed to. Several all run through every expert.

use super::microsoft_quantised::{Blocks, activations, fields, format};
use super::prelude::*;

/// Each expert is a part of the graph.
const MAX_EXPERTS: i64 = 1024;

/// One of the linear layers, for all experts.
struct Layers {
    weights: Value,
    bias: Option<Value>,
    quantisation: Option<Quantisation>,
}

struct Quantisation {
    bits: usize,
    scales: Value,
    zeros: Option<Value>,
}

#[derive(Clone, Copy)]
enum Expert {
    Fixed(usize),
    /// An i64 scalar.
    Routed(Value),
}

impl Expert {
    fn part(self, cx: &mut Context, of_all: Value) -> ImportResult<Value> {
        Ok(match self {
            Self::Fixed(number) => cx.graph.entry(of_all, 0, number)?,
            Self::Routed(number) => cx.graph.take(of_all, number, 0)?,
        })
    }
}

impl Layers {
    fn apply(&self, cx: &mut Context, x: Value, expert: Expert) -> ImportResult<Value> {
        let weight = expert.part(cx, self.weights)?;
        let y = match &self.quantisation {
            Some(quantisation) => quantisation.blocks(cx, weight, expert)?.project(cx, x, activations(cx)?)?,
            None => cx.graph.transpose(weight).and_then(|weight| cx.graph.matmul(x, weight))?,
        };
        let bias = self.bias.map(|bias| expert.part(cx, bias)).transpose()?;
        cx.build(bias.into_iter().fold(y.into(), add))
    }
}

impl Quantisation {
    fn blocks(&self, cx: &mut Context, packed: Value, expert: Expert) -> ImportResult<Blocks> {
        let [n, bytes] = cx.shape_of_rank(packed)?;
        let k = known(&bytes)? as usize * 8 / self.bits;
        let scales = expert.part(cx, self.scales)?;
        let mut zeros = self.zeros.map(|zeros| expert.part(cx, zeros)).transpose()?;
        let blocks = cx.shape(scales).get(1).map_or(Ok(1), known)? as usize;
        if k == 0 || !k.is_multiple_of(blocks) {
            return invalid(format!("a row of {k} weights has {blocks} scales"));
        }
        let format = format(self.bits, k / blocks)?;
        // With one scale for a row, the zero points of neighbouring rows share a byte.
        if let Some(shared) = zeros.filter(|&zeros| cx.graph.rank(zeros) == 1) {
            let apart = fields(cx, shared, self.bits, n.clone())?;
            zeros = Some(cx.graph.cast(apart, DType::F32)?);
        }
        Ok(Blocks { format, n, k, packed, scales, zeros })
    }
}

pub fn plain(cx: &mut Context) -> ImportResult<Value> {
    let layers = [2, 4, 6].map(|first| {
        let bias = cx.optional(first + 1);
        Some(Layers { weights: cx.optional(first)?, bias, quantisation: None })
    });
    mixture(cx, layers, None)
}

pub fn quantised(cx: &mut Context) -> ImportResult<Value> {
    if cx.get("weights_prepacked", -1i64)? == 1 {
        return unsupported("a prepacked weight");
    }
    // The scales' shapes tell the block.
    ["block_size", "quant_type", "accuracy_level"].into_iter().for_each(|name| cx.irrelevant(name));
    let layers = |number: usize| -> ImportResult<Option<Layers>> {
        let bits = cx.get(&format!("fc{}_expert_weight_bits", number + 1), cx.get("expert_weight_bits", 4)?)?;
        let first = 2 + 3 * number;
        let Some(weights) = cx.optional(first) else { return Ok(None) };
        let quantisation = Quantisation { bits, scales: cx.input(first + 1)?, zeros: cx.optional(11 + number) };
        Ok(Some(Layers { weights, bias: cx.optional(first + 2), quantisation: Some(quantisation) }))
    };
    let (layers, shares) = ([layers(0)?, layers(1)?, layers(2)?], cx.optional(14));
    mixture(cx, layers, shares)
}

/// `shares` take the place of the router's softmax.
fn mixture(cx: &mut Context, layers: [Option<Layers>; 3], shares: Option<Value>) -> ImportResult<Value> {
    let [Some(first), Some(second), third] = layers else { return invalid("it lacks the weights of fc1 or fc2") };
    let (input, logits) = (cx.input(0)?, cx.widen(cx.input(1)?)?);
    let [tokens, count] = cx.shape_of_rank(logits)?;
    let [experts, _, _] = cx.shape_of_rank(first.weights)?;
    if !cx.graph.assume_equal(&count, &experts) {
        return invalid(format!("it routes to {count} experts, and has the weights of {experts}"));
    }
    if known(&experts)? > MAX_EXPERTS {
        return unsupported(format_args!("a mixture of more than {MAX_EXPERTS} experts"));
    }
    let k = cx.get("k", 1usize)?;
    let chosen = ops::top_k(cx.graph, logits, 1, &k.into(), ops::Order::Descending)?.indices;
    let shares = match shares {
        Some(given) => cx.graph.cast(given, cx.graph.dtype(logits))?,
        None => cx.graph.softmax(logits, 1)?,
    };
    let mut shares = cx.graph.push(Op::Gather { axis: 1 }, &[shares, chosen])?;
    if cx.get("normalize_routing_weights", false)? {
        let total = cx.graph.reduce(ReduceOp::Sum, shares, &[1])?;
        shares = cx.build(div(shares, total))?;
    }

    let width = cx.shape(input).pop().unwrap_or(Dim::ONE);
    let x = cx.graph.reshape(input, &[tokens.clone(), width])?;
    let is_one_token = cx.guess(&tokens, &Dim::ONE) && cx.assume(&Dim::ONE, &tokens, true);
    let mut total = cx.graph.scalar(cx.graph.dtype(shares), 0);
    for number in 0..if is_one_token { k } else { known(&experts)? as usize } {
        let (expert, share) = if is_one_token {
            let routed = cx.graph.entry(chosen, 0, 0).and_then(|chosen| cx.graph.entry(chosen, 0, number))?;
            (Expert::Routed(routed), cx.graph.slice(shares, 1, number.into(), 1, Dim::ONE)?)
        } else {
            (Expert::Fixed(number), super::reduce::sum(cx, select(equal(chosen, number as f64), shares, 0.0), &[1])?)
        };
        let gate = first.apply(cx, x, expert)?;
        let linear = third.as_ref().map(|third| third.apply(cx, x, expert)).transpose()?;
        let hidden = activated(cx, gate, linear).and_then(|hidden| cx.narrow(hidden, x))?;
        let y = cast(second.apply(cx, hidden, expert)?, cx.graph.dtype(shares));
        // An expert that a token is not routed to may overflow on it.
        total = cx.build(add(total, select(equal(share, 0.0), 0.0, mul(y, share))))?;
    }
    let y = cx.narrow(total, input)?;
    Ok(cx.graph.reshape(y, &cx.shape(input))?)
}

fn activated(cx: &mut Context, gate: Value, linear: Option<Value>) -> ImportResult<Formula> {
    let (kind, gate) = (cx.get("activation_type", "relu")?, cx.widen(gate)?);
    let (alpha, beta) = (cx.get("activation_alpha", 1.0)?, cx.get("activation_beta", 0.0)?);
    let (limit, limits_result) =
        (cx.get("swiglu_limit", f64::INFINITY)?, cx.get("swiglu_limit_after_activation", false)?);
    let (fusion, half) = (cx.get("swiglu_fusion", 0i64)?, cx.shape(gate)[1].div_floor(&2.into()));
    let (gate, linear) = match (kind, linear) {
        ("swiglu" | "geglu", None) => {
            let (start, step) = if fusion == 2 { (half.clone(), 1) } else { (Dim::ONE, 2) };
            (cx.graph.slice(gate, 1, Dim::ZERO, step, half.clone())?, Some(cx.graph.slice(gate, 1, start, step, half)?))
        }
        _ => (gate, linear.map(|linear| cx.widen(linear)).transpose()?),
    };
    let swish = |x: Formula| mul(&x, sigmoid(mul(&x, alpha)));
    let active = match kind {
        "relu" => max(gate, 0.0),
        "relu2" => mul(max(gate, 0.0), max(gate, 0.0)),
        "gelu" | "geglu" => Formula::map(MapOp::GeluTanh, vec![gate.into()]),
        "silu" => mul(gate, sigmoid(gate)),
        "swiglu" if limits_result => min(swish(gate.into()), limit),
        "swiglu" => swish(min(gate, limit)),
        _ => gate.into(),
    };
    Ok(match linear {
        Some(linear) if kind == "swiglu" => mul(active, add(min(max(linear, -limit), limit), beta)),
        Some(linear) => mul(active, linear),
        None => active,
    })
}
