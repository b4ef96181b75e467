//! Tells what an object is from its name and its first bytes.

use crate::{
    Codec, Format,
    json::{Field, FieldPath, Members, Skipper, skip_space},
};

pub const BOM: &[u8] = b"\xEF\xBB\xBF";

/// How much of an object's text [`format`] looks at.
pub const HEAD: usize = 16 << 10;

/// How much of an object's text [`is_one_array`] looks at.
pub const ARRAY_HEAD: usize = 1 << 20;

/// Needs the first four bytes.
pub fn codec(head: &[u8]) -> Codec {
    match head {
        [0x1F, 0x8B, ..] => Codec::Gzip,
        // The second is a skippable frame, which pzstd begins with.
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Codec::Zstd,
        _ => Codec::None,
    }
}

/// The name of the binary format, one that millrace cannot read, that begins like this. Needs 512 bytes.
pub fn foreign(head: &[u8]) -> Option<&'static str> {
    const SIGNATURES: &[(&[u8], &str)] = &[
        (b"Obj\x01", "Avro"),
        (b"PK\x03\x04", "zip"),
        (b"PK\x05\x06", "zip"),
        (b"\xFD7zXZ\0", "xz"),
        (b"\x04\x22\x4D\x18", "LZ4"),
        (b"\xFF\x06\0\0sNaPpY", "Snappy"),
        (b"\x82SNAPPY\0", "Snappy"),
        (b"\x89LZO\0", "LZO"),
        (b"\x1F\x9D", "Unix compress"),
        (b"7z\xBC\xAF\x27\x1C", "7z"),
        (b"Rar!\x1A\x07", "RAR"),
        (b"ARROW1\0\0", "Arrow"),
        (b"SQLite format 3\0", "SQLite"),
        (b"\xD0\xCF\x11\xE0", "Microsoft Office"),
        (b"%PDF-", "PDF"),
        (b"\x89PNG", "PNG"),
        (b"\xFF\xD8\xFF", "JPEG"),
        (b"\xFF\xFE\0\0", "UTF-32"),
        (b"\0\0\xFE\xFF", "UTF-32"),
    ];
    // Text may begin with the same letters as these, but has no control characters after them.
    let binary = || head.iter().take(32).any(|byte| matches!(byte, 0..=8 | 0x0E..=0x1A));
    match head {
        [b'P', b'A', b'R', b'1' | b'E', ..] if binary() => Some("Parquet"),
        [b'O', b'R', b'C', ..] if binary() => Some("ORC"),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] | [b'B', b'Z', b'h', _, 0x17, ..] => {
            Some("bzip2")
        }
        _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head[99] == 0 => Some("tar"),
        _ => SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)).map(|&(_, name)| name),
    }
}

/// Whether text that began a file would change how all of it is read. A blank line before it hides it.
pub(crate) fn is_signature(text: &[u8]) -> bool {
    codec(text) != Codec::None
        || foreign(text).is_some()
        || is_sequence_file(text)
        || encoding_rs::Encoding::for_bom(text).is_some()
}

pub fn is_sequence_file(head: &[u8]) -> bool {
    matches!(head, [b'S', b'E', b'Q', 1..=8, ..])
}

/// The encoding of text that begins with four ASCII characters in UTF-16.
pub(crate) fn unmarked_utf16(head: &[u8]) -> Option<&'static str> {
    let pairs = head.get(..8)?.chunks(2);
    let all = |zero: usize| pairs.clone().all(|pair| pair[zero] == 0 && matches!(pair[1 - zero], 9..=126));
    all(1).then_some("utf-16le").or(all(0).then_some("utf-16be"))
}

/// The extension before any `.gz` and `.zst`, in lower case and without its dot.
pub fn extension(name: &str) -> String {
    let file = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
    let mut extensions = file.split_once('.').map_or("", |(_, extensions)| extensions).rsplit('.');
    extensions
        .find(|extension| !matches!(*extension, "gz" | "gzip" | "zst" | "zstd"))
        .unwrap_or("")
        .to_owned()
}

/// What `auto` stands for. `head` is decompressed and has no byte order mark.
pub fn format(name: &str, head: &[u8]) -> Format {
    let head = &head[..head.len().min(HEAD)];
    if is_sequence_file(head) {
        return Format::Sequencefile;
    }
    if Members::of(head).name() == Some(crate::envelope::MARK.as_bytes()) {
        return Format::Envelope;
    }
    if is_cloudtrail(name, head) {
        return Format::Cloudtrail;
    }
    if is_cloudwatch(head) {
        return Format::Cloudwatch;
    }
    match extension(name).as_str() {
        "json" | "jsonl" | "ndjson" => Format::Json,
        "csv" => Format::Csv,
        "tsv" => Format::Tsv,
        _ => Format::Lines,
    }
}

fn has(object: &[u8], name: &str) -> bool {
    Members::of(object).seek(name.as_bytes()).is_some()
}

pub(crate) fn is_cloudtrail_digest(name: &str, head: &[u8]) -> bool {
    let head = &head[..head.len().min(HEAD)];
    name.contains("_CloudTrail-Digest_") || (has(head, "digestStartTime") && has(head, "digestEndTime"))
}

fn is_cloudtrail(name: &str, head: &[u8]) -> bool {
    let mut members = Members::of(head);
    if members.name() != Some(b"Records") {
        return is_cloudtrail_digest(name, head);
    }
    let [b'[', first @ ..] = members.rest() else { return false };
    // Saved Lambda events have the same wrapper, with sources like `aws:s3`.
    let source = FieldPath::new("eventSource").find(first);
    let lambda_event = matches!(source, Some(Field::String(source)) if source.contains(&b':'));
    let names = ["eventVersion", "eventID", "eventName", "eventTime"];
    name.contains("CloudTrail")
        || first.trim_ascii_start().starts_with(b"]")
        || (!lambda_event && names.iter().any(|name| has(first, name)))
}

fn is_cloudwatch(head: &[u8]) -> bool {
    // With sorted names, the events come first, and may fill the head.
    has(head, "logEvents") && (has(head, "logGroup") || Members::of(head).name() == Some(b"logEvents"))
}

/// Whether an array in a JSON file of this name may stand for its elements.
pub fn may_be_one_array(name: &str) -> bool {
    !matches!(extension(name).as_str(), "jsonl" | "ndjson")
}

/// Whether the text begins with an array that nothing is seen to follow.
pub fn is_one_array(head: &[u8]) -> bool {
    let head = &head[..head.len().min(ARRAY_HEAD)];
    let mut at = skip_space(head, 0);
    if head.get(at) != Some(&b'[') {
        return false;
    }
    let mut skipper = Skipper::default();
    while let Ok(end) = skipper.run(head, at + 1) {
        if head[end] != b',' {
            return skip_space(head, end + 1) == head.len();
        }
        at = end;
    }
    true
}
