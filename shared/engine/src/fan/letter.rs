//! Dead letters, and the parts of an object that they name.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::pointer::Pointer;
use crate::SetAside;

/// Some of an object's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Record(u64),
    /// All that follow this many.
    AfterRecord(u64),
}

/// A record of the dead-letter topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    /// The object's URL, or the place of what was no pointer.
    pub source: String,
    /// None if the object was never claimed, so that any pointer to it still delivers it.
    #[serde(flatten)]
    pub part: Option<Part>,
    /// Where the record begins in the decompressed object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub byte_offset: Option<u64>,
    pub reason: String,
    /// With the settings that the object was read with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointer: Option<Pointer>,
}

impl Letter {
    pub fn new(pointer: &Pointer, part: Option<Part>, reason: impl Into<String>) -> Letter {
        let pointer = Pointer { redrive: Vec::new(), ..pointer.clone() };
        Letter {
            source: pointer.location().to_string(),
            part,
            byte_offset: None,
            reason: reason.into(),
            pointer: Some(pointer),
        }
    }

    pub fn for_bad_pointer(topic: &str, lane: i32, offset: i64, mut reason: String) -> Letter {
        // A parser's complaint can quote any amount of its input.
        reason.truncate(reason.floor_char_boundary(500));
        let source = format!("kafka://{topic}/{lane}/{offset}");
        Letter { source, part: None, byte_offset: None, reason, pointer: None }
    }

    pub fn summary(&self) -> SetAside {
        let record = if let Some(Part::Record(number)) = self.part { Some(number) } else { None };
        SetAside { source: self.source.clone(), record, reason: self.reason.clone() }
    }
}

/// The records of an object that one pointer has to deliver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    records: BTreeSet<u64>,
    after: Option<u64>,
}

impl Selection {
    pub fn add(&mut self, part: Part) {
        match part {
            Part::Record(number) => drop(self.records.insert(number)),
            Part::AfterRecord(count) => self.after = Some(self.after.map_or(count, |after| after.min(count))),
        }
    }

    pub fn is_all(&self) -> bool {
        self.after == Some(0)
    }

    pub fn contains(&self, number: u64) -> bool {
        self.after.is_some_and(|after| number > after) || self.records.contains(&number)
    }

    /// What is left once the first `passed` records are dealt with.
    pub fn beyond(&self, passed: u64) -> impl Iterator<Item = Part> {
        let singles = self
            .records
            .range(passed + 1..)
            .filter(|&&number| self.after.is_none_or(|after| number <= after));
        singles
            .map(|&number| Part::Record(number))
            .chain(self.after.map(|after| Part::AfterRecord(after.max(passed))))
    }

    /// Dead letters for what is left once the first `passed` records are dealt with.
    pub fn give_up(&self, pointer: &Pointer, passed: u64, reason: &str) -> Vec<Letter> {
        let letter = |part| match part {
            Part::AfterRecord(count @ 1..) => {
                Letter::new(pointer, Some(part), format!("{reason}; delivered up to record {count}"))
            }
            _ => Letter::new(pointer, Some(part), reason),
        };
        self.beyond(passed).map(letter).collect()
    }
}

impl FromIterator<Part> for Selection {
    fn from_iter<T: IntoIterator<Item = Part>>(parts: T) -> Selection {
        let mut selection = Selection::default();
        parts.into_iter().for_each(|part| selection.add(part));
        selection
    }
}
