//! Which failures of a request are tried again, and how often.

use std::fmt::Display;
use std::time::{Duration, Instant};

use tensorweft_compiler::note;

use crate::{Error, ErrorKind, Result};

/// What the failures of one request may cost in all.
const BUDGET: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub enum Failure {
    /// A status of 408, 429 or 5xx, with the wait that the server asks for.
    Busy(u16, Option<Duration>),
    /// No connection, a stall, or a body that was cut off.
    Network(String),
    /// A body that is not the file.
    Corrupt,
    /// The hub answers 401 for a repository that does not exist, so as not to reveal private ones.
    NotFound,
    /// An answer that will be the same next time.
    Unusable(String),
    /// The cache's.
    Local(Error),
}

impl Failure {
    pub fn network(cause: impl Display) -> Self {
        Self::Network(cause.to_string())
    }

    /// What takes long to fail is tried less often.
    fn cost(&self) -> u32 {
        match self {
            Self::Busy(..) => 1,
            Self::Network(_) => 2,
            Self::Corrupt => 3,
            Self::NotFound | Self::Unusable(_) | Self::Local(_) => BUDGET,
        }
    }

    pub fn explain(&self, name: &str) -> Error {
        let why = match self {
            Self::Busy(status, _) => format!("the hub answers with status {status}"),
            Self::Network(why) | Self::Unusable(why) => why.clone(),
            Self::Corrupt => "what arrived does not have the size and hash that the hub gives".into(),
            Self::NotFound => "it does not exist on the hub, or is closed to you".into(),
            Self::Local(error) => error.message().to_owned(),
        };
        let help = match self {
            Self::NotFound => "check the spelling; for a private or gated model, accept its terms and set HF_TOKEN",
            Self::Local(_) => "check the cache's free space and permissions, or move it with HF_HOME",
            _ => "check the network and try again, or give the path of a downloaded model",
        };
        Error::new(ErrorKind::Io, format!("cannot fetch {name}: {why}")).with_help(help)
    }
}

/// The failures of one request so far.
pub struct Retries<'a> {
    name: &'a str,
    spent: u32,
}

impl<'a> Retries<'a> {
    pub fn new(name: &'a str) -> Self {
        Self { name, spent: 0 }
    }

    /// Waits before the next attempt, or gives up.
    pub fn after(&mut self, failure: &Failure) -> Result<()> {
        let wait = self.wait_after(failure);
        let error = failure.explain(self.name);
        self.spent += failure.cost();
        if self.spent >= BUDGET {
            return Err(error);
        }
        note(format_args!("{}; trying again", error.message()));
        std::thread::sleep(wait);
        Ok(())
    }

    fn wait_after(&self, failure: &Failure) -> Duration {
        match failure {
            Failure::Busy(_, Some(asked)) => LONGEST_WAIT.min(*asked),
            _ => FIRST_WAIT * (1 << self.spent),
        }
    }

    /// For when a download has got further than ever.
    pub fn reset(&mut self) {
        self.spent = 0;
    }
}

pub fn with_retries<T>(name: &str, attempt: impl Fn() -> Result<T, Failure>) -> Result<T> {
    let mut retries = Retries::new(name);
    loop {
        match attempt() {
            Ok(answer) => return Ok(answer),
            Err(failure) => retries.after(&failure)?,
        }
    }
}

/// For a request that can be done without. It is tried again only if the hub is busy, and only within `patience`.
/// `attempt` is given the time that is left.
pub fn while_busy<T>(name: &str, patience: Duration, attempt: impl Fn(Duration) -> Result<T, Failure>) -> Result<T> {
    let start = Instant::now();
    let left = || patience.saturating_sub(start.elapsed());
    let mut retries = Retries::new(name);
    loop {
        match attempt(left()) {
            Ok(answer) => return Ok(answer),
            Err(failure @ Failure::Busy(..)) if retries.wait_after(&failure) < left() => retries.after(&failure)?,
            Err(failure) => return Err(failure.explain(name)),
        }
    }
}
