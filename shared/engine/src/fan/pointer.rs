//! A record of the pointer topic.

use millrace_codec::Reading;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::letter::Part;
use crate::{
    Location,
    store::{MAX_KEY_LENGTH, Pin},
};

/// A dead letter repeats its pointer, and must itself fit in a record.
pub const MAX_POINTER_SIZE: usize = 128 << 10;

/// Wakes a function that left the lane unfinished.
pub const CONTINUE: &[u8] = br#"{"continue":true}"#;

/// How an object's records are read and sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Handling {
    #[serde(flatten)]
    pub reading: Reading,
    #[serde(default, alias = "source_headers", skip_serializing_if = "Option::is_none")]
    pub source_headers: Option<bool>,
    #[serde(default, alias = "max_record_size", skip_serializing_if = "Option::is_none")]
    pub max_record_size: Option<u64>,
}

impl Handling {
    pub fn or(&self, fallback: &Handling) -> Handling {
        Handling {
            reading: self.reading.or(&fallback.reading),
            source_headers: self.source_headers.or(fallback.source_headers),
            max_record_size: self.max_record_size.or(fallback.max_record_size),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pointer {
    pub bucket: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etag: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Only a hint, for fetching ahead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<String>,
    /// The records of objects with the same series go to one partition, unless they have keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<String>,
    /// Delivers only what these dead letters name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redrive: Vec<Redriven>,
    #[serde(flatten)]
    pub handling: Handling,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Redriven {
    /// Names the dead letter for good, so that it is claimed once.
    pub letter: String,
    #[serde(flatten)]
    pub part: Part,
}

impl Pointer {
    /// None for a record that only wakes fan. The error says why it is no pointer.
    pub fn parse(value: Option<&[u8]>) -> Result<Option<Pointer>, String> {
        const SHAPE: &str = r#"a pointer is {"bucket":"b","path":"k"}"#;
        let value = value.unwrap_or_default();
        if value.len() > MAX_POINTER_SIZE {
            return Err(format!("not a pointer: it is over {} KiB", MAX_POINTER_SIZE >> 10));
        }
        let Ok(Value::Object(mut fields)) =
            serde_json::from_slice(value.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(value))
        else {
            return Err(format!("not a pointer: it is no JSON object, and {SHAPE}"));
        };
        if fields.len() == 1 && fields.contains_key("continue") {
            return Ok(None);
        }
        if let Some(Value::Object(nested)) = fields.remove("s3") {
            fields.extend(nested);
        }
        let mut pointer: Pointer = serde_json::from_value(fields.into())
            .map_err(|error| format!("not a pointer: {error}; {SHAPE}"))?;
        pointer.tidy();
        pointer.check().map_err(|why| format!("not a usable pointer: {why}"))?;
        Ok(Some(pointer))
    }

    /// Clients pass ETags with their quotes or without, and an unversioned object's version as "null".
    pub fn tidy(&mut self) {
        self.etag =
            self.etag.take().map(|etag| etag.trim_matches('"').to_owned()).filter(|etag| !etag.is_empty());
        self.version.take_if(|version| version.is_empty() || version == "null");
        self.replay.take_if(|replay| replay.is_empty());
    }

    /// Refuses what S3 would refuse on every attempt, which would block the lane.
    fn check(&self) -> Result<(), String> {
        let is_token =
            |text: &String| text.len() <= 1024 && text.bytes().all(|b| b.is_ascii_graphic() && b != b'"');
        if !Location::is_bucket_name(&self.bucket) {
            Err("bucket is no bucket's name".to_owned())
        } else if self.path.is_empty() || self.path.len() > MAX_KEY_LENGTH {
            Err(format!("path must have 1 to {MAX_KEY_LENGTH} bytes"))
        } else if !self.etag.iter().chain(&self.version).all(is_token) {
            Err("etag or version has characters that S3's never have".to_owned())
        } else if self.etag.as_ref().is_some_and(|etag| etag.contains(['*', ','])) {
            Err("etag must name one content".to_owned())
        } else {
            self.handling.reading.check()
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a pointer has only string keys")
    }

    pub fn location(&self) -> Location {
        Location::new(&self.bucket, &self.path)
    }

    pub fn pin(&self) -> Pin {
        Pin { etag: self.etag.clone(), version: self.version.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Option<Pointer>, String> {
        Pointer::parse(Some(text.as_bytes()))
    }

    #[test]
    fn both_shapes_give_one_pointer() {
        let flat = parse(r#"{"bucket":"b","path":"a b+c","etag":"e","format":"csv","skip-rows":2}"#).unwrap();
        let nested = r#"{"s3":{"bucket":"b","path":"a b+c","etag":"\"e\"","version":"null"},
            "format":"csv","skip_rows":2,"unknown":[1]}"#;
        assert_eq!(parse(nested).unwrap(), flat);
        let flat = flat.unwrap();
        assert_eq!(flat.handling.reading.skip_rows, Some(2));
        assert_eq!(Pointer::parse(Some(&flat.encode())).unwrap(), Some(flat));
    }

    #[test]
    fn what_could_never_be_read_is_no_pointer() {
        for text in [
            "not a pointer",
            "[]",
            r#"{"bucket":"b"}"#,
            r#"{"bucket":"b/c","path":"k"}"#,
            r#"{"bucket":"b","path":""}"#,
            r#"{"bucket":"b","path":"k","etag":"a\r\nb"}"#,
            r#"{"bucket":"b","path":"k","format":"parquet"}"#,
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(Pointer::parse(None).is_err());
        assert_eq!(Pointer::parse(Some(CONTINUE)), Ok(None));
    }
}
