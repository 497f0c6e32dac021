//! For tests: NCCL's entry points, for the stand-ins of CUDA and ROCm to export. Ranks meet through files.
//!
//! It is written from `nccl.h`, and shares no code with the product. As in NCCL, an all-reduce is only queued on its
//! stream, the card must be current when a communicator is made, and two ranks cannot share a card.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STANDIN_NCCL_FOLDER` | an empty folder for one job |
//! | `STANDIN_NCCL_FAULT` | `wrong-sums`: each rank keeps its own values; `stall-after-N`: the sums after N never end |

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fs};

const UNHANDLED_CUDA_ERROR: c_int = 1;
pub const INVALID_ARGUMENT: c_int = 4;
pub const INVALID_USAGE: c_int = 5;
pub const FLOAT32: c_int = 7;
pub const SUM: c_int = 0;

#[repr(C)]
#[derive(PartialEq)]
pub struct UniqueId([u8; 128]);

impl UniqueId {
    /// No byte of it is like its neighbour, so that one which was cut or moved shows.
    pub fn of_this_job() -> Self {
        Self(std::array::from_fn(|at| at as u8 + 1))
    }
}

pub struct Communicator {
    folder: PathBuf,
    rank: c_int,
    ranks: c_int,
    rounds: AtomicUsize,
    pub ended: AtomicBool,
}

fn fault() -> String {
    env::var("STANDIN_NCCL_FAULT").unwrap_or_default()
}

impl Communicator {
    /// `card` is the current one's position among all. The communicator is never freed, so a late use is found out.
    pub fn new(ranks: c_int, id: &UniqueId, rank: c_int, card: Option<usize>) -> Result<&'static Self, c_int> {
        if *id != UniqueId::of_this_job() || !(0..ranks).contains(&rank) {
            return Err(INVALID_ARGUMENT);
        }
        let folder = env::var_os("STANDIN_NCCL_FOLDER").expect("STANDIN_NCCL_FOLDER is set").into();
        let this = Box::leak(Box::new(Self { folder, rank, ranks, rounds: 0.into(), ended: false.into() }));
        let cards = this.exchange(&card.ok_or(UNHANDLED_CUDA_ERROR)?.to_le_bytes());
        let shared = cards.iter().enumerate().any(|(at, card)| cards[..at].contains(card));
        if shared { Err(INVALID_USAGE) } else { Ok(this) }
    }

    /// Every rank's bytes; fewer, if the communicator is ended first.
    fn exchange(&self, contribution: &[u8]) -> Vec<Vec<u8>> {
        let round = self.rounds.fetch_add(1, Ordering::Relaxed);
        let path = |rank| self.folder.join(format!("{round}-{rank}"));
        let draft = path(self.rank).with_extension("draft");
        fs::write(&draft, contribution)
            .and_then(|()| fs::rename(draft, path(self.rank)))
            .expect("the folder can be written");
        let stalls = fault().strip_prefix("stall-after-").is_some_and(|sums| round > sums.parse().expect("a number"));
        let wait = |rank| {
            while !self.ended.load(Ordering::Relaxed) {
                match fs::read(path(rank)) {
                    Ok(bytes) if !stalls => return Some(bytes),
                    _ => std::thread::sleep(Duration::from_millis(1)),
                }
            }
            None
        };
        (0..self.ranks).map_while(wait).collect()
    }

    /// Replaces floats with their sums over the ranks.
    fn sum(&self, floats: &mut [u8]) {
        let all = self.exchange(floats);
        assert!(all.iter().all(|other| other.len() == floats.len()), "stand-in: the ranks sum different lengths");
        let right = fault() != "wrong-sums";
        for (at, float) in floats.as_chunks_mut::<4>().0.iter_mut().enumerate().filter(|_| right) {
            *float = all.iter().map(|other| f32::from_le_bytes(other.as_chunks().0[at])).sum::<f32>().to_le_bytes();
        }
    }
}

/// A sum in place, as it waits on a stream.
pub struct Sum {
    pub communicator: &'static Communicator,
    pub stream: usize,
    pub address: usize,
    pub bytes: usize,
}

pub static QUEUED: Mutex<Vec<Sum>> = Mutex::new(Vec::new());

/// Does the all-reduces of a stream that is waited for. `reach` lends a range of the card's memory as it is now, and is
/// not held while other ranks are waited for.
pub fn drain(stream: usize, reach: impl Fn(usize, usize, &mut dyn FnMut(&mut [u8])) -> Option<()>) {
    let sums: Vec<Sum> = QUEUED.lock().expect("a panic aborts").extract_if(.., |sum| sum.stream == stream).collect();
    for Sum { communicator, address, bytes, .. } in sums {
        let (mut floats, outside) = (Vec::new(), "stand-in: a sum is not in one live allocation");
        reach(address, bytes, &mut |memory| floats = memory.to_vec()).expect(outside);
        communicator.sum(&mut floats);
        reach(address, bytes, &mut |memory| memory.copy_from_slice(&floats)).expect(outside);
    }
}

/// Exports the entry points. `$card` gives the current card, and `$is_stream` says whether a handle is one of its streams.
#[macro_export]
macro_rules! export {
    ($card:expr, $is_stream:expr) => {
        use std::ffi::{c_char, c_int};
        use std::mem::MaybeUninit;
        use std::sync::atomic::Ordering;

        use $crate::{Communicator, Sum, UniqueId};

        #[unsafe(no_mangle)]
        extern "C" fn ncclGetVersion(version: &mut MaybeUninit<c_int>) -> c_int {
            version.write(22_105);
            0
        }

        #[unsafe(no_mangle)]
        extern "C" fn ncclGetErrorString(result: c_int) -> *const c_char {
            if result == $crate::INVALID_USAGE { c"invalid usage" } else { c"another error" }.as_ptr()
        }

        #[unsafe(no_mangle)]
        extern "C" fn ncclGetUniqueId(id: &mut MaybeUninit<UniqueId>) -> c_int {
            id.write(UniqueId::of_this_job());
            0
        }

        #[unsafe(no_mangle)]
        extern "C" fn ncclCommInitRank(
            made: &mut MaybeUninit<&'static Communicator>,
            ranks: c_int,
            id: UniqueId,
            rank: c_int,
        ) -> c_int {
            Communicator::new(ranks, &id, rank, $card()).map(|own| _ = made.write(own)).err().unwrap_or(0)
        }

        #[unsafe(no_mangle)]
        extern "C" fn ncclAllReduce(
            send: usize,
            receive: usize,
            count: usize,
            datatype: c_int,
            op: c_int,
            communicator: &'static Communicator,
            stream: usize,
        ) -> c_int {
            assert!(!communicator.ended.load(Ordering::Relaxed), "stand-in: a communicator is used after its end");
            if (send, datatype, op) != (receive, $crate::FLOAT32, $crate::SUM) || !$is_stream(stream) {
                return $crate::INVALID_ARGUMENT;
            }
            let sum = Sum { communicator, stream, address: send, bytes: count * 4 };
            $crate::QUEUED.lock().expect("a panic aborts").push(sum);
            0
        }

        #[unsafe(no_mangle)]
        extern "C" fn ncclCommAbort(communicator: &Communicator) -> c_int {
            assert!(!communicator.ended.swap(true, Ordering::Relaxed), "stand-in: a communicator is ended twice");
            0
        }

        #[unsafe(no_mangle)]
        extern "C" fn ncclCommDestroy(communicator: &Communicator) -> c_int {
            ncclCommAbort(communicator)
        }
    };
}
