//! Reading ranges of partitions into batches.
//!
//! Each read has a queue of its own on the one shared client, so it costs no new connection.

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::{CStr, c_void},
    ops::Range,
    ptr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream, stream::LocalBoxStream};
use millrace_codec::BatchBuilder;
use millrace_engine::{Error, Result, log::Fetched};
use rdkafka::{bindings as sys, types::RDKafkaErrorCode as Name};

use crate::{
    client::{Client, lock},
    errors::{Failure, NO_ERROR},
    native::{nullable_slice, string},
    queue::Queue,
};

const BATCH_BYTES: usize = 1 << 20;
const BATCH_RECORDS: usize = 8192;
/// A broker looks at every partition of a fetch, however few of them fit in the reply.
const PARTITIONS_AT_ONCE: usize = 48;
const MAX_SILENCE: Duration = Duration::from_secs(30);

pub fn read(
    client: Arc<Client>,
    topic: String,
    ranges: Vec<(i32, Range<i64>)>,
) -> LocalBoxStream<'static, Result<Fetched>> {
    let read = match Read::start(client, topic, ranges) {
        Ok(read) => read,
        Err(error) => return stream::iter([Err(error)]).boxed_local(),
    };
    let fetched = stream::try_unfold(read, |mut read| async move {
        let started = Instant::now();
        while read.ready.is_empty() && !read.open.is_empty() {
            // Only the waiting is done elsewhere, so dropping the stream ends the read at once.
            read.queue.wait().await;
            read.client.check()?;
            read.pull()?;
            if read.ready.is_empty() && started.elapsed() > MAX_SILENCE {
                return Err(Error::transient(format!(
                    "the brokers send nothing of the topic {}",
                    read.topic
                )));
            }
        }
        Ok(read.ready.pop_front().map(|fetched| (fetched, read)))
    });
    fetched.boxed_local()
}

struct Read {
    queue: Queue,
    client: Arc<Client>,
    topic: String,
    handle: *mut sys::rd_kafka_topic_t,
    /// What is left of each partition's range.
    open: BTreeMap<i32, Range<i64>>,
    /// The ranges that have not been begun.
    waiting: std::vec::IntoIter<(i32, Range<i64>)>,
    filling: Option<Filling>,
    ready: VecDeque<Fetched>,
    finished: Vec<i32>,
    pulled_bytes: usize,
    failure: Option<Failure>,
}

struct Filling {
    partition: i32,
    left: Range<i64>,
    records: BatchBuilder,
}

impl Read {
    fn start(client: Arc<Client>, topic: String, ranges: Vec<(i32, Range<i64>)>) -> Result<Read> {
        let queue = Queue::new(&client);
        let handle = client.topic(&topic)?;
        let mut read = Read {
            queue,
            client,
            topic,
            handle,
            open: BTreeMap::new(),
            waiting: ranges.into_iter(),
            filling: None,
            ready: VecDeque::new(),
            finished: Vec::new(),
            pulled_bytes: 0,
            failure: None,
        };
        read.open_more()?;
        Ok(read)
    }

    fn open_more(&mut self) -> Result<()> {
        while self.open.len() < PARTITIONS_AT_ONCE
            && let Some((partition, range)) = self.waiting.find(|(_, range)| !range.is_empty())
        {
            if !lock(&self.client.reading).insert((self.topic.clone(), partition)) {
                return Err(Error::failed(format!(
                    "partition {partition} of {} is read twice at once",
                    self.topic
                )));
            }
            self.open.insert(partition, range.clone());
            let queue = self.queue.native.ptr();
            // SAFETY: the topic and the queue are valid.
            if unsafe { sys::rd_kafka_consume_start_queue(self.handle, partition, range.start, queue) } != 0 {
                return Err(Error::failed(format!("cannot read {} from offset {}", self.topic, range.start)));
            }
        }
        Ok(())
    }

    /// Takes what is queued, up to about a batch's worth, without waiting.
    fn pull(&mut self) -> Result<()> {
        self.pulled_bytes = 0;
        let queue = self.queue.native.ptr();
        // SAFETY: the callback runs on this thread, during the call, and only it uses `self`.
        unsafe { sys::rd_kafka_consume_callback_queue(queue, 0, Some(receive), ptr::from_mut(self).cast()) };
        self.seal();
        for partition in std::mem::take(&mut self.finished) {
            self.stop(partition);
        }
        let Some(failure) = self.failure.take() else { return self.open_more() };
        let action = format!("read the topic {}", self.topic);
        match failure.name {
            Name::AutoOffsetReset | Name::OffsetOutOfRange => Err(Error::transient(format!(
                "cannot {action}: the offset is outside the log: {}",
                failure.detail
            ))),
            _ => Err(failure.during(&action)),
        }
    }

    /// # Safety
    /// The message is one that librdkafka has just handed over.
    unsafe fn take(&mut self, message: &sys::rd_kafka_message_t) {
        let at_end = message.err == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__PARTITION_EOF;
        if message.err != NO_ERROR && !at_end {
            // SAFETY: promised by the caller.
            let detail = unsafe { string(sys::rd_kafka_message_errstr(message)) };
            self.failure.get_or_insert(Failure::new(message.err, detail));
            return;
        }
        // Nothing may pass a record that could not be read.
        if self.failure.is_some() {
            return;
        }
        if self.filling.as_ref().is_none_or(|filling| filling.partition != message.partition) {
            self.seal();
            let Some(left) = self.open.get(&message.partition).cloned() else { return };
            self.filling =
                Some(Filling { partition: message.partition, left, records: BatchBuilder::default() });
        }
        let Some(Filling { left, records, .. }) = &mut self.filling else { return };
        if at_end || message.offset >= left.end {
            let next = message.offset.clamp(left.start, left.end);
            *left = next..next;
        } else if message.offset >= left.start {
            let size_before = records.size();
            if records.is_empty() {
                let expected = (left.end - left.start).min(BATCH_RECORDS as i64) as usize;
                records.reserve(expected, (expected * message.len).min(BATCH_BYTES + BATCH_BYTES / 16));
            }
            // SAFETY: promised by the caller.
            unsafe { copy_record(message, records) };
            self.pulled_bytes += (records.size() - size_before).max(BATCH_BYTES / BATCH_RECORDS);
            left.start = message.offset + 1;
        }
        if left.is_empty() {
            self.seal();
        }
    }

    fn seal(&mut self) {
        let Some(Filling { partition, left, records }) = self.filling.take() else { return };
        self.ready.push_back(Fetched { partition, batch: records.finish(), next: left.start });
        if left.is_empty() {
            self.open.remove(&partition);
            self.finished.push(partition);
        } else {
            self.open.insert(partition, left);
        }
    }

    fn stop(&self, partition: i32) {
        // SAFETY: the topic is valid. The call waits for librdkafka's main thread, not for a broker.
        unsafe { sys::rd_kafka_consume_stop(self.handle, partition) };
        lock(&self.client.reading).remove(&(self.topic.clone(), partition));
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        self.open.keys().for_each(|&partition| self.stop(partition));
    }
}

/// # Safety
/// The message is a record that librdkafka has just handed over.
unsafe fn copy_record(message: &sys::rd_kafka_message_t, records: &mut BatchBuilder) {
    // SAFETY: the key, the value and the headers live as long as the message.
    unsafe {
        let key = nullable_slice(message.key.cast::<u8>(), message.key_len);
        let value = nullable_slice(message.payload.cast::<u8>(), message.len);
        let entry = records.push(message.offset as u64, key, value);
        entry.partition = message.partition;
        entry.timestamp = sys::rd_kafka_message_timestamp(message, ptr::null_mut());

        let mut headers = ptr::null_mut();
        if sys::rd_kafka_message_headers(message, &mut headers) != NO_ERROR {
            return;
        }
        for index in 0..sys::rd_kafka_header_cnt(headers) {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length);
            records.header(CStr::from_ptr(name).to_bytes(), nullable_slice(value.cast::<u8>(), length));
        }
    }
}

unsafe extern "C" fn receive(message: *mut sys::rd_kafka_message_t, read: *mut c_void) {
    // SAFETY: `Read::pull` passes itself, and librdkafka a valid message.
    unsafe {
        let read = &mut *read.cast::<Read>();
        read.take(&*message);
        if read.pulled_bytes >= BATCH_BYTES {
            sys::rd_kafka_yield(read.client.ptr());
        }
    }
}
