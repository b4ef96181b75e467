//! What a job stores between runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Topic, moves::Move, scan::Input};
use crate::{
    Location,
    commit::{self, Pending},
    store::ObjectInfo,
    stored,
};

/// Further failures are not remembered, so those inputs are tried on every scan.
pub const MAX_FAILURES: usize = 10_000;

pub type Journal<'a> = commit::Journal<'a, Progress, Work>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// How many were ever committed. While it stands still, nobody has taken an input.
    pub bundles: u64,
    /// The time in the newest bundle's name.
    pub stamp: u64,
    /// When each input last failed, by [`failure_name`].
    pub failures: BTreeMap<String, i64>,
}

impl Progress {
    pub fn note_failure(&mut self, input: &Input, now: i64) {
        let name = failure_name(input);
        if self.failures.len() < MAX_FAILURES || self.failures.contains_key(&name) {
            self.failures.insert(name, now);
        }
    }
}

/// Changes when the file or its manifest is mended.
pub fn failure_name(input: &Input) -> String {
    let manifest = input.manifest.as_ref().map_or("", |manifest| &manifest.etag);
    hex::encode(&stored::digest(&[&input.data.location.key, &input.data.etag, manifest])[..8])
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    pub bundles: Vec<Origin>,
    /// Where to announce the uploads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<Topic>,
}

/// What a bundle was made from, and what follows once it is visible.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub bundle: Location,
    /// With their manifests.
    pub inputs: Vec<ObjectInfo>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
}

/// The keys that a commit deletes.
pub fn inputs(pending: &Pending<Work>) -> BTreeSet<String> {
    let inputs = pending.work.bundles.iter().flat_map(|origin| &origin.inputs);
    inputs.map(|input| input.location.key.clone()).collect()
}
