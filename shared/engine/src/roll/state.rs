//! What roll keeps in its state object, and the rules for `_SUCCESS` that follow from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use millrace_template::Template;
use serde::{Deserialize, Serialize};

use super::{Layout, shelf::Shelf};
use crate::{Context, Location, Result, commit::Journal, error::shell_word};

/// Keeps a commit short. The rest follow in the next ones.
const MAX_MARKERS: usize = 1000;
const MARKED_KEPT: usize = 7;

pub type State<'a> = Journal<'a, Progress, Work>;

/// Names one archive of one topic.
#[derive(Clone, Debug)]
pub struct Job {
    /// The folder for all state.
    pub state: Location,
    pub topic: String,
    pub name: String,
}

impl Job {
    pub fn new(state: Location, topic: &str, name: Option<&str>) -> Job {
        Job { state, topic: topic.into(), name: name.unwrap_or(topic).into() }
    }

    pub(super) fn folder(state: &Location, topic: &str) -> Location {
        state.join(&format!("roll/{topic}/"))
    }

    pub(crate) fn group(&self) -> String {
        Job::group_of(&self.name)
    }

    pub(super) fn group_of(name: &str) -> String {
        format!("millrace.roll.{name}")
    }

    /// What follows `millrace repair`.
    pub(crate) fn repair(&self) -> String {
        let name = if self.name == self.topic { String::new() } else { format!(" --name {}", self.name) };
        format!("roll --topic {}{name} --state {}", self.topic, shell_word(&self.state.to_string()))
    }

    pub(super) async fn open<'a>(&self, context: &'a Context) -> Result<State<'a>> {
        let location = Job::folder(&self.state, &self.topic).join(&format!("{}.json", self.name));
        Journal::open(context, location, self.repair()).await
    }
}

/// Times are epoch milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub topic_id: String,
    /// Changes whenever an offset is set by hand, which voids all work begun before.
    pub generation: String,
    /// None after a repair made the state anew: the next run's is taken.
    pub layout: Option<Layout>,
    pub partitions: Vec<Position>,
    /// The time folders that have records and lack a marker, each with its window's end.
    pub unmarked: BTreeMap<String, i64>,
    /// More of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shelves: Vec<Shelf>,
    /// Each window that ended between the first run and this time has a marker, records or not.
    pub marked_until: i64,
    /// The newest folders that have got a marker, each after its window's end. Only `status` reads it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub marked: BTreeSet<(i64, String)>,
    /// The largest in any object's id.
    pub stamp: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub next: i64,
    /// When the last roll began that took all it could.
    pub rolled: Option<i64>,
    /// All that was written before this time has been taken.
    pub caught_up: Option<i64>,
    /// A high watermark that is not reached yet. Under a busy transactional producer no roll ever reaches
    /// its own, but a later one does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited: Option<Sighting>,
}

/// A partition's high watermark, read just after `time`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub time: i64,
    pub end: i64,
}

/// The pending part of a commit, beside its uploads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// The offsets that the uploads were made from.
    pub ranges: Vec<(i32, Range<i64>)>,
    /// One for each upload.
    pub contents: Vec<Content>,
    /// Folders to write `_SUCCESS` in.
    pub markers: Vec<Location>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// Stands for the route that the upload's records share.
    pub route: String,
    pub records: u64,
}

impl Position {
    pub fn at(next: i64) -> Position {
        Position { next, ..Position::default() }
    }

    /// Takes note of a roll that saw this high watermark and this last stable offset.
    pub fn observe(&mut self, seen: Sighting, stable: i64) {
        if self.next >= stable {
            self.rolled = Some(seen.time);
        }
        if self.next >= seen.end {
            (self.caught_up, self.awaited) = (Some(seen.time), None);
        } else if self.awaited.is_none_or(|awaited| self.next >= awaited.end) {
            self.caught_up = self.awaited.replace(seen).map(|reached| reached.time).or(self.caught_up);
        }
    }
}

impl Progress {
    pub fn new(context: &Context, topic_id: &str, layout: Option<Layout>, offsets: &[i64]) -> Progress {
        Progress {
            topic_id: topic_id.into(),
            generation: context.token(),
            layout,
            partitions: offsets.iter().copied().map(Position::at).collect(),
            unmarked: BTreeMap::new(),
            shelves: Vec::new(),
            marked_until: context.now(),
            marked: BTreeSet::new(),
            stamp: 0,
        }
    }

    /// A partition that was added to the topic later is read from its first offset.
    pub fn position(&self, partition: i32) -> Position {
        self.partitions.get(partition as usize).copied().unwrap_or_default()
    }

    pub fn widen(&mut self, partitions: i32) {
        self.partitions.resize(self.partitions.len().max(partitions as usize), Position::default());
    }

    /// The time before which every partition's records have been taken.
    pub fn caught_up(&self) -> Option<i64> {
        self.partitions.iter().map(|position| position.caught_up).min().flatten()
    }

    /// Whether a folder is complete, and not marked yet.
    pub fn owes_markers(&self, template: &Template, grace: i64) -> bool {
        let next_empty = template.windows_after(self.marked_until).next().map(|window| window.end);
        let shelved = self.shelves.iter().map(|shelf| shelf.first_end);
        let first_end = self.unmarked.values().copied().chain(shelved).chain(next_empty).min();
        first_end.zip(self.caught_up()).is_some_and(|(end, caught_up)| end <= caught_up - grace)
    }

    /// Takes the folders that are complete off the lists, and returns them.
    pub fn take_markers(&mut self, template: &Template, topic: &str, grace: i64) -> Vec<Location> {
        let Some(until) = self.caught_up().map(|time| time - grace) else { return Vec::new() };
        let mut folders: Vec<_> = self
            .unmarked
            .extract_if(.., |_, end| *end <= until)
            .take(MAX_MARKERS)
            .map(|(folder, end)| (end, folder))
            .collect();
        let ended = template.windows_after(self.marked_until).take_while(|window| window.end <= until);
        for window in ended.take(MAX_MARKERS) {
            let folder = template.time_folder(window, topic);
            folders.extend(
                folder.map(|folder| (window.end, Location::new(template.bucket(), folder).to_string())),
            );
            self.marked_until = window.end;
        }
        self.marked.extend(folders.iter().cloned());
        while self.marked.len() > MARKED_KEPT {
            self.marked.pop_first();
        }
        let mut folders: Vec<_> = folders.into_iter().map(|(_, folder)| folder).collect();
        folders.sort();
        folders.dedup();
        folders.iter().filter_map(|folder| folder.parse().ok()).collect()
    }
}
