//! A producer's transactions.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use millrace_codec::Batch;
use millrace_engine::{
    Error, Result,
    log::{Committed, Destination, Producer},
};
use rdkafka::bindings as sys;

use crate::{
    Cluster,
    client::{Client, millis},
    cluster::RETRY_BACKOFF,
    errors::Failure,
    producer::Sender,
};

const TRANSACTION_CALL_TIMEOUT: Duration = Duration::from_secs(30);
const ABORT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Transactional {
    sender: Sender,
    id: String,
    open: bool,
}

type TransactionCall = unsafe extern "C" fn(*mut sys::rd_kafka_t, i32) -> *mut sys::rd_kafka_error_t;

impl Transactional {
    pub async fn start(cluster: &Cluster, id: &str, max_message_bytes: usize) -> Result<Transactional> {
        let client = Client::producer(cluster, Some(id), max_message_bytes)?;
        // The caller has just read from these brokers, so their being down is no wrong address.
        client.note_answer();
        let producer =
            Transactional { sender: Sender::connect(client).await?, id: id.to_owned(), open: false };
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
