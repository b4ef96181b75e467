//! The lines of all paths, in one allocation in the order of their arrival.
//!
//! A growing buffer for each of a thousand paths would leave the allocator holding several times their size.

use std::ops::Range;

/// No run has this index.
const END: u32 = u32::MAX;

/// Lines of one path that lie side by side.
struct Run {
    bytes: Range<u32>,
    next: u32,
}

/// One path's lines in a [`Slab`].
#[derive(Clone, Copy)]
pub struct Chain {
    first: u32,
    last: u32,
    pub length: usize,
}

impl Default for Chain {
    fn default() -> Chain {
        Chain { first: END, last: END, length: 0 }
    }
}

#[derive(Default)]
pub struct Slab {
    bytes: Vec<u8>,
    runs: Vec<Run>,
    /// The bytes that have not been taken out again.
    live: usize,
}

impl Slab {
    /// Its user empties it by this size, which keeps each position within 32 bits.
    pub const MAX_SIZE: usize = 1 << 30;

    /// Memory that is never written costs nothing.
    pub fn with_capacity(size: usize) -> Slab {
        Slab { bytes: Vec::with_capacity(size), ..Slab::default() }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.runs.len() * size_of::<Run>()
    }

    /// Adds to the chain what `write` appends, and returns its length.
    #[inline]
    pub fn push(&mut self, chain: &mut Chain, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.bytes.len();
        write(&mut self.bytes);
        let (bytes, index) = (start as u32..self.bytes.len() as u32, self.runs.len() as u32);
        let length = bytes.len();
        chain.length += length;
        self.live += length;
        match self.runs.get_mut(chain.last as usize) {
            Some(last) if last.bytes.end == bytes.start => {
                last.bytes.end = bytes.end;
                return length;
            }
            Some(last) => last.next = index,
            None => chain.first = index,
        }
        chain.last = index;
        self.runs.push(Run { bytes, next: END });
        length
    }

    pub fn text(&self, chain: Chain) -> impl Iterator<Item = &[u8]> {
        let run = |index: u32| self.runs.get(index as usize);
        let runs = std::iter::successors(run(chain.first), move |previous| run(previous.next));
        runs.map(|run| &self.bytes[run.bytes.start as usize..run.bytes.end as usize])
    }

    /// Moves the chain's text to `out`. The room comes free once no chain is left.
    pub fn take(&mut self, chain: &mut Chain, out: &mut Vec<u8>) {
        self.text(*chain).for_each(|text| out.extend_from_slice(text));
        self.live -= std::mem::take(chain).length;
        if self.live == 0 {
            self.clear();
        }
    }

    /// Voids every chain.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.runs.clear();
        self.live = 0;
    }
}
