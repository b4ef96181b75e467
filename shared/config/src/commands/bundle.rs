//! `millrace bundle`.

use millrace_engine::{Error, Job, Location, Result, bundle};
use millrace_template::{Calendar, Purpose, Template};

use super::topic_name;
use crate::{Command, Setting, Settings, common};

pub const SOURCE: Setting = Setting::source("The s3:// folder that holds the small files");
const TO: Setting = Setting::value("to", "TEMPLATE", "Where the bundles go. Time escapes are the run's time");
const TIME_ZONE: Setting =
    Setting::value("time-zone", "ZONE", "The IANA zone of the time in --to").default("UTC");
const MAX_FILES: Setting = Setting::value(
    "max-files",
    "N",
    "Make a bundle once this many inputs are ready. Unless set, one ends at 10000",
);
const MAX_SIZE: Setting = Setting::value(
    "max-size",
    "SIZE",
    "Make a bundle once this much is ready. Unless set, one ends at 128MiB",
);
const MAX_AGE: Setting = Setting::value("max-age", "TIME", "Make a bundle once an input is this old");
const FLUSH: Setting = Setting::switch("flush", "Take all that is ready, whatever the thresholds");
const NO_MANIFEST: Setting =
    Setting::switch("no-manifest", "Every file is ready, without X.manifest beside it");
const IGNORE_PREFIX: Setting =
    Setting::list("ignore-prefix", "TEXT", "File names to leave alone, beside those that begin with _ or .");
const RECURSIVE: Setting =
    Setting::switch("recursive", "Look in sub-folders too; each keeps its own bundles");
const FLATTEN: Setting = Setting::switch("flatten", "With --recursive, merge across sub-folders");
const REPLACE: Setting =
    Setting::value("replace", "TEXT", "Move each file that a manifest names, by replacing this in its path");
const WITH: Setting = Setting::value("with", "TEXT", "What takes the place of --replace");
const MOVE_WITHIN: Setting =
    Setting::list("move-within", "URL", "Where manifests may move files. By default the source's bucket");
const RETRY_AFTER: Setting =
    Setting::value("retry-after", "TIME", "How long an input that failed is left alone").default("60s");
const INTERVAL: Setting =
    Setting::value("interval", "TIME", "With --follow, the time between scans").default("5s");
const TOPIC: Setting = Setting::value("topic", "NAME", "Announce each bundle to this topic's fan");
const DRY_RUN: Setting = Setting::switch("dry-run", "Read the inputs, show the plan, and change nothing");

pub static COMMAND: Command = Command {
    name: "bundle",
    about: "Merge small S3 objects into large ones, and delete them",
    examples: &[
        "millrace bundle s3://ingest/ready/ --to 's3://ingest/bundles/%Y/%m/%d/' --max-files 500 --max-age 10m",
        "millrace bundle s3://logs/raw/ --to s3://logs/merged/ --no-manifest --recursive --dry-run",
    ],
    settings: &[
        &[
            SOURCE,
            TO,
            TIME_ZONE,
            MAX_FILES,
            MAX_SIZE,
            MAX_AGE,
            FLUSH,
            NO_MANIFEST,
            IGNORE_PREFIX,
            RECURSIVE,
            FLATTEN,
        ],
        &[REPLACE, WITH, MOVE_WITHIN, RETRY_AFTER, TOPIC, super::fan::POINTERS, DRY_RUN],
        &[common::STATE, common::FOLLOW, INTERVAL],
    ],
    job: Some(|settings| options(settings).map(Job::Bundle)),
};

pub fn source(settings: &Settings) -> Result<bundle::Source> {
    Ok(bundle::Source::new(&settings.require(&SOURCE)?, settings.get(&common::STATE)?))
}

pub fn options(settings: &Settings) -> Result<bundle::Options> {
    let source = source(settings)?;
    let calendar = settings.present(&TIME_ZONE, settings.parse(&TIME_ZONE, Calendar::new)?)?;
    let to = settings.parse(&TO, |to| Template::parse(to, Purpose::Bundles, calendar))?;
    let interval = settings.present(&INTERVAL, settings.duration(&INTERVAL)?)?;
    let pointers = settings.parse(&super::fan::POINTERS, topic_name)?;
    let options = bundle::Options {
        max_files: settings.number(&MAX_FILES, 1..=u64::MAX)?,
        max_size: settings.size(&MAX_SIZE, bundle::MAX_SIZE)?,
        max_age: settings.duration(&MAX_AGE)?,
        flush: settings.switch(&FLUSH)?,
        manifests: !settings.switch(&NO_MANIFEST)?,
        ignore_prefixes: settings.list(&IGNORE_PREFIX),
        recursive: settings.switch(&RECURSIVE)?,
        flatten: settings.switch(&FLATTEN)?,
        moves: moves(settings)?,
        retry_after: settings.present(&RETRY_AFTER, settings.duration(&RETRY_AFTER)?)?,
        topic: settings.parse(&TOPIC, topic_name)?.map(|name| bundle::Topic { name, pointers }),
        dry_run: settings.switch(&DRY_RUN)?,
        follow: settings.switch(&common::FOLLOW)?.then_some(interval),
        ..bundle::Options::new(source, settings.present(&TO, to)?)
    };
    options.check().map(|()| options)
}

fn moves(settings: &Settings) -> Result<Option<bundle::Moves>> {
    let folder =
        |url: &String| url.parse::<Location>().map_err(|why| Error::usage(format!("--move-within: {why}")));
    let within = settings.list(&MOVE_WITHIN).iter().map(folder).collect::<Result<_>>()?;
    match (settings.get(&REPLACE)?, settings.get(&WITH)?) {
        (Some(replace), Some(with)) => Ok(Some(bundle::Moves { replace, with, within })),
        (None, None) => Ok(None),
        _ => Err(Error::usage("--replace and --with go together")),
    }
}
