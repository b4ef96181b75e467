//! Where a deflate stream ends, to the bit, from the header of its last block alone (RFC 1951, 3.2.7).

const DYNAMIC_CODES: usize = 2;
const END_OF_BLOCK: usize = 256;
const LENGTH_CODE_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

/// The bit after the last block, which starts at the bit `start` of a valid stream that is padded with zeros.
///
/// The stream's last 1 belongs to the end-of-block code, which places that code. There is no answer where
/// the code has no 1, as in a block with the fixed codes, or where there is no code.
pub fn end(stream: &[u8], start: usize) -> Option<usize> {
    let mut bits = Bits { stream, at: start + 1 };
    if bits.number(2)? != DYNAMIC_CODES {
        return None;
    }
    let lengths = literal_code_lengths(&mut bits)?;
    let code = canonical_codes(&lengths).nth(END_OF_BLOCK).filter(|&code| code != 0)?;

    let last_byte = stream.iter().rposition(|&byte| byte != 0)?;
    let end = last_byte * 8 + stream[last_byte].ilog2() as usize + 1 + code.trailing_zeros() as usize;
    let len = usize::from(lengths[END_OF_BLOCK]);
    bits.at = end.checked_sub(len)?;
    (end.div_ceil(8) == stream.len() && bits.number(len)? == reversed(code, len)).then_some(end)
}

fn literal_code_lengths(bits: &mut Bits) -> Option<Vec<u8>> {
    let literals = bits.number(5)? + 257;
    let _distances = bits.number(5)?;
    let mut length_lengths = [0; 19];
    for &symbol in &LENGTH_CODE_ORDER[..bits.number(4)? + 4] {
        length_lengths[symbol] = bits.number(3)? as u8;
    }

    let mut symbol_by_next_bits = [0; 1 << 7];
    for (symbol, code) in canonical_codes(&length_lengths).enumerate() {
        let len = usize::from(length_lengths[symbol]);
        if len != 0 {
            symbol_by_next_bits[reversed(code, len)..].iter_mut().step_by(1 << len).for_each(|s| *s = symbol);
        }
    }

    let mut lengths = Vec::with_capacity(512);
    while lengths.len() < literals {
        let symbol = symbol_by_next_bits[bits.peek(7)?];
        bits.at += usize::from(length_lengths[symbol]);
        let (length, times) = match symbol {
            16 => (*lengths.last()?, 3 + bits.number(2)?),
            17 => (0, 3 + bits.number(3)?),
            18 => (0, 11 + bits.number(7)?),
            length => (length as u8, 1),
        };
        lengths.resize(lengths.len() + times, length);
    }
    lengths.truncate(literals);
    Some(lengths)
}

/// Each symbol's Huffman code; 0 for an unused symbol.
fn canonical_codes(lengths: &[u8]) -> impl Iterator<Item = usize> {
    let mut counts = [0; 16];
    for &len in lengths {
        counts[usize::from(len)] += 1;
    }
    let mut next = [0; 16];
    for len in 2..16 {
        next[len] = (next[len - 1] + counts[len - 1]) << 1;
    }
    lengths.iter().map(move |&len| {
        let code = next[usize::from(len)];
        next[usize::from(len)] += usize::from(len != 0);
        code
    })
}

/// Codes are packed from their highest bit, and numbers from their lowest.
fn reversed(code: usize, len: usize) -> usize {
    code.reverse_bits() >> (usize::BITS as usize - len)
}

struct Bits<'a> {
    stream: &'a [u8],
    at: usize,
}

impl Bits<'_> {
    /// Up to 16 bits.
    fn peek(&self, count: usize) -> Option<usize> {
        let bytes = self.stream.get(self.at / 8..)?.iter().take(3);
        let word = bytes.rfold(0, |word, &byte| word << 8 | usize::from(byte));
        Some(word >> (self.at % 8) & ((1 << count) - 1))
    }

    fn number(&mut self, count: usize) -> Option<usize> {
        let number = self.peek(count)?;
        self.at += count;
        Some(number)
    }
}
