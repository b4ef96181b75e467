//! bundle's part of `millrace status`.

use std::pin::pin;

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::Options;
use crate::{Context, Location, Result, store::list_all};

const MAX_LISTED: usize = 20_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub source: Location,
    /// How many were ever made.
    pub bundles: u64,
    /// In the source, ready or not, without their manifests.
    pub files: u64,
    pub bytes: u64,
    /// The listing goes on past those counted.
    pub more: bool,
    /// When the oldest of them was written, in epoch milliseconds.
    pub oldest: Option<i64>,
    /// Inputs that could not be merged when they were last tried.
    pub failed_inputs: usize,
    /// Committed, and not known to be visible. The next run publishes them.
    pub unpublished_objects: usize,
    /// What follows `millrace repair`.
    pub repair: String,
}

/// It changes nothing.
pub async fn status(context: &Context, options: &Options) -> Result<Status> {
    let source = &options.source;
    let journal = source.journal(context).await?;
    let mut status = Status {
        source: source.folder.clone(),
        bundles: journal.progress().map_or(0, |progress| progress.bundles),
        files: 0,
        bytes: 0,
        more: false,
        oldest: None,
        failed_inputs: journal.progress().map_or(0, |progress| progress.failures.len()),
        unpublished_objects: journal.pending().map_or(0, |pending| pending.uploads.len()),
        repair: source.repair_arguments(),
    };
    let mut listing = pin!(list_all(context, &source.folder, options.recursive).fuse());
    let mut counted = listing.as_mut().take(MAX_LISTED);
    while let Some(file) = counted.try_next().await? {
        if options.reaches(&file.location) && !(options.manifests && file.location.key.ends_with(".manifest"))
        {
            status.files += 1;
            status.bytes += file.size;
            status.oldest = Some(status.oldest.map_or(file.modified, |oldest| oldest.min(file.modified)));
        }
    }
    status.more = listing.try_next().await?.is_some();
    Ok(status)
}
