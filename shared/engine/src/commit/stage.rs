//! Writing an output where nobody can see it yet.

use std::pin::pin;

use async_lock::SemaphoreGuard;
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Location, Result};

/// S3 bills each part, and this size brings that below what making it costs.
pub const PART_SIZE: usize = 8 << 20;
/// A part that is larger than this takes the memory of a whole one.
pub const SMALL_PART: usize = PART_SIZE / 8;
/// Of all objects together, small parts aside. One fills while the others are on their way.
pub const PARTS_AT_ONCE: usize = 3;
/// Within the 10,000 parts that S3 takes.
const MAX_STAGED_SIZE: u64 = 48 << 30;

/// With its share of the memory, unless it is small.
type Part<'a> = (Bytes, Option<SemaphoreGuard<'a>>);

/// A multipart upload with all its parts, left incomplete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged {
    pub location: Location,
    pub upload_id: String,
    pub parts: Vec<String>,
    pub size: u64,
}

/// Uploads `content` to a key that nothing else uses. It is pulled while earlier parts are sent. If it or
/// the store fails, the upload is aborted.
pub async fn stage(
    context: &Context,
    location: Location,
    content: impl Stream<Item = Result<Bytes>>,
) -> Result<Staged> {
    let store = &*context.store;
    let at = &location;
    let mut size = 0;
    // The upload is created while the first part fills.
    let created = store.create_upload(at).shared();
    let sent = {
        let content = pin!(content.fuse());
        let uploads = parts_of(context, content).enumerate().map(|(index, part)| {
            size += part.as_ref().map_or(0, |(part, _)| part.len() as u64);
            let (created, too_large) = (created.clone(), size > MAX_STAGED_SIZE);
            async move {
                if too_large {
                    return Err(Error::failed(format!("{at} would be over 48 GiB: write smaller objects")));
                }
                let (part, _memory) = part?;
                store.upload_part(at, &created.await?, index as u32 + 1, part).await
            }
        });
        futures::join!(created.clone(), uploads.buffered(PARTS_AT_ONCE).try_collect::<Vec<_>>()).1
    };
    let upload_id = created.await?;
    match sent {
        Ok(parts) => Ok(Staged { location, upload_id, parts, size }),
        Err(error) => {
            // No state lists it yet. If this fails too, the bucket's lifecycle rule takes it.
            let _ = store.abort_upload(at, &upload_id).await;
            Err(error)
        }
    }
}

/// Regroups `content` into parts of one size. An empty object still has one part.
fn parts_of(
    context: &Context,
    content: impl Stream<Item = Result<Bytes>> + Unpin,
) -> impl Stream<Item = Result<Part<'_>>> {
    stream::try_unfold((content, Bytes::new(), true), move |(mut content, mut rest, first)| async move {
        let (mut part, mut memory) = (Vec::new(), None);
        while part.len() < PART_SIZE {
            if rest.is_empty() {
                let Some(more) = content.try_next().await? else { break };
                rest = more;
            }
            let piece = rest.split_to(rest.len().min(PART_SIZE - part.len()));
            // Large parts all get one size, so that the allocator hands the same memory out again.
            if memory.is_none() && part.len() + piece.len() > SMALL_PART {
                memory = Some(context.parts.acquire().await);
                part.reserve_exact(PART_SIZE - part.len());
            }
            part.extend_from_slice(&piece);
        }
        Ok((first || !part.is_empty()).then(|| ((part.into(), memory), (content, rest, false))))
    })
}
