//! Temporaries that are alive together never share memory, and those that are not do.

use tensorweft_compiler::memory::Liveness;
use tensorweft_compiler::{BufferId, Plan, Role, plan_for};
use tensorweft_graph::{DType, Dim, Graph, MapOp, Sizes, TensorType};

fn sizes() -> Sizes {
    Sizes::from([("n".into(), 100)])
}

/// Sums and concatenations of values from up to `reach` steps back.
fn tangle(seed: u64, reach: usize) -> Plan {
    let (mut graph, mut rng) = (Graph::new(), fastrand::Rng::with_seed(seed));
    let mut values = vec![graph.input(TensorType::new(DType::F32, vec![Dim::symbol("n")]))];
    for _ in 0..40 {
        let (last, earlier) =
            (values[values.len() - 1], values[rng.usize(values.len().saturating_sub(reach)..values.len())]);
        let next = if graph.shape(last) == graph.shape(earlier) && (reach == 1 || rng.bool()) {
            graph.map(MapOp::Add, &[last, earlier])
        } else {
            graph
                .concat(&[last, earlier], 0)
                .and_then(|x| graph.slice(x, 0, 0.into(), 1, Dim::symbol("n") * rng.i64(1..3)))
        };
        values.push(next.unwrap());
    }
    graph.outputs = vec![values[values.len() - 1]];
    plan_for(&graph, 8, false)
}

#[test]
fn live_temporaries_are_kept_apart() {
    for plan in (0..50).map(|seed| tangle(seed, 6)) {
        let (arena, slots) =
            (Liveness::of(&plan).arena(&sizes(), 64).unwrap(), Liveness::of(&plan).slots(&sizes()).unwrap());
        let life = |id: usize| {
            let touches = |kernel: &tensorweft_compiler::Kernel| {
                kernel.output.buffer.0 == id || kernel.reads().contains(&BufferId(id))
            };
            (plan.kernels.iter().position(touches), plan.kernels.iter().rposition(touches))
        };
        let bytes = |id: usize| plan.buffers[id].len.size_at(&sizes()).unwrap() * 4;
        let temporaries: Vec<usize> =
            (0..plan.buffers.len()).filter(|&id| plan.buffers[id].role == Role::Temporary).collect();
        assert!(temporaries.len() > 30);
        for &a in &temporaries {
            assert!(arena.offsets[a] % 64 == 0 && arena.offsets[a] + bytes(a) <= arena.bytes);
            assert!(bytes(a) <= slots.bytes[slots.slot_of[a].unwrap()]);
            for &b in temporaries.iter().filter(|&&b| b < a && life(a).0 <= life(b).1 && life(b).0 <= life(a).1) {
                assert!(
                    arena.offsets[a] + bytes(a) <= arena.offsets[b] || arena.offsets[b] + bytes(b) <= arena.offsets[a]
                );
                assert_ne!(slots.slot_of[a], slots.slot_of[b]);
            }
        }
    }
}

#[test]
fn a_chain_needs_room_for_two_values() {
    let liveness = Liveness::of(&tangle(0, 1));
    assert_eq!(liveness.arena(&sizes(), 4).unwrap().bytes, 800);
    assert_eq!(liveness.slots(&sizes()).unwrap().bytes, [400, 400]);
}
