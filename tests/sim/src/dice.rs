//! The one source of every choice in a history.

use std::{cell::RefCell, ops::RangeBounds, time::Duration};

pub struct Dice(RefCell<fastrand::Rng>);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(RefCell::new(fastrand::Rng::with_seed(seed)))
    }

    pub fn number(&self, range: impl RangeBounds<u64>) -> u64 {
        self.0.borrow_mut().u64(range)
    }

    pub fn size(&self, range: impl RangeBounds<usize>) -> usize {
        self.0.borrow_mut().usize(range)
    }

    pub fn one_in(&self, times: u64) -> bool {
        self.number(0..times) == 0
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.size(0..choices.len())].clone()
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        self.0.borrow_mut().shuffle(items);
    }

    /// Between these milliseconds, with each order of magnitude as likely as another.
    pub fn span(&self, shortest: u64, longest: u64) -> Duration {
        let base = shortest.max(1);
        let doublings = self.number(0..=u64::from((longest / base).max(1).ilog2()));
        Duration::from_millis(self.number(shortest..=(base << (doublings + 1)).min(longest)))
    }
}
