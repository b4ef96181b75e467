//! Reading a record's time from one of its fields.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use crate::calendar::USABLE_TIMES;
use crate::{Calendar, Invalid};

const NANOS_PER_MILLI: i128 = 1_000_000;

/// How a time is written. One that names no offset is on the calendar's wall clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TimeFormat {
    /// RFC 3339, or a count since the epoch whose size shows its unit.
    #[default]
    Auto,
    Rfc3339,
    /// A count of units that are each this many nanoseconds.
    Epoch(i64),
    /// As for `strptime`.
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<TimeFormat, Invalid> {
        let name = text.to_ascii_lowercase();
        Ok(match name.trim_start_matches("epoch").trim_start_matches(['-', '_']) {
            "auto" => TimeFormat::Auto,
            "rfc3339" | "iso8601" => TimeFormat::Rfc3339,
            "s" | "seconds" | "%s" => TimeFormat::Epoch(1_000_000_000),
            "ms" | "millis" | "milliseconds" => TimeFormat::Epoch(1_000_000),
            "us" | "micros" | "microseconds" => TimeFormat::Epoch(1_000),
            "ns" | "nanos" | "nanoseconds" => TimeFormat::Epoch(1),
            _ if reads_what_it_writes(text) => TimeFormat::Pattern(text.into()),
            _ => {
                return Err(Invalid(format!(
                    "{text:?} is not a time format: give rfc3339, seconds, millis, micros, nanos, or a strptime \
                     pattern with a year, a month and a day, such as '%d/%b/%Y:%H:%M:%S %z'"
                )));
            }
        })
    }
}

impl TimeFormat {
    /// Epoch milliseconds, rounded down, or `None` if the text is no time in this format.
    #[inline]
    pub fn read(&self, text: &[u8], calendar: &Calendar) -> Option<i64> {
        let text = text.trim_ascii();
        let time = match self {
            TimeFormat::Auto if text.get(4) == Some(&b'-') => rfc3339(text, calendar.zone()),
            TimeFormat::Auto => Count::read(text)
                .and_then(Count::guess)
                .or_else(|| text.contains(&b'T').then(|| rfc3339(text, calendar.zone()))?),
            TimeFormat::Rfc3339 => rfc3339(text, calendar.zone()),
            TimeFormat::Epoch(unit) => Count::read(text)?.millis(*unit),
            TimeFormat::Pattern(pattern) => by_pattern(pattern, text, calendar.zone()),
        };
        time.filter(|time| USABLE_TIMES.contains(time))
    }
}

/// A decimal number, exactly: as a float, a count of nanoseconds could cross midnight.
#[derive(Clone, Copy)]
struct Count {
    whole: i64,
    /// With the sign of the number.
    billionths: i64,
}

impl Count {
    fn read(text: &[u8]) -> Option<Count> {
        let text = str::from_utf8(text).ok()?;
        if let Ok(whole) = text.parse() {
            return Some(Count { whole, billionths: 0 });
        }
        if text.contains(['e', 'E']) {
            return Count::read(text.parse::<f64>().ok()?.to_string().as_bytes());
        }
        let (whole, fraction) = text.split_once('.')?;
        let digits =
            fraction.bytes().all(|byte| byte.is_ascii_digit()).then(|| fraction.bytes().chain([b'0'; 9]))?;
        let billionths = digits.take(9).fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        let sign = if whole.starts_with('-') { -1 } else { 1 };
        Some(Count { whole: whole.parse().ok()?, billionths: sign * billionths })
    }

    fn millis(self, unit: i64) -> Option<i64> {
        let nanos = i128::from(self.whole) * i128::from(unit)
            + i128::from((self.billionths * unit).div_euclid(1_000_000_000));
        i64::try_from(nanos.div_euclid(NANOS_PER_MILLI)).ok()
    }

    /// Takes the unit that gives a year from 1973 to 2286; small numbers are seconds. What lies between
    /// two units, or reads as a date (20270102, 20270102091500), is not guessed at.
    fn guess(self) -> Option<i64> {
        match self.whole {
            19_000_101..=20_991_231 | 190_001_010_000..=209_912_312_359 => None,
            -9_999_999_999..10_000_000_000 => self.millis(1_000_000_000),
            100_000_000_000..10_000_000_000_000 => self.millis(1_000_000),
            100_000_000_000_000..10_000_000_000_000_000 => self.millis(1_000),
            100_000_000_000_000_000.. => self.millis(1),
            _ => None,
        }
    }
}

fn rfc3339(text: &[u8], zone: &TimeZone) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let wall = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let time = match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(wall),
        None => pieces.to_time_zone().ok()?.as_ref().unwrap_or(zone).to_timestamp(wall),
    };
    time.ok().map(floor_millis)
}

fn by_pattern(pattern: &str, text: &[u8], zone: &TimeZone) -> Option<i64> {
    let parts = BrokenDownTime::parse(pattern, text).ok()?;
    let time = match (parts.timestamp(), parts.offset(), parts.iana_time_zone()) {
        (Some(time), ..) => Ok(time),
        (_, Some(_), _) => parts.to_timestamp(),
        (.., Some(name)) => TimeZone::get(name).ok()?.to_timestamp(parts.to_datetime().ok()?),
        // A pattern that ends in a literal Z is for UTC.
        _ if pattern.ends_with('Z') => TimeZone::UTC.to_timestamp(parts.to_datetime().ok()?),
        _ => zone.to_timestamp(parts.to_datetime().ok()?),
    };
    time.ok().map(floor_millis)
}

fn reads_what_it_writes(pattern: &str) -> bool {
    let sample = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
    strtime::format(pattern, &sample)
        .is_ok_and(|text| by_pattern(pattern, text.as_bytes(), &TimeZone::UTC) == Some(0))
}

fn floor_millis(time: Timestamp) -> i64 {
    time.as_second() * 1000 + i64::from(time.subsec_nanosecond().div_euclid(1_000_000))
}
