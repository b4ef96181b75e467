//! What the jobs need of Kafka.

use std::ops::Range;

use async_trait::async_trait;
use futures::stream::LocalBoxStream;
use millrace_codec::Batch;

use crate::{Context, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    /// Differs for each topic that has ever had this name.
    pub id: String,
    pub partitions: i32,
}

impl Topic {
    pub fn all_partitions(&self) -> Vec<i32> {
        (0..self.partitions).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    /// The largest batch that the topic takes.
    pub max_message_bytes: usize,
    pub compacted: bool,
    /// How long after its timestamp a record is deleted, if ever.
    pub retention_ms: Option<i64>,
    /// The broker replaces each record's timestamp with its own time.
    pub log_append_time: bool,
}

/// What a new topic keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    ClusterDefault,
    Unlimited,
    Compacted,
}

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The first offset still kept.
    Start,
    /// The last stable offset: where the first open transaction begins, or else the end.
    Stable,
    /// The high watermark: the end, open transactions included.
    End,
    /// The first record at or after these epoch milliseconds, or else [`Mark::Stable`].
    Time(i64),
}

/// Committed records of one partition, with `Entry::number` as the offset.
#[derive(Debug)]
pub struct Fetched {
    pub partition: i32,
    /// About 1 MiB at most, unless one record is larger. Empty where only `next` has moved.
    pub batch: Batch,
    /// Where reading goes on: past the batch, and past aborted records and markers known to follow.
    pub next: i64,
}

/// Where a record goes: to its own partition if it has one, or else where Java's partitioner puts
/// its key, or else to `partition`.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    pub topic: &'a str,
    pub partition: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Read,
    Write,
}

#[async_trait(?Send)]
pub trait Log {
    async fn topic_names(&self) -> Result<Vec<String>>;

    /// One answer for each name, in order.
    async fn describe(&self, names: &[&str]) -> Result<Vec<Option<Topic>>>;

    async fn config(&self, topic: &str) -> Result<TopicConfig>;

    /// What the brokers say that we may not do to a topic. Only `doctor` asks.
    async fn denied(&self, _topic: &str) -> Result<Vec<Permission>> {
        Ok(Vec::new())
    }

    /// Does nothing if the topic exists. A new one may take a moment to show.
    async fn create_topic(&self, name: &str, partitions: i32, retention: Retention) -> Result<()>;

    async fn set_retention(&self, topic: &str, retention: Retention) -> Result<()>;

    /// Does nothing if the topic has as many already.
    async fn grow_topic(&self, name: &str, partitions: i32) -> Result<()>;

    /// One offset for each partition, in order.
    async fn offsets(&self, topic: &str, partitions: &[i32], mark: Mark) -> Result<Vec<i64>>;

    /// The committed records in these ranges, in order within a partition. A partition ends at its
    /// range's end, or at the last stable offset if that comes first; its last `next` says which.
    /// A range that begins outside the log is an error, and one that begins inside an open transaction
    /// waits for it. One partition has one read at a time.
    fn read(&self, topic: &str, ranges: Vec<(i32, Range<i64>)>) -> LocalBoxStream<'_, Result<Fetched>>;

    /// Writes outside any transaction, in order, and returns once the brokers have every record.
    async fn append(&self, to: Destination<'_>, batch: &Batch) -> Result<()>;

    /// Fences every earlier producer with this id, and returns once its transaction is settled.
    async fn producer(&self, transactional_id: &str, max_message_bytes: usize) -> Result<Box<dyn Producer>>;

    /// Sets offsets of a consumer group that has no members.
    async fn set_group_offsets(&self, group: &str, topic: &str, offsets: &[(i32, i64)]) -> Result<()>;

    /// One answer for each partition, in order.
    async fn group_offsets(&self, group: &str, topic: &str, partitions: &[i32]) -> Result<Vec<Option<i64>>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Committed {
    Cleanly,
    /// A copy of the request may still arrive and end the next transaction early: drop the producer.
    AfterRetry,
}

/// A transactional producer. After any error it is good only for [`Producer::abort`].
#[async_trait(?Send)]
pub trait Producer {
    /// Queues records in the open transaction, beginning one if need be. Waits while the queue is full.
    async fn send(&mut self, to: Destination<'_>, batch: &Batch) -> Result<()>;

    /// Waits until the brokers have all that was sent.
    async fn flush(&mut self) -> Result<()>;

    /// After an error the outcome is unknown. After success, readers see the records a moment later.
    async fn commit(&mut self) -> Result<Committed>;

    /// Tries to abort, so that readers need not wait for the transaction's timeout.
    async fn abort(self: Box<Self>);
}

/// Creates a topic unless it exists, and waits until the cluster shows it.
pub async fn ensure_topic(
    context: &Context,
    name: &str,
    partitions: i32,
    retention: Retention,
) -> Result<Topic> {
    let log = context.log()?;
    log.create_topic(name, partitions, retention).await?;
    await_topic(context, name, 1).await
}

/// Waits until the cluster shows a topic with at least `partitions`.
pub async fn await_topic(context: &Context, name: &str, partitions: i32) -> Result<Topic> {
    for attempt in 1..=40 {
        match context.log()?.describe(&[name]).await?.pop().flatten() {
            Some(topic) if topic.partitions >= partitions => return Ok(topic),
            _ => context.host.sleep(std::time::Duration::from_millis(10 * attempt)).await,
        }
    }
    Err(Error::transient(format!("the topic {name} was created, but the brokers do not show it yet")))
}

/// Copies a job's position to a consumer group, for lag tools. Nothing resumes from it, so a
/// failure is only logged.
pub async fn mirror_position(context: &Context, group: &str, topic: &str, offsets: &[(i32, i64)]) {
    if let Ok(log) = context.log()
        && let Err(error) = log.set_group_offsets(group, topic, offsets).await
    {
        tracing::warn!("lag tools will show an old position for {group}: {error}");
    }
}
