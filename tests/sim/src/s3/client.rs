//! The store as a run sees it: through requests that take time and meet faults.

use std::{collections::BTreeMap, fmt, ops::Bound};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use millrace_engine::{
    Error, Location, Result,
    store::{Body, Condition, MAX_KEY_LENGTH, MIN_PART_SIZE, ObjectInfo, Page, Pin, Put, ReadError, Store},
};

use super::{Flavor, Object, S3, Upload, etag_of};
use crate::{Fault, Op, World, process::Process};

impl fmt::Debug for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes, ETag {}", self.info.size, self.info.etag)
    }
}

impl S3 {
    fn check(&self, at: &Location) -> Result<()> {
        if !self.state.borrow().buckets.contains_key(&at.bucket) {
            return Err(Error::failed(format!("the bucket {} does not exist", at.bucket)));
        }
        if at.key.len() > MAX_KEY_LENGTH {
            return Err(Error::failed(format!("the key of {at} is too long")));
        }
        Ok(())
    }

    fn find(&self, at: &Location, version: Option<&str>) -> Option<Object> {
        let state = self.state.borrow();
        match version {
            Some(version) => {
                state.versions.get(version).filter(|object| object.info.location == *at).cloned()
            }
            None => state.objects.get(at).cloned(),
        }
    }

    fn open(&self, at: &Location, pin: &Pin, from: u64) -> Result<Object, ReadError> {
        self.check(at).map_err(ReadError::NoBucket)?;
        let object = self.find(at, pin.version.as_deref()).ok_or(ReadError::Missing)?;
        if pin.etag.as_ref().is_some_and(|etag| *etag != object.info.etag) {
            return Err(ReadError::Changed);
        }
        if object.archived {
            return Err(ReadError::Archived);
        }
        if from > 0 && from >= object.info.size {
            return Err(Error::failed(format!("{at} has no byte {from}")).into());
        }
        Ok(object)
    }

    /// Looks at `keys` keys, so a page is empty where they are all in sub-folders.
    fn page(&self, prefix: &Location, recursive: bool, after: Option<&str>, keys: usize) -> Page {
        let state = self.state.borrow();
        let from = match after {
            Some(key) => Bound::Excluded(Location::new(&prefix.bucket, key)),
            None => Bound::Included(prefix.clone()),
        };
        let below =
            state.objects.range((from, Bound::Unbounded)).take_while(|(at, _)| at.starts_with(prefix));
        let seen: Vec<_> = below.take(keys).map(|(_, object)| &object.info).collect();
        let next = seen.get(keys - 1).map(|last| last.location.key.clone());
        let listed =
            seen.into_iter().filter(|it| recursive || !it.location.key[prefix.key.len()..].contains('/'));
        Page { objects: listed.map(|info| ObjectInfo { version: None, ..info.clone() }).collect(), next }
    }

    fn complete(&self, at: &Location, id: &str, etags: &[String], remembers: bool) -> Result<bool> {
        let mut state = self.state.borrow_mut();
        let Some(upload) = state.uploads.get(id).filter(|upload| upload.location == *at) else {
            // For a while that it does not state, S3 answers a second request like the first.
            if !remembers {
                state.completed.remove(id);
            }
            return Ok(self.flavor.get() == Flavor::Aws && state.completed.contains(id));
        };
        let mut body = Vec::new();
        for (number, etag) in (1..).zip(etags) {
            let is_last = number as usize == etags.len();
            match upload.parts.get(&number) {
                Some(part) if etag_of(part) == *etag && (is_last || part.len() >= MIN_PART_SIZE) => {
                    body.extend_from_slice(part);
                }
                _ => return Err(Error::failed(format!("part {number} of {at} is wrong or too small"))),
            }
        }
        if etags.is_empty() {
            return Err(Error::failed(format!("the upload of {at} has no part")));
        }
        let began = upload.began;
        state.uploads.remove(id);
        state.completed.insert(id.to_owned());
        drop(state);
        self.store(at, format!("{}-{}", etag_of(&body), etags.len()), body.into(), began, true);
        Ok(true)
    }
}

impl Process {
    async fn on_key<T: fmt::Debug + 'static>(
        &self,
        op: Op,
        at: &Location,
        effect: impl Fn(&World, &Location) -> Result<T> + 'static,
    ) -> Result<T> {
        let place = at.clone();
        self.request(op, &at.key, move |world| world.s3.check(&place).and_then(|()| effect(world, &place)))
            .await
    }

    /// The next piece of a body, and what is left. A broken body has nothing left.
    async fn arrival(&self, key: &str, mut rest: Bytes) -> Option<(Result<Bytes>, Bytes)> {
        if rest.is_empty() {
            return None;
        }
        let dice = &self.world.dice;
        let most = rest.len().min(1 << 20);
        let piece = rest.split_to(if dice.one_in(2) { most } else { dice.size(1..=most) });
        let fault = self.fault_for(Op::Body, key).await;
        if fault == Some(Fault::Conflict) {
            return None;
        }
        Some(match self.send(Op::Body, key, fault, |_| Ok(())).await {
            Ok(()) => (Ok(piece), rest),
            Err(error) => (Err(error), Bytes::new()),
        })
    }
}

#[async_trait(?Send)]
impl Store for Process {
    async fn head(&self, at: &Location, version: Option<&str>) -> Result<Option<ObjectInfo>> {
        // A HEAD's 404 has no body, so a missing bucket looks like a missing key.
        let (place, version) = (at.clone(), version.map(str::to_owned));
        let found =
            self.request(Op::Head, &at.key, move |world| Ok(world.s3.find(&place, version.as_deref())));
        Ok(found.await?.map(|object| object.info))
    }

    async fn get(&self, at: &Location, pin: &Pin, from: u64) -> Result<Body, ReadError> {
        let (place, pin) = (at.clone(), pin.clone());
        let object =
            self.request(Op::Get, &at.key, move |world| Ok(world.s3.open(&place, &pin, from))).await??;
        let (process, key) = (self.clone(), at.key.clone());
        let chunks = stream::unfold(object.body.slice(from as usize..), move |rest| {
            let (process, key) = (process.clone(), key.clone());
            async move { process.arrival(&key, rest).await }
        });
        Ok(Body { info: object.info, chunks: chunks.fuse().boxed_local() })
    }

    async fn list(&self, prefix: &Location, recursive: bool, page: Option<&str>) -> Result<Page> {
        let (after, keys) = (page.map(str::to_owned), self.world.dice.pick(&[2, 7, 1000]));
        self.on_key(Op::List, prefix, move |world, at| {
            Ok(world.s3.page(at, recursive, after.as_deref(), keys))
        })
        .await
    }

    async fn list_after(&self, prefix: &Location, recursive: bool, key: &str) -> Result<Page> {
        self.list(prefix, recursive, Some(key).filter(|key| *key >= prefix.key.as_str())).await
    }

    async fn copy(&self, from: &ObjectInfo, to: &Location) -> Result<(), ReadError> {
        let (from, target) = (from.clone(), to.clone());
        let copy = move |world: &World| {
            let s3 = &world.s3;
            let pin = Pin { etag: Some(from.etag.clone()), version: None };
            let Object { body, .. } = s3.open(&from.location, &pin, 0)?;
            s3.check(&target).map_err(ReadError::NoBucket)?;
            if s3.flavor.get() == Flavor::Aws && s3.info(&target).is_some() {
                return Err(ReadError::Changed);
            }
            s3.store(&target, etag_of(&body), body, world.now(), true);
            Ok(())
        };
        self.request(Op::Copy, &to.key, move |world| Ok(copy(world))).await?
    }

    async fn put(&self, at: &Location, body: Bytes, condition: Condition<'_>) -> Result<Put> {
        let expected = match condition {
            Condition::Always => None,
            Condition::Absent => Some(None),
            Condition::Matches(etag) => Some(Some(etag.to_owned())),
        };
        let fault = self.fault_for(Op::Put, &at.key).await;
        if fault == Some(Fault::Conflict) && expected.is_some() {
            return self.send(Op::Put, &at.key, None, |_| Ok(Put::Refused)).await;
        }
        let place = at.clone();
        let write = move |world: &World| {
            let s3 = &world.s3;
            s3.check(&place)?;
            let current = s3.info(&place).map(|info| info.etag);
            let overlooked = current.is_none() && s3.flavor.get() == Flavor::Minio;
            if expected.as_ref().is_some_and(|expected| *expected != current) && !overlooked {
                return Ok(Put::Refused);
            }
            Ok(Put::Written { etag: s3.store(&place, etag_of(&body), body.clone(), world.now(), true).etag })
        };
        self.send(Op::Put, &at.key, fault, write).await
    }

    async fn create_upload(&self, at: &Location) -> Result<String> {
        self.on_key(Op::CreateUpload, at, |world, at| {
            let id = world.s3.new_id("upload");
            let upload = Upload { location: at.clone(), began: world.now(), parts: BTreeMap::new() };
            world.s3.state.borrow_mut().uploads.insert(id.clone(), upload);
            Ok(id)
        })
        .await
    }

    async fn upload_part(&self, at: &Location, upload: &str, number: u32, body: Bytes) -> Result<String> {
        let id = upload.to_owned();
        self.on_key(Op::UploadPart, at, move |world, at| {
            let mut state = world.s3.state.borrow_mut();
            let upload = state.uploads.get_mut(&id).filter(|upload| upload.location == *at);
            let upload = upload.ok_or_else(|| Error::failed(format!("the upload of {at} does not exist")))?;
            upload.parts.insert(number, body.clone());
            Ok(etag_of(&body))
        })
        .await
    }

    async fn complete_upload(&self, at: &Location, upload: &str, parts: &[String]) -> Result<bool> {
        let (id, parts) = (upload.to_owned(), parts.to_vec());
        self.on_key(Op::CompleteUpload, at, move |world, at| {
            world.s3.complete(at, &id, &parts, world.dice.one_in(2))
        })
        .await
    }

    async fn abort_upload(&self, at: &Location, upload: &str) -> Result<()> {
        let id = upload.to_owned();
        self.on_key(Op::AbortUpload, at, move |world, _| {
            world.s3.abort_upload(&id);
            Ok(())
        })
        .await
    }

    async fn delete(&self, objects: &[ObjectInfo]) -> Result<Vec<(Location, Error)>> {
        let Some(first) = objects.first().map(|object| &object.location) else { return Ok(Vec::new()) };
        assert!(objects.len() <= 1000 && objects.iter().all(|object| object.location.bucket == first.bucket));
        let fault = self.fault_for(Op::Delete, &first.key).await;
        // A batch can succeed as a whole and fail for some of its keys.
        let conflict = fault == Some(Fault::Conflict);
        let (objects, bucket) = (objects.to_vec(), first.clone());
        let erase = move |world: &World| {
            let s3 = &world.s3;
            s3.check(&bucket)?;
            let mut failed = Vec::new();
            for ObjectInfo { location, etag, .. } in &objects {
                if conflict && world.dice.one_in(2) {
                    failed.push((location.clone(), Error::transient(format!("could not delete {location}"))));
                } else if s3.flavor.get() == Flavor::Minio
                    || s3.info(location).is_some_and(|it| it.etag == *etag)
                {
                    s3.erase(location, true);
                }
            }
            Ok(failed)
        };
        self.send(Op::Delete, &first.key, fault.filter(|_| !conflict), erase).await
    }
}
