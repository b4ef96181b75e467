//! A place in S3.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// An object or a prefix. The key is as S3 has it, never URL-encoded.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Location {
    pub bucket: String,
    pub key: String,
}

impl Location {
    pub fn new(bucket: impl Into<String>, key: impl Into<String>) -> Location {
        Location { bucket: bucket.into(), key: key.into() }
    }

    /// Where a job on `bucket` keeps its state unless `--state` says otherwise.
    pub fn default_state(bucket: &str) -> Location {
        Location::new(bucket, "_millrace/")
    }

    /// Whether `object` is one that a job keeps in this state folder.
    pub fn holds_state(&self, object: &Location) -> bool {
        let below = object.key.strip_prefix(&self.folder().key).filter(|_| object.bucket == self.bucket);
        below.is_some_and(|below| {
            ["fan/", "split/", "roll/", "bundle/"].iter().any(|job| below.starts_with(job))
        })
    }

    /// This place as a folder: ending in `/`, unless it is the bucket's root.
    pub fn folder(&self) -> Location {
        let slash = if self.key.is_empty() || self.key.ends_with('/') { "" } else { "/" };
        Location::new(&self.bucket, format!("{}{slash}", self.key))
    }

    pub fn join(&self, path: &str) -> Location {
        let mut joined = self.folder();
        joined.key.push_str(path);
        joined
    }

    pub fn starts_with(&self, prefix: &Location) -> bool {
        self.bucket == prefix.bucket && self.key.starts_with(&prefix.key)
    }

    /// The key's last segment.
    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }

    /// Whether S3 could ever hold a bucket of this name. Old buckets have capitals and underscores.
    pub fn is_bucket_name(name: &str) -> bool {
        (1..=255).contains(&name.len())
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(url: &str) -> Result<Location, String> {
        let rest = url.strip_prefix("s3://").unwrap_or_default();
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if !Location::is_bucket_name(bucket) {
            return Err(format!("{url:?} is not of the form s3://bucket/key"));
        }
        Ok(Location::new(bucket, key))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "s3://{}/{}", self.bucket, self.key)
    }
}

impl TryFrom<String> for Location {
    type Error = String;

    fn try_from(url: String) -> Result<Location, String> {
        url.parse()
    }
}

impl From<Location> for String {
    fn from(location: Location) -> String {
        location.to_string()
    }
}
