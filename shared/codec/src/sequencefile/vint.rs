//! Hadoop's variable-length integers: one byte for -112 to 127, or else a byte that gives the sign and the
//! number of big-endian bytes after it.

/// The length of the vint that begins with `first`.
#[inline]
pub fn len(first: u8) -> usize {
    match first {
        0x80..=0x8f => 9 - usize::from(first & 7),
        _ => 1,
    }
}

/// Takes a vint off the front of `input`, unless it is cut short.
#[inline]
pub fn read(input: &mut &[u8]) -> Option<i64> {
    let first = *input.first()?;
    let bytes = input.split_off(..len(first))?;
    let magnitude = bytes[1..].iter().fold(0, |value, &byte| value << 8 | i64::from(byte));
    Some(match first {
        0x80..=0x87 => !magnitude,
        0x88..=0x8f => magnitude,
        _ => i64::from(first as i8),
    })
}

pub fn write(value: i64, out: &mut Vec<u8>) {
    if (-112..=127).contains(&value) {
        return out.push(value as u8);
    }
    let (base, magnitude) = if value < 0 { (0x80, !value) } else { (0x88, value) };
    let zero_bytes = magnitude.leading_zeros() / 8;
    out.push(base + zero_bytes as u8);
    out.extend_from_slice(&magnitude.to_be_bytes()[zero_bytes as usize..]);
}
