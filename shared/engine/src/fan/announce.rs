//! Writing pointers.

use futures::{StreamExt, TryStreamExt, stream, stream::LocalBoxStream};
use millrace_codec::{BatchBuilder, Format, Reading};

use super::{
    Fault, Options, Target,
    claim::{self, Claim, Claims, Outcome},
    dealer::Dealer,
    ledger::{CursorTopic, Folder, Ledger},
    letter::Letter,
    pieces,
    pointer::{MAX_POINTER_SIZE, Pointer},
    session::single,
    topics::Topics,
};
use crate::{
    Context, Error, ErrorKind, Filter, Location, Result, log::Destination, split::series_of,
    store::ObjectInfo, stored,
};

const BATCH_SIZE: usize = 1 << 20;

/// An object, as far as a notification or a listing tells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub location: Location,
    pub etag: Option<String>,
    pub version: Option<String>,
    pub size: Option<u64>,
}

impl Notice {
    /// Whether it is data of `source`, or of any source if there is none.
    pub fn is_in(&self, source: Option<&Location>, filter: &Filter) -> bool {
        source.is_none_or(|source| source.bucket == self.location.bucket)
            && filter.admits(source.map_or("", |source| &source.key), &self.location.key)
    }
}

impl From<ObjectInfo> for Notice {
    fn from(object: ObjectInfo) -> Notice {
        Notice {
            location: object.location,
            etag: Some(object.etag),
            version: object.version,
            size: Some(object.size),
        }
    }
}

/// Writes pointers in batches. Only [`Announcer::flush`] makes sure that Kafka has them.
pub struct Announcer<'a> {
    pub(super) context: &'a Context,
    target: &'a Target,
    pub(super) topics: Topics,
    pub(super) cursor_topic: CursorTopic,
    folder: Folder,
    ledger: Ledger,
    waiting: BatchBuilder,
    /// Whether objects go through one lane. Unless the settings say, the first object does.
    ordered: Option<bool>,
    dealer: Dealer,
}

impl<'a> Announcer<'a> {
    /// Creates missing topics, and tries the state folder: by default the one in `bucket`.
    pub async fn open(context: &'a Context, target: &'a Target, bucket: &str) -> Result<Announcer<'a>> {
        let topics = Topics::ensure(context, target).await?;
        let cursor_topic = CursorTopic::new();
        let folder =
            cursor_topic.folder(context, target, &topics, Some(Location::default_state(bucket))).await?;
        let folder = folder.expect("one was proposed");
        let (ledger, ()) =
            futures::try_join!(folder.read_ledger(context, target), folder.try_writing(context))?;
        let reading = &target.handling.reading;
        let ordered = match reading.format.unwrap_or_default() {
            _ if target.spread || topics.pointers.partitions == 1 => Some(false),
            Format::Auto if reading.key.is_none() => None,
            format => Some(format == Format::Envelope || reading.key.is_some()),
        };
        Ok(Announcer {
            context,
            target,
            dealer: Dealer::new(
                topics.pointers.partitions,
                if target.spread { 0 } else { target.lane_share },
            ),
            topics,
            cursor_topic,
            folder,
            ledger,
            waiting: BatchBuilder::default(),
            ordered,
        })
    }

    pub fn topic(&self) -> &str {
        &self.target.topic
    }

    /// Where the topic's claims are kept.
    pub fn state(&self) -> &Location {
        &self.folder.state
    }

    /// False for an object of millrace's own state, which is no data.
    pub async fn add(&mut self, object: &Notice) -> Result<bool> {
        if self.folder.state.holds_state(&object.location) {
            return Ok(false);
        }
        self.add_pointer(&self.pointer(object)).await.map(|()| true)
    }

    /// For a piece that split has cut, which knows best how it is read.
    pub async fn add_piece(&mut self, piece: &Notice, reading: &Reading) -> Result<()> {
        let mut pointer = self.pointer(piece);
        pointer.handling.reading = reading.clone();
        self.add_pointer(&pointer).await
    }

    /// For an object that will get no pointer.
    pub async fn add_dead_letter(&self, object: &Notice, reason: &str) -> Result<()> {
        let letter = single(&stored::encode(&Letter::new(&self.pointer(object), None, reason)));
        self.context
            .log()?
            .append(Destination { topic: &self.topics.dead_letters.name, partition: 0 }, &letter)
            .await
    }

    /// Announces and flushes a whole listing, and returns how many objects that was.
    pub async fn add_all(&mut self, mut objects: LocalBoxStream<'_, Result<ObjectInfo>>) -> Result<u64> {
        let mut count = 0;
        while let Some(object) = objects.try_next().await? {
            if self.context.should_stop() {
                self.flush().await?;
                return Err(Error::failed(format!(
                    "stopped before {} was announced: run it again, on a narrower prefix if time ran out",
                    object.location
                )));
            }
            self.context.expect_work(object.size);
            count += u64::from(self.add(&object.into()).await?);
        }
        self.flush().await.map(|()| count)
    }

    pub(super) async fn add_pointer(&mut self, pointer: &Pointer) -> Result<()> {
        let ordered = match self.ordered {
            _ if pointer.series.is_some() => true,
            Some(ordered) => ordered,
            None => *self.ordered.insert(pieces::holds_envelopes(self.context, pointer).await),
        };
        let lane = if ordered { 0 } else { self.dealer.deal(&pointer.path, pointer.size.unwrap_or(0)) };
        let bytes = pointer.encode();
        if bytes.len() > MAX_POINTER_SIZE {
            return Err(Error::usage(format!(
                "the reading settings take over {} KiB",
                MAX_POINTER_SIZE >> 10
            )));
        }
        self.waiting.push(0, None, Some(&bytes)).partition = lane;
        if self.waiting.size() >= BATCH_SIZE { self.write().await } else { Ok(()) }
    }

    /// Ends one announcement.
    pub async fn flush(&mut self) -> Result<()> {
        self.dealer.start_over();
        self.write().await
    }

    async fn write(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.waiting).finish();
        if batch.is_empty() {
            return Ok(());
        }
        let (log, topic) = (self.context.log()?, &self.topics.pointers.name);
        let outcome = log.append(Destination { topic, partition: 0 }, &batch).await;
        // A compacted topic refuses pointers, which have no keys, without saying why.
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Failed)
            && log.config(topic).await.is_ok_and(|config| config.compacted)
        {
            return Err(Error::stopped(
                Fault::PointersCompacted { topic: topic.clone() },
                &self.target.repair(),
            ));
        }
        outcome
    }

    /// Takes `source`'s claim for the split with this state, so that fan does not deliver it as well.
    /// False if fan, or another split, has it.
    pub async fn claim_for_split(&self, source: &Notice, state: &Location) -> Result<bool> {
        let Announcer { context, target, topics, folder, ledger, .. } = self;
        let name = claim::name(topics, &self.pointer(source), None);
        let claims = Claims { context, target, topics, folder, ledger };
        match claims.take(name, &Claim::Split { state: state.clone() }).await? {
            Outcome::Ours(partly_delivered) => Ok(partly_delivered.is_none()),
            Outcome::Theirs(_) => Ok(false),
        }
    }

    fn pointer(&self, object: &Notice) -> Pointer {
        let mut pointer = Pointer {
            bucket: object.location.bucket.clone(),
            path: object.location.key.clone(),
            etag: object.etag.clone(),
            version: object.version.clone(),
            size: object.size,
            replay: self.target.replay.clone(),
            // By name, so that a backfill which overtakes split's own pointers keeps the order too.
            series: series_of(object.location.name()).filter(|_| !self.target.spread).map(str::to_owned),
            handling: self.target.handling.clone(),
            ..Pointer::default()
        };
        pointer.tidy();
        pointer
    }
}

/// The source's objects, with the first page already read, so that a wrong source fails here.
pub async fn listing<'a>(
    context: &'a Context,
    options: &'a Options,
    source: &Location,
) -> Result<LocalBoxStream<'a, Result<ObjectInfo>>> {
    let mut objects = options.filter.select(context, source).await?.fuse();
    let first = objects.try_next().await?;
    if first.is_none() && !options.follow {
        tracing::warn!("{source} holds no object to deliver");
    }
    Ok(stream::iter(first.map(Ok)).chain(objects).boxed_local())
}
