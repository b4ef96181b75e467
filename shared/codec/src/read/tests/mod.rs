mod examples;
mod pairs;
mod properties;

use std::io::Write;

use bytes::Bytes;

use crate::{Cut, CutAt, Cutter, Position, Reader, Reading, Step};

pub const LIMIT: usize = 1 << 20;

/// A record's number, and its value or the reason that it was rejected.
pub type Item = (u64, Result<Vec<u8>, String>);

#[derive(Debug, Default)]
pub struct Outcome {
    pub items: Vec<Item>,
    pub keys: Vec<Option<Vec<u8>>>,
    pub positions: Vec<Position>,
    pub fault: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub name: String,
    pub bytes: Bytes,
    pub reading: Reading,
}

pub fn object(name: &str, bytes: impl AsRef<[u8]>) -> Object {
    Object { name: name.into(), bytes: Bytes::copy_from_slice(bytes.as_ref()), reading: Reading::default() }
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn stored(position: &Position) -> Position {
    serde_json::from_str(&serde_json::to_string(position).unwrap()).unwrap()
}

impl Object {
    pub fn with(self, reading: &str) -> Object {
        Object { reading: serde_json::from_str(reading).unwrap(), ..self }
    }

    pub fn read(&self) -> Outcome {
        self.read_in(usize::MAX, LIMIT, None)
    }

    pub fn read_in(&self, chunk: usize, limit: usize, resume: Option<&Position>) -> Outcome {
        let mut reader = Reader::new(&self.name, &self.reading, limit, resume).unwrap();
        let mut rest = self.bytes.slice(reader.start_offset() as usize..);
        let mut outcome = Outcome::default();
        loop {
            match reader.step() {
                Ok(Step::NeedInput) if rest.is_empty() => reader.finish(),
                Ok(Step::NeedInput) => reader.push(rest.split_to(chunk.min(rest.len()))),
                Ok(Step::Piece(piece)) => {
                    assert!(piece.batch.len() + piece.rejects.len() <= 8192);
                    for record in piece.batch.iter() {
                        outcome
                            .items
                            .push((record.entry.number, Ok(record.value().unwrap_or_default().into())));
                        outcome.keys.push(record.key().map(Vec::from));
                    }
                    outcome.items.extend(piece.rejects.into_iter().map(|it| (it.record, Err(it.reason))));
                    outcome.positions.push(stored(&piece.position));
                }
                end => {
                    outcome.fault = end.err().map(|fault| fault.reason);
                    outcome.items.sort();
                    outcome.positions.dedup();
                    return outcome;
                }
            }
        }
    }

    /// The values, with `!` for each reject.
    pub fn records(&self) -> Vec<String> {
        let outcome = self.read();
        assert_eq!(outcome.fault, None);
        outcome.shown()
    }

    pub fn fault(&self) -> String {
        self.read().fault.expect("a fault")
    }

    /// Each piece, with the position after it; `None` on a fault.
    pub fn cut(
        &self,
        limits: CutAt,
        chunk: usize,
        resume: Option<&Position>,
    ) -> Option<Vec<(Object, Position)>> {
        let mut cutter = Cutter::new(&self.name, &self.reading, limits, resume).unwrap();
        let mut rest = self.bytes.slice(cutter.start_offset() as usize..);
        let (mut pieces, mut piece) = (Vec::new(), Vec::new());
        loop {
            match cutter.step().ok()? {
                Cut::NeedInput if rest.is_empty() => cutter.finish(),
                Cut::NeedInput => cutter.push(rest.split_to(chunk.min(rest.len()))),
                Cut::Bytes(bytes) => piece.extend_from_slice(&bytes),
                Cut::PieceEnd { position, .. } => {
                    let piece = object(&self.name, std::mem::take(&mut piece));
                    pieces.push((Object { reading: cutter.reading(), ..piece }, stored(&position)));
                }
                Cut::End => return Some(pieces),
            }
        }
    }
}

impl Outcome {
    pub fn shown(&self) -> Vec<String> {
        let show =
            |(_, item): &Item| item.as_ref().map_or("!".into(), |it| String::from_utf8_lossy(it).into());
        self.items.iter().map(show).collect()
    }

    pub fn reason(&self, record: usize) -> &str {
        self.items[record - 1].1.as_ref().unwrap_err()
    }
}
