//! What stands above a table's rows: a `sep=` line, rows to skip, and the names of the columns.

use std::{cmp::Reverse, ops::Range};

use super::{Dialect, Rows, cells};
use crate::{
    Fault, Reading,
    edges::{Edge, Input},
};

pub const MAX_HEADER_SIZE: usize = 256 << 10;
/// How much of the text [`Header::find`] looks at.
pub const SAMPLE: usize = MAX_HEADER_SIZE + (64 << 10);

const SAMPLE_ROWS: usize = 10;
/// As in `Sales, January 5, 2027`.
const USUAL_TITLE_PARTS: usize = 3;
const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub dialect: Dialect,
    /// The row of names, without its line break. Empty if there is none.
    pub names: Range<usize>,
    /// Where the rows begin.
    pub end: usize,
}

impl Header {
    /// `text` has no byte order mark, and is the whole object or at least [`SAMPLE`] bytes of it.
    pub fn find(text: &[u8], tabs: bool, reading: &Reading) -> Result<Header, Fault> {
        let sample = Sample { text: &text[..text.len().min(SAMPLE)], eof: text.len() < SAMPLE };
        let (stated, mut start) = separator_line(text).unzip();
        let given = reading.delimiter_byte().map_err(Fault::new)?.or(stated).or(tabs.then_some(b'\t'));
        let candidates = if given.is_some() { given.as_slice() } else { &DELIMITERS };
        for _ in 0..reading.skip_rows.unwrap_or(0) {
            let Some(next) = sample.after_row(start.unwrap_or(0), candidates[0]) else { break };
            start = Some(next);
        }
        let start = start.unwrap_or(0);

        let named = reading.columns.as_ref().map(Vec::len);
        let delimiter = sample.likeliest(start, candidates, named);
        let first = sample.rows(start, delimiter).next();
        let (names, end) = match (first, named) {
            (Some(row), None) if row.flawed => {
                return Err(Fault::new("the header has a stray quote; see --delimiter and --skip-rows"));
            }
            (Some(row), None) => (row.range, row.next),
            (None, None) if !sample.eof => (0..0, SAMPLE),
            _ => (start..start, start),
        };
        if end > MAX_HEADER_SIZE {
            return Err(Fault::new("the header, with the rows above it, is larger than 256 KiB"));
        }
        if text[names.clone()].contains(&0) {
            return Err(Fault::new(
                "the header has NUL bytes; if the text is UTF-16, use --encoding utf-16le or utf-16be",
            ));
        }
        if reading.skip_rows.is_none()
            && !names.is_empty()
            && sample.is_title(&names, end, delimiter, candidates)
        {
            return Err(Fault::new(
                "the first row does not fit the rows below it; if it is a title, pass the rows above the header \
                 with --skip-rows, and if it is the header, say --skip-rows 0",
            ));
        }
        Ok(Header {
            dialect: Dialect { delimiter, names_at: named.is_none().then_some(names.start) },
            names,
            end,
        })
    }
}

/// Whether more rows could make a reader choose another separator. `head` and `rows` are what
/// [`Header::find`] was given, parted at the header's end.
pub fn separator_is_in_doubt(head: &[u8], rows: &[u8], delimiter: u8) -> bool {
    // A line break counts only once the byte after it is known.
    let ended = [head, b"\n\n"].concat();
    let width = |delimiter| Sample { text: &ended, eof: false }.widths(0, delimiter).next();
    let room = SAMPLE - head.len();
    let rows = Sample { text: &rows[..rows.len().min(room)], eof: rows.len() < room };
    let is_rival = |other| match width(other) {
        Some(0 | 1) => false,
        Some(_) => rows.widths(0, delimiter).any(|cells| Some(cells) != width(delimiter)),
        // It makes a blank row of the header, or finds an open quote there, so the rows decide all.
        None => !head.is_empty(),
    };
    separator_line(head).is_none() && DELIMITERS.into_iter().filter(|&other| other != delimiter).any(is_rival)
}

/// Whether this row would be taken for a `sep=` line if it came first.
pub fn is_separator_line(row: &[u8]) -> bool {
    separator_line(&[&row[..row.len().min(SAMPLE)], b"\n"].concat()).is_some()
}

/// Excel's `sep=;` line: the separator, and the line's length.
fn separator_line(text: &[u8]) -> Option<(u8, usize)> {
    let quote = usize::from(text.starts_with(b"\""));
    let (word, [delimiter, ..]) = text[quote..].split_at_checked(4)? else { return None };
    if !word.eq_ignore_ascii_case(b"sep=") || !delimiter.is_ascii() || b"\"\r\n".contains(delimiter) {
        return None;
    }
    let after = 5 + 2 * quote;
    let end =
        after + text.get(after..)?.iter().take(SAMPLE / 8).take_while(|&byte| byte == delimiter).count();
    match text[end..] {
        [b'\r', b'\n', ..] => Some((*delimiter, end + 2)),
        [b'\r' | b'\n', ..] => Some((*delimiter, end + 1)),
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Sample<'a> {
    text: &'a [u8],
    eof: bool,
}

struct Row {
    range: Range<usize>,
    next: usize,
    flawed: bool,
}

impl Sample<'_> {
    fn edge(self, at: usize, delimiter: u8) -> Edge {
        Rows::new(delimiter).next(Input {
            text: &self.text[at..],
            offset: 0,
            eof: self.eof,
            hold: usize::MAX,
        })
    }

    /// Counts blank rows too, as a spreadsheet's row numbers do.
    fn after_row(self, at: usize, delimiter: u8) -> Option<usize> {
        match self.edge(at, delimiter) {
            Edge::Gap(next) | Edge::Record { next, .. } => Some(at + next),
            _ => (at < self.text.len()).then_some(self.text.len()),
        }
    }

    fn rows(self, mut at: usize, delimiter: u8) -> impl Iterator<Item = Row> {
        std::iter::from_fn(move || {
            loop {
                match self.edge(at, delimiter) {
                    Edge::Gap(length) => at += length,
                    Edge::Record { length, next, flaw } => {
                        let range = at..at + length;
                        at += next;
                        return Some(Row { range, next: at, flawed: flaw.is_some() });
                    }
                    _ => return None,
                }
            }
        })
    }

    /// The number of cells in each of the first rows; none for a flawed row.
    fn widths(self, at: usize, delimiter: u8) -> impl Iterator<Item = usize> {
        let width =
            move |row: Row| if row.flawed { 0 } else { cells(&self.text[row.range], delimiter).count() };
        self.rows(at, delimiter).take(SAMPLE_ROWS).map(width)
    }

    /// Of the separators that the first row shows, the one that the rows below agree with most.
    fn likeliest(self, at: usize, candidates: &[u8], named: Option<usize>) -> u8 {
        let merit = |&delimiter: &u8| {
            let mut widths = self.widths(at, delimiter);
            let first = widths.next().filter(|&width| width > 1)?;
            Some((Some(first) == named, widths.filter(|&width| width == first).count(), first))
        };
        match candidates {
            [only] => *only,
            _ => candidates.iter().copied().min_by_key(|delimiter| Reverse(merit(delimiter))).unwrap_or(b','),
        }
    }

    /// Whether a row as wide as the table stands above a row of words that may be the real header. It may be
    /// a title, which alone has spaces after its commas, or headings for groups of columns, which leave gaps.
    fn is_above_names(self, first: &Range<usize>, below: usize, delimiter: u8) -> bool {
        let rows: Vec<_> = self.rows(below, delimiter).take(SAMPLE_ROWS).collect();
        let [second, third, ..] = &rows[..] else { return false };
        let of = |row: &Range<usize>| cells(&self.text[row.clone()], delimiter).map(|cell| cell.written);
        let is_spaced = |row| of(row).skip(1).any(|cell| cell.starts_with(b" "));
        let is_figure = |cell: &[u8]| cell.iter().take(2).any(u8::is_ascii_digit);
        let is_set_off = second.range.start > below && third.range.start == second.next;
        let has_figures =
            |column| rows[1..].iter().all(|row| of(&row.range).nth(column).is_some_and(is_figure));
        let is_words = of(&second.range).all(|cell| !cell.is_empty() && !is_figure(cell));
        let width = of(first).count();
        let is_prose = is_spaced(first) && !rows.iter().any(|row| is_spaced(&row.range));
        let has_gaps = of(first).any(<[u8]>::is_empty);
        is_words
            && (is_prose && (width <= USUAL_TITLE_PARTS || is_set_off)
                || (is_prose || has_gaps) && (0..width).any(has_figures))
    }

    fn is_title(self, first: &Range<usize>, below: usize, delimiter: u8, candidates: &[u8]) -> bool {
        let names: Vec<_> = cells(&self.text[first.clone()], delimiter).map(|cell| cell.written).collect();
        let mut rows = self.rows(below, delimiter);
        let Some(second) = rows.next() else { return false };
        let second = &self.text[second.range];

        // A spreadsheet pads a title to the table's width.
        if names.len() > 1 && !names[0].is_empty() && names[1..].iter().all(|name| name.is_empty()) {
            let figures =
                cells(second, delimiter).any(|cell| cell.written.first().is_some_and(u8::is_ascii_digit));
            return rows.next().is_some() && (!figures || names[0].contains(&b' '));
        }
        if self.is_above_names(first, below, delimiter) {
            return true;
        }
        // Otherwise a title is narrower than the table that most of the rows below make.
        candidates.iter().any(|&candidate| {
            let filled = |row: Row| {
                let cells = cells(&self.text[row.range], candidate).enumerate();
                cells.filter(|(_, cell)| !cell.written.is_empty()).last().map_or(0, |(index, _)| index + 1)
            };
            let own = if candidate == delimiter { names.len() } else { 1 };
            let widths: Vec<_> = self.rows(below, candidate).take(SAMPLE_ROWS).map(filled).collect();
            let wider = widths.iter().filter(|&&width| width > own).count();
            let fits = names.len() > 1 && self.widths(below, delimiter).any(|width| width == names.len());
            wider >= 2
                && wider * 2 > widths.len()
                && !(fits && (candidate != delimiter || widths[widths.len() - 1] <= own))
        })
    }
}
