//! Decompresses a SequenceFile's blocks and values, into one buffer that stays in the processor's cache.

use std::{
    io::{self, Read},
    ops::Range,
};

use bytes::Buf;
use libdeflater::{DecompressionError, Decompressor};

use super::{Fault, inflate::ZSTD_WINDOW_LOG};

/// A first guess at how much a stream grows.
const USUAL_RATIO: usize = 8;

enum Compressor {
    Zlib(Decompressor),
    Gzip,
    Snappy,
    Zstd,
}

pub struct Expander {
    compressor: Compressor,
    /// What lies past `used` is room.
    buffer: Vec<u8>,
    used: usize,
}

impl Expander {
    /// `class` is the codec's, in Hadoop.
    pub fn new(class: &str) -> Result<Expander, Fault> {
        let compressor = match class.rsplit('.').next() {
            Some("DefaultCodec" | "DeflateCodec") => Compressor::Zlib(Decompressor::new()),
            Some("GzipCodec") => Compressor::Gzip,
            Some("SnappyCodec") => Compressor::Snappy,
            Some("ZStandardCodec") => Compressor::Zstd,
            _ => {
                return Err(Fault::new(format!(
                    "the SequenceFile's codec is {:?}; millrace reads the default, gzip, snappy and zstd codecs",
                    class.chars().take(100).collect::<String>()
                )));
            }
        };
        Ok(Expander { compressor, buffer: Vec::new(), used: 0 })
    }

    /// All that has been added since it was cleared.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.used]
    }

    pub fn clear(&mut self) {
        self.used = 0;
    }

    /// Returns where the stream's content lies, or `None` if that would end past `limit`.
    pub fn add(&mut self, stream: &[u8], limit: usize) -> io::Result<Option<Range<usize>>> {
        let (start, out) = (self.used, &mut self.buffer);
        let end = match &mut self.compressor {
            _ if stream.is_empty() => Some(start),
            Compressor::Zlib(decompressor) => zlib(decompressor, stream, out, start, limit)?,
            Compressor::Gzip => read(flate2::bufread::MultiGzDecoder::new(stream), out, start, limit)?,
            Compressor::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stream)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                read(decoder, out, start, limit)?
            }
            Compressor::Snappy => snappy(stream, out, start, limit)?,
        };
        self.used = end.unwrap_or(start);
        Ok(end.map(|end| start..end))
    }
}

fn read(decoder: impl Read, out: &mut Vec<u8>, start: usize, limit: usize) -> io::Result<Option<usize>> {
    out.truncate(start);
    decoder.take((limit - start) as u64 + 1).read_to_end(out)?;
    Ok((out.len() <= limit).then_some(out.len()))
}

/// libdeflate needs all its room at once. The room is kept, so a second try is rare.
fn zlib(
    decompressor: &mut Decompressor,
    stream: &[u8],
    out: &mut Vec<u8>,
    start: usize,
    limit: usize,
) -> io::Result<Option<usize>> {
    loop {
        let room = out.len().min(limit);
        match decompressor.zlib_decompress(stream, &mut out[start..room]) {
            Ok(length) => return Ok(Some(start + length)),
            Err(DecompressionError::BadData) => return Err(io::ErrorKind::InvalidData.into()),
            Err(DecompressionError::InsufficientSpace) if room == limit => return Ok(None),
            Err(DecompressionError::InsufficientSpace) => {
                let wanted = (room * 2).max(start + stream.len() * USUAL_RATIO).min(limit);
                out.reserve_exact(wanted - room);
                out.resize(wanted, 0);
            }
        }
    }
}

/// Hadoop's framing: a raw length, then raw Snappy chunks that add up to it, and again.
fn snappy(mut stream: &[u8], out: &mut Vec<u8>, start: usize, limit: usize) -> io::Result<Option<usize>> {
    let mut at = start;
    while !stream.is_empty() {
        let length = stream.try_get_u32()? as usize;
        if length == 0 {
            break;
        }
        if at + length > limit {
            return Ok(None);
        }
        out.resize(at + length, 0);
        while at < out.len() {
            let length = stream.try_get_u32()? as usize;
            let chunk = stream.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
            at += snap::raw::Decoder::new().decompress(chunk, &mut out[at..])?;
        }
    }
    Ok(Some(at))
}
