//! Copies a SequenceFile's records or blocks, with the output's sync entries in place of its own.

use bytes::Bytes;

use super::{Output, Piece, Progress, kind::Shape};
use crate::{
    Codec, Fault,
    read::source::Pipe,
    sequencefile::{Error, Event, Header, Layout, Marker, SYNC_ESCAPE, Walker, vint},
};

/// As Hadoop's writer has it.
pub const SYNC_INTERVAL: usize = 100 << 10;

pub struct Sequence {
    walker: Walker,
    marker: Marker,
    /// Where in the input the last sync entry was written.
    synced_at: u64,
}

impl Sequence {
    pub fn new(marker: Marker) -> Sequence {
        Sequence { walker: Walker::new(), marker, synced_at: 0 }
    }

    pub fn advance(
        &mut self,
        stored: &mut Pipe,
        limit: usize,
        piece: &mut Piece,
        output: &mut Option<Output>,
    ) -> Result<Progress, Fault> {
        let fault = |error: Error| Fault::new(error.to_string());
        let bytes = std::mem::take(&mut stored.bytes);
        let (mut input, mut copy) = (&bytes[..], Vec::with_capacity(bytes.len() + bytes.len() / 1024 + 64));
        while let Some(event) = self.walker.next(&mut input).map_err(fault)? {
            match event {
                Event::Header(header) => *output = Some(self.output(*header)),
                Event::Record { key_len, value_len } => {
                    // Only ever just before a record: Hadoop takes two in a row for the file's end.
                    if self.walker.position() - self.synced_at >= SYNC_INTERVAL as u64 {
                        self.sync(&mut copy);
                    } else if piece.size == 0 && copy.is_empty() {
                        piece.begins_with_record = true;
                    }
                    copy.extend((key_len + value_len).to_be_bytes());
                    copy.extend(key_len.to_be_bytes());
                    piece.records += 1;
                }
                Event::Block { records } => {
                    self.sync(&mut copy);
                    vint::write(records.into(), &mut copy);
                    piece.records += u64::from(records);
                }
                Event::Buffer { len, .. } => vint::write(len.into(), &mut copy),
                Event::Payload { bytes, .. } => copy.extend_from_slice(bytes),
            }
        }
        piece.push(copy);
        if stored.closed {
            return self.walker.finish().map(|()| Progress::Done).map_err(fault);
        }
        Ok(if piece.size >= limit { Progress::Full } else { Progress::NeedsInput })
    }

    fn sync(&mut self, copy: &mut Vec<u8>) {
        copy.extend(SYNC_ESCAPE);
        copy.extend(self.marker);
        self.synced_at = self.walker.position();
    }

    fn output(&self, header: Header) -> Output {
        let (header, mut head) = (Header { marker: self.marker, ..header }, Vec::new());
        header.write(&mut head);
        let has_blocks = matches!(header.schema.layout, Layout::Blocks(_));
        let mut output = Output::new(Codec::None, Shape::Sequence(header.schema), head.into());
        if !has_blocks {
            output.sync_entry = Bytes::from([&SYNC_ESCAPE[..], &self.marker].concat());
        }
        output
    }
}
