//! All that a job knows of the world.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    rc::Rc,
    time::Duration,
};

use async_lock::Semaphore;
use futures::{channel::oneshot, future::LocalBoxFuture};

use crate::{Error, Report, Result, commit::PARTS_AT_ONCE, log::Log, roll::Catalog, store::Store};

/// The clock, the randomness and the processors of the machine that a job runs on.
pub trait Host {
    /// Epoch milliseconds. No guarantee rests on it.
    fn now(&self) -> i64;
    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()>;
    fn random(&self) -> u64;
    /// Starts `work` where it cannot hold up requests.
    fn offload(&self, work: Box<dyn FnOnce() + Send>);
    /// How many pieces of offloaded work can run at once.
    fn cores(&self) -> usize;
    /// The bytes that can still be written below `folder`.
    fn free_disk(&self, folder: &Path) -> u64;
}

/// In epoch milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// From here on a job commits what it has, and starts nothing new.
    pub wind_down: i64,
    /// Here it is killed.
    pub end: i64,
}

pub struct Context {
    pub store: Rc<dyn Store>,
    pub host: Rc<dyn Host>,
    pub deadline: Option<Deadline>,
    pub catalog: Option<Rc<dyn Catalog>>,
    /// Bounds the memory of all that is being staged.
    pub(crate) parts: Semaphore,
    log: Option<Rc<dyn Log>>,
    stopping: Cell<bool>,
    report: RefCell<Report>,
    progress: Cell<(u64, u64)>,
}

impl Context {
    pub fn new(store: Rc<dyn Store>, log: Option<Rc<dyn Log>>, host: Rc<dyn Host>) -> Context {
        Context {
            store,
            host,
            deadline: None,
            catalog: None,
            parts: Semaphore::new(PARTS_AT_ONCE),
            log,
            stopping: Cell::default(),
            report: RefCell::default(),
            progress: Cell::default(),
        }
    }

    pub fn log(&self) -> Result<&dyn Log> {
        self.log
            .as_deref()
            .ok_or_else(|| Error::usage("no brokers are set: give --brokers or MILLRACE_BROKERS"))
    }

    pub fn now(&self) -> i64 {
        self.host.now()
    }

    /// The time since an earlier [`Context::now`]; zero if the clock has gone back.
    pub fn since(&self, then: i64) -> Duration {
        Duration::from_millis(self.now().saturating_sub(then).max(0) as u64)
    }

    /// Asks the job to commit what it has and return.
    pub fn stop(&self) {
        self.stopping.set(true);
    }

    /// Whether the job was asked to stop, or its deadline is near.
    pub fn should_stop(&self) -> bool {
        self.stopping.get() || self.deadline.is_some_and(|deadline| self.now() >= deadline.wind_down)
    }

    /// Sleeps, but no further than the moment to stop.
    pub async fn pause(&self, mut duration: Duration) {
        while !duration.is_zero() && !self.should_stop() {
            let step = duration.min(Duration::from_millis(200));
            self.host.sleep(step).await;
            duration -= step;
        }
    }

    /// How long to wait after `failures` failures in a row: doubling from 0.1 s to about 25 s, with jitter.
    pub fn backoff(&self, failures: u32) -> Duration {
        let base = 100 << failures.saturating_sub(1).min(8);
        Duration::from_millis(base + self.host.random() % (base / 4))
    }

    /// Repeats `work` until told to stop, riding out what passes. Any other error stops the whole run.
    pub async fn persist(&self, mut work: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let mut failures = 0;
        while !self.should_stop() {
            let started = self.now();
            match work().await {
                Ok(()) => failures = 0,
                Err(error) if error.passes() => {
                    failures = if self.since(started) > Duration::from_secs(120) { 1 } else { failures + 1 };
                    tracing::warn!("trying again: {error}");
                    self.pause(self.backoff(failures)).await;
                }
                Err(error) => {
                    self.stop();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Starts CPU or disk work at once, and resolves to its result.
    pub fn compute<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        self.host.offload(Box::new(move || drop(done.send(work()))));
        async { result.await.expect("offloaded work panicked") }
    }

    /// A name that nothing else has.
    pub fn token(&self) -> String {
        format!("{:016x}{:016x}", self.host.random(), self.host.random())
    }

    /// Records what has been committed. It stands even if the run then fails.
    pub fn tally(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.report.borrow_mut());
    }

    pub fn report(&self) -> Report {
        self.report.borrow().clone()
    }

    /// Adds to the work that the progress bar expects, in any one unit.
    pub fn expect_work(&self, amount: u64) {
        self.progress.update(|(done, total)| (done, total + amount));
    }

    pub fn finish_work(&self, amount: u64) {
        self.progress.update(|(done, total)| (done + amount, total));
    }

    /// The work done, and the work expected.
    pub fn progress(&self) -> (u64, u64) {
        self.progress.get()
    }
}
