//! `--follow`: delivering pointers, and announcing a source's new objects, as they come.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    pin::pin,
    time::Duration,
};

use futures::{
    StreamExt, TryStreamExt,
    future::{Either, select},
    stream::FuturesUnordered,
};

use super::{Announcer, Options, lane::Lane, run::Run, topics::Topics};
use crate::{Context, Error, Location, Result};

const POLL: Duration = Duration::from_millis(100);
const LOOK_FOR_NEW_LANES: Duration = Duration::from_secs(30);
const MIN_LISTING_INTERVAL: Duration = Duration::from_secs(2);
/// Following a source remembers each of its objects, in 8 bytes.
const MAX_FOLLOWED_OBJECTS: usize = 2_000_000;

pub async fn follow(context: &Context, options: &Options) -> Result<()> {
    context.persist(async || follow_lanes(&Run::open(context, options).await?).await).await
}

pub async fn follow_source(
    context: &Context,
    options: &Options,
    source: &Location,
    mut announcer: Announcer<'_>,
) -> Result<()> {
    let mut announced = Vec::new();
    let announcing = context.persist(async || {
        let started = context.now();
        announced = announce_new(context, options, source, &mut announcer, &announced).await?;
        // Listing takes at most a tenth of the time.
        context.pause(MIN_LISTING_INTERVAL.max(context.since(started) * 9)).await;
        Ok(())
    });
    let (announcing, delivering) = futures::join!(announcing, follow(context, options));
    announcing.and(delivering)
}

/// Starts each lane whenever its end has moved. Returns when told to stop, or when the topics change.
async fn follow_lanes(run: &Run<'_>) -> Result<()> {
    let context = run.context;
    // For a lane at work, None.
    let mut reached = BTreeMap::<i32, Option<i64>>::new();
    let mut working = FuturesUnordered::new();
    let mut looked = context.now();
    let mut outcome = Ok(());
    while outcome.is_ok() && !context.should_stop() {
        let compare_topics = context.since(looked) >= LOOK_FOR_NEW_LANES;
        if compare_topics {
            looked = context.now();
        }
        let mut poll = pin!(next_ends(run, compare_topics));
        let polled = loop {
            match select(&mut poll, working.next()).await {
                Either::Left((polled, _)) => break polled,
                Either::Right((None, _)) => break poll.await,
                Either::Right((Some(Ok((lane, end))), _)) => drop(reached.insert(lane, Some(end))),
                Either::Right((Some(Err(error)), _)) => break Err(error),
            }
        };
        match polled {
            Ok(Some(ends)) => {
                for (lane, end) in ends {
                    if reached.get(&lane).is_none_or(|reached| reached.is_some_and(|reached| reached != end))
                    {
                        reached.insert(lane, None);
                        working
                            .push(async move { Lane::new(run, lane).reach(end).await.map(|_| (lane, end)) });
                    }
                }
            }
            Ok(None) => break,
            Err(error) => outcome = Err(error),
        }
    }
    if outcome.as_ref().is_err_and(|error| !error.passes()) {
        context.stop();
    }
    // The lanes at work commit and let go.
    while let Some(finished) = working.next().await {
        outcome = outcome.and(finished.map(drop));
    }
    outcome
}

/// None if the topics are no longer those of the run.
async fn next_ends(run: &Run<'_>, compare_topics: bool) -> Result<Option<Vec<(i32, i64)>>> {
    run.context.host.sleep(POLL).await;
    if compare_topics && Topics::find(run.context, &run.options.target).await?.as_ref() != Some(&run.topics) {
        return Ok(None);
    }
    run.ends().await.map(Some)
}

/// Announces the objects that are not among the sorted hashes `announced`, and returns those of all.
async fn announce_new(
    context: &Context,
    options: &Options,
    source: &Location,
    announcer: &mut Announcer<'_>,
    announced: &[u64],
) -> Result<Vec<u64>> {
    let mut objects = options.filter.select(context, source).await?;
    let mut listed = Vec::with_capacity(announced.len());
    while !context.should_stop()
        && let Some(object) = objects.try_next().await?
    {
        if listed.len() == MAX_FOLLOWED_OBJECTS {
            return Err(Error::usage(format!(
                "{source} has over {MAX_FOLLOWED_OBJECTS} objects, too many to list again and again: \
                 send its notifications to split, and follow the topic without a source"
            )));
        }
        let hash =
            BuildHasherDefault::<DefaultHasher>::default().hash_one((&object.location.key, &object.etag));
        listed.push(hash);
        if announced.binary_search(&hash).is_err() {
            announcer.add(&object.into()).await?;
        }
    }
    announcer.flush().await?;
    listed.sort_unstable();
    Ok(listed)
}
