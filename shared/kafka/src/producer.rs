//! Producing in batches, with and without transactions.

use std::{
    cell::Cell,
    ffi::c_void,
    ptr,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use millrace_codec::{Batch, Entry, Record};
use millrace_engine::{
    Error, Result,
    log::{Committed, Destination, Producer},
};
use rdkafka::{
    bindings::{self as sys, rd_kafka_vtype_t as Field, rd_kafka_vu_s__bindgen_ty_1 as FieldValue},
    types::RDKafkaErrorCode as Name,
};

use crate::{
    Cluster, admin,
    client::{Client, lock, millis},
    cluster::RETRY_BACKOFF,
    errors::{Failure, NO_ERROR},
};

const TRANSACTION_CALL_TIMEOUT: Duration = Duration::from_secs(30);
const ABORT_TIMEOUT: Duration = Duration::from_secs(3);
/// The broker has the last word on the size of what is appended.
const MAX_APPENDED_BYTES: usize = 4 << 20;
/// Few enough for their descriptions to stay in the processor's cache.
const RECORDS_PER_CALL: usize = 1024;
const WORTH_LENDING: usize = 64 << 10;
const MAX_LENT_BYTES: usize = 6 << 20;
const FEW_BYTES: u64 = 256 << 10;
/// librdkafka spins for as long as it is hurried with a backlog, so that is done briefly, with pauses.
const PAUSE: Duration = Duration::from_millis(2);
const PAUSES_PER_HURRY: u32 = 4;
/// Long enough for a few records to be delivered in one go.
const FIRST_HURRY: Duration = Duration::from_millis(10);

pub struct Sender {
    client: Arc<Client>,
    unfinished: Cell<bool>,
}

impl Sender {
    pub fn plain(cluster: &Cluster) -> Result<Sender> {
        Ok(Sender {
            client: Client::producer(cluster, None, MAX_APPENDED_BYTES)?,
            unfinished: Cell::default(),
        })
    }

    pub async fn send(&self, to: Destination<'_>, batch: &Batch) -> Result<()> {
        if !self.client.has_topic(to.topic) {
            self.look_up(to.topic).await?;
        }
        let topic = self.client.topic(to.topic)?;
        let lent = self.lend(topic, to.partition, batch).await?;
        let (mut queued, mut pauses) = (0, 0);
        while queued < batch.len() {
            let (count, outcome) = self.enqueue(topic, to.partition, batch, queued, lent);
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
    async fn lend(&self, topic: *mut sys::rd_kafka_topic_t, partition: i32, batch: &Batch) -> Result<bool> {
        let in_one_run = |record| is_plain(record) && partition_of(record, partition) == partition;
        // A send that was cut short has not put in what the loans count on.
        if self.unfinished.replace(true) {
            self.flush().await?;
        }
        if batch.data.len() < WORTH_LENDING || !batch.iter().all(in_one_run) {
            return Ok(false);
        }
        // SAFETY: the client is valid.
        let held = unsafe { sys::rd_kafka_outq_len(self.client.ptr()) };
        self.client.check()?;
        lock(&self.client.loans).reclaim(held as usize);
        if lock(&self.client.loans).bytes() > MAX_LENT_BYTES {
            self.flush().await?;
        }
        lock(&self.client.loans).lend((topic.addr(), partition), batch.data.clone(), batch.len());
        Ok(true)
    }

    /// Left to itself, librdkafka waits up to a second before it asks for a new topic's leaders, or for
    /// its producer id. The first request connects it to a broker, and the second's reply prompts both.
    async fn look_up(&self, topic: &str) -> Result<()> {
        let names = [topic.to_owned()];
        let look_up = move |client: &Client| {
            admin::describe(client, &names)?;
            admin::metadata(client, client.topic(&names[0])?).map(drop)
        };
        self.client.blocking(look_up).await
    }

    /// Queues some records from `first` on. Returns how many went in before the first failure.
    fn enqueue(
        &self,
        topic: *mut sys::rd_kafka_topic_t,
        fallback: i32,
        batch: &Batch,
        first: usize,
        lent: bool,
    ) -> (usize, Result<(), Failure>) {
        let mut records = batch.records_from(first).peekable();
        let Some(&head) = records.peek() else { return (0, Ok(())) };
        let partition = partition_of(head, fallback);
        if !is_plain(head) {
            let outcome = self.enqueue_whole(topic, partition, head);
            return (outcome.is_ok().into(), outcome);
        }
        let alike = |record: &Record| is_plain(*record) && partition_of(*record, fallback) == partition;
        let mut messages = Vec::with_capacity(records.len().min(RECORDS_PER_CALL));
        messages.extend(records.take(RECORDS_PER_CALL).take_while(alike).map(message));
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

fn is_plain(record: Record) -> bool {
    record.entry.timestamp == Entry::NO_TIMESTAMP && record.headers().len() == 0
}

/// [`Entry::ANY_PARTITION`] is also librdkafka's word for "by the key".
fn partition_of(record: Record, fallback: i32) -> i32 {
    match record.entry.partition {
        Entry::ANY_PARTITION if record.key().is_none() => fallback,
        partition => partition,
    }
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

pub struct Transactional {
    sender: Sender,
    id: String,
    open: bool,
}

type TransactionCall = unsafe extern "C" fn(*mut sys::rd_kafka_t, i32) -> *mut sys::rd_kafka_error_t;

impl Transactional {
    pub async fn start(cluster: &Cluster, id: &str, max_message_bytes: usize) -> Result<Transactional> {
        let sender = Sender {
            client: Client::producer(cluster, Some(id), max_message_bytes)?,
            unfinished: Cell::default(),
        };
        let producer = Transactional { sender, id: id.to_owned(), open: false };
        // The caller has just read from these brokers, so their being down is no wrong address.
        producer.sender.client.note_answer();
        producer.call("start", sys::rd_kafka_init_transactions, TRANSACTION_CALL_TIMEOUT).await?;
        Ok(producer)
    }

    /// Returns how long the call took.
    async fn call(&self, verb: &str, call: TransactionCall, timeout: Duration) -> Result<Duration> {
        let action = format!("{verb} a transaction as {}", self.id);
        let timed = move |client: &Client| -> Result<Duration, Error> {
            let started = Instant::now();
            // SAFETY: the client is valid, and the error is ours.
            let outcome = unsafe { Failure::check_owned(call(client.ptr(), millis(timeout))) };
            outcome.map(|()| started.elapsed()).map_err(|failure| client.explain(&failure, &action))
        };
        self.sender.client.blocking(timed).await
    }
}

#[async_trait(?Send)]
impl Producer for Transactional {
    async fn send(&mut self, to: Destination<'_>, batch: &Batch) -> Result<()> {
        if !self.open {
            let client = &self.sender.client;
            // SAFETY: the client is valid, and the error is ours. The call makes no request.
            unsafe { Failure::check_owned(sys::rd_kafka_begin_transaction(client.ptr())) }
                .map_err(|failure| client.explain(&failure, "begin a transaction"))?;
            self.open = true;
        }
        self.sender.send(to, batch).await
    }

    async fn flush(&mut self) -> Result<()> {
        self.sender.flush().await
    }

    async fn commit(&mut self) -> Result<Committed> {
        if !self.open {
            return Ok(Committed::Cleanly);
        }
        self.flush().await?;
        let took = self.call("commit", sys::rd_kafka_commit_transaction, TRANSACTION_CALL_TIMEOUT).await?;
        self.open = false;
        // librdkafka does not say whether it retried, but it cannot have in less than its backoff.
        Ok(if took < RETRY_BACKOFF * 3 / 4 { Committed::Cleanly } else { Committed::AfterRetry })
    }

    async fn abort(self: Box<Self>) {
        if self.open {
            // Undelivered records hold the abort up until their reports are served.
            // SAFETY: the client is valid.
            unsafe { sys::rd_kafka_purge(self.sender.client.ptr(), sys::RD_KAFKA_PURGE_F_QUEUE) };
            let abort = std::pin::pin!(self.call("abort", sys::rd_kafka_abort_transaction, ABORT_TIMEOUT));
            let serve = std::pin::pin!(async {
                loop {
                    let _ = self.sender.client.check();
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            });
            futures::future::select(abort, serve).await;
        }
    }
}
