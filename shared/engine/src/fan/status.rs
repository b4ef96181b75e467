//! How a fan stands. Looking changes nothing.

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{Options, lane::Lane, ledger::CursorTopic, redrive, repair, run::Run, topics::Topics};
use crate::{Context, Error, Location, Result};

/// Counting reads them, so it ends somewhere.
const MAX_COUNTED: u64 = 1_000_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// Where the claims are kept, once there is one.
    pub state: Option<Location>,
    pub lanes: Vec<LaneStatus>,
    /// Those that no redrive has taken yet, counted up to about a million.
    pub dead_letters: u64,
    /// Why it is stopped, and the command that goes on. Only `diagnose` sees a lane that waits at a pointer.
    pub stopped: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LaneStatus {
    pub lane: i32,
    /// The offset of the first pointer that is not finished.
    pub cursor: i64,
    /// Offsets from there to the end: at most this many pointers wait.
    pub backlog: i64,
    /// How many records of the cursor's object are delivered, if it is inside one.
    pub inside_at_record: Option<u64>,
    /// Epoch milliseconds.
    pub last_commit: Option<i64>,
    /// Whether a run is at work on it.
    pub held: bool,
    pub stopped: Option<String>,
}

/// None if the topic has no fan.
pub async fn status(context: &Context, options: &Options) -> Result<Option<Status>> {
    let target = &options.target;
    let Some(topics) = Topics::find(context, target).await? else {
        let found = context.log()?.describe(&[&target.pointers, &target.cursors()]).await?;
        // A pointer topic alone may have been made by hand, before the first run.
        let what = format!("{} is left of an earlier run, whose pointer topic is gone", target.cursors());
        let stopped = vec![Error::stopped(what, &target.repair()).message];
        return Ok(matches!(found[..], [None, Some(_)]).then(|| Status { stopped, ..Status::default() }));
    };
    let run = Run::new(context, options, topics, CursorTopic::new());
    let mut lanes = Vec::new();
    for number in 0..run.topics.pointers.partitions.min(run.topics.cursors.partitions) {
        let lane = Lane::new(&run, number);
        let view = lane.view().await?;
        let (place, cursor) = (view.place(), view.cursor.as_ref());
        lanes.push(LaneStatus {
            lane: number,
            cursor: place.next,
            backlog: (view.end - place.next).max(0),
            inside_at_record: place.inside.map(|inside| inside.position.records()),
            last_commit: cursor.map(|cursor| cursor.written),
            held: cursor
                .is_some_and(|cursor| !cursor.released && context.since(cursor.written) < options.takeover),
            stopped: lane.fault(&view).await?.map(|fault| fault.to_string()),
        });
    }
    let ranges = redrive::waiting(context, &options.target, &run.topics).await?;
    let (mut fetches, mut dead_letters) = (context.log()?.read(&run.topics.dead_letters.name, ranges), 0);
    while dead_letters < MAX_COUNTED
        && let Some(fetched) = fetches.try_next().await?
    {
        dead_letters += fetched.batch.len() as u64;
    }
    let state = run.cursor_topic.recorded_state(context, &run.topics).await?;
    let shared = repair::shared_faults(&run).await?;
    let faults =
        shared.iter().map(ToString::to_string).chain(lanes.iter().find_map(|lane| lane.stopped.clone()));
    let stopped = faults.map(|fault| Error::stopped(fault, &target.repair()).message).collect();
    Ok(Some(Status { state, lanes, dead_letters, stopped }))
}
