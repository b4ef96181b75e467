//! Hadoop's SequenceFile, version 6: its header and its framing. Nothing here decompresses.

mod header;
#[cfg(test)]
pub(crate) mod tests;
pub mod vint;
mod walk;

pub use header::{Header, Layout, Marker, Schema};
pub use walk::{Event, Part, Walker};

/// Begins every SequenceFile. The version follows.
pub const MAGIC: &[u8] = b"SEQ";

/// Stands in place of a record's length where the file's marker follows.
pub const SYNC_ESCAPE: [u8; 4] = [0xff; 4];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not a SequenceFile")]
    Magic,
    #[error("a SequenceFile of version {0}; only version 6 can be read")]
    Version(u8),
    #[error("the SequenceFile is cut short at byte {at}")]
    Cut { at: u64 },
    #[error("the SequenceFile is corrupt near byte {at}: {fault}")]
    Corrupt { at: u64, fault: &'static str },
}
