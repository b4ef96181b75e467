//! Which files may be merged with each other.

use crate::{Codec, Format, sequencefile::Schema, sniff};

/// What a file's name says of its kind. Its content may yet say more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    format: &'static str,
    pub(super) codec: Codec,
}

impl Family {
    pub fn of(name: &str) -> Family {
        let codec = match name.rsplit_once('.').map(|(_, last)| last.to_ascii_lowercase()).as_deref() {
            Some("gz" | "gzip") => Codec::Gzip,
            Some("zst" | "zstd") => Codec::Zstd,
            _ => Codec::None,
        };
        Family { format: sniff::format(name, &[]).name(), codec }
    }
}

/// What all inputs of one output share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub(super) codec: Codec,
    pub(super) shape: Shape,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Shape {
    /// The name of a [`Format`] that has no header.
    Records(&'static str),
    Table {
        delimiter: u8,
        columns: Vec<Vec<u8>>,
    },
    Sequence(Schema),
}

impl Shape {
    pub fn of(format: Format) -> Shape {
        Shape::Records(format.name())
    }
}
