//! Staging a load's objects, and the follow-ups to publishing them.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::FuturesUnordered};
use millrace_template::Id;

use super::{
    sort::Load,
    state::{Content, State},
    table::Table,
};
use crate::{
    Context, Location, Report, Result,
    commit::{PART_SIZE, PARTS_AT_ONCE, SMALL_PART, Staged, stage},
    store::Condition,
};

/// The most that staging one object asks for, and that all which are begun may.
const OBJECT_MEMORY: u64 = (PARTS_AT_ONCE * PART_SIZE) as u64;
const STAGING_MEMORY: u64 = OBJECT_MEMORY + PART_SIZE as u64;
const MARKERS_AT_ONCE: usize = 16;

/// A load's objects, staged.
#[derive(Default)]
pub struct Uploads {
    pub staged: Vec<Staged>,
    pub contents: Vec<Content>,
    /// The time folders that they lie in, each with its window's end.
    pub folders: BTreeMap<String, i64>,
    pub stamp: u64,
    /// To be reported once they are committed.
    pub report: Report,
    pub tombstones: u64,
}

/// Stages up to `at_once` objects at a time. If one fails, the others are aborted.
pub async fn stage_load(
    context: &Context,
    state: &State<'_>,
    mut load: Load<'_>,
    at_once: usize,
) -> Result<Uploads> {
    let last_stamp = state.progress().map_or(0, |progress| progress.stamp);
    let stamp = load.recipe.template.calendar().stamp(context.now()).max(last_stamp);
    let id = Id { stamp, commit: state.counter() + 1, writer: context.host.random(), object: 0 };
    let mut uploads = Uploads { stamp, tombstones: load.tombstones, ..Uploads::default() };
    uploads.report.set_aside = std::mem::take(&mut load.set_aside);

    let mut waiting = load.buffer.close().await.into_iter().zip(0..).peekable();
    let (mut running, mut memory, mut failure) = (FuturesUnordered::new(), 0, None);
    loop {
        let has_room = |size: u64| running.len() < at_once && memory + memory_for(size) <= STAGING_MEMORY;
        if let Some(((index, output, size), object)) =
            waiting.next_if(|((.., size), _)| failure.is_none() && has_room(*size))
        {
            let location = load.location(index, output.first_time, Id { object, ..id });
            let content = Content { route: load.route_digest(index), records: output.records };
            if load.holds_dead_letters(index) {
                uploads.report.dead_letters += output.records;
            } else {
                uploads.report.objects += 1;
                uploads.report.records += output.records;
                uploads.report.bytes += output.text_length;
            }
            uploads.folders.extend(load.time_folder(index));
            let (bytes, weight) = (load.buffer.content(output), memory_for(size));
            memory += weight;
            running.push(async move { (stage(context, location, bytes).await, content, weight) });
            continue;
        }
        let Some((staged, content, weight)) = running.next().await else { break };
        memory -= weight;
        match staged {
            Ok(staged) => {
                uploads.staged.push(staged);
                uploads.contents.push(content);
            }
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    if let Some(error) = failure {
        state.discard(&uploads.staged).await;
        return Err(error);
    }
    Ok(uploads)
}

/// Beyond a small object, staging takes memory a whole part at a time.
fn memory_for(object_size: u64) -> u64 {
    let in_parts = object_size.next_multiple_of(PART_SIZE as u64).min(OBJECT_MEMORY);
    if object_size <= SMALL_PART as u64 { object_size } else { in_parts }
}

/// Publishes whatever is decided, registers its partitions, and only then writes its markers.
pub async fn settle(context: &Context, state: &mut State<'_>, table: Option<&Table<'_>>) -> Result<()> {
    let mark = async |folder: &Location| {
        context.store.put(&folder.join("_SUCCESS"), Bytes::new(), Condition::Always).await.map(drop)
    };
    state
        .settle(async |pending| {
            if let Some(table) = table {
                table.register(&pending.uploads).await?;
            }
            stream::iter(&pending.work.markers).map(Ok).try_for_each_concurrent(MARKERS_AT_ONCE, &mark).await
        })
        .await
}
