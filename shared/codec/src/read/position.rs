//! A place between two records. Cursors store it, so its fields keep their names and meanings.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::edges::{Backtrack, Layout};

/// All that resuming needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    pub(crate) records: u64,
    /// In the object's text: decompressed, and converted from `encoding`.
    pub(crate) offset: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) layout: Layout,
    /// The text is the stored bytes, so reading can begin at `offset`.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) seekable: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) encoding: Option<String>,
    /// The text begins with a byte order mark.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) bom: bool,
    /// What came earlier and bears on the records: a header, or a CloudWatch delivery's group and stream.
    #[serde(
        skip_serializing_if = "is_default",
        serialize_with = "to_base64",
        deserialize_with = "from_base64"
    )]
    pub(crate) head: Bytes,
    /// How many records of the SequenceFile block at `offset` come before this place.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) within: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) backtrack: Backtrack,
}

impl Position {
    /// The records before it, good or rejected.
    pub fn records(&self) -> u64 {
        self.records
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn to_base64<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    BASE64_STANDARD
        .decode(String::deserialize(deserializer)?)
        .map(Bytes::from)
        .map_err(serde::de::Error::custom)
}
