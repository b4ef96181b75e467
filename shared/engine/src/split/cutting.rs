//! One source's way through the commit.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, TryStreamExt, future::MaybeDone, lock::Mutex, stream};

use super::{
    Cut,
    pieces::{self, Ending, Piece},
    source::{Input, Origin},
    state::{Progress, Settings, Work},
    stops,
};
use crate::{
    Context, Error, Location, Result, SetAside,
    commit::{Decision, Journal, Pending},
    fan::{Announcer, Notice, Unreadable},
};

const PIECES_PER_COMMIT: usize = 200;
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);
const LOOKUPS_AT_ONCE: usize = 32;

/// What the operator chooses for pieces that were committed, and are not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Make them again.
    Redo,
    /// They were published, and something has consumed them.
    Accept,
}

pub struct Cutting<'a, 'b> {
    context: &'a Context,
    input: &'a Input,
    settings: Settings,
    journal: Journal<'a, Progress, Work>,
    announcer: Option<Mutex<&'a mut Announcer<'b>>>,
}

impl<'a, 'b> Cutting<'a, 'b> {
    pub async fn open(
        context: &'a Context,
        cut: &Cut,
        input: &'a Input,
        state: &Location,
        repair: String,
        announcer: Option<&'a mut Announcer<'b>>,
    ) -> Result<Self> {
        let settings = Settings::new(cut, announcer.as_ref().map(|announcer| announcer.topic()));
        let journal = stops::open_journal(context, input, state, repair).await?;
        Ok(Cutting { context, input, settings, journal, announcer: announcer.map(Mutex::new) })
    }

    /// False if it had to stop before the source's end.
    pub async fn run(mut self, remedy: Option<Remedy>) -> Result<bool> {
        self.record_settings(remedy).await?;
        if let Some(remedy) = remedy {
            self.mend(remedy).await?;
        }
        self.settle().await?;
        if self.progress()?.finished || !self.claim().await? {
            self.context.tally(|report| report.duplicates += 1);
            return Ok(true);
        }
        loop {
            match self.advance().await {
                Err(Unreadable::Surroundings(error)) => return Err(error),
                Err(Unreadable::Data(reason)) => return self.set_aside(reason).await.map(|()| true),
                Ok(()) if self.progress()?.finished => return Ok(true),
                Ok(()) if self.context.should_stop() => return Ok(false),
                Ok(()) => {}
            }
        }
    }

    fn progress(&self) -> Result<&Progress> {
        let progress = self.journal.progress().expect("the settings are recorded first");
        if progress.settings != self.settings {
            let (input, earlier) = (self.input, progress.settings.to_json());
            return Err(Error::usage(format!(
                "{input} was split with other settings, and would be repeated: {earlier}"
            )));
        }
        Ok(progress)
    }

    async fn record_settings(&mut self, remedy: Option<Remedy>) -> Result<()> {
        let mut fresh = Progress::new(self.input, self.settings.clone());
        if let Some((what, piece)) =
            stops::missing_state(self.context, &mut self.journal, self.input, &fresh).await?
        {
            match remedy {
                None => return Err(self.journal.stopped(what)),
                Some(_) if !piece.starts_with(&fresh.names.of_settings) => {
                    return Err(Error::usage(format!("{what}, and it had other settings: give those")));
                }
                Some(Remedy::Redo) => fresh.keep_existing = true,
                Some(Remedy::Accept) => fresh.finished = true,
            }
        }
        // Until a piece is committed a mistake can be mended, but not the topic: it has the claim.
        let replaceable = |earlier: &Progress| {
            let Settings { topic, .. } = &earlier.settings;
            let untouched = earlier.mark.pieces == 0 && !earlier.finished && !earlier.keep_existing;
            untouched
                && earlier.settings != self.settings
                && (topic.is_none() || *topic == self.settings.topic)
        };
        if self.journal.progress().is_none_or(replaceable) {
            let _ = self.journal.decide(fresh, None).await?;
        }
        self.progress().map(drop)
    }

    async fn mend(&mut self, remedy: Remedy) -> Result<()> {
        let lost = self.journal.publish().await?;
        let (Some(mut pending), false) = (self.journal.pending().cloned(), lost.is_empty()) else {
            return Ok(());
        };
        let progress = self.progress()?.clone();
        let _ = match remedy {
            Remedy::Redo => {
                let rewound = Progress {
                    mark: pending.work.made_from,
                    finished: false,
                    keep_existing: true,
                    ..progress
                };
                self.journal.overrule(rewound, None).await?
            }
            Remedy::Accept => {
                pending.uploads.retain(|upload| !lost.contains(upload));
                pending.work.pieces.retain(|piece| lost.iter().all(|upload| upload.location != *piece));
                self.journal.overrule(progress, Some(pending)).await?
            }
        };
        Ok(())
    }

    async fn claim(&self) -> Result<bool> {
        match (&self.announcer, &self.input.origin) {
            (Some(announcer), Origin::Object(source)) => {
                announcer.lock().await.claim_for_split(source, self.journal.location()).await
            }
            _ => Ok(true),
        }
    }

    /// Cuts and commits from the state's mark on, until the end, a stop, or a commit that is lost.
    async fn advance(&mut self) -> Result<(), Unreadable> {
        let (context, start) = (self.context, self.progress()?.clone());
        let (made, cutting) = pieces::make(context, self.input, &start);
        let (mut made, mut cutting) = (pin!(made), pin!(MaybeDone::Future(cutting)));
        let (mut ready, mut since, mut base) = (Vec::new(), context.now(), start.clone());
        loop {
            let next = std::future::poll_fn(|waker| {
                let _ = cutting.as_mut().poll(waker);
                made.poll_next_unpin(waker)
            });
            match next.await {
                None => break,
                Some(Ok(piece)) => ready.extend(piece),
                Some(Err(error)) => {
                    self.discard(&ready).await;
                    return Err(error.into());
                }
            }
            if ready.len() >= PIECES_PER_COMMIT
                || (!ready.is_empty() && context.since(since) >= COMMIT_INTERVAL)
            {
                if !self.commit(&mut base, std::mem::take(&mut ready), false).await? {
                    return Ok(());
                }
                since = context.now();
            }
        }
        let ending = cutting.take_output().expect("the pieces end when the cutting does");
        let finished = matches!(ending, Ok(Ending::SourceEnd));
        if (finished || !ready.is_empty()) && !self.commit(&mut base, ready, finished).await? {
            return Ok(());
        }
        ending.map(drop)
    }

    /// Commits `pieces`, which follow `base`, and moves that on. False if the state has left `base`.
    async fn commit(&mut self, base: &mut Progress, pieces: Vec<Piece>, finished: bool) -> Result<bool> {
        self.input.confirm()?;
        let mark = pieces.last().map_or(&base.mark, |piece| &piece.after).clone();
        let progress = Progress { mark, finished, ..base.clone() };
        let pending = pieces.first().map(|first| Pending {
            uploads: pieces.iter().filter_map(|piece| piece.staged.clone()).collect(),
            work: Work {
                made_from: base.mark.clone(),
                pieces: pieces.iter().map(|piece| piece.location.clone()).collect(),
                reading: first.reading.clone(),
            },
        });
        // Settling may have brought in another run's newer state.
        let won = self.progress()? == base
            && self.journal.decide(progress.clone(), pending).await? == Decision::Won;
        if won {
            *base = progress;
            self.context.tally(|report| {
                for (piece, staged) in pieces.iter().filter_map(|piece| Some((piece, piece.staged.as_ref()?)))
                {
                    report.objects += 1;
                    report.records += piece.records;
                    report.bytes += staged.size;
                }
            });
        } else {
            self.discard(&pieces).await;
        }
        self.settle().await.map(|()| won)
    }

    async fn discard(&self, pieces: &[Piece]) {
        self.journal
            .discard(&pieces.iter().filter_map(|piece| piece.staged.clone()).collect::<Vec<_>>())
            .await;
    }

    async fn settle(&mut self) -> Result<()> {
        // The follow-up must not announce a commit that was made for another topic.
        self.progress()?;
        let Cutting { context, journal, announcer, .. } = self;
        let announce = async |pending: &Pending<Work>| {
            let Some(announcer) = announcer.as_ref() else { return Ok(()) };
            let mut announcer = announcer.lock().await;
            let look_up = async |piece: &Location| {
                let gone = || Notice { location: piece.clone(), etag: None, version: None, size: None };
                let found = context.store.head(piece, None).await?;
                Ok::<_, Error>(found.map_or_else(gone, |found| Notice { version: None, ..found.into() }))
            };
            let mut pieces = stream::iter(&pending.work.pieces).map(look_up).buffered(LOOKUPS_AT_ONCE);
            while let Some(piece) = pieces.try_next().await? {
                announcer.add_piece(&piece, &pending.work.reading).await?;
            }
            announcer.flush().await
        };
        journal.settle(announce).await
    }

    async fn set_aside(&self, reason: String) -> Result<()> {
        let reason = match self.progress()?.mark.position.as_ref().map(|position| position.records()) {
            Some(records) => format!("{reason}; split up to record {records}"),
            None => reason,
        };
        if let (Some(announcer), Origin::Object(source)) = (&self.announcer, &self.input.origin) {
            announcer.lock().await.add_dead_letter(source, &reason).await?;
            self.context.tally(|report| report.dead_letters += 1);
        }
        self.context.tally(|report| {
            report.note_set_aside(SetAside { source: self.input.to_string(), record: None, reason })
        });
        Ok(())
    }
}
