//! What the jobs need of an object store.
//!
//! A write that returns an error may still have taken effect, or may yet. ETags have no quotes.

mod read;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::LocalBoxStream;
use serde::{Deserialize, Serialize};

pub use read::{Download, list_all, read_small};

use crate::{Error, Location, Result};

/// Every part of an upload but the last has at least this size.
pub const MIN_PART_SIZE: usize = 5 << 20;
pub const MAX_KEY_LENGTH: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectInfo {
    pub location: Location,
    pub size: u64,
    pub etag: String,
    /// Listings have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Epoch milliseconds, cut to the second, because that is all that a HEAD gives.
    pub modified: i64,
}

impl ObjectInfo {
    pub fn pin(&self) -> Pin {
        Pin { etag: Some(self.etag.clone()), version: self.version.clone() }
    }
}

/// Which content of a key to read. The default takes whatever is there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pin {
    pub etag: Option<String>,
    pub version: Option<String>,
}

/// Why an object could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the object does not exist")]
    Missing,
    /// Says that the place is wrong, which for a pointer is a fault of the data.
    #[error("{0}")]
    NoBucket(Error),
    #[error("the object has been overwritten")]
    Changed,
    #[error("the object is archived: restore it first")]
    Archived,
    /// A fault of the surroundings, not of the object.
    #[error("{0}")]
    Other(#[from] Error),
}

impl ReadError {
    /// For an object that the run cannot do without.
    pub fn at(self, location: &Location) -> Error {
        match self {
            ReadError::Other(error) | ReadError::NoBucket(error) => error,
            fault => Error::failed(format!("cannot read {location}: {fault}")),
        }
    }
}

pub struct Body {
    /// Of the whole object, wherever the read began.
    pub info: ObjectInfo,
    /// May fail or end early. [`Download`] mends both.
    pub chunks: LocalBoxStream<'static, Result<Bytes>>,
}

#[derive(Debug, Default)]
pub struct Page {
    /// In key order. May be empty although more pages follow.
    pub objects: Vec<ObjectInfo>,
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Condition<'a> {
    Always,
    Absent,
    /// MinIO creates a missing key; S3 refuses.
    Matches(&'a str),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Put {
    Written {
        etag: String,
    },
    /// The condition failed, or a rival write was under way. This may be the echo of our own
    /// success, and an earlier attempt may still land: read the key to know.
    Refused,
}

#[async_trait(?Send)]
pub trait Store {
    async fn head(&self, at: &Location, version: Option<&str>) -> Result<Option<ObjectInfo>>;

    /// Reads from byte `from`, which is 0 or below the object's size, to the end.
    async fn get(&self, at: &Location, pin: &Pin, from: u64) -> Result<Body, ReadError>;

    /// One page of the keys that begin with `prefix`; unless `recursive`, those with no further `/`.
    async fn list(&self, prefix: &Location, recursive: bool, page: Option<&str>) -> Result<Page>;

    /// The first page of that listing's keys that sort after `key`.
    async fn list_after(&self, prefix: &Location, recursive: bool, key: &str) -> Result<Page>;

    /// Copies an object of any size. [`ReadError::Changed`] if it no longer has its ETag, or if there is an
    /// object at `to` (which MinIO may overwrite instead).
    async fn copy(&self, from: &ObjectInfo, to: &Location) -> Result<(), ReadError>;

    async fn put(&self, at: &Location, body: Bytes, condition: Condition<'_>) -> Result<Put>;

    /// Returns the upload's id.
    async fn create_upload(&self, at: &Location) -> Result<String>;

    /// Parts are numbered from 1. Returns the part's ETag.
    async fn upload_part(&self, at: &Location, upload: &str, number: u32, body: Bytes) -> Result<String>;

    /// False if there is no such upload: it was completed before, or aborted.
    async fn complete_upload(&self, at: &Location, upload: &str, parts: &[String]) -> Result<bool>;

    /// Does nothing to an upload that is completed or gone.
    async fn abort_upload(&self, at: &Location, upload: &str) -> Result<()>;

    /// Deletes up to 1000 objects of one bucket, each only if it still has its ETag (MinIO does not
    /// look). A missing or changed object is no failure. Returns those that could not be deleted.
    async fn delete(&self, objects: &[ObjectInfo]) -> Result<Vec<(Location, Error)>>;
}
