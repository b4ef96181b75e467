//! Administrative requests.

mod offsets;
mod permissions;
mod topics;

use std::time::{Duration, Instant};

use millrace_engine::{ErrorKind, Result};
use rdkafka::bindings::{self as sys, rd_kafka_admin_op_t as Operation};

pub use offsets::{group_offsets, offsets, set_group_offsets};
pub use permissions::denied;
pub use topics::{config, count_partitions, create_topic, describe, grow_topic, set_retention, topic_names};

use crate::{
    client::{Client, event_outcome, millis, poll},
    errors::Failure,
    native::Owned,
    queue::Queue,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SLOW_REPLY: Duration = Duration::from_secs(1);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
/// Long enough for a new topic to get its leaders, or a dead leader to be replaced.
const RETRY_FOR: Duration = Duration::from_secs(15);

pub async fn retrying<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let started = Instant::now();
    let mut pause = Duration::from_millis(10);
    loop {
        match request().await {
            Err(error) if error.kind == ErrorKind::Transient && started.elapsed() < RETRY_FOR => {
                tracing::debug!("trying again: {error}");
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(Duration::from_millis(500));
            }
            outcome => return outcome,
        }
    }
}

/// librdkafka drops its first connection once it knows the brokers, and is slow to open another by itself.
pub async fn connect(client: &Client) -> Result<()> {
    // SAFETY: the client, the options and the queue are valid.
    let ask = |options: *mut _, queue| unsafe { sys::rd_kafka_DescribeCluster(client.ptr(), options, queue) };
    request(client, Operation::RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER, "reach the brokers", ask).await.map(drop)
}

/// Sends a request with `send`, given its options and its reply queue, and waits for the reply.
async fn request(
    client: &Client,
    operation: Operation,
    action: &str,
    send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
) -> Result<Owned<sys::rd_kafka_event_t>> {
    // If a group's request times out and its coordinator then comes back, librdkafka 2.16 uses freed
    // memory. So it gets all the time that it takes, and we stop waiting by ourselves.
    let to_coordinator = matches!(
        operation,
        Operation::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS
            | Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS
    );
    // SAFETY: new options are ours to free, and a request copies them.
    let options = unsafe {
        let options = sys::rd_kafka_AdminOptions_new(client.ptr(), operation);
        sys::rd_kafka_AdminOptions_set_request_timeout(
            options,
            millis(if to_coordinator { LONGEST_TIMEOUT } else { REQUEST_TIMEOUT }),
            std::ptr::null_mut(),
            0,
        );
        Owned::made(options, sys::rd_kafka_AdminOptions_destroy)
    };
    let replies = Queue::new(client);
    send(options.ptr(), replies.native.ptr());
    let sent = Instant::now();
    loop {
        replies.wait().await;
        let reply = poll(&replies.native);
        client.check()?;
        if let Some(reply) = reply {
            event_outcome(&reply).map_err(|failure| client.explain(&failure, action))?;
            client.note_answer();
            return Ok(reply);
        }
        if sent.elapsed() > SLOW_REPLY {
            topics::ask_for_brokers(client);
        }
        if to_coordinator && sent.elapsed() > REQUEST_TIMEOUT {
            let timed_out =
                Failure::new(sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__TIMED_OUT, String::new());
            return Err(client.explain(&timed_out, action));
        }
    }
}
