//! One producer's hold on a lane: its transactions, each with the cursor that it reaches.

use std::{pin::pin, time::Duration};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc,
    future::{Either, select},
};
use millrace_codec::{Batch, BatchBuilder};

use super::{
    cursor::{Cursor, Place, await_visible},
    lane::{Lane, View},
    letter::Letter,
    pipeline::{Pipeline, Stall, Step},
    run::Run,
};
use crate::{
    Error, Report, Result,
    log::{Committed, Destination, Mark, Producer, mirror_position},
    stored,
};

/// Short work ends with one commit; longer work shows this soon that it holds the lane.
const FIRST_COMMIT: Duration = Duration::from_millis(400);
/// How often a wait for the pipeline looks at the clock.
const TICK: Duration = Duration::from_millis(100);

pub struct Session<'a> {
    lane: &'a Lane<'a>,
    /// None once a commit has left it unfit for another transaction.
    producer: Option<Box<dyn Producer>>,
    committed: Option<Cursor>,
    /// Whether `committed` is known to be the newest cursor since this producer started.
    is_current: bool,
    /// How far the open transaction reaches. None inside an object that has to go whole.
    reached: Option<Place>,
    appended: bool,
    uncommitted: Report,
}

impl<'a> Session<'a> {
    /// Delivers the lane up to `goal`, or less where it has to stop or start over. Returns its cursor.
    pub async fn run(lane: &'a Lane<'a>, goal: i64) -> Result<Option<Cursor>> {
        let (mut session, view) = Session::start(lane).await?;
        let outcome = async {
            session.check(&view).await?;
            let pipeline = Pipeline::new(lane).await?;
            let (steps, received) = mpsc::channel(0);
            // The pipeline's own end, and its errors, come through the channel in their place.
            let reading = pipeline.run(view.place(), goal, steps).then(|()| std::future::pending());
            let sending = session.send_all(&pipeline, received);
            select(pin!(reading), pin!(sending)).await.factor_first().0
        };
        let outcome = outcome.await.map(|()| session.committed.take());
        session.close().await;
        outcome
    }

    /// Fences every earlier run, and only then reads the cursor.
    pub async fn start(lane: &'a Lane<'a>) -> Result<(Session<'a>, View)> {
        let (producer, view) = fence(lane).await?;
        let (committed, reached) = (view.cursor.clone(), Some(view.place()));
        let uncommitted = Report::default();
        Ok((
            Session {
                lane,
                producer: Some(producer),
                committed,
                reached,
                appended: false,
                uncommitted,
                is_current: false,
            },
            view,
        ))
    }

    pub async fn close(self) {
        if let Some(producer) = self.producer {
            producer.abort().await;
        }
    }

    async fn check(&mut self, view: &View) -> Result<()> {
        let (lane, run) = (self.lane, self.lane.run);
        if let Some(fault) = lane.fault(view).await? {
            return Err(run.stopped(fault));
        }
        if view.cursor.is_some() {
            return Ok(());
        }
        // Before any claim, so that pointers which are then deleted are missed. It is written as
        // released, because a run that dies this early should not keep the next one waiting.
        self.commit(true).await?;
        self.renew().await
    }

    async fn send_all(
        &mut self,
        pipeline: &Pipeline<'_>,
        mut steps: mpsc::Receiver<Result<Step, Stall>>,
    ) -> Result<()> {
        let Run { context, options, .. } = self.lane.run;
        let mut interval = options.commit_interval().min(FIRST_COMMIT);
        let mut last_commit = context.now();
        let mut tick = context.host.sleep(TICK);
        let outcome = loop {
            match select(steps.next(), &mut tick).await {
                Either::Left((Some(Ok(Step::StartOver)), _)) => return Ok(()),
                Either::Left((Some(Ok(step)), _)) => {
                    if matches!(step, Step::CommitNow) {
                        interval = Duration::ZERO;
                    }
                    self.send(step).await?;
                }
                Either::Left((Some(Err(stall)), _)) => break Err(stall.explain(self.lane)),
                Either::Left((None, _)) => break Ok(()),
                Either::Right(_) => tick = context.host.sleep(TICK),
            }
            if self.reached.is_none() {
                continue;
            }
            if context.should_stop() {
                break Ok(());
            }
            if context.since(last_commit) >= interval {
                pipeline.confirm_claims().await?;
                self.commit(false).await?;
                self.renew().await?;
                (interval, last_commit) = (options.commit_interval(), context.now());
            }
        };
        // After an error of the pipeline, too: what came before it is good, and the lane is free at once.
        if self.reached.is_some() {
            let released = async {
                pipeline.confirm_claims().await?;
                self.commit(true).await?;
                await_visible(context, &self.lane.run.topics.cursors.name, self.lane.number).await
            };
            return outcome.and(released.await);
        }
        outcome
    }

    pub async fn send(&mut self, step: Step) -> Result<()> {
        let (topics, lane) = (&self.lane.run.topics, self.lane.number);
        match step {
            Step::Records { batch, partition } => {
                self.reached = None;
                self.uncommitted.records += batch.len() as u64;
                self.uncommitted.bytes += batch.value_bytes();
                self.produce(&topics.records.name, partition, &batch).await?;
            }
            Step::Letters(letters) => {
                self.reached = None;
                self.uncommitted.dead_letters += letters.len() as u64;
                for letter in &letters {
                    self.uncommitted.note_set_aside(Letter::summary(letter));
                    self.produce(&topics.dead_letters.name, 0, &single(&stored::encode(letter))).await?;
                }
            }
            Step::Append(pointer) => {
                (self.reached, self.appended) = (None, true);
                self.produce(&topics.pointers.name, lane, &single(&pointer.encode())).await?;
            }
            Step::Reached { place, objects, duplicates } => {
                self.reached = Some(place);
                self.uncommitted.objects += objects;
                self.uncommitted.duplicates += duplicates;
            }
            Step::CommitNow | Step::StartOver => {}
        }
        Ok(())
    }

    fn producer(&mut self) -> &mut dyn Producer {
        self.producer.as_deref_mut().expect("a session renews its producer, or ends")
    }

    async fn produce(&mut self, topic: &str, partition: i32, batch: &Batch) -> Result<()> {
        self.producer().send(Destination { topic, partition }, batch).await
    }

    pub async fn commit(&mut self, released: bool) -> Result<()> {
        let Run { context, options, topics, token, progressed, .. } = self.lane.run;
        let lane = self.lane.number;
        let place = self.reached.clone().expect("commits come between whole objects, or inside large ones");
        // In this order: records go by the topic's name, so they may have landed in its successor.
        self.producer().flush().await?;
        topics.confirm(context, &options.target).await?;

        let earlier = self.committed.as_ref().filter(|cursor| cursor.pointers_id == topics.pointers.id);
        let moved = earlier.is_some_and(|cursor| cursor.place != place);
        let mut appended_to =
            earlier.filter(|cursor| cursor.place.next <= place.next).map_or(0, |c| c.appended_to);
        if std::mem::take(&mut self.appended) {
            appended_to = context.log()?.offsets(&topics.pointers.name, &[lane], Mark::End).await?[0];
        }
        let pointers_id = topics.pointers.id.clone();
        let cursor = Cursor {
            pointers_id,
            place,
            appended_to,
            writer: token.clone(),
            written: context.now(),
            released,
        };
        let mut record = cursor.to_batch();
        record.entries[0].partition = lane;
        self.produce(&topics.cursors.name, lane, &record).await?;
        self.confirm_current().await?;
        if self.producer().commit().await? == Committed::AfterRetry {
            self.producer = None;
        }

        context.tally(|report| report.add(std::mem::take(&mut self.uncommitted)));
        progressed.set(progressed.get() || moved);
        let next = cursor.place.next;
        if self.committed.replace(cursor).is_none_or(|earlier| earlier.place.next != next || released) {
            mirror_position(context, &options.target.group(), &topics.pointers.name, &[(lane, next)]).await;
        }
        Ok(())
    }

    /// A broker that has lost the partition, and does not know it yet, still answers reads with an old
    /// cursor. One that shows the record which we have just written is not such a broker.
    async fn confirm_current(&mut self) -> Result<()> {
        if self.is_current {
            return Ok(());
        }
        let (Run { context, topics, cursor_topic, .. }, lane) = (self.lane.run, self.lane.number);
        self.producer().flush().await?;
        let (cursor, settled) = cursor_topic.cursor(context, topics, lane).await?;
        self.is_current = !settled && cursor == self.committed;
        match self.is_current {
            true => Ok(()),
            false => Err(Error::fenced(format!("the cursor that was read for lane {lane} is out of date"))),
        }
    }

    /// Replaces a producer that was dropped, which fences its late requests. The pipeline goes on
    /// where it is if, and only if, the cursor is then still the one that we wrote.
    async fn renew(&mut self) -> Result<()> {
        if self.producer.is_some() {
            return Ok(());
        }
        let (lane, run) = (self.lane, self.lane.run);
        let taken = || Error::fenced(format!("another run has moved lane {}", lane.number));
        await_visible(run.context, &run.topics.cursors.name, lane.number).await?;
        if lane.view().await?.cursor != self.committed {
            return Err(taken());
        }
        let (producer, view) = fence(lane).await?;
        (self.producer, self.is_current) = (Some(producer), false);
        if view.cursor == self.committed { Ok(()) } else { Err(taken()) }
    }
}

async fn fence(lane: &Lane<'_>) -> Result<(Box<dyn Producer>, View)> {
    let Run { context, options, topics, .. } = lane.run;
    let max_message_bytes = lane.run.config().await?.max_message_bytes;
    let producer =
        context.log()?.producer(&options.target.transactional_id(lane.number), max_message_bytes).await?;
    let mut view = lane.view().await?;
    if !view.settled {
        await_visible(context, &topics.cursors.name, lane.number).await?;
        view = lane.view().await?;
    }
    if !view.settled {
        return Err(Error::fenced(format!("another run is committing to lane {}", lane.number)));
    }
    Ok((producer, view))
}

pub fn single(value: &[u8]) -> Batch {
    let mut batch = BatchBuilder::default();
    batch.push(0, None, Some(value));
    batch.finish()
}
