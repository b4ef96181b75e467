//! roll's part of `millrace status`.

use futures::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Options,
    faults::{self, Fault},
    state::{Job, Progress},
};
use crate::{
    Context, Location, Result,
    log::{Mark, Topic},
    store::list_all,
};

const MAX_FOLDERS_LISTED: usize = 100;

/// One archive of a topic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    pub to: Option<String>,
    /// The offsets between the saved position and the end of the log.
    pub backlog: u64,
    /// The partition that has waited longest was rolled then.
    pub last_roll: Option<Timestamp>,
    /// Each window that ended by then has its `_SUCCESS`, unless it is among `incomplete`.
    pub complete_until: Option<Timestamp>,
    /// The newest of the folders that have their `_SUCCESS`, newest first.
    pub complete: Vec<String>,
    /// The oldest of the folders that have records and no `_SUCCESS`.
    pub incomplete: Vec<String>,
    /// Committed, and not known to be visible. The next run publishes them.
    pub unpublished_objects: usize,
    /// Why the job is stopped, and the command that goes on from there.
    pub stopped: Option<String>,
    /// What follows `millrace repair`.
    pub repair: String,
}

/// Every archive of the topic that has its state in this folder. It changes nothing.
pub async fn status(context: &Context, folder: &Location, topic: &str) -> Result<Vec<Status>> {
    let states: Vec<_> = list_all(context, &Job::folder(folder, topic), false).try_collect().await?;
    let names = states.iter().filter_map(|state| state.location.name().strip_suffix(".json"));
    let mut archives = Vec::new();
    for name in names {
        let job = Job::new(folder.clone(), topic, Some(name));
        let state = job.open(context).await?;
        let Some(progress) = state.progress() else { continue };
        let (backlog, fault) =
            against_log(context, &faults::describe(context, topic).await?, progress).await?;
        archives.push(Status {
            backlog,
            unpublished_objects: state.pending().map_or(0, |pending| pending.uploads.len()),
            stopped: fault.map(|fault| fault.stop(&job).message),
            ..summarize(&job, progress)
        });
    }
    Ok(archives)
}

/// Whether the consumer group of the archive with this name shows a run.
pub async fn has_run(context: &Context, topic: &Topic, name: &str) -> bool {
    let offsets = async {
        context.log()?.group_offsets(&Job::group_of(name), &topic.name, &topic.all_partitions()).await
    };
    offsets.await.is_ok_and(|offsets| offsets.iter().any(Option::is_some))
}

/// Why a run with these options would be refused, if it would. It changes nothing.
pub async fn obstacle(context: &Context, job: &Job, options: &Options) -> Result<Option<String>> {
    let (topic, mut state) = (faults::describe(context, &job.topic).await?, job.open(context).await?);
    let Some(progress) = state.progress() else {
        return Ok(faults::missing_state(context, job, &topic, &mut state)
            .await?
            .map(|fault| fault.stop(job).message));
    };
    let ours = options.check()?.layout.destination();
    let theirs = progress.layout.as_ref().map(|layout| layout.destination());
    if let Some(theirs) = theirs.filter(|theirs| *theirs != ours && !options.redirect) {
        return Ok(Some(faults::other_destination(job, &theirs).message));
    }
    Ok(against_log(context, &topic, progress).await?.1.map(|fault| fault.stop(job).message))
}

async fn against_log(context: &Context, topic: &Topic, progress: &Progress) -> Result<(u64, Option<Fault>)> {
    let partitions = topic.all_partitions();
    let ends = context.log()?.offsets(&topic.name, &partitions, Mark::End).await?;
    let waiting =
        partitions.iter().zip(&ends).map(|(&at, end)| (end - progress.position(at).next).max(0) as u64);
    Ok((waiting.sum(), faults::against_log(context, topic, progress, &partitions, &ends).await?))
}

fn summarize(job: &Job, progress: &Progress) -> Status {
    let time = |time: i64| Timestamp::from_millisecond(time).ok();
    let template =
        progress.layout.as_ref().and_then(|layout| layout.check().ok()).map(|recipe| recipe.template);
    // Until a window ends after the first run, `marked_until` is the time of that run.
    let last = template.and_then(|template| template.window(progress.marked_until - 1));
    let complete = progress.marked.iter().rev().filter(|(_, folder)| !progress.unmarked.contains_key(folder));
    let mut incomplete: Vec<_> = progress.unmarked.iter().collect();
    incomplete.sort_by_key(|(_, end)| **end);
    Status {
        name: job.name.clone(),
        repair: job.repair(),
        to: progress.layout.as_ref().map(|layout| layout.to.clone()),
        last_roll: progress.partitions.iter().map(|position| position.rolled).min().flatten().and_then(time),
        complete_until: last.filter(|last| last.end == progress.marked_until).and_then(|last| time(last.end)),
        complete: complete.map(|(_, folder)| folder.clone()).collect(),
        incomplete: incomplete
            .into_iter()
            .take(MAX_FOLDERS_LISTED)
            .map(|(folder, _)| folder.clone())
            .collect(),
        ..Status::default()
    }
}
