//! Measures what the processor can do at best, with all the pool's threads at work.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::Instant;

use tensorweft_compiler::Limits;
use tensorweft_graph::{Result, Storage};

use crate::block::Block;
use crate::context::share;
use crate::pool::Pool;
use crate::simd::Simd;

/// Independent accumulators, which hide the latency of an instruction and still fit the registers.
const ACCUMULATORS: usize = 12;
const STEPS: usize = 1 << 20;
/// More than the caches that a few cores can use.
const STREAMED_BYTES: usize = 512 << 20;
const TRIES: usize = 7;

pub fn measure<S: Simd>(simd: S, pool: &Pool) -> Result<Limits> {
    let seconds = |task: &(dyn Fn(usize) + Sync)| {
        let once = |_| {
            let start = Instant::now();
            pool.for_each(pool.threads(), task);
            start.elapsed().as_secs_f64()
        };
        (0..TRIES).map(once).fold(f64::INFINITY, f64::min)
    };
    macro_rules! repeat {
        ($run:ident, |$sum:ident, $x:ident| $step:expr) => {
            simd.$run(
                #[inline(always)]
                || {
                    let (mut acc, x) = ([simd.splat(0.0); ACCUMULATORS], black_box(simd.splat(1.0)));
                    for sum in &mut acc {
                        *sum = black_box(x);
                    }
                    for _ in 0..STEPS {
                        for at in 0..ACCUMULATORS {
                            let ($sum, $x) = (acc[at], x);
                            acc[at] = $step;
                        }
                    }
                    for sum in acc {
                        black_box(sum);
                    }
                },
            )
        };
    }
    let lanes = (pool.threads() * ACCUMULATORS * S::LANES) as f64 * STEPS as f64;
    let flops = 2.0 * lanes / seconds(&|_| repeat!(run, |sum, x| simd.mul_add(sum, x, x)));
    let byte_seconds = match simd.has_fused_dot() {
        // SAFETY: the processor has the instruction.
        true => seconds(&|_| repeat!(run_fused, |sum, x| unsafe { simd.fused_dot(sum, sum, x) })),
        false => seconds(&|_| repeat!(run, |sum, x| simd.dot(sum, sum, x))),
    };
    let byte_ops = 8.0 * lanes / byte_seconds;
    #[cfg(target_arch = "x86_64")]
    let byte_ops = simd.as_avx512().and_then(|simd| simd.amx()).map_or(byte_ops, |amx| {
        let products = |_| {
            let tiles = amx.tiles();
            for _ in 0..STEPS / 16 {
                tiles.add_bytes::<0, 4, 6>();
                tiles.add_bytes::<1, 4, 7>();
                tiles.add_bytes::<2, 5, 6>();
                tiles.add_bytes::<3, 5, 7>();
            }
        };
        (pool.threads() * STEPS / 4) as f64 * (8 * crate::simd::TILE.pow(3)) as f64 / seconds(&products)
    });

    let mut block = Block::new(STREAMED_BYTES)?;
    block.bytes_mut().fill(1);
    let floats: &[f32] = bytemuck::cast_slice(block.bytes());
    let read = |thread: usize| {
        simd.run(
            #[inline(always)]
            || {
                // Several streams keep more requests in flight than one does.
                let slice = &floats[share(floats.len(), pool.threads(), thread)];
                let mut acc = [simd.splat(0.0); 4];
                let len = slice.len() / 4 / S::LANES * S::LANES;
                for at in (0..len).step_by(S::LANES) {
                    for (stream, sum) in acc.iter_mut().enumerate() {
                        *sum = simd.add(*sum, simd.read(&slice[stream * len + at..][..S::LANES]));
                    }
                }
                black_box(acc);
            },
        )
    };
    Ok(Limits { flops, byte_ops, bytes: STREAMED_BYTES as f64 / seconds(&read) })
}
