//! What fan is asked to do.

use std::time::Duration;

use super::Handling;
use crate::{Filter, Location, error::shell_word};

/// A topic, and how objects are announced to it.
#[derive(Clone, Debug)]
pub struct Target {
    pub topic: String,
    pub pointers: String,
    /// For a missing topic.
    pub partitions: i32,
    /// For a missing pointer topic.
    pub lanes: i32,
    pub state: Option<Location>,
    /// Written into the pointers, and the fallback for those that others wrote.
    pub handling: Handling,
    pub replay: Option<String>,
    pub spread: bool,
    /// The bytes that an announcement gives each of its lanes before it takes another.
    pub lane_share: u64,
}

impl Target {
    pub fn new(topic: &str) -> Target {
        Target {
            topic: topic.to_owned(),
            pointers: format!("{topic}.pointers"),
            partitions: 6,
            lanes: 4,
            state: None,
            handling: Handling::default(),
            replay: None,
            spread: false,
            lane_share: 64 << 20,
        }
    }

    pub fn cursors(&self) -> String {
        format!("{}.cursors", self.topic)
    }

    pub fn dead_letters(&self) -> String {
        format!("{}.dead-letters", self.topic)
    }

    pub(crate) fn group(&self) -> String {
        format!("millrace.fan.{}", self.topic)
    }

    pub(super) fn transactional_id(&self, lane: i32) -> String {
        format!("millrace.fan.{}.{lane}", self.topic)
    }

    /// What follows `millrace repair` for this topic.
    pub(crate) fn repair(&self) -> String {
        let usual = self.pointers == Target::new(&self.topic).pointers;
        let pointers = if usual { String::new() } else { format!(" --pointers {}", self.pointers) };
        let state = self.state.as_ref().map(|state| format!(" --state {}", shell_word(&state.to_string())));
        format!("fan --topic {}{pointers}{}", self.topic, state.unwrap_or_default())
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    pub source: Option<Location>,
    pub filter: Filter,
    pub max_dead_letters: u64,
    pub takeover: Duration,
    pub dry_run: bool,
    pub follow: bool,
    /// An object of up to this many bytes, decompressed, is delivered in one transaction or not at all.
    pub whole_object_size: u64,
    /// Unless an object that has to go whole takes longer.
    pub longest_transaction: Duration,
}

impl Options {
    pub fn new(target: Target) -> Options {
        Options {
            target,
            source: None,
            filter: Filter::default(),
            max_dead_letters: 1000,
            takeover: Duration::from_secs(15),
            dry_run: false,
            follow: false,
            whole_object_size: 32 << 20,
            longest_transaction: Duration::from_secs(3),
        }
    }

    /// Often enough that other runs see the lane held.
    pub(super) fn commit_interval(&self) -> Duration {
        (self.takeover / 4).max(Duration::from_millis(50)).min(self.longest_transaction)
    }
}
