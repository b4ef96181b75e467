//! fan: delivers the records of announced objects to a topic, exactly once.
//!
//! Pointers wait in lanes. A [`lane`] waits its turn, and its [`session`] fences earlier runs, then
//! commits what the [`pipeline`] reads together with the [`cursor`] that says how far it got. A
//! [`claim`] makes one pointer the owner of each object.

mod announce;
mod claim;
mod cursor;
mod dealer;
mod dry_run;
mod fault;
mod follow;
mod lane;
mod ledger;
mod letter;
mod object;
mod options;
mod pieces;
mod pipeline;
mod pointer;
mod prepare;
mod redrive;
mod repair;
mod run;
mod session;
mod status;
mod topics;

pub use announce::{Announcer, Notice};
pub use fault::Fault;
pub use options::{Options, Target};
pub(crate) use pieces::Unreadable;
pub use pointer::Handling;
pub use redrive::redrive;
pub use repair::{Remedy, diagnose, fits, repair};
pub use status::{LaneStatus, Status, status};

use crate::{Context, Error, Result, log::Mark};
use run::Run;

/// Announces the source if there is one, and delivers all that is announced.
pub async fn run(context: &Context, options: &Options) -> Result<()> {
    let Some(source) = &options.source else {
        if options.target.replay.is_some() {
            return Err(Error::usage("--replay needs a source: the objects to deliver again"));
        }
        return deliver(context, options).await;
    };
    // Before any topic is made, so that a mistyped bucket leaves nothing behind.
    let objects = announce::listing(context, options, source).await?;
    if options.dry_run {
        return dry_run::preview(context, options, objects).await;
    }
    let mut announcer = Announcer::open(context, &options.target, &source.bucket).await?;
    if options.follow {
        return follow::follow_source(context, options, source, announcer).await;
    }
    announcer.add_all(objects).await?;
    Run::from(options, announcer).drain().await
}

/// Announces those of `objects` that the options admit, and delivers all that is announced.
pub async fn deliver_notified(context: &Context, options: &Options, objects: &[Notice]) -> Result<()> {
    let mut admitted =
        objects.iter().filter(|object| object.is_in(options.source.as_ref(), &options.filter)).peekable();
    let Some(first) = admitted.peek() else { return Ok(()) };
    let mut announcer = Announcer::open(context, &options.target, &first.location.bucket).await?;
    for object in admitted {
        announcer.add(object).await?;
    }
    announcer.flush().await?;
    Run::from(options, announcer).drain().await
}

/// Delivers each of these lanes at least up to the offset beside it, that one not included.
pub async fn deliver_lanes(context: &Context, options: &Options, goals: &[(i32, i64)]) -> Result<()> {
    let run = Run::open(context, options).await?;
    let pointers = &run.topics.pointers;
    if let Some((lane, _)) = goals.iter().find(|(lane, _)| !(0..pointers.partitions).contains(lane)) {
        return Err(Error::failed(format!(
            "the event names lane {lane}, which {} does not have",
            pointers.name
        )));
    }
    let (log, lanes) = (context.log()?, goals.iter().map(|&(lane, _)| lane).collect::<Vec<_>>());
    let stable = log.offsets(&pointers.name, &lanes, Mark::Stable).await?;
    let ends = log.offsets(&pointers.name, &lanes, Mark::End).await?;
    // Taking all that is readable saves invocations.
    let goals = goals
        .iter()
        .zip(stable)
        .zip(ends)
        .map(|((&(lane, goal), stable), end)| (lane, goal.max(stable).min(end)));
    run.reach(goals.collect()).await
}

async fn deliver(context: &Context, options: &Options) -> Result<()> {
    if options.follow {
        follow::follow(context, options).await
    } else {
        Run::open(context, options).await?.drain().await
    }
}
