//! The checks of the store. What they write has a name that every job and reader passes over.

use bytes::Bytes;

use super::Exam;
use crate::{
    Context, Error, Filter, Location, Result,
    store::{Condition, ObjectInfo, Pin, Put, ReadError, read_small},
};

/// Always the same, so that at most one is left where deleting is not allowed.
const PROBE: &str = "_doctor";
const NO_CONTENT_HAS_THIS_ETAG: &str = "00000000000000000000000000000000";

impl Exam<'_> {
    pub(super) async fn source(&mut self, source: &Location) {
        let store = &self.context.store;
        let Some(page) = self.check(format!("list {source}"), store.list(source, true, None).await) else {
            return;
        };
        let is_data = |object: &&ObjectInfo| Filter::default().admits(&source.key, &object.location.key);
        let read = match page.objects.iter().find(is_data) {
            Some(object) => match store.get(&object.location, &object.pin(), 0).await {
                Err(ReadError::Other(error) | ReadError::NoBucket(error)) => Err(error),
                _ => Ok(()),
            },
            // A key that is not there is refused just as well.
            None => read_small(self.context, &source.join(PROBE)).await.map(drop),
        };
        self.check(format!("read {source}"), read);
    }

    /// Asks for a key that is not there.
    pub(super) async fn deleting(&mut self, folder: &Location) {
        let refused = delete(self.context, folder.join(PROBE), NO_CONTENT_HAS_THIS_ETAG.into()).await;
        self.check(format!("delete in {folder}"), refused);
    }

    pub(super) async fn state_folder(&mut self, state: &Location, job: &str, stages: bool) {
        let (context, folder) = (self.context, state.join(&format!("{job}/")));
        // No topic has a name with a `+`, so neither has a folder of roll or fan.
        let at = folder.join(&format!("{PROBE}+"));
        let usable = async {
            // Without s3:ListBucket, S3 answers "denied" for a key that is missing.
            read_small(context, &folder.join(&format!("{PROBE}+absent"))).await?;
            context.store.put(&at, context.token().into(), Condition::Absent).await
        };
        if self.check(format!("read and write {folder}"), usable.await).is_none() {
            return;
        }
        self.check(
            "conditional writes",
            twice(context, async || conditional_writes(context, &at).await).await,
        );
        if stages {
            self.check(
                "a staged upload shows only once complete",
                twice(context, async || publishing(context, &at).await).await,
            );
        }
        if let Ok(Some(left)) = context.store.head(&at, None).await {
            let _ = delete(context, at, left.etag).await;
        }
    }

    /// The upload is never completed, so it raises no event.
    pub(super) async fn destination(&mut self, folder: &Location) {
        let (store, at) = (&self.context.store, folder.join(PROBE));
        let staged = async {
            let upload = store.create_upload(&at).await?;
            let part = store.upload_part(&at, &upload, 1, Bytes::new()).await;
            let aborted = store.abort_upload(&at, &upload).await;
            part.and(aborted)?;
            store.head(&at, None).await
        };
        self.check(format!("stage and abort an upload in {folder}"), staged.await);
    }
}

/// Another doctor may be at the same key.
async fn twice(context: &Context, attempt: impl AsyncFn() -> Result<()>) -> Result<()> {
    if attempt().await.is_ok() {
        return Ok(());
    }
    context.pause(context.backoff(2 + context.host.random() as u32 % 4)).await;
    attempt().await
}

fn unsafe_store(behaviour: &str) -> Error {
    Error::failed(format!(
        "the store {behaviour}, so records could be lost or repeated: upgrade it, or take away any proxy or cache before it"
    ))
}

async fn conditional_writes(context: &Context, at: &Location) -> Result<()> {
    let put = async |condition| context.store.put(at, context.token().into(), condition).await;
    // A bucket policy may forbid any write that has no condition.
    let _ = put(Condition::Absent).await?;
    if put(Condition::Absent).await? != Put::Refused {
        return Err(unsafe_store("ignores If-None-Match"));
    }
    let (_, old) =
        read_small(context, at).await?.ok_or_else(|| unsafe_store("does not show what was just written"))?;
    let Put::Written { etag: new } = put(Condition::Matches(&old)).await? else {
        return Err(unsafe_store("refuses If-Match with the right ETag"));
    };
    if put(Condition::Matches(&old)).await? != Put::Refused {
        return Err(unsafe_store("ignores If-Match"));
    }
    if read_small(context, at).await?.is_none_or(|(_, etag)| etag != new) {
        return Err(unsafe_store("does not show what was just written"));
    }
    match context.store.get(at, &Pin { etag: Some(old.clone()), version: None }, 0).await {
        Err(ReadError::Changed) => Ok(()),
        Ok(_) => Err(unsafe_store("ignores If-Match on a read")),
        Err(error) => Err(error.at(at)),
    }
}

async fn publishing(context: &Context, at: &Location) -> Result<()> {
    let (store, content) = (&context.store, Bytes::from(context.token()));
    let shows =
        async || Ok::<_, Error>(read_small(context, at).await?.is_some_and(|(bytes, _)| bytes == content));
    let upload = store.create_upload(at).await?;
    let parts = [store.upload_part(at, &upload, 1, content.clone()).await?];
    let early = shows().await?;
    if !store.complete_upload(at, &upload, &parts).await? || !shows().await? {
        return Err(unsafe_store("does not show a completed upload"));
    }
    if early {
        return Err(unsafe_store("shows an upload before it is complete"));
    }
    // Any run may publish what another already has.
    store.complete_upload(at, &upload, &parts).await?;
    if shows().await? {
        Ok(())
    } else {
        Err(unsafe_store("changes an object whose upload is completed twice"))
    }
}

async fn delete(context: &Context, location: Location, etag: String) -> Result<()> {
    let object = ObjectInfo { location, size: 0, etag, version: None, modified: 0 };
    context.store.delete(&[object]).await?.pop().map_or(Ok(()), |(_, error)| Err(error))
}
