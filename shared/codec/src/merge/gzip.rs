//! Inflates a gzip file once, to check it, and copies its deflate blocks so that more can follow them.

use bytes::{Buf, Bytes, BytesMut};

use super::Piece;
use crate::{
    Codec, Compression, Fault,
    compress::{
        Checksum,
        splice::{Boundary, Inflater, clear_last_flag, pad_to_bit, pad_to_byte},
    },
    read::source::Pipe,
};

/// About how much text one call gives.
const STEP: usize = 256 << 10;
/// How far back a block can refer.
const WINDOW: usize = 32 << 10;
/// How much of the text's start can be dropped without compressing all of it again.
const MAX_DROPPED: usize = 16 << 10;
const MAX_ROOM: usize = 1 << 20;
const MAX_OPENING: usize = 2 << 20;

/// The first member's start, up to a block that cannot refer to its first [`MAX_DROPPED`] bytes.
#[derive(Default)]
struct Opening {
    text: Vec<Bytes>,
    seam: Option<Seam>,
}

#[derive(Clone, Copy)]
struct Seam {
    text_len: usize,
    /// In the copied blocks.
    bit: usize,
}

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
    /// Between calls, only the last byte copied, while a block may yet end in it.
    blocks: Vec<u8>,
    /// Pieces are cut from this. One buffer each, in every size, would double the memory that stays resident.
    room: BytesMut,
    text_len: u64,
    is_first_member: bool,
    /// Until it is known what has to be dropped.
    opening: Option<Opening>,
    /// What was dropped, until the first member's checksum is there to take it out of.
    dropped: Option<Checksum>,
}

impl Members {
    pub fn new() -> Members {
        Members {
            inflater: Inflater::gzip(),
            place: Place::Header,
            at_flag: false,
            blocks: Vec::new(),
            room: BytesMut::new(),
            text_len: 0,
            is_first_member: true,
            opening: Some(Opening::default()),
            dropped: None,
        }
    }

    /// Takes `len` bytes off the start of the text, by compressing only its opening again. `piece` holds all
    /// that was copied so far. False if that cannot be done.
    pub fn drop_start(&mut self, len: usize, piece: &mut Piece) -> bool {
        let (text, Seam { text_len, bit }) = match self.opening.take() {
            _ if len == 0 => return true,
            Some(Opening { text, seam: Some(seam) }) if len <= MAX_DROPPED && seam.bit / 8 < piece.size => {
                (text.concat(), seam)
            }
            _ => return false,
        };
        let blocks = Bytes::from(std::mem::take(&mut piece.bytes).concat());
        let mut start = Vec::new();
        Compression::from(Codec::Gzip).compress_into(&text[len..text_len], &mut start);
        // Stored blocks further on are aligned to bytes, so the rest cannot be shifted.
        pad_to_bit(&mut start, blocks[bit / 8], bit % 8);
        piece.size = 0;
        piece.push(start);
        piece.push(blocks.slice(bit / 8 + 1..));
        self.dropped = Some(Checksum { len: len as u64, crc: libdeflater::crc32(&text[..len]) });
        self.correct(&mut piece.checksum);
        true
    }

    pub fn forget_opening(&mut self) {
        self.opening = None;
    }

    fn correct(&mut self, checksum: &mut Checksum) {
        if let Some(mut dropped) = self.dropped.take_if(|_| !self.is_first_member) {
            // CRCs are linear: this is the dropped bytes' share in the whole.
            checksum.len -= dropped.len;
            dropped.append(Checksum { len: checksum.len, crc: 0 });
            checksum.crc ^= dropped.crc;
        }
    }

    fn seeks_seam(&self) -> bool {
        let is_passed = |seam: Seam| (seam.text_len as u64) < self.text_len;
        self.is_first_member
            && self.opening.as_ref().is_some_and(|opening| !opening.seam.is_some_and(is_passed))
    }

    /// Moves some text on, and copies the blocks that it came from. False if that takes more input.
    pub fn run(&mut self, stored: &mut Pipe, text: &mut Pipe, piece: &mut Piece) -> Result<bool, Fault> {
        let mut input = &stored.bytes[..];
        let mut inflated = Vec::with_capacity(input.len().saturating_mul(8).min(2 * STEP));
        let mut blocks = std::mem::take(&mut self.blocks);
        let mut starved = false;
        while !starved && inflated.len() < if self.seeks_seam() { MAX_OPENING } else { STEP } {
            starved = self.step(&mut input, &mut inflated, &mut blocks, piece)?;
        }
        stored.bytes.advance(stored.bytes.len() - input.len());
        if starved && stored.closed {
            if self.place != Place::BetweenMembers {
                return Err(Fault::new("the gzip data is cut short"));
            }
            text.closed = true;
        }
        let worked = text.closed || !inflated.is_empty();
        let inflated = Bytes::from(inflated);
        self.opening.iter_mut().for_each(|opening| opening.text.push(inflated.clone()));
        text.append(inflated);
        let settled = blocks.len().saturating_sub(usize::from(self.place == Place::Blocks));
        if self.room.capacity() < settled {
            self.room = BytesMut::with_capacity(settled + stored.bytes.len().min(MAX_ROOM));
        }
        self.room.extend_from_slice(blocks.drain(..settled).as_slice());
        piece.push(self.room.split());
        self.blocks = blocks;
        Ok(worked)
    }

    /// Returns whether it has run out of input.
    fn step(
        &mut self,
        input: &mut &[u8],
        text: &mut Vec<u8>,
        blocks: &mut Vec<u8>,
        piece: &mut Piece,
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
            let end = self.pass(boundary, blocks)?;
            let text_len = self.text_len as usize;
            if self.seeks_seam() && self.place == Place::Blocks && text_len >= WINDOW + MAX_DROPPED {
                let seam = Seam { text_len, bit: piece.size * 8 + end };
                self.opening.iter_mut().for_each(|opening| opening.seam = Some(seam));
            }
        }
        if ended {
            piece
                .checksum
                .append(Checksum { len: std::mem::take(&mut self.text_len), crc: self.inflater.crc() });
            (self.place, self.is_first_member) = (Place::BetweenMembers, false);
            self.correct(&mut piece.checksum);
        }
        Ok(starved)
    }

    /// Returns the boundary's bit in `blocks`.
    fn pass(&mut self, boundary: Boundary, blocks: &mut Vec<u8>) -> Result<usize, Fault> {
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
        Ok(end)
    }
}
