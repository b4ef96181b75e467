//! What split reads: an object, or a local file.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::{
    Context, Error, Filter, Location, Result, SetAside,
    fan::{Notice, Unreadable},
    store::{Download, Pin, ReadError},
    stored,
};

const CHUNK_SIZE: u64 = 512 << 10;

pub enum Origin {
    /// Has an ETag.
    Object(Notice),
    File {
        path: PathBuf,
        file: Arc<File>,
        hashed: Stamp,
    },
}

/// A file's size and time, which show that it has changed.
type Stamp = (u64, SystemTime);

pub struct Input {
    pub origin: Origin,
    /// Its path below the source, which its pieces keep below `--to`.
    pub name: String,
    /// In hex: stands for this content of this source.
    pub id: String,
}

impl Input {
    /// None, with a note in the report, if an object without an ETag is gone.
    pub async fn object(context: &Context, object: &Notice, name: &str) -> Result<Option<Input>> {
        let (mut object, url) = (object.clone(), object.location.to_string());
        if object.etag.is_none() {
            let Some(found) = context.store.head(&object.location, object.version.as_deref()).await? else {
                let entry = SetAside { source: url, record: None, reason: ReadError::Missing.to_string() };
                context.tally(|report| report.note_set_aside(entry));
                return Ok(None);
            };
            object.etag = Some(found.etag);
        }
        let id = hex::encode(stored::digest(&[&url, object.etag.as_deref().unwrap_or_default()]));
        Ok(Some(Input { origin: Origin::Object(object), name: name.to_owned(), id }))
    }

    pub async fn local(context: &Context, path: PathBuf, name: String) -> Result<Input> {
        let opened = path.clone();
        let hash = move || {
            let mut file = File::open(opened)?;
            let (hashed, mut hash, mut chunk) = (stamp(&file)?, Sha256::new(), vec![0; 128 << 10]);
            while let length @ 1.. = file.read(&mut chunk)? {
                hash.update(&chunk[..length]);
            }
            Ok((file, hashed, hex::encode(hash.finalize())))
        };
        let (file, hashed, hash) = context.compute(hash).await.map_err(|error| unreadable(&path, error))?;
        let id = hex::encode(stored::digest(&[&name, &hash]));
        Ok(Input { origin: Origin::File { path, file: Arc::new(file), hashed }, name, id })
    }

    /// The name that `auto` goes by.
    pub fn full_name(&self) -> &str {
        match &self.origin {
            Origin::Object(object) => &object.location.key,
            Origin::File { .. } => &self.name,
        }
    }

    /// Fails if what was read may not be the content that the id stands for.
    pub fn confirm(&self) -> Result<()> {
        match &self.origin {
            Origin::File { path, file, hashed }
                if stamp(file).map_err(|error| unreadable(path, error))? != *hashed =>
            {
                Err(Error::failed(format!("{} changed while it was being split", path.display())))
            }
            _ => Ok(()),
        }
    }

    pub async fn open<'a>(&'a self, context: &'a Context, from: u64) -> Result<Chunks<'a>, Unreadable> {
        let (chunks, size) = match &self.origin {
            Origin::Object(Notice { location, etag, version, .. }) => {
                let pin = Pin { etag: etag.clone(), version: version.clone() };
                let download = Download::open(context, location, &pin, from).await?;
                let size = download.info.size;
                (Chunks::Object(Box::new(download)), size)
            }
            Origin::File { path, file, hashed: (size, _) } => {
                (Chunks::File { path, file, left: from..*size }, *size)
            }
        };
        context.expect_work(size.saturating_sub(from));
        Ok(chunks)
    }
}

impl fmt::Display for Input {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::Object(object) => object.location.fmt(out),
            Origin::File { path, .. } => path.display().fmt(out),
        }
    }
}

pub enum Chunks<'a> {
    Object(Box<Download<'a>>),
    File { path: &'a Path, file: &'a Arc<File>, left: std::ops::Range<u64> },
}

impl Chunks<'_> {
    pub async fn next(&mut self, context: &Context) -> Result<Option<Bytes>, Unreadable> {
        let chunk = match self {
            Chunks::Object(download) => download.next_chunk().await?,
            Chunks::File { left, .. } if left.is_empty() => None,
            Chunks::File { path, file, left } => {
                let (file, from, length) =
                    (Arc::clone(file), left.start, (left.end - left.start).min(CHUNK_SIZE));
                left.start += length;
                let read = move || {
                    let mut chunk = vec![0; length as usize];
                    file.read_exact_at(&mut chunk, from).map(|()| Bytes::from(chunk))
                };
                Some(context.compute(read).await.map_err(|error| unreadable(path, error))?)
            }
        };
        context.finish_work(chunk.as_ref().map_or(0, |chunk| chunk.len() as u64));
        Ok(chunk)
    }
}

/// The path that an object's pieces keep.
pub fn name_below<'a>(source: &Location, object: &'a Location) -> &'a str {
    &object.key[source.key.rfind('/').map_or(0, |slash| slash + 1)..]
}

/// The files of a local source in name order, each with its name below the source.
pub fn local_files(source: &Path, filter: &Filter) -> Result<Vec<(PathBuf, String)>> {
    let text = |path: &Path| {
        let name = path.file_name().and_then(|name| name.to_str()).map(str::to_owned);
        name.ok_or_else(|| {
            Error::failed(format!("{} has a name that is not UTF-8, as keys must be", path.display()))
        })
    };
    let kind = fs::metadata(source).map_err(|error| unreadable(source, error))?;
    if kind.is_file() {
        let name = text(source)?;
        return Ok(Vec::from_iter(filter.admits(&name, &name).then(|| (source.to_owned(), name.clone()))));
    }
    if !kind.is_dir() {
        return Err(Error::usage(format!(
            "{} is no file or folder, and split has to read it twice",
            source.display()
        )));
    }
    let (mut files, mut folders) = (Vec::new(), vec![(source.to_owned(), String::new())]);
    while let Some((folder, prefix)) = folders.pop() {
        for entry in fs::read_dir(&folder).map_err(|error| unreadable(&folder, error))? {
            let path = entry.map_err(|error| unreadable(&folder, error))?.path();
            let name = format!("{prefix}{}", text(&path)?);
            if !Filter::default().admits("", &name) {
                continue;
            }
            let kind = fs::metadata(&path).map_err(|error| unreadable(&path, error))?;
            if kind.is_dir() {
                folders.push((path, name + "/"));
            } else if kind.is_file() && filter.admits("", &name) {
                files.push((path, name));
            }
        }
    }
    files.sort_by(|a, b| a.1.cmp(&b.1));
    Ok(files)
}

fn stamp(file: &File) -> io::Result<Stamp> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::failed(format!("cannot read {}: {error}", path.display()))
}
