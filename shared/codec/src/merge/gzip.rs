//! Inflates a gzip file once, to check it, and copies its deflate blocks so that more can follow them.

use bytes::Buf;

use super::Piece;
use crate::{
    Fault,
    compress::{
        Checksum,
        splice::{Boundary, Inflater, clear_last_flag, pad_to_byte},
    },
    read::source::Pipe,
};

/// About how much text one call gives.
const STEP: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Header,
    Blocks,
    Trailer,
    BetweenMembers,
}

pub struct Members {
    inflater: Inflater,
    place: Place,
    /// The next byte begins with a block's flag for being the last.
    at_flag: bool,
    /// The last byte copied, while a block may yet end in it.
    unsettled: Option<u8>,
    text_len: u64,
}

impl Members {
    pub fn new() -> Members {
        Members {
            inflater: Inflater::gzip(),
            place: Place::Header,
            at_flag: false,
            unsettled: None,
            text_len: 0,
        }
    }

    /// Moves some text on, and copies the blocks that it came from. False if that takes more input.
    pub fn run(&mut self, stored: &mut Pipe, text: &mut Pipe, piece: &mut Piece) -> Result<bool, Fault> {
        let mut input = &stored.bytes[..];
        let mut inflated = Vec::with_capacity(input.len().saturating_mul(8).min(2 * STEP));
        let mut blocks = Vec::from_iter(self.unsettled.take());
        let mut starved = false;
        while !starved && inflated.len() < STEP {
            starved = self.step(&mut input, &mut inflated, &mut blocks, &mut piece.checksum)?;
        }
        stored.bytes.advance(stored.bytes.len() - input.len());
        if starved && stored.closed {
            if self.place != Place::BetweenMembers {
                return Err(Fault::new("the gzip data is cut short"));
            }
            text.closed = true;
        }
        let worked = text.closed || !inflated.is_empty();
        text.append(inflated.into());
        self.unsettled = blocks.pop_if(|_| self.place == Place::Blocks);
        blocks.shrink_to_fit();
        piece.push(blocks);
        Ok(worked)
    }

    /// Returns whether it has run out of input.
    fn step(
        &mut self,
        input: &mut &[u8],
        text: &mut Vec<u8>,
        blocks: &mut Vec<u8>,
        checksum: &mut Checksum,
    ) -> Result<bool, Fault> {
        if self.place == Place::BetweenMembers {
            // Block devices and some archivers pad with zeros.
            input.advance(input.iter().take_while(|&&byte| byte == 0).count());
            match input.first() {
                None => return Ok(true),
                Some(0x1f) => self.inflater.reset(),
                Some(_) => return Err(Fault::new("the gzip data is followed by something else")),
            }
            self.place = Place::Header;
        }
        let before = *input;
        let step = self.inflater.step(input);
        let step = step.map_err(|why| Fault::new(format!("the gzip data is corrupt: {why}")))?;
        text.extend_from_slice(step.text);
        self.text_len += step.text.len() as u64;
        let (boundary, ended, starved) = (step.boundary, step.ended, step.starved);

        let taken = &before[..before.len() - input.len()];
        if self.place == Place::Blocks && !taken.is_empty() {
            let start = blocks.len() * 8;
            blocks.extend_from_slice(taken);
            if std::mem::take(&mut self.at_flag) {
                clear_last_flag(blocks, start);
            }
        }
        if let Some(boundary) = boundary.filter(|_| self.place != Place::Trailer) {
            self.pass(boundary, blocks)?;
        }
        if ended {
            checksum.append(Checksum { len: std::mem::take(&mut self.text_len), crc: self.inflater.crc() });
            self.place = Place::BetweenMembers;
        }
        Ok(starved)
    }

    fn pass(&mut self, boundary: Boundary, blocks: &mut Vec<u8>) -> Result<(), Fault> {
        let Boundary { unused_bits, after_last_block } = boundary;
        // zlib promises that a boundary lies in the byte taken last.
        let end = (blocks.len() * 8).checked_sub(unused_bits).filter(|_| unused_bits < 8);
        let end = end.ok_or_else(|| Fault::new("the gzip data could not be joined"))?;
        self.place = if after_last_block { Place::Trailer } else { Place::Blocks };
        match (after_last_block, unused_bits) {
            (true, _) => pad_to_byte(blocks, unused_bits),
            (false, 0) => self.at_flag = true,
            (false, _) => clear_last_flag(blocks, end),
        }
        Ok(())
    }
}
