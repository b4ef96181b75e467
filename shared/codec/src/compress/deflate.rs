//! Deflate blocks that more blocks can follow, from libdeflate, which writes only whole streams.
//!
//! A stream is opened by clearing the flag of its last block and padding it to a byte with an empty block.
//! Finding the last block takes inflating those before it, so text is cut into streams that mostly hold
//! a single block.

use std::cell::RefCell;

use libdeflater::{CompressionLvl, Compressor};

use super::{
    last_block,
    splice::{Inflater, clear_last_flag, pad_to_byte},
};

/// libdeflate ends a block after this much text, and sooner only where the text changes its character.
pub const STREAM_SIZE: usize = 300_000;

struct Deflater {
    level: i32,
    compressor: Compressor,
    inflater: Inflater,
    stream: Vec<u8>,
}

pub fn compress(level: i32, text: &[u8], out: &mut Vec<u8>) {
    thread_local! {
        static DEFLATER: RefCell<Option<Deflater>> = const { RefCell::new(None) };
    }
    DEFLATER.with_borrow_mut(|kept| {
        kept.take_if(|deflater| deflater.level != level);
        let deflater = kept.get_or_insert_with(|| Deflater::new(level));
        let streams = text.len().div_ceil(STREAM_SIZE);
        for part in text.chunks(text.len().div_ceil(streams)) {
            deflater.append(part, out);
        }
    });
}

impl Deflater {
    fn new(level: i32) -> Deflater {
        let mut compressor = Compressor::new(CompressionLvl::new(level).expect("the level is checked"));
        let stream = vec![0; compressor.deflate_compress_bound(STREAM_SIZE)];
        Deflater { level, compressor, inflater: Inflater::raw(), stream }
    }

    fn append(&mut self, text: &[u8], out: &mut Vec<u8>) {
        let len = self.compressor.deflate_compress(text, &mut self.stream).expect("the buffer has the bound");
        let (last_block, end) = self.find_last_block(len);
        clear_last_flag(&mut self.stream, last_block);
        out.extend_from_slice(&self.stream[..len]);
        pad_to_byte(out, len * 8 - end);
    }

    /// The bits at which the stream's last block starts and ends.
    fn find_last_block(&mut self, len: usize) -> (usize, usize) {
        let stream = &self.stream[..len];
        let mut rest = stream;
        let mut next_boundary = |inflater: &mut Inflater| loop {
            let step = inflater.step(&mut rest).expect("libdeflate writes valid streams");
            if let Some(boundary) = step.boundary {
                return (len - rest.len()) * 8 - boundary.unused_bits;
            }
            assert!(!step.starved, "libdeflate writes whole streams");
        };
        self.inflater.reset();
        let mut start = 0;
        while stream[start / 8] >> (start % 8) & 1 == 0 {
            start = next_boundary(&mut self.inflater);
        }
        (start, last_block::end(stream, start).unwrap_or_else(|| next_boundary(&mut self.inflater)))
    }
}
