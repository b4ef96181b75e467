//! Moves the files that manifests name. A move that fails is reported, and fails nothing else.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Source, build::Built, fetch::Failure, follow_up::still_holds};
use crate::{
    Context, Error, ErrorKind, Location, Result,
    store::{Download, ObjectInfo, Pin, ReadError},
};

const MAX_MANIFEST_SIZE: u64 = 4 << 20;
const MAX_MANIFEST_LINES: usize = 20_000;
const MOVES_AT_ONCE: usize = 32;
const MAX_ATTEMPTS: u32 = 4;

#[derive(Clone, Debug)]
pub struct Moves {
    pub replace: String,
    pub with: String,
    /// The folders that files may be moved from and to. If there are none, the source's bucket.
    pub within: Vec<Location>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub from: ObjectInfo,
    pub to: Location,
}

pub struct FailedMove {
    source: String,
    reason: String,
}

impl FailedMove {
    /// Logs it at once, because the run may not live to report it.
    fn new(source: impl ToString, reason: String) -> FailedMove {
        let source = source.to_string();
        tracing::warn!("{source:?} is not moved: {}", reason.escape_debug());
        FailedMove { source, reason }
    }

    pub fn report(&self, context: &Context) {
        let FailedMove { source, reason } = self;
        context.tally(|report| {
            report.count("not_moved", 1);
            report.list("failed_moves", json!({"source": source, "reason": reason}));
        });
    }
}

/// The lines of a manifest that are not blank.
#[derive(Debug, Default)]
pub struct Manifest(Vec<String>);

impl Manifest {
    pub async fn read(context: &Context, manifest: &ObjectInfo) -> Result<Manifest, Failure> {
        let refuse = |why: &str| Failure::Refused(format!("its manifest {why}"));
        if manifest.size > MAX_MANIFEST_SIZE {
            return Err(refuse("is larger than 4 MiB"));
        }
        let bytes = Download::open(context, &manifest.location, &manifest.pin(), 0).await?.whole().await?;
        let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
        if is_garbled {
            return Err(refuse("is not UTF-8 text"));
        }
        let lines = text.lines().filter(|line| !line.trim().is_empty()).take(MAX_MANIFEST_LINES + 1);
        let lines: Vec<_> = lines.map(str::to_owned).collect();
        if lines.len() > MAX_MANIFEST_LINES {
            return Err(refuse("names more than 20,000 files"));
        }
        Ok(Manifest(lines))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Moves {
    /// From where to where a manifest's line moves a file.
    fn resolve(&self, source: &Source, line: &str) -> Result<(Location, Location), FailedMove> {
        let Some(path) = line.split('\t').nth(1).filter(|path| !path.is_empty()) else {
            return Err(FailedMove::new(line, "a manifest's line must be an id, a tab and a path".into()));
        };
        // A key is given a leading slash, so that `/flagged/` also matches a top folder.
        let full =
            if path.contains("://") || path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
        let locate = |full: &str| {
            let location = match full.split_once("://") {
                Some(("s3" | "s3a" | "s3n", rest)) => format!("s3://{rest}").parse()?,
                Some(_) if !full.starts_with('/') => return Err(format!("{full} is not in S3")),
                _ => Location::new(&source.folder.bucket, full.strip_prefix('/').unwrap_or(full)),
            };
            self.allow(source, &location).map(|()| location)
        };
        let both =
            locate(&full).and_then(|from| Ok((from, locate(&full.replace(&self.replace, &self.with))?)));
        both.map_err(|reason| FailedMove::new(path, reason))
    }

    fn allow(&self, source: &Source, file: &Location) -> Result<(), String> {
        let is_within = match &self.within[..] {
            [] => file.bucket == source.folder.bucket,
            folders => folders.iter().any(|folder| file.starts_with(&folder.folder())),
        };
        let is_state = source.state_folder().holds_state(file)
            || Location::default_state(&file.bucket).holds_state(file);
        // Some stores and proxies resolve dots, which could lead out of the allowed folder.
        if file.name().is_empty() || file.key.split('/').any(|name| name == "." || name == "..") {
            Err(format!("{file} is not a plain path to a file"))
        } else if is_state {
            Err(format!("{file} is among millrace's own state"))
        } else if !is_within {
            Err(format!("{file} is outside the place in which manifests may move files: see --move-within"))
        } else {
            Ok(())
        }
    }
}

/// Pins the files that each bundle's manifests name.
pub async fn plan(context: &Context, moves: &Moves, source: &Source, built: &mut Built) -> Result<()> {
    let (mut wanted, mut seen) = (Vec::new(), BTreeMap::new());
    for (index, bundle) in built.bundles.iter_mut().enumerate() {
        for line in bundle.manifests.drain(..).flat_map(|manifest| manifest.0) {
            match moves.resolve(source, &line) {
                Ok((from, to)) if from == to || seen.get(&to) == Some(&from) => {}
                // Moves run side by side, so no two may share a place.
                Ok((from, to)) if seen.contains_key(&from) || seen.contains_key(&to) => {
                    let reason = format!("its move to {to} clashes with another");
                    built.failed_moves.push(FailedMove::new(from, reason));
                }
                Ok((from, to)) => {
                    seen.extend([(from.clone(), from.clone()), (to.clone(), from.clone())]);
                    wanted.push((index, from, to));
                }
                Err(failure) => built.failed_moves.push(failure),
            }
        }
    }
    let look = async |(index, from, to)| (context.store.head(&from, None).await, index, from, to);
    let mut looks = stream::iter(wanted).map(look).buffered(MOVES_AT_ONCE);
    while let Some((found, index, from, to)) = looks.next().await {
        let reason = match found {
            Ok(Some(from)) => {
                built.bundles[index].moves.push(Move { from, to });
                continue;
            }
            Ok(None) => "it does not exist".to_owned(),
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            Err(error) => error.to_string(),
        };
        built.failed_moves.push(FailedMove::new(from, reason));
    }
    Ok(())
}

pub async fn carry_out<'a>(context: &Context, moves: impl Iterator<Item = &'a Move>) {
    let with_retries = async |planned: &Move| {
        for attempt in 1.. {
            match planned.carry_out(context).await {
                Ok(()) => context.tally(|report| report.count("moved", 1)),
                Err(error) if error.kind == ErrorKind::Transient && attempt < MAX_ATTEMPTS => {
                    context.host.sleep(context.backoff(attempt)).await;
                    continue;
                }
                Err(error) => {
                    FailedMove::new(&planned.from.location, error.message).report(context);
                }
            }
            break;
        }
    };
    stream::iter(moves).for_each_concurrent(MOVES_AT_ONCE, with_retries).await;
}

impl Move {
    /// Any number of runs may do this, and each may end at any step.
    async fn carry_out(&self, context: &Context) -> Result<()> {
        let (store, Move { from, to }) = (&context.store, self);
        let (source, target) = futures::try_join!(store.head(&from.location, None), store.head(to, None))?;
        match (source, target) {
            (None, Some(_)) => return Ok(()),
            (Some(source), target) if still_holds(from, &source) => match self.place(context, target).await {
                Ok(true) => {}
                Ok(false) => return Err(Error::failed(format!("another file is at {to}"))),
                // Another run may have been faster. The next attempt tells.
                Err(ReadError::Missing | ReadError::Changed) => {
                    return Err(Error::transient("it changed while it was moved"));
                }
                Err(error) => return Err(error.at(&from.location)),
            },
            _ => return Err(Error::failed("it was replaced or deleted after its bundle was committed")),
        }
        if store.head(&from.location, None).await?.is_some_and(|source| still_holds(from, &source))
            && let Some((_, error)) = store.delete(std::slice::from_ref(from)).await?.pop()
        {
            return Err(Error::new(error.kind, format!("it was copied to {to}, but not deleted: {error}")));
        }
        Ok(())
    }

    /// Copies the file unless `target` is there. Returns whether the destination has its content.
    async fn place(&self, context: &Context, target: Option<ObjectInfo>) -> Result<bool, ReadError> {
        let Move { from, to } = self;
        let Some(target) = target else {
            return context.store.copy(from, to).await.map(|()| true);
        };
        if target.size != from.size || target.etag == from.etag {
            return Ok(target.size == from.size);
        }
        // A copy in parts, or under a KMS key, has another ETag.
        let open = async |object: &ObjectInfo| {
            let pin = Pin { etag: Some(object.etag.clone()), version: None };
            Download::open(context, &object.location, &pin, 0).await
        };
        let (mut original, mut copy) = (open(from).await?, open(&target).await?);
        let mut copied = Bytes::new();
        while let Some(mut bytes) = original.next_arrival().await? {
            while !bytes.is_empty() {
                if copied.is_empty() {
                    copied = copy.next_arrival().await?.ok_or(ReadError::Changed)?;
                }
                let len = bytes.len().min(copied.len());
                if bytes.split_to(len) != copied.split_to(len) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
