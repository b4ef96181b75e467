//! How objects are chosen and read: the settings that fan, split and redrive share.

use millrace_codec::Reading;
use millrace_engine::{Error, Filter, Result};

use crate::{Setting, Settings};

const FORMAT: Setting = Setting::value(
    "format",
    "NAME",
    "auto (the default), lines, json, csv, tsv, cloudtrail, cloudwatch, envelope or sequencefile",
);
const KEY: Setting = Setting::value(
    "key",
    "FIELD",
    "The field (user.id) that is each record's key, partitioned as Java clients do",
);
const DELIMITER: Setting =
    Setting::value("delimiter", "CHAR", "CSV's separator, where the header does not show it");
const COLUMNS: Setting = Setting::list("columns", "NAMES", "The column names of CSV that has no header");
const SKIP_ROWS: Setting =
    Setting::value("skip-rows", "N", "Rows of CSV to pass over first, such as a title above the header");
const ENCODING: Setting =
    Setting::value("encoding", "NAME", "The text's encoding, such as windows-1252, if not UTF-8");

pub const READING: &[Setting] = &[FORMAT, KEY, DELIMITER, COLUMNS, SKIP_ROWS, ENCODING];

const INCLUDE: Setting = Setting::list("include", "GLOB", "Take only keys that match");
const EXCLUDE: Setting = Setting::list("exclude", "GLOB", "Leave out keys that match");

pub const FILTERS: &[Setting] = &[INCLUDE, EXCLUDE];

pub fn reading(settings: &Settings) -> Result<Reading> {
    let reading = Reading {
        format: settings.get(&FORMAT)?,
        key: settings.get(&KEY)?,
        delimiter: settings.get(&DELIMITER)?,
        columns: Some(settings.list(&COLUMNS)).filter(|columns| !columns.is_empty()),
        skip_rows: settings.number(&SKIP_ROWS, 0..=u32::MAX.into())?,
        encoding: settings.get(&ENCODING)?,
    };
    reading.check().map_err(Error::usage)?;
    Ok(reading)
}

pub fn filter(settings: &Settings) -> Result<Filter> {
    Filter::new(&settings.list(&INCLUDE), &settings.list(&EXCLUDE))
}
