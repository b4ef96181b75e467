//! Reads an object's records from its bytes, as they arrive.

mod cut;
pub(crate) mod decode;
mod expand;
mod inflate;
mod pairs;
mod position;
pub(crate) mod source;
mod table;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod walk;
mod window;

use bytes::Bytes;
pub use cut::{Cut, CutAt, Cutter};
use decode::{Decoder, Draft};
pub use position::Position;
use source::Convert;
use walk::{Found, Walk};

use crate::{Batch, Reading};

/// The ceiling on `max_record_size`; a larger one counts as this.
pub const MAX_RECORD_SIZE: usize = 16 << 20;

const PIECE_BYTES: usize = 1 << 20;
const PIECE_RECORDS: usize = 8192;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most steps are pieces, and none is stored")]
pub enum Step {
    NeedInput,
    Piece(Piece),
    End,
}

/// About 1 MiB or 8192 records at most. It is empty where much work gave no record.
#[derive(Debug)]
pub struct Piece {
    pub batch: Batch,
    pub rejects: Vec<Reject>,
    /// Just after this piece.
    pub position: Position,
}

/// A record that cannot be delivered. Reading goes on after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject {
    pub record: u64,
    /// In the decompressed object; where its encoding is converted, in that text as UTF-8.
    pub offset: u64,
    pub reason: String,
}

/// The rest of the object cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Fault {
    pub reason: String,
}

impl Fault {
    pub(crate) fn new(reason: impl Into<String>) -> Fault {
        Fault { reason: reason.into() }
    }
}

pub struct Reader {
    walk: Walk,
    max_record_size: usize,
    /// Once the layout is known.
    decoder: Option<Decoder>,
    /// Empty between steps.
    draft: Draft,
    /// The place inside the SequenceFile block that the walk has just passed, until it is all read.
    in_block: Option<Position>,
    resumed: Position,
    /// Reported after the records that came before it, and from then on.
    fault: Option<Fault>,
}

impl Reader {
    pub fn new(
        key_name: &str,
        reading: &Reading,
        max_record_size: usize,
        resume: Option<&Position>,
    ) -> Result<Reader, Fault> {
        let walk = Walk::new(key_name, reading, Convert::All, resume)?;
        Ok(Reader {
            walk,
            max_record_size: max_record_size.min(MAX_RECORD_SIZE),
            decoder: None,
            draft: Draft::default(),
            in_block: None,
            resumed: resume.cloned().unwrap_or_default(),
            fault: None,
        })
    }

    /// The stored byte to begin feeding from. It is always inside the object.
    pub fn start_offset(&self) -> u64 {
        self.walk.start_offset()
    }

    /// Call at first, and after [`Step::NeedInput`].
    pub fn push(&mut self, chunk: Bytes) {
        self.walk.source.input().append(chunk);
    }

    /// There is no more input.
    pub fn finish(&mut self) {
        self.walk.source.input().closed = true;
    }

    /// How far into the decompressed object reading has come.
    pub fn decoded_bytes(&self) -> u64 {
        self.walk.source.decoded()
    }

    /// Takes bounded work and memory.
    pub fn step(&mut self) -> Result<Step, Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let mut draft = std::mem::take(&mut self.draft);
        let outcome = self.read(&mut draft);
        self.draft = draft;
        self.fault = outcome.as_ref().err().cloned();
        if self.draft.is_empty()
            && let Some(step) = outcome?
        {
            return Ok(step);
        }
        let (batch, rejects) = self.draft.finish(self.walk.take());
        let reached = self.in_block.as_ref().unwrap_or(&self.walk.position);
        let position = if reached.records > self.resumed.records { reached } else { &self.resumed };
        Ok(Step::Piece(Piece { batch, rejects, position: position.clone() }))
    }

    /// Returns the step to report if `draft` stays empty; `None` if there is only more to do.
    fn read(&mut self, draft: &mut Draft) -> Result<Option<Step>, Fault> {
        let walk = &mut self.walk;
        let mut fills = 0;
        loop {
            if self.decoder.is_none() && walk.settle()? {
                let decoder = Decoder::new(&walk.position, &walk.reading, self.max_record_size)?;
                walk.hold = decoder.longest_source();
                self.decoder = Some(decoder);
            }
            while let Some(decoder) = &mut self.decoder {
                if let Some(place) = &mut self.in_block {
                    let last = place.records + 1 == walk.position.records;
                    if place.records < self.resumed.records {
                        decoder.add_from_block(place, last, &mut Draft::default())?;
                    } else {
                        decoder.add_from_block(place, last, draft)?;
                    }
                    (place.records, place.within) = (place.records + 1, place.within + 1);
                    self.in_block.take_if(|_| last);
                    if draft.is_full() {
                        return Ok(None);
                    }
                    continue;
                }
                decoder.add_plain_lines(walk, draft);
                let records = walk.position.records;
                match walk.next()? {
                    Found::Dry => break,
                    Found::End => return Ok(Some(Step::End)),
                    Found::Gap(_) | Found::Part(_) => {}
                    Found::Record(ending) => {
                        let before = |walk: &Walk| Position {
                            records,
                            offset: ending.offset,
                            ..walk.position.clone()
                        };
                        match decoder.open_block(walk.text(), &ending) {
                            Ok(true) => self.in_block = Some(before(walk)),
                            other => other
                                .and_then(|_| decoder.add(walk.text(), &ending, &walk.position, draft))
                                .inspect_err(|_| walk.position = before(walk))?,
                        }
                    }
                }
                if walk.passed() >= PIECE_BYTES || draft.is_full() {
                    return Ok(None);
                }
            }
            if !draft.is_empty() || fills == FILLS_A_STEP {
                return Ok(None);
            }
            fills += 1;
            if !walk.fill()? {
                return Ok(Some(Step::NeedInput));
            }
        }
    }
}

/// Enough that a step is seldom empty in the ordinary course.
const FILLS_A_STEP: usize = 4;
