//! bundle: merges small objects into large ones, and deletes them once their bundle is visible.
//!
//! One listing feeds many commits. It holds only while no other run commits, because that run may have
//! taken inputs that the listing still shows.

mod build;
mod fetch;
mod fill;
mod follow_up;
mod moves;
mod options;
mod repair;
mod scan;
mod state;
mod status;

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use serde_json::json;

pub use moves::Moves;
pub use options::{MAX_SIZE, Options, Source, Topic};
pub use repair::{Lost, Remedy, diagnose, repair};
pub use status::{Status, status};

use self::{
    build::{Built, Round},
    scan::{Batch, Scan},
    state::{Journal, Progress},
};
use crate::{
    Context, Result, SetAside,
    commit::{Decision, Pending},
    store::list_all,
};

/// How long what is due waits for more to share its commit, while a long listing goes on.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Bundles what is due: once, or until it is told to stop.
pub async fn run(context: &Context, options: &Options) -> Result<()> {
    options.check()?;
    if options.topic.is_some() && !options.dry_run {
        context.log()?;
    }
    let Some(interval) = options.follow else { return run_once(context, options).await };
    let round = async || {
        let started = context.now();
        run_once(context, options).await?;
        context.pause(interval.saturating_sub(context.since(started))).await;
        Ok(())
    };
    context.persist(round).await
}

/// How the use of a listing ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Listing {
    Holds,
    /// Some of what was due had to wait for another commit.
    Leftover,
    /// Another run has committed.
    Overtaken,
}

async fn run_once(context: &Context, options: &Options) -> Result<()> {
    let mut journal = options.source.journal(context).await?;
    let mut losses = 0;
    loop {
        if !options.dry_run {
            follow_up::settle(context, &options.source, &mut journal).await?;
        }
        let progress = journal.progress().cloned().unwrap_or_default();
        match (Pass { context, options, journal: &mut journal, progress }).run().await? {
            Listing::Holds => return Ok(()),
            Listing::Leftover => {}
            Listing::Overtaken => {
                losses += 1;
                context.pause(context.backoff(losses)).await;
                journal.reload().await?;
            }
        }
        if context.should_stop() {
            context.tally(|report| report.unfinished = true);
            return Ok(());
        }
    }
}

/// One listing, and the commits that it feeds.
struct Pass<'a, 'j> {
    context: &'a Context,
    options: &'a Options,
    journal: &'j mut Journal<'a>,
    progress: Progress,
}

impl Pass<'_, '_> {
    async fn run(mut self) -> Result<Listing> {
        let Pass { context, options, .. } = self;
        let mut scan = Scan::new(options, &self.progress, context.now());
        // Only a dry run leaves a commit unsettled.
        let taken = self.journal.pending().map(state::inputs).unwrap_or_default();

        let mut listing = pin!(list_all(context, &options.source.folder, options.recursive));
        let mut committed = context.now();
        while let Some(object) = listing.try_next().await? {
            if context.should_stop() {
                return Ok(Listing::Leftover);
            }
            if !taken.contains(&object.location.key) {
                scan.add(object);
            }
            if scan.fills_a_commit() || context.since(committed) >= LONGEST_WAIT {
                match self.commit(scan.take_due()).await? {
                    Listing::Holds => {}
                    ended => return Ok(ended),
                }
                committed = context.now();
            }
        }
        let rest = scan.finish();
        rest.left.report(context);
        self.progress.failures.retain(|input, _| rest.failures_seen.contains(input));
        // Inputs that failed before go last and by themselves, so they hold up no others.
        for batches in [rest.due, rest.retries] {
            match self.commit(batches).await? {
                Listing::Holds => {}
                ended => return Ok(ended),
            }
        }
        Ok(Listing::Holds)
    }

    async fn commit(&mut self, batches: Vec<Batch>) -> Result<Listing> {
        let Pass { context, options, .. } = *self;
        if let Some(topic) = options.topic.as_ref().filter(|_| !options.dry_run && !batches.is_empty()) {
            // A commit whose topic is out of reach would hold up all later ones.
            follow_up::announce(context, &options.source, topic, &[]).await?;
        }
        let stamp = options.to.calendar().stamp(context.now()).max(self.progress.stamp);
        let round = Round::new(context, options, stamp, self.journal.counter() + 1);
        let (built, result) = round.build(batches).await;
        let uploads: Vec<_> = built.bundles.iter().map(|bundle| bundle.staged.clone()).collect();
        if let Err(error) = result {
            if !options.dry_run {
                self.journal.discard(&uploads).await;
            }
            return Err(error);
        }
        let listing = if built.cut_short { Listing::Leftover } else { Listing::Holds };
        if options.dry_run {
            tally(context, options, &built);
            return Ok(Listing::Holds);
        }
        if uploads.is_empty() && built.refused.is_empty() {
            return Ok(listing);
        }

        for (input, _) in &built.refused {
            self.progress.note_failure(input, context.now());
        }
        self.progress.stamp = stamp;
        self.progress.bundles += uploads.len() as u64;
        let pending =
            (!uploads.is_empty()).then(|| Pending { uploads: uploads.clone(), work: built.work(options) });
        if self.journal.decide(self.progress.clone(), pending).await? == Decision::Superseded {
            self.journal.discard(&uploads).await;
            return Ok(Listing::Overtaken);
        }
        tally(context, options, &built);
        drop(built);
        follow_up::settle(context, &options.source, self.journal).await?;
        let is_alone = self.journal.progress().is_some_and(|now| now.bundles == self.progress.bundles);
        Ok(if is_alone { listing } else { Listing::Overtaken })
    }
}

fn tally(context: &Context, options: &Options, built: &Built) {
    const INPUTS_SHOWN: usize = 20;
    context.tally(|report| {
        for bundle in &built.bundles {
            let (url, bytes, inputs) = (&bundle.staged.location, bundle.staged.size, bundle.inputs.len());
            if options.dry_run {
                let first = bundle.inputs.iter().take(INPUTS_SHOWN).map(|input| &input.data.location);
                let moves = bundle.moves.iter().take(INPUTS_SHOWN).map(|it| [&it.from.location, &it.to]);
                let (first, moves): (Vec<_>, Vec<_>) = (first.collect(), moves.collect());
                report.list(
                    "plan",
                    json!({"bundle": url, "bytes": bytes, "inputs": inputs, "first_inputs": first, "first_moves": moves}),
                );
                continue;
            }
            report.objects += 1;
            report.records += bundle.records;
            report.bytes += bytes;
            report.count("inputs", inputs as u64);
            report.list("bundles", url.to_string());
        }
        for (input, reason) in &built.refused {
            let source = input.data.location.to_string();
            // A run that ends soon has its report say it.
            match options.follow {
                Some(_) => tracing::warn!("{source:?} stays in place: {}", reason.escape_debug()),
                None => tracing::info!("{source:?} stays in place: {}", reason.escape_debug()),
            }
            report.count("left_in_place", 1);
            report.note_set_aside(SetAside { source, record: None, reason: reason.clone() });
        }
    });
    for failure in &built.failed_moves {
        failure.report(context);
    }
}
