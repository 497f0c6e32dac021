//! The ranks of a job, and the thread through which this one talks to the others.
//!
//! The thread lets a step go on while gradients travel. It also lets the caller give up on a rank that has died, which
//! a blocking call of MPI never does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use tensorweft_graph::{Array, Error, ErrorKind, Result};

use super::{Transport, setting};

const TIMEOUT: &str = "WEFT_RANK_TIMEOUT";
const DEFAULT_SECONDS: u64 = 1800;
/// The most elements in one call.
const CHUNK: usize = 1 << 28;
/// What a rank tells the others takes this many words, whatever it is, so that ranks which are out of step find that
/// out.
const WORDS: usize = 8;

const KINDS: [ErrorKind; 8] = {
    use ErrorKind::*;
    [Io, InvalidFile, InvalidInput, Unsupported, DeviceUnavailable, OutOfMemory, Diverged, Interrupted]
};

type Collective = Box<dyn FnOnce(&dyn Transport) + Send>;

/// Every rank must make the same calls in the same order.
pub struct Group {
    pub rank: usize,
    pub count: usize,
    jobs: Option<mpsc::Sender<Collective>>,
    patience: Duration,
    /// Set once the ranks can no longer be in step.
    broken: OnceLock<Error>,
    failed_together: AtomicBool,
}

/// The result of a job, to come.
pub struct Ticket<T>(mpsc::Receiver<Result<T>>);

impl Group {
    pub fn alone() -> Self {
        let (broken, failed_together) = Default::default();
        Self { rank: 0, count: 1, jobs: None, patience: Duration::MAX, broken, failed_together }
    }

    pub fn new(transport: impl Transport, rank: usize, count: usize) -> Result<Self> {
        let (patience, (jobs, queue)) = (setting(TIMEOUT, DEFAULT_SECONDS)?, mpsc::channel::<Collective>());
        let serve = move || queue.into_iter().for_each(|job| job(&transport));
        std::thread::Builder::new().name("weft-ranks".into()).spawn(serve).map_err(|cause| {
            Error::new(ErrorKind::OutOfMemory, format!("cannot start the thread that talks to other ranks: {cause}"))
                .with_help("raise the limit on processes or on memory")
        })?;
        Ok(Self { rank, count, jobs: Some(jobs), patience: Duration::from_secs(patience), ..Self::alone() })
    }

    /// Whether the last thing that the ranks did together was to learn of a failure.
    pub fn has_failed_together(&self) -> bool {
        self.failed_together.load(Ordering::Relaxed)
    }

    /// Makes every later call fail with `error`, unless an earlier one has had that effect.
    pub(super) fn break_off(&self, error: Error) -> Error {
        self.broken.get_or_init(|| error).clone()
    }

    /// Queues `work` behind the other jobs.
    pub fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Transport) -> Result<T> + Send + 'static,
    ) -> Result<Ticket<T>> {
        self.broken.get().map_or(Ok(()), |error| Err(error.clone()))?;
        self.failed_together.store(false, Ordering::Relaxed);
        let (sender, receiver) = mpsc::channel();
        if let Some(jobs) = &self.jobs {
            _ = jobs.send(Box::new(move |transport| _ = sender.send(work(transport))));
        }
        Ok(Ticket(receiver))
    }

    pub fn wait<T>(&self, ticket: Ticket<T>) -> Result<T> {
        let silence = |why| {
            let what = match why {
                mpsc::RecvTimeoutError::Timeout => format!("no answer for {} s", self.patience.as_secs()),
                mpsc::RecvTimeoutError::Disconnected => "no connection".into(),
            };
            Err(Error::new(ErrorKind::DeviceUnavailable, format!("a rank has died or hangs: there is {what}"))
                .with_help(format!(
                    "start the job again, which resumes from its checkpoint; {TIMEOUT} sets the seconds"
                )))
        };
        ticket.0.recv_timeout(self.patience).unwrap_or_else(silence).map_err(|error| self.break_off(error))
    }

    pub(super) fn start_sum(&self, bucket: Array) -> Result<Ticket<Vec<f32>>> {
        self.start(move |transport| {
            let local = bucket.raw::<f32>();
            let mut sums = vec![0.0; bucket.len()];
            local.chunks(CHUNK).zip(sums.chunks_mut(CHUNK)).try_for_each(|(chunk, sums)| transport.sum(chunk, sums))?;
            Ok(sums)
        })
    }

    /// Each rank's bytes, which must be equally many.
    fn gather(&self, local: Vec<u8>) -> Result<Vec<u8>> {
        let mut all = vec![0; local.len() * self.count];
        self.wait(self.start(move |transport| transport.gather(&local, &mut all).map(|()| all))?)
    }

    /// The `bytes` of the rank `root`.
    pub fn broadcast(&self, mut bytes: Vec<u8>, root: usize) -> Result<Vec<u8>> {
        if self.count == 1 {
            return Ok(bytes);
        }
        self.wait(self.start(move |transport| {
            let mut len = (bytes.len() as u64).to_le_bytes();
            transport.broadcast(&mut len, root)?;
            bytes.resize(u64::from_le_bytes(len) as usize, 0);
            bytes.chunks_mut(CHUNK).try_for_each(|chunk| transport.broadcast(chunk, root)).map(|()| bytes)
        })?)
    }

    /// Each rank's numbers; or, on every rank, the error of the first that has one. `topic` says what they are about.
    pub fn share<const N: usize>(&self, topic: &str, local: Result<[f64; N]>) -> Result<Vec<[f64; N]>> {
        const { assert!(N + 2 <= WORDS) };
        if self.count == 1 {
            return local.map(|values| vec![values]);
        }
        let (mark, mut words) = (crate::stream(0, topic).u32(..).into(), [0f64; WORDS]);
        (words[0], words[1]) = (mark, local.is_err().into());
        local.iter().for_each(|values| words[2..][..N].copy_from_slice(values));
        let all = self.gather(words.map(f64::to_le_bytes).concat())?;
        let all: Vec<f64> = all.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
        let all = all.as_chunks::<WORDS>().0;
        if let Some(other) = all.iter().position(|words| words[0] != mark) {
            let cause = format!("the ranks are out of step: rank {} is at {topic}, and rank {other} is not", self.rank);
            return Err(self.break_off(Error::invalid(cause).with_help("make the same calls on every rank")));
        }
        let Some(first) = all.iter().position(|words| words[1] != 0.0) else {
            return Ok(all.iter().map(|words| std::array::from_fn(|at| words[2 + at])).collect());
        };
        let error = decoded(&self.broadcast(local.err().map(encoded).unwrap_or_default(), first)?);
        self.failed_together.store(true, Ordering::Relaxed);
        Err(if all.iter().all(|words| words[1] != 0.0) { error } else { error.at(format_args!("rank {first}")) })
    }

    /// `local`, if no rank has an error.
    pub fn agree<T>(&self, topic: &str, local: Result<T>) -> Result<T> {
        self.share(topic, local.as_ref().map(|_| []).map_err(Error::clone)).and(local)
    }

    /// Does `work` on rank 0 alone, and gives every rank its error.
    pub fn lead(&self, topic: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.agree(topic, if self.rank == 0 { work() } else { Ok(()) })
    }

    /// Each rank's text.
    pub fn texts(&self, local: &str) -> Result<Vec<String>> {
        let longest =
            self.share("a text", Ok([local.len() as f64]))?.into_iter().fold(1.0, |most, [len]| len.max(most));
        let mut padded = local.as_bytes().to_vec();
        padded.resize(longest as usize, 0);
        let all = if self.count == 1 { padded } else { self.gather(padded)? };
        Ok(all.chunks(longest as usize).map(|text| String::from_utf8_lossy(text).replace('\0', "")).collect())
    }

    /// Refuses to go on unless every rank has the same `local`.
    pub(crate) fn insist(&self, local: &str, help: &str) -> Result<()> {
        let all = self.texts(local)?;
        let differs = |other| {
            Error::invalid(format!("the ranks differ: rank 0 has {}, and rank {other} has {}", all[0], all[other]))
                .with_help(help)
        };
        self.agree("a comparison", all.iter().position(|text| *text != all[0]).map(differs).map_or(Ok(()), Err))
    }
}

fn encoded(error: Error) -> Vec<u8> {
    let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
    format!("{kind}\0{}\0{}", error.help().unwrap_or_default(), error.message()).into()
}

fn decoded(bytes: &[u8]) -> Error {
    let text = String::from_utf8_lossy(bytes);
    let mut parts = text.splitn(3, '\0');
    let [kind, help, message] = std::array::from_fn(|_| parts.next().unwrap_or_default());
    let error = Error::new(kind.parse().ok().and_then(|at: usize| KINDS.get(at).copied()).unwrap_or(KINDS[0]), message);
    if help.is_empty() { error } else { error.with_help(help) }
}
