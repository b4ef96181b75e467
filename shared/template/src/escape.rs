//! Flume's one-letter time escapes.

use std::fmt::Write;

use crate::calendar::{Reading, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Escape(char);

impl Escape {
    /// Without `%D` and `%c`, which the parser spells out.
    const LETTERS: &str = "YymnbBdejaApHkIlMSzst";

    pub fn new(letter: char) -> Option<Escape> {
        Escape::LETTERS.contains(letter).then_some(Escape(letter))
    }

    pub fn unit(self) -> Unit {
        match self.0 {
            // A stretch never spans two offsets, so `%z` asks for nothing finer.
            'Y' | 'y' | 'z' => Unit::Year,
            'm' | 'n' | 'b' | 'B' => Unit::Month,
            'd' | 'e' | 'j' | 'a' | 'A' => Unit::Day,
            'p' => Unit::HalfDay,
            'H' | 'k' | 'I' | 'l' => Unit::Hour,
            'M' => Unit::Minute,
            'S' | 's' => Unit::Second,
            _ => Unit::Millisecond,
        }
    }

    /// The most bytes that it writes.
    pub fn width(self) -> usize {
        match self.0 {
            's' | 't' => 15,
            'A' | 'B' => 9,
            'Y' | 'z' | 'j' | 'a' | 'b' => 5,
            _ => 2,
        }
    }

    pub fn write(self, time: &Reading, out: &mut String) {
        let wall = time.wall;
        let hour12 = (wall.hour() + 11) % 12 + 1;
        let offset_minutes = time.offset.seconds().abs() / 60;
        let sign = if time.offset.is_negative() { '-' } else { '+' };
        let written = match self.0 {
            'n' => write!(out, "{}", wall.month()),
            'e' => write!(out, "{}", wall.day()),
            'k' => write!(out, "{}", wall.hour()),
            'l' => write!(out, "{hour12}"),
            'y' => write!(out, "{:02}", wall.year() % 100),
            'z' => write!(out, "{sign}{:02}{:02}", offset_minutes / 60, offset_minutes % 60),
            's' => write!(out, "{}", time.rounded.div_euclid(1000)),
            't' => write!(out, "{}", time.exact),
            letter => write!(out, "{}", wall.strftime(&[b'%', letter as u8])),
        };
        written.expect("the remaining letters are strftime's own");
    }

    /// Whether these escapes name one period, down to the finest of them, and not one that comes round
    /// again, as `%H` does without a date.
    pub fn name_one_period(escapes: &[Escape]) -> bool {
        let has = |letters: &str| escapes.iter().any(|escape| letters.contains(escape.0));
        let year = has("Yy");
        let month = year && has("mnbBj");
        let day = month && has("dej");
        let hour = day && (has("Hk") || has("Il") && has("p"));
        match escapes.iter().map(|escape| escape.unit()).max() {
            Some(Unit::Year) => year,
            Some(Unit::Month) => month,
            Some(Unit::Day | Unit::HalfDay) => day,
            Some(Unit::Hour) => hour,
            Some(Unit::Minute) => hour && has("M"),
            Some(Unit::Second) => has("s") || hour && has("M") && has("S"),
            Some(Unit::Millisecond) | None => false,
        }
    }
}
