//! Producing in batches.

use std::{cell::RefCell, collections::HashMap, ffi::c_void, ptr, sync::Arc, time::Instant};

use millrace_codec::{Batch, Entry, Record};
use millrace_engine::{Result, log::Destination};
use rdkafka::{
    bindings::{self as sys, rd_kafka_vtype_t as Field, rd_kafka_vu_s__bindgen_ty_1 as FieldValue},
    types::RDKafkaErrorCode as Name,
};

use crate::{
    Cluster, admin,
    backlog::Amount,
    client::{Client, lock},
    draining,
    errors::{Failure, NO_ERROR},
    placing::{Placement, Share},
};

/// The broker has the last word on the size of what is appended.
const MAX_APPENDED_BYTES: usize = 4 << 20;
/// Few enough for their descriptions to stay in the processor's cache.
const RECORDS_PER_CALL: usize = 256;
/// A few records that wait for their batch to fill can keep a large buffer each.
const MAX_KEPT_BYTES: usize = 6 << 20;

pub struct Sender {
    pub client: Arc<Client>,
    /// Each topic's number of partitions, and when that was asked.
    partitions: RefCell<HashMap<String, (i32, Instant)>>,
}

impl Sender {
    pub async fn plain(cluster: &Cluster) -> Result<Sender> {
        Sender::connect(Client::producer(cluster, None, MAX_APPENDED_BYTES)?).await
    }

    /// A request that finds no connection is tried again only half a second later.
    pub async fn connect(client: Arc<Client>) -> Result<Sender> {
        admin::retrying(|| admin::connect(&client)).await?;
        Ok(Sender { client, partitions: RefCell::default() })
    }

    pub async fn send(&self, to: Destination<'_>, batch: &Batch) -> Result<()> {
        let partitions = self.count_partitions(to.topic).await?;
        let topic = self.client.topic(to.topic)?;
        for share in Placement::new(batch, to.partition, partitions).shares() {
            while lock(&self.client.backlog).kept_bytes() > MAX_KEPT_BYTES {
                draining::make_room(&self.client).await?;
            }
            let mut queued = 0;
            while queued < share.len() {
                let (added, outcome) = self.enqueue(topic, &share, queued);
                queued += added;
                let Err(failure) = outcome else { continue };
                if failure.name != Name::QueueFull || draining::held(&self.client) == 0 {
                    return Err(self.client.explain(&failure, &format!("write to the topic {}", to.topic)));
                }
                draining::make_room(&self.client).await?;
            }
        }
        Ok(())
    }

    async fn count_partitions(&self, topic: &str) -> Result<i32> {
        let known = self.partitions.borrow().get(topic).copied();
        let ask = || admin::count_partitions(&self.client, topic);
        let count = match known {
            Some((count, asked)) if asked.elapsed() < self.client.partitions_hold_for => return Ok(count),
            // How long an outage may last is for the records' own timeout to say.
            Some((count, _)) => ask().await.unwrap_or(count),
            // Left to itself, librdkafka waits up to a second before it asks for a new topic's leaders, or
            // for its producer id. This reply prompts both.
            None => admin::retrying(ask).await?,
        };
        self.partitions.borrow_mut().insert(topic.to_owned(), (count, Instant::now()));
        Ok(count)
    }

    /// Queues a few of the share's records, from `first` on. Returns how many went in before any failure.
    fn enqueue(
        &self,
        topic: *mut sys::rd_kafka_topic_t,
        share: &Share,
        first: usize,
    ) -> (usize, Result<(), Failure>) {
        let mut records = share.records_from(first).take(RECORDS_PER_CALL).peekable();
        // Held throughout, so that no record is confirmed before it is counted.
        let mut backlog = lock(&self.client.backlog);
        let (added, outcome) = match records.next_if(|&(record, _)| !is_plain(record)) {
            Some(record) => match self.enqueue_whole(topic, share.partition, record) {
                Ok(()) => (amount(&[message(record)]), Ok(())),
                refusal => (Amount::default(), refusal),
            },
            None => {
                let mut messages = Vec::with_capacity(RECORDS_PER_CALL);
                messages.extend(records.take_while(|&(record, _)| is_plain(record)).map(message));
                let outcome = enqueue_plain(topic, share.partition, &mut messages);
                (amount(&messages), outcome)
            }
        };
        backlog.add((topic.addr(), share.partition), &share.values, added);
        (added.records, outcome)
    }

    /// The slower call, which takes headers and a timestamp.
    fn enqueue_whole(
        &self,
        topic: *mut sys::rd_kafka_topic_t,
        partition: i32,
        (record, value): (Record, Option<&[u8]>),
    ) -> Result<(), Failure> {
        let memory = |bytes| {
            let (ptr, size) = raw(bytes);
            FieldValue { mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 { ptr, size } }
        };
        // librdkafka reads 0 as "now", so the epoch itself becomes the millisecond after it.
        let timestamp = match record.entry.timestamp {
            Entry::NO_TIMESTAMP => 0,
            given => given.max(1),
        };
        // SAFETY: each field holds the variant that its type names. The backlog keeps the value's buffer.
        // The producer takes the headers over if, and only if, the call succeeds.
        unsafe {
            let headers = sys::rd_kafka_headers_new(record.headers().len());
            for (name, value) in record.headers() {
                let (value, length) = raw(value);
                sys::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value,
                    length as isize,
                );
            }
            let fields = [
                (Field::RD_KAFKA_VTYPE_RKT, FieldValue { rkt: topic }),
                (Field::RD_KAFKA_VTYPE_PARTITION, FieldValue { i32_: partition }),
                (Field::RD_KAFKA_VTYPE_KEY, memory(record.key())),
                (Field::RD_KAFKA_VTYPE_VALUE, memory(value)),
                (Field::RD_KAFKA_VTYPE_TIMESTAMP, FieldValue { i64_: timestamp }),
                (Field::RD_KAFKA_VTYPE_HEADERS, FieldValue { headers }),
            ]
            .map(|(vtype, u)| sys::rd_kafka_vu_t { vtype, u });
            Failure::check_owned(sys::rd_kafka_produceva(self.client.ptr(), fields.as_ptr(), fields.len()))
                .inspect_err(|_| sys::rd_kafka_headers_destroy(headers))
        }
    }

    pub async fn flush(&self) -> Result<()> {
        draining::flush(&self.client).await
    }
}

/// Leaves in `messages` those that went in.
fn enqueue_plain(
    topic: *mut sys::rd_kafka_topic_t,
    partition: i32,
    messages: &mut Vec<sys::rd_kafka_message_t>,
) -> Result<(), Failure> {
    let count = messages.len() as i32;
    // SAFETY: the keys are copied, and the backlog keeps the buffer that the values are in.
    if unsafe { sys::rd_kafka_produce_batch(topic, partition, 0, messages.as_mut_ptr(), count) } == count {
        return Ok(());
    }
    // Once the queue is full librdkafka refuses all the rest, so sending them again keeps the order.
    let refusal = messages.iter().map(|message| message.err).find(|&error| error != NO_ERROR);
    // After any other refusal it goes on, and those records need the buffer too.
    messages.retain(|message| message.err == NO_ERROR);
    Failure::check(refusal.unwrap_or(NO_ERROR), String::new)
}

fn amount(messages: &[sys::rd_kafka_message_t]) -> Amount {
    Amount {
        records: messages.len(),
        bytes: messages.iter().map(|message| message.len + message.key_len).sum(),
    }
}

/// The batch call takes neither headers nor a timestamp.
fn is_plain(record: Record) -> bool {
    record.entry.timestamp == Entry::NO_TIMESTAMP && record.entry.headers.length() == 0
}

fn raw(bytes: Option<&[u8]>) -> (*mut c_void, usize) {
    bytes.map_or((ptr::null_mut(), 0), |bytes| (bytes.as_ptr().cast_mut().cast(), bytes.len()))
}

fn message((record, value): (Record, Option<&[u8]>)) -> sys::rd_kafka_message_t {
    let ((payload, len), (key, key_len)) = (raw(value), raw(record.key()));
    let (rkt, _private) = (ptr::null_mut(), ptr::null_mut());
    sys::rd_kafka_message_t {
        err: NO_ERROR,
        rkt,
        partition: 0,
        payload,
        len,
        key,
        key_len,
        offset: 0,
        _private,
    }
}
