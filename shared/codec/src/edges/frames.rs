//! A SequenceFile's records or, where it is block-compressed, its blocks.

use super::{Edge, Input};
use crate::{
    Fault, Position,
    sequencefile::{Error, Event, Header, Layout, SYNC_ESCAPE, Walker},
};

pub struct Frames {
    walker: Walker,
    blocks: bool,
    /// How many records the last frame held.
    pub records: u64,
    /// The payloads that the current frame has yet to end.
    payloads: u8,
}

pub fn header(text: &[u8]) -> Result<(Header, usize), Fault> {
    Header::parse(text)?
        .ok_or_else(|| Fault::new("the SequenceFile's header is cut short, or larger than 256 KiB"))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::new(error.to_string())
    }
}

impl Frames {
    pub fn at(position: &Position) -> Result<Frames, Fault> {
        let (header, length) = header(&position.head)?;
        let walker = Walker::resume(&header, position.offset.max(length as u64));
        Ok(Frames {
            walker,
            blocks: matches!(header.schema.layout, Layout::Blocks(_)),
            records: 0,
            payloads: 0,
        })
    }

    pub fn next(&mut self, input: Input) -> Result<Edge, Fault> {
        let scanned = (self.walker.position() - input.offset) as usize;
        let mut rest = &input.text[scanned..];
        if scanned == 0 && self.payloads == 0 && !self.blocks {
            const SYNC: usize = SYNC_ESCAPE.len() + 16;
            if rest.len() < SYNC && !input.eof {
                return Ok(Edge::Dry);
            }
            if rest.len() >= SYNC && rest.starts_with(&SYNC_ESCAPE) {
                self.walker.next(&mut &rest[..SYNC])?;
                return Ok(Edge::Gap(SYNC));
            }
        }
        while let Some(event) = self.walker.next(&mut rest)? {
            match event {
                Event::Record { .. } => (self.records, self.payloads) = (1, 1),
                Event::Block { records } => (self.records, self.payloads) = (records.into(), 4),
                Event::Payload { last: true, .. } => {
                    self.payloads -= 1;
                    if self.payloads == 0 {
                        let length = input.text.len() - rest.len();
                        return Ok(Edge::Record { length, next: length, flaw: None });
                    }
                }
                _ => {}
            }
        }
        if input.eof {
            self.walker.finish()?;
        }
        Ok(input.unfinished(input.text.len()))
    }
}
