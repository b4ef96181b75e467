//! Virtual time on one thread. The clock moves only when every task waits.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures::{FutureExt, channel::oneshot, future::LocalBoxFuture};

/// Far more than any history that ends needs.
const MAX_EVENTS: u64 = 2_000_000;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Task {
    future: LocalBoxFuture<'static, ()>,
    woken: Arc<Woken>,
}

type Event = Box<dyn FnOnce()>;

pub struct Scheduler {
    /// Epoch milliseconds.
    pub clock: Rc<Cell<i64>>,
    scheduled: Cell<u64>,
    events: RefCell<BTreeMap<(i64, u64), Event>>,
    spawned: RefCell<Vec<Task>>,
}

impl Scheduler {
    pub fn new(start: i64) -> Scheduler {
        Scheduler {
            clock: Rc::new(Cell::new(start)),
            scheduled: Cell::default(),
            events: RefCell::default(),
            spawned: RefCell::default(),
        }
    }

    pub fn after(&self, delay: Duration, event: Event) {
        self.scheduled.update(|count| count + 1);
        let due = self.clock.get().saturating_add(delay.as_millis() as i64);
        self.events.borrow_mut().insert((due, self.scheduled.get()), event);
    }

    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + use<> {
        let (ring, alarm) = oneshot::channel();
        self.after(duration, Box::new(move || _ = ring.send(())));
        alarm.map(drop)
    }

    pub fn spawn(&self, future: LocalBoxFuture<'static, ()>) {
        self.spawned.borrow_mut().push(Task { future, woken: Arc::new(Woken(AtomicBool::new(true))) });
    }

    /// Runs everything until `main` is done, and then drops whatever is left.
    pub fn run<T: 'static>(&self, main: impl Future<Output = T> + 'static) -> T {
        let (main, mut result) = main.remote_handle();
        self.spawn(main.boxed_local());
        let mut tasks = Vec::new();
        loop {
            tasks.append(&mut self.spawned.borrow_mut());
            let mut polled = false;
            tasks.retain_mut(|task| {
                if !task.woken.0.swap(false, Relaxed) {
                    return true;
                }
                polled = true;
                let waker = Waker::from(task.woken.clone());
                task.future.poll_unpin(&mut Context::from_waker(&waker)).is_pending()
            });
            if !polled {
                self.advance();
            } else if let Poll::Ready(value) = result.poll_unpin(&mut Context::from_waker(Waker::noop())) {
                drop(tasks);
                drop((self.spawned.take(), self.events.take()));
                return value;
            }
        }
    }

    fn advance(&self) {
        assert!(self.scheduled.get() < MAX_EVENTS, "the history does not end");
        let next = self.events.borrow_mut().pop_first();
        let ((due, _), event) = next.expect("deadlock: every task waits, and nothing is due");
        self.clock.set(due);
        event();
    }
}
