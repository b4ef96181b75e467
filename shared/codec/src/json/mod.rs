//! JSON as bytes: checked, searched and written without building a tree.

mod field;
mod skip;
mod validate;

pub(crate) use field::unescape_into;
pub use field::{Field, FieldPath};
pub(crate) use skip::{Members, Skipper, elements};
pub use validate::MAX_DEPTH;
pub(crate) use validate::{Validator, Verdict};

/// Whether `text` is one JSON value, with or without white space around it.
pub fn is_value(text: &[u8]) -> bool {
    let (end, verdict) = Validator::default().run(text, 0, true);
    verdict == Verdict::Whole && skip_space(text, end) == text.len()
}

/// Appends a JSON value without its line breaks and the indentation after them.
/// Returns false, and appends nothing, if `value` is not one JSON value.
pub fn onto_one_line(value: &[u8], out: &mut Vec<u8>) -> bool {
    if !is_value(value) {
        return false;
    }
    // A valid string holds no raw line break, so each one stands between two tokens.
    let mut at = 0;
    while let Some(length) = memchr::memchr2(b'\n', b'\r', &value[at..]) {
        out.extend_from_slice(&value[at..at + length]);
        at = skip_space(value, at + length);
    }
    out.extend_from_slice(&value[at..]);
    true
}

/// Appends UTF-8 `text` as a JSON string.
pub(crate) fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    write_escaped(out, text);
    out.push(b'"');
}

/// Appends UTF-8 `text` as the inside of a JSON string.
#[inline]
pub(crate) fn write_escaped(out: &mut Vec<u8>, text: &[u8]) {
    let mut at = 0;
    loop {
        let end = plain_run(text, at);
        out.extend_from_slice(&text[at..end]);
        match text.get(end) {
            None => return,
            Some(&byte @ (b'"' | b'\\')) => out.extend_from_slice(&[b'\\', byte]),
            Some(b'\n') => out.extend_from_slice(b"\\n"),
            Some(b'\r') => out.extend_from_slice(b"\\r"),
            Some(b'\t') => out.extend_from_slice(b"\\t"),
            Some(&byte) => {
                out.extend_from_slice(b"\\u00");
                out.extend([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
            }
        }
        at = end + 1;
    }
}

#[inline]
pub(crate) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

#[inline]
pub(crate) fn skip_space(data: &[u8], mut at: usize) -> usize {
    while data.get(at).is_some_and(|&byte| is_space(byte)) {
        at += 1;
    }
    at
}

/// The first quote, backslash or control character from `at` on, or the end.
/// Most strings are too short for a call to `memchr` to pay, so this tests eight bytes at once, inline.
#[inline(always)]
pub(crate) fn plain_run(data: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    while let Some(word) = data.get(at..at + 8).and_then(|bytes| bytes.try_into().ok()) {
        let word = u64::from_le_bytes(word);
        // Flipping bit 1 puts the quote right above the control characters, which stay below it.
        let quote_or_control = (word ^ (ONES * 2)).wrapping_sub(ONES * 0x21);
        let backslash = (word ^ (ONES * u64::from(b'\\'))).wrapping_sub(ONES);
        let found = (quote_or_control | backslash) & !word & (ONES * 0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while data.get(at).is_some_and(|&byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        at += 1;
    }
    at
}
