//! Waiting for a producer's records to be delivered.
//!
//! librdkafka sends a full batch by itself, and any other only while it is hurried. It spins for as long
//! as it is hurried with records that wait behind a request, so that is done last, briefly, and with pauses.

use std::{sync::Arc, time::Duration};

use millrace_engine::Result;
use rdkafka::bindings as sys;
use tokio::time::timeout;

use crate::client::{Client, lock, millis};

/// For a full batch. The backlog may be wrong about there being one.
const PATIENCE: Duration = Duration::from_millis(50);
/// Long enough for a few records to be delivered in one go.
const FLUSH_HURRY: Duration = Duration::from_millis(5);
const HURRY: Duration = Duration::from_millis(2);
const PAUSE: Duration = Duration::from_millis(6);

/// How many records librdkafka has, and reports that wait to be served.
pub fn held(client: &Client) -> usize {
    // SAFETY: the client is valid.
    unsafe { sys::rd_kafka_outq_len(client.ptr()) as usize }
}

pub async fn make_room(client: &Arc<Client>) -> Result<()> {
    drain(client, held(client).saturating_sub(1), HURRY).await
}

pub async fn flush(client: &Arc<Client>) -> Result<()> {
    drain(client, 0, FLUSH_HURRY).await?;
    client.note_answer();
    Ok(())
}

/// Ends by itself, because each record times out.
async fn drain(client: &Arc<Client>, left: usize, mut hurry: Duration) -> Result<()> {
    loop {
        if is_down_to(client, left)? {
            return Ok(());
        }
        let has_full_batch = lock(&client.backlog).fills(client.full_batch);
        if !has_full_batch || timeout(PATIENCE, client.events.wait()).await.is_err() {
            break;
        }
    }
    loop {
        // SAFETY: the client is valid.
        let hurried =
            client.blocking(move |client| unsafe { sys::rd_kafka_flush(client.ptr(), millis(hurry)) });
        let served = async {
            while !is_down_to(client, left)? {
                client.events.wait().await;
            }
            Ok(())
        };
        if let (_, Ok(outcome)) = futures::join!(hurried, timeout(hurry + PAUSE, served)) {
            return outcome;
        }
        hurry = HURRY;
    }
}

/// Serves the reports, which frees their records.
fn is_down_to(client: &Client, left: usize) -> Result<bool> {
    client.check()?;
    let is_down = held(client) <= left;
    // A record that has failed meanwhile is not held either.
    client.check().map(|()| is_down)
}
