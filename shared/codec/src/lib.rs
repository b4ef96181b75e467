//! Compression, record formats and SequenceFiles.

mod batch;

pub use batch::{Batch, BatchBuilder, Entry, Record, Span};
