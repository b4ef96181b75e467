//! Where lines go: a topic, or the logger.

use std::{convert::Infallible, io::Write};

use bytes::Bytes;
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
};
use millrace_codec::{Batch, BatchBuilder};
use millrace_config::commands::sources::Output;
use millrace_engine::{
    Context, Error, Result,
    log::{Destination, Retention, ensure_topic},
};

use super::logger;

/// Within what the producer takes, whatever the topic does.
const MAX_LINE_BYTES: usize = 4_000_000;
/// What Kafka's framing of a record can add to it.
const FRAMING_BYTES: usize = 128;
const BATCH_BYTES: usize = 1 << 20;
const BATCH_RECORDS: usize = 20_000;

/// Whole lines, each with its `\n`.
struct Parcel {
    lines: Bytes,
    partition: i32,
    done: oneshot::Sender<Result<()>>,
}

pub struct Sink {
    parcels: mpsc::UnboundedSender<Parcel>,
    partitions: i32,
    pub max_line_bytes: usize,
}

impl Sink {
    /// Runs `source` on a sink that leads to `output`. With `json`, standard output is kept for the report.
    pub async fn feed(
        context: &Context,
        output: &Output,
        json: bool,
        source: impl AsyncFnOnce(&Sink) -> Result<()>,
    ) -> Result<()> {
        let (parcels, queue) = mpsc::unbounded();
        let mut sink = Sink { parcels, partitions: 1, max_line_bytes: MAX_LINE_BYTES };
        if let Output::Topic { name, partitions } = output {
            let log = context.log()?;
            sink.partitions = match log.describe(&[name]).await?.pop().flatten() {
                Some(topic) => topic.partitions,
                None => ensure_topic(context, name, *partitions, Retention::ClusterDefault).await?.partitions,
            };
            let config = log.config(name).await?;
            if config.compacted {
                return Err(Error::usage(format!(
                    "{name} is compacted, which takes keys, and lines have none"
                )));
            }
            // Starts the producer, so that it rides out an outage that begins before the first line.
            log.append(Destination { topic: name, partition: 0 }, &Batch::default()).await?;
            sink.max_line_bytes = config.max_message_bytes.saturating_sub(FRAMING_BYTES).min(MAX_LINE_BYTES);
        }
        tokio::select! {
            biased;
            outcome = source(&sink) => outcome,
            never = deliver(context, output, json, queue) => match never {},
        }
    }

    /// The lines of one stream share a partition, and so keep their order.
    pub fn partition(&self, stream: u64) -> i32 {
        (stream % self.partitions as u64) as i32
    }

    /// Queues the lines at once, and resolves when they have arrived. Callers bound what they have queued.
    pub fn send(&self, partition: i32, lines: Bytes) -> impl Future<Output = Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        let _ = self.parcels.unbounded_send(Parcel { lines, partition, done });
        async { outcome.await.expect("delivery outlasts the source") }
    }
}

/// What has gathered during one write goes in the next, so many streams cost few round trips.
async fn deliver(
    context: &Context,
    output: &Output,
    json: bool,
    mut queue: mpsc::UnboundedReceiver<Parcel>,
) -> Infallible {
    loop {
        let mut next = queue.next().await;
        let (mut batch, mut waiting) = (BatchBuilder::default(), Vec::new());
        while let Some(Parcel { lines, partition, done }) = next {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &lines) {
                batch.push(0, None, Some(&lines[start..end])).partition = partition;
                start = end + 1;
            }
            waiting.push(done);
            let has_room = batch.size() < BATCH_BYTES && batch.len() < BATCH_RECORDS;
            next = if has_room { queue.try_recv().ok() } else { None };
        }
        let batch = batch.finish();
        let outcome = write(context, output, json, &batch).await;
        if outcome.is_ok() {
            context.tally(|report| {
                report.records += batch.len() as u64;
                report.bytes += batch.data.len() as u64;
            });
        }
        waiting.into_iter().for_each(|done| drop(done.send(outcome.clone())));
        // A source that ends at a failure does so before anything later is written.
        tokio::task::yield_now().await;
    }
}

async fn write(context: &Context, output: &Output, json: bool, batch: &Batch) -> Result<()> {
    match output {
        Output::Topic { name, .. } => {
            context.log()?.append(Destination { topic: name, partition: 0 }, batch).await
        }
        Output::Logger { max_bytes } => {
            let mut text = Vec::new();
            batch.iter().for_each(|record| logger::write(&mut text, record, *max_bytes));
            let written =
                if json { std::io::stderr().write_all(&text) } else { std::io::stdout().write_all(&text) };
            written.map_err(|error| Error::failed(format!("cannot print the records: {error}")))
        }
    }
}
