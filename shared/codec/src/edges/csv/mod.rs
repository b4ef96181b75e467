//! Rows of separated values.
//!
//! Scanned here and not by `csv-core`, which reads on past a stray or unclosed quote without a word, and so
//! turns two rows into one wrong record.

mod header;

use std::borrow::Cow;

pub use header::{Header, MAX_HEADER_SIZE, SAMPLE, is_separator_line, separator_is_in_doubt};
use serde::{Deserialize, Serialize};

use super::{Edge, Input};

/// A longer row is a record even if its cells are all empty. Less than is ever held.
const MAX_BLANK: usize = 32 << 10;

/// Stored in positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    /// Where the row of names begins in the header's bytes. `None` if `--columns` gave the names.
    pub names_at: Option<usize>,
}

pub(crate) struct Rows {
    delimiter: u8,
    row: Row,
}

#[derive(Default)]
struct Row {
    scanned: usize,
    quoted: bool,
    /// The quoted cell holds a line break.
    spans_lines: bool,
    /// The byte before the text, once a part has been let go of.
    before: Option<u8>,
    flaw: Option<&'static str>,
}

impl Rows {
    pub fn new(delimiter: u8) -> Rows {
        Rows { delimiter, row: Row::default() }
    }

    #[inline]
    pub fn next(&mut self, input: Input) -> Edge {
        let text = input.text;
        let Some((length, next)) = self.row_end(text, input.eof) else {
            let edge = input.unfinished(self.row.scanned);
            if let Edge::Part(length) = edge {
                (self.row.before, self.row.scanned) = (Some(text[length - 1]), 0);
            }
            return edge;
        };
        let Row { before, flaw, .. } = std::mem::take(&mut self.row);
        // A spreadsheet saves an empty row as its separators, and DOS ends a file with control-Z.
        let empty = |&byte: &u8| byte == self.delimiter || matches!(byte, b' ' | b'\t' | 0x1A);
        if before.is_none() && length <= MAX_BLANK && text[..length].iter().all(empty) {
            return if next == 0 { Edge::Dry } else { Edge::Gap(next) };
        }
        Edge::Record { length, next, flaw }
    }

    /// Where the row ends, without and with its line break.
    #[inline]
    fn row_end(&mut self, text: &[u8], eof: bool) -> Option<(usize, usize)> {
        let row = &mut self.row;
        loop {
            let Some(found) = memchr::memchr3(b'"', b'\n', b'\r', &text[row.scanned..]) else {
                row.scanned = text.len();
                if eof && row.quoted {
                    row.flaw = Some("opens a quote that is never closed, and so takes in every row after it");
                }
                return eof.then_some((text.len(), text.len()));
            };
            let at = row.scanned + found;
            let after = text.get(at + 1).copied();
            if after.is_none() && !eof {
                row.scanned = at;
                return None;
            }
            row.scanned = at + 1;
            match (text[at], row.quoted, after) {
                (b'"', false, _) => {
                    let before = at.checked_sub(1).map(|before| text[before]).or(row.before);
                    row.quoted = before.is_none_or(|byte| byte == self.delimiter);
                    row.spans_lines = false;
                }
                (b'"', true, Some(b'"')) => row.scanned += 1,
                (b'"', true, _) => {
                    row.quoted = false;
                    let ends_cell =
                        after.is_none_or(|byte| byte == self.delimiter || b"\r\n".contains(&byte));
                    // Many programs write TSV without quoting, so there `"Hi" she said` is plain text.
                    if !ends_cell && (self.delimiter != b'\t' || row.spans_lines) {
                        row.flaw = Some(
                            "has text after a closing quote: a quote is stray, or --delimiter is needed",
                        );
                    }
                }
                (_, true, _) => row.spans_lines = true,
                (b'\r', _, Some(b'\n')) => return Some((at, at + 2)),
                _ => return Some((at, at + 1)),
            }
        }
    }
}

pub(crate) struct Cell<'a> {
    /// Without the quotes around it.
    pub written: &'a [u8],
    /// Each quote in it is written twice.
    pub doubled: bool,
    pub quoted: bool,
}

impl<'a> Cell<'a> {
    pub fn follows_space(&self) -> bool {
        !self.quoted && self.written.starts_with(b" ")
    }

    /// The cell in a table that has a space after each separator.
    pub fn unspaced(self) -> Cell<'a> {
        match self.written {
            _ if self.quoted => self,
            [b' ', b'"', written @ .., b'"'] => Cell { written, doubled: true, quoted: true },
            [b' ', written @ ..] => Cell { written, ..self },
            _ => self,
        }
    }

    pub fn text(&self) -> Cow<'a, [u8]> {
        if !self.doubled {
            return Cow::Borrowed(self.written);
        }
        let mut skip = false;
        let once = self.written.iter().filter(|&&byte| {
            skip = byte == b'"' && !skip;
            !skip
        });
        Cow::Owned(once.copied().collect())
    }
}

/// The cells of a whole row.
#[inline]
pub(crate) fn cells(row: &[u8], delimiter: u8) -> impl Iterator<Item = Cell<'_>> {
    let mut rest = Some(row);
    std::iter::from_fn(move || {
        let text = rest?;
        let (mut at, mut doubled) = (0, false);
        if text.first() == Some(&b'"') {
            loop {
                at = memchr::memchr(b'"', &text[at + 1..]).map_or(text.len(), |found| at + found + 2);
                if text.get(at) != Some(&b'"') {
                    break;
                }
                doubled = true;
            }
        }
        let end = find(text, at, delimiter);
        rest = text.get(end + 1..);
        Some(match &text[..end] {
            [b'"', written @ .., b'"'] if at == end => Cell { written, doubled, quoted: true },
            written => Cell { written, doubled: false, quoted: false },
        })
    })
}

/// The first `byte` from `at` on, or the end. Cells are too short for a call to `memchr` to pay.
#[inline(always)]
fn find(text: &[u8], mut at: usize, byte: u8) -> usize {
    const ONES: u64 = u64::MAX / 255;
    while let Some(word) = text.get(at..at + 8).and_then(|bytes| bytes.try_into().ok()) {
        let word = u64::from_le_bytes(word) ^ (ONES * u64::from(byte));
        let found = word.wrapping_sub(ONES) & !word & (ONES * 0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + text[at..].iter().take_while(|&&other| other != byte).count()
}
