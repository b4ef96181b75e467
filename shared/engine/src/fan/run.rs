//! What the lanes of one run share.

use std::cell::Cell;

use async_lock::{OnceCell, Semaphore};
use futures::{StreamExt, stream::FuturesUnordered};
use millrace_codec::BatchBuilder;

use super::{
    Announcer, Fault, Options,
    lane::Lane,
    ledger::{CursorTopic, Folder},
    pointer::CONTINUE,
    prepare::Budget,
    topics::Topics,
};
use crate::{
    Context, Error, ErrorKind, Location, Result,
    log::{Destination, Mark, TopicConfig},
};

/// One a core, within these bounds. Each takes some 20 MiB, and more only crowd the caches. Further
/// lanes wait their turn, or take another process.
const MIN_LANES_AT_ONCE: usize = 2;
const MAX_LANES_AT_ONCE: usize = 3;

pub struct Run<'a> {
    pub context: &'a Context,
    pub options: &'a Options,
    pub topics: Topics,
    pub cursor_topic: CursorTopic,
    pub token: String,
    pub turns: Semaphore,
    pub fetched_ahead: Budget,
    /// Whether this run has moved a cursor.
    pub progressed: Cell<bool>,
    config: OnceCell<TopicConfig>,
}

impl<'a> Run<'a> {
    pub async fn open(context: &'a Context, options: &'a Options) -> Result<Run<'a>> {
        let run =
            Run::new(context, options, Topics::ensure(context, &options.target).await?, CursorTopic::new());
        if options.target.state.is_some() {
            run.folder(None).await?;
        }
        Ok(run)
    }

    pub fn from(options: &'a Options, announcer: Announcer<'a>) -> Run<'a> {
        Run::new(announcer.context, options, announcer.topics, announcer.cursor_topic)
    }

    pub fn new(
        context: &'a Context,
        options: &'a Options,
        topics: Topics,
        cursor_topic: CursorTopic,
    ) -> Run<'a> {
        Run {
            context,
            options,
            topics,
            cursor_topic,
            token: context.token(),
            turns: Semaphore::new(context.host.cores().clamp(MIN_LANES_AT_ONCE, MAX_LANES_AT_ONCE)),
            fetched_ahead: Budget::default(),
            progressed: Cell::default(),
            config: OnceCell::new(),
        }
    }

    pub async fn folder(&self, proposed: Option<Location>) -> Result<Option<Folder>> {
        self.cursor_topic.folder(self.context, &self.options.target, &self.topics, proposed).await
    }

    pub fn stopped(&self, fault: Fault) -> Error {
        Error::stopped(fault, &self.options.target.repair())
    }

    /// The target topic's settings, once those of the others have passed their check.
    pub async fn config(&self) -> Result<&TopicConfig> {
        let read = async || {
            let (config, faults) = futures::try_join!(
                self.context.log()?.config(&self.topics.records.name),
                self.setting_faults()
            )?;
            faults.into_iter().next().map_or(Ok(config), |fault| Err(self.stopped(fault)))
        };
        self.config.get_or_try_init(read).await
    }

    pub async fn setting_faults(&self) -> Result<Vec<Fault>> {
        let (log, Topics { pointers, cursors, .. }) = (self.context.log()?, &self.topics);
        let (of_pointers, of_cursors) =
            futures::try_join!(log.config(&pointers.name), log.config(&cursors.name))?;
        let compacted =
            of_pointers.compacted.then(|| Fault::PointersCompacted { topic: pointers.name.clone() });
        let expiring = of_cursors.retention_ms.map(|_| Fault::CursorsExpire { topic: cursors.name.clone() });
        Ok(compacted.into_iter().chain(expiring).collect())
    }

    /// Each lane, with its end of this moment.
    pub async fn ends(&self) -> Result<Vec<(i32, i64)>> {
        let lanes = self.topics.pointers.all_partitions();
        let ends = self.context.log()?.offsets(&self.topics.pointers.name, &lanes, Mark::End).await?;
        Ok(lanes.into_iter().zip(ends).collect())
    }

    pub async fn drain(&self) -> Result<()> {
        self.reach(self.ends().await?).await
    }

    /// Takes each lane to its goal. One that fails does not hold up the others.
    pub async fn reach(&self, goals: Vec<(i32, i64)>) -> Result<()> {
        let work = |(lane, goal)| async move { (lane, Lane::new(self, lane).reach(goal).await) };
        let mut lanes: FuturesUnordered<_> = goals.into_iter().map(work).collect();
        let (mut unfinished, mut failure) = (Vec::new(), None::<Error>);
        while let Some((lane, outcome)) = lanes.next().await {
            match outcome {
                Ok(true) => {}
                Ok(false) => unfinished.push(lane),
                // The operator has to hear of a stop, whatever else went wrong.
                Err(error) if failure.is_none() || error.kind == ErrorKind::Stopped => failure = Some(error),
                Err(error) => tracing::debug!("lane {lane} failed too: {error}"),
            }
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        if unfinished.is_empty() { Ok(()) } else { self.hand_over(&unfinished).await }
    }

    /// Success tells Lambda that the lanes are done, so they need something new to wake a function.
    async fn hand_over(&self, lanes: &[i32]) -> Result<()> {
        self.context.tally(|report| report.unfinished = true);
        if self.context.deadline.is_none() {
            return Ok(());
        }
        let topic = &self.topics.pointers.name;
        if !self.progressed.get() {
            return Err(Error::transient(format!(
                "the deadline came before lane {} of {topic} moved: another run or an open transaction holds it, \
                 or the timeout is too short",
                lanes[0]
            )));
        }
        let mut wakers = BatchBuilder::default();
        lanes.iter().for_each(|&lane| wakers.push(0, None, Some(CONTINUE)).partition = lane);
        self.context.log()?.append(Destination { topic, partition: 0 }, &wakers.finish()).await
    }
}
