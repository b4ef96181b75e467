//! One history: its clock, its servers and its faults.

use std::{
    cell::{Cell, RefCell},
    fmt::Arguments,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Deref,
    rc::Rc,
    time::Duration,
};

use futures::FutureExt;

use crate::{
    Dice, Fault, Request,
    fault::Weather,
    kafka::Kafka,
    s3::{Flavor, S3},
    scheduler::Scheduler,
};

/// Where a history's faults come from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Plan {
    Calm,
    Random,
    /// One fault, at the request with this number.
    Strike(u64, Fault),
}

type Injector = Box<dyn FnMut(Request<'_>) -> Option<Fault>>;

/// A handle: its clones are the same world.
#[derive(Clone)]
pub struct World(Rc<Parts>);

pub struct Parts {
    pub dice: Dice,
    pub s3: S3,
    pub kafka: Kafka,
    scheduler: Scheduler,
    plan: Cell<Plan>,
    weather: Weather,
    injector: RefCell<Option<Injector>>,
    /// The longest that an ordinary request takes each way, in milliseconds.
    pace: Cell<u64>,
    tracing: bool,
    fingerprint: RefCell<DefaultHasher>,
    pub(crate) requests: Cell<u64>,
    pub(crate) faults: Cell<u64>,
    pub(crate) runs: Cell<u64>,
    /// Runs that have not ended, and requests and markers that have not landed.
    unsettled: Cell<u64>,
}

impl Deref for World {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl World {
    /// When every history begins: 2027-01-01 23:50 UTC.
    pub const START: i64 = 1_798_847_400_000;

    pub(crate) fn new(seed: u64, plan: Plan, tracing: bool) -> World {
        let dice = Dice::new(seed);
        let scheduler = Scheduler::new(World::START);
        World(Rc::new(Parts {
            s3: S3::new(scheduler.clock.clone(), dice.pick(&[Flavor::Aws, Flavor::Minio])),
            kafka: Kafka::new(scheduler.clock.clone()),
            scheduler,
            plan: Cell::new(plan),
            weather: Weather::roll(&dice),
            injector: RefCell::default(),
            pace: Cell::new(dice.pick(&[4, 30, 30, 600])),
            tracing,
            fingerprint: RefCell::default(),
            requests: Cell::default(),
            faults: Cell::default(),
            runs: Cell::default(),
            unsettled: Cell::default(),
            dice,
        }))
    }

    pub(crate) fn run<T: 'static>(&self, scenario: impl Future<Output = T> + 'static) -> T {
        let result = self.scheduler.run(scenario);
        self.injector.take();
        result
    }

    /// The true time, in epoch milliseconds. A run's own clock may be off.
    pub fn now(&self) -> i64 {
        self.scheduler.clock.get()
    }

    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + use<> {
        self.scheduler.sleep(duration)
    }

    pub fn after(&self, delay: Duration, event: impl FnOnce(&World) + 'static) {
        let world = self.clone();
        self.scheduler.after(delay, Box::new(move || event(&world)));
    }

    /// Like [`World::after`], and [`World::settle`] waits for it.
    pub fn in_flight(&self, delay: Duration, event: impl FnOnce(&World) + 'static) {
        self.unsettled.update(|count| count + 1);
        self.after(delay, |world| {
            event(world);
            world.unsettled.update(|count| count - 1);
        });
    }

    /// Runs `task` beside the scenario. [`World::settle`] waits for it.
    pub fn background(&self, task: impl Future<Output = ()> + 'static) {
        self.unsettled.update(|count| count + 1);
        let world = self.clone();
        self.scheduler.spawn(task.map(move |()| world.unsettled.update(|count| count - 1)).boxed_local());
    }

    /// Waits until every run has woken and ended, and every late request has landed.
    pub async fn settle(&self) {
        let mut wait = Duration::from_millis(10);
        while self.unsettled.get() > 0 {
            self.sleep(wait).await;
            wait = (wait * 2).min(Duration::from_secs(20));
        }
    }

    /// Ends the faults. Frozen runs still wake, and late requests still land.
    pub fn calm(&self) {
        self.note(format_args!("the faults end"));
        self.plan.set(Plan::Calm);
        self.pace.update(|pace| pace.min(30));
        self.injector.take();
    }

    /// Holds the faults off until `stretch` is done.
    pub async fn spared<T>(&self, stretch: impl Future<Output = T>) -> T {
        let plan = self.plan.replace(Plan::Calm);
        let result = stretch.await;
        self.plan.set(plan);
        result
    }

    /// Whether this history has random faults, and they have not ended.
    pub fn is_stormy(&self) -> bool {
        matches!(self.plan.get(), Plan::Random)
    }

    /// Lets a test see each request before it is sent, and choose its fault.
    pub fn inject(&self, choose: impl FnMut(Request<'_>) -> Option<Fault> + 'static) {
        self.injector.replace(Some(Box::new(choose)));
    }

    /// Adds a line to the trace that a replay prints.
    pub fn note(&self, line: Arguments<'_>) {
        if self.tracing {
            println!("{:>9.3} {line}", (self.now() - World::START) as f64 / 1000.0);
        }
    }

    pub(crate) fn latency(&self) -> Duration {
        Duration::from_millis(self.dice.number(1..=self.pace.get()))
    }

    pub(crate) fn fault_for(&self, request: Request<'_>) -> Option<Fault> {
        let number = self.requests.get();
        let injected = self.injector.borrow_mut().as_mut().and_then(|choose| choose(request));
        let planned = match self.plan.get() {
            Plan::Calm => return injected,
            Plan::Random => self.weather.strike(&self.dice, request, self.now()),
            Plan::Strike(at, fault) => (at == number).then_some(fault),
        };
        let fault = injected.or(planned);
        self.requests.set(number + 1);
        self.faults.update(|count| count + u64::from(fault.is_some()));
        (self.now(), request.op, request.target).hash(&mut *self.fingerprint.borrow_mut());
        fault
    }

    /// Equal for two histories only if they went the same way.
    pub(crate) fn fingerprint(&self) -> (u64, i64, u64) {
        (self.fingerprint.borrow().finish(), self.now(), self.dice.number(..))
    }
}
