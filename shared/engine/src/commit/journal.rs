//! A job's state object, and the conditional writes that move it on.

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Staged;
use crate::{
    Context, Error, ErrorKind, Location, Result,
    store::{Condition, Put, read_small},
    stored,
};

const REQUESTS_AT_ONCE: usize = 32;
const MAX_ATTEMPTS: u32 = 4;
/// How many writes later a writer that lost its reply can still tell that it won.
const WRITERS_KEPT: usize = 16;

/// A commit that is decided, and not known to be carried out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending<W> {
    pub uploads: Vec<Staged>,
    /// The job's own: what each upload was made from, and the follow-ups.
    pub work: W,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct State<P, W> {
    /// With the newest writer's token, gives each version an ETag of its own.
    counter: u64,
    /// Newest first.
    writers: Vec<String>,
    progress: P,
    pending: Option<Pending<W>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Decision {
    Won,
    /// The state has been replaced, and the journal holds the newer one. Our write can no longer
    /// land. It may have landed long ago: only the newer progress tells.
    Superseded,
}

/// The state of one job, as last read or written: progress `P`, and pending work `W`.
pub struct Journal<'a, P, W> {
    context: &'a Context,
    location: Location,
    /// What follows `millrace repair` for this job.
    repair: String,
    current: Option<(State<P, W>, String)>,
}

impl<'a, P, W> Journal<'a, P, W>
where
    P: Clone + Serialize + DeserializeOwned,
    W: Clone + Serialize + DeserializeOwned,
{
    pub async fn open(context: &'a Context, location: Location, repair: String) -> Result<Self> {
        let mut journal = Journal { context, location, repair, current: None };
        journal.reload().await?;
        Ok(journal)
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// None until the job's first write.
    pub fn progress(&self) -> Option<&P> {
        self.current.as_ref().map(|(state, _)| &state.progress)
    }

    pub fn pending(&self) -> Option<&Pending<W>> {
        self.current.as_ref().and_then(|(state, _)| state.pending.as_ref())
    }

    /// How many times the state has been written.
    pub fn counter(&self) -> u64 {
        self.current.as_ref().map_or(0, |(state, _)| state.counter)
    }

    pub fn stopped(&self, what_happened: String) -> Error {
        Error::stopped(what_happened, &self.repair)
    }

    fn etag(&self) -> Option<&str> {
        self.current.as_ref().map(|(_, etag)| etag.as_str())
    }

    pub async fn reload(&mut self) -> Result<()> {
        match read_small(self.context, &self.location).await? {
            Some((bytes, etag)) => self.current = Some((stored::decode(&bytes, &self.location)?, etag)),
            None if self.current.is_some() => {
                return Err(Error::stopped(
                    format!("the state {} has been deleted", self.location),
                    &self.repair,
                ));
            }
            None => {}
        }
        Ok(())
    }

    /// Commits `progress` and `pending` on a settled state. After an error the outcome is unknown,
    /// and the uploads must be left alone.
    pub async fn decide(&mut self, progress: P, pending: Option<Pending<W>>) -> Result<Decision> {
        assert!(self.pending().is_none(), "a decided commit must be settled before the next");
        self.overrule(progress, pending).await
    }

    /// Like [`Journal::decide`], but replaces any pending commit too. For repairs.
    pub async fn overrule(&mut self, progress: P, pending: Option<Pending<W>>) -> Result<Decision> {
        let token = self.context.token();
        let earlier = self.current.iter().flat_map(|(state, _)| &state.writers);
        let writers = [&token].into_iter().chain(earlier).take(WRITERS_KEPT).cloned().collect();
        let state = State { counter: self.counter() + 1, writers, progress, pending };
        let body = stored::encode(&state);
        let base = self.etag().map(str::to_owned);
        let condition = base.as_deref().map_or(Condition::Absent, Condition::Matches);

        for attempt in 1..=MAX_ATTEMPTS {
            match self.context.store.put(&self.location, body.clone(), condition).await {
                Ok(Put::Written { etag }) => {
                    self.current = Some((state, etag));
                    return Ok(Decision::Won);
                }
                Err(error) if error.kind != ErrorKind::Transient => return Err(error),
                Ok(Put::Refused) | Err(_) => self.reload().await?,
            }
            // While the state stands as it was our write may still land, so only sending it again settles it.
            if self.etag() != base.as_deref() {
                let ours = self.current.as_ref().is_some_and(|(state, _)| state.writers.contains(&token));
                return Ok(if ours { Decision::Won } else { Decision::Superseded });
            }
            self.context.host.sleep(self.context.backoff(attempt)).await;
        }
        Err(Error::transient(format!("could not write the state {}: the store keeps failing", self.location)))
    }

    /// Carries out whatever is pending, whoever decided it: publishes the uploads, calls `follow_up`,
    /// and clears the list. Other runs may do the same at the same time, or much later.
    pub async fn settle(&mut self, follow_up: impl AsyncFn(&Pending<W>) -> Result<()>) -> Result<()> {
        loop {
            if let Some(lost) = self.lost_uploads().await?.first() {
                let what = format!(
                    "{} was committed, but neither it nor its staged upload exists: either the upload was \
                     aborted, or the object was published and then removed",
                    lost.location
                );
                return Err(Error::stopped(what, &self.repair));
            }
            let (Some(progress), Some(pending)) = (self.progress(), self.pending()) else { return Ok(()) };
            follow_up(pending).await?;
            let _ = self.overrule(progress.clone(), None).await?;
        }
    }

    /// Publishes what is pending, and returns the uploads that stay gone while the state lists them.
    pub async fn lost_uploads(&mut self) -> Result<Vec<Staged>> {
        let mut doubts = 0;
        loop {
            let lost = self.publish().await?;
            let Some(first) = lost.first() else { return Ok(lost) };
            // Another run may be completing it, or have cleared it while a reader consumed it.
            doubts += 1;
            self.context.host.sleep(self.context.backoff(doubts)).await;
            self.reload().await?;
            if !self.lists(first) {
                doubts = 0;
            } else if doubts == MAX_ATTEMPTS {
                return Ok(lost);
            }
        }
    }

    /// Completes the pending uploads, and returns those that are gone and left no object.
    pub async fn publish(&self) -> Result<Vec<Staged>> {
        let store = &self.context.store;
        let uploads = self.pending().map_or(&[][..], |pending| &pending.uploads);
        let lost = stream::iter(uploads).map(|upload| async move {
            let Staged { location, upload_id, parts, .. } = upload;
            let visible = store.complete_upload(location, upload_id, parts).await?
                || store.head(location, None).await?.is_some();
            Ok((!visible).then(|| upload.clone()))
        });
        lost.buffered(REQUESTS_AT_ONCE).try_filter_map(|lost| async { Ok(lost) }).try_collect().await
    }

    /// Aborts uploads that were never offered to [`Journal::decide`], or were superseded each time.
    pub async fn discard(&self, uploads: &[Staged]) {
        let unlisted = uploads.iter().filter(|upload| !self.lists(upload));
        let abort = async |upload: &Staged| {
            if let Err(error) = self.context.store.abort_upload(&upload.location, &upload.upload_id).await {
                tracing::warn!("a staged upload is left to the bucket's lifecycle rule: {error}");
            }
        };
        stream::iter(unlisted).for_each_concurrent(REQUESTS_AT_ONCE, abort).await;
    }

    fn lists(&self, upload: &Staged) -> bool {
        self.pending()
            .is_some_and(|pending| pending.uploads.iter().any(|its| its.upload_id == upload.upload_id))
    }
}
