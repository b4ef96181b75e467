//! Where a topic's claims are kept, and the object that vouches for them there.

use futures::{TryStreamExt, lock::Mutex};
use millrace_codec::BatchBuilder;
use serde::{Deserialize, Serialize};

use super::{
    Fault, Target,
    cursor::{Cursor, Inside},
    topics::Topics,
};
use crate::{
    Context, Error, Location, Result,
    log::{Destination, Mark},
    store::{Condition, Put, read_small},
    stored,
};

/// Each such record has a key of its own, so compaction keeps the first.
const PLACE_KEY: &str = "state/";

#[derive(Serialize, Deserialize)]
struct PlaceRecord {
    state: Location,
}

/// Written before any claim. If it is gone, so may they be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub pointers_id: String,
    pub cursors_id: String,
    /// Earlier pointer and cursor topics, whose claims the operator has accepted.
    pub retired: Vec<String>,
    pub lost: Vec<LostPointers>,
}

/// Pointers that will deliver nothing more, and may not have. Their claims bind nobody.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostPointers {
    pub pointers_id: String,
    pub lane: i32,
    pub offsets: std::ops::Range<i64>,
    /// How far the first of them had got.
    pub inside: Option<Inside>,
}

/// One topic's folder of the state.
#[derive(Clone, Debug)]
pub struct Folder {
    pub state: Location,
    pub location: Location,
    /// It sorts before the claims, so that deleting the folder takes it first.
    pub ledger: Location,
}

impl Folder {
    pub const LEDGER_PREFIX: &str = "_ledger-";

    pub fn new(state: Location, topics: &Topics) -> Folder {
        let location = state.join(&format!("fan/{}/", topics.records.name));
        let ledger = location.join(&format!("{}{}.json", Folder::LEDGER_PREFIX, topics.cursors.id));
        Folder { state, location, ledger }
    }

    pub async fn find_ledger(&self, context: &Context) -> Result<Option<Ledger>> {
        let found = read_small(context, &self.ledger).await?;
        found.map(|(bytes, _)| stored::decode(&bytes, &self.ledger)).transpose()
    }

    pub async fn read_ledger(&self, context: &Context, target: &Target) -> Result<Ledger> {
        let gone = || Error::stopped(Fault::ClaimsGone { folder: self.location.clone() }, &target.repair());
        self.find_ledger(context).await?.ok_or_else(gone)
    }

    pub async fn create_ledger(
        &self,
        context: &Context,
        topics: &Topics,
        lost: Vec<LostPointers>,
    ) -> Result<()> {
        let (pointers_id, cursors_id) = (topics.pointers.id.clone(), topics.cursors.id.clone());
        let ledger = stored::encode(&Ledger { pointers_id, cursors_id, lost, retired: Vec::new() });
        let put = context.store.put(&self.ledger, ledger, Condition::Absent).await.map_err(advise_state)?;
        if put == Put::Refused && self.find_ledger(context).await?.is_none() {
            return Err(Error::transient(format!("another run is writing {}", self.ledger)));
        }
        Ok(())
    }

    pub async fn try_writing(&self, context: &Context) -> Result<()> {
        let probe = self.location.join("probe");
        context
            .store
            .put(&probe, bytes::Bytes::new(), Condition::Always)
            .await
            .map(drop)
            .map_err(advise_state)
    }
}

fn advise_state(error: Error) -> Error {
    Error::new(error.kind, format!("{error} (--state says where a new topic's claims are kept)"))
}

/// The cursor topic. Its first partition also records the folder, and takes one read at a time.
pub struct CursorTopic {
    first_partition: Mutex<()>,
    folder: Mutex<Option<Folder>>,
}

impl CursorTopic {
    pub fn new() -> CursorTopic {
        CursorTopic { first_partition: Mutex::new(()), folder: Mutex::new(None) }
    }

    pub async fn cursor(
        &self,
        context: &Context,
        topics: &Topics,
        lane: i32,
    ) -> Result<(Option<Cursor>, bool)> {
        let _turn = if lane == 0 { Some(self.first_partition.lock().await) } else { None };
        Cursor::read(context, &topics.cursors.name, lane).await
    }

    /// The recorded folder. If there is none, `proposed` becomes it, unless another run is quicker.
    pub async fn folder(
        &self,
        context: &Context,
        target: &Target,
        topics: &Topics,
        proposed: Option<Location>,
    ) -> Result<Option<Folder>> {
        let mut known = self.folder.lock().await;
        if known.is_some() {
            return Ok(known.clone());
        }
        let given = target.state.as_ref().map(Location::folder);
        let mut recorded = self.recorded_state(context, topics).await?;
        if recorded.is_none()
            && let Some(state) = given.clone().or(proposed)
        {
            Folder::new(state.clone(), topics).create_ledger(context, topics, Vec::new()).await?;
            let mut record = BatchBuilder::default();
            let key = format!("{PLACE_KEY}{}", context.token());
            record.push(0, Some(key.as_bytes()), Some(&stored::encode(&PlaceRecord { state }))).partition = 0;
            context
                .log()?
                .append(Destination { topic: &topics.cursors.name, partition: 0 }, &record.finish())
                .await?;
            recorded = Some(self.await_recorded_state(context, topics).await?);
        }
        if let (Some(recorded), Some(given)) = (&recorded, &given)
            && recorded != given
        {
            let topic = &target.topic;
            return Err(Error::usage(format!(
                "the claims of {topic} are kept in {recorded}, not in {given}: leave --state out, or name that folder"
            )));
        }
        *known = recorded.map(|state| Folder::new(state, topics));
        Ok(known.clone())
    }

    /// An open transaction of lane 0 can hide the record until it ends.
    async fn await_recorded_state(&self, context: &Context, topics: &Topics) -> Result<Location> {
        for attempt in 1..=10 {
            if let Some(state) = self.recorded_state(context, topics).await? {
                return Ok(state);
            }
            context.host.sleep(context.backoff(attempt)).await;
        }
        Err(Error::transient(format!("an open transaction holds {} up", topics.cursors.name)))
    }

    pub async fn recorded_state(&self, context: &Context, topics: &Topics) -> Result<Option<Location>> {
        let _turn = self.first_partition.lock().await;
        let (log, topic) = (context.log()?, &topics.cursors.name);
        let (start, end) =
            futures::try_join!(log.offsets(topic, &[0], Mark::Start), log.offsets(topic, &[0], Mark::End))?;
        let mut fetches = log.read(topic, vec![(0, start[0]..end[0])]);
        while let Some(fetched) = fetches.try_next().await? {
            let is_place = |key: &[u8]| key.starts_with(PLACE_KEY.as_bytes());
            if let Some(record) = fetched.batch.iter().find(|record| record.key().is_some_and(is_place)) {
                let place = format_args!("record {} of {topic}", record.entry.number);
                return Ok(Some(
                    stored::decode::<PlaceRecord>(record.value().unwrap_or_default(), place)?.state,
                ));
            }
        }
        Ok(None)
    }
}
