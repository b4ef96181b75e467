//! A Kafka cluster in memory. Its public methods are a scenario's own access: at once, with no faults.

mod client;
mod coordinator;
mod partition;
mod producer;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

use bytes::Bytes;
use millrace_codec::{Batch, BatchBuilder, Entry};
use millrace_engine::{
    Error, Result,
    log::{Mark, Retention, Topic, TopicConfig},
};

use coordinator::Coordinator;
use partition::Partition;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
    /// The broker's time takes the place of [`Entry::NO_TIMESTAMP`].
    pub timestamp: i64,
    /// Set by the broker, like the offset.
    pub partition: i32,
    pub offset: i64,
}

impl Message {
    pub fn new(value: impl Into<Bytes>) -> Message {
        Message {
            key: None,
            value: Some(value.into()),
            headers: Vec::new(),
            timestamp: Entry::NO_TIMESTAMP,
            partition: Entry::ANY_PARTITION,
            offset: 0,
        }
    }

    /// The value; empty for a tombstone.
    pub fn text(&self) -> &str {
        str::from_utf8(self.value.as_deref().unwrap_or_default()).expect("the value is not text")
    }

    pub fn from_batch(batch: &Batch) -> Vec<Message> {
        let own = Bytes::copy_from_slice;
        let messages = batch.iter().map(|record| Message {
            key: record.key().map(own),
            value: record.value().map(|value| batch.data.slice_ref(value)),
            headers: record.headers().map(|(name, value)| (own(name), value.map(own))).collect(),
            timestamp: record.entry.timestamp,
            partition: record.entry.partition,
            offset: record.entry.number as i64,
        });
        messages.collect()
    }

    pub fn to_batch<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Batch {
        let mut batch = BatchBuilder::default();
        for message in messages {
            let entry = batch.push(message.offset as u64, message.key.as_deref(), message.value.as_deref());
            entry.timestamp = message.timestamp;
            entry.partition = message.partition;
            message.headers.iter().for_each(|(name, value)| batch.header(name, value.as_deref()));
        }
        batch.finish()
    }

    fn size(&self) -> usize {
        let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers = self.headers.iter().map(|(name, value)| name.len() + length(value));
        length(&self.key) + length(&self.value) + headers.sum::<usize>()
    }
}

struct TopicState {
    id: String,
    config: TopicConfig,
    partitions: Vec<Partition>,
    /// Metadata spreads a moment after the topic is created.
    shown_from: i64,
    /// What readers see in place of `partitions`.
    deposed: Option<Replica>,
}

/// A topic as one broker had it at some moment.
pub struct Replica(Vec<Partition>);

pub struct Kafka {
    clock: Rc<Cell<i64>>,
    topics: RefCell<BTreeMap<String, TopicState>>,
    /// By topic, group and partition.
    groups: RefCell<BTreeMap<(String, String, i32), i64>>,
    coordinator: Coordinator,
    topics_created: Cell<u64>,
}

impl Kafka {
    pub(crate) fn new(clock: Rc<Cell<i64>>) -> Kafka {
        Kafka {
            clock,
            topics: RefCell::default(),
            groups: RefCell::default(),
            coordinator: Coordinator::default(),
            topics_created: Cell::default(),
        }
    }

    /// Does nothing if the topic exists.
    pub fn create_topic(&self, name: &str, partitions: i32, retention: Retention) {
        self.create_hidden(name, partitions, retention, 0);
    }

    fn create_hidden(&self, name: &str, partitions: i32, retention: Retention, milliseconds: i64) {
        self.topics.borrow_mut().entry(name.to_owned()).or_insert_with(|| {
            self.topics_created.update(|count| count + 1);
            TopicState {
                deposed: None,
                id: format!("topic-id-{}", self.topics_created.get()),
                config: TopicConfig {
                    max_message_bytes: 1_048_588,
                    compacted: retention == Retention::Compacted,
                    retention_ms: (retention == Retention::ClusterDefault).then_some(7 * 86_400_000),
                    log_append_time: false,
                },
                partitions: (0..partitions).map(|_| Partition::default()).collect(),
                shown_from: self.clock.get() + milliseconds,
            }
        });
    }

    /// Its group offsets go with it.
    pub fn delete_topic(&self, name: &str) {
        self.topics.borrow_mut().remove(name);
        self.groups.borrow_mut().retain(|(topic, ..), _| topic != name);
    }

    pub fn grow_topic(&self, name: &str, partitions: i32) {
        _ = self.with_topic(name, |topic| {
            let count = topic.partitions.len().max(partitions as usize);
            topic.partitions.resize_with(count, Partition::default);
        });
    }

    pub fn configure(&self, topic: &str, change: impl FnOnce(&mut TopicConfig)) {
        self.with_topic(topic, |topic| change(&mut topic.config)).expect("the topic exists");
    }

    pub fn topic(&self, name: &str) -> Option<Topic> {
        let describe = |topic: &mut TopicState| Topic {
            name: name.to_owned(),
            id: topic.id.clone(),
            partitions: topic.partitions.len() as i32,
        };
        self.with_topic(name, describe).ok()
    }

    /// Writes outside any transaction, and returns the offset.
    pub fn append(&self, topic: &str, partition: i32, message: Message) -> i64 {
        self.write(topic, partition, message, None).expect("the partition exists")
    }

    /// Writes in a transaction of the scenario's own, which is open until [`Kafka::end_transaction`].
    pub fn append_in(&self, transaction: &str, topic: &str, partition: i32, message: Message) -> i64 {
        self.write(topic, partition, message, Some(transaction)).expect("the partition exists")
    }

    pub fn end_transaction(&self, transaction: &str, commit: bool) {
        let mut topics = self.topics.borrow_mut();
        let partitions = topics.values_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|it| it.has_open(transaction)).for_each(|it| it.write_marker(transaction, commit));
    }

    /// Every committed record that the topic has ever had, partition by partition, whatever has
    /// since expired or been compacted. It includes those that readers cannot see just yet.
    pub fn committed(&self, topic: &str) -> Vec<Message> {
        let all = |topic: &mut TopicState| {
            topic
                .partitions
                .iter()
                .flat_map(|it| it.ever_committed(|id| self.coordinator.is_committing(id)))
                .collect()
        };
        self.with_topic(topic, all).unwrap_or_default()
    }

    pub fn offset(&self, topic: &str, partition: i32, mark: Mark) -> Result<i64> {
        self.as_read(topic, partition, |partition| partition.offset(mark))
    }

    pub fn replica(&self, topic: &str) -> Replica {
        Replica(self.with_topic(topic, |topic| topic.partitions.clone()).expect("the topic exists"))
    }

    /// Has a leader that was deposed without knowing it answer reads, or with None the true one again.
    pub fn read_from(&self, topic: &str, deposed: Option<Replica>) {
        _ = self.with_topic(topic, |topic| topic.deposed = deposed);
    }

    fn as_read<T>(&self, topic: &str, number: i32, look: impl Fn(&Partition) -> T) -> Result<T> {
        let stale =
            self.with_topic(topic, |topic| topic.deposed.as_ref()?.0.get(number as usize).map(&look))?;
        stale.map_or_else(|| self.with_partition(topic, number, |partition| look(partition)), Ok)
    }

    /// As retention does: drops the records below `offset`.
    pub fn expire(&self, topic: &str, partition: i32, offset: i64) {
        _ = self.with_partition(topic, partition, |partition| partition.expire(offset));
    }

    /// Runs the log cleaner, if the topic is compacted.
    pub fn compact(&self, topic: &str) {
        _ = self.with_topic(topic, |topic| {
            if topic.config.compacted {
                topic.partitions.iter_mut().for_each(Partition::compact);
            }
        });
    }

    pub fn group_offset(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        self.groups.borrow().get(&(topic.to_owned(), group.to_owned(), partition)).copied()
    }

    /// As seven idle days do.
    pub fn expire_groups(&self) {
        self.groups.borrow_mut().clear();
    }

    fn write(
        &self,
        topic: &str,
        partition: i32,
        mut message: Message,
        transaction: Option<&str>,
    ) -> Result<i64> {
        let config = self.with_topic(topic, |topic| topic.config.clone())?;
        if message.size() > config.max_message_bytes || (config.compacted && message.key.is_none()) {
            return Err(Error::failed(format!("{topic} refuses a record that is too large or needs a key")));
        }
        if config.log_append_time || message.timestamp == Entry::NO_TIMESTAMP {
            message.timestamp = self.clock.get();
        }
        message.partition = partition;
        self.with_partition(topic, partition, |partition| partition.write(message, transaction))
    }

    fn with_topic<T>(&self, name: &str, look: impl FnOnce(&mut TopicState) -> T) -> Result<T> {
        let found = self.topics.borrow_mut().get_mut(name).map(look);
        found.ok_or_else(|| Error::failed(format!("the topic {name} does not exist")))
    }

    fn with_partition<T>(
        &self,
        topic: &str,
        number: i32,
        look: impl FnOnce(&mut Partition) -> T,
    ) -> Result<T> {
        let found = self.with_topic(topic, |topic| topic.partitions.get_mut(number as usize).map(look))?;
        found.ok_or_else(|| Error::failed(format!("the topic {topic} has no partition {number}")))
    }
}
