//! The contract of [`Log`], outside transactions.

use std::{ops::Range, time::Duration};

use futures::TryStreamExt;
use millrace_engine::{
    Result,
    log::{Destination, Log, Mark, Retention, Topic, await_topic, ensure_topic},
};

use super::Rig;
use crate::kafka::Message;

impl Rig<'_> {
    pub(super) fn log(&self) -> &dyn Log {
        self.context.log().unwrap()
    }

    pub(super) async fn topic(&self, partitions: i32) -> Topic {
        ensure_topic(self.context, self.name, partitions, Retention::Unlimited).await.unwrap()
    }

    pub(super) fn to(&self, partition: i32) -> Destination<'_> {
        Destination { topic: self.name, partition }
    }

    pub(super) async fn append(&self, partition: i32, values: &[&'static str]) {
        self.log().append(self.to(partition), &batch(values)).await.unwrap();
    }

    pub(super) async fn offset(&self, partition: i32, mark: Mark) -> i64 {
        self.log().offsets(self.name, &[partition], mark).await.unwrap()[0]
    }

    pub(super) async fn messages(&self, partition: i32, range: Range<i64>) -> Result<(Vec<Message>, i64)> {
        let (mut messages, mut next) = (Vec::new(), range.start);
        let mut fetches = self.log().read(self.name, vec![(partition, range)]);
        while let Some(fetched) = fetches.try_next().await? {
            assert!(fetched.partition == partition && fetched.next >= next);
            messages.extend(Message::from_batch(&fetched.batch));
            next = fetched.next;
        }
        Ok((messages, next))
    }

    /// Each record as its offset and its value, and then where reading goes on: `0a 2b >4`.
    pub(super) async fn read(&self, partition: i32, range: Range<i64>) -> String {
        let (messages, next) = self.messages(partition, range).await.unwrap();
        let records = messages.iter().map(|message| format!("{}{} ", message.offset, message.text()));
        format!("{}>{next}", records.collect::<String>())
    }

    pub(super) async fn eventually(&self, holds: impl AsyncFn() -> bool) {
        for _ in 0..600 {
            if holds().await {
                return;
            }
            self.context.host.sleep(Duration::from_millis(50)).await;
        }
        panic!("it did not come true in 30 seconds");
    }
}

pub(super) fn batch(values: &[&'static str]) -> millrace_codec::Batch {
    Message::to_batch(&values.iter().copied().map(Message::new).collect::<Vec<_>>())
}

pub async fn topics(rig: &Rig<'_>) {
    let (log, name) = (rig.log(), rig.name);
    assert_eq!(log.describe(&[name]).await.unwrap(), [None]);
    let topic = rig.topic(2).await;
    assert_eq!((&*topic.name, topic.partitions), (name, 2));
    assert_eq!(rig.topic(5).await, topic);
    assert_eq!(log.describe(&[&format!("{name}-missing"), name]).await.unwrap(), [None, Some(topic.clone())]);
    assert!(log.topic_names().await.unwrap().contains(&topic.name));

    for partitions in [3, 3, 1] {
        log.grow_topic(name, partitions).await.unwrap();
    }
    assert_eq!(await_topic(rig.context, name, 3).await.unwrap(), Topic { partitions: 3, ..topic });

    let config = log.config(name).await.unwrap();
    assert_eq!((config.compacted, config.retention_ms, config.log_append_time), (false, None, false));
    log.set_retention(name, Retention::Compacted).await.unwrap();
    rig.eventually(async || log.config(name).await.unwrap().compacted).await;
    assert_eq!(log.config(name).await.unwrap().retention_ms, None);

    let ordinary = format!("{name}-ordinary");
    ensure_topic(rig.context, &ordinary, 1, Retention::ClusterDefault).await.unwrap();
    assert!(log.config(&ordinary).await.unwrap().retention_ms.is_some());
}

pub async fn topic_ids(rig: &Rig<'_>) {
    let (log, name, first) = (rig.log(), rig.name, rig.topic(1).await);
    log.set_group_offsets(name, name, &[(0, 0)]).await.unwrap();
    rig.operator.delete_topic(name).await;
    rig.eventually(async || log.describe(&[name]).await.unwrap() == [None]).await;
    assert_ne!(rig.topic(1).await.id, first.id);
    rig.eventually(async || log.group_offsets(name, name, &[0]).await.unwrap() == [None]).await;
}

pub async fn records(rig: &Rig<'_>) {
    rig.topic(1).await;
    let headers = vec![("a".into(), Some("1".into())), ("a".into(), None), ("b".into(), Some("".into()))];
    let time = rig.context.now() - 5_000;
    let plain = |offset| Message { timestamp: time + offset, partition: 0, offset, ..Message::new("") };
    let sent = [
        Message { key: Some("key".into()), value: Some(vec![0, 255, b'\n'].into()), headers, ..plain(0) },
        Message { key: Some("".into()), value: None, ..plain(1) },
        plain(2),
    ];
    rig.log().append(rig.to(0), &Message::to_batch(&sent)).await.unwrap();
    assert_eq!(rig.messages(0, 0..3).await.unwrap(), (sent.to_vec(), 3));

    rig.append(0, &["without a time"]).await;
    assert!((time..=rig.context.now()).contains(&rig.messages(0, 3..4).await.unwrap().0[0].timestamp));
}

pub async fn routing(rig: &Rig<'_>) {
    rig.topic(7).await;
    let keyed = |key: &'static str| Message { key: Some(key.into()), ..Message::new(key) };
    let sent = [
        keyed("21"),
        keyed("foobar"),
        keyed("abc"),
        Message { partition: 5, ..keyed("own") },
        Message::new("any"),
    ];
    rig.log().append(rig.to(6), &Message::to_batch(&sent)).await.unwrap();
    // Java's murmur2 gives -973932308, -790332482 and 479470107 for the three keys.
    let java = |hash: i32| (hash & 0x7fff_ffff) % 7;
    let places = [java(-973_932_308), java(-790_332_482), java(479_470_107), 5, 6];
    for (message, partition) in sent.iter().zip(places) {
        let (found, _) = rig.messages(partition, 0..9).await.unwrap();
        assert!(found.iter().any(|it| it.value == message.value), "{} is not in {partition}", message.text());
    }
}

pub async fn ranges(rig: &Rig<'_>) {
    rig.topic(3).await;
    rig.append(0, &["a", "b", "c", "d"]).await;
    rig.append(2, &["e"]).await;
    assert_eq!(rig.log().offsets(rig.name, &[2, 0, 1], Mark::End).await.unwrap(), [1, 4, 0]);
    assert_eq!(rig.read(0, 1..3).await, "1b 2c >3");
    assert_eq!(rig.read(0, 3..100).await, "3d >4");
    assert_eq!(rig.read(0, 4..100).await, ">4");
    assert_eq!(rig.read(0, 2..2).await, ">2");
    assert!(rig.messages(0, 9..100).await.is_err());

    let all = rig.log().read(rig.name, vec![(0, 0..4), (1, 0..4), (2, 0..4)]);
    assert_eq!(all.try_fold(0, async |sum, fetched| Ok(sum + fetched.batch.len())).await.unwrap(), 5);

    let mut unfinished = rig.log().read(rig.name, vec![(0, 0..4)]);
    assert!(rig.messages(0, 0..4).await.is_err(), "a partition has one read at a time");
    unfinished.try_next().await.unwrap();
    drop(unfinished);
    assert_eq!(rig.read(0, 0..1).await, "0a >1");
}

pub async fn times(rig: &Rig<'_>) {
    rig.topic(1).await;
    let base = rig.context.now() - 10_000;
    let sent = [0, 2000, 1000].map(|after| Message { timestamp: base + after, ..Message::new("") });
    rig.log().append(rig.to(0), &Message::to_batch(&sent)).await.unwrap();
    for (after, offset) in [(-1, 0), (0, 0), (1, 1), (2000, 1), (2001, 3)] {
        assert_eq!(rig.offset(0, Mark::Time(base + after)).await, offset, "{after} ms on");
    }
}

pub async fn retention(rig: &Rig<'_>) {
    rig.topic(1).await;
    rig.append(0, &["a", "b", "c"]).await;
    rig.operator.expire(rig.name, 0, 2).await;
    assert_eq!((rig.offset(0, Mark::Start).await, rig.offset(0, Mark::End).await), (2, 3));
    assert!(rig.messages(0, 1..3).await.is_err(), "lost records are never skipped in silence");
    assert_eq!(rig.read(0, 2..3).await, "2c >3");
}

pub async fn groups(rig: &Rig<'_>) {
    let (log, name) = (rig.log(), rig.name);
    rig.topic(3).await;
    assert_eq!(log.group_offsets(name, name, &[0, 1]).await.unwrap(), [None, None]);
    log.set_group_offsets(name, name, &[(0, 7), (2, 0)]).await.unwrap();
    log.set_group_offsets(name, name, &[(0, 5)]).await.unwrap();
    assert_eq!(log.group_offsets(name, name, &[2, 1, 0]).await.unwrap(), [Some(0), None, Some(5)]);
}
