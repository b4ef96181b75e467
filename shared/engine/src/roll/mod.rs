//! roll: Kafka to S3.
//!
//! A roll reads from the state's offsets to the last stable offsets (`fill`), sorts the records by path
//! (`sort`) into a `buffer`, stages an object for each path (`upload`), and commits them together with the
//! new offsets and any markers that have fallen due (`archive`, `state`).

mod archive;
mod buffer;
mod due;
mod faults;
mod fill;
mod options;
mod repair;
mod shelf;
mod slab;
mod sort;
mod spill;
mod state;
mod status;
mod table;
#[cfg(test)]
mod tests;
mod upload;

use std::{collections::BTreeMap, time::Duration};

use archive::Archive;
pub use faults::{Fault, Gap};
pub use options::{Format, Layout, Options, Recipe, Start, Topics, Worker};
pub use repair::{Remedy, diagnose, repair};
pub use state::Job;
pub use status::{Status, status};
pub(crate) use status::{has_run, obstacle};
pub(crate) use table::Table;
pub use table::{Catalog, Partition};

use crate::{Context, Result};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(30);
/// How often a run that follows asks whether a roll is due.
const POLL: Duration = Duration::from_secs(1);
/// What a pattern never takes: the topics that fan keeps beside its own.
const OWN_TOPICS: [&str; 3] = [".pointers", ".cursors", ".dead-letters"];

/// Rolls each topic that is due; with `follow`, until it is told to stop.
pub async fn run(context: &Context, options: &Options) -> Result<()> {
    let recipe = options.check()?;
    let table = match &recipe.layout.table {
        Some(name) => Some(Table::open(context, name, &recipe.template).await?),
        None => None,
    };
    let mut run = Run { context, options, recipe: &recipe, table: table.as_ref(), archives: BTreeMap::new() };
    if !options.follow {
        return run.round(options.interval.filter(|_| !options.flush)).await;
    }
    // A little early, so that a record is visible within the interval, not just taken.
    let interval = options.interval.unwrap_or(FOLLOW_INTERVAL);
    let interval = interval - (interval / 5).min(2 * POLL);
    run.round(Some(interval).filter(|_| !options.flush)).await?;
    let round = async || {
        context.pause((interval / 4).clamp(POLL / 20, POLL)).await;
        if context.should_stop() { Ok(()) } else { run.round(Some(interval)).await }
    };
    context.persist(round).await
}

struct Run<'a> {
    context: &'a Context,
    options: &'a Options,
    recipe: &'a Recipe,
    table: Option<&'a Table<'a>>,
    archives: BTreeMap<String, Archive<'a>>,
}

impl Run<'_> {
    /// A topic that fails does not hold the others up.
    async fn round(&mut self, interval: Option<Duration>) -> Result<()> {
        let mut topics = self.options.topics.names(self.context).await?;
        if let (Topics::Pattern(pattern), true) =
            (&self.options.topics, topics.is_empty() && !self.options.follow)
        {
            tracing::warn!("no topic matches {pattern}");
        }
        self.archives.retain(|topic, _| topics.contains(topic));
        // So that one topic's backlog cannot use up every run's time.
        let first = self.context.host.random() % topics.len().max(1) as u64;
        topics.rotate_left(first as usize);
        let mut outcome = Ok(());
        for (index, topic) in topics.iter().enumerate() {
            if index > 0 && self.context.should_stop() {
                self.context.tally(|report| report.unfinished = true);
                break;
            }
            if let Err(error) = self.roll(topic, interval).await
                && let Err(earlier) = std::mem::replace(&mut outcome, Err(error))
            {
                tracing::error!("{earlier}");
            }
        }
        outcome
    }

    async fn roll(&mut self, topic: &str, interval: Option<Duration>) -> Result<()> {
        let mut archive = match self.archives.remove(topic) {
            Some(archive) => archive,
            None => Archive::open(self.context, self.options, self.recipe, self.table, topic).await?,
        };
        let started = self.context.now();
        let outcome = archive.roll(interval).await;
        if !self.options.follow && archive.marker_is_overdue(started) {
            self.context.tally(|report| report.list("overdue", topic));
        }
        self.archives.insert(topic.into(), archive);
        outcome
    }
}

impl Topics {
    pub fn holds(&self, name: &str) -> bool {
        let is_internal = name.starts_with("__") || OWN_TOPICS.iter().any(|own| name.ends_with(own));
        match self {
            Topics::List(names) => names.iter().any(|listed| listed == name),
            Topics::Pattern(pattern) => pattern.is_match(name) && !is_internal,
        }
    }

    pub(crate) async fn names(&self, context: &Context) -> Result<Vec<String>> {
        if let Topics::List(names) = self {
            return Ok(names.clone());
        }
        let mut names = context.log()?.topic_names().await?;
        names.retain(|name| self.holds(name));
        names.sort();
        Ok(names)
    }
}
