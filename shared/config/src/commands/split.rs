//! `millrace split`.

use millrace_codec::CutAt;
use millrace_engine::{
    Error, Job, Location, Result,
    split::{Cut, Options, Source},
};

use super::{fan, reading};
use crate::{Command, Setting, Settings, common};

const SOURCE: Setting = Setting::source("An s3:// object or prefix, or a local file or folder");
const TOPIC: Setting =
    fan::TOPIC.help("Announce the pieces, or with no cut the objects, to this topic's fan");
const TO: Setting = Setting::value("to", "URL", "The s3:// folder that gets the pieces");
pub const LINES: Setting = Setting::value("lines", "N", "Cut after this many records");
pub const SIZE: Setting =
    Setting::value("size", "SIZE", "Cut at the record that reaches this size, before compression");
pub const CODEC: Setting = Setting::value("codec", "NAME", "gzip, zstd or none. By default the source's");

/// With room for the record that crosses it, within what an upload can hold.
const MAX_SIZE: u64 = 32 << 30;

pub static COMMAND: Command = Command {
    name: "split",
    about: "Cut large objects or files into pieces, and announce them to fan",
    examples: &[
        "millrace split big.ndjson --lines 100000 --to s3://landing/pieces/ --topic orders",
        "millrace split s3://landing/orders/ --topic orders    # no cut: only announce",
    ],
    settings: &[
        &[SOURCE, TO, LINES, SIZE, CODEC, TOPIC],
        reading::READING,
        reading::FILTERS,
        fan::ANNOUNCING,
        &[common::STATE],
    ],
    job: Some(|settings| options(settings).map(Job::Split)),
};

pub fn options(settings: &Settings) -> Result<Options> {
    let source = settings.parse(&SOURCE, |text| match text.contains("://") {
        true => text.parse().map(Source::S3),
        false => Ok(Source::Local(text.into())),
    })?;
    let at = CutAt { lines: settings.number(&LINES, 1..=u64::MAX)?, size: settings.size(&SIZE, MAX_SIZE)? };
    let (codec, reading) = (settings.get(&CODEC)?, reading::reading(settings)?);
    let to = settings.get::<Location>(&TO)?.map(|to| to.folder());
    let target = settings.get::<String>(&TOPIC)?.map(|_| fan::target(settings)).transpose()?;

    let cuts = at != CutAt::default() || codec.is_some();
    let is_local = matches!(source, Some(Source::Local(_)));
    let refusal = match (&to, &source) {
        (None, _) if cuts || is_local => Some("split needs --to: the s3:// folder that gets the pieces"),
        (None, _) if target.is_none() => Some("split needs --topic, or --to with --lines or --size"),
        (Some(_), _) if !cuts && !is_local => Some("--to needs --lines or --size"),
        (Some(_), _) if target.as_ref().is_some_and(|target| target.replay.is_some()) => {
            Some("a source is cut only once: to deliver its pieces again, run fan on them with --replay")
        }
        (Some(to), Some(Source::S3(source))) if source.starts_with(to) && *source == source.folder() => {
            Some("--to holds the source, so pieces could not be told from it: name another folder")
        }
        _ => None,
    };
    if let Some(refusal) = refusal {
        return Err(Error::usage(refusal));
    }
    let cut = to.map(|to| Cut { to, at, codec, reading });
    Ok(Options {
        source,
        filter: reading::filter(settings)?,
        cut,
        target,
        state: settings.get(&common::STATE)?,
    })
}
