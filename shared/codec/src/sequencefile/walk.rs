//! Follows a SequenceFile's lengths as its bytes arrive, holding none of its payload.

use super::{Error, Header, Layout, Marker, SYNC_ESCAPE, vint};

const SYNC_LEN: usize = SYNC_ESCAPE.len() + size_of::<Marker>();

/// The four compressed buffers of a block, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    KeyLengths,
    Keys,
    ValueLengths,
    Values,
}

/// Sync entries are checked, and make no event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Comes first, once.
    Header(Box<Header>),
    /// A payload follows: the key and then the value, as stored.
    Record { key_len: u32, value_len: u32 },
    /// Four buffers follow.
    Block { records: u32 },
    /// A payload follows: one compressed stream.
    Buffer { part: Part, len: u32 },
    /// Some of a payload. Each payload, even an empty one, ends with exactly one event that is `last`.
    Payload { bytes: &'a [u8], last: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Next {
    #[default]
    Header,
    RecordOrSync,
    BlockSync,
    BlockCount,
    Buffer(Part),
}

#[derive(Debug, Default)]
pub struct Walker {
    next: Next,
    /// What is left of the payload that comes before `next`.
    payload: Option<usize>,
    marker: Marker,
    /// The start of a header or a field that the input so far ends in.
    partial: Vec<u8>,
    position: u64,
}

impl Walker {
    pub fn new() -> Walker {
        Walker::default()
    }

    /// Goes on at `position`, which a walk of the same file reported where it was [`Walker::at_boundary`].
    pub fn resume(header: &Header, position: u64) -> Walker {
        let next = match header.schema.layout {
            Layout::Blocks(_) => Next::BlockSync,
            Layout::Plain | Layout::Records(_) => Next::RecordOrSync,
        };
        Walker { next, marker: header.marker, position, ..Walker::default() }
    }

    /// How many of the file's bytes have been taken.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether the walk stands between records or blocks, where a file may end.
    pub fn at_boundary(&self) -> bool {
        matches!(self.next, Next::RecordOrSync | Next::BlockSync)
            && self.payload.is_none()
            && self.partial.is_empty()
    }

    /// Checks that the file may end here. Call it once [`Walker::next`] has given `None` for its last bytes.
    pub fn finish(&self) -> Result<(), Error> {
        if self.at_boundary() { Ok(()) } else { Err(Error::Cut { at: self.position }) }
    }

    /// Takes the next event off the front of `input`. `None` means that all of `input` is taken.
    #[inline]
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Event<'a>>, Error> {
        if let Some(left) = self.payload {
            let bytes = self.take(input, left);
            let last = bytes.len() == left;
            self.payload = (!last).then(|| left - bytes.len());
            return Ok((last || !bytes.is_empty()).then_some(Event::Payload { bytes, last }));
        }
        if self.next == Next::Header {
            return self.header(input);
        }
        while !input.is_empty() {
            if let Some(event) = self.field(input)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    #[inline]
    fn take<'a>(&mut self, input: &mut &'a [u8], most: usize) -> &'a [u8] {
        let (bytes, rest) = input.split_at(most.min(input.len()));
        *input = rest;
        self.position += bytes.len() as u64;
        bytes
    }

    fn header(&mut self, input: &mut &[u8]) -> Result<Option<Event<'static>>, Error> {
        while !input.is_empty() {
            let before = self.partial.len();
            let more = input.len().min(before.max(512));
            self.partial.extend_from_slice(&input[..more]);
            if let Some((header, len)) = Header::parse(&self.partial)? {
                *input = &input[len - before..];
                *self = Walker::resume(&header, len as u64);
                return Ok(Some(Event::Header(Box::new(header))));
            }
            self.take(input, more);
        }
        Ok(None)
    }

    /// The length of the next field, as far as its `start` shows it.
    #[inline]
    fn field_len(&self, start: &[u8]) -> usize {
        match self.next {
            Next::RecordOrSync if !start.starts_with(&SYNC_ESCAPE) => 8,
            Next::Header | Next::RecordOrSync | Next::BlockSync => SYNC_LEN,
            Next::BlockCount | Next::Buffer(_) => start.first().map_or(1, |&first| vint::len(first)),
        }
    }

    #[inline]
    fn field(&mut self, input: &mut &[u8]) -> Result<Option<Event<'static>>, Error> {
        let len = self.field_len(input);
        if self.partial.is_empty() && len <= input.len() {
            let field = self.take(input, len);
            return self.read(field);
        }
        let byte = self.take(input, 1);
        self.partial.extend_from_slice(byte);
        if self.partial.len() < self.field_len(&self.partial) {
            return Ok(None);
        }
        let field = std::mem::take(&mut self.partial);
        self.read(&field)
    }

    #[inline]
    fn read(&mut self, mut field: &[u8]) -> Result<Option<Event<'static>>, Error> {
        let at = self.position - field.len() as u64;
        let corrupt = |fault| Error::Corrupt { at, fault };
        let length = |value: Option<i64>| match value {
            Some(length @ 0..=0x7fff_ffff) => Ok(length as u32),
            _ => Err(corrupt("an impossible length")),
        };
        match self.next {
            Next::RecordOrSync if field.len() != SYNC_LEN => {
                let number = |at: usize| field[at..].first_chunk().map(|&n| i32::from_be_bytes(n).into());
                let (total, key_len) = (length(number(0))?, length(number(4))?);
                let value_len = total.checked_sub(key_len).ok_or(corrupt("a key longer than its record"))?;
                self.payload = Some(total as usize);
                Ok(Some(Event::Record { key_len, value_len }))
            }
            Next::Header | Next::RecordOrSync | Next::BlockSync => {
                if field.strip_prefix(&SYNC_ESCAPE) != Some(&self.marker) {
                    return Err(corrupt("a sync entry without the file's marker"));
                }
                if self.next == Next::BlockSync {
                    self.next = Next::BlockCount;
                }
                Ok(None)
            }
            Next::BlockCount => {
                self.next = Next::Buffer(Part::KeyLengths);
                match length(vint::read(&mut field))? {
                    0 => Err(corrupt("a block of no records")),
                    records => Ok(Some(Event::Block { records })),
                }
            }
            Next::Buffer(part) => {
                let len = length(vint::read(&mut field))?;
                self.payload = Some(len as usize);
                self.next = match part {
                    Part::KeyLengths => Next::Buffer(Part::Keys),
                    Part::Keys => Next::Buffer(Part::ValueLengths),
                    Part::ValueLengths => Next::Buffer(Part::Values),
                    Part::Values => Next::BlockSync,
                };
                Ok(Some(Event::Buffer { part, len }))
            }
        }
    }
}
