//! Compression in independent chunks, which join in order into one gzip member, zstd frames or plain text.
//!
//! A chunk needs nothing from the one before it, so chunks can be compressed on all cores and kept anywhere,
//! and an open object costs only a [`Joiner`]. An object is the joiner's header, its chunks' bytes, and the
//! joiner's trailer.

mod deflate;
mod last_block;
pub(crate) mod splice;
#[cfg(test)]
pub(crate) mod tests;

use std::{cell::RefCell, fmt, ops::RangeInclusive, str::FromStr};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A good amount of text to compress at once. Any other amount works too.
pub const CHUNK_SIZE: usize = 4 * deflate::STREAM_SIZE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    #[default]
    Gzip,
    Zstd,
    None,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("{0:?} is not a codec: use gzip, zstd or none")]
    Unknown(String),
    #[error("{codec} has the levels {} to {}, not {level}", .levels.start(), .levels.end())]
    Level { codec: Codec, level: i32, levels: RangeInclusive<i32> },
    #[error("the codec none has no levels")]
    NoLevels,
}

impl Codec {
    /// With its dot; empty for [`Codec::None`].
    pub fn extension(self) -> &'static str {
        match self {
            Codec::Gzip => ".gz",
            Codec::Zstd => ".zst",
            Codec::None => "",
        }
    }

    /// This codec at `level`, or at its default level.
    pub fn at_level(self, level: Option<i32>) -> Result<Compression, CodecError> {
        let Some(level) = level else { return Ok(self.into()) };
        let levels = match self {
            Codec::Gzip => 1..=12,
            Codec::Zstd => 1..=19,
            Codec::None => return Err(CodecError::NoLevels),
        };
        if !levels.contains(&level) {
            return Err(CodecError::Level { codec: self, level, levels });
        }
        Ok(Compression { codec: self, level })
    }
}

impl FromStr for Codec {
    type Err = CodecError;

    fn from_str(name: &str) -> Result<Codec, CodecError> {
        match name.to_ascii_lowercase().as_str() {
            "gzip" | "gz" => Ok(Codec::Gzip),
            "zstd" | "zst" => Ok(Codec::Zstd),
            "none" => Ok(Codec::None),
            _ => Err(CodecError::Unknown(name.to_owned())),
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Codec::Gzip => "gzip",
            Codec::Zstd => "zstd",
            Codec::None => "none",
        })
    }
}

/// A codec with a level that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    codec: Codec,
    level: i32,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Compression {
        let level = match codec {
            Codec::Gzip => 5,
            Codec::Zstd => 3,
            Codec::None => 0,
        };
        Compression { codec, level }
    }
}

impl Compression {
    pub fn codec(self) -> Codec {
        self.codec
    }

    pub fn level(self) -> i32 {
        self.level
    }

    /// Compresses one chunk. Without a codec, its bytes are `text` itself.
    pub fn compress(self, text: impl Into<Bytes>) -> Chunk {
        let text = text.into();
        if self.codec == Codec::None {
            return Chunk { checksum: Checksum { len: text.len() as u64, crc: 0 }, bytes: text };
        }
        let mut bytes = Vec::new();
        let checksum = self.compress_into(&text, &mut bytes);
        Chunk { bytes: bytes.into(), checksum }
    }

    /// Appends the bytes of one chunk to `out`. Each thread keeps its compressors for the next call.
    pub fn compress_into(self, text: &[u8], out: &mut Vec<u8>) -> Checksum {
        let mut checksum = Checksum { len: text.len() as u64, crc: 0 };
        match self.codec {
            _ if text.is_empty() => {}
            Codec::Gzip => {
                checksum.crc = libdeflater::crc32(text);
                deflate::compress(self.level, text, out);
            }
            Codec::Zstd => zstd_frame(self.level, text, out),
            Codec::None => out.extend_from_slice(text),
        }
        checksum
    }
}

fn zstd_frame(level: i32, text: &[u8], out: &mut Vec<u8>) {
    thread_local! {
        static ZSTD: RefCell<(zstd::bulk::Compressor<'static>, Vec<u8>)> = RefCell::default();
    }
    ZSTD.with_borrow_mut(|(compressor, frame)| {
        frame.clear();
        frame.reserve(zstd::zstd_safe::compress_bound(text.len()));
        compressor
            .set_compression_level(level)
            .and_then(|()| compressor.include_checksum(true))
            .and_then(|()| compressor.compress_to_buffer(text, frame))
            .expect("the level is checked and the buffer is large enough");
        out.extend_from_slice(frame);
    });
}

#[derive(Clone, Debug, Default)]
pub struct Chunk {
    pub bytes: Bytes,
    pub checksum: Checksum,
}

/// What a [`Joiner`] has to know about the text of one or more chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum {
    pub len: u64,
    /// CRC-32 for gzip; 0 otherwise.
    pub crc: u32,
}

impl Checksum {
    /// Makes this the checksum of its text followed by that of `next`.
    pub fn append(&mut self, next: Checksum) {
        if self.crc == 0 {
            self.crc = next.crc;
        } else {
            let mut crc = crc32fast::Hasher::new_with_initial_len(self.crc, self.len);
            crc.combine(&crc32fast::Hasher::new_with_initial_len(next.crc, next.len));
            self.crc = crc.finalize();
        }
        self.len += next.len;
    }
}

/// Gives the bytes that go before and after an object's chunks.
#[derive(Clone, Copy, Debug)]
pub struct Joiner {
    codec: Codec,
    checksum: Checksum,
}

impl Joiner {
    pub fn new(codec: Codec) -> Joiner {
        Joiner { codec, checksum: Checksum::default() }
    }

    pub fn header(&self) -> &'static [u8] {
        match self.codec {
            // Deflate, with no name and no time, from an unknown system.
            Codec::Gzip => &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff],
            Codec::Zstd | Codec::None => &[],
        }
    }

    /// Takes note of the object's next chunk.
    pub fn add(&mut self, checksum: Checksum) {
        self.checksum.append(checksum);
    }

    /// The length of the text so far.
    pub fn text_len(&self) -> u64 {
        self.checksum.len
    }

    pub fn trailer(&self) -> Vec<u8> {
        const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];
        let Checksum { len, crc } = self.checksum;
        let mut trailer = Vec::new();
        match self.codec {
            Codec::Gzip => {
                trailer.extend(EMPTY_LAST_BLOCK);
                trailer.extend(crc.to_le_bytes());
                trailer.extend((len as u32).to_le_bytes());
            }
            // No frames at all would not be a zstd file.
            Codec::Zstd if len == 0 => zstd_frame(1, &[], &mut trailer),
            Codec::Zstd | Codec::None => {}
        }
        trailer
    }
}
