//! Which brokers to reach, and the librdkafka properties of each kind of client.

use std::{sync::Arc, time::Duration};

use millrace_codec::MAX_RECORD_SIZE;
use millrace_engine::{Error, Result};
use rdkafka::{ClientConfig, config::NativeClientConfig, error::KafkaError};

use crate::iam::Tokens;

/// librdkafka waits this long, less a fifth for jitter, before it sends any request again.
pub(crate) const RETRY_BACKOFF: Duration = Duration::from_millis(200);

/// What the guarantees rest on, under each of its names.
const RESERVED: &[&str] = &[
    "acks",
    "allow.auto.create.topics",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "auto.commit.enable",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "isolation.level",
    "metadata.broker.list",
    "partitioner",
    "request.required.acks",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "transactional.id",
];

const COMMON: &[(&str, &str)] = &[
    ("client.id", "millrace"),
    ("allow.auto.create.topics", "false"),
    ("enable.metrics.push", "false"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    ("socket.connection.setup.timeout.ms", "10000"),
    ("reconnect.backoff.max.ms", "1000"),
    ("ssl.ca.location", "probe"),
];

// The queues are small because a record costs librdkafka a few hundred bytes beside its own.
const CONSUMER: &[(&str, &str)] = &[
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.commit.enable", "false"),
    ("enable.partition.eof", "true"),
    ("check.crcs", "true"),
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "20000"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "100"),
    // Reads stop at a known end, and other requests queue behind a waiting fetch.
    ("fetch.wait.max.ms", "2"),
    // A whole reply is decompressed at once, and may grow a hundredfold. A larger batch still comes, alone.
    ("message.max.bytes", "131072"),
    ("fetch.max.bytes", "131072"),
    ("max.partition.fetch.bytes", "131072"),
    ("receive.message.max.bytes", "134217728"),
];

const PRODUCER: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("compression.codec", "lz4"),
    ("queue.buffering.max.messages", "24000"),
];

const QUEUE_BYTES: usize = 3 << 20;
const BATCH_BYTES: usize = 1_000_000;

/// Holds secrets, so it is not `Debug`.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) brokers: String,
    properties: Vec<(String, String)>,
    pub(crate) iam_region: Option<String>,
    pub(crate) tokens: Option<Arc<Tokens>>,
}

impl Cluster {
    /// `properties` are the user's, and beat the defaults.
    pub fn new(brokers: &str, properties: Vec<(String, String)>) -> Result<Cluster> {
        let reserved = |name: &str| RESERVED.contains(&name.trim_start_matches("topic."));
        if let Some((name, _)) = properties.iter().find(|(name, _)| reserved(name)) {
            return Err(Error::usage(format!(
                "the Kafka property {name} cannot be set: exactly once rests on it"
            )));
        }
        Ok(Cluster { brokers: brokers.to_owned(), properties, iam_region: None, tokens: None })
    }

    pub(crate) fn consumer_config(&self) -> Result<NativeClientConfig> {
        // That one is meant for producers. To a consumer it is only a floor under `fetch.max.bytes`.
        let theirs = self.properties.iter().filter(|(name, _)| name != "message.max.bytes");
        self.config(CONSUMER.iter().map(|&(name, value)| (name, value.to_owned())), theirs)
    }

    pub(crate) fn producer_config(
        &self,
        id: Option<&str>,
        max_message_bytes: usize,
    ) -> Result<NativeClientConfig> {
        let mut own: Vec<_> = PRODUCER.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        own.extend([
            ("retry.backoff.ms", RETRY_BACKOFF.as_millis().to_string()),
            // Cursors and dead letters must fit, however little the target topic takes.
            ("message.max.bytes", max_message_bytes.clamp(1_000_000, 1_000_000_000).to_string()),
            ("batch.size", max_message_bytes.min(BATCH_BYTES).to_string()),
            (
                "queue.buffering.max.kbytes",
                (max_message_bytes.clamp(QUEUE_BYTES, MAX_RECORD_SIZE) / 1024 + 1).to_string(),
            ),
        ]);
        own.extend(match id {
            // librdkafka spins while a record that has lingered waits behind a request. So it sends full
            // batches by itself, and the rest when it is hurried.
            Some(id) => [("transactional.id", id.to_owned()), ("linger.ms", "1000".to_owned())],
            None => [("message.timeout.ms", "30000".to_owned()), ("linger.ms", "20".to_owned())],
        });
        self.config(own.into_iter(), self.properties.iter())
    }

    fn config<'a>(
        &self,
        own: impl Iterator<Item = (&'static str, String)>,
        theirs: impl Iterator<Item = &'a (String, String)>,
    ) -> Result<NativeClientConfig> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        let common = COMMON.iter().map(|&(name, value)| (name, value.to_owned()));
        for (name, value) in common.chain(own) {
            config.set(name, value);
        }
        for (name, value) in theirs {
            config.set(canonical(name), value);
        }
        config.create_native_config().map_err(|error| match error {
            // The error's own text repeats the value, which may be a password.
            KafkaError::ClientConfig(_, why, name, _) => {
                Error::usage(format!("the Kafka property {name}: {why}"))
            }
            _ => Error::usage("a Kafka property holds a NUL character"),
        })
    }
}

/// Properties are applied in no fixed order, so a user's must replace ours under the same name.
fn canonical(name: &str) -> &str {
    match name {
        "compression.type" => "compression.codec",
        "queue.buffering.max.ms" => "linger.ms",
        "fetch.message.max.bytes" => "max.partition.fetch.bytes",
        "delivery.timeout.ms" => "message.timeout.ms",
        "sasl.mechanism" => "sasl.mechanisms",
        name => name,
    }
}
