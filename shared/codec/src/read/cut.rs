//! Cuts an object into pieces of its own format, at the edges that the reader would find.

use std::ops::Range;

use bytes::Bytes;

use super::{
    FILLS_A_STEP, Fault, PIECE_BYTES, Position,
    source::Convert,
    walk::{Found, Walk},
};
use crate::{
    Codec, Format, Reading,
    edges::{Layout, csv},
    sniff,
};

/// A longer array would hide from the reader that other values follow it.
const LONG_ARRAY: usize = sniff::ARRAY_HEAD / 2;

/// A piece ends with the record that reaches either limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CutAt {
    /// Records, malformed ones included.
    pub lines: Option<u64>,
    /// Bytes before compression.
    pub size: Option<u64>,
}

#[derive(Debug)]
pub enum Cut {
    NeedInput,
    /// More of the current piece, not compressed. Empty where much work gave none.
    Bytes(Bytes),
    /// The current piece is whole. A cutter that resumes at `position` makes the pieces after it.
    PieceEnd {
        position: Position,
        records: u64,
    },
    /// Comes after the last piece's end. An object without records has no pieces.
    End,
}

/// Fed like a [`Reader`](crate::Reader). Records keep their bytes, however long or malformed, except that
/// text in an encoding of several bytes a character becomes UTF-8 with a byte order mark.
pub struct Cutter {
    walk: Walk,
    piece: Draft,
    limits: CutAt,
    ended: Option<Cut>,
}

/// The piece in the making.
#[derive(Default)]
struct Draft {
    out: Vec<u8>,
    handed_on: u64,
    /// The records before the piece, once it has begun.
    first: Option<u64>,
    in_record: bool,
    head: Bytes,
    /// So far the piece is one JSON array, which would be read as its elements. It is held back.
    lone_array: bool,
    /// That array has been put in another, so the piece can take nothing more.
    wrapped: bool,
}

impl Cutter {
    pub fn new(
        key_name: &str,
        reading: &Reading,
        limits: CutAt,
        resume: Option<&Position>,
    ) -> Result<Cutter, Fault> {
        let mut walk = Walk::new(key_name, reading, Convert::MultiByte, resume)?;
        walk.hold = LONG_ARRAY;
        Ok(Cutter { walk, piece: Draft::default(), limits, ended: None })
    }

    /// The stored byte to begin feeding from.
    pub fn start_offset(&self) -> u64 {
        self.walk.start_offset()
    }

    pub fn push(&mut self, chunk: Bytes) {
        self.walk.source.input().append(chunk);
    }

    pub fn finish(&mut self) {
        self.walk.source.input().closed = true;
    }

    /// The source's format. Known, like what follows, once a piece has bytes.
    pub fn format(&self) -> Format {
        self.walk.position.layout.format()
    }

    /// The source's outermost compression.
    pub fn codec(&self) -> Codec {
        self.walk.source.codec()
    }

    /// The settings to announce the pieces with, so that nothing is guessed afresh from a part of the source.
    pub fn reading(&self) -> Reading {
        let mut reading = Reading { format: Some(self.format()), ..self.walk.reading.clone() };
        if let Layout::Rows(dialect) = self.walk.position.layout {
            reading.delimiter = Some(char::from(dialect.delimiter).into());
            reading.skip_rows.get_or_insert(0);
        }
        reading
    }

    /// Takes bounded work and memory.
    pub fn step(&mut self) -> Result<Cut, Fault> {
        if let Some(ended) = self.ended.take() {
            return Ok(ended);
        }
        let Cutter { walk, piece, limits, .. } = self;
        let mut fills = 0;
        while piece.out.len() < PIECE_BYTES {
            let before = walk.position.records;
            match if walk.settle()? { walk.next()? } else { Found::Dry } {
                Found::Dry if fills == FILLS_A_STEP => break,
                Found::Dry if walk.fill()? => fills += 1,
                Found::Dry if piece.out.is_empty() || piece.lone_array => return Ok(Cut::NeedInput),
                Found::Dry => break,
                Found::End if piece.first.is_none() => return Ok(Cut::End),
                Found::End => return Ok(self.end_piece()),
                Found::Gap(gap) => piece.gap(&walk.text()[gap], walk.position.layout),
                Found::Part(part) => piece.record(converted(walk, part, before)?, before, walk),
                Found::Record(ending) => {
                    piece.record(converted(walk, ending.range.clone(), before)?, before, walk);
                    piece.out.extend_from_slice(&walk.text()[ending.range.end..ending.next]);
                    piece.in_record = false;
                    if piece.lone_array && ending.flaw.is_some() {
                        piece.hide_bracket();
                    }
                    let records = walk.position.records - piece.first.unwrap_or(before);
                    let size = piece.handed_on + piece.out.len() as u64;
                    let reached = |limit: Option<u64>, amount| limit.is_some_and(|limit| amount >= limit);
                    if piece.wrapped || reached(limits.lines, records) || reached(limits.size, size) {
                        return Ok(self.end_piece());
                    }
                }
            }
        }
        Ok(Cut::Bytes(if piece.lone_array { Bytes::new() } else { piece.hand_on() }))
    }

    fn end_piece(&mut self) -> Cut {
        let (mut piece, position) = (std::mem::take(&mut self.piece), self.walk.position.clone());
        if piece.lone_array {
            piece.wrap();
        }
        piece.out.extend_from_slice(if piece.wrapped { b"]\n" } else { closing(position.layout) });
        self.ended = Some(Cut::PieceEnd { records: position.records - piece.first.unwrap_or(0), position });
        Cut::Bytes(piece.hand_on())
    }
}

impl Draft {
    fn hand_on(&mut self) -> Bytes {
        self.handed_on += self.out.len() as u64;
        std::mem::take(&mut self.out).into()
    }

    fn gap(&mut self, gap: &[u8], layout: Layout) {
        if self.first.is_some() && !self.lone_array && closing(layout).is_empty() {
            self.out.extend_from_slice(gap);
        }
    }

    /// Adds a record or a part of one, after whatever has to stand before it.
    #[inline]
    fn record(&mut self, bytes: &[u8], before: u64, walk: &Walk) {
        let layout = walk.position.layout;
        if self.first.is_none() {
            self.first = Some(before);
            self.lone_array =
                layout == Layout::Values && bytes.starts_with(b"[") && sniff::may_be_one_array(&walk.name);
            if walk.position.bom || walk.position.encoding.is_some() {
                self.out.extend_from_slice(sniff::BOM);
            }
            if walk.head().is_empty() && closing(layout).is_empty() {
                self.out.extend_from_slice(blank_lines_before(bytes, layout));
            }
            self.open(layout, walk.head());
        } else if !self.in_record {
            self.lone_array = false;
            if layout == Layout::Cloudwatch && self.head != walk.head() {
                self.out.extend_from_slice(closing(layout));
                self.open(layout, walk.head());
            } else if !closing(layout).is_empty() {
                self.out.extend_from_slice(b",\n");
            }
        }
        self.in_record = true;
        self.out.extend_from_slice(bytes);
        if self.lone_array && self.out.len() > LONG_ARRAY {
            self.wrap();
        }
    }

    fn open(&mut self, layout: Layout, head: &Bytes) {
        self.head = head.clone();
        self.out.extend_from_slice(head);
        self.out.extend_from_slice(match layout {
            Layout::Array => b"[",
            Layout::Cloudtrail => b"{\"Records\":[",
            Layout::Cloudwatch => b",\"logEvents\":[",
            _ => b"",
        });
    }

    /// A malformed array cannot be wrapped, and parts of it must not pass for elements. After a second
    /// byte order mark, a reader takes it for a value like the others.
    fn hide_bracket(&mut self) {
        let marks = if self.out.starts_with(sniff::BOM) { 1 } else { 2 };
        self.out.splice(..0, sniff::BOM.repeat(marks));
        self.lone_array = false;
    }

    fn wrap(&mut self) {
        self.out.insert(if self.out.starts_with(sniff::BOM) { sniff::BOM.len() } else { 0 }, b'[');
        (self.lone_array, self.wrapped) = (false, true);
    }
}

/// In a piece, a line that could not be converted would pass for a sound one: lines may hold any bytes.
#[inline]
fn converted(walk: &Walk, range: Range<usize>, before: u64) -> Result<&[u8], Fault> {
    let text = &walk.text()[range];
    match &walk.position.encoding {
        Some(name) if walk.position.layout == Layout::Lines && memchr::memchr(0xff, text).is_some() => {
            Err(Fault::new(format!("record {} is not valid {name}; see --encoding", before + 1)))
        }
        _ => Ok(text),
    }
}

/// What keeps a piece's first record from changing how all of the piece is read.
fn blank_lines_before(record: &[u8], layout: Layout) -> &'static [u8] {
    match record {
        // It could pass for UTF-16, and after one line break for that of the other byte order.
        [0, ..] | [_, 0, ..] if layout != Layout::Lines => b"\n\n",
        _ if sniff::is_signature(record) => b"\n",
        _ if matches!(layout, Layout::Rows(_)) && csv::is_separator_line(record) => b"\n",
        _ => b"",
    }
}

fn closing(layout: Layout) -> &'static [u8] {
    match layout {
        Layout::Array => b"]\n",
        Layout::Cloudtrail | Layout::Cloudwatch => b"]}\n",
        _ => b"",
    }
}
