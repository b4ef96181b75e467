//! From a lane's pointers to the steps that its session sends, many pointers ahead of it.

use std::{collections::VecDeque, pin::pin};

use futures::{
    SinkExt, StreamExt, TryStreamExt,
    channel::mpsc,
    future::{Either, select},
    lock::Mutex,
    stream,
};
use millrace_codec::Batch;

use super::{
    claim::{self, Claims},
    cursor::{Inside, Place},
    lane::Lane,
    ledger::{Folder, Ledger},
    letter::Letter,
    object::Delivery,
    pointer::Pointer,
    prepare::{Prepared, prepare},
    run::Run,
};
use crate::{
    Error, ErrorKind, Location, Result,
    log::{Fetched, TopicConfig},
    store::{Pin, ReadError},
};

const POINTERS_AHEAD: usize = 32;
/// A read ends before its pointers are worked on, so that none waits half done in memory.
const POINTERS_PER_READ: i64 = 2000;

/// Why the steps end early, and the offset of the pointer that was being worked on, if one was.
pub struct Stall {
    pub error: Error,
    pointer: Option<i64>,
}

impl Stall {
    fn at(offset: i64) -> impl Fn(Error) -> Stall {
        move |error| Stall { error, pointer: Some(offset) }
    }

    /// Says which pointer holds the lane up.
    pub fn explain(self, lane: &Lane) -> Error {
        let Stall { error, pointer } = self;
        let Some(offset) = pointer.filter(|_| error.kind == ErrorKind::Failed) else { return error };
        let (lane, repair) = (lane.number, lane.run.options.target.repair());
        Error::failed(format!(
            "{error}. fan waits at pointer {offset} of lane {lane}; to skip it, see `millrace repair {repair}`"
        ))
    }
}

impl From<Error> for Stall {
    fn from(error: Error) -> Stall {
        Stall { error, pointer: None }
    }
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Step {
    /// `partition` is for those with neither a key nor their own.
    Records {
        batch: Batch,
        partition: i32,
    },
    Letters(Vec<Letter>),
    Append(Box<Pointer>),
    /// All the steps so far may be committed, with this cursor.
    Reached {
        place: Place,
        objects: u64,
        duplicates: u64,
    },
    CommitNow,
    /// The open transaction holds records that must not be delivered.
    StartOver,
}

/// Where steps go. It never returns once the session has stopped listening.
pub struct Steps(mpsc::Sender<Result<Step, Stall>>);

impl Steps {
    pub async fn send(&mut self, step: Step) {
        if self.0.feed(Ok(step)).await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn reach(&mut self, place: Place) {
        self.send(Step::Reached { place, objects: 0, duplicates: 0 }).await;
    }
}

/// An offset of the lane, and what stands there.
struct Item {
    offset: i64,
    pointer: Result<Option<Pointer>, String>,
}

pub struct Pipeline<'a> {
    pub lane: &'a Lane<'a>,
    pub config: &'a TopicConfig,
    /// Read with the first pointer that needs a claim.
    ledger: Mutex<Option<std::rc::Rc<(Folder, Ledger)>>>,
}

impl<'a> Pipeline<'a> {
    pub async fn new(lane: &'a Lane<'a>) -> Result<Pipeline<'a>> {
        Ok(Pipeline { lane, config: lane.run.config().await?, ledger: Mutex::new(None) })
    }

    pub async fn run(&self, from: Place, goal: i64, steps: mpsc::Sender<Result<Step, Stall>>) {
        let mut steps = Steps(steps);
        if let Err(stall) = self.work(from, goal, &mut steps).await {
            let _ = steps.0.send(Err(stall)).await;
        }
    }

    async fn work(&self, from: Place, goal: i64, steps: &mut Steps) -> Result<(), Stall> {
        let Place { next: first, mut inside } = from;
        // Of two pointers to one object the earlier must win the claim, or objects change their order.
        let mut recent = VecDeque::new();
        let prepared = self.items(first, goal).map_ok(|Item { offset, pointer }| {
            let name = pointer
                .as_ref()
                .ok()
                .and_then(Option::as_ref)
                .map(|it| claim::name(&self.lane.run.topics, it, None));
            let repeated = name.is_some() && recent.contains(&name);
            recent.truncate(POINTERS_AHEAD);
            recent.push_front(name);
            async move {
                let prepared = match pointer {
                    Ok(None) => Prepared::Nothing,
                    Ok(Some(pointer)) if repeated => Prepared::Postponed(Box::new(pointer)),
                    Ok(Some(pointer)) => prepare(self, offset, pointer).await.map_err(Stall::at(offset))?,
                    Err(reason) => {
                        let topic = &self.lane.run.topics.pointers.name;
                        Prepared::Letters(vec![Letter::for_bad_pointer(
                            topic,
                            self.lane.number,
                            offset,
                            reason,
                        )])
                    }
                };
                Ok::<_, Stall>((offset, prepared))
            }
        });
        let mut prepared = pin!(prepared.map(|item| async { item?.await }).buffered(POINTERS_AHEAD).fuse());
        let mut waiting = VecDeque::new();
        while let Some(item) = match waiting.pop_front() {
            Some(item) => Some(item),
            None => prepared.next().await,
        } {
            let (offset, item): (i64, Prepared) = item?;
            let inside = inside.take().filter(|_| offset == first);
            let mut finishing = pin!(self.finish(offset, item, inside, steps));
            // Requests for the next pointers go on meanwhile.
            let finished = loop {
                if waiting.len() >= POINTERS_AHEAD {
                    break finishing.await;
                }
                match select(&mut finishing, prepared.next()).await {
                    Either::Left((finished, _)) => break finished,
                    Either::Right((Some(item), _)) => waiting.push_back(item),
                    Either::Right((None, _)) => break finishing.await,
                }
            };
            finished.map_err(Stall::at(offset))?;
        }
        Ok(())
    }

    /// The lane from `first` to `goal`, or as far as it is stable. An empty item stands for
    /// markers and aborted records at the end of a read.
    fn items(&self, first: i64, goal: i64) -> impl stream::Stream<Item = Result<Item>> {
        let Run { context, topics, options, .. } = self.lane.run;
        let reads = stream::try_unfold(first, move |from| async move {
            let range = from..goal.min(from + POINTERS_PER_READ);
            let mut fetches = context.log()?.read(&topics.pointers.name, vec![(self.lane.number, range)]);
            let (mut batches, mut next, mut weight) = (Vec::new(), from, 0);
            while weight < 1 << 20
                && let Some(Fetched { batch, next: after, .. }) = fetches.try_next().await?
            {
                (next, weight) = (after, weight + batch.weight());
                batches.push(batch);
            }
            // Pointers are read by the topic's name. One from its successor must claim nothing under its id.
            if batches.iter().any(|batch| !batch.is_empty()) {
                topics.confirm(context, &options.target).await?;
            }
            let last =
                batches.iter().rev().find_map(|batch| batch.entries.last()).map(|entry| entry.number as i64);
            let gap = (last != Some(next - 1)).then_some(Item { offset: next - 1, pointer: Ok(None) });
            let items = batches.into_iter().flat_map(|batch| {
                (0..batch.len()).filter_map(move |index| {
                    let record = batch.records_from(index).next()?;
                    Some(Item { offset: record.entry.number as i64, pointer: Pointer::parse(record.value()) })
                })
            });
            Ok::<_, Error>((next > from).then(|| (stream::iter(items.chain(gap)).map(Ok), next)))
        });
        reads.try_flatten()
    }

    async fn finish(
        &self,
        offset: i64,
        mut item: Prepared<'_>,
        inside: Option<Inside>,
        steps: &mut Steps,
    ) -> Result<()> {
        if let Prepared::Postponed(pointer) = item {
            item = prepare(self, offset, *pointer).await?;
        }
        let (mut objects, mut duplicates) = (0, 0);
        match item {
            Prepared::Nothing | Prepared::Postponed(_) => {}
            Prepared::Duplicate => duplicates = 1,
            Prepared::Letters(letters) => steps.send(Step::Letters(letters)).await,
            Prepared::Resolved(pointer) => steps.send(Step::Append(pointer)).await,
            Prepared::Owned(object) => {
                objects = Delivery::new(self, offset, *object, inside).run(steps).await?.into()
            }
        }
        steps.send(Step::Reached { place: Place::before(offset + 1), objects, duplicates }).await;
        // Or a run of unreadable objects would be read again for each one of them.
        if self.lane.unreadable.borrow().contains_key(&offset) {
            steps.send(Step::CommitNow).await;
        }
        Ok(())
    }

    /// Runs `take` on the topic's claims. A topic that has no folder yet gets the one in `bucket`.
    pub async fn with_claims<T>(
        &self,
        bucket: &str,
        take: impl AsyncFnOnce(Claims<'_>) -> Result<T>,
    ) -> Result<T, ReadError> {
        let run = self.lane.run;
        let (context, target) = (run.context, &run.options.target);
        let mut known = self.ledger.lock().await;
        if known.is_none() {
            let mut folder = run.folder(None).await?;
            if folder.is_none() {
                let state = Location::default_state(bucket);
                // A mistyped bucket is that pointer's fault, and must not block the topic.
                if let Err(fault @ ReadError::NoBucket(_)) =
                    context.store.get(&state, &Pin::default(), 0).await
                {
                    return Err(fault);
                }
                folder = run.folder(Some(state)).await?;
            }
            let folder = folder.expect("one was proposed");
            let ledger = folder.read_ledger(context, target).await?;
            *known = Some((folder, ledger).into());
        }
        let books = known.clone().expect("it was just read");
        drop(known);
        Ok(take(Claims { context, target, topics: &run.topics, folder: &books.0, ledger: &books.1 }).await?)
    }

    /// A claim that was won proves nothing if the folder has been emptied meanwhile.
    pub async fn confirm_claims(&self) -> Result<()> {
        let Run { context, options, .. } = self.lane.run;
        // While the lock is taken, no claim has been made yet.
        let Some(books) = self.ledger.try_lock().and_then(|known| known.clone()) else { return Ok(()) };
        books.0.read_ledger(context, &options.target).await.map(drop)
    }
}
