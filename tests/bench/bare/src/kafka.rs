//! librdkafka at its fastest: batches of records that it does not copy, in one transaction.

use std::{ptr, time::Duration};

use rdkafka::{
    ClientConfig, Offset, TopicPartitionList, bindings as sys,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    producer::{BaseProducer, Producer},
};

use crate::{Result, Settings};

const TIMEOUT: Duration = Duration::from_secs(120);
const NO_ERROR: sys::rd_kafka_resp_err_t = sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
/// What goes to one partition before the next has its turn.
const RUN_BYTES: usize = 2 << 20;
const RECORDS_PER_CALL: usize = 1024;

fn config(settings: &Settings) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", settings["brokers"]).set("socket.nagle.disable", "true");
    config
}

/// Sends each line of the text, `copies` times over. Returns the number of records.
pub fn produce(settings: &Settings, text: &[u8], copies: usize) -> Result<usize> {
    let partitions: usize = settings["partitions"].parse()?;
    let producer: BaseProducer = config(settings)
        .set("transactional.id", settings["topic"])
        .set("transaction.timeout.ms", "600000")
        .set("compression.codec", "lz4")
        .set("delivery.report.only.error", "true")
        // As in millrace: librdkafka spins while a record that has lingered waits behind a request.
        .set("linger.ms", "1000")
        .set("queue.buffering.max.kbytes", "16384")
        .set("batch.size", "1000000")
        .set("queue.buffering.max.messages", "24000")
        .create()?;
    producer.client().fetch_metadata(Some(settings["topic"]), TIMEOUT)?;
    producer.init_transactions(TIMEOUT)?;
    producer.begin_transaction()?;
    let name = std::ffi::CString::new(settings["topic"])?;
    // SAFETY: the producer is valid, and the name is copied.
    let topic =
        unsafe { sys::rd_kafka_topic_new(producer.client().native_ptr(), name.as_ptr(), ptr::null_mut()) };

    let run_bytes = RUN_BYTES.min(text.len() * copies / partitions).max(1);
    let (mut records, mut sent) = (0, 0);
    let mut messages = Vec::with_capacity(RECORDS_PER_CALL);
    for _ in 0..copies {
        let (mut start, mut first) = (0, 0);
        for end in memchr::memchr_iter(b'\n', text) {
            messages.push(message(&text[start..end]));
            start = end + 1;
            if messages.len() == RECORDS_PER_CALL || start - first >= run_bytes || start == text.len() {
                let partition = (sent / run_bytes % partitions) as i32;
                enqueue(producer.client().native_ptr(), topic, partition, &mut messages)?;
                (records, sent, first) = (records + messages.len(), sent + start - first, start);
                messages.clear();
            }
        }
    }
    // SAFETY: the producer is valid, and the handle is not used again. The flush ends the loan of the text.
    unsafe {
        while sys::rd_kafka_flush(producer.client().native_ptr(), 1) != NO_ERROR {
            producer.poll(Duration::ZERO);
            std::thread::sleep(Duration::from_millis(6));
        }
        sys::rd_kafka_topic_destroy(topic);
    }
    producer.commit_transaction(TIMEOUT)?;
    Ok(records)
}

fn message(value: &[u8]) -> sys::rd_kafka_message_t {
    // SAFETY: all zeroes is a message with no error, key or value.
    let empty = unsafe { std::mem::zeroed() };
    sys::rd_kafka_message_t { payload: value.as_ptr().cast_mut().cast(), len: value.len(), ..empty }
}

fn enqueue(
    producer: *mut sys::rd_kafka_t,
    topic: *mut sys::rd_kafka_topic_t,
    partition: i32,
    mut rest: &mut [sys::rd_kafka_message_t],
) -> Result<()> {
    let mut pauses = 0;
    loop {
        // SAFETY: the messages point into the text, which outlives the producer.
        let taken =
            unsafe { sys::rd_kafka_produce_batch(topic, partition, 0, rest.as_mut_ptr(), rest.len() as i32) };
        rest = &mut rest[taken as usize..];
        match rest.first().map(|message| message.err) {
            None => return Ok(()),
            Some(sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__QUEUE_FULL) => {
                pauses = if taken > 0 { 1 } else { pauses + 1 };
                // Small records can fill the queue without filling a batch.
                if pauses % 4 == 0 {
                    // SAFETY: the producer is valid.
                    unsafe { sys::rd_kafka_flush(producer, 1) };
                }
                std::thread::sleep(Duration::from_millis(2))
            }
            Some(error) => return Err(format!("cannot produce: {error:?}").into()),
        }
    }
}

/// The committed records of a topic.
pub fn count(settings: &Settings) -> Result<usize> {
    let consumer: BaseConsumer = config(settings)
        .set("group.id", settings["topic"])
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("isolation.level", "read_committed")
        .set("fetch.wait.max.ms", "10")
        .set("fetch.queue.backoff.ms", "2")
        .create()?;
    consumer.fetch_metadata(Some(settings["topic"]), TIMEOUT)?;
    let mut unfinished = settings["partitions"].parse()?;
    let mut partitions = TopicPartitionList::new();
    for partition in 0..unfinished {
        partitions.add_partition_offset(settings["topic"], partition, Offset::Offset(0))?;
    }
    consumer.assign(&partitions)?;
    let mut records = 0;
    while unfinished > 0 {
        match consumer.poll(TIMEOUT).ok_or("the topic's end did not come")? {
            Ok(_) => records += 1,
            Err(KafkaError::PartitionEOF(_)) => unfinished -= 1,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(records)
}
