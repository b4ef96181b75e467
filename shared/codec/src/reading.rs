//! The settings that say how to read an object.

use std::{fmt, str::FromStr};

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Auto,
    Lines,
    Json,
    Csv,
    Tsv,
    Cloudtrail,
    Cloudwatch,
    Envelope,
    Sequencefile,
}

impl Format {
    pub const ALL: [Format; 9] = {
        use Format::*;
        [Auto, Lines, Json, Csv, Tsv, Cloudtrail, Cloudwatch, Envelope, Sequencefile]
    };

    pub fn name(self) -> &'static str {
        match self {
            Format::Auto => "auto",
            Format::Lines => "lines",
            Format::Json => "json",
            Format::Csv => "csv",
            Format::Tsv => "tsv",
            Format::Cloudtrail => "cloudtrail",
            Format::Cloudwatch => "cloudwatch",
            Format::Envelope => "envelope",
            Format::Sequencefile => "sequencefile",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Format, String> {
        Format::ALL.into_iter().find(|format| format.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            format!("{name:?} is not a format; use one of {}", Format::ALL.map(Format::name).join(", "))
        })
    }
}

/// Flattened into pointers, so a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Reading {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none", alias = "skip_rows")]
    pub skip_rows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
}

impl Reading {
    /// These settings, with those that are unset taken from `fallback`.
    pub fn or(&self, fallback: &Reading) -> Reading {
        Reading {
            format: self.format.or(fallback.format),
            key: self.key.as_ref().or(fallback.key.as_ref()).cloned(),
            delimiter: self.delimiter.as_ref().or(fallback.delimiter.as_ref()).cloned(),
            columns: self.columns.as_ref().or(fallback.columns.as_ref()).cloned(),
            skip_rows: self.skip_rows.or(fallback.skip_rows),
            encoding: self.encoding.as_ref().or(fallback.encoding.as_ref()).cloned(),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        if self.key.as_deref() == Some("") {
            return Err("--key needs the name of a field".into());
        }
        if self.columns.as_ref().is_some_and(Vec::is_empty) {
            return Err("--columns needs at least one name".into());
        }
        self.delimiter_byte()?;
        self.text_encoding().map(drop)
    }

    pub(crate) fn delimiter_byte(&self) -> Result<Option<u8>, String> {
        let Some(delimiter) = &self.delimiter else { return Ok(None) };
        match delimiter.as_bytes() {
            b"\\t" | b"tab" => Ok(Some(b'\t')),
            &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(Some(byte)),
            _ => Err(format!(
                "--delimiter takes `tab`, or one ASCII character that is no quote or line break, not {delimiter:?}"
            )),
        }
    }

    pub(crate) fn text_encoding(&self) -> Result<Option<&'static Encoding>, String> {
        self.encoding.as_deref().map(encoding_named).transpose()
    }
}

pub(crate) fn encoding_named(name: &str) -> Result<&'static Encoding, String> {
    // Python's spellings differ from the web's in their dashes: latin-1, utf_16.
    [name.to_owned(), name.replace('_', "-"), name.replace(['-', '_'], "")]
        .iter()
        .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
        .ok_or_else(|| format!("--encoding {name:?} is unknown; use a name like windows-1252 or utf-16le"))
}
