//! The stretch of an object's text that is being read, in one piece of memory.

use bytes::{Buf, Bytes};

use super::source::append;

/// The least that is copied to join a record across two chunks.
const SEAM: usize = 4096;

/// Only the text around a seam is copied; past it, the window is a slice of the chunk again.
#[derive(Default)]
pub struct Window {
    pub text: Bytes,
    /// Where `text` begins in the object's text.
    pub offset: u64,
    /// The newest chunk, while `text` ends with a copy of its first `copied` bytes.
    chunk: Bytes,
    copied: usize,
}

impl Window {
    pub fn at(offset: u64) -> Window {
        Window { offset, ..Window::default() }
    }

    pub fn take(&mut self, length: usize) -> Bytes {
        self.offset += length as u64;
        self.text.split_to(length)
    }

    /// Whether there is text that `grow` has yet to show.
    pub fn has_more(&self) -> bool {
        self.copied < self.chunk.len()
    }

    pub fn add(&mut self, chunk: Bytes) {
        (self.chunk, self.copied) = (chunk, 0);
    }

    pub fn grow(&mut self) {
        if let Some(passed) = self.copied.checked_sub(self.text.len()) {
            self.text = std::mem::take(&mut self.chunk);
            self.text.advance(passed);
            self.copied = 0;
        } else {
            let end = self.chunk.len().min(self.copied + self.text.len().max(SEAM));
            append(&mut self.text, &self.chunk[self.copied..end]);
            self.copied = end;
        }
    }
}
