//! The contract of [`Producer`].

use std::time::Duration;

use millrace_engine::{
    ErrorKind,
    log::{Mark, Producer},
};

use super::{Rig, log::batch};
use crate::{dice::Dice, kafka::Message};

const MAX_MESSAGE_BYTES: usize = 1_048_588;

impl Rig<'_> {
    async fn producer(&self) -> Box<dyn Producer> {
        self.log().producer(self.name, MAX_MESSAGE_BYTES).await.unwrap()
    }

    async fn send(&self, producer: &mut Box<dyn Producer>, partition: i32, values: &[&'static str]) {
        producer.send(self.to(partition), &batch(values)).await.unwrap();
        producer.flush().await.unwrap();
    }

    async fn await_stable(&self, partition: i32, offset: i64) {
        self.eventually(async || self.offset(partition, Mark::Stable).await == offset).await;
    }
}

pub async fn commit(rig: &Rig<'_>) {
    rig.topic(2).await;
    rig.append(0, &["a"]).await;
    let mut producer = rig.producer().await;
    rig.send(&mut producer, 0, &["b", "c"]).await;
    rig.send(&mut producer, 1, &["d"]).await;
    rig.append(0, &["e"]).await;
    // An open transaction also holds back what others wrote after it.
    assert_eq!((rig.offset(0, Mark::Stable).await, rig.offset(0, Mark::End).await), (1, 4));
    assert_eq!((rig.read(0, 0..4).await, rig.read(1, 0..1).await), ("0a >1".into(), ">0".into()));

    let commit_later = async {
        rig.context.host.sleep(Duration::from_millis(300)).await;
        producer.commit().await.unwrap();
    };
    assert_eq!(futures::join!(rig.read(0, 3..4), commit_later).0, "3e >4", "this read waits for the commit");
    rig.await_stable(0, 5).await;
    rig.await_stable(1, 2).await;
    assert_eq!((rig.read(0, 0..5).await, rig.read(1, 0..2).await), ("0a 1b 2c 3e >5".into(), "0d >2".into()));
    assert_eq!(rig.read(0, 4..5).await, ">5", "a marker alone");
}

pub async fn abort(rig: &Rig<'_>) {
    rig.topic(1).await;
    let mut producer = rig.producer().await;
    rig.send(&mut producer, 0, &["a", "b"]).await;
    producer.abort().await;
    rig.await_stable(0, 3).await;
    assert_eq!(rig.read(0, 0..3).await, ">3");
    assert_eq!(rig.read(0, 0..1).await, ">1");
    rig.append(0, &["c"]).await;
    assert_eq!(rig.read(0, 1..4).await, "3c >4");
}

pub async fn fencing(rig: &Rig<'_>) {
    rig.topic(1).await;
    let mut old = rig.producer().await;
    rig.send(&mut old, 0, &["a"]).await;
    let mut idle = rig.producer().await;
    assert_eq!(rig.offset(0, Mark::Stable).await, 2, "starting a producer settles the open transaction");
    assert_eq!(old.commit().await.unwrap_err().kind, ErrorKind::Fenced);

    let mut new = rig.producer().await;
    let late = async { idle.send(rig.to(0), &batch(&["b"])).await.and(idle.commit().await) };
    assert_eq!(late.await.unwrap_err().kind, ErrorKind::Fenced);
    rig.send(&mut new, 0, &["c"]).await;
    old.abort().await;
    idle.abort().await;
    new.commit().await.unwrap();
    drop(rig.producer().await);
    assert_eq!(rig.read(0, 0..9).await, "2c >4");
}

/// librdkafka refuses it locally, and would commit the rest without it.
pub async fn oversized_record(rig: &Rig<'_>) {
    rig.topic(1).await;
    let mut producer = rig.producer().await;
    let sent = [Message::new("a"), Message::new(vec![b'x'; 2 * MAX_MESSAGE_BYTES])];
    let refusal = producer.send(rig.to(0), &Message::to_batch(&sent)).await.unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::Failed);
    producer.abort().await;
    drop(rig.producer().await);
    assert!(rig.read(0, 0..9).await.starts_with('>'));
}

/// librdkafka reads values in place, long after their batch is dropped, and its queue fills many times over.
pub async fn many_records(rig: &Rig<'_>) {
    const PARTITIONS: usize = 5;
    rig.topic(PARTITIONS as i32).await;
    let (dice, mut producer) = (Dice::new(1), rig.producer().await);
    let mut expected = [const { Vec::new() }; PARTITIONS];
    for round in 0..120 {
        let (usual, strays_one_in) = (dice.size(0..PARTITIONS), dice.pick(&[1, 500, u64::MAX]));
        let (size, headers_one_in) = (dice.pick(&[10, 300, 9000]), dice.pick(&[3, u64::MAX]));
        let message = |number| {
            let mut message = Message::new(format!("{round}.{number} ").repeat(dice.size(0..size) / 8));
            let partition = if dice.one_in(strays_one_in) { dice.size(0..PARTITIONS) } else { usual };
            message.partition = partition as i32;
            message.headers.extend(dice.one_in(headers_one_in).then(|| ("name".into(), None)));
            expected[partition].push(message.value.clone());
            message
        };
        let messages: Vec<_> = (0..dice.size(1..(2_000_000 / size).min(3000))).map(message).collect();
        producer.send(rig.to(0), &Message::to_batch(&messages)).await.unwrap();
    }
    producer.commit().await.unwrap();
    for (partition, expected) in (0..).zip(expected) {
        let end = expected.len() as i64 + 1;
        rig.await_stable(partition, end).await;
        let (found, _) = rig.messages(partition, 0..end).await.unwrap();
        assert!(found.into_iter().map(|message| message.value).eq(expected), "partition {partition} differs");
    }
}
