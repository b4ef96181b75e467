//! A bucket that objects arrive in, and the account of what became of each of their records.

use std::{cell::RefCell, collections::BTreeMap};

use millrace_engine::{Location, fan::Notice, store::ObjectInfo};
use millrace_sim::World;
use serde_json::Value;

use super::{DEAD_LETTERS, TOPIC};
use crate::records::{Id, assert_in_order, assert_none_repeated, count, gzip, id_in, line};

/// Three such records fill one of the pieces in which fan reads, so a cursor can stand inside the object.
const LARGE_RECORD: usize = 400_000;

#[derive(Clone)]
pub struct Content {
    pub info: ObjectInfo,
    pub records: u64,
    /// Before compression.
    pub size: u64,
    pub oversized: Vec<u64>,
    pub corrupt: bool,
    /// It has been overwritten, deleted or archived, so fan may not have got to read it.
    pub disturbed: bool,
    /// When a pointer with its ETag was first written.
    pub pinned_at: Option<i64>,
    /// When a pointer with only its key was.
    pub named_at: Option<i64>,
}

impl Content {
    pub fn notice(&self) -> Notice {
        self.info.clone().into()
    }

    fn is_owed_by(&self, time: i64) -> bool {
        let announced = self.pinned_at.into_iter().chain(self.named_at.filter(|_| !self.disturbed));
        announced.min().is_some_and(|at| at < time)
    }
}

pub struct Landing {
    world: World,
    pub contents: RefCell<Vec<Content>>,
    pub max_record_size: usize,
    pub whole_object_size: u64,
}

impl Landing {
    pub fn source() -> Location {
        Location::new("landing", "in/")
    }

    pub fn new(world: &World) -> Landing {
        world.s3.create_bucket("landing", world.dice.one_in(4));
        let large = world.dice.one_in(8);
        Landing {
            world: world.clone(),
            contents: RefCell::default(),
            max_record_size: if large { LARGE_RECORD + 10 } else { 100 },
            whole_object_size: world.dice.pick(&[32 << 20, 1 << 20, 0]),
        }
    }

    /// Writes a new content, under a new key or an old one, and returns its number.
    pub fn arrive(&self, flawless: bool) -> usize {
        let (dice, number) = (&self.world.dice, self.contents.borrow().len());
        let large = self.max_record_size > LARGE_RECORD && (number == 0 || dice.one_in(4));
        let records = if large { dice.number(4..15) } else { dice.number(1..6) };
        let oversized: Vec<u64> = (1..=records).filter(|_| !flawless && dice.one_in(12)).collect();
        let length = |record| match oversized.contains(&record) {
            true => self.max_record_size + 10,
            false => LARGE_RECORD * usize::from(large),
        };
        let text =
            Vec::from_iter((1..=records).map(|record| line((number, record), length(record)))).concat();
        let (size, compressed) = (text.len() as u64, dice.one_in(3));
        let mut body = if compressed { gzip(&text) } else { text };
        let corrupt = compressed && !flawless && dice.one_in(3);
        if corrupt {
            let checksum = body.len() - 8;
            body[checksum] ^= 1;
        }
        let name = if flawless { number } else { dice.size(0..8) };
        let at = Landing::source().join(&format!("{name}.log"));
        self.disturb(&at);
        let info = self.world.s3.write(&at, body);
        self.world.note(format_args!("content {number}: {info:?}, {records} records, corrupt: {corrupt}"));
        let (disturbed, pinned_at, named_at) = (false, None, None);
        let content = Content { info, records, size, oversized, corrupt, disturbed, pinned_at, named_at };
        self.contents.borrow_mut().push(content);
        number
    }

    pub fn disturb(&self, at: &Location) {
        let mut contents = self.contents.borrow_mut();
        contents.iter_mut().filter(|it| it.info.location == *at).for_each(|it| it.disturbed = true);
    }

    /// Takes note of a listing that began at `began` and was announced whole.
    pub fn listed(&self, known_then: usize, began: i64) {
        for content in self.contents.borrow_mut()[..known_then].iter_mut().filter(|it| !it.disturbed) {
            content.pinned_at = content.pinned_at.or(Some(began - 1)).min(Some(self.world.now() - 1));
        }
    }

    pub fn all_records(&self) -> Vec<Id> {
        let contents = self.contents.borrow();
        let ids = contents.iter().enumerate().flat_map(|(at, it)| (1..=it.records).map(move |n| (at, n)));
        ids.collect()
    }

    pub fn delivered(&self) -> BTreeMap<Id, u32> {
        count(self.world.kafka.committed(TOPIC).iter().map(id_in))
    }

    pub fn letters(&self) -> Vec<Value> {
        let letters = self.world.kafka.committed(DEAD_LETTERS);
        letters.iter().map(|letter| serde_json::from_str(letter.text()).unwrap()).collect()
    }

    /// The records that dead letters name.
    fn set_aside(&self) -> BTreeMap<Id, u32> {
        let (contents, mut ids) = (self.contents.borrow(), Vec::new());
        for letter in self.letters() {
            let Some(at) = contents.iter().position(|it| letter["pointer"]["etag"] == *it.info.etag) else {
                continue;
            };
            assert_eq!(letter["source"], contents[at].info.location.to_string());
            ids.extend(letter["record"].as_u64().map(|number| (at, number)));
            let rest = letter["after_record"].as_u64().map(|passed| passed + 1..=contents[at].records);
            ids.extend(rest.into_iter().flatten().map(|number| (at, number)));
        }
        count(ids)
    }

    /// Checks what holds at every moment, and that all that was announced before `time` is dealt with.
    pub fn check(&self, time: i64) {
        let (delivered, set_aside) = (self.delivered(), self.set_aside());
        assert_none_repeated(&delivered);
        assert_none_repeated(&set_aside);
        assert_in_order(&self.world.kafka.committed(TOPIC));
        for (at, content) in self.contents.borrow().iter().enumerate() {
            let mut dealt_with = 0;
            for id in (1..=content.records).map(|number| (at, number)) {
                let (sent, dead) = (delivered.contains_key(&id), set_aside.contains_key(&id));
                let oversized = content.oversized.contains(&id.1);
                assert!(!(sent && dead), "repeated: {id:?} is both delivered and a dead letter");
                assert!(sent || dead || !content.is_owed_by(time), "lost: {id:?}");
                assert!(
                    !dead || oversized || content.corrupt || content.disturbed,
                    "{id:?} is no dead letter"
                );
                let checked_whole = content.size <= self.whole_object_size;
                assert!(!(sent && content.corrupt && checked_whole), "{id:?} is from a corrupt object");
                dealt_with += u64::from(sent || dead);
            }
            let is_whole = dealt_with == 0 || dealt_with == content.records;
            assert!(is_whole || content.size > self.whole_object_size, "content {at} is half delivered");
        }
    }
}
