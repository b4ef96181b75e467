//! An object's records, a piece at a time.

use bytes::Bytes;
use millrace_codec::{Batch, Entry, Fault, MAX_RECORD_SIZE, Piece, Position, Reader, Reading, Step};

use super::pointer::Pointer;
use crate::{
    Context, Error,
    store::{Download, ReadError},
};

/// Only decompressing more than this is worth handing to another thread.
const WORTH_OFFLOADING: u64 = 16 << 10;

pub enum Unreadable {
    /// A fault of the object, which makes a dead letter.
    Data(String),
    /// A fault of the surroundings, which fails the run.
    Surroundings(Error),
}

impl From<ReadError> for Unreadable {
    fn from(error: ReadError) -> Unreadable {
        match error {
            ReadError::Other(error) => Unreadable::Surroundings(error),
            ReadError::NoBucket(_) => Unreadable::Data("the bucket does not exist".to_owned()),
            fault => Unreadable::Data(fault.to_string()),
        }
    }
}

impl From<Error> for Unreadable {
    fn from(error: Error) -> Unreadable {
        Unreadable::Surroundings(error)
    }
}

impl From<Fault> for Unreadable {
    fn from(fault: Fault) -> Unreadable {
        Unreadable::Data(fault.reason)
    }
}

pub struct Pieces<'a> {
    context: &'a Context,
    /// Away while it works on another thread.
    reader: Option<Box<Reader>>,
    download: Option<Download<'a>>,
    /// As stored.
    pub size: u64,
    /// How far into the stored object the reader has been fed. Plain text is never decoded past that.
    fed: u64,
}

impl<'a> Pieces<'a> {
    /// `fetched` is the whole object, if at hand.
    pub async fn open(
        context: &'a Context,
        pointer: &Pointer,
        reading: &Reading,
        max_record_size: usize,
        resume: Option<&Position>,
        fetched: Option<Bytes>,
    ) -> Result<Pieces<'a>, Unreadable> {
        let mut reader = Box::new(Reader::new(&pointer.path, reading, max_record_size, resume)?);
        let start = reader.start_offset();
        let (download, size) = match fetched {
            Some(bytes) => {
                let size = bytes.len();
                context.finish_work(size as u64);
                reader.push(bytes.slice(size.min(start as usize)..));
                reader.finish();
                (None, size as u64)
            }
            None => {
                let download = Download::open(context, &pointer.location(), &pointer.pin(), start).await?;
                let size = download.info.size;
                (Some(download), size)
            }
        };
        let fed = if download.is_some() { start } else { size };
        Ok(Pieces { context, reader: Some(reader), download, size, fed })
    }

    pub fn decoded_bytes(&self) -> u64 {
        self.reader.as_ref().map_or(0, |reader| reader.decoded_bytes())
    }

    pub async fn next(&mut self) -> Result<Option<Piece>, Unreadable> {
        let mut reader = self.reader.take().expect("nothing is read after an error");
        loop {
            let step;
            (step, reader) = if reader.decoded_bytes() <= self.fed.max(WORTH_OFFLOADING) {
                (reader.step(), reader)
            } else {
                self.context.compute(move || (reader.step(), reader)).await
            };
            let piece = match step {
                Ok(Step::NeedInput) => {
                    self.feed(&mut reader).await?;
                    continue;
                }
                Ok(Step::Piece(piece)) => Ok(Some(piece)),
                Ok(Step::End) => Ok(None),
                Err(fault) => Err(fault.into()),
            };
            self.reader = Some(reader);
            return piece;
        }
    }

    async fn feed(&mut self, reader: &mut Reader) -> Result<(), ReadError> {
        if let Some(download) = &mut self.download
            && let Some(chunk) = download.next_chunk().await?
        {
            self.context.finish_work(chunk.len() as u64);
            self.fed += chunk.len() as u64;
            reader.push(chunk);
            if download.remaining() > 0 {
                return Ok(());
            }
        }
        self.download = None;
        reader.finish();
        Ok(())
    }
}

/// Whether `auto` finds roll's envelopes in the object. One that cannot be read holds none.
pub async fn holds_envelopes(context: &Context, pointer: &Pointer) -> bool {
    let sniff = async {
        let mut download = Download::open(context, &pointer.location(), &pointer.pin(), 0).await.ok()?;
        let mut reader = Reader::new(&pointer.path, &pointer.handling.reading, MAX_RECORD_SIZE, None).ok()?;
        loop {
            match reader.step().ok()? {
                Step::NeedInput => match download.next_arrival().await.ok()? {
                    Some(bytes) => reader.push(bytes),
                    None => reader.finish(),
                },
                Step::Piece(piece) if piece.batch.is_empty() && piece.rejects.is_empty() => {}
                Step::Piece(piece) => return Some(is_restored(&piece.batch)),
                Step::End => return None,
            }
        }
    };
    sniff.await.unwrap_or(false)
}

/// Only envelopes say which partition a record goes to.
pub fn is_restored(batch: &Batch) -> bool {
    batch.entries.first().is_some_and(|entry| entry.partition != Entry::ANY_PARTITION)
}
