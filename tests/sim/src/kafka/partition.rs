//! One partition's log.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use millrace_engine::log::Mark;

use super::Message;

/// Only a job that goes round in circles gets this far.
const MAX_TRANSACTIONS: i64 = 2_500;

#[derive(Clone, PartialEq)]
enum Status {
    /// In the open transaction of this id.
    Open(String),
    Committed,
    Aborted,
    /// Committed, and then removed by the log cleaner.
    Cleaned,
}

#[derive(Clone, Default)]
pub struct Partition {
    /// In offset order. The gaps are transaction markers.
    records: Vec<(Message, Status)>,
    /// Where each open transaction begins.
    open: BTreeMap<String, i64>,
    start: i64,
    end: i64,
}

impl Partition {
    pub fn write(&mut self, mut message: Message, transaction: Option<&str>) -> i64 {
        message.offset = self.end;
        if let Some(id) = transaction {
            self.open.entry(id.to_owned()).or_insert(self.end);
        }
        self.records.push((message, transaction.map_or(Status::Committed, |id| Status::Open(id.to_owned()))));
        self.end += 1;
        self.end - 1
    }

    pub fn has_open(&self, transaction: &str) -> bool {
        self.open.contains_key(transaction)
    }

    pub fn write_marker(&mut self, transaction: &str, commit: bool) {
        assert!(self.end - (self.records.len() as i64) < MAX_TRANSACTIONS, "the history does not end");
        let first = self.open.remove(transaction).unwrap_or(self.end);
        for (_, status) in self.records.iter_mut().rev().take_while(|(message, _)| message.offset >= first) {
            if matches!(status, Status::Open(id) if id == transaction) {
                *status = if commit { Status::Committed } else { Status::Aborted };
            }
        }
        self.end += 1;
    }

    pub fn offset(&self, mark: Mark) -> i64 {
        let stable = self.open.values().copied().min().unwrap_or(self.end).max(self.start);
        match mark {
            Mark::Start => self.start,
            Mark::End => self.end,
            Mark::Stable => stable,
            Mark::Time(time) => {
                let mut kept =
                    self.records.iter().map(|(message, _)| message).filter(|it| it.offset >= self.start);
                kept.find(|message| message.timestamp >= time)
                    .map_or(stable, |found| found.offset.min(stable))
            }
        }
    }

    /// Up to `most` committed records, where reading goes on, and whether the range is done.
    /// None if the range begins outside the log.
    pub fn fetch(&self, range: &Range<i64>, most: usize) -> Option<(Vec<Message>, i64, bool)> {
        if !(self.start..=self.end).contains(&range.start) {
            return None;
        }
        let end = range.end.min(self.offset(Mark::Stable)).max(range.start);
        let index = |offset| self.records.partition_point(|(message, _)| message.offset < offset);
        let within = &self.records[index(range.start)..index(end)];
        let committed = within.iter().take(most).filter(|(_, status)| *status == Status::Committed);
        let next = within.get(most).map_or(end, |(message, _)| message.offset);
        Some((committed.map(|(message, _)| message.clone()).collect(), next, next == end))
    }

    /// `decided` says whether a transaction is committed although its marker has not come.
    pub fn ever_committed(&self, decided: impl Fn(&str) -> bool) -> impl Iterator<Item = Message> {
        let committed = self.records.iter().filter(move |(_, status)| match status {
            Status::Open(id) => decided(id),
            status => *status != Status::Aborted,
        });
        committed.map(|(message, _)| message.clone())
    }

    pub fn expire(&mut self, offset: i64) {
        self.start = offset.clamp(self.start, self.end);
    }

    pub fn compact(&mut self) {
        let stable = self.offset(Mark::Stable);
        let mut newer = BTreeSet::new();
        for (message, status) in self.records.iter_mut().rev() {
            if message.offset < stable && *status == Status::Committed && !newer.insert(message.key.clone()) {
                *status = Status::Cleaned;
            }
        }
    }
}
