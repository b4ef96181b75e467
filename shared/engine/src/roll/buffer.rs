//! The text of the objects being made: in memory, being compressed, or on disk.
//!
//! A busy path is compressed as it fills. A quiet one is spilled as it is, and compressed when it is
//! staged, because scraps compressed one by one would make a much larger object.

use std::{collections::VecDeque, io, mem};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, future::LocalBoxFuture, stream};
use millrace_codec::{
    Codec, Compression,
    compress::{CHUNK_SIZE, Checksum, Chunk, Joiner},
};

use super::{Options, spill::Spill};
use crate::{Context, Error, Result};

/// A little under a chunk, so that the record that crosses it still fits.
const FULL_TEXT: usize = CHUNK_SIZE - CHUNK_SIZE / 32;
/// Less than this compresses worse by itself than with its neighbours.
const WORTH_COMPRESSING: usize = CHUNK_SIZE / 5;
/// Bounds the memory that the list of what is on disk takes.
const MAX_PIECES: usize = 400_000;

enum Piece {
    Compressing,
    Held(Box<Chunk>),
    Spilled { at: u64, length: u32, checksum: Checksum },
    SpilledText { at: u64, length: u32 },
}

/// Text whose compressed size is known, and that size.
#[derive(Clone, Copy, Default)]
struct Ratio {
    text: u64,
    stored: u64,
}

impl Ratio {
    fn add(&mut self, chunk: &Chunk) {
        self.text += chunk.checksum.len;
        self.stored += chunk.bytes.len() as u64;
    }

    fn known(self) -> Option<f64> {
        (self.text > 0).then(|| self.stored as f64 / self.text as f64)
    }
}

/// One object in the making: its `pieces`, and then its `text`.
#[derive(Default)]
pub struct Output {
    pub records: u64,
    pub first_time: i64,
    pub text_length: u64,
    pieces: Vec<Piece>,
    text: Vec<u8>,
    compressed: Ratio,
    /// The `text_length` at which it may be full.
    weigh_at: u64,
}

pub struct Buffer<'a> {
    context: &'a Context,
    options: &'a Options,
    compression: Compression,
    outputs: Vec<Output>,
    /// Each gives its output's index, its piece's index, and the chunk.
    compressing: VecDeque<LocalBoxFuture<'static, (usize, usize, Chunk)>>,
    spill: Spill,
    memory: usize,
    pieces: usize,
    compressed: Ratio,
}

/// Why the buffer takes no more.
#[derive(Debug)]
pub enum Limit {
    ObjectSize,
    Pieces,
    Disk(io::Error),
}

impl<'a> Buffer<'a> {
    pub fn new(context: &'a Context, options: &'a Options, compression: Compression) -> Buffer<'a> {
        Buffer {
            context,
            options,
            compression,
            outputs: Vec::new(),
            compressing: VecDeque::new(),
            spill: Spill::default(),
            memory: 0,
            pieces: 0,
            compressed: Ratio::default(),
        }
    }

    /// Adds one record, which `write` appends. If it returns true, [`Buffer::tend`] comes next.
    #[inline]
    pub fn push(&mut self, index: usize, time: i64, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        if index >= self.outputs.len() {
            let weigh_at = self.options.max_size;
            self.outputs.resize_with(index + 1, || Output { weigh_at, ..Output::default() });
        }
        let output = &mut self.outputs[index];
        if output.records == 0 {
            output.first_time = time;
        }
        let (length, capacity) = (output.text.len(), output.text.capacity());
        write(&mut output.text);
        output.records += 1;
        output.text_length += (output.text.len() - length) as u64;
        self.memory += output.text.capacity() - capacity;
        output.text.len() >= FULL_TEXT || output.text_length >= output.weigh_at || self.is_over_budget()
    }

    /// Compresses and spills as needed after a push to this output.
    pub async fn tend(&mut self, index: usize) -> Result<(), Limit> {
        let output = &self.outputs[index];
        if output.text_length >= output.weigh_at {
            self.weigh(index).await?;
        } else if output.text.len() >= FULL_TEXT {
            self.compress(index).await;
            self.outputs[index].text.reserve_exact(CHUNK_SIZE);
            self.memory += CHUNK_SIZE;
        }
        if self.is_over_budget() {
            self.make_room().await?;
        }
        Ok(())
    }

    /// The text that is still to be compressed, all the text, and the objects' likely size.
    pub fn sizes(&self) -> (u64, u64, u64) {
        let text: u64 = self.outputs.iter().map(|output| output.text_length).sum();
        let waiting = text - self.compressed.text;
        (
            waiting,
            text,
            self.compressed.stored + (waiting as f64 * self.compressed.known().unwrap_or(1.0)) as u64,
        )
    }

    /// Moves all to disk, so that another buffer can have the memory.
    pub async fn vacate(&mut self) -> io::Result<()> {
        self.compress_large_texts().await;
        self.finish_compressing().await;
        self.spill_memory().await
    }

    /// The outputs that have records, each with its index and its likely size.
    pub async fn close(&mut self) -> Vec<(usize, Output, u64)> {
        self.finish_compressing().await;
        let outputs = mem::take(&mut self.outputs).into_iter().enumerate();
        let sized = outputs.filter(|(_, output)| output.records > 0).map(|(index, output)| {
            let size = self.likely_size(&output);
            (index, output, size)
        });
        sized.collect()
    }

    /// The bytes of an output's object.
    pub fn content(&self, output: Output) -> impl Stream<Item = Result<Bytes>> + use<'a> {
        let (context, compression, spill) = (self.context, self.compression, self.spill.clone());
        let chunks = stream::iter(group_into_chunks(output)).map(move |(pieces, tail)| {
            let spill = spill.clone();
            context.compute(move || make_chunk(&spill, compression, pieces, tail))
        });
        let joiner = Joiner::new(compression.codec());
        let header = Bytes::from_static(joiner.header());
        let chunks = chunks.buffered(context.host.cores());
        let body = stream::try_unfold(Some((chunks, joiner)), |open| async move {
            let Some((mut chunks, mut joiner)) = open else { return Ok(None) };
            let Some(chunk) = chunks.next().await else { return Ok(Some((joiner.trailer().into(), None))) };
            let chunk =
                chunk.map_err(|why| Error::failed(format!("cannot read the buffer on disk: {why}")))?;
            joiner.add(chunk.checksum);
            Ok(Some((chunk.bytes, Some((chunks, joiner)))))
        });
        stream::iter([Ok(header)]).chain(body)
    }

    fn is_over_budget(&self) -> bool {
        self.memory > self.options.buffer_memory
    }

    fn ratio(&self, output: &Output) -> f64 {
        output.compressed.known().or(self.compressed.known()).unwrap_or(1.0)
    }

    fn likely_size(&self, output: &Output) -> u64 {
        let waiting = output.text_length - output.compressed.text;
        output.compressed.stored + (waiting as f64 * self.ratio(output)) as u64
    }

    /// Finds out whether the output is full, and if it is not, when to ask again.
    async fn weigh(&mut self, index: usize) -> Result<(), Limit> {
        self.compress(index).await;
        self.finish_compressing().await;
        let (output, max_size) = (&self.outputs[index], self.options.max_size);
        let room = max_size.saturating_sub(self.likely_size(output));
        if room <= max_size / 32 {
            return Err(Limit::ObjectSize);
        }
        // What follows may compress worse, so a long way is gone in halves.
        let way = (room as f64 / self.ratio(output) / 2.0) as u64;
        self.outputs[index].weigh_at += way.min(self.outputs[index].text_length).max(room);
        Ok(())
    }

    async fn compress(&mut self, index: usize) {
        if self.compressing.len() >= 2 * self.context.host.cores() {
            self.collect_one().await;
        }
        let output = &mut self.outputs[index];
        let (text, compression, piece) = (mem::take(&mut output.text), self.compression, output.pieces.len());
        self.memory -= text.capacity();
        self.pieces += 1;
        output.pieces.push(Piece::Compressing);
        self.compressing
            .push_back(self.context.compute(move || (index, piece, pack(compression, text))).boxed_local());
    }

    async fn collect_one(&mut self) -> Option<()> {
        let (index, piece, chunk) = self.compressing.pop_front()?.await;
        self.memory += chunk.bytes.len();
        self.compressed.add(&chunk);
        self.outputs[index].compressed.add(&chunk);
        self.outputs[index].pieces[piece] = Piece::Held(Box::new(chunk));
        Some(())
    }

    async fn finish_compressing(&mut self) {
        while self.collect_one().await.is_some() {}
    }

    async fn compress_large_texts(&mut self) {
        for index in 0..self.outputs.len() {
            if self.outputs[index].text.len() >= WORTH_COMPRESSING {
                self.compress(index).await;
            }
        }
    }

    async fn make_room(&mut self) -> Result<(), Limit> {
        self.compress_large_texts().await;
        if self.memory > self.options.buffer_memory / 2 {
            self.spill_memory().await.map_err(Limit::Disk)?;
        }
        if self.pieces > MAX_PIECES { Err(Limit::Pieces) } else { Ok(()) }
    }

    /// If the disk refuses, all stays in memory.
    async fn spill_memory(&mut self) -> io::Result<()> {
        let mut leaving = Vec::new();
        let mut texts = Vec::with_capacity(self.outputs.len());
        for output in &mut self.outputs {
            let held = output.pieces.iter().filter_map(|piece| match piece {
                Piece::Held(chunk) => Some(chunk.bytes.clone()),
                _ => None,
            });
            let text = Bytes::from(mem::take(&mut output.text));
            leaving.extend(held.chain([text.clone()]));
            texts.push(text);
        }
        let mut next = match self.spill.append(self.context, &self.options.buffer_dir, leaving).await {
            Ok(start) => start,
            Err(error) => {
                self.outputs.iter_mut().zip(texts).for_each(|(output, text)| output.text = text.into());
                return Err(error);
            }
        };
        let mut place = |bytes: &Bytes| {
            next += bytes.len() as u64;
            (next - bytes.len() as u64, bytes.len() as u32)
        };
        for (output, text) in self.outputs.iter_mut().zip(texts) {
            for piece in &mut output.pieces {
                if let Piece::Held(chunk) = piece {
                    let (at, length) = place(&chunk.bytes);
                    *piece = Piece::Spilled { at, length, checksum: chunk.checksum };
                }
            }
            if !text.is_empty() {
                let (at, length) = place(&text);
                output.pieces.push(Piece::SpilledText { at, length });
                self.pieces += 1;
            }
        }
        self.memory = 0;
        Ok(())
    }
}

/// Compresses, and keeps no more memory than the result needs.
fn pack(compression: Compression, mut text: Vec<u8>) -> Chunk {
    if compression.codec() == Codec::None {
        text.shrink_to_fit();
        return compression.compress(text);
    }
    let mut bytes = Vec::with_capacity(text.len() / 2);
    let checksum = compression.compress_into(&text, &mut bytes);
    Chunk { bytes: Bytes::copy_from_slice(&bytes), checksum }
}

/// Each group is one compressed piece, or else spilled texts and then a text from memory.
fn group_into_chunks(output: Output) -> Vec<(Vec<Piece>, Vec<u8>)> {
    let mut groups: Vec<(Vec<Piece>, Vec<u8>)> = Vec::new();
    let mut room = 0usize;
    for piece in output.pieces {
        let length = if let Piece::SpilledText { length, .. } = piece { length as usize } else { usize::MAX };
        match groups.last_mut() {
            Some((group, _)) if length <= room => group.push(piece),
            _ => {
                groups.push((vec![piece], Vec::new()));
                room = CHUNK_SIZE;
            }
        }
        room = room.saturating_sub(length);
    }
    match groups.last_mut() {
        Some((_, tail)) if output.text.len() <= room => *tail = output.text,
        _ => groups.push((Vec::new(), output.text)),
    }
    groups
}

fn make_chunk(
    spill: &Spill,
    compression: Compression,
    pieces: Vec<Piece>,
    tail: Vec<u8>,
) -> io::Result<Chunk> {
    if pieces.is_empty() {
        return Ok(pack(compression, tail));
    }
    let mut bytes = Vec::with_capacity(CHUNK_SIZE);
    for piece in pieces {
        match piece {
            Piece::Compressing => unreachable!("the buffer is closed first"),
            Piece::Held(chunk) => return Ok(*chunk),
            Piece::Spilled { at, length, checksum } => {
                let mut bytes = Vec::new();
                spill.read(at, length as usize, &mut bytes)?;
                return Ok(Chunk { bytes: bytes.into(), checksum });
            }
            Piece::SpilledText { at, length } => spill.read(at, length as usize, &mut bytes)?,
        }
    }
    bytes.extend_from_slice(&tail);
    Ok(pack(compression, bytes))
}
