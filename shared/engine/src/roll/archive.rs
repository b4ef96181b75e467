//! Rolling one topic.

use std::{ops::Range, time::Duration};

use futures::future::{join, try_join};

use super::{
    Options, Recipe, Start,
    buffer::Limit,
    due::{Scales, Schedule, interval_has_passed, length},
    faults::{self, Fault},
    fill::{End, Reader},
    shelf,
    sort::Load,
    state::{Job, Progress, Sighting, State, Work},
    table::Table,
    upload::{Uploads, settle, stage_load},
};
use crate::{
    Context, Error, ErrorKind, Location, Result,
    commit::{Decision, Pending},
    log::{Mark, Topic, mirror_position},
};

/// How often a run starts over because others took its partitions, before it gives up.
const MAX_RESTARTS: u32 = 20;
/// An idle topic is committed this often, because a consumer group forgets offsets that nobody sets.
const LONGEST_SILENCE: Duration = Duration::from_secs(24 * 3600);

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

struct Proposal {
    progress: Progress,
    work: Work,
    /// A shelf that `progress` no longer names.
    emptied: Option<Location>,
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
        Err(Error::usage(format!(
            "{} is being rolled with {theirs}. Give --redirect to carry on at the new place from the same \
             offsets, or --name to make a second archive",
            self.job.topic
        )))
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

    fn owes_markers(&self, progress: &Progress) -> bool {
        progress.owes_markers(&self.recipe.template, self.schedule.grace)
    }

    /// Commits load after load up to the goal. It is fenced if another run commits the same records first.
    async fn drain(&mut self, goal: &Goal) -> Result<()> {
        let (context, options, recipe) = (self.context, self.options, self.recipe);
        let generation = self.progress().generation.clone();
        let mut reader = Reader::new(context, &goal.topic.name, goal.ranges(self.progress()))?;
        let mut fill = async || {
            let mut load = Load::new(context, options, recipe, &goal.topic.name);
            let end = reader.fill(&mut load, options.uploads).await;
            Ok((load, end))
        };
        let (mut load, mut end) = fill().await?;
        loop {
            explain(&end, options);
            // The next load is read while this one is sent, if the disk can hold this one meanwhile.
            if matches!(end, End::Buffer(Limit::ObjectSize) | End::Age)
                && !context.should_stop()
                && load.buffer.vacate().await.is_ok()
            {
                ((), (load, end)) = try_join(self.commit(goal, &generation, load), fill()).await?;
                continue;
            }
            self.commit(goal, &generation, load).await?;
            match end {
                End::Failed(error) => return Err(error),
                End::Exhausted if !self.owes_markers(self.progress()) => return Ok(()),
                _ if context.should_stop() => break,
                _ => (load, end) = fill().await?,
            }
        }
        if goal.backlog(self.progress()) > 0 || self.owes_markers(self.progress()) {
            context.tally(|report| report.unfinished = true);
        }
        Ok(())
    }

    async fn commit(&mut self, goal: &Goal, generation: &str, load: Load<'_>) -> Result<()> {
        let ranges: Vec<_> =
            load.ranges.iter().map(|(partition, range)| (*partition, range.clone())).collect();
        let uploads = stage_load(self.context, &self.state, load, self.options.uploads).await?;
        let (markers, emptied) = loop {
            let Proposal { progress, work, emptied } =
                match self.propose(goal, generation, &ranges, &uploads).await {
                    Ok(Some(proposal)) => proposal,
                    Ok(None) => return Ok(()),
                    Err(error) => {
                        self.state.discard(&uploads.staged).await;
                        return Err(error);
                    }
                };
            let markers = work.markers.clone();
            let has_work = !uploads.staged.is_empty() || !markers.is_empty();
            let pending = has_work.then(|| Pending { uploads: uploads.staged.clone(), work });
            if self.state.decide(progress, pending).await? == Decision::Won {
                break (markers, emptied);
            }
        };
        self.context.tally(|report| {
            report.add(uploads.report);
            let stored = uploads.staged.iter().map(|upload| upload.size).sum();
            for (name, count) in [("stored_bytes", stored), ("tombstones", uploads.tombstones)] {
                if count > 0 {
                    report.count(name, count);
                }
            }
            markers.iter().for_each(|folder| report.list("complete", folder.to_string()));
        });
        if let Some(shelf) = emptied {
            shelf::remove(self.context, &shelf).await;
        }
        join(self.mirror(&goal.partitions), self.settle()).await.1
    }

    /// Applies a commit to the state as it now stands. None if that is not worth a write.
    async fn propose(
        &mut self,
        goal: &Goal,
        generation: &str,
        ranges: &[(i32, Range<i64>)],
        uploads: &Uploads,
    ) -> Result<Option<Proposal>> {
        self.settle().await?;
        self.check_destination()?;
        let mut progress = self.progress().clone();
        let overtaken =
            |(partition, range): &(i32, Range<i64>)| progress.position(*partition).next != range.start;
        if progress.generation != generation || ranges.iter().any(overtaken) {
            return Err(Error::fenced(format!(
                "another run has rolled these records of {} first",
                self.job.topic
            )));
        }
        // Records are fetched by the topic's name, so they may have come from its successor.
        if !ranges.is_empty()
            && faults::describe(self.context, &self.job.topic).await?.id != progress.topic_id
        {
            return Err(Fault::TopicRecreated.stop(&self.job));
        }

        let mut is_news = !ranges.is_empty() || progress.partitions.len() < goal.topic.partitions as usize;
        progress.widen(goal.topic.partitions);
        for (partition, range) in ranges {
            progress.partitions[*partition as usize].next = range.end;
        }
        for ((&partition, &end), &stable) in goal.partitions.iter().zip(&goal.ends).zip(&goal.stables) {
            let position = &mut progress.partitions[partition as usize];
            is_news = is_news
                || interval_has_passed(position.rolled, goal.time, LONGEST_SILENCE)
                || self.schedule.passed_boundary(position.rolled, goal.time)
                || self.schedule.holds_marker_back(*position, stable, goal.time);
            position.observe(Sighting { time: goal.time, end }, stable);
        }
        progress.unmarked.extend(uploads.folders.clone());
        if !is_news && !self.owes_markers(&progress) {
            return Ok(None);
        }
        let until = progress.caught_up().map_or(i64::MIN, |time| time - self.schedule.grace);
        let emptied = shelf::bring_back(self.context, &mut progress, until).await?;
        let markers = progress.take_markers(&self.recipe.template, &self.job.topic, self.schedule.grace);
        shelf::put_away(self.context, self.state.location(), &mut progress).await?;
        progress.layout = Some(self.recipe.layout.clone());
        progress.stamp = progress.stamp.max(uploads.stamp);
        let work = Work { ranges: ranges.to_vec(), contents: uploads.contents.clone(), markers };
        Ok(Some(Proposal { progress, work, emptied }))
    }

    fn mirror(&self, partitions: &[i32]) -> impl Future<Output = ()> + use<'a> {
        let offsets: Vec<_> = partitions.iter().map(|&at| (at, self.progress().position(at).next)).collect();
        let (context, job) = (self.context, self.job.clone());
        async move {
            if !offsets.is_empty() {
                mirror_position(context, &job.group(), &job.topic, &offsets).await;
            }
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

/// Says why objects come out smaller than they might.
fn explain(end: &End, options: &Options) {
    match end {
        End::Paths => tracing::warn!(
            "committing early, with many paths open: a larger --max-open-files may give larger objects"
        ),
        End::Buffer(Limit::Disk(why)) => {
            tracing::warn!(
                "committing early, as the buffer in {} takes no more: {why}",
                options.buffer_dir.display()
            );
        }
        _ => {}
    }
}
