//! What is done once a commit's bundles are visible.

use futures::{StreamExt, TryStreamExt, stream};

use super::{Source, Topic, moves, state::Journal};
use crate::{
    Context, Error, Result,
    commit::Staged,
    fan::{Announcer, Notice},
    store::ObjectInfo,
};

const DELETES_IN_A_REQUEST: usize = 1000;
const DELETES_AT_ONCE: usize = 4;
const LOOKS_AT_ONCE: usize = 16;
/// For fewer files than this, asking after each is cheaper than a listing.
const WORTH_LISTING: usize = 16;

/// fan's claims drop the pointers that this repeats.
pub async fn announce(context: &Context, source: &Source, topic: &Topic, bundles: &[Staged]) -> Result<()> {
    let target = source.target(topic);
    let mut announcer = Announcer::open(context, &target, &source.folder.bucket).await?;
    for Staged { location, size, .. } in bundles {
        announcer
            .add(&Notice { location: location.clone(), etag: None, version: None, size: Some(*size) })
            .await?;
    }
    announcer.flush().await
}

pub async fn settle(context: &Context, source: &Source, journal: &mut Journal<'_>) -> Result<()> {
    journal
        .settle(async |pending| {
            let origins = &pending.work.bundles;
            // A manifest may name its own input, which is then moved rather than deleted.
            moves::carry_out(context, origins.iter().flat_map(|origin| &origin.moves)).await;
            let mut inputs: Vec<_> = origins.iter().flat_map(|origin| &origin.inputs).collect();
            inputs.sort_by_key(|input| &input.location);
            let deletes = stream::iter(inputs.chunks(DELETES_IN_A_REQUEST)).map(Ok);
            deletes
                .try_for_each_concurrent(DELETES_AT_ONCE, |inputs| delete(context, source, inputs))
                .await?;
            match &pending.work.topic {
                Some(topic) => announce(context, source, topic, &pending.uploads).await,
                None => Ok(()),
            }
        })
        .await
}

/// Whether `found` is still the very upload that was pinned.
pub fn still_holds(pinned: &ObjectInfo, found: &ObjectInfo) -> bool {
    (&pinned.etag, pinned.modified) == (&found.etag, found.modified)
        && (pinned.version.is_none() || pinned.version == found.version)
}

/// `If-Match` sees neither a new upload of the same bytes nor, on MinIO, anything. So this looks first.
async fn delete(context: &Context, source: &Source, inputs: &[&ObjectInfo]) -> Result<()> {
    let unchanged = if inputs.len() < WORTH_LISTING || inputs.iter().any(|input| input.version.is_some()) {
        look_at_each(context, inputs).await?
    } else {
        look_in_listing(context, source, inputs).await?
    };
    if unchanged.is_empty() {
        return Ok(());
    }
    match context.store.delete(&unchanged).await?.into_iter().next() {
        None => Ok(()),
        Some((input, error)) => Err(Error::new(
            error.kind,
            format!("{input} is in a bundle, and nothing more is bundled until it is deleted: {error}"),
        )),
    }
}

/// Those of `inputs` that are still as they were pinned.
pub async fn look_at_each(context: &Context, inputs: &[&ObjectInfo]) -> Result<Vec<ObjectInfo>> {
    let look = async |input: &ObjectInfo| {
        Ok(context.store.head(&input.location, None).await?.filter(|found| still_holds(input, found)))
    };
    let looks = stream::iter(inputs).map(|input| look(input)).buffer_unordered(LOOKS_AT_ONCE);
    looks.try_filter_map(async |found| Ok(found)).try_collect().await
}

/// `inputs` are in key order. Each page begins just before the next of them.
async fn look_in_listing(
    context: &Context,
    source: &Source,
    mut inputs: &[&ObjectInfo],
) -> Result<Vec<ObjectInfo>> {
    let folder = &source.folder;
    let recursive = inputs.iter().any(|input| input.location.key[folder.key.len()..].contains('/'));
    let (mut unchanged, mut after) = (Vec::new(), String::new());
    while inputs.len() >= WORTH_LISTING {
        let mut before_next = inputs[0].location.key.clone();
        before_next.pop();
        after = after.max(before_next);
        let page = context.store.list_after(folder, recursive, &after).await?;
        let covered = match (page.next, page.objects.last()) {
            (None, _) => inputs.len(),
            (Some(_), None) => break,
            (Some(_), Some(last)) => {
                after = last.location.key.clone();
                inputs.partition_point(|input| input.location.key <= after)
            }
        };
        let (listed, rest) = inputs.split_at(covered);
        inputs = rest;
        unchanged.extend(page.objects.into_iter().filter(|found| {
            let index = listed.binary_search_by_key(&&found.location, |input| &input.location);
            index.is_ok_and(|index| still_holds(listed[index], found))
        }));
    }
    unchanged.extend(look_at_each(context, inputs).await?);
    Ok(unchanged)
}
