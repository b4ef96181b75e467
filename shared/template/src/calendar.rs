//! The wall clock of a zone: rounding on it, and the instants that a day or an hour of it covers.
//!
//! A "wall" time here is an instant plus the zone's offset, so that its days all have 24 hours.

use std::ops::Range;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, ToSpan};

use crate::Invalid;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// The years 1000 to 9000, which leaves room to look at the windows on either side.
pub(crate) const USABLE_TIMES: Range<i64> = -30_610_224_000_000..221_845_392_000_000;

/// The instants that belong in one folder: none before `start`, and none from `end` on. Where clocks go
/// back, other folders' instants may lie between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: i64,
    pub end: i64,
}

/// How finely an escape tells times apart, the coarsest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Year,
    Month,
    Day,
    HalfDay,
    Hour,
    Minute,
    Second,
    Millisecond,
}

/// Drops one field of the clock to a multiple of `step`, starting afresh with each `cycle`.
#[derive(Clone, Copy, Debug)]
struct Rounding {
    step: i64,
    cycle: i64,
}

impl Rounding {
    const NONE: Rounding = Rounding { step: 1, cycle: 1 };

    fn down(self, wall: i64) -> i64 {
        wall - wall.rem_euclid(self.cycle) % self.step
    }

    fn up(self, wall: i64) -> i64 {
        match self.down(wall) {
            down if down == wall => wall,
            down => (down + self.step).min(down - down.rem_euclid(self.cycle) + self.cycle),
        }
    }
}

/// A time as the escapes show it.
pub(crate) struct Reading {
    pub wall: DateTime,
    pub offset: Offset,
    pub rounded: i64,
    pub exact: i64,
}

/// A time zone, and the rounding that is applied on its wall clock.
#[derive(Clone, Debug)]
pub struct Calendar {
    zone: TimeZone,
    rounding: Rounding,
}

impl Default for Calendar {
    fn default() -> Calendar {
        Calendar { zone: TimeZone::UTC, rounding: Rounding::NONE }
    }
}

impl Calendar {
    pub fn new(zone: &str) -> Result<Calendar, Invalid> {
        match TimeZone::get(zone) {
            Ok(zone) if !zone.is_unknown() => Ok(Calendar { zone, rounding: Rounding::NONE }),
            _ => Err(Invalid(format!(
                "{zone:?} is not a time zone: give an IANA name, such as UTC or Asia/Singapore"
            ))),
        }
    }

    pub fn rounded(self, step: Duration) -> Result<Calendar, Invalid> {
        let step = i64::try_from(step.as_millis()).unwrap_or(0);
        [(SECOND, MINUTE), (MINUTE, HOUR), (HOUR, DAY)]
            .into_iter()
            .find(|&(unit, cycle)| step > 0 && step % unit == 0 && step <= cycle)
            .map(|(_, cycle)| Calendar { rounding: Rounding { step, cycle }, ..self })
            .ok_or_else(|| Invalid("time is rounded to 1 to 60 seconds or minutes, or 1 to 24 hours".into()))
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    pub fn rounding(&self) -> Option<Duration> {
        (self.rounding.step > 1).then(|| Duration::from_millis(self.rounding.step.unsigned_abs()))
    }

    /// The wall clock, not rounded, as the number `YYYYMMDDhhmmss`.
    pub fn stamp(&self, time: i64) -> u64 {
        let wall = self.zone.to_datetime(timestamp(time));
        [wall.month(), wall.day(), wall.hour(), wall.minute(), wall.second()]
            .into_iter()
            .fold(wall.year() as u64, |digits, field| digits * 100 + field as u64)
    }

    pub(crate) fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub(crate) fn read(&self, time: i64) -> Reading {
        let own = self.zone.to_offset(timestamp(time));
        let wall = self.rounding.down(time + millis(own));
        let rounded = match self.zone.to_ambiguous_timestamp(civil(wall)).offset() {
            AmbiguousOffset::Unambiguous { offset } => wall - millis(offset),
            AmbiguousOffset::Fold { before, after } => {
                wall - millis(if own == before { before } else { after })
            }
            // The clock jumped over this wall time, so its period began with the jump.
            AmbiguousOffset::Gap { .. } => {
                let jump = self.zone.preceding(timestamp(time + SECOND)).next();
                jump.map_or(time, |jump| jump.timestamp().as_millisecond())
            }
        };
        Reading { wall: civil(wall), offset: own, rounded, exact: time }
    }

    /// Every run of instants, each under one offset, on which the wall clock shows what it shows at
    /// `time`, to this unit. They come in order, and one of them holds `time`.
    pub(crate) fn stretches(&self, time: i64, unit: Unit) -> Vec<Range<i64>> {
        let walls = self.walls(time + millis(self.zone.to_offset(timestamp(time))), unit);
        let (mut from, last) = (walls.start - 2 * DAY, walls.end + 2 * DAY);
        let mut changes = self.zone.following(timestamp(from));
        let mut stretches = Vec::new();
        while from < last {
            let until = changes.next().map_or(last, |change| change.timestamp().as_millisecond());
            let offset = millis(self.zone.to_offset(timestamp(from)));
            stretches.push(from.max(walls.start - offset)..until.min(walls.end - offset));
            from = until;
        }
        stretches.retain(|stretch| !stretch.is_empty());
        stretches
    }

    /// The one of [`Calendar::stretches`] that holds `time`.
    pub(crate) fn stretch(&self, time: i64, unit: Unit) -> Range<i64> {
        let mut stretches = self.stretches(time, unit).into_iter();
        stretches.find(|stretch| stretch.contains(&time)).unwrap_or(time..time + 1)
    }

    /// The wall times that, once rounded, are in the same unit as this one.
    fn walls(&self, wall: i64, unit: Unit) -> Range<i64> {
        let rounded = self.rounding.down(wall);
        let even = |length: i64| {
            let start = rounded - rounded.rem_euclid(length);
            start..start + length
        };
        let date = civil(rounded).date();
        let days = |first: jiff::civil::Date, length| midnight(first)..midnight(first.saturating_add(length));
        let whole = match unit {
            Unit::Year => days(date.first_of_year(), 1.year()),
            Unit::Month => days(date.first_of_month(), 1.month()),
            Unit::Day => even(DAY),
            Unit::HalfDay => even(DAY / 2),
            Unit::Hour => even(HOUR),
            Unit::Minute => even(MINUTE),
            Unit::Second => even(SECOND),
            Unit::Millisecond => return wall..wall + 1,
        };
        self.rounding.up(whole.start)..self.rounding.up(whole.end)
    }
}

/// Whole seconds, since a zone changes on nothing finer, and rounded down also before 1970.
fn timestamp(time: i64) -> Timestamp {
    Timestamp::from_second(time.div_euclid(SECOND)).unwrap_or(Timestamp::UNIX_EPOCH)
}

fn millis(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

fn civil(wall: i64) -> DateTime {
    Offset::UTC.to_datetime(timestamp(wall))
}

fn midnight(date: jiff::civil::Date) -> i64 {
    date.duration_since(jiff::civil::date(1970, 1, 1)).as_secs() * SECOND
}
