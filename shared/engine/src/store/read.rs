//! Reading whole objects and whole listings.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream, stream::LocalBoxStream};

use super::{Body, ObjectInfo, Pin, ReadError};
use crate::{Context, Error, Location, Result};

const CHUNK_SIZE: u64 = 512 << 10;
/// Most of the buffer that it arrived in, so it is passed on without a copy.
const LARGE_ARRIVAL: usize = 320 << 10;
const MAX_FAILURES: u32 = 4;

/// One content of an object, to its last byte. Where the connection breaks it resumes, pinned, so
/// it never mixes two contents and never ends short.
pub struct Download<'a> {
    context: &'a Context,
    pub info: ObjectInfo,
    pin: Pin,
    offset: u64,
    unread: Bytes,
    body: LocalBoxStream<'static, Result<Bytes>>,
}

impl<'a> Download<'a> {
    pub async fn open(context: &'a Context, at: &Location, pin: &Pin, from: u64) -> Result<Self, ReadError> {
        let Body { info, chunks } = context.store.get(at, pin, from).await?;
        // Reading by version takes a permission of its own, so only the caller asks for that.
        let pin = Pin { etag: Some(info.etag.clone()), version: pin.version.clone() };
        Ok(Download { context, info, pin, offset: from, unread: Bytes::new(), body: chunks })
    }

    pub fn remaining(&self) -> u64 {
        self.info.size.saturating_sub(self.offset) + self.unread.len() as u64
    }

    /// The next bytes as they arrived, without a copy.
    pub async fn next_arrival(&mut self) -> Result<Option<Bytes>, ReadError> {
        if !self.unread.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)));
        }
        let mut failures = 0;
        while self.remaining() > 0 {
            let error = match self.body.next().await {
                Some(Ok(bytes)) => {
                    self.offset += bytes.len() as u64;
                    if self.remaining() == 0 {
                        // The end of the body is where its checksum is compared.
                        self.body.next().await.transpose()?;
                    }
                    return Ok(Some(bytes));
                }
                Some(Err(error)) => error,
                None => Error::transient(format!("{} ended at byte {}", self.info.location, self.offset)),
            };
            failures += 1;
            if failures == MAX_FAILURES {
                return Err(error.into());
            }
            self.context.host.sleep(self.context.backoff(failures)).await;
            self.body = self.context.store.get(&self.info.location, &self.pin, self.offset).await?.chunks;
        }
        Ok(None)
    }

    /// The next bytes, gathered into up to 512 KiB so that each is worth working on.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, ReadError> {
        let size = self.remaining().min(CHUNK_SIZE) as usize;
        let mut chunk = Vec::new();
        while chunk.len() < size
            && let Some(mut bytes) = self.next_arrival().await?
        {
            self.unread = bytes.split_off(bytes.len().min(size - chunk.len()));
            if chunk.is_empty() && bytes.len() >= LARGE_ARRIVAL {
                return Ok(Some(bytes));
            }
            chunk.reserve_exact(size - chunk.len());
            chunk.extend_from_slice(&bytes);
        }
        Ok((size > 0).then(|| chunk.into()))
    }

    /// All that is left. The caller has looked at the size.
    pub async fn whole(mut self) -> Result<Bytes, ReadError> {
        let mut all = Vec::with_capacity(self.remaining() as usize);
        while let Some(bytes) = self.next_arrival().await? {
            all.extend_from_slice(&bytes);
        }
        Ok(all.into())
    }
}

/// Reads a document of millrace's own, with its ETag.
pub async fn read_small(context: &Context, at: &Location) -> Result<Option<(Bytes, String)>> {
    const MAX_SIZE: u64 = 64 << 20;
    let read = async {
        let download = Download::open(context, at, &Pin::default(), 0).await?;
        if download.info.size > MAX_SIZE {
            return Err(Error::failed(format!("{at} is too large to be millrace's own")).into());
        }
        let etag = download.info.etag.clone();
        Ok((download.whole().await?, etag))
    };
    match read.await {
        Ok(found) => Ok(Some(found)),
        Err(ReadError::Missing) => Ok(None),
        Err(ReadError::Changed) => Err(Error::transient(format!("{at} changed while it was read"))),
        Err(error) => Err(error.at(at)),
    }
}

/// The objects below `prefix`, in key order, a page at a time.
pub fn list_all<'a>(
    context: &'a Context,
    prefix: &Location,
    recursive: bool,
) -> impl Stream<Item = Result<ObjectInfo>> + use<'a> {
    let pages = stream::try_unfold(Some((prefix.clone(), None::<String>)), move |next| async move {
        let Some((prefix, token)) = next else { return Ok::<_, Error>(None) };
        let page = context.store.list(&prefix, recursive, token.as_deref()).await?;
        Ok(Some((stream::iter(page.objects).map(Ok), page.next.map(|token| (prefix, Some(token))))))
    });
    pages.try_flatten()
}
