//! Whether a roll is due.

use std::{ops::Range, time::Duration};

use futures::TryStreamExt;
use millrace_codec::Compression;
use millrace_template::Template;

use super::state::Position;
use crate::{Context, Result};

const SAMPLE_OFFSETS: i64 = 256;
const SAMPLE_BYTES: usize = 256 << 10;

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

/// Guesses a backlog's stored size from a few of its records.
#[derive(Default)]
pub struct Scales {
    /// The backlog when the sample was taken, and the stored bytes for each offset.
    sample: Option<(u64, f64)>,
}

impl Scales {
    /// A sample serves until the backlog has doubled or shrunk, so asking again is cheap.
    pub async fn weigh(
        &mut self,
        context: &Context,
        topic: &str,
        ranges: &[(i32, Range<i64>)],
        compression: Compression,
    ) -> Result<u64> {
        let Some((partition, longest)) = ranges.iter().max_by_key(|(_, range)| range.end - range.start)
        else {
            self.sample = None;
            return Ok(0);
        };
        let backlog = length(ranges);
        let per_offset = match self.sample {
            Some((then, per_offset)) if (then..2 * then).contains(&backlog) => per_offset,
            _ => {
                let start = longest.start + (longest.end - longest.start - SAMPLE_OFFSETS).max(0) / 2;
                let range = start..longest.end.min(start + SAMPLE_OFFSETS);
                let mut read = context.log()?.read(topic, vec![(*partition, range)]);
                let (mut text, mut next) = (Vec::new(), start);
                while text.len() < SAMPLE_BYTES
                    && let Some(fetched) = read.try_next().await?
                {
                    fetched.batch.iter().for_each(|record| text.extend(record.value().unwrap_or_default()));
                    next = fetched.next;
                }
                let stored = context.compute(move || compression.compress(text).bytes.len()).await;
                self.sample.insert((backlog, stored as f64 / (next - start).max(1) as f64)).1
            }
        };
        Ok((backlog as f64 * per_offset) as u64)
    }
}

/// The number of offsets.
pub fn length(ranges: &[(i32, Range<i64>)]) -> u64 {
    ranges.iter().map(|(_, range)| (range.end - range.start) as u64).sum()
}
