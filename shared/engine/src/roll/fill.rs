//! Reading records into a load, until it is time to commit.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use futures::{
    StreamExt,
    future::{Either, select},
    stream::LocalBoxStream,
};

use super::{
    buffer::Limit,
    sort::{Load, Pause},
};
use crate::{Context, Error, Result, log::Fetched};

/// A commit comes at least this often.
const LONGEST_FILL: Duration = Duration::from_secs(4 * 60);
const CHECK_EVERY: Duration = Duration::from_millis(200);
/// Cautious figures for what a commit takes.
const BYTES_PER_MILLISECOND: u64 = 30_000;
const MILLISECONDS_PER_OBJECT: u64 = 250;

/// Why a load was ended.
#[derive(Debug)]
pub enum End {
    /// All was read that was asked for.
    Exhausted,
    Buffer(Limit),
    Paths,
    Age,
    /// The job is to stop, or the commit needs the time that is left.
    Deadline,
    Failed(Error),
}

pub struct Reader<'a> {
    context: &'a Context,
    stream: LocalBoxStream<'a, Result<Fetched>>,
    /// A batch that the last load ended in, and the index of its next record.
    unsorted: Option<(Fetched, usize)>,
    /// Where each partition's next record is.
    offsets: BTreeMap<i32, i64>,
}

impl<'a> Reader<'a> {
    pub fn new(context: &'a Context, topic: &str, ranges: Vec<(i32, Range<i64>)>) -> Result<Reader<'a>> {
        let offsets = ranges.iter().map(|(partition, range)| (*partition, range.start)).collect();
        let stream = match ranges.is_empty() {
            true => futures::stream::empty().boxed_local(),
            false => context.log()?.read(topic, ranges).fuse().boxed_local(),
        };
        Ok(Reader { context, stream, unsorted: None, offsets })
    }

    /// Goes on from where the last call ended. A load may be filled further after any end.
    pub async fn fill(&mut self, load: &mut Load<'_>, uploads: usize) -> End {
        let context = self.context;
        let (began, mut checked) = (context.now(), context.now());
        // One batch can open thousands of paths, so they are capped beforehand.
        if let Some(left) = self.time_left() {
            load.max_paths =
                load.max_paths.min((left / 2 / MILLISECONDS_PER_OBJECT) as usize * uploads).max(1);
        }
        loop {
            if self.unsorted.is_none() {
                match select(self.stream.next(), context.host.sleep(Duration::from_secs(1))).await {
                    Either::Left((Some(Ok(fetched)), _)) => self.unsorted = Some((fetched, 0)),
                    Either::Left((Some(Err(error)), _)) => return End::Failed(error),
                    Either::Left((None, _)) => return End::Exhausted,
                    Either::Right(_) => {}
                }
            }
            if let Err(end) = self.sort_batch(load).await {
                return end;
            }
            if context.should_stop() {
                return End::Deadline;
            }
            if context.since(checked) >= CHECK_EVERY {
                checked = context.now();
                let spent = context.since(began);
                if self.time_left().is_some_and(|left| left <= commit_time(load, spent, uploads)) {
                    return End::Deadline;
                }
                if spent >= LONGEST_FILL {
                    return End::Age;
                }
            }
        }
    }

    fn time_left(&self) -> Option<u64> {
        self.context.deadline.map(|deadline| (deadline.end - self.context.now()).max(0) as u64)
    }

    async fn sort_batch(&mut self, load: &mut Load<'_>) -> Result<(), End> {
        let Some((fetched, mut index)) = self.unsorted.take() else { return Ok(()) };
        let outcome = loop {
            match load.sort(&fetched, &mut index) {
                None => break Ok(()),
                Some(Pause::TooManyPaths) => break Err(End::Paths),
                Some(Pause::Tend(output)) => match load.buffer.tend(output).await {
                    Ok(()) => {}
                    Err(limit) => break Err(End::Buffer(limit)),
                },
            }
        };
        let next = fetched.batch.entries.get(index).map_or(fetched.next, |entry| entry.number as i64);
        let offset = self.offsets.entry(fetched.partition).or_insert(next);
        if next > *offset {
            load.ranges.entry(fetched.partition).or_insert(*offset..next).end = next;
            self.context.finish_work((next - *offset) as u64);
            *offset = next;
        }
        self.unsorted = (index < fetched.batch.len()).then_some((fetched, index));
        outcome
    }
}

/// The milliseconds that committing this load may take, if filling it took `spent`.
fn commit_time(load: &Load, spent: Duration, uploads: usize) -> u64 {
    let (waiting, text, stored) = load.buffer.sizes();
    // Compressing takes several times as long as sorting did, however slow this machine is.
    let compressing = 4.0 * spent.as_millis() as f64 * waiting as f64 / text.max(1) as f64;
    let objects = load.paths().div_ceil(uploads) as u64 + 2;
    compressing as u64 + stored / BYTES_PER_MILLISECOND + objects * MILLISECONDS_PER_OBJECT
}
