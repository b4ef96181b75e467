//! Delivering one claimed object.

use bytes::Bytes;
use millrace_codec::{Batch, Entry, MAX_RECORD_SIZE, Piece, Position, Reject};

use super::{
    cursor::{Inside, Place},
    dealer::spread,
    letter::{Letter, Part, Selection},
    pieces::{Pieces, Unreadable, is_restored},
    pipeline::{Pipeline, Step, Steps},
    pointer::Pointer,
    prepare::{Owned, Share},
    run::Run,
};
use crate::{Error, Result};

/// What Kafka counts against a topic's limit beside a record's key, value and headers.
const BATCH_OVERHEAD: usize = 128;
const SOURCE_HEADER: &[u8] = b"millrace.source";
const RECORD_HEADER: &[u8] = b"millrace.record";
/// An object's first steps wait until this much of it is read. Most bad objects so show before any of
/// them is sent; for the rest, up to the whole-object size, the transaction is aborted.
const HELD_BACK: usize = 2 << 20;

pub struct Delivery<'a> {
    pipeline: &'a Pipeline<'a>,
    offset: i64,
    /// With the settings in force.
    pointer: Pointer,
    url: String,
    selection: Selection,
    fetched: Option<(Bytes, Share<'a>)>,
    resume: Option<Inside>,
    partition: i32,
    dead_letters: u64,
    /// The records that are dealt with for good, unless the transaction fails.
    passed: u64,
    /// Whether steps have gone out that no cursor covers yet.
    exposed: bool,
}

impl<'a> Delivery<'a> {
    pub fn new(
        pipeline: &'a Pipeline<'a>,
        offset: i64,
        object: Owned<'a>,
        inside: Option<Inside>,
    ) -> Delivery<'a> {
        let Run { options, topics, .. } = pipeline.lane.run;
        let Owned { mut pointer, selection, inherited, fetched } = object;
        // A topic that was created again has none of the earlier records.
        let resume = inside.into_iter().chain(inherited).find(|inside| inside.topic_id == topics.records.id);
        let partitions = topics.records.partitions;
        let in_turn = (offset + i64::from(pipeline.lane.number)) % i64::from(partitions);
        let mut partition =
            pointer.series.as_ref().map_or(in_turn as i32, |series| spread(series, partitions));
        let (mut dead_letters, mut passed) = (0, 0);
        pointer.handling = pointer.handling.or(&options.target.handling);
        if let Some(inside) = &resume {
            pointer.handling = inside.handling.clone();
            (partition, dead_letters, passed) =
                (inside.partition, inside.dead_letters, inside.position.records());
        }
        let url = pointer.location().to_string();
        Delivery {
            pipeline,
            offset,
            pointer,
            url,
            selection,
            fetched,
            resume,
            partition,
            dead_letters,
            passed,
            exposed: false,
        }
    }

    /// Returns whether the object was read to its end.
    pub async fn run(mut self, steps: &mut Steps) -> Result<bool> {
        let unreadable = &self.pipeline.lane.unreadable;
        let known = unreadable.borrow().get(&self.offset).cloned();
        let reason = match known {
            Some(reason) => reason,
            None => match self.read(steps).await {
                Ok(None) => return Ok(true),
                Ok(Some(reason)) | Err(Unreadable::Data(reason)) => reason,
                Err(Unreadable::Surroundings(error)) => return Err(error),
            },
        };
        if self.exposed {
            unreadable.borrow_mut().insert(self.offset, reason);
            steps.send(Step::StartOver).await;
            return std::future::pending().await;
        }
        steps.send(Step::Letters(self.selection.give_up(&self.pointer, self.passed, &reason))).await;
        Ok(false)
    }

    /// Sends the selected records. Returns why it gave up on the rest, if it did.
    async fn read(&mut self, steps: &mut Steps) -> Result<Option<String>, Unreadable> {
        let Run { context, options, .. } = self.pipeline.lane.run;
        let (fetched, _share) = self.fetched.take().unzip();
        let resume = self.resume.as_ref().map(|inside| &inside.position);
        let (reading, limit) = (&self.pointer.handling.reading, self.max_record_size());
        let mut pieces = Pieces::open(context, &self.pointer, reading, limit, resume, fetched).await?;

        let mut whole = self.resume.is_none() && pieces.size <= options.whole_object_size;
        let (mut held, mut weight, mut read) = (Vec::new(), 0, self.passed);
        let mut gave_up = None;
        while gave_up.is_none()
            && self.selection.beyond(read).next().is_some()
            && let Some(Piece { mut batch, rejects, position }) = pieces.next().await?
        {
            read = read.max(position.records());
            let mut letters = self.sort_out(&mut batch, rejects)?;
            let room = options.max_dead_letters.saturating_sub(self.dead_letters);
            if let Some(&Letter { part: Some(Part::Record(first_over)), .. }) = letters.get(room as usize) {
                letters.truncate(room as usize);
                batch.entries.retain(|entry| entry.number < first_over);
                read = first_over - 1;
                gave_up =
                    Some(format!("more than {} bad records (--max-dead-letters)", options.max_dead_letters));
            }
            self.dead_letters += letters.len() as u64;

            weight += batch.weight() + letters.len() * size_of::<Letter>();
            held.extend((!batch.is_empty()).then_some(Step::Records { batch, partition: self.partition }));
            held.extend((!letters.is_empty()).then_some(Step::Letters(letters)));
            whole &= pieces.decoded_bytes() <= options.whole_object_size;
            if !whole || weight > HELD_BACK {
                self.exposed |= !held.is_empty();
                for step in held.drain(..) {
                    steps.send(step).await;
                }
            }
            if !whole && gave_up.is_none() {
                (self.passed, self.exposed) = (read, false);
                steps.reach(self.place(position)).await;
            }
        }
        for step in held {
            steps.send(step).await;
        }
        (self.passed, self.exposed) = (read, false);
        // A redrive can name a record that its new settings do not find.
        let missed = matches!(self.selection.beyond(read).next(), Some(Part::Record(_)));
        Ok(gave_up.or_else(|| missed.then(|| "with these settings the object has no such record".to_owned())))
    }

    fn place(&self, position: Position) -> Place {
        let topic_id = self.pipeline.lane.run.topics.records.id.clone();
        let (handling, partition, dead_letters) =
            (self.pointer.handling.clone(), self.partition, self.dead_letters);
        Place {
            next: self.offset,
            inside: Some(Inside { topic_id, position, handling, partition, dead_letters }),
        }
    }

    fn has_source_headers(&self) -> bool {
        self.pointer.handling.source_headers == Some(true)
    }

    fn max_record_size(&self) -> usize {
        let headers = if self.has_source_headers() { self.url.len() + 64 } else { 0 };
        let taken = self
            .pipeline
            .config
            .max_message_bytes
            .min(MAX_RECORD_SIZE)
            .saturating_sub(BATCH_OVERHEAD + headers);
        self.pointer.handling.max_record_size.map_or(taken, |asked| taken.min(asked as usize))
    }

    /// Leaves in `batch` what is to be sent, and returns the dead letters, in the records' order.
    fn sort_out(&self, batch: &mut Batch, mut rejects: Vec<Reject>) -> Result<Vec<Letter>> {
        if !self.selection.is_all() {
            batch.entries.retain(|entry| self.selection.contains(entry.number));
            rejects.retain(|reject| self.selection.contains(reject.record));
        }
        let letter = |number, byte_offset, reason| Letter {
            byte_offset,
            ..Letter::new(&self.pointer, Some(Part::Record(number)), reason)
        };
        // One more than can be sent shows that there were too many.
        let most = self.pipeline.lane.run.options.max_dead_letters.saturating_add(1) as usize;
        let mut bad: Vec<_> =
            rejects.into_iter().map(|reject| (reject.record, Some(reject.offset), reject.reason)).collect();
        if self.pipeline.config.compacted {
            let reason = "the record has no key, which a compacted topic refuses: give --key";
            let keyless = batch.entries.extract_if(.., |entry| entry.key.of(&batch.extra).is_none());
            bad.extend(keyless.map(|entry| (entry.number, None, reason.to_owned())));
            bad.sort_by_key(|&(number, ..)| number);
        }
        if is_restored(batch) {
            self.check_restorable(batch)?;
        }
        if self.has_source_headers() {
            add_source_headers(batch, &self.url);
        }
        Ok(bad
            .into_iter()
            .take(most)
            .map(|(number, offset, reason)| letter(number, offset, reason))
            .collect())
    }

    /// An envelope keeps its partition and its timestamp, so the topic has to take both.
    fn check_restorable(&self, batch: &Batch) -> Result<()> {
        let (Run { context, topics, .. }, config) = (self.pipeline.lane.run, self.pipeline.config);
        let (topic, url) = (&topics.records, &self.url);
        if let Some(Entry { partition, .. }) =
            batch.entries.iter().find(|entry| entry.partition >= topic.partitions)
        {
            let needed = partition + 1;
            let name = &topic.name;
            return Err(Error::failed(format!(
                "{url} has records of partition {partition}: give {name} {needed} or more"
            )));
        }
        let oldest_kept =
            config.retention_ms.filter(|_| !config.log_append_time).map_or(0, |ms| context.now() - ms);
        if batch.entries.iter().any(|entry| (0..oldest_kept).contains(&entry.timestamp)) {
            let name = &topic.name;
            return Err(Error::failed(format!(
                "{url} has records that {name} would delete at once: raise its retention.ms"
            )));
        }
        Ok(())
    }
}

pub fn add_source_headers(batch: &mut Batch, url: &str) {
    for index in 0..batch.len() {
        let number = batch.entries[index].number.to_string();
        batch.add_header(index, SOURCE_HEADER, Some(url.as_bytes()));
        batch.add_header(index, RECORD_HEADER, Some(number.as_bytes()));
    }
}
