//! Chooses inputs from a listing in key order, holding only those that are not yet in a bundle.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use millrace_codec::merge::Family;

use super::{
    Options,
    state::{self, Progress},
};
use crate::{Context, store::ObjectInfo};

const MANIFEST: &str = ".manifest";
const DEFAULT_FILES: u64 = 10_000;
const DEFAULT_SIZE: u64 = 128 << 20;
/// A commit lists its inputs in the state, so their names are limited too.
const MAX_NAMES: u64 = 8 << 20;
/// How long a file waits for its manifest before it is reported, unless `--max-age` says.
const PATIENCE: Duration = Duration::from_secs(3600);
const ORPHANS_SHOWN: usize = 100;

#[derive(Clone, Debug)]
pub struct Input {
    pub data: ObjectInfo,
    pub manifest: Option<ObjectInfo>,
}

impl Input {
    pub fn objects(&self) -> impl Iterator<Item = &ObjectInfo> {
        [&self.data].into_iter().chain(&self.manifest)
    }
}

/// Inputs that go into one bundle, unless their contents turn out to differ in kind.
#[derive(Debug, Default)]
pub struct Batch {
    /// Their path below the source.
    pub dir: String,
    pub inputs: Vec<Input>,
}

#[derive(Clone, Copy, Default)]
struct Load {
    files: u64,
    size: u64,
    /// About what the inputs take in the state.
    names: u64,
}

impl Load {
    fn add(&mut self, input: &Input) {
        self.files += 1;
        self.size += input.data.size;
        self.names += input.objects().map(|object| 160 + object.location.key.len() as u64).sum::<u64>();
    }

    fn reaches(self, files: Option<u64>, size: Option<u64>) -> bool {
        self.files >= files.unwrap_or(DEFAULT_FILES)
            || self.size >= size.unwrap_or(DEFAULT_SIZE)
            || self.names >= MAX_NAMES
    }
}

/// Inputs by their folder and what their names say of their kind.
#[derive(Default)]
struct Groups(BTreeMap<(String, Family), (Vec<Input>, Load)>);

impl Groups {
    /// Returns the input's group if that is now full.
    fn add(&mut self, options: &Options, input: Input) -> Option<Batch> {
        let (path, name) =
            (&input.data.location.key[options.source.folder.key.len()..], input.data.location.name());
        let dir = if options.flatten { "" } else { &path[..path.len() - name.len()] };
        let key = (dir.to_owned(), Family::of(name));
        let (inputs, load) = self.0.entry(key).or_default();
        load.add(&input);
        let dir = load.reaches(options.max_files, options.max_size).then(|| dir.to_owned());
        inputs.push(input);
        dir.map(|dir| {
            *load = Load::default();
            Batch { dir, inputs: mem::take(inputs) }
        })
    }

    /// Takes the groups that no file at or after `path` can join.
    fn close(&mut self, path: Option<&str>) -> Vec<Batch> {
        let closed =
            self.0.extract_if(.., |(dir, _), _| path.is_none_or(|path| !path.starts_with(dir.as_str())));
        let batches = closed.map(|((dir, _), (inputs, _))| Batch { dir, inputs });
        batches.filter(|batch| !batch.inputs.is_empty()).collect()
    }
}

/// What a whole scan did not take.
#[derive(Default)]
pub struct Left {
    below_thresholds: u64,
    resting: u64,
    without_manifest: u64,
    /// The first of the files that have long had no manifest.
    orphans: Vec<String>,
}

impl Left {
    /// These are how things stand, so each scan replaces the last one's.
    pub fn report(self, context: &Context) {
        context.tally(|report| {
            let orphans = self.orphans.clone().into();
            if let Some(first) = self.orphans.first()
                && report.details.get("long_without_manifest") != Some(&orphans)
            {
                tracing::warn!(
                    "{first:?} has long had no manifest; {} files have none",
                    self.without_manifest
                );
            }
            let facts = [
                ("waiting", self.below_thresholds > 0, self.below_thresholds.into()),
                ("waiting_for_retry", self.resting > 0, self.resting.into()),
                ("without_manifest", self.without_manifest > 0, self.without_manifest.into()),
                ("long_without_manifest", !self.orphans.is_empty(), orphans),
            ];
            for (name, holds, value) in facts {
                if holds {
                    report.details.insert(name.to_owned(), value);
                } else {
                    report.details.remove(name);
                }
            }
        });
    }
}

#[derive(Default)]
pub struct Findings {
    pub due: Vec<Batch>,
    /// Inputs that failed more than `--retry-after` ago.
    pub retries: Vec<Batch>,
    pub failures_seen: BTreeSet<String>,
    pub left: Left,
}

pub struct Scan<'a> {
    options: &'a Options,
    failures: BTreeMap<String, i64>,
    now: i64,
    /// Files whose manifest may yet be listed. Each one's key begins the next one's, so they are few.
    unpaired: Vec<ObjectInfo>,
    fresh: Groups,
    retries: Groups,
    due_load: Load,
    found: Findings,
}

impl<'a> Scan<'a> {
    pub fn new(options: &'a Options, progress: &Progress, now: i64) -> Scan<'a> {
        Scan {
            options,
            failures: progress.failures.clone(),
            now,
            unpaired: Vec::new(),
            fresh: Groups::default(),
            retries: Groups::default(),
            due_load: Load::default(),
            found: Findings::default(),
        }
    }

    pub fn add(&mut self, object: ObjectInfo) {
        if !self.options.reaches(&object.location) {
            return;
        }
        let key = &object.location.key;
        self.move_on(Some(key));
        match key.strip_suffix(MANIFEST) {
            Some(data_key) => {
                if let Some(index) = self.unpaired.iter().position(|data| data.location.key == data_key) {
                    let data = self.unpaired.remove(index);
                    self.ready(Input { data, manifest: Some(object) });
                }
            }
            None if self.options.manifests => self.unpaired.push(object),
            None => self.ready(Input { data: object, manifest: None }),
        }
    }

    pub fn fills_a_commit(&self) -> bool {
        self.due_load.reaches(None, None) || self.found.due.len() >= self.options.bundles_in_a_commit
    }

    pub fn take_due(&mut self) -> Vec<Batch> {
        self.due_load = Load::default();
        mem::take(&mut self.found.due)
    }

    pub fn finish(mut self) -> Findings {
        self.move_on(None);
        self.found.retries.extend(self.retries.close(None));
        self.found
    }

    /// Settles all that no key from `key` on can change.
    fn move_on(&mut self, key: Option<&str>) {
        let Options { max_files, max_size, max_age, flush, .. } = *self.options;
        let may_pair = |data: &ObjectInfo| {
            key.and_then(|key| key.strip_prefix(&data.location.key)).is_some_and(|rest| rest <= MANIFEST)
        };
        for orphan in self.unpaired.extract_if(.., |data| !may_pair(data)) {
            let left = &mut self.found.left;
            left.without_manifest += 1;
            if age(self.now, orphan.modified) >= max_age.unwrap_or(PATIENCE)
                && left.orphans.len() < ORPHANS_SHOWN
            {
                left.orphans.push(orphan.location.to_string());
            }
        }

        let takes_all = flush || (max_files.is_none() && max_size.is_none() && max_age.is_none());
        for batch in self.fresh.close(key.map(|key| &key[self.options.source.folder.key.len()..])) {
            let is_old = |input: &Input| max_age.is_some_and(|max| age(self.now, input.data.modified) >= max);
            if takes_all || batch.inputs.iter().any(is_old) {
                self.make_due(batch);
            } else {
                self.found.left.below_thresholds += batch.inputs.len() as u64;
            }
        }
    }

    fn ready(&mut self, input: Input) {
        let name = (!self.failures.is_empty()).then(|| state::failure_name(&input));
        let Some((name, failed)) = name.and_then(|name| self.failures.remove_entry(&name)) else {
            if let Some(batch) = self.fresh.add(self.options, input) {
                self.make_due(batch);
            }
            return;
        };
        self.found.failures_seen.insert(name);
        if age(self.now, failed) < self.options.retry_after {
            self.found.left.resting += 1;
        } else {
            self.found.retries.extend(self.retries.add(self.options, input));
        }
    }

    fn make_due(&mut self, batch: Batch) {
        batch.inputs.iter().for_each(|input| self.due_load.add(input));
        self.found.due.push(batch);
    }
}

fn age(now: i64, then: i64) -> Duration {
    Duration::from_millis(now.saturating_sub(then).max(0) as u64)
}
