//! Compression, record formats and SequenceFiles.

mod batch;
pub mod compress;
pub mod sequencefile;

pub use batch::{Batch, BatchBuilder, Entry, Record, Span};
pub use compress::{Codec, Compression};
