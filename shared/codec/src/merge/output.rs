//! Puts pieces together, with what goes before, between and after them.

use bytes::Bytes;

use super::{Family, Kind, Piece, kind::Shape, sequence::SYNC_INTERVAL};
use crate::{Codec, Compression, Format, compress::Joiner, sniff};

const MAX_EXTENSION: usize = 12;

/// The file is [`Output::header`], what [`Output::add`] gives for each piece, and [`Output::finish`].
#[derive(Clone, Debug)]
pub struct Output {
    kind: Kind,
    /// The first input's header, before any compression.
    head: Bytes,
    /// For a SequenceFile of records.
    pub(super) sync_entry: Bytes,
    /// In a `.json` file, a first record that is an array could be taken for the file's records.
    pub(super) may_begin_with_array: bool,
    since_sync: usize,
    joiner: Joiner,
    records: u64,
    is_finished: bool,
}

impl Output {
    pub(super) fn new(codec: Codec, shape: Shape, head: Bytes) -> Output {
        Output {
            kind: Kind { codec, shape },
            head,
            sync_entry: Bytes::new(),
            may_begin_with_array: false,
            since_sync: 0,
            joiner: Joiner::new(codec),
            records: 0,
            is_finished: false,
        }
    }

    /// For inputs that hold nothing, of which one has this name.
    pub fn empty(name: &str) -> Output {
        Output::new(Family::of(name).codec, Shape::of(Format::Lines), Bytes::new())
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    pub fn codec(&self) -> Codec {
        self.kind.codec
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// What goes before the codec's extension, for inputs of one [`Family`] with these names.
    pub fn extension<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> String {
        let Some(first) = names.next() else { return String::new() };
        let extension = sniff::extension(first);
        // A date or a part number after a dot is no extension.
        let is_word = extension.len() <= MAX_EXTENSION
            && extension.starts_with(|first: char| first.is_ascii_alphabetic())
            && extension.bytes().all(|byte| byte.is_ascii_alphanumeric());
        match sniff::format(first, &[]) {
            Format::Json if self.may_begin_with_array && extension == "json" => ".jsonl".into(),
            Format::Lines if !is_word || names.any(|name| sniff::extension(name) != extension) => {
                String::new()
            }
            _ => format!(".{extension}"),
        }
    }

    pub fn header(&mut self) -> Bytes {
        let mut header = self.joiner.header().to_vec();
        self.joiner.add(Compression::from(self.kind.codec).compress_into(&self.head, &mut header));
        header.into()
    }

    pub fn add(&mut self, mut piece: Piece) -> Vec<Bytes> {
        // Without these a file made of small inputs could not be read in splits.
        if piece.begins_with_record && self.since_sync >= SYNC_INTERVAL {
            piece.bytes.insert(0, self.sync_entry.clone());
            self.since_sync = 0;
        }
        self.since_sync += piece.size;
        self.joiner.add(piece.checksum);
        self.records += piece.records;
        piece.bytes
    }

    pub fn finish(&mut self) -> Bytes {
        self.is_finished = true;
        self.joiner.trailer().into()
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }
}
