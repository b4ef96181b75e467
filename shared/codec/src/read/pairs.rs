//! Takes the keys and values out of a SequenceFile's frames.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

use super::{
    Fault, MAX_RECORD_SIZE,
    decode::{Draft, Refusal},
    inflate::ZSTD_WINDOW_LOG,
};
use crate::{
    edges::frames,
    sequencefile::{Event, Header, Layout, Walker, vint},
};

/// Stored or decompressed. Hadoop closes a block at 1 MB, after the record that gets it there.
const MAX_BLOCK: usize = MAX_RECORD_SIZE + (4 << 20);
/// Room for a record's lengths, and for compression that gains nothing.
const FRAMING: usize = 4096;

#[derive(Clone, Copy)]
enum Compressor {
    Zlib,
    Gzip,
    Snappy,
    Zstd,
}

pub struct Pairs {
    header: Header,
    compressor: Option<Compressor>,
    /// The current block's key lengths, keys, value lengths and values; `None` if it is too large.
    block: Option<[Bytes; 4]>,
}

impl Pairs {
    pub fn new(head: &[u8]) -> Result<Pairs, Fault> {
        let (header, _) = frames::header(head)?;
        let compressor = match &header.schema.layout {
            Layout::Plain => None,
            Layout::Records(class) | Layout::Blocks(class) => Some(match class.rsplit('.').next() {
                Some("DefaultCodec" | "DeflateCodec") => Compressor::Zlib,
                Some("GzipCodec") => Compressor::Gzip,
                Some("SnappyCodec") => Compressor::Snappy,
                Some("ZStandardCodec") => Compressor::Zstd,
                _ => {
                    return Err(Fault::new(format!(
                        "the SequenceFile's codec is {:?}; millrace reads the default, gzip, snappy and zstd codecs",
                        class.chars().take(100).collect::<String>()
                    )));
                }
            }),
        };
        Ok(Pairs { header, compressor, block: None })
    }

    pub fn has_blocks(&self) -> bool {
        matches!(self.header.schema.layout, Layout::Blocks(_))
    }

    pub fn longest_frame(&self, limit: usize) -> usize {
        if self.has_blocks() { MAX_BLOCK } else { limit + limit / 4 + FRAMING }
    }

    pub fn add_record(
        &self,
        frame: &[u8],
        number: u64,
        limit: usize,
        draft: &mut Draft,
    ) -> Result<(), Refusal> {
        let (mut lengths, pair) = frame.split_at(8);
        lengths.advance(4);
        let (key, value) = pair.split_at(lengths.get_u32() as usize);
        let Some(compressor) = self.compressor else { return self.add(key, value, number, draft) };
        match compressor.expand(value, limit + FRAMING) {
            Ok(Some(value)) => self.add(key, &value, number, draft),
            Ok(None) => Err(Refusal::Flaw(format!("is too large: --max-record-size is {limit}"))),
            Err(_) => Err(Refusal::Flaw("has a value that cannot be decompressed".into())),
        }
    }

    /// `frame` is `None` if it was too long to hold.
    pub fn open_block(&mut self, frame: Option<&[u8]>) -> Result<(), Fault> {
        self.block = None;
        let (Some(mut frame), Some(compressor)) = (frame, self.compressor) else { return Ok(()) };
        let mut walker = Walker::resume(&self.header, 0);
        let (mut buffers, mut room) = (Vec::new(), MAX_BLOCK);
        while let Some(event) = walker.next(&mut frame)? {
            if let Event::Payload { bytes, .. } = event {
                let Some(buffer) = compressor.expand(bytes, room).map_err(|_| corrupt_block())? else {
                    return Ok(());
                };
                room -= buffer.len();
                buffers.push(Bytes::from(buffer));
            }
        }
        self.block = buffers.try_into().ok();
        Ok(())
    }

    pub fn add_from_block(&mut self, number: u64, last: bool, draft: &mut Draft) -> Result<(), Refusal> {
        let Some([key_lengths, keys, value_lengths, values]) = &mut self.block else {
            return Err(Refusal::Flaw("is in a SequenceFile block of more than 20 MiB".into()));
        };
        let pair = take(key_lengths, keys).zip(take(value_lengths, values));
        let pair = pair.filter(|_| !last || key_lengths.is_empty());
        let (key, value) = pair.ok_or_else(|| Refusal::Fault(corrupt_block()))?;
        self.add(&key, &value, number, draft)
    }

    fn add(&self, key: &[u8], value: &[u8], number: u64, draft: &mut Draft) -> Result<(), Refusal> {
        let schema = &self.header.schema;
        let (key, value) = (content(&schema.key_class, key)?, content(&schema.value_class, value)?);
        let start = draft.made.len();
        // An empty value, not a null one, which would be a tombstone.
        draft.made.extend_from_slice(value.unwrap_or_default());
        draft.push_made(start, number);
        draft.batch.set_key(draft.batch.len() - 1, key);
        Ok(())
    }
}

fn corrupt_block() -> Fault {
    Fault::new("a block of the SequenceFile is corrupt")
}

fn take(lengths: &mut Bytes, buffer: &mut Bytes) -> Option<Bytes> {
    let mut rest = &lengths[..];
    let length = usize::try_from(vint::read(&mut rest)?).ok().filter(|&length| length <= buffer.len())?;
    lengths.advance(lengths.len() - rest.len());
    Some(buffer.split_to(length))
}

/// A Writable's bytes, without the length that Text and BytesWritable put first.
fn content<'a>(class: &str, mut stored: &'a [u8]) -> Result<Option<&'a [u8]>, Refusal> {
    let length = match class {
        "org.apache.hadoop.io.NullWritable" => return Ok(None),
        "org.apache.hadoop.io.Text" => vint::read(&mut stored),
        "org.apache.hadoop.io.BytesWritable" => stored.try_get_u32().ok().map(i64::from),
        _ => return Ok(Some(stored)),
    };
    if length != Some(stored.len() as i64) {
        return Err(Refusal::Flaw("has a key or value whose length is wrong".into()));
    }
    Ok(Some(stored))
}

impl Compressor {
    /// `None` if there is more than `limit`.
    fn expand(self, stream: &[u8], limit: usize) -> io::Result<Option<Vec<u8>>> {
        let mut out = Vec::new();
        let mut read = |decoder: &mut dyn Read| decoder.take(limit as u64 + 1).read_to_end(&mut out);
        match self {
            _ if stream.is_empty() => 0,
            Compressor::Zlib => read(&mut flate2::bufread::ZlibDecoder::new(stream))?,
            Compressor::Gzip => read(&mut flate2::bufread::MultiGzDecoder::new(stream))?,
            Compressor::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stream)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                read(&mut decoder)?
            }
            Compressor::Snappy => return expand_snappy(stream, limit),
        };
        Ok((out.len() <= limit).then_some(out))
    }
}

/// Hadoop's framing: a raw length, then raw Snappy chunks that add up to it, and again.
fn expand_snappy(mut stream: &[u8], limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut out = Vec::new();
    while !stream.is_empty() {
        let mut at = out.len();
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
    Ok(Some(out))
}
