//! The real clock, randomness, threads and disk.

use std::{
    cell::RefCell,
    hash::{BuildHasher, RandomState},
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::{Arc, Mutex, mpsc},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::future::LocalBoxFuture;
use millrace_engine::Host;

/// More than one reader can keep busy, and more than Lambda has cores.
const MAX_THREADS: usize = 8;

type Work = Box<dyn FnOnce() + Send>;

pub struct System {
    work: mpsc::Sender<Work>,
    cores: usize,
    /// Keyed by the operating system's randomness, and a counter to hash with it.
    random: RefCell<(RandomState, u64)>,
}

impl System {
    /// A fixed set of threads, because each keeps a compressor and an allocator's caches.
    pub fn start() -> System {
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let (work, queue) = mpsc::channel::<Work>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..cores {
            let queue = queue.clone();
            let next = move || queue.lock().ok()?.recv().ok();
            // A panic reaches the job as a result that never comes; the thread goes on.
            std::thread::spawn(move || {
                std::iter::from_fn(next).for_each(|work| drop(catch_unwind(AssertUnwindSafe(work))))
            });
        }
        System { work, cores, random: RefCell::default() }
    }
}

impl Host for System {
    fn now(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn random(&self) -> u64 {
        let (key, counter) = &mut *self.random.borrow_mut();
        *counter += 1;
        key.hash_one(counter)
    }

    fn offload(&self, work: Work) {
        self.work.send(work).expect("the threads live as long as the sender");
    }

    fn cores(&self) -> usize {
        self.cores
    }

    fn free_disk(&self, folder: &Path) -> u64 {
        rustix::fs::statvfs(folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}
