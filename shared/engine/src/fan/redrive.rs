//! Delivering what dead letters name. Each letter has a claim of its own, so it is redriven once.

use std::{collections::VecDeque, ops::Range};

use futures::TryStreamExt;
use millrace_codec::Reading;

use super::{
    Announcer, Options, Target,
    letter::{Letter, Part},
    pieces::{Pieces, Unreadable},
    pointer::{Pointer, Redriven},
    run::Run,
    topics::Topics,
};
use crate::{
    Context, Error, Result, SetAside,
    log::{Mark, mirror_position},
    stored,
};

/// They share one reading of their object.
const LETTERS_PER_POINTER: usize = 1000;

/// The target's handling is the new settings, which beat those that the letters were read with.
pub async fn redrive(context: &Context, options: &Options) -> Result<()> {
    let target = &options.target;
    let topics = Topics::find(context, target).await?;
    let topics = topics
        .ok_or_else(|| Error::failed(format!("{} has no fan: there is nothing to redrive", target.topic)))?;
    let (name, ranges) = (&topics.dead_letters.name, waiting(context, target, &topics).await?);
    let mut redrive = Redrive { context, target, announcer: None, gathered: None, refused: false };
    let mut fetches = context.log()?.read(name, ranges.clone());
    while let Some(fetched) = fetches.try_next().await? {
        for record in fetched.batch.iter() {
            let place = format!("{}/{}", fetched.partition, record.entry.number);
            let letter =
                stored::decode(record.value().unwrap_or_default(), format_args!("record {place} of {name}"))?;
            redrive.add(letter, format!("{}/{place}", topics.dead_letters.id)).await?;
        }
    }
    redrive.announce_gathered().await?;
    if let Some(mut announcer) = redrive.announcer {
        announcer.flush().await?;
        Run::from(options, announcer).drain().await?;
    }
    if !redrive.refused && !context.report().unfinished {
        let ends: Vec<_> = ranges.iter().map(|(partition, range)| (*partition, range.end)).collect();
        mirror_position(context, &group(target), name, &ends).await;
    }
    Ok(())
}

/// Its offsets only spare a redrive the letters that an earlier one has dealt with.
fn group(target: &Target) -> String {
    format!("millrace.redrive.{}", target.topic)
}

/// The ranges of the dead-letter topic that no redrive is known to have taken.
pub async fn waiting(context: &Context, target: &Target, topics: &Topics) -> Result<Vec<(i32, Range<i64>)>> {
    let (log, name, group) = (context.log()?, &topics.dead_letters.name, group(target));
    let partitions = topics.dead_letters.all_partitions();
    let (starts, taken) = futures::try_join!(
        log.offsets(name, &partitions, Mark::Start),
        log.group_offsets(&group, name, &partitions)
    )?;
    let ends = log.offsets(name, &partitions, Mark::Stable).await?;
    let range = |at: usize| {
        taken[at].filter(|taken| (starts[at]..=ends[at]).contains(taken)).unwrap_or(starts[at])..ends[at]
    };
    Ok(partitions.iter().map(|&partition| (partition, range(partition as usize))).collect())
}

struct Redrive<'a> {
    context: &'a Context,
    target: &'a Target,
    announcer: Option<Announcer<'a>>,
    /// A pointer with its old settings, and the letters about it that came in a row.
    gathered: Option<(Pointer, Vec<Redriven>)>,
    refused: bool,
}

impl Redrive<'_> {
    async fn add(&mut self, letter: Letter, id: String) -> Result<()> {
        // What was no pointer names no data.
        let Some(pointer) = letter.pointer else { return Ok(()) };
        let Some(part) = letter.part else {
            return self.announce(pointer, Vec::new()).await;
        };
        if self
            .gathered
            .as_ref()
            .is_some_and(|(its, parts)| *its != pointer || parts.len() == LETTERS_PER_POINTER)
        {
            self.announce_gathered().await?;
        }
        self.gathered.get_or_insert((pointer, Vec::new())).1.push(Redriven { letter: id, part });
        Ok(())
    }

    async fn announce_gathered(&mut self) -> Result<()> {
        let Some((pointer, mut parts)) = self.gathered.take() else { return Ok(()) };
        let number = |part: Part| match part {
            Part::Record(number) | Part::AfterRecord(number) => number,
        };
        let last = parts.iter().map(|it| number(it.part)).max().unwrap_or(0);
        let new = self.target.handling.reading.or(&pointer.handling.reading);
        let same = same_records(self.context, &pointer, &new, last).await?;
        for Redriven { part, .. } in parts.extract_if(.., |it| number(it.part) > same) {
            self.refused = true;
            let reason = "these settings divide the object into other records, so some could be repeated or \
                          missed: redrive without changing --format, --skip-rows, --columns or --delimiter";
            let (source, record) = (pointer.location().to_string(), Some(number(part)));
            self.context.tally(|report| {
                report.note_set_aside(SetAside { source, record, reason: reason.to_owned() })
            });
        }
        if parts.is_empty() { Ok(()) } else { self.announce(pointer, parts).await }
    }

    async fn announce(&mut self, pointer: Pointer, redrive: Vec<Redriven>) -> Result<()> {
        let announcer = match &mut self.announcer {
            Some(announcer) => announcer,
            None => self.announcer.insert(Announcer::open(self.context, self.target, &pointer.bucket).await?),
        };
        announcer
            .add_pointer(&Pointer {
                handling: self.target.handling.or(&pointer.handling),
                redrive,
                ..pointer
            })
            .await
    }
}

/// How many of the object's first records, up to `last`, have the same edges under `new` as they had.
/// Letters name records by number, so beyond that they would name others.
async fn same_records(context: &Context, pointer: &Pointer, new: &Reading, last: u64) -> Result<u64> {
    let old =
        Reading { encoding: new.encoding.clone(), key: new.key.clone(), ..pointer.handling.reading.clone() };
    if last == 0 || old == *new {
        return Ok(last);
    }
    let compare = async {
        let (mut old, mut new) =
            (Starts::open(context, pointer, &old).await?, Starts::open(context, pointer, new).await?);
        for number in 1..=last + 1 {
            match (old.next().await, new.next().await) {
                (Err(error @ Unreadable::Surroundings(_)), _)
                | (_, Err(error @ Unreadable::Surroundings(_))) => {
                    return Err(error);
                }
                (Ok(Some(old)), Ok(Some(new))) if old == new => {}
                (Err(_), _) | (Ok(None), Ok(None)) => return Ok(number - 1),
                // The record before ends elsewhere.
                _ => return Ok(number.saturating_sub(2)),
            }
        }
        Ok(last)
    };
    match compare.await {
        Ok(same) => Ok(same),
        Err(Unreadable::Data(_)) => Ok(0),
        Err(Unreadable::Surroundings(error)) => Err(error),
    }
}

/// Where an object's records begin. With no room for any record, each is a reject that says so.
struct Starts<'a>(Pieces<'a>, VecDeque<u64>);

impl<'a> Starts<'a> {
    async fn open(
        context: &'a Context,
        pointer: &Pointer,
        reading: &Reading,
    ) -> Result<Starts<'a>, Unreadable> {
        Ok(Starts(Pieces::open(context, pointer, reading, 0, None, None).await?, VecDeque::new()))
    }

    async fn next(&mut self) -> Result<Option<u64>, Unreadable> {
        while self.1.is_empty()
            && let Some(piece) = self.0.next().await?
        {
            self.1.extend(piece.rejects.iter().map(|reject| reject.offset));
        }
        Ok(self.1.pop_front())
    }
}
