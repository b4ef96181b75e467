//! One topic's archive: its state, and when and how far it is rolled.

mod drain;

use std::{ops::Range, time::Duration};

use super::{
    Options, Recipe, Start,
    due::{Scales, Schedule, interval_has_passed, length},
    faults,
    state::{Job, Progress, State},
    table::Table,
    upload::settle,
};
use crate::{
    Context, Error, ErrorKind, Location, Result,
    commit::Decision,
    log::{Mark, Topic, mirror_position},
};

/// How often a run starts over because others took its partitions, before it gives up.
const MAX_RESTARTS: u32 = 20;

/// How far one roll goes: what it saw of this worker's partitions when it began.
struct Goal {
    time: i64,
    topic: Topic,
    partitions: Vec<i32>,
    ends: Vec<i64>,
    stables: Vec<i64>,
}

impl Goal {
    fn ranges(&self, progress: &Progress) -> Vec<(i32, Range<i64>)> {
        let all = self.partitions.iter().zip(&self.stables);
        let ranges = all.map(|(&partition, &stable)| (partition, progress.position(partition).next..stable));
        ranges.filter(|(_, range)| !range.is_empty()).collect()
    }

    fn backlog(&self, progress: &Progress) -> u64 {
        length(&self.ranges(progress))
    }
}

pub struct Archive<'a> {
    context: &'a Context,
    options: &'a Options,
    recipe: &'a Recipe,
    table: Option<&'a Table<'a>>,
    schedule: Schedule<'a>,
    scales: Scales,
    job: Job,
    state: State<'a>,
    /// When this run last rolled. A roll that finds nothing leaves no trace in the state.
    rolled: Option<i64>,
    /// Whether the state is to be read again before it is acted on.
    stale: bool,
}

impl<'a> Archive<'a> {
    /// Reads or creates the state, and finishes what an earlier run left.
    pub async fn open(
        context: &'a Context,
        options: &'a Options,
        recipe: &'a Recipe,
        table: Option<&'a Table<'a>>,
        topic: &str,
    ) -> Result<Archive<'a>> {
        let folder =
            options.state.clone().unwrap_or_else(|| Location::default_state(recipe.template.bucket()));
        let job = Job::new(folder, topic, options.name.as_deref());
        let state = job.open(context).await?;
        let grace = options.grace.as_millis().min(1 << 40) as i64;
        let schedule = Schedule { template: &recipe.template, grace };
        let mut archive = Archive {
            context,
            options,
            recipe,
            table,
            schedule,
            scales: Scales::default(),
            job,
            state,
            rolled: None,
            stale: false,
        };
        if archive.state.progress().is_none() {
            archive.create().await?;
        }
        archive.adopt_destination().await?;
        Ok(archive)
    }

    /// Rolls if that is due. With no interval, it is.
    pub async fn roll(&mut self, interval: Option<Duration>) -> Result<()> {
        let was_stale = std::mem::replace(&mut self.stale, true);
        if was_stale {
            // Others only move the state on, so what is not due by the old one is not due.
            let goal = self.sight().await?;
            if self.state.pending().is_none() && !self.is_due(&goal, interval).await {
                return Ok(());
            }
            self.state.reload().await?;
        }
        self.settle().await?;
        let goal = self.sight().await?;
        self.check_log(&goal).await?;
        if !self.is_due(&goal, interval).await {
            return Ok(());
        }
        self.scales = Scales::default();
        self.context.expect_work(goal.backlog(self.progress()));
        for restart in 1..=MAX_RESTARTS {
            match self.drain(&goal).await {
                Err(error) if error.kind == ErrorKind::Fenced => tracing::info!("{error}"),
                done => return done.map(|()| self.rolled = Some(goal.time)),
            }
            self.context.pause(self.context.backoff(restart.min(5))).await;
            self.state.reload().await?;
            self.settle().await?;
            if self.progress().topic_id != goal.topic.id {
                break;
            }
        }
        Err(Error::transient(format!(
            "another run keeps rolling the same partitions of {}: give each its own --worker",
            self.job.topic
        )))
    }

    fn progress(&self) -> &Progress {
        self.state.progress().expect("an open archive has a state")
    }

    async fn settle(&mut self) -> Result<()> {
        settle(self.context, &mut self.state, self.table).await
    }

    async fn create(&mut self) -> Result<()> {
        let topic = faults::describe(self.context, &self.job.topic).await?;
        if let Some(fault) = faults::missing_state(self.context, &self.job, &topic, &mut self.state).await? {
            return Err(fault.stop(&self.job));
        }
        if self.state.progress().is_none() {
            let offsets = start_offsets(self.context, &topic, self.options.from).await?;
            let progress = Progress::new(self.context, &topic.id, Some(self.recipe.layout.clone()), &offsets);
            if self.state.decide(progress, None).await? == Decision::Won {
                self.mirror(&topic.all_partitions()).await;
            }
        }
        Ok(())
    }

    /// The state's destination, if it is not this run's.
    fn other_destination(&self) -> Option<String> {
        let theirs = self.progress().layout.as_ref()?.destination();
        (theirs != self.recipe.layout.destination()).then_some(theirs)
    }

    fn check_destination(&self) -> Result<()> {
        let Some(theirs) = self.other_destination() else { return Ok(()) };
        Err(faults::other_destination(&self.job, &theirs))
    }

    async fn adopt_destination(&mut self) -> Result<()> {
        while self.options.redirect && self.other_destination().is_some() {
            self.settle().await?;
            let mut progress = self.progress().clone();
            progress.layout = Some(self.recipe.layout.clone());
            // A window that is still open goes on at the new place, so its old folder is never complete.
            let now = self.context.now();
            progress.unmarked.retain(|_, end| *end <= now);
            progress.marked_until = now;
            let _ = self.state.decide(progress, None).await?;
        }
        self.check_destination()
    }

    /// The order matters: each reading must cover all that was written before the one above it.
    async fn sight(&self) -> Result<Goal> {
        let (log, time) = (self.context.log()?, self.context.now());
        let topic = faults::describe(self.context, &self.job.topic).await?;
        let partitions = self.options.worker.share(topic.partitions);
        let (mut ends, mut stables) = (Vec::new(), Vec::new());
        if !partitions.is_empty() {
            ends = log.offsets(&topic.name, &partitions, Mark::End).await?;
            stables = log.offsets(&topic.name, &partitions, Mark::Stable).await?;
        }
        Ok(Goal { time, topic, partitions, ends, stables })
    }

    async fn check_log(&mut self, goal: &Goal) -> Result<()> {
        self.check_destination()?;
        let Some(fault) =
            faults::against_log(self.context, &goal.topic, self.progress(), &goal.partitions, &goal.ends)
                .await?
        else {
            return Ok(());
        };
        // A run that was frozen may be looking at a state that others have long moved on.
        let counter = self.state.counter();
        self.state.reload().await?;
        let now =
            faults::against_log(self.context, &goal.topic, self.progress(), &goal.partitions, &goal.ends)
                .await?;
        if self.state.counter() == counter || now.as_ref() == Some(&fault) {
            return Err(fault.stop(&self.job));
        }
        Err(Error::transient(format!("another run has moved the roll of {} on: run again", self.job.topic)))
    }

    async fn is_due(&mut self, goal: &Goal, interval: Option<Duration>) -> bool {
        if interval.is_none_or(|interval| self.is_time(goal, interval)) {
            return true;
        }
        let ranges = goal.ranges(self.progress());
        let waiting =
            self.scales.weigh(self.context, &self.job.topic, &ranges, self.recipe.compression).await;
        // If the sample cannot be read, the roll finds out why.
        waiting.map_or(true, |waiting| waiting >= self.options.max_size)
    }

    fn is_time(&self, goal: &Goal, interval: Duration) -> bool {
        let progress = self.progress();
        let positions = goal.partitions.iter().map(|&partition| progress.position(partition));
        let last = positions.clone().map(|position| position.rolled).min().flatten().max(self.rolled);
        let mut with_stables = positions.zip(&goal.stables);
        interval_has_passed(last, goal.time, interval)
            || self.schedule.passed_boundary(last, goal.time)
            || with_stables
                .any(|(position, &stable)| self.schedule.holds_marker_back(position, stable, goal.time))
            || self.owes_markers(progress)
    }

    /// Whether a window whose grace had passed by `time` still lacks its marker.
    pub fn marker_is_overdue(&self, time: i64) -> bool {
        let next = |progress: &Progress| self.recipe.template.windows_after(progress.marked_until).next();
        self.state.progress().and_then(next).is_some_and(|window| window.end + self.schedule.grace < time)
    }

    fn owes_markers(&self, progress: &Progress) -> bool {
        progress.owes_markers(&self.recipe.template, self.schedule.grace)
    }

    async fn mirror(&self, partitions: &[i32]) {
        let offsets: Vec<_> = partitions.iter().map(|&at| (at, self.progress().position(at).next)).collect();
        if !offsets.is_empty() {
            mirror_position(self.context, &self.job.group(), &self.job.topic, &offsets).await;
        }
    }
}

pub async fn start_offsets(context: &Context, topic: &Topic, from: Start) -> Result<Vec<i64>> {
    let mark = match from {
        Start::Earliest => Mark::Start,
        Start::Latest => Mark::Stable,
        Start::Time(time) => Mark::Time(time),
    };
    context.log()?.offsets(&topic.name, &topic.all_partitions(), mark).await
}
