//! Writing an output where nobody can see it yet.

use std::pin::pin;

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Location, Result, store::MIN_PART_SIZE};

/// S3 takes 10,000 parts.
pub const MAX_STAGED_SIZE: u64 = 10_000 * MIN_PART_SIZE as u64;

/// One part fills while this many, less one, are on their way.
const PARTS_AT_ONCE: usize = 3;

/// A multipart upload with all its parts, left incomplete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged {
    pub location: Location,
    pub upload_id: String,
    pub parts: Vec<String>,
    pub size: u64,
}

/// Uploads `content` to a key that nothing else uses. It is pulled while earlier parts are sent, and
/// holds up to 15 MiB. If it or the store fails, the upload is aborted.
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
        let uploads = parts_of(content).enumerate().map(|(index, part)| {
            size += part.as_ref().map_or(0, |part| part.len() as u64);
            let (created, too_large) = (created.clone(), size > MAX_STAGED_SIZE);
            async move {
                if too_large {
                    return Err(Error::failed(format!("{at} would be over 48 GiB: write smaller objects")));
                }
                let part = part?;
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
fn parts_of(content: impl Stream<Item = Result<Bytes>> + Unpin) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold((content, Bytes::new(), true), |(mut content, mut rest, first)| async move {
        let mut part = Vec::new();
        while part.len() < MIN_PART_SIZE {
            if rest.is_empty() {
                let Some(more) = content.try_next().await? else { break };
                rest = more;
            }
            if part.is_empty() && rest.len() >= MIN_PART_SIZE {
                return Ok(Some((rest.split_to(MIN_PART_SIZE), (content, rest, false))));
            }
            let piece = rest.split_to(rest.len().min(MIN_PART_SIZE - part.len()));
            // Large parts all get one size, so that the allocator hands the same memory out again.
            if part.len() + piece.len() > MIN_PART_SIZE / 8 {
                part.reserve_exact(MIN_PART_SIZE - part.len());
            }
            part.extend_from_slice(&piece);
        }
        let part = Bytes::from(part);
        Ok((first || !part.is_empty()).then_some((part, (content, rest, false))))
    })
}
