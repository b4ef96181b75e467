//! What a run is asked to do.

use std::time::Duration;

use millrace_template::{Extension, Template, Unroutable};
use serde::{Deserialize, Serialize};

use super::{moves::Moves, state::Journal};
use crate::{Context, Error, Location, Result, error::shell_word, fan::Target, stored};

/// The most that `--max-size` can be. With the largest input after it, a bundle still fits an upload.
pub const MAX_SIZE: u64 = 16 << 30;

/// A job is known by its source folder, whatever its other settings are.
#[derive(Clone, Debug)]
pub struct Source {
    pub(super) folder: Location,
    /// As it was given, if it was.
    pub(super) state: Option<Location>,
}

impl Source {
    pub fn new(folder: &Location, state: Option<Location>) -> Source {
        Source { folder: folder.folder(), state }
    }

    pub fn state_folder(&self) -> Location {
        self.state.as_ref().map_or_else(|| Location::default_state(&self.folder.bucket), Location::folder)
    }

    pub(super) async fn journal<'a>(&self, context: &'a Context) -> Result<Journal<'a>> {
        let name = hex::encode(&stored::digest(&[&self.folder.bucket, &self.folder.key])[..16]);
        let location = self.state_folder().join(&format!("bundle/{name}.json"));
        Journal::open(context, location, self.repair_arguments()).await
    }

    pub fn folder(&self) -> &Location {
        &self.folder
    }

    /// How its bundles are announced.
    pub(crate) fn target(&self, topic: &Topic) -> Target {
        let usual = Target::new(&topic.name);
        Target {
            state: self.state.clone(),
            pointers: topic.pointers.clone().unwrap_or(usual.pointers),
            ..usual
        }
    }

    pub(crate) fn repair_arguments(&self) -> String {
        let word = |place: &Location| shell_word(&place.to_string());
        let state = self.state.as_ref().map(|state| format!(" --state {}", word(state))).unwrap_or_default();
        format!("bundle {}{state}", word(&self.folder))
    }
}

/// Where bundles are announced. A commit stores it, for whichever run carries the commit out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topic {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointers: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub source: Source,
    pub to: Template,
    pub max_files: Option<u64>,
    pub max_size: Option<u64>,
    pub max_age: Option<Duration>,
    pub flush: bool,
    /// Whether a file is ready only once it has a manifest.
    pub manifests: bool,
    pub ignore_prefixes: Vec<String>,
    pub recursive: bool,
    pub flatten: bool,
    pub moves: Option<Moves>,
    pub retry_after: Duration,
    pub topic: Option<Topic>,
    pub dry_run: bool,
    /// The time between scans, for a run that keeps going.
    pub follow: Option<Duration>,
    /// Small bundles share a commit, up to about this many.
    pub bundles_in_a_commit: usize,
}

impl Options {
    /// Takes every file that has a manifest, once.
    pub fn new(source: Source, to: Template) -> Options {
        Options {
            source,
            to,
            max_files: None,
            max_size: None,
            max_age: None,
            flush: false,
            manifests: true,
            ignore_prefixes: Vec::new(),
            recursive: false,
            flatten: false,
            moves: None,
            retry_after: Duration::from_secs(60),
            topic: None,
            dry_run: false,
            follow: None,
            bundles_in_a_commit: 1000,
        }
    }

    pub fn check(&self) -> Result<()> {
        let folder = &self.source.folder;
        // Any time will do: each key is checked again before it is used.
        let bundle = self.destination(0, "", "0", Extension::default());
        let refusal = if bundle.is_ok_and(|bundle| self.reaches(&bundle)) {
            format!(
                "the scan of {folder} would find the bundles in --to {}: choose a place outside it",
                self.to
            )
        } else if self.reaches(&self.source.state_folder().join("bundle/0")) {
            format!("the scan of {folder} would find the files in --state: choose a place outside it")
        } else if self.to.codec_extension().is_some() {
            "a bundle keeps its inputs' compression, and gets its extension: leave it out of --to".into()
        } else if self.max_files == Some(0) || self.max_size == Some(0) {
            "--max-files and --max-size must be above 0".into()
        } else if self.max_size > Some(MAX_SIZE) {
            "--max-size can be at most 16GiB".into()
        } else if self.ignore_prefixes.iter().any(String::is_empty) {
            "an empty --ignore-prefix would leave every file alone".into()
        } else if self.moves.is_some() && !self.manifests {
            "--replace moves the files that manifests name, so it cannot go with --no-manifest".into()
        } else if self.moves.as_ref().is_some_and(|moves| moves.replace.is_empty()) {
            "--replace cannot be empty".into()
        } else if self.dry_run && self.follow.is_some() {
            "--dry-run shows one plan, so it cannot go with --follow".into()
        } else {
            return Ok(());
        };
        Err(Error::usage(refusal))
    }

    /// Whether the scan looks at a file in this place.
    pub(super) fn reaches(&self, file: &Location) -> bool {
        let is_ignored = |prefix: &String| file.name().starts_with(prefix);
        file.starts_with(&self.source.folder) && !file.name().is_empty() && {
            let path = &file.key[self.source.folder.key.len()..];
            (self.recursive || !path.contains('/'))
                && !path.split('/').any(|name| name.starts_with(['_', '.']))
                && !self.ignore_prefixes.iter().any(is_ignored)
        }
    }

    /// Where the bundle of the sub-folder `dir` goes.
    pub(super) fn destination(
        &self,
        time: i64,
        dir: &str,
        id: impl std::fmt::Display,
        extension: Extension,
    ) -> Result<Location, Unroutable> {
        let route = self.to.route(time, &[dir.as_bytes()])?;
        Ok(Location::new(self.to.bucket(), self.to.key(&route, time, id, extension)))
    }
}
