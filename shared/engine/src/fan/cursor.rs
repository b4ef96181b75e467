//! How far a lane has got: a record on its partition of the cursor topic.

use futures::TryStreamExt;
use millrace_codec::{Batch, BatchBuilder, Position};
use serde::{Deserialize, Serialize};

use super::Handling;
use crate::{Context, Error, Result, log::Mark, stored};

const KEY: &[u8] = b"cursor";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub pointers_id: String,
    #[serde(flatten)]
    pub place: Place,
    /// The lane's end after the last pointers that fan itself appended.
    pub appended_to: i64,
    pub writer: String,
    pub written: i64,
    /// The writer has left, so nobody need wait for it.
    pub released: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The offset of the first pointer that is not finished.
    pub next: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<Inside>,
}

/// A place inside an object, with all that the rest must be read and sent by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inside {
    /// Of the topic that has the records so far.
    pub topic_id: String,
    pub position: Position,
    pub handling: Handling,
    pub partition: i32,
    pub dead_letters: u64,
}

impl Place {
    pub fn before(next: i64) -> Place {
        Place { next, inside: None }
    }
}

impl Cursor {
    pub fn to_batch(&self) -> Batch {
        let mut batch = BatchBuilder::default();
        batch.push(0, Some(KEY), Some(&stored::encode(self)));
        batch.finish()
    }

    /// The newest committed cursor, and whether the partition was readable to its end: only then is
    /// no newer one on its way.
    pub async fn read(context: &Context, topic: &str, lane: i32) -> Result<(Option<Cursor>, bool)> {
        let log = context.log()?;
        let lanes = [lane];
        let (start, end) = futures::try_join!(
            log.offsets(topic, &lanes, Mark::Start),
            log.offsets(topic, &lanes, Mark::End)
        )?;
        let (start, end) = (start[0], end[0]);
        let (mut until, mut step, mut settled) = (end, 8, true);
        while until > start {
            let from = (until - step).max(start);
            let (mut newest, mut reached) = (None, from);
            let mut fetches = log.read(topic, vec![(lane, from..until)]);
            while let Some(fetched) = fetches.try_next().await? {
                reached = fetched.next;
                if let Some(record) = fetched.batch.iter().rfind(|record| record.key() == Some(KEY)) {
                    newest = Some(record.value().unwrap_or_default().to_vec());
                }
            }
            settled &= reached >= until;
            if let Some(bytes) = newest {
                return Ok((
                    Some(stored::decode(&bytes, format_args!("the cursor of lane {lane} in {topic}"))?),
                    settled,
                ));
            }
            (until, step) = (from, step * 8);
        }
        Ok((None, settled))
    }
}

/// Waits until readers can see what was just committed to the lane's cursor, and so its records.
pub async fn await_visible(context: &Context, topic: &str, lane: i32) -> Result<()> {
    let log = context.log()?;
    let end = log.offsets(topic, &[lane], Mark::End).await?[0];
    for attempt in 1..=40 {
        if log.offsets(topic, &[lane], Mark::Stable).await?[0] >= end {
            return Ok(());
        }
        context.host.sleep(std::time::Duration::from_millis(attempt * attempt / 4 + 1)).await;
    }
    Err(Error::transient(format!("a transaction on lane {lane} of {topic} is taking long to end")))
}
