//! `millrace roll`.

use millrace_engine::{
    Job, Result,
    roll::{self, Layout, Start},
};

use crate::{Command, Setting, Settings, common};

pub const TOPIC: Setting = Setting::value("topic", "TOPICS", "A topic, a list of them, or a ^pattern");
pub const TO: Setting = Setting::value(
    "to",
    "TEMPLATE",
    "Where records go: an s3:// URL with escapes such as %Y-%m-%d and %{field}. One that ends in / gets file names",
);
pub const TIME_ZONE: Setting =
    Setting::value("time-zone", "ZONE", "The IANA zone of the time escapes").default("UTC");
const TIME_FIELD: Setting = Setting::value(
    "time-field",
    "FIELD",
    "The header or JSON field with a record's time. By default the Kafka timestamp",
);
const TIME_FORMAT: Setting = Setting::value(
    "time-format",
    "FORMAT",
    "rfc3339, seconds, millis, micros, nanos or a strptime pattern. By default RFC 3339 or an epoch time in any unit",
);
const ROUND: Setting = Setting::value("round", "TIME", "Round the time down on the wall clock, as in 10m");
const INTERVAL: Setting = Setting::value(
    "interval",
    "TIME",
    "Roll only this long after the last roll, when --max-size is waiting, or when a folder's window has ended. \
     With --follow, 30s",
);
const FLUSH: Setting = Setting::switch("flush", "Roll now, whatever the interval");
const GRACE: Setting =
    Setting::value("grace", "TIME", "How long after a window's end _SUCCESS waits").default("5m");
const FORMAT: Setting = Setting::value(
    "format",
    "FORMAT",
    "lines, or envelope to keep key, headers, timestamp, partition and offset as well",
)
.default("lines");
const CODEC: Setting = Setting::value("codec", "CODEC", "gzip, zstd or none").default("gzip");
const LEVEL: Setting =
    Setting::value("level", "N", "How hard to compress: gzip 1 to 12 (5), zstd 1 to 19 (3)");
const MAX_SIZE: Setting =
    Setting::value("max-size", "SIZE", "Objects are cut near this stored size").default("128MiB");
const BUFFER_DIR: Setting = Setting::value(
    "buffer-dir",
    "FOLDER",
    "Where the buffer spills to. By default the system's temporary folder",
);
const BUFFER_MEMORY: Setting =
    Setting::value("buffer-memory", "SIZE", "What the buffer holds before it spills to disk")
        .default("16MiB");
const MAX_OPEN_FILES: Setting =
    Setting::value("max-open-files", "N", "Paths open at once; one more makes an early commit")
        .default("20000");
const UPLOADS: Setting = Setting::value("uploads", "N", "Objects uploaded at once").default("16");
const FROM: Setting = Setting::value("from", "START", "Where a first run starts: earliest, latest or a time")
    .default("earliest");
const WORKER: Setting =
    Setting::value("worker", "I/N", "Take only this share of the partitions, I from 1").default("1/1");
pub const TABLE: Setting = Setting::value(
    "table",
    "DB.NAME",
    "Register each new name=value folder as a partition of this Glue table",
);
pub const NAME: Setting =
    Setting::value("name", "NAME", "Makes this a second archive of the topic, with offsets of its own");
const REDIRECT: Setting = Setting::switch("redirect", "Carry on at a changed --to, from the same offsets");

pub static COMMAND: Command = Command {
    name: "roll",
    about: "Write the records of Kafka topics to S3, in folders by time and field",
    examples: &[
        "millrace roll --topic error-logs --to 's3://logs/error-logs/%Y-%m-%d/' --time-zone Asia/Singapore",
        "millrace roll --topic events --to 's3://lake/date=%Y%m%d/key=%{tenant}/%{type}_log.json' --time-field ts",
        "millrace roll --topic orders --to s3://backup/orders/ --format envelope --codec zstd --follow",
    ],
    settings: &[
        &[TOPIC, TO, TIME_ZONE, TIME_FIELD, TIME_FORMAT, ROUND, INTERVAL, FLUSH, GRACE, FORMAT, CODEC, LEVEL],
        &[MAX_SIZE, BUFFER_DIR, BUFFER_MEMORY, MAX_OPEN_FILES, UPLOADS, FROM, WORKER, TABLE, NAME, REDIRECT],
        &[common::STATE, common::FOLLOW],
    ],
    job: Some(|settings| options(settings).map(Job::Roll)),
};

pub fn options(settings: &Settings) -> Result<roll::Options> {
    let size = |setting, max| settings.present(setting, settings.size(setting, max)?);
    let topics = settings.require(&TOPIC)?;
    let layout = layout(settings)?;
    let options = roll::Options {
        topics,
        state: settings.get(&common::STATE)?,
        name: settings.get(&NAME)?,
        redirect: settings.switch(&REDIRECT)?,
        from: Start::parse(&settings.require::<String>(&FROM)?, &layout.time_zone)?,
        worker: settings.require(&WORKER)?,
        interval: settings.duration(&INTERVAL)?,
        flush: settings.switch(&FLUSH)?,
        follow: settings.switch(&common::FOLLOW)?,
        grace: settings.present(&GRACE, settings.duration(&GRACE)?)?,
        max_size: size(&MAX_SIZE, 24 << 30)?,
        buffer_dir: settings.get(&BUFFER_DIR)?.unwrap_or_else(std::env::temp_dir),
        buffer_memory: size(&BUFFER_MEMORY, 1 << 30)? as usize,
        max_open_files: settings.present(&MAX_OPEN_FILES, settings.number(&MAX_OPEN_FILES, 1..=50_000)?)?,
        uploads: settings.present(&UPLOADS, settings.number(&UPLOADS, 1..=256)?)?,
        layout,
    };
    options.check()?;
    Ok(options)
}

fn layout(settings: &Settings) -> Result<Layout> {
    Ok(Layout {
        to: settings.require(&TO)?,
        time_zone: settings.require(&TIME_ZONE)?,
        round: settings.duration(&ROUND)?,
        time_field: settings.get(&TIME_FIELD)?,
        time_format: settings.get(&TIME_FORMAT)?,
        format: settings.require(&FORMAT)?,
        codec: settings.require(&CODEC)?,
        level: settings.get(&LEVEL)?,
        table: settings.get(&TABLE)?,
    })
}
