//! Looks up one field in a JSON record's bytes.

use std::borrow::Cow;

use super::{MAX_DEPTH, Members, is_value};

/// A field's name, with dots for nesting: `user.id` is the `id` in `user`, or a member of that very name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath(Box<[u8]>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    /// Unescaped.
    String(Cow<'a, [u8]>),
    /// As written.
    Number(&'a [u8]),
    Bool(bool),
    Null,
    /// An object or an array, as written.
    Nested(&'a [u8]),
}

impl FieldPath {
    pub fn new(path: &str) -> FieldPath {
        FieldPath(path.as_bytes().into())
    }

    /// The first match. What follows it is not looked at, so it need not be valid.
    #[inline]
    pub fn find<'a>(&self, record: &'a [u8]) -> Option<Field<'a>> {
        Field::parse(find(record.strip_prefix(crate::sniff::BOM).unwrap_or(record), &self.0, 0)?)
    }
}

fn find<'a>(object: &'a [u8], path: &[u8], depth: usize) -> Option<&'a [u8]> {
    let mut members = Members::of(object);
    loop {
        let written = members.name()?;
        let unescaped;
        // Only a name that parts from the path at a backslash can match once it is unescaped.
        let mut shared = written.iter().zip(path).take_while(|(a, b)| a == b && **a != b'\\').count();
        let mut length = written.len();
        if written.get(shared) == Some(&b'\\') {
            unescaped = unescape(written)?;
            length = unescaped.len();
            shared = if path.starts_with(&unescaped) { length } else { 0 };
        }
        if shared == length {
            match &path[length..] {
                [] => return members.value(),
                [b'.', below @ ..] if depth < MAX_DEPTH => {
                    if let Some(found) = find(members.rest(), below, depth + 1) {
                        return Some(found);
                    }
                }
                _ => {}
            }
        }
        members.value()?;
    }
}

impl<'a> Field<'a> {
    pub(crate) fn parse(value: &'a [u8]) -> Option<Field<'a>> {
        Some(match value {
            [b'"', inside @ .., b'"'] => Field::String(unescape(inside)?),
            [b'{' | b'[', ..] => Field::Nested(value),
            b"true" => Field::Bool(true),
            b"false" => Field::Bool(false),
            b"null" => Field::Null,
            _ if value.iter().all(u8::is_ascii_digit) || is_value(value) => Field::Number(value),
            _ => return None,
        })
    }

    /// The text of a string, number or boolean.
    #[inline]
    pub fn text(&self) -> Option<&[u8]> {
        match self {
            Field::String(text) => Some(text),
            Field::Number(digits) => Some(digits),
            Field::Bool(true) => Some(b"true"),
            Field::Bool(false) => Some(b"false"),
            Field::Null | Field::Nested(_) => None,
        }
    }
}

#[inline]
fn unescape(inside: &[u8]) -> Option<Cow<'_, [u8]>> {
    if super::plain_run(inside, 0) == inside.len() {
        return Some(Cow::Borrowed(inside));
    }
    let mut text = Vec::with_capacity(inside.len());
    unescape_into(inside, &mut text).map(|()| Cow::Owned(text))
}

/// Appends what the inside of a JSON string stands for. Half a surrogate pair becomes U+FFFD.
pub(crate) fn unescape_into(mut inside: &[u8], out: &mut Vec<u8>) -> Option<()> {
    loop {
        let (plain, rest) = inside.split_at(super::plain_run(inside, 0));
        out.extend_from_slice(plain);
        let byte = match rest {
            [] => return Some(()),
            [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => *byte,
            [b'\\', b'n', ..] => b'\n',
            [b'\\', b'r', ..] => b'\r',
            [b'\\', b't', ..] => b'\t',
            [b'\\', b'b', ..] => 8,
            [b'\\', b'f', ..] => 12,
            _ => {
                let units = [code_unit(rest)?, code_unit(&rest[6..]).unwrap_or(0)];
                let character = char::decode_utf16(units).next()?.unwrap_or(char::REPLACEMENT_CHARACTER);
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                inside = &rest[6 * character.len_utf16()..];
                continue;
            }
        };
        out.push(byte);
        inside = &rest[2..];
    }
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    let digits = escape.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}
