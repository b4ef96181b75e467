//! What is done for a pointer ahead of its turn: looking it up, claiming it, and fetching a small object.

use std::cell::Cell;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    claim::{self, Claim, Claims, Outcome},
    cursor::Inside,
    letter::{Letter, Part, Selection},
    pipeline::Pipeline,
    pointer::Pointer,
    run::Run,
};
use crate::{
    Result,
    store::{Download, ReadError},
};

const MAX_FETCHED_OBJECT: u64 = 2 << 20;
/// For all lanes together.
const MAX_FETCHED_BYTES: u64 = 8 << 20;
const CLAIMS_AT_ONCE: usize = 8;

pub enum Prepared<'a> {
    Nothing,
    /// To be prepared only in its turn.
    Postponed(Box<Pointer>),
    Duplicate,
    Letters(Vec<Letter>),
    /// The same pointer with the object's ETag, to be appended to the lane.
    Resolved(Box<Pointer>),
    Owned(Box<Owned<'a>>),
}

pub struct Owned<'a> {
    pub pointer: Pointer,
    pub selection: Selection,
    pub inherited: Option<Inside>,
    pub fetched: Option<(Bytes, Share<'a>)>,
}

#[derive(Default)]
pub struct Budget(Cell<u64>);

/// Goes back to its budget when dropped.
pub struct Share<'a>(&'a Budget, u64);

impl Budget {
    fn take(&self, size: u64) -> Option<Share<'_>> {
        (size <= MAX_FETCHED_OBJECT && self.0.get() + size <= MAX_FETCHED_BYTES).then(|| {
            self.0.update(|used| used + size);
            Share(self, size)
        })
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.0.0.update(|used| used - self.1);
    }
}

pub async fn prepare<'a>(pipeline: &Pipeline<'a>, offset: i64, mut pointer: Pointer) -> Result<Prepared<'a>> {
    let run = pipeline.lane.run;
    let unclaimed =
        |pointer: &Pointer, reason: String| Ok(Prepared::Letters(vec![Letter::new(pointer, None, reason)]));
    if pointer.path.ends_with('/') {
        return Ok(Prepared::Nothing);
    }
    if pointer.etag.is_none() {
        if let Some(reason) = pipeline.lane.unreadable.borrow().get(&offset) {
            return unclaimed(&pointer, reason.clone());
        }
        // A claim needs the ETag, and looking again after a crash could find another.
        let Some(object) = run.context.store.head(&pointer.location(), pointer.version.as_deref()).await?
        else {
            return unclaimed(&pointer, ReadError::Missing.to_string());
        };
        (pointer.etag, pointer.size) = (Some(object.etag), Some(object.size));
        return Ok(Prepared::Resolved(Box::new(pointer)));
    }

    let won = pipeline
        .with_claims(&pointer.bucket, async |claims| take_claims(&claims, pipeline, offset, &pointer).await);
    let (selection, inherited) = match won.await {
        Ok(Ok(won)) => won,
        Ok(Err(Claim::Split { state })) if !claim::split_is_finished(run.context, &state).await? => {
            return unclaimed(
                &pointer,
                "split has begun to cut this object, and not finished: run split again".into(),
            );
        }
        Ok(Err(_)) => {
            run.context.finish_work(pointer.size.unwrap_or(0));
            return Ok(Prepared::Duplicate);
        }
        Err(ReadError::Other(error)) => return Err(error),
        Err(fault) => return unclaimed(&pointer, fault.to_string()),
    };
    let fetched = fetch_ahead(run, &pointer).await;
    Ok(Prepared::Owned(Box::new(Owned { pointer, selection, inherited, fetched })))
}

/// The records that this pointer owns, or else a claim that it lost to.
async fn take_claims(
    claims: &Claims<'_>,
    pipeline: &Pipeline<'_>,
    offset: i64,
    pointer: &Pointer,
) -> Result<Result<(Selection, Option<Inside>), Claim>> {
    let topics = claims.topics;
    let (pointers_id, cursors_id) = (topics.pointers.id.clone(), topics.cursors.id.clone());
    let ours = &Claim::Pointer { pointers_id, cursors_id, lane: pipeline.lane.number, offset };
    let whole = pointer.redrive.is_empty().then_some((None, Part::AfterRecord(0)));
    let wanted = pointer.redrive.iter().map(|it| (Some(it.letter.as_str()), it.part)).chain(whole);
    let taken = stream::iter(wanted).map(|(letter, part)| async move {
        claims.take(claim::name(topics, pointer, letter), ours).await.map(|outcome| (part, outcome))
    });
    let mut taken = taken.buffered(CLAIMS_AT_ONCE);
    let (mut selection, mut inherited, mut lost_to) = (Selection::default(), None, None);
    while let Some((part, outcome)) = taken.try_next().await? {
        match outcome {
            Outcome::Ours(inside) if pointer.redrive.is_empty() => {
                (selection, inherited) = (Selection::from_iter([part]), inside)
            }
            Outcome::Ours(None) => selection.add(part),
            // A redrive may group letters anew, so each part inherits on its own.
            Outcome::Ours(Some(inside)) => {
                Selection::from_iter([part])
                    .beyond(inside.position.records())
                    .for_each(|rest| selection.add(rest));
            }
            Outcome::Theirs(claim) => lost_to = Some(claim),
        }
    }
    Ok(lost_to.filter(|_| selection == Selection::default()).map_or(Ok((selection, inherited)), Err))
}

/// Any failure here is met again, and dealt with, in the object's turn.
async fn fetch_ahead<'a>(run: &'a Run<'a>, pointer: &Pointer) -> Option<(Bytes, Share<'a>)> {
    let expected = run.fetched_ahead.take(pointer.size.unwrap_or(0))?;
    let download = Download::open(run.context, &pointer.location(), &pointer.pin(), 0).await.ok()?;
    drop(expected);
    let share = run.fetched_ahead.take(download.info.size)?;
    Some((download.whole().await.ok()?, share))
}
