//! The machine, as the environment describes it.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `STANDIN_CUDA_CARDS` | each card's compute capability, as in `8.0,6.1`; empty for none | `8.0` |
//! | `STANDIN_CUDA_NAME` | what follows `Stand-in` in each card's name | its `sm_XY` |
//! | `STANDIN_CUDA_MEMORY` | each card's bytes | 4 GiB |
//! | `STANDIN_CUDA_CORES` | each card's multiprocessors | 128 |
//! | `STANDIN_CUDA_INTEGRATED` | if set, the cards are part of the processor | |
//! | `STANDIN_CUDA_VERSION` | what `cuDriverGetVersion` gives | `12090` |
//! | `STANDIN_CUDA_FAULT` | one of [`Fault`]'s names | |
//! | `STANDIN_CUDA_EDIT` | a mark, a text and its replacement, between bars; see [`Settings::edited`] | |
//! | `STANDIN_CUDA_TRACE` | if set, each call's name goes to stderr after `trace:` | |
//! | `STANDIN_CUDA_COUNT` | if set, each launch's loads and bank conflicts go to stderr after `count:` | |
//! | `CUDA_VISIBLE_DEVICES` | as for the driver, by number only | |

use std::env::var;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::ptx::Version;

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::read);

pub struct Settings {
    /// Those that are visible, by ordinal.
    pub cards: Vec<Card>,
    pub name: Option<String>,
    pub memory_bytes: usize,
    pub cores: i32,
    pub integrated: bool,
    pub version: i32,
    pub fault: Option<Fault>,
    pub trace: bool,
    pub count: bool,
    edit: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Card {
    /// Its position among all cards, hidden ones too.
    pub slot: usize,
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// `stub`: the library is a toolkit's stub.
    Stub,
    /// `mismatch`: the kernel module is of another version.
    Mismatch,
    /// `no-compiler`: the PTX compiler's library is missing.
    NoCompiler,
    /// `no-graphs`: streams cannot be captured.
    NoGraphs,
    /// `stale-graphs`: a graph's launch leaves out its first kernel.
    StaleGraphs,
    /// `wrong-matrices`: `mma` gives wrong answers.
    WrongMatrices,
    /// `lost-after-N`: a context's card falls off the bus once it has run N kernels.
    LostAfter(u64),
    /// `silent-after-N`: once N kernels have run, tensor copies do not tell their mbarrier that they have landed.
    SilentAfter(u64),
}

fn number<T: FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("the stand-in's settings have {text:?} where a number belongs"))
}

impl Settings {
    fn read() -> Self {
        let card = |(slot, text): (usize, &str)| {
            let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
            Card { slot, major: number(major), minor: number(minor) }
        };
        let listed = var("STANDIN_CUDA_CARDS").unwrap_or("8.0".into());
        let mut cards: Vec<Card> = listed.split_terminator(',').enumerate().map(card).collect();
        if let Ok(visible) = var("CUDA_VISIBLE_DEVICES") {
            // The list ends at the first entry that names no card.
            cards = visible.split(',').map_while(|slot| cards.get(slot.parse::<usize>().ok()?).copied()).collect();
        }
        let fault = var("STANDIN_CUDA_FAULT").ok().map(|name| match name.as_str() {
            "stub" => Fault::Stub,
            "mismatch" => Fault::Mismatch,
            "no-compiler" => Fault::NoCompiler,
            "no-graphs" => Fault::NoGraphs,
            "stale-graphs" => Fault::StaleGraphs,
            "wrong-matrices" => Fault::WrongMatrices,
            name if name.starts_with("silent") => Fault::SilentAfter(number(name.trim_start_matches("silent-after-"))),
            name => Fault::LostAfter(number(name.trim_start_matches("lost-after-"))),
        });
        Self {
            cards,
            name: var("STANDIN_CUDA_NAME").ok(),
            memory_bytes: var("STANDIN_CUDA_MEMORY").map_or(4 << 30, |text| number(&text)),
            cores: var("STANDIN_CUDA_CORES").map_or(128, |text| number(&text)),
            integrated: var("STANDIN_CUDA_INTEGRATED").is_ok(),
            version: var("STANDIN_CUDA_VERSION").map_or(12_090, |text| number(&text)),
            fault,
            trace: var("STANDIN_CUDA_TRACE").is_ok(),
            count: var("STANDIN_CUDA_COUNT").is_ok(),
            edit: var("STANDIN_CUDA_EDIT").ok(),
        }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    /// A module's text, with the edit made in the first line that has its mark. This is how a test plants a bug.
    pub fn edited(&self, source: &str) -> String {
        let Some(edit) = &self.edit else { return source.into() };
        let [mark, from, to] = edit.split('|').collect::<Vec<_>>()[..] else { panic!("{edit:?} is not three parts") };
        let line = source.lines().find(|line| line.contains(mark)).unwrap_or_default();
        source.replacen(line, &line.replacen(from, to, 1), 1)
    }

    /// The newest PTX that the driver compiles: CUDA 11.4 brought PTX 7.4, and so on, but 12.6 brought none.
    pub fn newest_ptx(&self) -> Version {
        let (major, minor) = (self.version as u32 / 1000, self.version as u32 % 1000 / 10);
        (major.saturating_sub(4), minor - u32::from(major == 12 && minor >= 6))
    }
}
