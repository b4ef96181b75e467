//! Finding what stops a fan, and getting it going in the way that the operator has chosen.

use futures::{StreamExt, TryStreamExt, channel::mpsc, future::select};

use super::{
    Fault, Options,
    cursor::{Place, await_visible},
    lane::{Lane, View},
    ledger::{CursorTopic, Folder, Ledger, LostPointers},
    pipeline::{Pipeline, Stall, Step},
    pointer::Pointer,
    run::Run,
    session::Session,
    topics::Topics,
};
use crate::{
    Context, Error, ErrorKind, Location, Result,
    log::{Mark, Retention},
    store::{Condition, Put, list_all, read_small},
    stored,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Gives the topics the settings that fan needs, and goes on without claims that are gone: an
    /// object that is announced again is then delivered again.
    Accept,
    /// Stopped lanes go on from their first pointer that is left. Where only pointers were lost, this
    /// repeats nothing, and a backfill delivers what they named. Where cursors were, it repeats all.
    FromEarliest,
    /// Stopped lanes pass over the pointers that they hold.
    FromLatest,
    /// Lanes without their cursor go on from the consumer group's copy. That repeats an object that
    /// was half delivered, and can be one commit behind.
    FromGroup,
    /// The pointer that a lane waits at becomes a dead letter, for a later redrive.
    Skip { lane: i32, offset: i64 },
}

/// What stops the job. Like any run it may claim the objects that lanes wait at, but it sends nothing.
pub async fn diagnose(context: &Context, options: &Options) -> Result<Vec<Fault>> {
    find_faults(&open(context, options).await?).await
}

/// Applies the remedy to the faults that it is one for, and returns those.
pub async fn repair(context: &Context, options: &Options, remedy: Remedy) -> Result<Vec<Fault>> {
    let run = &open(context, options).await?;
    if let Remedy::Skip { lane, offset } = remedy {
        return skip(run, lane, offset).await.map(|fault| vec![fault]);
    }
    let (fitting, others): (Vec<_>, Vec<_>) =
        find_faults(run).await?.into_iter().partition(|fault| fits(remedy, fault));
    if fitting.is_empty() {
        return Err(Error::usage(match others.first() {
            Some(fault) => format!("that choice does not mend this: {fault}"),
            None => format!("the fan of {} is not stopped: there is nothing to repair", options.target.topic),
        }));
    }
    if remedy == Remedy::Accept {
        for fault in &fitting {
            accept(run, fault).await?;
        }
    } else {
        restart(run, &fitting, remedy).await?;
    }
    Ok(fitting)
}

/// Whether `remedy` is a way out of `fault`.
pub fn fits(remedy: Remedy, fault: &Fault) -> bool {
    match fault {
        Fault::PointersCompacted { .. } | Fault::CursorsExpire { .. } | Fault::ClaimsGone { .. } => {
            remedy == Remedy::Accept
        }
        Fault::OtherPointers { .. } | Fault::PointersDeleted { .. } | Fault::EarlierClaims { .. } => {
            matches!(remedy, Remedy::FromEarliest | Remedy::FromLatest)
        }
        Fault::CursorGone { .. } => {
            matches!(remedy, Remedy::FromEarliest | Remedy::FromLatest | Remedy::FromGroup)
        }
        Fault::PointersTruncated { .. } => remedy == Remedy::FromLatest,
        &Fault::Blocked { lane, offset, .. } => remedy == Remedy::Skip { lane, offset },
    }
}

async fn open<'a>(context: &'a Context, options: &'a Options) -> Result<Run<'a>> {
    let target = &options.target;
    let topics = context.log()?.describe(&[&target.pointers, &target.cursors()]).await?;
    if topics.iter().all(Option::is_none) {
        return Err(Error::usage(format!(
            "{} has no fan: there is no topic {}",
            target.topic, target.pointers
        )));
    }
    Ok(Run::new(context, options, Topics::ensure(context, target).await?, CursorTopic::new()))
}

/// Those that are not of one lane.
pub(super) async fn shared_faults(run: &Run<'_>) -> Result<Vec<Fault>> {
    let mut faults = run.setting_faults().await?;
    if run.cursor_topic.recorded_state(run.context, &run.topics).await?.is_some()
        && let Some(folder) = run.folder(None).await?
        && folder.find_ledger(run.context).await?.is_none()
    {
        faults.push(Fault::ClaimsGone { folder: folder.location });
    }
    Ok(faults)
}

async fn find_faults(run: &Run<'_>) -> Result<Vec<Fault>> {
    let mut faults = shared_faults(run).await?;
    // These hide whatever else a lane would meet, and have to be mended first.
    if !faults.is_empty() {
        return Ok(faults);
    }
    for number in run.topics.pointers.all_partitions() {
        let lane = Lane::new(run, number);
        let view = lane.view().await?;
        match lane.fault(&view).await? {
            Some(fault) => faults.push(fault),
            None => faults.extend(try_next_pointer(&lane, &view).await?),
        }
    }
    Ok(faults)
}

/// Reads the beginning of what the lane would send next.
async fn try_next_pointer(lane: &Lane<'_>, view: &View) -> Result<Option<Fault>> {
    let Some(offset) = next_pointer(lane, view).await? else { return Ok(None) };
    let pipeline = Pipeline::new(lane).await?;
    let (steps, mut received) = mpsc::channel(0);
    let reading = Box::pin(async {
        pipeline.run(view.place(), offset + 1, steps).await;
        std::future::pending().await
    });
    let first = select(reading, received.next()).await.factor_first().0;
    let Some(Err(Stall { error, .. })) = first else { return Ok(None) };
    match error.kind {
        ErrorKind::Stopped => Ok(Some(Fault::EarlierClaims { lane: lane.number })),
        ErrorKind::Failed => Ok(Some(Fault::Blocked { lane: lane.number, offset, reason: error.message })),
        _ => Err(error),
    }
}

async fn next_pointer(lane: &Lane<'_>, view: &View) -> Result<Option<i64>> {
    let range = view.place().next..view.stable;
    let mut fetches =
        lane.run.context.log()?.read(&lane.run.topics.pointers.name, vec![(lane.number, range)]);
    while let Some(fetched) = fetches.try_next().await? {
        if let Some(entry) = fetched.batch.entries.first() {
            return Ok(Some(entry.number as i64));
        }
    }
    Ok(None)
}

async fn skip(run: &Run<'_>, number: i32, offset: i64) -> Result<Fault> {
    let pointers = &run.topics.pointers;
    if !(0..pointers.partitions).contains(&number) {
        return Err(Error::usage(format!("{} has no lane {number}", pointers.name)));
    }
    let lane = Lane::new(run, number);
    if next_pointer(&lane, &lane.checked_view().await?).await? != Some(offset) {
        return Err(Error::usage(format!("lane {number} does not wait at pointer {offset}")));
    }
    let reason = "skipped by `millrace repair`".to_owned();
    lane.unreadable.borrow_mut().insert(offset, reason.clone());
    Session::run(&lane, offset + 1).await?;
    if lane.view().await?.place().next <= offset {
        return Err(Error::transient(format!("stopped before pointer {offset} was skipped")));
    }
    Ok(Fault::Blocked { lane: number, offset, reason })
}

async fn accept(run: &Run<'_>, fault: &Fault) -> Result<()> {
    let log = run.context.log()?;
    match (fault, run.folder(None).await?) {
        (Fault::PointersCompacted { topic }, _) => log.set_retention(topic, Retention::Unlimited).await,
        (Fault::CursorsExpire { topic }, _) => log.set_retention(topic, Retention::Compacted).await,
        (_, Some(folder)) => {
            folder.create_ledger(run.context, &run.topics, passed_pointers(run).await?).await
        }
        (_, None) => Ok(()),
    }
}

/// Once claims are deleted, a late request can claim an object for a pointer that its lane has
/// skipped as a duplicate. So no claim of a passed pointer counts. The fence keeps the list whole.
async fn passed_pointers(run: &Run<'_>) -> Result<Vec<LostPointers>> {
    let mut passed = Vec::new();
    for lane in run.topics.pointers.all_partitions() {
        let fenced = Lane::new(run, lane);
        let (session, view) = Session::start(&fenced).await?;
        session.close().await;
        passed.extend(view.cursor.map(|cursor| LostPointers {
            pointers_id: cursor.pointers_id,
            lane,
            offsets: 0..cursor.place.next,
            inside: None,
        }));
    }
    Ok(passed)
}

/// The ledger is written first: until the cursors move, the lanes stay stopped and this can run again.
async fn restart(run: &Run<'_>, faults: &[Fault], remedy: Remedy) -> Result<()> {
    let Run { context, topics, .. } = run;
    let mut moves = Vec::new();
    let mut lost = Vec::new();
    // A pointer topic that was made again may have fewer lanes than there are cursors.
    for number in topics.cursors.all_partitions() {
        let (cursor, _) = run.cursor_topic.cursor(context, topics, number).await?;
        if let Some(cursor) = cursor.filter(|cursor| cursor.pointers_id != topics.pointers.id) {
            let Place { next, inside } = cursor.place;
            lost.push(LostPointers {
                pointers_id: cursor.pointers_id,
                lane: number,
                offsets: next..i64::MAX,
                inside,
            });
        }
    }
    for (fault, number) in faults.iter().filter_map(|fault| Some((fault, fault.lane()?))) {
        let view = Lane::new(run, number).view().await?;
        let place = match (remedy, fault) {
            (Remedy::FromLatest, _) => Place::before(view.stable),
            (Remedy::FromGroup, Fault::CursorGone { group_offset, .. }) => {
                Place::before((*group_offset).clamp(view.start, view.stable))
            }
            (_, Fault::EarlierClaims { .. }) => view.place(),
            _ => Place::before(view.start),
        };
        if let Fault::PointersDeleted { offsets, .. } = fault {
            let (pointers_id, inside) = (topics.pointers.id.clone(), view.place().inside);
            lost.push(LostPointers { pointers_id, lane: number, offsets: offsets.start..place.next, inside });
        }
        moves.push((number, view.cursor, place));
    }
    amend_ledger(run, lost).await?;

    for (number, seen, place) in moves {
        let lane = Lane::new(run, number);
        let (mut session, view) = Session::start(&lane).await?;
        let moved = async {
            if view.cursor.map(|cursor| cursor.place) != seen.map(|cursor| cursor.place) {
                return Err(Error::transient(format!(
                    "lane {number} moved during the repair: look at it again"
                )));
            }
            session.send(Step::Reached { place, objects: 0, duplicates: 0 }).await?;
            session.commit(true).await?;
            await_visible(context, &topics.cursors.name, number).await
        };
        let moved = moved.await;
        session.close().await;
        moved?;
    }
    Ok(())
}

/// Accepts the claims of all earlier pointer and cursor topics, but for those of `lost`.
async fn amend_ledger(run: &Run<'_>, lost: Vec<LostPointers>) -> Result<()> {
    let Run { context, topics, options, .. } = run;
    let Some(folder) = find_folder(run).await? else { return Ok(()) };
    let current = read_small(context, &folder.ledger).await?;
    let (bytes, etag) =
        current.ok_or_else(|| run.stopped(Fault::ClaimsGone { folder: folder.location.clone() }))?;
    let mut ledger: Ledger = stored::decode(&bytes, &folder.ledger)?;
    if ledger.retired.contains(&topics.pointers.id) {
        let pointers = &options.target.pointers;
        return Err(Error::usage(format!(
            "{pointers} was given up in an earlier repair: name a new pointer topic"
        )));
    }
    let mut ledgers = vec![Ledger { lost, ..Ledger::default() }];
    let prefix = folder.location.join(Folder::LEDGER_PREFIX);
    for object in list_all(context, &prefix, false).try_collect::<Vec<_>>().await? {
        if let Some((bytes, _)) = read_small(context, &object.location).await? {
            ledgers.push(stored::decode(&bytes, &object.location)?);
        }
    }
    for earlier in ledgers {
        let ids = earlier.lost.iter().map(|lost| lost.pointers_id.clone());
        ledger.retired.extend(ids.chain(earlier.retired).chain([earlier.pointers_id, earlier.cursors_id]));
        for lost in earlier.lost {
            if !ledger.lost.contains(&lost) {
                ledger.lost.push(lost);
            }
        }
    }
    ledger.pointers_id = topics.pointers.id.clone();
    ledger.retired.retain(|id| !id.is_empty() && *id != topics.pointers.id && *id != topics.cursors.id);
    ledger.retired.sort();
    ledger.retired.dedup();
    match context.store.put(&folder.ledger, stored::encode(&ledger), Condition::Matches(&etag)).await? {
        Put::Written { .. } => Ok(()),
        Put::Refused => Err(Error::transient("another repair is under way: look at it again")),
    }
}

/// A new cursor topic has forgotten the folder. Unless `--state` says, it is where a run would put it.
async fn find_folder(run: &Run<'_>) -> Result<Option<Folder>> {
    if let Some(folder) = run.folder(None).await? {
        return Ok(Some(folder));
    }
    let log = run.context.log()?;
    for (lane, end) in run.ends().await? {
        let start = log.offsets(&run.topics.pointers.name, &[lane], Mark::Start).await?[0];
        let mut fetches = log.read(&run.topics.pointers.name, vec![(lane, start..end)]);
        while let Some(fetched) = fetches.try_next().await? {
            let mut pointers =
                fetched.batch.iter().filter_map(|record| Pointer::parse(record.value()).ok()?);
            if let Some(pointer) = pointers.next() {
                let state = Location::default_state(&pointer.bucket);
                let ledgers = Folder::new(state.clone(), &run.topics).location.join(Folder::LEDGER_PREFIX);
                if run.context.store.list(&ledgers, false, None).await?.objects.is_empty() {
                    return Err(Error::usage(format!("{state} holds no claims of this topic: give --state")));
                }
                return run.folder(Some(state)).await;
            }
        }
    }
    Ok(None)
}
