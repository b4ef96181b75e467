//! Getting a stopped roll going again, in the way that the operator has chosen.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Options, Start, Topics,
    archive::start_offsets,
    buffer::Limit,
    faults::{self, Fault},
    fill::{End, Reader},
    sort::Load,
    state::{Job, Position, Progress, State},
    table::Table,
    upload::{Uploads, settle, stage_load},
};
use crate::{
    Context, Error, Location, Result, SetAside,
    commit::{Decision, Pending},
    log::{Mark, Topic, mirror_position},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The uploads were aborted: make their objects again from Kafka.
    Redo,
    /// The objects were published and have been consumed: go on without them.
    Accept,
    /// Go on from here, in each partition whose position is lost.
    From(Start),
    /// Go on from the consumer group's copy of the position, which can be one commit behind.
    FromGroup,
}

/// What stops the job, if anything. Like any run, it publishes what has been decided.
pub async fn diagnose(context: &Context, job: &Job) -> Result<Option<Fault>> {
    find_fault(context, job, &mut job.open(context).await?).await
}

/// Applies the remedy, if it is one for the job's fault, and returns that fault.
pub async fn repair(context: &Context, job: &Job, remedy: Remedy) -> Result<Fault> {
    let mut state = job.open(context).await?;
    let Some(fault) = find_fault(context, job, &mut state).await? else {
        return Err(Error::usage(format!(
            "the roll of {} is not stopped: there is nothing to repair",
            job.topic
        )));
    };
    let decision = match (&fault, remedy) {
        (Fault::UploadsGone { objects }, Remedy::Redo | Remedy::Accept) => {
            replace_uploads(context, job, &mut state, objects, remedy == Remedy::Redo).await?
        }
        (Fault::UploadsGone { .. }, _) => {
            return Err(Error::usage(format!("{fault}. Redo or accept the commit")));
        }
        (_, Remedy::From(_)) | (Fault::StateGone { .. }, Remedy::FromGroup) => {
            restart(context, job, &mut state, &fault, remedy).await?
        }
        _ => return Err(Error::usage(format!("{fault}. Go on from earliest, latest or a time"))),
    };
    if decision == Decision::Superseded {
        return Err(Error::transient("the state changed during the repair: look at it again"));
    }
    let layout = state.progress().and_then(|progress| progress.layout.clone());
    let table = match layout.as_ref().and_then(|layout| Some((layout, layout.table.as_ref()?))) {
        Some((layout, name)) => Some(Table::open(context, name, &layout.check()?.template).await?),
        None => None,
    };
    settle(context, &mut state, table.as_ref()).await?;
    Ok(fault)
}

async fn find_fault(context: &Context, job: &Job, state: &mut State<'_>) -> Result<Option<Fault>> {
    let objects: Vec<_> = state.lost_uploads().await?.into_iter().map(|lost| lost.location).collect();
    if !objects.is_empty() {
        return Ok(Some(Fault::UploadsGone { objects }));
    }
    let topic = faults::describe(context, &job.topic).await?;
    let Some(progress) = state.progress() else {
        return faults::missing_state(context, job, &topic, state).await;
    };
    let partitions = topic.all_partitions();
    let ends = context.log()?.offsets(&topic.name, &partitions, Mark::End).await?;
    faults::against_log(context, &topic, progress, &partitions, &ends).await
}

async fn restart(
    context: &Context,
    job: &Job,
    state: &mut State<'_>,
    fault: &Fault,
    remedy: Remedy,
) -> Result<Decision> {
    let topic = faults::describe(context, &job.topic).await?;
    let offsets = match remedy {
        Remedy::From(start) => start_offsets(context, &topic, start).await?,
        _ => mirrored_offsets(context, job, &topic).await?,
    };
    let fresh = Progress::new(context, &topic.id, None, &offsets);
    let progress = match (state.progress().cloned(), fault) {
        (Some(mut old), Fault::OutsideLog { partitions }) => {
            old.widen(topic.partitions);
            for gap in partitions {
                old.partitions[gap.partition as usize] = Position::at(fresh.position(gap.partition).next);
            }
            Progress { generation: fresh.generation, ..old }
        }
        (Some(old), _) => Progress {
            topic_id: fresh.topic_id,
            generation: fresh.generation,
            partitions: fresh.partitions,
            ..old
        },
        (None, _) => {
            // A new state counts its commits from one, so only a later second sorts its ids after the old one's.
            context.host.sleep(Duration::from_secs(1)).await;
            fresh
        }
    };
    let offsets: Vec<_> = (0..).zip(progress.partitions.iter().map(|position| position.next)).collect();
    let decision = state.overrule(progress, state.pending().cloned()).await?;
    if decision == Decision::Won {
        mirror_position(context, &job.group(), &job.topic, &offsets).await;
    }
    Ok(decision)
}

async fn mirrored_offsets(context: &Context, job: &Job, topic: &Topic) -> Result<Vec<i64>> {
    let offsets = context.log()?.group_offsets(&job.group(), &topic.name, &topic.all_partitions()).await?;
    let known = offsets.into_iter().zip(0..).map(|(offset, partition): (_, i32)| {
        offset.ok_or_else(|| {
            Error::usage(format!(
                "{} has no offset for partition {partition}: go on from a time",
                job.group()
            ))
        })
    });
    known.collect()
}

async fn replace_uploads(
    context: &Context,
    job: &Job,
    state: &mut State<'_>,
    lost: &[Location],
    redo: bool,
) -> Result<Decision> {
    let (Some(mut progress), Some(Pending { uploads, mut work })) =
        (state.progress().cloned(), state.pending().cloned())
    else {
        return Ok(Decision::Superseded);
    };
    let lost: BTreeSet<_> = lost.iter().collect();
    let all = uploads.into_iter().zip(std::mem::take(&mut work.contents));
    let (gone, kept): (Vec<_>, Vec<_>) = all.partition(|(upload, _)| lost.contains(&upload.location));
    let mut made = Uploads::default();
    if redo {
        let wanted = gone.into_iter().map(|(_, content)| (content.route, content.records)).collect();
        made = make_again(context, job, state, wanted).await?;
        progress.stamp = made.stamp;
    }
    let (uploads, contents) = kept.into_iter().chain(made.staged.iter().cloned().zip(made.contents)).unzip();
    work.contents = contents;
    let decision = state.overrule(progress, Some(Pending { uploads, work })).await?;
    match decision {
        Decision::Won => context.tally(|report| report.add(made.report)),
        Decision::Superseded => state.discard(&made.staged).await,
    }
    Ok(decision)
}

/// Reads the pending commit's offsets again, and stages the routes in `wanted`, which gives their counts.
async fn make_again(
    context: &Context,
    job: &Job,
    state: &State<'_>,
    wanted: BTreeMap<String, u64>,
) -> Result<Uploads> {
    let (Some(Progress { topic_id, layout: Some(layout), .. }), Some(pending)) =
        (state.progress(), state.pending())
    else {
        return Err(Error::failed(format!("{} does not say how its objects were made", state.location())));
    };
    let check_topic = async || match faults::describe(context, &job.topic).await?.id == *topic_id {
        true => Ok(()),
        false => {
            Err(Error::usage("the topic has been created anew, so the records are gone: accept the commit"))
        }
    };
    check_topic().await?;
    let (log, recipe) = (context.log()?, layout.check()?);
    let partitions: Vec<_> = pending.work.ranges.iter().map(|(partition, _)| *partition).collect();
    let starts = log.offsets(&job.topic, &partitions, Mark::Start).await?;
    let ranges = pending
        .work
        .ranges
        .iter()
        .zip(starts)
        .map(|((at, range), start)| (*at, range.start.max(start)..range.end));
    let ranges: Vec<_> = ranges.filter(|(_, range)| !range.is_empty()).collect();
    let may_be_thinned = ranges != pending.work.ranges || log.config(&job.topic).await?.compacted;

    let topics = Topics::List(vec![job.topic.clone()]);
    let options =
        Options { max_size: u64::MAX, max_open_files: usize::MAX, ..Options::new(topics, layout.clone()) };
    let expected: u64 = wanted.values().sum();
    let mut load = Load::new(context, &options, &recipe, &job.topic).only(wanted.into_keys().collect());
    let mut reader = Reader::new(context, &job.topic, ranges)?;
    loop {
        match reader.fill(&mut load, options.uploads).await {
            End::Exhausted => break,
            End::Age | End::Buffer(Limit::Pieces | Limit::ObjectSize) => {}
            End::Failed(error) => return Err(error),
            End::Buffer(Limit::Disk(why)) => {
                return Err(Error::failed(format!("the redo needs more room in TMPDIR: {why}")));
            }
            End::Deadline | End::Paths => {
                return Err(Error::failed("the redo ran out of time, and changed nothing"));
            }
        }
    }
    check_topic().await?;
    let mut made = stage_load(context, state, load, options.uploads).await?;
    let found: u64 = made.contents.iter().map(|content| content.records).sum();
    if found > expected || found < expected && !may_be_thinned {
        state.discard(&made.staged).await;
        return Err(Error::failed(format!(
            "the lost objects held {expected} records, but the same offsets now give {found}: redo them on the \
             machine, and with the version of millrace, that made them"
        )));
    }
    if found < expected {
        let reason =
            format!("Kafka no longer has {} of the lost objects' {expected} records", expected - found);
        made.report.note_set_aside(SetAside { source: job.topic.clone(), record: None, reason });
    }
    Ok(made)
}
