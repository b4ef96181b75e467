//! Compression, record formats and SequenceFiles.
