//! One partition of the pointer topic: whether it has work, and whose turn it is.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use super::{
    Fault,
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
    /// By pointer offset, why an object gets a dead letter without being read: the operator skips it, or
    /// it turned out unreadable while it was being sent, and that transaction was aborted.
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

            if view.end < goal {
                let (lane, topic) = (self.number, &self.run.topics.pointers.name);
                return Err(Error::failed(format!(
                    "lane {lane} of {topic} lost pointers while fan ran, or the topic was created again: run it again"
                )));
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
            let turns = &self.run.turns;
            let Some(_turn) = turn.take().or_else(|| turns.try_acquire()) else {
                // What was seen will be stale by then.
                turn = Some(turns.acquire().await);
                continue;
            };

            waits = 0;
            match Session::run(self, goal).await {
                Ok(Some(cursor)) if cursor.place.next >= goal.max(cursor.appended_to) => return Ok(true),
                Ok(_) => {}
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
        let Some(flaw) = self.flaw(&view) else { return Ok(view) };
        // It may be this run that knows the wrong topics.
        self.run.topics.confirm(self.run.context, &self.run.options.target).await?;
        Err(self.run.stopped(flaw))
    }

    /// Why the cursor proves nothing, if so.
    pub fn flaw(&self, view: &View) -> Option<Fault> {
        let (lane, pointers) = (self.number, &self.run.topics.pointers);
        let (cursor, topic) = (view.cursor.as_ref()?, pointers.name.clone());
        let next = cursor.place.next;
        if cursor.pointers_id != pointers.id {
            Some(Fault::OtherPointers { topic, lane })
        } else if next < view.start {
            Some(Fault::PointersDeleted { topic, lane, offsets: next..view.start })
        } else if next > view.end {
            Some(Fault::PointersTruncated { topic, lane, end: view.end, cursor: next })
        } else {
            None
        }
    }

    /// Also finds a cursor that is gone: a lane without one is new, unless its consumer group remembers it.
    pub async fn fault(&self, view: &View) -> Result<Option<Fault>> {
        if view.cursor.is_some() {
            return Ok(self.flaw(view));
        }
        let (Run { context, options, topics, .. }, lane) = (self.run, self.number);
        let group_offset =
            match context.log()?.group_offsets(&options.target.group(), &topics.pointers.name, &[lane]).await
            {
                Ok(offsets) => offsets[0],
                // The claims tell as well, only later.
                Err(error) if error.kind == ErrorKind::Failed => None,
                Err(error) => return Err(error),
            };
        let Some(group_offset) = group_offset else { return Ok(None) };
        // Another run may have written its first cursor, and then the copy, since the view.
        let view = self.view().await?;
        let gone = view.settled && view.cursor.is_none();
        Ok(gone.then(|| Fault::CursorGone { topic: topics.cursors.name.clone(), lane, group_offset }))
    }
}
