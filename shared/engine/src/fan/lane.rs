//! One partition of the pointer topic: whether it has work, and whose turn it is.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use super::{
    cursor::{Cursor, Place},
    run::Run,
    session::Session,
};
use crate::{Error, ErrorKind, Result, log::Mark};

/// In a row, without the cursor moving.
const MAX_FAILURES: u32 = 3;

pub struct Lane<'a> {
    pub run: &'a Run<'a>,
    pub number: i32,
    /// By pointer offset, why an object that was already being sent turned out unreadable. Its
    /// transaction was aborted, and the next one has its dead letter instead.
    pub unreadable: RefCell<BTreeMap<i64, String>>,
}

/// What one look at a lane shows.
pub struct View {
    pub cursor: Option<Cursor>,
    /// Whether no newer cursor is on its way.
    pub settled: bool,
    pub start: i64,
    pub stable: i64,
    pub end: i64,
}

impl View {
    pub fn place(&self) -> Place {
        self.cursor.as_ref().map_or(Place::before(self.start), |cursor| cursor.place.clone())
    }
}

impl<'a> Lane<'a> {
    pub fn new(run: &'a Run<'a>, number: i32) -> Lane<'a> {
        Lane { run, number, unreadable: RefCell::default() }
    }

    /// Returns once the cursor, whoever moved it, has passed `goal`; or false, if told to stop first.
    pub async fn reach(&self, mut goal: i64) -> Result<bool> {
        let (context, takeover) = (self.run.context, self.run.options.takeover);
        let mut turn = None;
        let mut extended = false;
        let (mut fences, mut failures, mut waits) = (0, 0, 0);
        let mut not_before = context.now();
        // The cursor as last seen, and since when by our own clock.
        let mut watched = (None, context.now());
        loop {
            let view = self.checked_view().await?;
            let place = view.place();
            if view.cursor != watched.0 {
                if watched.0.as_ref().is_some_and(|cursor: &Cursor| cursor.place != place) {
                    failures = 0;
                }
                watched = (view.cursor.clone(), context.now());
            }
            // Pointers without an ETag come round again with one. Once is enough for those before the goal.
            if place.next >= goal && !std::mem::replace(&mut extended, true) {
                goal = goal.max(view.cursor.as_ref().map_or(0, |cursor| cursor.appended_to));
            }
            if place.next >= goal || context.should_stop() {
                return Ok(place.next >= goal);
            }

            let held = view.cursor.as_ref().is_some_and(|cursor| {
                let still_for = context.since(cursor.written).max(context.since(watched.1));
                !cursor.released && cursor.writer != self.run.token && still_for < takeover
            });
            if held || context.now() < not_before || view.stable <= place.next {
                turn = None;
                waits += 1;
                context.pause(Duration::from_millis(20 * waits.min(25))).await;
                continue;
            }
            let turns = &self.run.turns[self.number as usize % self.run.turns.len()];
            let Some(_turn) = turn.take().or_else(|| turns.try_lock()) else {
                // What was seen will be stale by then.
                turn = Some(turns.lock().await);
                continue;
            };

            waits = 0;
            match Session::run(self, goal).await {
                Ok(()) => {}
                Err(error) if error.kind == ErrorKind::Fenced && fences < 16 => {
                    let wait = (takeover.as_millis() as u64).max(100) << fences.min(4);
                    not_before = context.now() + (wait + context.host.random() % (wait / 2)) as i64;
                    fences += 1;
                    tracing::info!("lane {} was taken over: {error}", self.number);
                }
                Err(error) if error.kind == ErrorKind::Transient && failures + 1 < MAX_FAILURES => {
                    failures += 1;
                    not_before = context.now() + context.backoff(failures).as_millis() as i64;
                    tracing::warn!("lane {} starts over: {error}", self.number);
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn view(&self) -> Result<View> {
        let Run { context, topics, cursor_topic, .. } = self.run;
        let (log, lanes) = (context.log()?, [self.number]);
        let offset = async |mark| Ok::<_, Error>(log.offsets(&topics.pointers.name, &lanes, mark).await?[0]);
        // In this order, a cursor that moves meanwhile is never taken to be outside the log.
        let start = offset(Mark::Start).await?;
        let (cursor, settled) = cursor_topic.cursor(context, topics, self.number).await?;
        let (stable, end) = futures::try_join!(offset(Mark::Stable), offset(Mark::End))?;
        Ok(View { cursor, settled, start, stable, end })
    }

    pub async fn checked_view(&self) -> Result<View> {
        let view = self.view().await?;
        self.flaw(&view).map_or(Ok(view), |flaw| Err(self.run.stopped(flaw)))
    }

    /// Why the cursor proves nothing, if so.
    pub fn flaw(&self, view: &View) -> Option<String> {
        let (lane, pointers) = (self.number, &self.run.topics.pointers);
        let (cursor, name) = (view.cursor.as_ref()?, &pointers.name);
        let next = cursor.place.next;
        if cursor.pointers_id != pointers.id {
            Some(format!(
                "the cursor of lane {lane} is not for {name}: that topic was created again, or --pointers has changed"
            ))
        } else if next < view.start {
            Some(format!(
                "pointers {next} to {} of lane {lane} of {name} were deleted unread",
                view.start - 1
            ))
        } else if next > view.end {
            Some(format!(
                "lane {lane} of {name} ends at {}, before its cursor at {next}: Kafka lost pointers",
                view.end
            ))
        } else {
            None
        }
    }

    /// A lane with no cursor is new, unless its consumer group remembers one.
    pub async fn remembered_position(&self) -> Result<Option<i64>> {
        let Run { context, options, topics, .. } = self.run;
        match context
            .log()?
            .group_offsets(&options.target.group(), &topics.pointers.name, &[self.number])
            .await
        {
            Ok(offsets) => Ok(offsets[0]),
            // The claims tell as well, only later.
            Err(error) if error.kind == ErrorKind::Failed => Ok(None),
            Err(error) => Err(error),
        }
    }
}
