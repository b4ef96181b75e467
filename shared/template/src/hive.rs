//! Values in paths, as Hive writes and reads them.

use std::fmt::Write;

use percent_encoding::percent_decode_str;

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Endings for which Hadoop's and Spark's readers pass over a file or a folder.
const SKIPPED_ENDINGS: [&str; 2] = ["._COPYING_", "_$folder$"];

/// Appends a value to a path, so that it neither leaves the last segment nor hides it.
pub(crate) fn push_value(path: &mut String, value: &[u8]) {
    if value.is_empty() {
        return path.push_str(if path.ends_with('=') { NULL_PARTITION } else { "unknown" });
    }
    let segment = path.rfind('/').map_or(0, |slash| slash + 1);
    for chunk in value.utf8_chunks() {
        for character in chunk.valid().chars() {
            let escaped = match character {
                '\0'..='\x1f' | '\x7f' => true,
                '"' | '#' | '%' | '\'' | '*' | '/' | ':' | '=' | '?' | '\\' | '{' | '[' | ']' | '^' => true,
                // A listing is XML, which cannot carry these.
                '\u{fffe}' | '\u{ffff}' => true,
                '_' => path.len() == segment,
                // Some stores trim a segment before they look for `.` and `..`.
                '.' => path[segment..].chars().all(|before| before == '.' || before.is_whitespace()),
                _ => false,
            };
            if escaped {
                push_escaped(path, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                path.push(character);
            }
        }
        push_escaped(path, chunk.invalid());
    }
    spoil_ending(path, &SKIPPED_ENDINGS);
}

/// If the path has one of these ASCII endings, escapes the ending's first character.
pub(crate) fn spoil_ending(path: &mut String, endings: &[&str]) {
    if let Some(ending) = endings.iter().find(|ending| path.ends_with(**ending)) {
        path.truncate(path.len() - ending.len());
        push_escaped(path, &ending.as_bytes()[..1]);
        path.push_str(&ending[1..]);
    }
}

fn push_escaped(path: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(path, "%{byte:02X}");
    }
}

/// The names, in lower case, and the values of a folder's `name=value` segments.
pub fn partition_values(folder: &str) -> Vec<(String, String)> {
    let pairs = folder.split('/').filter_map(|segment| segment.split_once('='));
    let unescaped = |value: &str| match percent_decode_str(value).decode_utf8() {
        Ok(text) => text.into_owned(),
        Err(_) => value.to_owned(),
    };
    pairs.map(|(name, value)| (name.to_lowercase(), unescaped(value))).collect()
}
