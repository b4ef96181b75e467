//! The text of the objects being made: in memory, being compressed, or on disk.
//!
//! A busy path is compressed as it fills. A quiet one is spilled as it is, and compressed when it is
//! staged, because scraps compressed one by one would make a much larger object.

use std::{
    collections::VecDeque,
    io::{self, Write},
    mem,
    sync::Arc,
};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, future::LocalBoxFuture, stream};
use millrace_codec::{
    Compression,
    compress::{CHUNK_SIZE, Checksum, Chunk, Joiner},
};

use super::{
    Options,
    slab::{Chain, Slab},
    spill::Spill,
};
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
    text: Chain,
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
    slab: Slab,
    /// The slab, once the buffer is closed.
    closed: Arc<Slab>,
    spill: Spill,
    budget: usize,
    /// The size of the compressed pieces in memory.
    held: usize,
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
        let budget = options.buffer_memory.min(Slab::MAX_SIZE);
        Buffer {
            context,
            options,
            compression,
            outputs: Vec::new(),
            compressing: VecDeque::new(),
            slab: Slab::with_capacity(budget + CHUNK_SIZE),
            closed: Arc::default(),
            spill: Spill::default(),
            budget,
            held: 0,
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
        output.records += 1;
        output.text_length += self.slab.push(&mut output.text, write) as u64;
        output.text.length >= FULL_TEXT || output.text_length >= output.weigh_at || self.is_over_budget()
    }

    /// Compresses and spills as needed after a push to this output.
    pub async fn tend(&mut self, index: usize) -> Result<(), Limit> {
        let output = &self.outputs[index];
        if output.text_length >= output.weigh_at {
            self.weigh(index).await?;
        } else if output.text.length >= FULL_TEXT {
            self.compress(index).await;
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
        self.spill_memory().await?;
        self.slab = Slab::default();
        Ok(())
    }

    /// The outputs that have records, each with its index and its likely size.
    pub async fn close(&mut self) -> Vec<(usize, Output, u64)> {
        self.finish_compressing().await;
        self.closed = Arc::new(mem::take(&mut self.slab));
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
        let slab = self.closed.clone();
        let chunks = stream::iter(group_into_chunks(output)).map(move |(pieces, tail)| {
            let (spill, slab) = (spill.clone(), slab.clone());
            context.compute(move || make_chunk(&spill, compression, pieces, slab.text(tail)))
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

    /// Compressed pieces come in all sizes, for which the allocator keeps about as much again.
    fn memory(&self) -> usize {
        self.slab.size() + 2 * self.held
    }

    fn is_over_budget(&self) -> bool {
        self.memory() > self.budget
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
        if self.compressing.len() >= self.context.host.cores() + 2 {
            self.collect_one().await;
        }
        let output = &mut self.outputs[index];
        let (mut text, compression, piece) =
            (Vec::with_capacity(CHUNK_SIZE), self.compression, output.pieces.len());
        self.slab.take(&mut output.text, &mut text);
        self.pieces += 1;
        output.pieces.push(Piece::Compressing);
        self.compressing
            .push_back(self.context.compute(move || (index, piece, pack(compression, &text))).boxed_local());
    }

    async fn collect_one(&mut self) -> Option<()> {
        let (index, piece, chunk) = self.compressing.pop_front()?.await;
        self.held += chunk.bytes.len();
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
            if self.outputs[index].text.length >= WORTH_COMPRESSING {
                self.compress(index).await;
            }
        }
    }

    async fn make_room(&mut self) -> Result<(), Limit> {
        self.compress_large_texts().await;
        if self.memory() > self.budget / 2 {
            self.spill_memory().await.map_err(Limit::Disk)?;
        }
        if self.pieces > MAX_PIECES { Err(Limit::Pieces) } else { Ok(()) }
    }

    /// If the disk refuses, all stays in memory.
    async fn spill_memory(&mut self) -> io::Result<()> {
        let pieces = self.outputs.iter().flat_map(|output| &output.pieces);
        let chunks =
            pieces.filter_map(|piece| if let Piece::Held(chunk) = piece { Some(chunk) } else { None });
        let chunks: Vec<_> = chunks.map(|chunk| chunk.bytes.clone()).collect();
        let chains: Vec<_> = self.outputs.iter().map(|output| output.text).collect();
        let size = self.held + chains.iter().map(|chain| chain.length).sum::<usize>();
        let slab = Arc::new(mem::take(&mut self.slab));
        let lent = slab.clone();
        let written = self.spill.append(self.context, &self.options.buffer_dir, size as u64, move |out| {
            chunks.iter().try_for_each(|chunk| out.write_all(chunk))?;
            chains.into_iter().flat_map(|chain| lent.text(chain)).try_for_each(|text| out.write_all(text))
        });
        let written = written.await;
        self.slab = Arc::into_inner(slab).expect("the write has ended");
        let mut next = written?;

        let mut place = |length: usize| {
            next += length as u64;
            (next - length as u64, length as u32)
        };
        for piece in self.outputs.iter_mut().flat_map(|output| &mut output.pieces) {
            if let Piece::Held(chunk) = piece {
                let (at, length) = place(chunk.bytes.len());
                *piece = Piece::Spilled { at, length, checksum: chunk.checksum };
            }
        }
        for output in self.outputs.iter_mut().filter(|output| output.text.length > 0) {
            let (at, length) = place(mem::take(&mut output.text).length);
            output.pieces.push(Piece::SpilledText { at, length });
            self.pieces += 1;
        }
        self.slab.clear();
        self.held = 0;
        Ok(())
    }
}

/// Compresses, and keeps no more memory than the result needs.
fn pack(compression: Compression, text: &[u8]) -> Chunk {
    let mut bytes = Vec::with_capacity(CHUNK_SIZE);
    let checksum = compression.compress_into(text, &mut bytes);
    Chunk { bytes: Bytes::copy_from_slice(&bytes), checksum }
}

/// Each group is one compressed piece, or else spilled texts and then a text from memory.
fn group_into_chunks(output: Output) -> Vec<(Vec<Piece>, Chain)> {
    let mut groups: Vec<(Vec<Piece>, Chain)> = Vec::new();
    let mut room = 0usize;
    for piece in output.pieces {
        let length = if let Piece::SpilledText { length, .. } = piece { length as usize } else { usize::MAX };
        match groups.last_mut() {
            Some((group, _)) if length <= room => group.push(piece),
            _ => {
                groups.push((vec![piece], Chain::default()));
                room = CHUNK_SIZE;
            }
        }
        room = room.saturating_sub(length);
    }
    match groups.last_mut() {
        Some((_, tail)) if output.text.length <= room => *tail = output.text,
        _ => groups.push((Vec::new(), output.text)),
    }
    groups
}

fn make_chunk<'a>(
    spill: &Spill,
    compression: Compression,
    pieces: Vec<Piece>,
    tail: impl Iterator<Item = &'a [u8]>,
) -> io::Result<Chunk> {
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
    tail.for_each(|text| bytes.extend_from_slice(text));
    Ok(pack(compression, &bytes))
}
