//! Finds where records begin and end. What a record holds is the business of others.
//!
//! Each scanner sees the text from the start of the current record, remembers how far it has looked, and
//! finds the same edges however the text arrives and however much of it may be held.

pub mod csv;
mod elements;
pub(crate) mod frames;
pub(crate) mod lines;
mod values;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
pub(crate) use values::Backtrack;

use crate::{Fault, Format, Position};

/// How records lie in an object's text. Stored in positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Layout {
    #[default]
    Lines,
    Envelopes,
    Values,
    Array,
    Cloudtrail,
    Cloudwatch,
    Rows(csv::Dialect),
    Sequencefile,
    /// A CloudTrail digest, which holds no records.
    Digest,
}

impl Layout {
    pub fn format(self) -> Format {
        match self {
            Layout::Lines => Format::Lines,
            Layout::Envelopes => Format::Envelope,
            Layout::Values | Layout::Array => Format::Json,
            Layout::Cloudtrail | Layout::Digest => Format::Cloudtrail,
            Layout::Cloudwatch => Format::Cloudwatch,
            Layout::Rows(dialect) if dialect.delimiter == b'\t' => Format::Tsv,
            Layout::Rows(_) => Format::Csv,
            Layout::Sequencefile => Format::Sequencefile,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub text: &'a [u8],
    /// Of `text`, in the object's text.
    pub offset: u64,
    pub eof: bool,
    /// A record longer than this is let go of in parts.
    pub hold: usize,
}

/// What the text begins with. The caller drops those bytes before it asks again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Edge {
    /// Nothing can be said without more text; or there is no more, and it is all read.
    Dry,
    /// Bytes of no record.
    Gap(usize),
    /// Bytes of a record that is too long to hold, and goes on.
    Part(usize),
    /// A record, or its last part, and then its line break up to `next`.
    Record { length: usize, next: usize, flaw: Option<&'static str> },
}

impl Input<'_> {
    /// For an unfinished record whose first `certain` bytes will not be looked at again.
    fn unfinished(self, certain: usize) -> Edge {
        if certain > self.hold { Edge::Part(certain) } else { Edge::Dry }
    }
}

pub(crate) enum Scanner {
    Lines(lines::Lines),
    Values(values::Values),
    Elements(elements::Elements),
    Rows(csv::Rows),
    Frames(frames::Frames),
    Nothing,
}

impl Scanner {
    /// A scanner for the text from `position` on.
    pub fn at(position: &Position) -> Result<Scanner, Fault> {
        Ok(match position.layout {
            Layout::Lines | Layout::Envelopes => Scanner::Lines(lines::Lines::default()),
            Layout::Values => Scanner::Values(values::Values::new(position.backtrack)),
            Layout::Array | Layout::Cloudtrail | Layout::Cloudwatch => {
                Scanner::Elements(elements::Elements::at(position))
            }
            Layout::Rows(dialect) => Scanner::Rows(csv::Rows::new(dialect.delimiter)),
            Layout::Sequencefile => Scanner::Frames(frames::Frames::at(position)?),
            Layout::Digest => Scanner::Nothing,
        })
    }

    #[inline]
    pub fn next(&mut self, input: Input) -> Result<Edge, Fault> {
        Ok(match self {
            Scanner::Lines(lines) => lines.next(input),
            Scanner::Values(values) => values.next(input),
            Scanner::Elements(elements) => return elements.next(input),
            Scanner::Rows(rows) => rows.next(input),
            Scanner::Frames(frames) => return frames.next(input),
            Scanner::Nothing if input.text.is_empty() => Edge::Dry,
            Scanner::Nothing => Edge::Gap(input.text.len()),
        })
    }

    /// After a record or a block, counts it, and notes what a new scanner would have to know to go on from there.
    #[inline]
    pub fn save(&self, position: &mut Position) {
        position.records += if let Scanner::Frames(frames) = self { frames.records } else { 1 };
        match self {
            Scanner::Values(values) => position.backtrack = values.backtrack,
            Scanner::Elements(elements) if elements.head.as_ptr() != position.head.as_ptr() => {
                position.head = elements.head.clone();
            }
            _ => {}
        }
    }

    /// The head that the current record has, where that changes within an object.
    pub fn head(&self) -> Option<&Bytes> {
        if let Scanner::Elements(elements) = self { Some(&elements.head) } else { None }
    }
}
