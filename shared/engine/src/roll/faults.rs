//! The states in which roll stops, because something that its guarantee rests on is gone.

use std::fmt;

use serde::Serialize;

use super::state::{Job, Progress, State};
use crate::{
    Context, Error, Location, Result,
    log::{Mark, Topic},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "fault", rename_all = "snake_case")]
pub enum Fault {
    /// There is no state, but the consumer group shows that there was one.
    StateGone {
        state: Location,
        group: String,
    },
    TopicRecreated,
    OutsideLog {
        partitions: Vec<Gap>,
    },
    /// Committed, but neither staged nor visible.
    UploadsGone {
        objects: Vec<Location>,
    },
}

/// A partition whose next offset is not in `start..=end`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Gap {
    pub partition: i32,
    pub next: i64,
    pub start: i64,
    pub end: i64,
}

impl Fault {
    pub(super) fn stop(&self, job: &Job) -> Error {
        Error::stopped(format!("roll of {} has stopped: {self}", job.topic), &job.repair())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fault::StateGone { state, group } => write!(
                out,
                "there is no state at {state}, but the consumer group {group} shows an earlier run. If its \
                 state is elsewhere, give --state; for a second archive, give --name. Otherwise the state has \
                 been deleted"
            ),
            Fault::TopicRecreated => out
                .write_str("the topic has been deleted and created again, so the saved offsets mean nothing"),
            Fault::OutsideLog { partitions } => {
                let Gap { partition, next, start, end } = partitions[0];
                if next < start {
                    write!(
                        out,
                        "retention has deleted offsets {next} to {} of partition {partition} unread",
                        start - 1
                    )?;
                } else {
                    write!(out, "partition {partition} was read up to offset {next}, but now ends at {end}")?;
                }
                match partitions.len() - 1 {
                    0 => Ok(()),
                    more => write!(out, ", and {more} more partitions are out of range"),
                }
            }
            Fault::UploadsGone { objects } => write!(
                out,
                "{} committed objects, such as {}, are neither staged nor visible: either the uploads were \
                 aborted, or the objects were published and then removed",
                objects.len(),
                objects[0]
            ),
        }
    }
}

pub fn other_destination(job: &Job, theirs: &str) -> Error {
    Error::usage(format!(
        "{} is being rolled with {theirs}. Give --redirect to carry on at the new place from the same \
         offsets, or --name to make a second archive",
        job.topic
    ))
}

pub async fn describe(context: &Context, name: &str) -> Result<Topic> {
    let topic = context.log()?.describe(&[name]).await?.pop().flatten();
    topic
        .ok_or_else(|| Error::failed(format!("the topic {name} does not exist: check --topic, or create it")))
}

/// For a job that seems to have no state. The state may turn out to be there after all.
pub async fn missing_state(
    context: &Context,
    job: &Job,
    topic: &Topic,
    state: &mut State<'_>,
) -> Result<Option<Fault>> {
    let mirrored = context.log()?.group_offsets(&job.group(), &topic.name, &topic.all_partitions()).await?;
    if mirrored.iter().all(Option::is_none) {
        return Ok(None);
    }
    // Another worker's first run may have written both since we looked.
    state.reload().await?;
    Ok(state
        .progress()
        .is_none()
        .then(|| Fault::StateGone { state: state.location().clone(), group: job.group() }))
}

/// Whether the log no longer goes with the progress, which must have been read before `ends`.
pub async fn against_log(
    context: &Context,
    topic: &Topic,
    progress: &Progress,
    partitions: &[i32],
    ends: &[i64],
) -> Result<Option<Fault>> {
    if progress.topic_id != topic.id {
        return Ok(Some(Fault::TopicRecreated));
    }
    let starts = context.log()?.offsets(&topic.name, partitions, Mark::Start).await?;
    let all = partitions.iter().zip(starts).zip(ends).map(|((&partition, start), &end)| Gap {
        partition,
        next: progress.position(partition).next,
        start,
        end,
    });
    let partitions: Vec<_> = all.filter(|gap| gap.next < gap.start || gap.next > gap.end).collect();
    Ok((!partitions.is_empty()).then_some(Fault::OutsideLog { partitions }))
}
