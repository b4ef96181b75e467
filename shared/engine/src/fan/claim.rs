//! Claims: the first pointer to an object owns it, and every other is a duplicate.

use serde::{Deserialize, Serialize};

use super::{
    Target,
    cursor::Inside,
    ledger::{Folder, Ledger},
    pointer::Pointer,
    topics::Topics,
};
use crate::{
    Context, Error, Location, Result,
    store::{Condition, Put, read_small},
    stored,
};

const MAX_ATTEMPTS: u32 = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Claim {
    Pointer {
        pointers_id: String,
        cursors_id: String,
        lane: i32,
        offset: i64,
    },
    /// The object's records are delivered as those of its pieces.
    Split {
        state: Location,
    },
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Outcome {
    /// With how far a lost pointer had got in the object.
    Ours(Option<Inside>),
    Theirs(Claim),
}

/// `letter` is the dead letter that a redrive delivers.
pub fn name(topics: &Topics, pointer: &Pointer, letter: Option<&str>) -> String {
    let (etag, replay) = (pointer.etag.as_deref(), pointer.replay.as_deref());
    let [etag, replay, letter] = [etag, replay, letter].map(Option::unwrap_or_default);
    hex::encode(stored::digest(&[&topics.records.id, &pointer.bucket, &pointer.path, etag, replay, letter]))
}

pub struct Claims<'a> {
    pub context: &'a Context,
    pub target: &'a Target,
    pub topics: &'a Topics,
    pub folder: &'a Folder,
    pub ledger: &'a Ledger,
}

impl Claims<'_> {
    pub async fn take(&self, mut name: String, ours: &Claim) -> Result<Outcome> {
        let mut inherited = None;
        loop {
            let at = self.folder.location.join(&format!("claims/{name}"));
            let found = self.create(&at, ours).await?;
            let Claim::Pointer { pointers_id, cursors_id, lane, offset } = &found else {
                return Ok(if found == *ours { Outcome::Ours(inherited) } else { Outcome::Theirs(found) });
            };
            let mut lost = self.ledger.lost.iter();
            // Only a fenced run is at a lost pointer, and it must not claim name after name for ever.
            if found != *ours
                && let Some(lost) = lost.find(|lost| {
                    lost.pointers_id == *pointers_id && lost.lane == *lane && lost.offsets.contains(offset)
                })
            {
                // Claims are never changed, so the heir takes one with a name derived from this one's.
                inherited = lost.inside.clone().filter(|_| lost.offsets.start == *offset).or(inherited);
                name = hex::encode(stored::digest(&[&name]));
                continue;
            }
            for (id, topic) in [(pointers_id, &self.topics.pointers), (cursors_id, &self.topics.cursors)] {
                if *id != topic.id && !self.ledger.retired.contains(id) {
                    let what =
                        format!("the claim {at} is from before the topic {} was created again", topic.name);
                    return Err(Error::stopped(what, &self.target.repair()));
                }
            }
            let is_ours = matches!(ours, Claim::Pointer { pointers_id: id, lane: our_lane, offset: our_offset, .. }
                if (id, our_lane, our_offset) == (pointers_id, lane, offset));
            return Ok(if is_ours { Outcome::Ours(inherited) } else { Outcome::Theirs(found) });
        }
    }

    /// Returns the claim that stands there, ours or not.
    async fn create(&self, at: &Location, ours: &Claim) -> Result<Claim> {
        let context = self.context;
        for attempt in 1..=MAX_ATTEMPTS {
            if let Put::Written { .. } =
                context.store.put(at, stored::encode(ours), Condition::Absent).await?
            {
                return Ok(ours.clone());
            }
            if let Some((bytes, _)) = read_small(context, at).await? {
                return stored::decode(&bytes, at);
            }
            context.host.sleep(context.backoff(attempt)).await;
        }
        Err(Error::transient(format!("the claim {at} can be neither written nor read")))
    }
}

/// Whether the split whose state this is has announced all its pieces.
pub async fn split_is_finished(context: &Context, state: &Location) -> Result<bool> {
    let Some((bytes, _)) = read_small(context, state).await? else { return Ok(false) };
    let state: serde_json::Value = stored::decode(&bytes, state)?;
    Ok(state["progress"]["finished"] == true && state["pending"].is_null())
}
