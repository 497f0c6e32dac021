//! The machine, as the environment describes it.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `STANDIN_ROCM_CARDS` | each card's target and wave size, as in `gfx90a/64,gfx1103/32/integrated` | `gfx90a/64` |
//! | `STANDIN_ROCM_MEMORY` | the bytes that the cards have between them | 4 GiB |
//! | `STANDIN_ROCM_CORES` | each card's compute units | 128 |
//! | `STANDIN_ROCM_VERSION` | what `hipRuntimeGetVersion` gives | `60342134` |
//! | `STANDIN_ROCM_FAULT` | one of [`Fault`]'s names | |
//! | `STANDIN_ROCM_TRACE` | if set, each call's name goes to stderr after `trace:` | |
//! | `ROCR_VISIBLE_DEVICES`, `HIP_VISIBLE_DEVICES` | as for ROCm, by number only | |

use std::env::var;
use std::sync::LazyLock;

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::read);

pub struct Settings {
    /// Those that are visible, by ordinal.
    pub cards: Vec<Card>,
    pub memory_bytes: usize,
    pub cores: u32,
    pub version: i32,
    pub fault: Option<Fault>,
    trace: bool,
}

#[derive(Clone)]
pub struct Card {
    /// Its position among all cards, hidden ones too.
    pub slot: usize,
    pub gfx: String,
    pub wave: u32,
    pub integrated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// `dropped-barrier`: the compiler leaves out each kernel's first barrier.
    DroppedBarrier,
    /// `shifted-index`: the compiler adds one to the index of each store to a kernel's output.
    ShiftedIndex,
    /// `wrong-matrices`: matrix instructions give their accumulators transposed.
    WrongMatrices,
    /// `no-graphs`: streams cannot be captured.
    NoGraphs,
    /// `lost-after-N`: the card falls off the bus once it has run N kernels.
    LostAfter(usize),
    /// `abort-after-N`: the runtime then calls `abort()`, as ROCm does on a memory fault.
    AbortAfter(usize),
}

fn number(text: &str) -> usize {
    text.parse().unwrap_or_else(|_| panic!("the stand-in's settings have {text:?} where a number belongs"))
}

impl Settings {
    fn read() -> Self {
        let card = |(slot, text): (usize, &str)| {
            let (gfx, wave) = text.trim_end_matches("/integrated").split_once('/').unwrap_or((text, ""));
            Card { slot, gfx: gfx.into(), wave: number(wave) as u32, integrated: text.ends_with("/integrated") }
        };
        let listed = var("STANDIN_ROCM_CARDS").unwrap_or("gfx90a/64".into());
        let mut cards: Vec<Card> = listed.split_terminator(',').enumerate().map(card).collect();
        for visible in ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"].into_iter().flat_map(var) {
            cards = visible.split(',').map_while(|at| cards.get(at.parse::<usize>().ok()?).cloned()).collect();
        }
        let fault = var("STANDIN_ROCM_FAULT").ok().map(|name| match name.as_str() {
            "dropped-barrier" => Fault::DroppedBarrier,
            "shifted-index" => Fault::ShiftedIndex,
            "wrong-matrices" => Fault::WrongMatrices,
            "no-graphs" => Fault::NoGraphs,
            name if name.starts_with("abort") => Fault::AbortAfter(number(name.trim_start_matches("abort-after-"))),
            name => Fault::LostAfter(number(name.trim_start_matches("lost-after-"))),
        });
        Self {
            cards,
            memory_bytes: var("STANDIN_ROCM_MEMORY").map_or(4 << 30, |text| number(&text)),
            cores: var("STANDIN_ROCM_CORES").map_or(128, |text| number(&text) as u32),
            version: var("STANDIN_ROCM_VERSION").map_or(60_342_134, |text| number(&text) as i32),
            fault,
            trace: var("STANDIN_ROCM_TRACE").is_ok(),
        }
    }

    pub fn trace(&self, call: &str) {
        if self.trace {
            eprintln!("trace: {call}");
        }
    }
}
