//! `millrace tail`: a topic's committed records, on standard output.

use std::{
    io::{ErrorKind::BrokenPipe, Write},
    time::Duration,
};

use futures::TryStreamExt;
use millrace_codec::envelope;
use millrace_config::commands::sources::Tail;
use millrace_engine::{
    Context, Error, ErrorKind, Result,
    log::{Mark, Topic},
    roll::Start,
};

use super::logger;

const POLL: Duration = Duration::from_millis(200);

pub async fn tail(context: &Context, options: &Tail, json: bool) -> Result<()> {
    let (log, topic) = (context.log()?, describe(context, &options.topic).await?);
    let mark = match options.from {
        Start::Earliest => Mark::Start,
        Start::Latest => Mark::Stable,
        Start::Time(time) => Mark::Time(time),
    };
    let mut next = log.offsets(&topic.name, &topic.all_partitions(), mark).await?;
    loop {
        match print_new(context, options, json, &topic, &mut next).await {
            Ok(true) if options.follow => {}
            Ok(_) => return Ok(()),
            Err(error) if options.follow && error.kind == ErrorKind::Transient => tracing::warn!("{error}"),
            Err(error) => return Err(error),
        }
        context.pause(POLL).await;
        if context.should_stop() {
            return Ok(());
        }
    }
}

/// Prints what is committed from `next` on, and moves that. False once no more is wanted.
async fn print_new(
    context: &Context,
    options: &Tail,
    json: bool,
    first: &Topic,
    next: &mut Vec<i64>,
) -> Result<bool> {
    let (log, topic) = (context.log()?, describe(context, &first.name).await?);
    if topic.id != first.id {
        return Err(Error::failed(format!("the topic {} was deleted and created again", topic.name)));
    }
    let partitions = topic.all_partitions();
    next.resize(next.len().max(partitions.len()), 0);
    let (starts, ends) = futures::try_join!(
        log.offsets(&topic.name, &partitions, Mark::Start),
        log.offsets(&topic.name, &partitions, Mark::Stable)
    )?;
    let range = |at: usize| next[at].max(starts[at])..ends[at];
    let mut fetches = log.read(&topic.name, partitions.iter().map(|&at| (at, range(at as usize))).collect());
    let mut text = Vec::new();
    while let Some(fetched) = fetches.try_next().await? {
        text.clear();
        for record in fetched.batch.iter() {
            match json {
                true => envelope::write(&mut text, &topic.name, record),
                false => logger::write(&mut text, record, options.max_bytes),
            }
        }
        match std::io::stdout().write_all(&text) {
            Err(error) if error.kind() == BrokenPipe => return Ok(false),
            Err(error) => return Err(Error::failed(format!("cannot print the records: {error}"))),
            Ok(()) => next[fetched.partition as usize] = fetched.next,
        }
        if context.should_stop() {
            context.tally(|report| report.unfinished = true);
            return Ok(false);
        }
    }
    Ok(true)
}

async fn describe(context: &Context, name: &str) -> Result<Topic> {
    let found = context.log()?.describe(&[name]).await?.pop().flatten();
    found.ok_or_else(|| Error::failed(format!("the topic {name} does not exist")))
}
