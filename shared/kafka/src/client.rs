//! One librdkafka instance, and what it reports in the background.

use std::{
    collections::{HashMap, HashSet},
    ffi::{c_char, c_int},
    mem::ManuallyDrop,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use millrace_engine::{Error, Result};
use rdkafka::{
    bindings as sys,
    config::NativeClientConfig,
    types::{RDKafkaErrorCode as Name, RDKafkaType},
};

use crate::{
    Cluster,
    backlog::{Amount, Backlog},
    errors::Failure,
    iam::Token,
    native::{Owned, c_string, string},
    queue::Queue,
};

/// How long brokers that never answered may all be down before that is called an error.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
const ASK_FOR_BROKERS_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Health {
    answered: bool,
    all_down_since: Option<Instant>,
    last_failure: Option<Failure>,
    failed_delivery: Option<Error>,
    asked_for_brokers: Option<Instant>,
}

/// The fields are freed in this order, so the instance outlives its handles, and lent buffers outlive it.
pub struct Client {
    topics: Mutex<HashMap<String, Owned<sys::rd_kafka_topic_t>>>,
    pub events: Queue,
    instance: Owned<sys::rd_kafka_t>,
    pub backlog: Mutex<Backlog>,
    /// What makes a producer send a partition's records.
    pub full_batch: Amount,
    /// How long a topic's number of partitions is taken to stay the same.
    pub partitions_hold_for: Duration,
    brokers: String,
    health: Mutex<Health>,
    /// The partitions that are being read.
    pub reading: Mutex<HashSet<(String, i32)>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Client {
    pub fn consumer(cluster: &Cluster) -> Result<Arc<Client>> {
        Client::new(cluster, RDKafkaType::RD_KAFKA_CONSUMER, cluster.consumer_config()?)
    }

    pub fn producer(cluster: &Cluster, id: Option<&str>, max_message_bytes: usize) -> Result<Arc<Client>> {
        Client::new(cluster, RDKafkaType::RD_KAFKA_PRODUCER, cluster.producer_config(id, max_message_bytes)?)
    }

    fn new(cluster: &Cluster, kind: RDKafkaType, config: NativeClientConfig) -> Result<Arc<Client>> {
        let number = |name| config.get(name).ok().and_then(|value| value.parse().ok()).unwrap_or(usize::MAX);
        let full_batch = Amount { records: number("batch.num.messages"), bytes: number("batch.size") };
        let partitions_hold_for = Duration::from_millis(number("topic.metadata.refresh.interval.ms") as u64);
        let mut why = [0 as c_char; 512];
        // SAFETY: the configuration is valid, and `rd_kafka_new` takes it over only if it succeeds.
        let client = unsafe {
            sys::rd_kafka_conf_set_log_cb(config.ptr(), Some(log));
            sys::rd_kafka_conf_set_events(config.ptr(), sys::RD_KAFKA_EVENT_DR | sys::RD_KAFKA_EVENT_ERROR);
            let instance = sys::rd_kafka_new(kind, config.ptr(), why.as_mut_ptr(), why.len());
            let Some(instance) = Owned::new(instance, sys::rd_kafka_destroy) else {
                return Err(Error::usage(format!(
                    "the Kafka settings are refused: {}",
                    string(why.as_ptr())
                )));
            };
            let _ = ManuallyDrop::new(config);
            Arc::new(Client {
                topics: Mutex::default(),
                events: Queue::own(sys::rd_kafka_queue_get_main(instance.ptr())),
                instance,
                brokers: cluster.brokers.clone(),
                health: Mutex::default(),
                backlog: Mutex::default(),
                full_batch,
                partitions_hold_for,
                reading: Mutex::default(),
            })
        };
        if let Some(tokens) = &cluster.tokens {
            tokens.supply(&client)?;
        }
        Ok(client)
    }

    pub fn set_token(&self, token: &Token) -> Result<()> {
        let mut why = [0 as c_char; 512];
        // SAFETY: the strings are copied, and what is written to the buffer ends with a NUL.
        unsafe {
            let code = sys::rd_kafka_oauthbearer_set_token(
                self.ptr(),
                c_string(&token.value).as_ptr(),
                token.expires_millis(),
                c"millrace".as_ptr(),
                std::ptr::null_mut(),
                0,
                why.as_mut_ptr(),
                why.len(),
            );
            Failure::check(code, || string(why.as_ptr()))
                .map_err(|failure| failure.during("use the IAM token"))
        }
    }

    pub fn ptr(&self) -> *mut sys::rd_kafka_t {
        self.instance.ptr()
    }

    /// A handle that lives as long as the client.
    pub fn topic(&self, name: &str) -> Result<*mut sys::rd_kafka_topic_t> {
        let mut topics = lock(&self.topics);
        if let Some(topic) = topics.get(name) {
            return Ok(topic.ptr());
        }
        // SAFETY: the name is copied, and the handle is freed before the instance.
        let topic = unsafe {
            let topic = sys::rd_kafka_topic_new(self.ptr(), c_string(name).as_ptr(), std::ptr::null_mut());
            Owned::new(topic, sys::rd_kafka_topic_destroy)
        };
        let topic = topic.ok_or_else(|| Error::usage(format!("{name:?} is not a topic's name")))?;
        Ok(topics.entry(name.to_owned()).or_insert(topic).ptr())
    }

    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Client) -> T + Send + 'static,
    ) -> T {
        let client = self.clone();
        tokio::task::spawn_blocking(move || work(&client)).await.expect("a call into librdkafka panicked")
    }

    pub fn note_answer(&self) {
        let mut health = lock(&self.health);
        (health.answered, health.last_failure) = (true, None);
    }

    /// True at most every so often, however many requests wait.
    pub fn is_time_to_ask_for_brokers(&self) -> bool {
        let asked = &mut lock(&self.health).asked_for_brokers;
        let is_time = asked.is_none_or(|asked| asked.elapsed() > ASK_FOR_BROKERS_EVERY);
        if is_time {
            *asked = Some(Instant::now());
        }
        is_time
    }

    /// Serves the background events. Fails where waiting any longer is pointless.
    pub fn check(&self) -> Result<()> {
        let mut health = lock(&self.health);
        while let Some(event) = poll(&self.events.native) {
            match event_outcome(&event) {
                Ok(()) => self.confirm(&event),
                Err(failure) => health.take_in(&event, failure),
            }
        }
        if let Some(fatal) = self.fatal_failure() {
            return Err(fatal.during("write to Kafka"));
        }
        if let Some(error) = &health.failed_delivery {
            return Err(error.clone());
        }
        let refused = |failure: &Failure| matches!(failure.name, Name::Authentication | Name::SSL);
        let hopeless = health.last_failure.as_ref().is_some_and(refused)
            || health.all_down_since.is_some_and(|since| since.elapsed() > FIRST_CONTACT);
        if hopeless && !health.answered { Err(self.unreachable(&health)) } else { Ok(()) }
    }

    /// A report of success is for one batch, and so for one partition.
    fn confirm(&self, event: &Owned<sys::rd_kafka_event_t>) {
        // SAFETY: the event is valid, and its message lives as long as it does.
        unsafe {
            let records = sys::rd_kafka_event_message_count(event.ptr());
            if let Some(first) = sys::rd_kafka_event_message_next(event.ptr()).as_ref() {
                lock(&self.backlog).confirm((first.rkt.addr(), first.partition), records);
            }
        }
    }

    /// Explains a request that failed, preferring what the client knows to be the root of it.
    pub fn explain(&self, failure: &Failure, action: &str) -> Error {
        if let Err(root) = self.check() {
            return root;
        }
        let health = lock(&self.health);
        // A password that was changed meanwhile shows only as a timeout.
        let signed_out = health.last_failure.as_ref().is_some_and(|last| last.name == Name::Authentication);
        if failure.name == Name::OperationTimedOut && (signed_out || !health.answered) {
            return self.unreachable(&health);
        }
        failure.during(action)
    }

    fn unreachable(&self, health: &Health) -> Error {
        let action = format!("reach the Kafka brokers at {}", self.brokers);
        match &health.last_failure {
            Some(failure) if matches!(failure.name, Name::Authentication | Name::SSL) => {
                failure.during(&action)
            }
            failure => {
                let why = failure.as_ref().map_or("no answer", |failure| &failure.detail);
                Error::failed(format!("cannot {action}: {why}. Check --brokers, --auth and the network"))
            }
        }
    }

    fn fatal_failure(&self) -> Option<Failure> {
        let mut why = [0 as c_char; 512];
        // SAFETY: the buffer's length is given, and what is written to it ends with a NUL.
        unsafe {
            let code = sys::rd_kafka_fatal_error(self.ptr(), why.as_mut_ptr(), why.len());
            Failure::check(code, || string(why.as_ptr())).err()
        }
    }
}

impl Health {
    fn take_in(&mut self, event: &Owned<sys::rd_kafka_event_t>, failure: Failure) {
        // SAFETY: the event is valid, and its message and topic live as long as it does.
        unsafe {
            if sys::rd_kafka_event_type(event.ptr()) == sys::RD_KAFKA_EVENT_DR {
                let message = sys::rd_kafka_event_message_next(event.ptr()).as_ref();
                let topic =
                    message.map(|message| string(sys::rd_kafka_topic_name(message.rkt))).unwrap_or_default();
                self.failed_delivery
                    .get_or_insert_with(|| failure.during(&format!("write to the topic {topic}")));
            } else if failure.name == Name::AllBrokersDown {
                self.all_down_since.get_or_insert_with(Instant::now);
            } else {
                self.last_failure = Some(failure);
            }
        }
    }
}

pub fn poll(queue: &Owned<sys::rd_kafka_queue_t>) -> Option<Owned<sys::rd_kafka_event_t>> {
    // SAFETY: the queue is valid, and a polled event is ours to free.
    unsafe { Owned::new(sys::rd_kafka_queue_poll(queue.ptr(), 0), sys::rd_kafka_event_destroy) }
}

pub fn event_outcome(event: &Owned<sys::rd_kafka_event_t>) -> Result<(), Failure> {
    // SAFETY: the event is valid.
    unsafe {
        Failure::check(sys::rd_kafka_event_error(event.ptr()), || {
            string(sys::rd_kafka_event_error_string(event.ptr()))
        })
    }
}

pub fn millis(duration: Duration) -> c_int {
    duration.as_millis() as c_int
}

/// What matters comes back as an error, so librdkafka's own log is only for debugging.
unsafe extern "C" fn log(
    _: *const sys::rd_kafka_t,
    _level: c_int,
    facility: *const c_char,
    line: *const c_char,
) {
    // SAFETY: librdkafka passes strings that end with a NUL.
    let (facility, line) = unsafe { (string(facility), string(line)) };
    tracing::debug!(target: "librdkafka", "{facility} {line}");
}
