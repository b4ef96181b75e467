//! Whether a roll is due.

use std::time::Duration;

use millrace_template::Template;

use super::state::Position;

pub struct Schedule<'a> {
    pub template: &'a Template,
    /// In milliseconds.
    pub grace: i64,
}

impl Schedule<'_> {
    /// Whether, after `since` and by `now`, a window has ended or the grace after one has.
    pub fn passed_boundary(&self, since: Option<i64>, now: i64) -> bool {
        self.passed_end(since, now, 0) || self.passed_end(since, now, self.grace)
    }

    /// Whether a marker waits for this partition, and a roll up to `stable` would help it.
    pub fn holds_marker_back(&self, position: Position, stable: i64, now: i64) -> bool {
        self.passed_end(position.caught_up, now, self.grace)
            && position.awaited.is_none_or(|awaited| stable >= awaited.end)
    }

    fn passed_end(&self, since: Option<i64>, now: i64, delay: i64) -> bool {
        let Some(since) = since else { return self.template.has_windows() };
        self.template.windows_after(since - delay).next().is_some_and(|window| window.end + delay <= now)
    }
}

/// A last roll in the far future was timed by a wrong clock, and must not hold the job up.
pub fn interval_has_passed(last: Option<i64>, now: i64, interval: Duration) -> bool {
    last.is_none_or(|last| u128::from(now.abs_diff(last)) >= interval.as_millis())
}
