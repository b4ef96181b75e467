//! The JSON documents that outlive a run. Each carries its format's version.

use std::fmt::Display;

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{Error, Result};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format_version: u32,
    #[serde(flatten)]
    body: T,
}

pub fn encode(body: &impl Serialize) -> Bytes {
    let document = Versioned { format_version: FORMAT_VERSION, body };
    serde_json::to_vec(&document).expect("stored documents have only string keys").into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8], place: impl Display) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format_version: u32,
    }
    let damaged = |error| Error::failed(format!("{place} is damaged, or millrace did not write it: {error}"));
    let Version { format_version } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format_version > FORMAT_VERSION {
        return Err(Error::failed(format!(
            "{place} has format version {format_version}, and this millrace knows {FORMAT_VERSION}: upgrade it"
        )));
    }
    serde_json::from_slice(bytes).map_err(damaged)
}

/// A hash of `parts` that stored names are made from, so it never changes.
pub fn digest(parts: &[&str]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}
