//! Makes a record, or a reject, of the text between two edges.

use std::mem::take;

use bytes::Bytes;

use super::{
    Fault, PIECE_BYTES, PIECE_RECORDS, Position, Reject,
    pairs::Pairs,
    table::Table,
    walk::{Ending, Walk},
};
use crate::{Batch, Entry, Field, FieldPath, Reading, Span, edges::Layout, envelope, json, json::Members};

/// A piece in the making.
#[derive(Default)]
pub struct Draft {
    pub batch: Batch,
    /// The values, in formats where they are not slices of the text.
    pub made: Vec<u8>,
    rejects: Vec<Reject>,
    values_are_made: bool,
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.rejects.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.batch.len() + self.rejects.len() >= PIECE_RECORDS
            || self.made.len() + self.batch.extra.len() >= PIECE_BYTES
    }

    /// Hands the piece over, and begins the next with as much room, which spares it growing by copies.
    pub fn finish(&mut self, text: Bytes) -> (Batch, Vec<Reject>) {
        let entries = take_fitted(&mut self.batch.entries, PIECE_RECORDS);
        let mut batch = Batch { entries, ..Batch::default() };
        (batch.extra, batch.headers) = (take(&mut self.batch.extra), take(&mut self.batch.headers));
        if self.values_are_made {
            batch.data = take_fitted(&mut self.made, PIECE_BYTES + PIECE_BYTES / 16).into();
        } else if !batch.is_empty() {
            batch.data = text;
        }
        (batch, take(&mut self.rejects))
    }

    /// Adds the record whose value is what `made` has gained since `start`.
    #[inline]
    pub fn push_made(&mut self, start: usize, number: u64) {
        self.batch.entries.push(Entry::new(Span::new(start, self.made.len()), number));
    }
}

/// Takes the contents in a vector that is at least half full, and leaves one with room for up to `most`.
fn take_fitted<T>(items: &mut Vec<T>, most: usize) -> Vec<T> {
    if items.len() < items.capacity() / 2 {
        let mut fitted = Vec::with_capacity(items.len());
        fitted.append(items);
        items.shrink_to(most);
        return fitted;
    }
    std::mem::replace(items, Vec::with_capacity(items.capacity().min(most)))
}

/// Why a record is not delivered.
pub enum Refusal {
    /// Completes "the record …".
    Flaw(String),
    TooLarge(u64),
    NotText,
    Fault(Fault),
}

enum Kind {
    Line,
    Json,
    LogEvent { head: Bytes, opening: Vec<u8> },
    Row(Table),
    Pair(Pairs),
    Envelope,
}

pub struct Decoder {
    kind: Kind,
    key: Option<FieldPath>,
    limit: usize,
    encoding: Option<String>,
}

impl Decoder {
    pub fn new(position: &Position, reading: &Reading, limit: usize) -> Result<Decoder, Fault> {
        let kind = match position.layout {
            Layout::Lines | Layout::Digest => Kind::Line,
            Layout::Values | Layout::Array | Layout::Cloudtrail => Kind::Json,
            Layout::Cloudwatch => Kind::LogEvent { head: Bytes::new(), opening: Vec::new() },
            Layout::Rows(dialect) => Kind::Row(Table::new(dialect, &position.head, reading)?),
            Layout::Envelopes => Kind::Envelope,
            Layout::Sequencefile => Kind::Pair(Pairs::new(&position.head)?),
        };
        let key = reading.key.as_deref().filter(|_| !matches!(kind, Kind::Row(_))).map(FieldPath::new);
        Ok(Decoder { kind, key, limit, encoding: position.encoding.clone() })
    }

    /// The longest text that can make a record within the limit.
    pub fn longest_source(&self) -> usize {
        match &self.kind {
            Kind::Envelope => envelope::longest(self.limit),
            Kind::Pair(pairs) => pairs.longest_frame(self.limit),
            _ => self.limit,
        }
    }

    #[inline]
    pub fn add(
        &mut self,
        text: &[u8],
        ending: &Ending,
        position: &Position,
        draft: &mut Draft,
    ) -> Result<(), Fault> {
        self.attempt(position.records, ending.offset, draft, |decoder, draft| {
            if let Some(flaw) = ending.flaw {
                return Err(Refusal::Flaw(flaw.into()));
            }
            if ending.length > decoder.longest_source() as u64 {
                return Err(Refusal::TooLarge(ending.length));
            }
            decoder.decode(text, ending, position, draft)?;
            decoder.complete(text, draft)
        })
    }

    /// Takes those of the next lines that need only to be found. It leaves room in the piece for one more.
    #[inline]
    pub fn add_plain_lines(&self, walk: &mut Walk, draft: &mut Draft) {
        if !matches!(self.kind, Kind::Line) || self.key.is_some() || self.encoding.is_some() {
            return;
        }
        let (room, entries) = (PIECE_RECORDS - draft.rejects.len() - 1, &mut draft.batch.entries);
        walk.pass_lines(|line, number| {
            let fits = line.len() <= self.limit && line.end < PIECE_BYTES && entries.len() < room;
            entries.extend(fits.then(|| Entry::new(Span::new(line.start, line.end), number)));
            fits
        });
    }

    /// Whether this is a block of records, which are then taken with [`Decoder::add_from_block`].
    #[inline]
    pub fn open_block(&mut self, text: &[u8], ending: &Ending) -> Result<bool, Fault> {
        let held = ending.length <= self.longest_source() as u64;
        match &mut self.kind {
            Kind::Pair(pairs) if pairs.has_blocks() => {
                pairs.open_block(held.then(|| &text[ending.range.clone()])).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// Adds the record after `place`.
    pub fn add_from_block(&mut self, place: &Position, last: bool, draft: &mut Draft) -> Result<(), Fault> {
        self.attempt(place.records + 1, place.offset, draft, |decoder, draft| {
            let Kind::Pair(pairs) = &mut decoder.kind else { unreachable!("only SequenceFiles have blocks") };
            pairs.add_from_block(place.records + 1, last, draft)?;
            decoder.complete(&[], draft)
        })
    }

    /// Runs `add`, and puts a reject in the place of what it has added if it refuses.
    #[inline]
    fn attempt(
        &mut self,
        record: u64,
        offset: u64,
        draft: &mut Draft,
        add: impl FnOnce(&mut Decoder, &mut Draft) -> Result<(), Refusal>,
    ) -> Result<(), Fault> {
        draft.values_are_made = !matches!(self.kind, Kind::Line | Kind::Json);
        let Draft { batch, made, .. } = &*draft;
        let before = (batch.entries.len(), batch.extra.len(), batch.headers.len(), made.len());
        let Err(refusal) = add(self, draft) else { return Ok(()) };
        draft.batch.entries.truncate(before.0);
        draft.batch.extra.truncate(before.1);
        draft.batch.headers.truncate(before.2);
        draft.made.truncate(before.3);
        draft.rejects.push(Reject { record, offset, reason: self.reason(refusal)? });
        Ok(())
    }

    #[cold]
    fn reason(&self, refusal: Refusal) -> Result<String, Fault> {
        Ok(match (refusal, &self.encoding) {
            (Refusal::Flaw(flaw), _) => format!("the record {flaw}"),
            (Refusal::TooLarge(size), _) => {
                format!("the record is too large: {size} bytes, where --max-record-size is {}", self.limit)
            }
            (Refusal::NotText, None) => {
                "the record is not UTF-8; name its encoding with --encoding, such as windows-1252".into()
            }
            (Refusal::NotText, Some(name)) => format!("the record is not valid {name}; see --encoding"),
            (Refusal::Fault(fault), _) => return Err(fault),
        })
    }

    #[inline]
    fn decode(
        &mut self,
        text: &[u8],
        ending: &Ending,
        position: &Position,
        draft: &mut Draft,
    ) -> Result<(), Refusal> {
        let (source, number) = (&text[ending.range.clone()], position.records);
        let any_bytes = matches!(self.kind, Kind::Line | Kind::Pair(_)) && self.encoding.is_none();
        if !any_bytes && !source.is_ascii() && simdutf8::basic::from_utf8(source).is_err() {
            return Err(Refusal::NotText);
        }
        match &mut self.kind {
            Kind::Line | Kind::Json => {
                draft.batch.entries.push(Entry::new(Span::new(ending.range.start, ending.range.end), number));
            }
            Kind::Row(table) => table.add(source, number, self.limit, draft)?,
            Kind::Pair(pairs) => pairs.add_record(source, number, self.limit, draft)?,
            Kind::Envelope => envelope::read(source, number, draft)?,
            Kind::LogEvent { head, opening } => {
                if head.as_ptr() != position.head.as_ptr() {
                    *opening = log_event_opening(&position.head).ok_or(Refusal::NotText)?;
                    *head = position.head.clone();
                }
                let [b'{', members @ ..] = source else {
                    return Err(Refusal::Flaw("is not a log event".into()));
                };
                let start = draft.made.len();
                draft.made.extend_from_slice(opening);
                if opening.len() > 1 && members[json::skip_space(members, 0)] != b'}' {
                    draft.made.push(b',');
                }
                draft.made.extend_from_slice(members);
                draft.push_made(start, number);
            }
        }
        Ok(())
    }

    /// Sets the key of the record added last, and checks its size.
    #[inline]
    fn complete(&self, text: &[u8], draft: &mut Draft) -> Result<(), Refusal> {
        let batch = &mut draft.batch;
        let index = batch.len() - 1;
        let value = batch.entries[index].value.of(if draft.values_are_made { &draft.made } else { text });
        let value = value.unwrap_or_default();
        if let Some(path) = &self.key {
            match path.find(value) {
                Some(Field::Nested(written)) => batch.set_key(index, Some(written)),
                Some(field) => batch.set_key(index, field.text()),
                None => batch.set_key(index, None),
            }
            // The key now decides, in the place of an envelope's partition.
            batch.entries[index].partition = Entry::ANY_PARTITION;
        }
        let entry = &batch.entries[index];
        let headers = entry.headers.of(&batch.headers).unwrap_or_default().iter();
        let size = value.len()
            + entry.key.length()
            + headers.map(|&(name, value)| name.length() + value.length()).sum::<usize>();
        if size > self.limit { Err(Refusal::TooLarge(size as u64)) } else { Ok(()) }
    }
}

/// The start of each of a delivery's records: `{"owner":…,"logGroup":…,"logStream":…`.
fn log_event_opening(head: &[u8]) -> Option<Vec<u8>> {
    let delivery = [head, b"}"].concat();
    let mut opening = vec![b'{'];
    for (name, value) in Members::of(&delivery) {
        if matches!(name, b"owner" | b"logGroup" | b"logStream") {
            let lead: &[u8] = if opening.len() > 1 { b",\"" } else { b"\"" };
            [lead, name, b"\":", value].iter().for_each(|part| opening.extend_from_slice(part));
        }
    }
    str::from_utf8(&opening).is_ok().then_some(opening)
}
