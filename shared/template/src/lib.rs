//! Key templates: fields, time escapes, zones and the window that a folder covers.
//!
//! A [`Template`] is checked once, when it is parsed. It turns a time and some field values into a
//! [`Route`], and a route and an [`Id`] into a key that stays below the template's fixed prefix. A
//! [`Router`] remembers routes, for work that asks once per record. Times are epoch milliseconds.

mod calendar;
mod escape;
mod hive;
mod host;
mod id;
mod parse;
mod record_time;
mod router;
mod template;
#[cfg(test)]
mod tests;

pub use calendar::{Calendar, Window};
pub use hive::partition_values;
pub use id::Id;
pub use parse::{Field, Purpose};
pub use record_time::TimeFormat;
pub use router::{Router, Values};
pub use template::{Extension, Route, Template, Unroutable};

/// A template, zone, rounding or time format that cannot be used. The text says how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);
