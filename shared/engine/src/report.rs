//! What a run did.

use serde::Serialize;
use serde_json::{Map, Value};

/// A function's reply is at most 6 MB, so long lists are cut. The counts stay whole.
const MAX_LISTED: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// Read by fan, written by the others.
    pub objects: u64,
    pub records: u64,
    pub bytes: u64,
    pub duplicates: u64,
    pub dead_letters: u64,
    /// The first of the dead letters, or of the inputs left in place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<SetAside>,
    /// The run met its deadline or was told to stop, and the next one goes on from there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    /// What only one job has to say.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SetAside {
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<u64>,
    pub reason: String,
}

impl Report {
    /// Whether the run ends with status 3.
    pub fn has_set_aside(&self) -> bool {
        self.dead_letters > 0 || !self.set_aside.is_empty()
    }

    pub fn note_set_aside(&mut self, entry: SetAside) {
        if self.set_aside.len() < MAX_LISTED {
            self.set_aside.push(entry);
        }
    }

    /// Adds to a count in [`Report::details`].
    pub fn count(&mut self, name: &str, more: u64) {
        let so_far = self.details.get(name).and_then(Value::as_u64).unwrap_or(0);
        self.details.insert(name.to_owned(), (so_far + more).into());
    }

    /// Adds to a list in [`Report::details`].
    pub fn list(&mut self, name: &str, item: impl Into<Value>) {
        if let Value::Array(items) = self.details.entry(name).or_insert_with(|| Value::Array(Vec::new()))
            && items.len() < MAX_LISTED
        {
            items.push(item.into());
        }
    }

    /// Adds the common counts of `other`.
    pub fn add(&mut self, other: Report) {
        self.objects += other.objects;
        self.records += other.records;
        self.bytes += other.bytes;
        self.duplicates += other.duplicates;
        self.dead_letters += other.dead_letters;
        other.set_aside.into_iter().for_each(|entry| self.note_set_aside(entry));
    }
}
