//! Checks a text file with the reader's own walk. Its stored bytes are copied, unless some have to go.

use bytes::Bytes;

use super::{Output, Piece, Progress, gzip::Members, kind::Shape};
use crate::{
    Codec, Compression, Fault, Format, Reading,
    compress::CHUNK_SIZE,
    csv,
    edges::Layout,
    read::{
        source::{Convert, Pipe},
        walk::{Found, Walk},
    },
    sniff,
};

/// A file that has not shown its kind after this many stored bytes is written anew, so they can be let go.
const MAX_UNSETTLED: usize = 4 << 20;

pub struct Text {
    codec: Codec,
    walk: Walk,
    /// The walk undoes zstd itself.
    gzip: Option<Members>,
    /// The text that is not yet compressed, where the stored bytes cannot be copied.
    rewritten: Option<Vec<u8>>,
    is_settled: bool,
    is_flushed: bool,
    /// The last byte of the text that is kept.
    last: Option<u8>,
    /// The first byte of the first record.
    first: Option<u8>,
}

impl Text {
    pub fn new(name: &str, magic: &[u8]) -> Result<Text, Fault> {
        let codec = sniff::codec(magic);
        // Only the extension goes on into the output's name, so nothing else may decide the format.
        let name = format!("input.{}", sniff::extension(name));
        Ok(Text {
            codec,
            walk: Walk::new(&name, &Reading::default(), Convert::MultiByte, None)?,
            gzip: (codec == Codec::Gzip).then(Members::new),
            rewritten: None,
            is_settled: false,
            is_flushed: false,
            last: None,
            first: None,
        })
    }

    pub fn advance(
        &mut self,
        stored: &mut Pipe,
        limit: usize,
        piece: &mut Piece,
        output: &mut Option<Output>,
    ) -> Result<Progress, Fault> {
        loop {
            if !self.is_settled && self.walk.settle().map_err(without_advice)? {
                self.settle(piece)?;
            }
            if self.is_settled && self.pass_records(piece)? {
                self.end(piece)?;
                let has_content = match self.walk.position.layout {
                    Layout::Lines => self.last.is_some(),
                    _ => self.first.is_some() || !self.walk.position.head.is_empty(),
                };
                *output = output.take().or_else(|| has_content.then(|| self.output()));
                return Ok(Progress::Done);
            }
            if self.rewritten.as_ref().is_some_and(|text| text.len() >= CHUNK_SIZE) {
                self.flush(piece)?;
            }
            if piece.size >= limit && self.is_settled {
                output.get_or_insert_with(|| self.output());
                return Ok(Progress::Full);
            }
            if piece.size > MAX_UNSETTLED && !self.is_settled {
                self.rewrite(piece);
            }
            if !self.walk.fill().map_err(without_advice)? && !self.feed(stored, piece)? {
                return Ok(Progress::NeedsInput);
            }
        }
    }

    /// Gives the walk more to read. False if that takes more input.
    fn feed(&mut self, stored: &mut Pipe, piece: &mut Piece) -> Result<bool, Fault> {
        let mut dropped = Piece::default();
        let piece = if self.rewritten.is_some() { &mut dropped } else { piece };
        let input = self.walk.source.input();
        if let Some(gzip) = &mut self.gzip {
            return gzip.run(stored, input, piece);
        }
        let bytes = std::mem::take(&mut stored.bytes);
        let worked = !bytes.is_empty() || stored.closed;
        // Outside gzip the length only says that there is something.
        piece.checksum.len += bytes.len() as u64;
        piece.push(bytes.clone());
        input.append(bytes);
        input.closed = stored.closed;
        Ok(worked)
    }

    fn settle(&mut self, piece: &mut Piece) -> Result<(), Fault> {
        let position = &self.walk.position;
        let is_changed_throughout = match position.layout {
            Layout::Digest => return Err(Fault::new("a CloudTrail digest is signed, and holds no records")),
            Layout::Sequencefile => {
                return Err(Fault::new("a SequenceFile inside gzip or zstd cannot be merged"));
            }
            Layout::Lines if is_binary(&self.walk.name, self.walk.text()) => {
                return Err(Fault::new("it is neither text nor a SequenceFile"));
            }
            Layout::Rows(dialect)
                if sniff::format(&self.walk.name, &[]) != Format::Tsv
                    && csv::separator_is_in_doubt(&position.head, self.walk.text(), dialect.delimiter) =>
            {
                return Err(Fault::new(
                    "its header has two separators, and its rows do not show which holds",
                ));
            }
            Layout::Array => true,
            _ => {
                position.encoding.is_some()
                    || self.walk.source.layers() > usize::from(self.codec == Codec::Zstd)
            }
        };
        let start = position.head.len() + if position.bom { sniff::BOM.len() } else { 0 };
        // The byte order mark goes, and what follows it may then begin the output.
        let is_exposed = position.bom && position.head.is_empty() && sniff::is_signature(self.walk.text());
        let is_copied = !is_changed_throughout
            && !is_exposed
            && self.rewritten.is_none()
            && self.gzip.as_mut().map_or(start == 0, |gzip| gzip.drop_start(start, piece));
        if !is_copied {
            self.rewrite(piece);
        }
        self.rewritten.iter_mut().for_each(|text| text.extend(is_exposed.then_some(b'\n')));
        self.is_settled = true;
        Ok(())
    }

    fn rewrite(&mut self, piece: &mut Piece) {
        self.rewritten.get_or_insert_default();
        *piece = Piece::default();
        self.gzip.iter_mut().for_each(Members::forget_opening);
    }

    /// Passes the text that the walk has. Returns whether that was the last.
    fn pass_records(&mut self, piece: &mut Piece) -> Result<bool, Fault> {
        let is_array = self.walk.position.layout == Layout::Array;
        let start = self.walk.passed();
        let is_end = loop {
            let (range, ends_record) = match self.walk.next().map_err(without_advice)? {
                Found::Dry => break false,
                Found::End => break true,
                Found::Gap(_) => continue,
                Found::Part(range) => (range, false),
                Found::Record(ending) => match ending.flaw {
                    None => (ending.range, true),
                    Some(flaw) => {
                        let number = self.walk.position.records();
                        return Err(without_advice(Fault::new(format!("record {number} {flaw}"))));
                    }
                },
            };
            piece.records += u64::from(ends_record);
            let record = &self.walk.text()[range];
            self.first = self.first.or(record.first().copied());
            if let Some(text) = self.rewritten.as_mut().filter(|_| is_array) {
                text.extend_from_slice(record);
                text.extend(ends_record.then_some(b'\n'));
            }
        };
        let passed = &self.walk.text()[start..self.walk.passed()];
        if self.walk.position.encoding.is_some() && memchr::memchr(0xff, passed).is_some() {
            return Err(Fault::new("the text is not the UTF-16 that its byte order mark says"));
        }
        if !is_array {
            self.last = passed.last().copied().or(self.last);
            self.rewritten.iter_mut().for_each(|text| text.extend_from_slice(passed));
        }
        Ok(is_end)
    }

    fn end(&mut self, piece: &mut Piece) -> Result<(), Fault> {
        let line_break: &[u8] = match (self.last, self.walk.position.layout) {
            (None | Some(b'\n'), _) => b"",
            // That carriage return is the record's own, and must not pass for part of the line break.
            (Some(b'\r'), Layout::Lines) => b"\r\n",
            _ => b"\n",
        };
        match &mut self.rewritten {
            Some(text) => text.extend(line_break),
            None => add(self.codec, line_break.to_vec(), piece),
        }
        self.flush(piece)
    }

    fn flush(&mut self, piece: &mut Piece) -> Result<(), Fault> {
        let Some(text) = self.rewritten.as_mut().map(std::mem::take) else { return Ok(()) };
        let is_first = !std::mem::replace(&mut self.is_flushed, true);
        if is_first && self.walk.position.layout == Layout::Array {
            let format = sniff::format(&self.walk.name, &text);
            if format != Format::Json {
                return Err(Fault::new(format!(
                    "outside their array, its elements would be read as {format}"
                )));
            }
        }
        add(self.codec, text, piece);
        Ok(())
    }

    fn output(&self) -> Output {
        let position = &self.walk.position;
        let Layout::Rows(dialect) = position.layout else {
            let mut output = Output::new(self.codec, Shape::of(position.layout.format()), Bytes::new());
            output.may_begin_with_array = self.first.is_none_or(|first| first == b'[');
            return output;
        };
        let names = &position.head[dialect.names_at.unwrap_or(0)..];
        let bare = names.strip_suffix(b"\n").unwrap_or(names);
        let bare = bare.strip_suffix(b"\r").unwrap_or(bare);
        let columns = csv::cells(bare, dialect.delimiter).map(|cell| cell.text().into_owned()).collect();
        let line_break: &[u8] = if bare.len() == names.len() { b"\n" } else { b"" };
        let head = [&position.head, line_break].concat().into();
        Output::new(self.codec, Shape::Table { delimiter: dialect.delimiter, columns }, head)
    }
}

fn add(codec: Codec, text: Vec<u8>, piece: &mut Piece) {
    let chunk = Compression::from(codec).compress(text);
    piece.checksum.append(chunk.checksum);
    piece.push(chunk.bytes);
}

/// A line break would spoil such a file. Hive's separators and a terminal's escapes are text.
fn is_binary(name: &str, text: &[u8]) -> bool {
    let sample = &text[..text.len().min(4096)];
    let controls = sample.iter().filter(|byte| matches!(byte, 0 | 4..=6 | 0x0e..=0x19)).count();
    controls >= 4 && controls * 40 >= sample.len() && !name.ends_with(".log") && !name.ends_with(".txt")
}

/// The reader's messages go on to name its settings, which merging does not have.
fn without_advice(fault: Fault) -> Fault {
    let advice = fault.reason.find(" --").and_then(|flag| {
        let before = &fault.reason[..flag];
        before.find(';').or(before.rfind(','))
    });
    Fault::new(&fault.reason[..advice.unwrap_or(fault.reason.len())])
}
