//! Each check, on a small kernel that breaks its rule and on the nearest one that keeps it.

use super::{Faults, Heap, Launch};
use crate::ptx;

const WORDS: usize = 64;

/// `%r0` is the thread, `%d0` its word of a buffer in which word `i` holds `i`, and `%r1` its word of `tile`. The
/// thread's word ends as `%r2`.
fn module(header: &str, body: &str) -> String {
    format!(
        "{header}\n.address_size 64\n.visible .entry test(.param .u64 buffer) {{
        .reg .b32 %r<8>; .reg .b64 %d<2>; .reg .pred %p; .shared .align 16 .b8 tile[256]; .local .b32 own[2];
        mov.u32 %r0, %tid.x; ld.param.u64 %d0, [buffer]; mad.wide.u32 %d0, %r0, 4, %d0;
        mov.u32 %r1, tile; mad.lo.u32 %r1, %r0, 4, %r1;
        {body}
        st.global.u32 [%d0], %r2; ret; }}"
    )
}

fn run(body: &str) -> Result<Vec<u32>, String> {
    let kernel = ptx::parse(&module(".version 7.0\n.target sm_80", body))?.kernels.remove(0);
    let mut heap = Heap::default();
    let buffer = heap.allocate(4 * WORDS);
    let initial: Vec<u8> = (0..WORDS as u32).flat_map(u32::to_le_bytes).collect();
    heap.slice(buffer, 4 * WORDS).unwrap().copy_from_slice(&initial);
    let (arguments, maps) = (vec![buffer], Vec::new());
    let launch = Launch { kernel, blocks: 1, threads: WORDS as u32, shared_bytes: 0, arguments, maps };
    launch.run(&mut heap, Faults::default(), false).map_err(|finding| finding.detail)?;
    Ok(heap.slice(buffer, 4 * WORDS).unwrap().as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect())
}

#[track_caller]
fn gives(body: &str, expected: impl Fn(u32) -> u32) {
    assert_eq!(run(body), Ok((0..WORDS as u32).map(expected).collect()));
}

#[track_caller]
fn finds(body: &str, expected: &str) {
    let found = run(body).unwrap_err();
    assert!(found.contains(expected), "{found}");
}

#[test]
fn divergent_lanes_meet_again() {
    let sum_below = "mov.u32 %r3, 0; mov.u32 %r4, 0;
        again: setp.ge.u32 %p, %r4, %r0; @%p bra done; add.u32 %r3, %r3, %r4; add.u32 %r4, %r4, 1; bra again;
        done: bar.sync 0; shfl.sync.bfly.b32 %r2, %r3, 1, 31, -1;";
    gives(sum_below, |thread| (0..thread ^ 1).sum());
}

#[test]
fn accesses_are_bounded_and_aligned() {
    finds("ld.global.u32 %r2, [%d0+4];", "out of bounds: thread 63 touches 4 bytes at byte 256 of an allocation");
    finds("ld.global.u32 %r2, [%d0+-4];", "at byte -4 of an allocation");
    finds("ld.shared.u32 %r2, [%r1+4];", "at byte 256 of tile");
    finds("ld.local.u32 %r2, [own+8];", "at byte 8 of own");
    finds("ld.local.u32 %r2, [%r1];", "where nothing is");
    finds("ld.global.v2.u32 {%r2, %r3}, [%d0];", "misaligned: thread 1");
    finds("st.shared.u32 [%r1+2], %r0;", "misaligned: thread 0");
}

#[test]
fn what_was_never_written_is_poison() {
    for body in ["", "ld.shared.u32 %r2, [%r1];", "ld.local.u32 %r2, [own+4];"] {
        gives(body, |_| u32::MAX);
    }
}

#[test]
fn races_are_found_even_within_a_warp() {
    let (write, read) = ("st.shared.u32 [%r1], %r0;", "xor.b32 %r3, %r1, 4; ld.shared.u32 %r2, [%r3];");
    gives(&format!("{write} bar.sync 0; {read} bar.sync 0; {write}"), |thread| thread ^ 1);
    finds(&format!("{write} {read}"), "thread 1 wrote it, with no barrier between");
    finds(&format!("{write} bar.sync 0; {read} {write}"), "thread 1 read it, with no barrier between");
    finds("st.shared.u32 [tile], %r0;", "thread 0 wrote it");
    gives("red.shared.add.u32 [tile], 1; bar.sync 0; ld.shared.u32 %r2, [tile];", |_| 63);
}

#[test]
fn barriers_and_collectives_must_not_diverge() {
    let below = |threads: u32, body: &str| format!("setp.ge.u32 %p, %r0, {threads}; @%p bra skip; {body} skip:");
    finds(&below(5, "bar.sync 0;"), "divergent barrier: only the lanes 0x0000001f");
    finds(&below(32, "bar.sync 0;"), "divergent barrier: this warp has exited");
    finds(&below(5, "shfl.sync.idx.b32 %r2, %r0, 0, 31, -1;"), "divergent warp");
    finds(&below(5, "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r2}, [tile];"), "divergent warp");
    gives(&below(4, "shfl.sync.idx.b32 %r2, %r0, 3, 31, 15;"), |thread| if thread < 4 { 3 } else { u32::MAX });
}

#[test]
fn an_asynchronous_copy_lands_at_its_wait() {
    let copy = "cp.async.ca.shared.global [%r1], [%d0], 4; cp.async.commit_group;";
    let load_copied = "ld.shared.u32 %r2, [%r1];";
    let other = "ld.shared.u32 %r2, [tile+8];";
    gives(&format!("{copy} cp.async.wait_group 0; {load_copied}"), |thread| thread);
    gives(&format!("{copy} cp.async.commit_group; cp.async.wait_group 1; bar.sync 0; {other}"), |_| 2);
    gives(&format!("cp.async.ca.shared.global [%r1], [%d0+4096], 4, 0; cp.async.wait_all; {load_copied}"), |_| 0);
    finds(&format!("{copy} cp.async.wait_group 1; bar.sync 0; {load_copied}"), "has not been waited for");
    finds(
        &format!("cp.async.ca.shared.global [%r1], [%d0], 4; cp.async.wait_group 0; {load_copied}"),
        "not been waited for",
    );
    finds(&format!("{copy} bar.sync 0; cp.async.wait_group 0; {other}"), "with no barrier between");
}

#[test]
fn arithmetic_gives_the_canonical_nan() {
    gives("add.rn.f32 %r2, 0fFFC00001, 0f3F800000;", |_| 0x7fff_ffff);
    gives("max.f32 %r2, 0fFFC00001, 0f3F800000;", |_| 0x3f80_0000);
}

#[test]
fn a_module_keeps_to_its_target_and_version() {
    let refusal = |header: &str, body: &str| ptx::parse(&module(header, body)).err().unwrap_or_default();
    let k16 = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
        {%r2, %r3, %r4, %r5}, {%r0, %r0, %r0, %r0}, {%r0, %r0}, {%r2, %r3, %r4, %r5};";
    assert_eq!(refusal(".version 7.0 .target sm_80", k16), "");
    for (header, body, expected) in [
        (".version 7.0 .target sm_75", k16, "needs .target sm_80"),
        (".version 7.0 .target sm_75", "cp.async.wait_all;", "needs .target sm_80"),
        (".version 5.0 .target sm_61", "shfl.sync.idx.b32 %r2, %r0, 0, 31, -1;", "needs .version 6.0"),
        (".version 8.0 .target sm_90", "wgmma.fence.sync.aligned;", "needs .target sm_90a"),
        (".version 7.8 .target sm_90a", "", "PTX 7.8 has no target sm_90a"),
        (".version 6.5 .target sm_80", "", "PTX 6.5 has no target sm_80"),
        (".version 7.0 .target sm_80", "sad.u32 %r2, %r0, %r0, %r0;", "line 7: `sad.u32`: the stand-in does not know"),
        (".version 7.0 .target sm_80", "add.sat.s32 %r2, %r0, %r0;", "does not know .sat"),
        (".version 7.0 .target sm_80", "add.u32 %r2, %r0, %d0;", "64 bits does not serve as .u32"),
        (".version 7.0 .target sm_80", "mov.u32 %r8, 0;", "%r8 is not declared"),
    ] {
        assert!(refusal(header, body).contains(expected), "{body}: {}", refusal(header, body));
    }
}
