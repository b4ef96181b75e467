//! Lines that end with `\n` or `\r\n`.

use super::{Edge, Input};

#[derive(Default)]
pub struct Lines {
    scanned: usize,
    parted: bool,
}

impl Lines {
    pub fn is_between_lines(&self) -> bool {
        self.scanned == 0 && !self.parted
    }

    /// The length of the line that `text` begins with, and where the next begins. `from` is where to look.
    #[inline]
    pub fn first(text: &[u8], from: usize) -> Option<(usize, usize)> {
        let end = from + memchr::memchr(b'\n', &text[from..])?;
        Some((end - usize::from(text[..end].ends_with(b"\r")), end + 1))
    }

    #[inline]
    pub fn next(&mut self, input: Input) -> Edge {
        let text = input.text;
        let (length, next) = match Lines::first(text, self.scanned) {
            Some(line) => line,
            None if input.eof && !text.is_empty() => (text.len(), text.len()),
            None => {
                // The last byte may be the first of a line break.
                let edge = input.unfinished(text.len().saturating_sub(1));
                self.parted |= edge != Edge::Dry;
                self.scanned = if edge == Edge::Dry { text.len() } else { 1 };
                return edge;
            }
        };
        let blank = length == 0 && !self.parted;
        *self = Lines::default();
        if blank { Edge::Gap(next) } else { Edge::Record { length, next, flaw: None } }
    }
}
