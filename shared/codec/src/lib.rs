//! Compression, record formats and SequenceFiles.

mod batch;
pub mod compress;
mod edges;
pub mod envelope;
pub mod json;
pub mod merge;
mod read;
mod reading;
pub mod sequencefile;
pub mod sniff;

pub use batch::{Batch, BatchBuilder, Entry, Record, Span};
pub use compress::{Codec, Compression};
pub use edges::csv;
pub use json::{Field, FieldPath};
pub use read::{Cut, CutAt, Cutter, Fault, MAX_RECORD_SIZE, Piece, Position, Reader, Reject, Step};
pub use reading::{Format, Reading};
