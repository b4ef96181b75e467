//! The way from pushed bytes to record edges, which reading and cutting share.

use std::ops::Range;

use bytes::Bytes;

use super::{
    Fault, Position,
    source::{Convert, Source},
    window::Window,
};
use crate::{
    Codec, Format, Reading,
    edges::{Edge, Input, Layout, Scanner, csv, frames, lines::Lines},
    reading::encoding_named,
    sniff,
};

const MIN_HOLD: usize = 64 << 10;

/// Ranges are of [`Walk::text`].
pub enum Found {
    /// Call [`Walk::fill`].
    Dry,
    End,
    Gap(Range<usize>),
    /// Of a record that is too long to hold.
    Part(Range<usize>),
    Record(Ending),
}

/// A record, or the last part of one.
pub struct Ending {
    pub range: Range<usize>,
    /// After its line break.
    pub next: usize,
    /// Where the record began in the object's text.
    pub offset: u64,
    pub length: u64,
    pub flaw: Option<&'static str>,
}

pub struct Walk {
    pub name: String,
    pub reading: Reading,
    pub source: Source,
    /// After the last record.
    pub position: Position,
    pub hold: usize,
    window: Window,
    /// Once the layout is known.
    scanner: Option<Scanner>,
    /// How much of the window has been passed.
    passed: usize,
    /// How much of the current record has been let go of.
    parted: u64,
    resume_offset: u64,
    start_offset: u64,
    eof: bool,
}

impl Walk {
    pub fn new(
        name: &str,
        reading: &Reading,
        convert: Convert,
        resume: Option<&Position>,
    ) -> Result<Walk, Fault> {
        reading.check().map_err(Fault::new)?;
        let resume = resume.filter(|position| position.records > 0);
        let mut position = resume.cloned().unwrap_or_default();
        // A block is read from its start.
        position.records = position.records.saturating_sub(std::mem::take(&mut position.within));
        // Offsets hold only in the encoding that they were counted in.
        let encoding = if resume.is_some() { &position.encoding } else { &reading.encoding };
        let encoding = encoding.as_deref().map(encoding_named).transpose().map_err(Fault::new)?;
        // One byte early, because S3 refuses a range that begins at the object's end.
        let start_offset = if position.seekable { position.offset.saturating_sub(1) } else { 0 };
        Ok(Walk {
            name: name.to_owned(),
            reading: reading.clone(),
            source: if position.seekable {
                Source::from_offset(start_offset)
            } else {
                Source::new(encoding, convert)
            },
            hold: MIN_HOLD,
            window: Window::at(start_offset),
            scanner: resume.map(Scanner::at).transpose()?,
            passed: 0,
            parted: 0,
            resume_offset: position.offset,
            start_offset,
            eof: false,
            position,
        })
    }

    pub fn start_offset(&self) -> u64 {
        self.start_offset
    }

    #[inline]
    pub fn text(&self) -> &[u8] {
        &self.window.text
    }

    pub fn passed(&self) -> usize {
        self.passed
    }

    /// Hands over the text that has been passed. Ranges then count from its end.
    pub fn take(&mut self) -> Bytes {
        self.window.take(std::mem::take(&mut self.passed))
    }

    /// The head that the current record has.
    pub fn head(&self) -> &Bytes {
        self.scanner.as_ref().and_then(Scanner::head).unwrap_or(&self.position.head)
    }

    /// Brings in more text, with a bounded amount of work. False if that takes more input.
    pub fn fill(&mut self) -> Result<bool, Fault> {
        self.take();
        if !self.window.has_more() {
            let Some(chunk) = self.source.next()? else { return Ok(false) };
            self.window.add(chunk);
        }
        self.window.grow();
        self.eof = self.source.is_done() && !self.window.has_more();

        let behind = self.resume_offset.saturating_sub(self.window.offset);
        self.window.take(behind.min(self.window.text.len() as u64) as usize);
        if self.eof && self.window.offset < self.resume_offset {
            return Err(Fault::new("the object ends before the place that an earlier run had reached"));
        }
        Ok(true)
    }

    /// Whether the layout is known, or can be told from the text that there is.
    pub fn settle(&mut self) -> Result<bool, Fault> {
        if self.scanner.is_some() {
            return Ok(true);
        }
        let bom = self.window.text.starts_with(sniff::BOM);
        let mark = if bom { sniff::BOM.len() } else { 0 };
        let Some((layout, head)) = self.layout(&self.window.text[mark..])? else { return Ok(false) };
        if bom && layout == Layout::Sequencefile {
            return Err(Fault::new("a byte order mark stands before the SequenceFile: it was saved as text"));
        }
        let converted = self.source.converted_from();
        self.position = Position {
            layout,
            seekable: converted.is_none() && self.source.codec() == Codec::None,
            encoding: converted.map(|encoding| encoding.name().to_owned()),
            bom,
            head: Bytes::copy_from_slice(&self.window.text[mark..mark + head]),
            ..Position::default()
        };
        self.window.take(mark + head);
        self.scanner = Some(Scanner::at(&self.position)?);
        Ok(true)
    }

    /// The layout, and the length of the head before the records.
    fn layout(&self, text: &[u8]) -> Result<Option<(Layout, usize)>, Fault> {
        let lacks = |length| text.len() < length && !self.eof;
        if lacks(sniff::HEAD) {
            return Ok(None);
        }
        let asked = self.reading.format.unwrap_or_default();
        let format = if asked == Format::Auto { sniff::format(&self.name, text) } else { asked };
        if format != Format::Sequencefile && sniff::is_sequence_file(text) {
            return Err(Fault::new("the object is a SequenceFile; use --format sequencefile"));
        }
        if asked != Format::Lines
            && let Some(encoding) = sniff::unmarked_utf16(text)
        {
            return Err(Fault::new(format!("the text looks like UTF-16; use --encoding {encoding}")));
        }
        let layout = match format {
            Format::Auto | Format::Lines => Layout::Lines,
            Format::Envelope => Layout::Envelopes,
            Format::Cloudwatch => Layout::Cloudwatch,
            Format::Cloudtrail if sniff::is_cloudtrail_digest(&self.name, text) => Layout::Digest,
            Format::Cloudtrail => Layout::Cloudtrail,
            Format::Json => {
                let first = text[..text.len().min(sniff::HEAD)].trim_ascii_start().first();
                if !sniff::may_be_one_array(&self.name) || first.is_some_and(|&first| first != b'[') {
                    Layout::Values
                } else if lacks(sniff::ARRAY_HEAD) {
                    return Ok(None);
                } else if sniff::is_one_array(text) {
                    Layout::Array
                } else {
                    Layout::Values
                }
            }
            Format::Csv | Format::Tsv | Format::Sequencefile if lacks(csv::SAMPLE) => return Ok(None),
            Format::Csv | Format::Tsv => {
                let header = csv::Header::find(text, format == Format::Tsv, &self.reading)?;
                return Ok(Some((Layout::Rows(header.dialect), header.end)));
            }
            Format::Sequencefile if text.is_empty() => Layout::Lines,
            Format::Sequencefile => {
                let (_, length) = frames::header(&text[..text.len().min(csv::MAX_HEADER_SIZE)])?;
                return Ok(Some((Layout::Sequencefile, length)));
            }
        };
        Ok(Some((layout, 0)))
    }

    /// A short cut through ordinary lines. It passes each for as long as `take`, given its number, has it.
    #[inline]
    pub fn pass_lines(&mut self, mut take: impl FnMut(Range<usize>, u64) -> bool) {
        let is_ready = matches!(&self.scanner, Some(Scanner::Lines(lines)) if lines.is_between_lines());
        if !is_ready || self.window.offset + (self.passed as u64) < self.resume_offset {
            return;
        }
        while let Some((length @ 1.., next)) = Lines::first(&self.window.text[self.passed..], 0)
            && take(self.passed..self.passed + length, self.position.records + 1)
        {
            self.passed += next;
            self.position.records += 1;
            self.position.offset = self.window.offset + self.passed as u64;
        }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Found, Fault> {
        let start = self.passed;
        let offset = self.window.offset + start as u64;
        let Some(scanner) = self.scanner.as_mut().filter(|_| offset >= self.resume_offset) else {
            return Ok(Found::Dry);
        };
        let input =
            Input { text: &self.window.text[start..], offset, eof: self.eof, hold: self.hold.max(MIN_HOLD) };
        Ok(match scanner.next(input)? {
            Edge::Dry if self.eof => Found::End,
            Edge::Dry => Found::Dry,
            Edge::Gap(length) => {
                self.passed += length;
                Found::Gap(start..self.passed)
            }
            Edge::Part(length) => {
                self.passed += length;
                self.parted += length as u64;
                Found::Part(start..self.passed)
            }
            Edge::Record { length, next, flaw } => {
                self.passed += next;

                self.position.offset = offset + next as u64;
                scanner.save(&mut self.position);
                let parted = std::mem::take(&mut self.parted);
                Found::Record(Ending {
                    range: start..start + length,
                    next: self.passed,
                    offset: offset - parted,
                    length: parted + length as u64,
                    flaw,
                })
            }
        })
    }
}
