//! `millrace fan`.

use millrace_engine::{Error, Job, Result, fan};

use super::{reading, topic_name};
use crate::{Command, Setting, Settings, common};

const SOURCE: Setting = Setting::source("An s3:// object or prefix to announce first");
pub const TOPIC: Setting = Setting::value("topic", "NAME", "The topic that gets the records");
pub const POINTERS: Setting =
    Setting::value("pointers", "TOPIC", "Another name for <topic>.pointers, where objects are announced");
pub const PARTITIONS: Setting =
    Setting::value("partitions", "N", "Partitions for the topic, if it is missing").default("6");
const LANES: Setting = Setting::value(
    "lanes",
    "N",
    "Objects delivered side by side: partitions for the pointer topic, if it is missing",
)
.default("4");
pub const SPREAD: Setting =
    Setting::switch("spread", "Use every lane, where the order of objects would keep them in one");
const REPLAY: Setting =
    Setting::value("replay", "ID", "Deliver again what was delivered before, once per ID");
pub const SOURCE_HEADERS: Setting =
    Setting::switch("source-headers", "Add the headers millrace.source and millrace.record");
pub const MAX_RECORD_SIZE: Setting = Setting::value(
    "max-record-size",
    "SIZE",
    "A larger record is a dead letter. By default what the topic takes",
);
const MAX_DEAD_LETTERS: Setting = Setting::value(
    "max-dead-letters",
    "N",
    "Past this many in one object, the rest of it is one dead letter",
)
.default("1000");
const TAKEOVER: Setting = Setting::value(
    "takeover",
    "TIME",
    "How long a lane's cursor must stand still before another run takes it",
)
.default("15s");
const DRY_RUN: Setting =
    Setting::switch("dry-run", "Print the first records as they would be sent, and claim nothing");

/// What it takes to announce objects, beside the topic.
pub const ANNOUNCING: &[Setting] =
    &[POINTERS, PARTITIONS, LANES, SPREAD, REPLAY, SOURCE_HEADERS, MAX_RECORD_SIZE];
pub const DELIVERING: &[Setting] = &[MAX_DEAD_LETTERS, TAKEOVER];

pub static COMMAND: Command = Command {
    name: "fan",
    about: "Deliver the records of S3 objects to a Kafka topic",
    examples: &[
        "millrace fan s3://landing/orders/ --topic orders    # announce what is there, and deliver it",
        "millrace fan --topic orders --follow                # deliver whatever is announced",
    ],
    settings: &[
        &[SOURCE, TOPIC],
        reading::READING,
        reading::FILTERS,
        ANNOUNCING,
        DELIVERING,
        &[DRY_RUN, common::STATE, common::FOLLOW],
    ],
    job: Some(|settings| options(settings).map(Job::Fan)),
};

pub fn options(settings: &Settings) -> Result<fan::Options> {
    let options = fan::Options {
        source: settings.get(&SOURCE)?,
        filter: reading::filter(settings)?,
        dry_run: settings.switch(&DRY_RUN)?,
        follow: settings.switch(&common::FOLLOW)?,
        ..delivery(settings, target(settings)?)?
    };
    if options.source.is_none() && options.dry_run {
        return Err(Error::usage("--dry-run needs a source to read"));
    }
    Ok(options)
}

pub fn delivery(settings: &Settings, target: fan::Target) -> Result<fan::Options> {
    Ok(fan::Options {
        max_dead_letters: settings
            .present(&MAX_DEAD_LETTERS, settings.number(&MAX_DEAD_LETTERS, 0..=u64::MAX)?)?,
        takeover: settings.present(&TAKEOVER, settings.duration(&TAKEOVER)?)?,
        ..fan::Options::new(target)
    })
}

pub fn target(settings: &Settings) -> Result<fan::Target> {
    let topic = settings.present(&TOPIC, settings.parse(&TOPIC, topic_name)?)?;
    let count = |setting| settings.present(setting, settings.number(setting, 1..=10_000)?);
    let mut target = fan::Target {
        partitions: count(&PARTITIONS)?,
        lanes: count(&LANES)?,
        state: settings.get(&common::STATE)?,
        handling: fan::Handling {
            reading: reading::reading(settings)?,
            source_headers: settings.switch(&SOURCE_HEADERS)?.then_some(true),
            max_record_size: settings.size(&MAX_RECORD_SIZE, millrace_codec::MAX_RECORD_SIZE as u64)?,
        },
        replay: settings.get(&REPLAY)?,
        spread: settings.switch(&SPREAD)?,
        ..fan::Target::new(&topic)
    };
    topic_name(&target.dead_letters())
        .map_err(|_| Error::usage("the topic's name leaves no room for .dead-letters"))?;
    if let Some(pointers) = settings.parse(&POINTERS, topic_name)? {
        if [topic, target.cursors(), target.dead_letters()].contains(&pointers) {
            return Err(Error::usage(format!(
                "--pointers needs a topic of its own, and {pointers} has another use"
            )));
        }
        target.pointers = pointers;
    }
    Ok(target)
}
