//! One run of a job: its machine, its requests, and how it ends.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt::Debug,
    future::{pending, poll_fn},
    ops::Deref,
    path::Path,
    pin::pin,
    rc::{Rc, Weak},
    task::{Poll, Waker},
    time::Duration,
};

use futures::{
    FutureExt,
    channel::oneshot,
    future::{LocalBoxFuture, Shared},
};
use millrace_engine::{Context, Deadline, Error, Host, Report, Result};

use crate::{Fault, Op, Request, World};

/// The machine that a run gets.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// How far its clock is ahead, in milliseconds.
    pub skew: i64,
    /// How long until it should wind down, and how long after that it is killed.
    pub deadline: Option<(Duration, Duration)>,
    pub cores: usize,
    pub free_disk: u64,
}

impl Default for Setup {
    fn default() -> Setup {
        Setup { skew: 0, deadline: None, cores: 2, free_disk: 10 << 30 }
    }
}

#[derive(Clone, Debug)]
pub struct Outcome<T = ()> {
    /// None if the run was killed.
    pub result: Option<Result<T>>,
    pub report: Report,
}

impl<T> Outcome<T> {
    /// Whether it returned success with no work left.
    pub fn finished(&self) -> bool {
        matches!(self.result, Some(Ok(_))) && !self.report.unfinished
    }

    pub fn error(&self) -> Option<&Error> {
        self.result.as_ref()?.as_ref().err()
    }

    #[track_caller]
    pub fn unwrap(self) -> T {
        self.result.expect("the run was killed").unwrap_or_else(|error| panic!("the run failed: {error:?}"))
    }
}

/// Await it for the outcome. Dropping it leaves the run going.
#[derive(Clone)]
pub struct Run<T = ()> {
    process: Process,
    outcome: Shared<LocalBoxFuture<'static, Outcome<T>>>,
}

impl<T: Clone> Run<T> {
    pub fn kill(&self) {
        self.process.kill();
    }

    pub fn freeze(&self, duration: Duration) {
        self.process.freeze(duration);
    }

    /// As SIGTERM does.
    pub fn stop(&self) {
        self.process.wind_down();
    }

    /// The outcome, if it has ended.
    pub fn outcome(&self) -> Option<Outcome<T>> {
        self.outcome.clone().now_or_never()
    }
}

impl<T: Clone> IntoFuture for Run<T> {
    type Output = Outcome<T>;
    type IntoFuture = Shared<LocalBoxFuture<'static, Outcome<T>>>;

    fn into_future(self) -> Self::IntoFuture {
        self.outcome
    }
}

impl World {
    /// Starts a run. In a storm its clock may be off, and it may have a deadline.
    pub fn spawn<T: Clone + 'static>(
        &self,
        name: &str,
        job: impl AsyncFnOnce(&Context) -> Result<T> + 'static,
    ) -> Run<T> {
        self.spawn_on(self.setup(), name, job)
    }

    /// The machine that [`World::spawn`] would choose.
    pub fn setup(&self) -> Setup {
        let dice = &self.dice;
        let mut setup = Setup { cores: dice.size(1..=3), ..Setup::default() };
        if self.is_stormy() && dice.one_in(4) {
            setup.skew = dice.span(100, 600_000).as_millis() as i64 * dice.pick(&[-1, 1]);
        }
        if self.is_stormy() && dice.one_in(3) {
            setup.deadline = Some((dice.span(50, 60_000), dice.span(500, 30_000)));
        }
        setup
    }

    pub fn spawn_on<T: Clone + 'static>(
        &self,
        setup: Setup,
        name: &str,
        job: impl AsyncFnOnce(&Context) -> Result<T> + 'static,
    ) -> Run<T> {
        self.runs.update(|count| count + 1);
        let process = Process(Rc::new(Parts {
            world: self.clone(),
            reading: RefCell::default(),
            name: name.to_owned(),
            number: self.runs.get(),
            setup,
            context: RefCell::default(),
            dead: Cell::default(),
            frozen_until: Cell::default(),
            waker: RefCell::new(Waker::noop().clone()),
        }));
        process.note(format_args!("starts on {setup:?}"));
        let context = process.context();
        let (ended, outcome) = oneshot::channel();
        let running = process.clone();
        self.background(async move {
            let result = running.supervise(job(&context)).await;
            running.dead.set(true);
            let outcome = Outcome { result, report: context.report() };
            let result = outcome.result.as_ref().map(|result| result.as_ref().map(drop));
            running.note(format_args!("ends with {result:?}, {:?}", outcome.report));
            _ = ended.send(outcome);
        });
        Run {
            process,
            outcome: outcome.map(|sent| sent.expect("the history is over")).boxed_local().shared(),
        }
    }
}

/// A run's store, log and host.
#[derive(Clone)]
pub(crate) struct Process(Rc<Parts>);

pub(crate) struct Parts {
    pub world: World,
    /// The partitions whose reads have not ended or been dropped.
    pub reading: RefCell<BTreeMap<(String, i32), Weak<()>>>,
    name: String,
    number: u64,
    setup: Setup,
    context: RefCell<Weak<Context>>,
    dead: Cell<bool>,
    frozen_until: Cell<i64>,
    waker: RefCell<Waker>,
}

impl Deref for Process {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Process {
    fn context(&self) -> Rc<Context> {
        let this = Rc::new(self.clone());
        let mut context = Context::new(this.clone(), Some(this.clone()), this);
        if let Some((work, margin)) = self.setup.deadline {
            let wind_down = self.now() + work.as_millis() as i64;
            context.deadline = Some(Deadline { wind_down, end: wind_down + margin.as_millis() as i64 });
            let process = self.clone();
            self.world.after(work + margin, move |_| process.kill());
        }
        let context = Rc::new(context);
        self.context.replace(Rc::downgrade(&context));
        context
    }

    /// Polls the job, except while it is frozen, and drops it when it is killed.
    async fn supervise<T>(&self, job: impl Future<Output = T>) -> Option<T> {
        let mut job = pin!(job);
        poll_fn(|task| {
            self.waker.borrow_mut().clone_from(task.waker());
            if self.dead.get() {
                Poll::Ready(None)
            } else if self.is_frozen() {
                Poll::Pending
            } else {
                job.as_mut().poll(task).map(Some)
            }
        })
        .await
    }

    fn note(&self, line: std::fmt::Arguments<'_>) {
        self.world.note(format_args!("{}#{} {line}", self.name, self.number));
    }

    fn kill(&self) {
        self.dead.set(true);
        self.waker.borrow().wake_by_ref();
    }

    fn is_frozen(&self) -> bool {
        self.world.now() < self.frozen_until.get()
    }

    fn freeze(&self, duration: Duration) {
        self.note(format_args!("freezes for {duration:?}"));
        self.frozen_until.set(self.world.now() + duration.as_millis() as i64);
        let process = self.clone();
        self.world.after(duration, move |_| process.waker.borrow().wake_by_ref());
    }

    fn wind_down(&self) {
        if let Some(context) = self.context.borrow().upgrade() {
            context.stop();
        }
    }

    /// Sends a request, which has `effect` whenever it lands, and waits for the reply.
    pub async fn request<T: Debug + 'static>(
        &self,
        op: Op,
        target: &str,
        effect: impl Fn(&World) -> Result<T> + 'static,
    ) -> Result<T> {
        let fault = self.fault_for(op, target).await;
        self.send(op, target, fault, effect).await
    }

    pub async fn fault_for(&self, op: Op, target: &str) -> Option<Fault> {
        // Another branch of the job may have met its fate earlier in this same poll.
        if self.dead.get() || self.is_frozen() {
            self.world.sleep(Duration::ZERO).await;
        }
        let fault = self.world.fault_for(Request { run: &self.name, op, target });
        fault.filter(|fault| op.can_repeat() || !matches!(fault, Fault::Echoed | Fault::Overtaken))
    }

    pub async fn send<T: Debug + 'static>(
        &self,
        op: Op,
        target: &str,
        fault: Option<Fault>,
        effect: impl Fn(&World) -> Result<T> + 'static,
    ) -> Result<T> {
        let world = &self.world;
        let (process, place) = (self.clone(), target.to_owned());
        let effect = Rc::new(move |world: &World| {
            let reply = effect(world);
            process.note(format_args!("{op:?} {place} -> {reply:?}"));
            reply
        });
        let land = |delay| {
            let (answer, reply) = oneshot::channel();
            let effect = effect.clone();
            world.in_flight(delay, move |world| {
                let reply = effect(world);
                world.after(world.latency(), |_| _ = answer.send(reply));
            });
            reply.map(|reply| reply.expect("the history is over"))
        };
        let Some(fault) = fault else { return land(world.latency()).await };

        self.note(format_args!("{op:?} {target}: {fault:?}"));
        let late = world.dice.span(20, 120_000);
        let long = world.dice.span(2_000, 600_000);
        let failure = || format!("{op:?} {target} met the fault {fault:?}");
        match fault {
            Fault::Killed | Fault::KilledInFlight => {
                if fault == Fault::KilledInFlight {
                    drop(land(world.dice.pick(&[world.latency(), late])));
                }
                self.kill();
                return pending().await;
            }
            Fault::Unavailable | Fault::Conflict | Fault::Late => {
                if fault == Fault::Late {
                    drop(land(late));
                }
                world.sleep(world.latency()).await;
                return Err(Error::transient(failure()));
            }
            Fault::ReplyLost => {
                _ = land(world.latency()).await;
                return Err(Error::transient(failure()));
            }
            Fault::Denied => return Err(Error::failed(failure())),
            Fault::Slow => return land(late).await,
            Fault::Frozen => {
                self.freeze(long);
                world.sleep(Duration::ZERO).await;
            }
            Fault::FrozenInFlight => self.freeze(long),
            Fault::WoundDown => self.wind_down(),
            Fault::Echoed => _ = land(world.latency()).await,
            Fault::Overtaken => drop(land(late)),
        }
        land(world.latency()).await
    }
}

impl Host for Process {
    fn now(&self) -> i64 {
        self.world.now() + self.setup.skew
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        self.world.sleep(duration).boxed_local()
    }

    fn random(&self) -> u64 {
        self.world.dice.number(..)
    }

    /// Work ends in any order, as it does on threads.
    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        let process = self.clone();
        self.world.after(Duration::from_millis(self.world.dice.number(0..3)), move |_| {
            if !process.dead.get() {
                work();
            }
        });
    }

    fn cores(&self) -> usize {
        self.setup.cores
    }

    fn free_disk(&self, _: &Path) -> u64 {
        self.setup.free_disk
    }
}
