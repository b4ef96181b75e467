//! Records that say who they are, and what the scenarios do with them.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    time::Duration,
};

use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use millrace_engine::{Context, ErrorKind, Location, Result};
use millrace_sim::{Outcome, World, kafka::Message};

/// The content that a record is from, and its number there.
pub type Id = (usize, u64);

/// A line of at least `length` bytes, with its line break.
pub fn line((content, number): Id, length: usize) -> Vec<u8> {
    let mut line = format!("{content}:{number} ").into_bytes();
    line.extend_from_slice(&b"x".repeat(length.saturating_sub(line.len())));
    line.push(b'\n');
    line
}

pub fn id_of(record: &[u8]) -> Id {
    let parse = || {
        let end = record.iter().position(|byte| *byte == b' ')?;
        let (content, number) = str::from_utf8(&record[..end]).ok()?.split_once(':')?;
        Some((content.parse().ok()?, number.parse().ok()?))
    };
    parse().unwrap_or_else(|| {
        panic!("nobody wrote the record {}", record[..record.len().min(80)].escape_ascii())
    })
}

pub fn id_in(message: &Message) -> Id {
    id_of(message.value.as_deref().unwrap_or_default())
}

pub fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

/// Reads only a first gzip member, as some readers do.
pub fn ids_in_object(at: &Location, body: &Bytes) -> Vec<Id> {
    let mut text = body.to_vec();
    if at.key.ends_with(".gz") {
        text.clear();
        GzDecoder::new(&body[..]).read_to_end(&mut text).unwrap_or_else(|error| panic!("{at}: {error}"));
    }
    assert_eq!(text.last(), Some(&b'\n'), "{at} is partial");
    text.split_inclusive(|byte| *byte == b'\n').map(id_of).collect()
}

pub fn count(ids: impl IntoIterator<Item = Id>) -> BTreeMap<Id, u32> {
    let mut counts = BTreeMap::new();
    ids.into_iter().for_each(|id| *counts.entry(id).or_default() += 1);
    counts
}

#[track_caller]
pub fn assert_none_repeated(counts: &BTreeMap<Id, u32>) {
    let repeated: Vec<_> = counts.iter().filter(|(_, times)| **times > 1).collect();
    assert!(repeated.is_empty(), "repeated: {repeated:?}");
}

#[track_caller]
pub fn assert_none_lost(counts: &BTreeMap<Id, u32>, expected: impl IntoIterator<Item = Id>) {
    let lost: Vec<_> = expected.into_iter().filter(|id| !counts.contains_key(id)).collect();
    assert!(lost.is_empty(), "lost: {lost:?}");
}

#[track_caller]
pub fn assert_in_order(messages: &[Message]) {
    let mut last = BTreeMap::new();
    for message in messages {
        let (content, number) = id_in(message);
        let before = last.insert((content, message.partition), number);
        assert!(before < Some(number), "out of order: {content}:{number} follows {before:?}");
    }
}

/// Every record that a job ever made visible below `prefix`, with no object replaced.
pub fn published(world: &World, prefix: &Location) -> Vec<(Location, Vec<Id>)> {
    let mut objects: Vec<(Location, _)> = Vec::new();
    for change in world.s3.changes(prefix).into_iter().filter(|it| it.location.name() != "_SUCCESS") {
        let Some(body) = &change.after else { continue };
        assert!(objects.iter().all(|(at, _)| *at != change.location), "{} was replaced", change.location);
        objects.push((change.location.clone(), ids_in_object(&change.location, body)));
    }
    objects
}

pub fn is_stopped<T>(outcome: &Outcome<T>) -> bool {
    outcome.error().is_some_and(|error| error.kind == ErrorKind::Stopped)
}

/// Once the faults have ended, runs a job until it finishes or stops. Late requests and runs that
/// wake can still get in its way a few times.
pub async fn finish<T: Clone + 'static>(
    world: &World,
    name: &str,
    job: impl AsyncFnOnce(&Context) -> Result<T> + Clone + 'static,
) -> Outcome<T> {
    let mut errors = Vec::new();
    for _ in 0..4 {
        let outcome = world.spawn(name, job.clone()).await;
        if outcome.finished() || is_stopped(&outcome) {
            return outcome;
        }
        errors.push(outcome.error().cloned());
        world.sleep(Duration::from_secs(45)).await;
    }
    panic!("{name} does not finish although the faults have ended: {errors:?}");
}
