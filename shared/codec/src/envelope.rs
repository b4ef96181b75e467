//! A Kafka record as one line of JSON, with every byte of it kept. A stored format: see `docs/formats.md`.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    Entry, Fault, Record, Span,
    json::{self, Members},
    read::decode::{Draft, Refusal},
};

/// The name of the first member, which holds the version.
pub(crate) const MARK: &str = "millrace_envelope";
pub const VERSION: u64 = 1;

/// Appends the record's envelope and a line break.
pub fn write(out: &mut Vec<u8>, topic: &str, record: Record) {
    write_members(out, topic, record);
    out.extend_from_slice(b"}\n");
}

/// As [`write`], with the reason that the record was set aside.
pub fn write_with_reason(out: &mut Vec<u8>, topic: &str, record: Record, reason: &str) {
    write_members(out, topic, record);
    out.extend_from_slice(b",\"reason\":");
    json::write_string(out, reason.as_bytes());
    out.extend_from_slice(b"}\n");
}

fn write_members(out: &mut Vec<u8>, topic: &str, record: Record) {
    let entry = record.entry;
    let mut digits = itoa::Buffer::new();
    for part in ["{\"", MARK, "\":", digits.format(VERSION), ",\"topic\":"] {
        out.extend_from_slice(part.as_bytes());
    }
    json::write_string(out, topic.as_bytes());
    out.extend_from_slice(b",\"partition\":");
    out.extend_from_slice(digits.format(entry.partition).as_bytes());
    out.extend_from_slice(b",\"offset\":");
    out.extend_from_slice(digits.format(entry.number).as_bytes());
    out.extend_from_slice(b",\"timestamp\":");
    let timestamp =
        if entry.timestamp == Entry::NO_TIMESTAMP { "null" } else { digits.format(entry.timestamp) };
    out.extend_from_slice(timestamp.as_bytes());
    write_bytes(out, b",\"key", record.key());
    write_bytes(out, b",\"value", record.value());
    out.extend_from_slice(b",\"headers\":[");
    for (index, (name, value)) in record.headers().enumerate() {
        write_bytes(out, if index == 0 { b"{\"name" } else { b",{\"name" }, Some(name));
        write_bytes(out, b",\"value", value);
        out.push(b'}');
    }
    out.push(b']');
}

/// Binary goes under a name of its own, so that each name has one type and a table can be laid over it.
fn write_bytes(out: &mut Vec<u8>, lead: &[u8], bytes: Option<&[u8]>) {
    out.extend_from_slice(lead);
    match bytes {
        None => out.extend_from_slice(b"\":null"),
        Some(text) if is_text(text) => {
            out.extend_from_slice(b"\":");
            json::write_string(out, text);
        }
        Some(binary) => {
            out.extend_from_slice(b"_base64\":\"");
            out.extend_from_slice(BASE64_STANDARD.encode(binary).as_bytes());
            out.push(b'"');
        }
    }
}

/// UTF-8 with few control characters: a coloured log line is text, and a big-endian integer is not.
fn is_text(bytes: &[u8]) -> bool {
    let is_control = |byte: u8| (byte < b' ') & (byte != b'\n') & (byte != b'\r') & (byte != b'\t');
    let readable = !bytes.iter().fold(false, |any, &byte| any | is_control(byte))
        || (!bytes.contains(&0) && bytes.iter().filter(|&&byte| is_control(byte)).count() * 8 <= bytes.len());
    readable && simdutf8::basic::from_utf8(bytes).is_ok()
}

/// The longest envelope of a record of `size` bytes. Escapes make text 2.5 times as long at most, and the
/// rest leaves room for tens of thousands of headers.
pub(crate) fn longest(size: usize) -> usize {
    size * 5 / 2 + (1 << 20)
}

pub(crate) fn read(line: &[u8], number: u64, draft: &mut Draft) -> Result<(), Refusal> {
    let version = Members::of(line).find(|(name, _)| *name == MARK.as_bytes());
    match version.and_then(|(_, version)| integer::<u64>(version)) {
        Some(VERSION) if json::is_value(line) => read_members(line, number, draft)
            .ok_or_else(|| Refusal::Flaw("is an envelope with a missing or malformed member".into())),
        Some(version) if version > VERSION => Err(Refusal::Fault(Fault::new(format!(
            "the envelope has version {version}, and this release reads up to {VERSION}; upgrade millrace"
        )))),
        _ => Err(Refusal::Flaw("is not a whole envelope; see --format".into())),
    }
}

fn read_members(line: &[u8], number: u64, draft: &mut Draft) -> Option<()> {
    let Draft { batch, made, .. } = draft;
    let mut entry = Entry::new(Span::NULL, number);
    let mut value = None;
    for (name, written) in Members::of(line) {
        match name {
            b"value" | b"value_base64" => value = Some(read_bytes(name, written, made)?),
            _ if written == b"null" => {}
            b"key" | b"key_base64" => entry.key = read_bytes(name, written, &mut batch.extra)?,
            b"partition" => {
                entry.partition = integer(written).filter(|&index| index >= Entry::ANY_PARTITION)?
            }
            b"timestamp" => entry.timestamp = integer(written)?,
            b"headers" => {
                let first = batch.headers.len();
                for header in json::elements(Some(written).filter(|array| array.starts_with(b"["))?) {
                    batch.headers.push(read_header(header, &mut batch.extra)?);
                }
                entry.headers = Span::new(first, batch.headers.len());
            }
            _ => {}
        }
    }
    batch.entries.push(Entry { value: value?, ..entry });
    Some(())
}

fn read_header(header: &[u8], out: &mut Vec<u8>) -> Option<(Span, Span)> {
    let mut spans = (Span::NULL, Span::NULL);
    for (name, written) in Members::of(header) {
        match name {
            b"name" | b"name_base64" => spans.0 = read_bytes(name, written, out)?,
            b"value" | b"value_base64" => spans.1 = read_bytes(name, written, out)?,
            _ => {}
        }
    }
    (spans.0 != Span::NULL).then_some(spans)
}

fn read_bytes(name: &[u8], written: &[u8], out: &mut Vec<u8>) -> Option<Span> {
    let start = out.len();
    match written {
        b"null" => return Some(Span::NULL),
        [b'"', inside @ .., b'"'] if name.ends_with(b"_base64") => {
            BASE64_STANDARD.decode_vec(inside, out).ok()?
        }
        [b'"', inside @ .., b'"'] => json::unescape_into(inside, out)?,
        _ => return None,
    }
    Some(Span::new(start, out.len()))
}

fn integer<T: std::str::FromStr>(written: &[u8]) -> Option<T> {
    str::from_utf8(written).ok()?.parse().ok()
}
