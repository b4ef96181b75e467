//! The cluster as a run sees it: through requests that take time and meet faults.

use std::{fmt, ops::Range, rc::Rc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream, stream::LocalBoxStream};
use millrace_codec::{Batch, Entry};
use millrace_engine::{
    Error, Result,
    log::{Destination, Fetched, Log, Mark, Producer, Retention, Topic, TopicConfig},
};

use super::{Message, producer::FakeProducer};
use crate::{Op, World, process::Process};

/// The hash by which Java's clients choose a key's partition.
fn murmur2(key: &[u8]) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}

struct Fetch {
    partition: i32,
    messages: Vec<Message>,
    next: i64,
    done: bool,
}

impl fmt::Debug for Fetch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} records of partition {}, next {}", self.messages.len(), self.partition, self.next)
    }
}

impl Process {
    /// The batch's records, each with its partition and its timestamp.
    pub(super) fn route(&self, to: Destination<'_>, batch: &Batch) -> Vec<Message> {
        let partitions = self.world.kafka.topic(to.topic).map_or(1, |topic| topic.partitions) as u32;
        let mut messages = Message::from_batch(batch);
        for message in &mut messages {
            if message.partition == Entry::ANY_PARTITION {
                let by_key = message.key.as_ref().map(|key| (murmur2(key) & 0x7fff_ffff) % partitions);
                message.partition = by_key.map_or(to.partition, |partition| partition as i32);
            }
            if message.timestamp == Entry::NO_TIMESTAMP {
                message.timestamp = millrace_engine::Host::now(self);
            }
        }
        messages
    }

    async fn on_topic<T: fmt::Debug + 'static>(
        &self,
        op: Op,
        topic: &str,
        effect: impl Fn(&World, &str) -> Result<T> + 'static,
    ) -> Result<T> {
        let name = topic.to_owned();
        self.request(op, topic, move |world| effect(world, &name)).await
    }

    /// Reads a little of one of the ranges, and takes that off them.
    async fn fetch(&self, topic: &str, ranges: &mut Vec<(i32, Range<i64>)>) -> Result<Fetched> {
        let dice = &self.world.dice;
        let (index, most) = (dice.size(0..ranges.len()), dice.pick(&[1, 3, 500, 500]));
        let (partition, range) = ranges[index].clone();
        let (kafka, began) = (&self.world.kafka, self.world.now());
        let offset = |mark| kafka.offset(topic, partition, mark).unwrap_or(0);
        while (offset(Mark::Stable) + 1..=offset(Mark::End)).contains(&range.start) {
            if self.world.now() - began > 30_000 {
                return Err(Error::transient(format!("the brokers send nothing of {topic}")));
            }
            self.world.sleep(Duration::from_millis(100)).await;
        }
        let fetch = self.on_topic(Op::Fetch, topic, move |world, topic| {
            let found = world.kafka.as_read(topic, partition, |it| it.fetch(&range, most))?;
            let (messages, next, done) =
                found.ok_or_else(|| Error::transient(format!("{topic} has no offset {}", range.start)))?;
            Ok(Fetch { partition, messages, next, done })
        });
        let Fetch { messages, next, done, .. } = fetch.await?;
        ranges[index].1.start = next;
        if done {
            ranges.remove(index);
            self.reading.borrow_mut().remove(&(topic.to_owned(), partition));
        }
        Ok(Fetched { partition, batch: Message::to_batch(&messages), next })
    }
}

fn shown(world: &World, name: &str) -> Option<Topic> {
    let shown = world.kafka.with_topic(name, |topic| topic.shown_from <= world.now()).ok()?;
    world.kafka.topic(name).filter(|_| shown)
}

#[async_trait(?Send)]
impl Log for Process {
    async fn topic_names(&self) -> Result<Vec<String>> {
        self.request(Op::Describe, "", |world| Ok(world.kafka.topics.borrow().keys().cloned().collect()))
            .await
    }

    async fn describe(&self, names: &[&str]) -> Result<Vec<Option<Topic>>> {
        let owned: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        let describe = move |world: &World| Ok(owned.iter().map(|name| shown(world, name)).collect());
        self.request(Op::Describe, names.first().unwrap_or(&""), describe).await
    }

    async fn config(&self, topic: &str) -> Result<TopicConfig> {
        self.on_topic(Op::Describe, topic, |world, topic| {
            world.kafka.with_topic(topic, |it| it.config.clone())
        })
        .await
    }

    async fn create_topic(&self, name: &str, partitions: i32, retention: Retention) -> Result<()> {
        self.on_topic(Op::CreateTopic, name, move |world, name| {
            world.kafka.create_hidden(name, partitions, retention, world.dice.pick(&[0, 0, 80]));
            Ok(())
        })
        .await
    }

    async fn set_retention(&self, topic: &str, retention: Retention) -> Result<()> {
        self.on_topic(Op::CreateTopic, topic, move |world, topic| {
            world.kafka.with_topic(topic, |topic| {
                topic.config.compacted = retention == Retention::Compacted;
                topic.config.retention_ms.take_if(|_| retention != Retention::ClusterDefault);
            })
        })
        .await
    }

    async fn grow_topic(&self, name: &str, partitions: i32) -> Result<()> {
        self.on_topic(Op::CreateTopic, name, move |world, name| {
            world.kafka.grow_topic(name, partitions);
            world.kafka.with_topic(name, |_| ())
        })
        .await
    }

    async fn offsets(&self, topic: &str, partitions: &[i32], mark: Mark) -> Result<Vec<i64>> {
        let partitions = partitions.to_vec();
        self.on_topic(Op::Offsets, topic, move |world, topic| {
            partitions.iter().map(|partition| world.kafka.offset(topic, *partition, mark)).collect()
        })
        .await
    }

    fn read(&self, topic: &str, mut ranges: Vec<(i32, Range<i64>)>) -> LocalBoxStream<'_, Result<Fetched>> {
        ranges.retain(|(_, range)| !range.is_empty());
        let turn = Rc::new(());
        let mut reading = self.reading.borrow_mut();
        for (partition, _) in &ranges {
            let earlier = reading.insert((topic.to_owned(), *partition), Rc::downgrade(&turn));
            if earlier.is_some_and(|turn| turn.strong_count() > 0) {
                let twice = Error::failed(format!("partition {partition} of {topic} is read twice at once"));
                return stream::iter([Err(twice)]).boxed_local();
            }
        }
        let fetches =
            stream::try_unfold((topic.to_owned(), ranges, turn), async |(topic, mut ranges, turn)| {
                if ranges.is_empty() {
                    return Ok(None);
                }
                Ok(Some((self.fetch(&topic, &mut ranges).await?, (topic, ranges, turn))))
            });
        fetches.boxed_local()
    }

    /// Goes in pieces, so a failure can leave some of the records written.
    async fn append(&self, to: Destination<'_>, batch: &Batch) -> Result<()> {
        for piece in self.route(to, batch).chunks(self.world.dice.pick(&[2, 500, 500])) {
            let piece = piece.to_vec();
            let write = move |world: &World, topic: &str| {
                piece.iter().map(|it| world.kafka.write(topic, it.partition, it.clone(), None)).collect()
            };
            self.on_topic::<Vec<i64>>(Op::Append, to.topic, write).await?;
        }
        Ok(())
    }

    async fn producer(&self, transactional_id: &str, max_message_bytes: usize) -> Result<Box<dyn Producer>> {
        Ok(Box::new(FakeProducer::start(self, transactional_id, max_message_bytes).await?))
    }

    async fn set_group_offsets(&self, group: &str, topic: &str, offsets: &[(i32, i64)]) -> Result<()> {
        let (name, topic, offsets) = (group.to_owned(), topic.to_owned(), offsets.to_vec());
        self.request(Op::SetGroup, group, move |world| {
            for (partition, offset) in &offsets {
                world.kafka.with_partition(&topic, *partition, |_| ())?;
                world.kafka.groups.borrow_mut().insert((topic.clone(), name.clone(), *partition), *offset);
            }
            Ok(())
        })
        .await
    }

    async fn group_offsets(&self, group: &str, topic: &str, partitions: &[i32]) -> Result<Vec<Option<i64>>> {
        let (name, topic, partitions) = (group.to_owned(), topic.to_owned(), partitions.to_vec());
        self.request(Op::ReadGroup, group, move |world| {
            Ok(partitions
                .iter()
                .map(|partition| world.kafka.group_offset(&name, &topic, *partition))
                .collect())
        })
        .await
    }
}
