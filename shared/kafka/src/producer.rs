//! Producing in batches.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    ffi::c_void,
    ptr,
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_codec::{Batch, Entry, Record};
use millrace_engine::{Result, log::Destination};
use rdkafka::{
    bindings::{self as sys, rd_kafka_vtype_t as Field, rd_kafka_vu_s__bindgen_ty_1 as FieldValue},
    types::RDKafkaErrorCode as Name,
};

use crate::{
    Cluster, admin,
    client::{Client, lock, millis},
    errors::{Failure, NO_ERROR},
    placing::{Placed, alike, place},
};

/// The broker has the last word on the size of what is appended.
const MAX_APPENDED_BYTES: usize = 4 << 20;
/// Few enough for their descriptions to stay in the processor's cache.
const RECORDS_PER_CALL: usize = 1024;
/// As long as Java's producer takes to notice new partitions.
const PARTITIONS_HOLD_FOR: Duration = Duration::from_secs(300);
const WORTH_LENDING: usize = 64 << 10;
const MAX_LENT_BYTES: usize = 6 << 20;
const FEW_RECORDS: usize = 1000;
const FEW_BYTES: u64 = 256 << 10;
/// librdkafka spins for as long as it is hurried with a backlog, so that is done briefly, with pauses.
const PAUSE: Duration = Duration::from_millis(2);
const PAUSES_PER_HURRY: u32 = 4;
/// Long enough for a few records to be delivered in one go.
const FIRST_HURRY: Duration = Duration::from_millis(5);

pub struct Sender {
    pub client: Arc<Client>,
    unfinished: Cell<bool>,
    /// Each topic's number of partitions, and when that was asked.
    partitions: RefCell<HashMap<String, (i32, Instant)>>,
}

impl Sender {
    pub fn plain(cluster: &Cluster) -> Result<Sender> {
        Client::producer(cluster, None, MAX_APPENDED_BYTES).map(Sender::new)
    }

    pub fn new(client: Arc<Client>) -> Sender {
        Sender { client, unfinished: Cell::default(), partitions: RefCell::default() }
    }

    pub async fn send(&self, to: Destination<'_>, batch: &Batch) -> Result<()> {
        let placed = place(batch, to.partition, self.count_partitions(to.topic).await?);
        let topic = self.client.topic(to.topic)?;
        let lent = self.lend(topic, batch, &placed).await?;
        let (mut queued, mut pauses) = (0, 0);
        while queued < placed.len() {
            let (count, outcome) = self.enqueue(topic, batch, &placed[queued..], lent);
            queued += count;
            match outcome {
                Ok(()) => {}
                Err(failure) if failure.name == Name::QueueFull => {
                    self.client.check()?;
                    pauses = if count > 0 { 1 } else { pauses + 1 };
                    if is_scattered(batch) || pauses % PAUSES_PER_HURRY == 0 {
                        self.client.blocking(|client| hurry(client, PAUSE)).await;
                    } else {
                        tokio::time::sleep(PAUSE).await;
                    }
                }
                Err(failure) => {
                    return Err(self.client.explain(&failure, &format!("write to the topic {}", to.topic)));
                }
            }
        }
        self.unfinished.set(false);
        Ok(())
    }

    /// Lets librdkafka read a large batch for one partition where it lies. False if it is to be copied.
    async fn lend(
        &self,
        topic: *mut sys::rd_kafka_topic_t,
        batch: &Batch,
        placed: &[Placed],
    ) -> Result<bool> {
        // A send that was cut short has not put in what the loans count on.
        if self.unfinished.replace(true) {
            self.flush().await?;
        }
        let Some(&Placed { partition: partition @ 0.., .. }) = placed.first() else { return Ok(false) };
        if batch.data.len() < WORTH_LENDING || alike(placed).len() < placed.len() {
            return Ok(false);
        }
        let held = held(&self.client);
        self.client.check()?;
        lock(&self.client.loans).reclaim(held);
        if lock(&self.client.loans).bytes() > MAX_LENT_BYTES {
            self.flush().await?;
        }
        lock(&self.client.loans).lend((topic.addr(), partition), batch.data.clone(), batch.len());
        Ok(true)
    }

    /// Zero if the brokers do not know the topic.
    async fn count_partitions(&self, topic: &str) -> Result<i32> {
        if let Some((count, asked)) = self.partitions.borrow().get(topic)
            && asked.elapsed() < PARTITIONS_HOLD_FOR
        {
            return Ok(*count);
        }
        admin::connect(&self.client).await?;
        // Left to itself, librdkafka waits up to a second before it asks for a new topic's leaders, or
        // for its producer id. This reply prompts both.
        let count = admin::count_partitions(&self.client, topic).await?;
        self.partitions.borrow_mut().insert(topic.to_owned(), (count, Instant::now()));
        Ok(count)
    }

    /// Queues the first few of `placed`. Returns how many went in before the first failure.
    fn enqueue(
        &self,
        topic: *mut sys::rd_kafka_topic_t,
        batch: &Batch,
        placed: &[Placed],
        lent: bool,
    ) -> (usize, Result<(), Failure>) {
        let (partition, run) = (placed[0].partition, alike(&placed[..placed.len().min(RECORDS_PER_CALL)]));
        if run.is_empty() {
            let outcome = self.enqueue_whole(topic, partition, placed[0].record(batch));
            return (outcome.is_ok().into(), outcome);
        }
        let mut messages: Vec<_> = run.iter().map(|placed| message(placed.record(batch))).collect();
        let count = messages.len() as i32;
        let flags = if lent { 0 } else { sys::RD_KAFKA_MSG_F_COPY };
        // SAFETY: the messages point into the batch. They are copied, or the client keeps their buffer.
        unsafe { sys::rd_kafka_produce_batch(topic, partition, flags, messages.as_mut_ptr(), count) };
        // Once the queue is full librdkafka refuses all the rest, so sending them again keeps the order.
        match messages.iter().position(|message| message.err != NO_ERROR) {
            Some(index) => (index, Err(Failure::new(messages[index].err, String::new()))),
            None => (messages.len(), Ok(())),
        }
    }

    /// The slower call, which takes headers and a timestamp.
    fn enqueue_whole(
        &self,
        topic: *mut sys::rd_kafka_topic_t,
        partition: i32,
        record: Record,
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
        // SAFETY: each field holds the variant that its type names. All is copied but the headers,
        // which the producer takes over if, and only if, the call succeeds.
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
                (Field::RD_KAFKA_VTYPE_MSGFLAGS, FieldValue { i: sys::RD_KAFKA_MSG_F_COPY }),
                (Field::RD_KAFKA_VTYPE_KEY, memory(record.key())),
                (Field::RD_KAFKA_VTYPE_VALUE, memory(record.value())),
                (Field::RD_KAFKA_VTYPE_TIMESTAMP, FieldValue { i64_: timestamp }),
                (Field::RD_KAFKA_VTYPE_HEADERS, FieldValue { headers }),
            ]
            .map(|(vtype, u)| sys::rd_kafka_vu_t { vtype, u });
            Failure::check_owned(sys::rd_kafka_produceva(self.client.ptr(), fields.as_ptr(), fields.len()))
                .inspect_err(|_| sys::rd_kafka_headers_destroy(headers))
        }
    }

    /// Ends by itself, because each record times out.
    pub async fn flush(&self) -> Result<()> {
        self.client
            .blocking(|client| {
                await_full_batches(client);
                let mut drained = hurry(client, FIRST_HURRY);
                loop {
                    client.check()?;
                    if drained {
                        client.note_answer();
                        lock(&client.loans).reclaim(0);
                        return Ok(());
                    }
                    std::thread::sleep(PAUSE * (PAUSES_PER_HURRY - 1));
                    drained = hurry(client, PAUSE);
                }
            })
            .await
    }
}

/// How many records librdkafka has.
fn held(client: &Client) -> usize {
    // SAFETY: the client is valid.
    unsafe { sys::rd_kafka_outq_len(client.ptr()) as usize }
}

/// They go out unhurried, so this waits for as long as a large queue keeps shrinking.
fn await_full_batches(client: &Client) {
    let mut before = usize::MAX;
    while let now @ FEW_RECORDS.. = held(client)
        && now < before
    {
        before = now;
        std::thread::sleep(PAUSE);
    }
}

/// Has batches sent before they are full. Returns whether the queue is empty.
fn hurry(client: &Client, time: Duration) -> bool {
    // SAFETY: the client is valid.
    unsafe { sys::rd_kafka_flush(client.ptr(), millis(time)) == NO_ERROR }
}

/// Whether such records may fill the queue without filling any one partition's batch.
fn is_scattered(batch: &Batch) -> bool {
    let head = batch.record(0);
    head.key().is_some() || head.entry.partition != Entry::ANY_PARTITION || batch.value_bytes() < FEW_BYTES
}

fn raw(bytes: Option<&[u8]>) -> (*mut c_void, usize) {
    bytes.map_or((ptr::null_mut(), 0), |bytes| (bytes.as_ptr().cast_mut().cast(), bytes.len()))
}

fn message(record: Record) -> sys::rd_kafka_message_t {
    let ((payload, len), (key, key_len)) = (raw(record.value()), raw(record.key()));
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
