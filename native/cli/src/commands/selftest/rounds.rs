//! Takes one case of each family in turn, so that however slow the device, all families share the time.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use tensorweft::internal::kernels::{Case, Family};
use tensorweft::{Error, Result};

/// An even case has known dims, and an odd one symbolic dims.
const LEAST_ROUNDS: usize = 2;

pub struct Outcome<'a> {
    pub family: &'a Family,
    pub ran: usize,
    pub time: Duration,
    pub failures: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Passed,
    Failed,
    /// The device was lost before the family had its due.
    Skipped,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

impl Outcome<'_> {
    pub fn status(&self) -> Status {
        match self.failures[..] {
            [] if self.ran < LEAST_ROUNDS.min(self.family.count) => Status::Skipped,
            [] => Status::Passed,
            _ => Status::Failed,
        }
    }
}

/// `judge` says what is wrong with a case. Its error, the loss of the device, ends the run and is returned.
pub fn run<'a>(
    families: &[&'a Family],
    budget: Duration,
    workers: usize,
    judge: impl Fn(&Case) -> Result<Option<String>> + Sync,
) -> (Vec<Outcome<'a>>, Option<Error>) {
    let mut schedule: Vec<(usize, usize)> =
        families.iter().enumerate().flat_map(|(at, family)| (0..family.count).map(move |round| (round, at))).collect();
    schedule.sort_unstable();
    let new = |&family| Outcome { family, ran: 0, time: Duration::ZERO, failures: Vec::new() };
    let outcomes: Mutex<Vec<Outcome>> = Mutex::new(families.iter().map(new).collect());
    let (start, next, lost) = (Instant::now(), AtomicUsize::new(0), OnceLock::new());
    let due =
        |&&(round, _): &&(usize, usize)| lost.get().is_none() && (round < LEAST_ROUNDS || start.elapsed() < budget);
    let work = || {
        while let Some(&(round, at)) = schedule.get(next.fetch_add(1, Ordering::Relaxed)).filter(due) {
            let (case, began) = (families[at].case(round), Instant::now());
            let panicked = |_| Ok(Some(format!("{}: weft panicked, which is a fault in weft", case.name)));
            match panic::catch_unwind(AssertUnwindSafe(|| judge(&case))).unwrap_or_else(panicked) {
                Ok(failure) => {
                    let outcome = &mut outcomes.lock().expect("no worker panics")[at];
                    (outcome.ran, outcome.time) = (outcome.ran + 1, outcome.time + began.elapsed());
                    outcome.failures.extend(failure);
                }
                Err(error) => _ = lost.set(error.at(&case.name)),
            }
        }
    };
    thread::scope(|scope| {
        (1..workers).for_each(|_| _ = scope.spawn(work));
        work();
    });
    (outcomes.into_inner().expect("no worker panics"), lost.into_inner())
}

#[cfg(test)]
mod tests {
    use tensorweft::ErrorKind;
    use tensorweft::internal::kernels::FAMILIES;

    use super::Status::{Failed, Passed, Skipped};
    use super::*;

    fn summary(outcomes: &[Outcome]) -> Vec<(Status, usize)> {
        outcomes.iter().map(|outcome| (outcome.status(), outcome.ran)).collect()
    }

    fn named(names: [&str; 3]) -> [&'static Family; 3] {
        names.map(|name| FAMILIES.iter().find(|family| family.name == name).unwrap())
    }

    #[test]
    fn a_wrong_case_or_a_panic_fails_its_family_alone() {
        let families = named(["casts", "views", "concat"]);
        let (outcomes, lost) = run(&families, Duration::MAX, 2, |case| match &case.name[..] {
            "casts #7" => Ok(Some("wrong".into())),
            "concat #3" => panic!("on purpose"),
            _ => Ok(None),
        });
        let [casts, views, concat] = families.map(|family| family.count);
        assert_eq!(summary(&outcomes), [(Failed, casts), (Passed, views), (Failed, concat)]);
        assert!(lost.is_none());
    }

    #[test]
    fn every_family_runs_however_short_the_time() {
        let (outcomes, _) = run(&named(["casts", "views", "concat"]), Duration::ZERO, 2, |_| Ok(None));
        assert_eq!(summary(&outcomes), [(Passed, 2); 3]);
    }

    #[test]
    fn a_lost_device_ends_the_run() {
        let judge = |case: &Case| match &case.name[..] {
            "views #1" => Err(Error::new(ErrorKind::DeviceUnavailable, "lost")),
            _ => Ok(None),
        };
        let (outcomes, lost) = run(&named(["casts", "views", "concat"]), Duration::MAX, 1, judge);
        assert_eq!(summary(&outcomes), [(Passed, 2), (Skipped, 1), (Skipped, 1)]);
        assert_eq!(lost.unwrap().message(), "views #1: lost");
    }
}
