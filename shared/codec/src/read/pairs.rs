//! Takes the keys and values out of a SequenceFile's frames.

use std::ops::Range;

use bytes::Buf;

use super::{
    Fault, MAX_RECORD_SIZE,
    decode::{Draft, Refusal},
    expand::Expander,
};
use crate::{
    edges::frames,
    sequencefile::{Event, Header, Layout, Walker, vint},
};

/// Stored or decompressed. Hadoop closes a block at 1 MB, after the record that gets it there.
const MAX_BLOCK: usize = MAX_RECORD_SIZE + (4 << 20);
/// Room for a record's lengths, and for compression that gains nothing.
const FRAMING: usize = 4096;

pub struct Pairs {
    header: Header,
    /// Of the keys and of the values.
    classes: [Writable; 2],
    expander: Option<Expander>,
    /// What is left, in the expander, of the current block's key lengths, keys, value lengths and
    /// values; `None` if it is too large.
    block: Option<[Range<usize>; 4]>,
}

impl Pairs {
    pub fn new(head: &[u8]) -> Result<Pairs, Fault> {
        let (header, _) = frames::header(head)?;
        let expander = match &header.schema.layout {
            Layout::Plain => None,
            Layout::Records(class) | Layout::Blocks(class) => Some(Expander::new(class)?),
        };
        let classes =
            [Writable::named(&header.schema.key_class), Writable::named(&header.schema.value_class)];
        Ok(Pairs { header, classes, expander, block: None })
    }

    pub fn has_blocks(&self) -> bool {
        matches!(self.header.schema.layout, Layout::Blocks(_))
    }

    pub fn longest_frame(&self, limit: usize) -> usize {
        if self.has_blocks() { MAX_BLOCK } else { limit + limit / 4 + FRAMING }
    }

    pub fn add_record(
        &mut self,
        frame: &[u8],
        number: u64,
        limit: usize,
        draft: &mut Draft,
    ) -> Result<(), Refusal> {
        let (mut lengths, pair) = frame.split_at(8);
        lengths.advance(4);
        let (key, value) = pair.split_at(lengths.get_u32() as usize);
        let Some(expander) = &mut self.expander else { return add(self.classes, key, value, number, draft) };
        expander.clear();
        match expander.add(value, limit + FRAMING) {
            Ok(Some(_)) => add(self.classes, key, expander.bytes(), number, draft),
            Ok(None) => Err(Refusal::Flaw(format!("is too large: --max-record-size is {limit}"))),
            Err(_) => Err(Refusal::Flaw("has a value that cannot be decompressed".into())),
        }
    }

    /// `frame` is `None` if it was too long to hold.
    pub fn open_block(&mut self, frame: Option<&[u8]>) -> Result<(), Fault> {
        self.block = None;
        let (Some(mut frame), Some(expander)) = (frame, &mut self.expander) else { return Ok(()) };
        let (mut walker, mut parts) = (Walker::resume(&self.header, 0), Vec::new());
        expander.clear();
        while let Some(event) = walker.next(&mut frame)? {
            if let Event::Payload { bytes, .. } = event {
                let Some(part) = expander.add(bytes, MAX_BLOCK).map_err(|_| corrupt_block())? else {
                    return Ok(());
                };
                parts.push(part);
            }
        }
        self.block = parts.try_into().ok();
        Ok(())
    }

    pub fn add_from_block(&mut self, number: u64, last: bool, draft: &mut Draft) -> Result<(), Refusal> {
        let (Some([key_lengths, keys, value_lengths, values]), Some(expander)) =
            (&mut self.block, &self.expander)
        else {
            return Err(Refusal::Flaw("is in a SequenceFile block of more than 20 MiB".into()));
        };
        let block = expander.bytes();
        let pair = take(block, key_lengths, keys).zip(take(block, value_lengths, values));
        let pair = pair.filter(|_| !last || key_lengths.start == key_lengths.end);
        let (key, value) = pair.ok_or_else(|| Refusal::Fault(corrupt_block()))?;
        add(self.classes, key, value, number, draft)
    }
}

fn add(
    classes: [Writable; 2],
    key: &[u8],
    value: &[u8],
    number: u64,
    draft: &mut Draft,
) -> Result<(), Refusal> {
    let (key, value) = (classes[0].content(key)?, classes[1].content(value)?);
    let start = draft.made.len();
    // An empty value, not a null one, which would be a tombstone.
    draft.made.extend_from_slice(value.unwrap_or_default());
    draft.push_made(start, number);
    draft.batch.set_key(draft.batch.len() - 1, key);
    Ok(())
}

fn corrupt_block() -> Fault {
    Fault::new("a block of the SequenceFile is corrupt")
}

fn take<'a>(block: &'a [u8], lengths: &mut Range<usize>, items: &mut Range<usize>) -> Option<&'a [u8]> {
    let mut rest = &block[lengths.clone()];
    let item = block[items.clone()].get(..usize::try_from(vint::read(&mut rest)?).ok()?)?;
    lengths.start = lengths.end - rest.len();
    items.start += item.len();
    Some(item)
}

#[derive(Clone, Copy)]
enum Writable {
    Null,
    Text,
    Bytes,
    Other,
}

impl Writable {
    fn named(class: &str) -> Writable {
        match class {
            "org.apache.hadoop.io.NullWritable" => Writable::Null,
            "org.apache.hadoop.io.Text" => Writable::Text,
            "org.apache.hadoop.io.BytesWritable" => Writable::Bytes,
            _ => Writable::Other,
        }
    }

    /// Without the length that Text and BytesWritable put first.
    fn content(self, mut stored: &[u8]) -> Result<Option<&[u8]>, Refusal> {
        let length = match self {
            Writable::Null => return Ok(None),
            Writable::Text => vint::read(&mut stored),
            Writable::Bytes => stored.try_get_u32().ok().map(i64::from),
            Writable::Other => return Ok(Some(stored)),
        };
        if length != Some(stored.len() as i64) {
            return Err(Refusal::Flaw("has a key or value whose length is wrong".into()));
        }
        Ok(Some(stored))
    }
}
