//! The commits that take an archive to a goal.

use std::{ops::Range, time::Duration};

use futures::future::try_join;

use super::{Archive, Goal};
use crate::{
    Error, Location, Result,
    commit::{Decision, Pending},
    roll::{
        Options,
        buffer::Limit,
        due::interval_has_passed,
        faults::{self, Fault},
        fill::{End, Reader},
        shelf,
        sort::Load,
        state::{Progress, Sighting, Work},
        upload::{Uploads, stage_load},
    },
};

/// An idle topic is committed this often, because a consumer group forgets offsets that nobody sets.
const LONGEST_SILENCE: Duration = Duration::from_secs(24 * 3600);

struct Proposal {
    progress: Progress,
    work: Work,
    /// A shelf that `progress` no longer names.
    emptied: Option<Location>,
}

impl Archive<'_> {
    /// Commits load after load up to the goal. It is fenced if another run commits the same records first.
    pub(super) async fn drain(&mut self, goal: &Goal) -> Result<()> {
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
                (_, (load, end)) = try_join(self.commit(goal, &generation, load), fill()).await?;
                continue;
            }
            let has_written = self.commit(goal, &generation, load).await?;
            match end {
                End::Failed(error) => return Err(error),
                // Markers that are owed only by a clock ahead of ours give nothing to write.
                End::Exhausted if !has_written || !self.owes_markers(self.progress()) => return Ok(()),
                _ if context.should_stop() => break,
                _ => (load, end) = fill().await?,
            }
        }
        if goal.backlog(self.progress()) > 0 || self.owes_markers(self.progress()) {
            context.tally(|report| report.unfinished = true);
        }
        Ok(())
    }

    /// False if there was nothing worth a write.
    async fn commit(&mut self, goal: &Goal, generation: &str, load: Load<'_>) -> Result<bool> {
        let ranges: Vec<_> =
            load.ranges.iter().map(|(partition, range)| (*partition, range.clone())).collect();
        let uploads = stage_load(self.context, &self.state, load, self.options.uploads).await?;
        let (markers, emptied) = loop {
            let Proposal { progress, work, emptied } =
                match self.propose(goal, generation, &ranges, &uploads).await {
                    Ok(Some(proposal)) => proposal,
                    Ok(None) => return Ok(false),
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
        self.settle().await?;
        // Only now, or a repair that goes on from the copy would skip what was never published.
        self.mirror(&goal.partitions).await;
        Ok(true)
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
