//! Merges files of one kind into a file that reads as they did, in bounded memory.
//!
//! An [`Input`] checks one file and turns it into [`Piece`]s. It needs nothing from any other file, so
//! inputs can be worked on side by side. An [`Output`] puts the pieces of one [`Kind`] together, in order.

mod gzip;
mod kind;
mod output;
mod sequence;
#[cfg(test)]
mod tests;
mod text;

use bytes::Bytes;
pub use kind::{Family, Kind};
pub use output::Output;

use self::{sequence::Sequence, text::Text};
use crate::{Fault, compress::Checksum, read::source::Pipe, sequencefile::Marker, sniff};

/// Enough to tell a SequenceFile, gzip and zstd.
const MAGIC_LEN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    NeedsInput,
    /// There is a piece to take before more is done.
    Full,
    /// The file is whole and sound. Its last piece is there to take.
    Done,
}

/// The next stretch of an output. It is good only if its input goes on to be [`Progress::Done`].
#[derive(Debug, Default)]
pub struct Piece {
    bytes: Vec<Bytes>,
    size: usize,
    checksum: Checksum,
    records: u64,
    /// A sync entry may go before it.
    begins_with_record: bool,
}

impl Piece {
    fn push(&mut self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        self.size += bytes.len();
        self.bytes.extend((!bytes.is_empty()).then_some(bytes));
    }
}

enum Content {
    Unknown,
    Text(Box<Text>),
    Sequence(Box<Sequence>),
}

pub struct Input {
    name: String,
    marker: Marker,
    stored: Pipe,
    content: Content,
    /// An output that begins with this input.
    output: Option<Output>,
    piece: Piece,
}

impl Input {
    /// `marker` is for SequenceFiles. It is random, and the same for all inputs of an output.
    pub fn new(name: &str, marker: Marker) -> Input {
        Input {
            name: name.to_owned(),
            marker,
            stored: Pipe::default(),
            content: Content::Unknown,
            output: None,
            piece: Piece::default(),
        }
    }

    /// Call at first, and after [`Progress::NeedsInput`].
    pub fn push(&mut self, bytes: Bytes, is_last: bool) {
        self.stored.append(bytes);
        self.stored.closed = is_last;
    }

    /// Works until the piece has about `limit` bytes. A fault says why the file cannot be merged.
    pub fn advance(&mut self, limit: usize) -> Result<Progress, Fault> {
        let Input { stored, piece, output, .. } = self;
        let progress = match &mut self.content {
            Content::Unknown if stored.bytes.len() < MAGIC_LEN && !stored.closed => Progress::NeedsInput,
            Content::Unknown => {
                self.content = match sniff::is_sequence_file(&stored.bytes) {
                    true => Content::Sequence(Box::new(Sequence::new(self.marker))),
                    false => Content::Text(Box::new(Text::new(&self.name, &stored.bytes)?)),
                };
                return self.advance(limit);
            }
            Content::Text(text) => text.advance(stored, limit, piece, output)?,
            Content::Sequence(sequence) => sequence.advance(stored, limit, piece, output)?,
        };
        if progress == Progress::Done {
            // The decompressors need not wait with the piece.
            self.content = Content::Unknown;
        }
        Ok(progress)
    }

    /// Known once there is a piece. A file with nothing in it has no kind, and fits any output.
    pub fn kind(&self) -> Option<&Kind> {
        self.output.as_ref().map(Output::kind)
    }

    /// A new output of this input's kind.
    pub fn output(&self) -> Option<Output> {
        self.output.clone()
    }

    pub fn take(&mut self) -> Piece {
        std::mem::take(&mut self.piece)
    }
}
